"""The outbox as a user sees it: listing, resuming and cancelling sends that did not finish."""

from amessage.engine import orders
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.money import gate
from amessage.store.home import quoted
from amessage.store.journal import OutboxEntry


async def outbox(session: Session) -> list[OutboxEntry]:
    """What is pending, unknown or failed, after asking the chain. Nothing is sent."""
    link = await session.link()
    for seq in link.journal.unfinished(session.address):
        await orders.reconcile(session, seq)
    await link.outbox(session.identity).look_up(link.journal.unfinished(session.address))
    return link.journal.entries(link.journal.unfinished(session.address))


async def resume(session: Session, id: str) -> OutboxEntry:
    """Finish an order where it stopped. What has landed is not sent again."""
    entry = await _entry(session, id)
    return await gate.resume(session, entry.seq)


async def cancel(session: Session, id: str) -> OutboxEntry:
    """Give an order up. That is refused while its money may still land, or may have."""
    link = await session.link()
    entry = await _entry(session, id)
    await orders.reconcile(session, entry.seq)
    await link.outbox(session.identity).look_up([entry.seq])
    is_stopped = link.journal.give_up(entry.seq, "cancelled")
    [entry] = link.journal.entries([entry.seq])
    if is_stopped:
        return entry
    if entry.state == "unknown":
        raise AMessageError(
            "cannot_cancel",
            f"{id} cannot be cancelled: "
            "this node has pruned the slots that would show whether it landed.",
            "Use --url with a node that has more history.",
        )
    raise AMessageError(
        "cannot_cancel",
        f"{id} cannot be cancelled: its last transaction has landed, or still may.",
        "Look at `amessage outbox` again in two minutes.",
    )


async def _entry(session: Session, id: str) -> OutboxEntry:
    """One of our orders, by the id that `outbox` shows or by the one that its user chose."""
    link = await session.link()
    journal = link.journal
    seq = journal.find(session.address, id) or journal.find_by_key(session.address, id)
    if seq is None:
        raise AMessageError(
            "not_found", f"{quoted(id)} is not in the outbox.", "See `amessage outbox`."
        )
    return journal.entries([seq])[0]
