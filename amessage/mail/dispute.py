"""Disputing a delivery: the escrow's move, with a message that lets the arbiter read the evidence."""

from dataclasses import replace

from amessage.engine import carriers
from amessage.engine.carriers import Posting
from amessage.engine.session import Session
from amessage.mail.compose import present
from amessage.mail.post import complete, identify
from amessage.money.escrow import Which, movable, move_call, submit_move
from amessage.protocol.escrow import Move
from amessage.store.index import queries
from amessage.store.index.models import Escrow


async def dispute(session: Session, which: Which, reason: str = "") -> Escrow:
    """As the requester, freeze a delivery and give the arbiter the keys to the request and the answer."""
    known, account = await movable(session, which, Move.DISPUTE)
    link, readers = await session.link(), (account.terms.arbiter, account.terms.provider)
    keys = queries.content_keys(link.index, known.address)
    named = (account.terms.request_hash.hex(), account.response_hash.hex())
    parameters = {
        "text": reason,
        "escrow": known.address,
        "keys": {name: keys[name] for name in named if name in keys},
    }
    request = queries.by_id(link.index, session.address, known.id)
    fields = {
        "messageType": "dispute",
        "recipients": list(map(str, readers)),
        "referenceId": request and request.message_id,
    }
    envelope = complete(
        session, present(**fields, content={"action": "DISPUTE", "parameters": parameters})
    )
    draft = Posting(
        envelope, dict.fromkeys(readers, 0), call=lambda _: move_call(session, known, Move.DISPUTE)
    )
    order = replace(identify(session, envelope), collects=True)
    return await submit_move(session, known, account, await carriers.fill(session, order, draft))
