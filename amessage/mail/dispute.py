"""Disputing a delivery: the escrow's move, with a message that shows the arbiter the evidence."""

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
    """As the requester, freeze a delivery, and let the arbiter read the request and the answer."""
    known, account = await movable(session, which, Move.DISPUTE)
    link = await session.link()
    readers = (account.terms.arbiter, account.terms.provider)
    keys = queries.content_keys(link.index, known.address)
    evidence_hashes = (account.terms.request_hash.hex(), account.response_hash.hex())
    parameters = {
        "text": reason,
        "escrow": known.address,
        "keys": {each: keys[each] for each in evidence_hashes if each in keys},
    }
    request = queries.by_id(link.index, session.address, known.id)
    fields = present(
        messageType="dispute",
        recipients=list(map(str, readers)),
        referenceId=request.message_id if request else None,
        content={"action": "DISPUTE", "parameters": parameters},
    )
    envelope = complete(session, fields)
    posting = Posting(
        envelope, dict.fromkeys(readers, 0), call=lambda _: move_call(session, known, Move.DISPUTE)
    )
    order = replace(identify(session, envelope), collects=True)
    order = await carriers.fill(session, order, posting)
    return await submit_move(session, known, account, order)
