"""Looking after the index."""

from dataclasses import asdict

from amessage.agent.session import Session
from amessage.protocol.canonical import Json
from amessage.store import queries


async def status(session: Session) -> Json:
    index = session.index_of(session.last_genesis())
    messages = queries.count_between(index, 0, queries.last_seq(index))
    return {"index": str(index.path), "messages": messages, **asdict(index.backlog())}
