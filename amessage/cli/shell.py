"""What the shell library's functions run. It skips typer, since a script pays for start-up at every call."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from amessage.cli.terminal import collect_garbage_rarely, note, piped_arguments, write_verbatim
from amessage.engine.session import Session
from amessage.errors import AMessageError, NodeError, OutcomeUnknown, UsageError
from amessage.protocol.amounts import seconds
from amessage.spaces.defaults import space_or_default
from amessage.spaces.space import AsyncSpace
from amessage.store.files import parse_json
from amessage.store.home import quoted

ANSWERED_BY_STATUS = ("lock_held", "task_taken", "timeout")
"""Scripts expect these in the normal course, so they print nothing."""


class Functions:
    """`agent_NAME` calls the method NAME with its arguments, and prints what it returns."""

    def __init__(self, space: AsyncSpace) -> None:
        self._space, self._me = space, os.environ["AGENT_ID"]

    async def register(self, id: str) -> None:
        await self._space.agents.register(id)

    async def unregister(self, id: str = "") -> None:
        await self._space.agents.unregister(id or self._me)

    async def list(self) -> str:
        return _json([agent.id for agent in await self._space.agents.list()])

    async def status(self, id: str = "") -> str:
        agent = await self._space.agents.status(id or self._me)
        return _json(
            {"ok": True, "data": agent.to_json() | {"last_seen": _iso_time(agent.last_seen)}}
        )

    async def heartbeat(self, id: str = "") -> None:
        await self._space.agents.heartbeat(id or self._me)

    async def send(self, to: str, type: str, json: str) -> str:
        ttl = os.environ["AGENT_MESSAGE_TTL"]
        return await self._space.messages.send(
            to, type, parse_json(json, "The payload"), agent=self._me, ttl=ttl
        )

    async def broadcast(self, type: str, json: str) -> None:
        ttl = os.environ["AGENT_MESSAGE_TTL"]
        await self._space.messages.broadcast(
            type, parse_json(json, "The payload"), agent=self._me, ttl=ttl
        )

    async def receive(self, id: str = "", max: str = "0") -> str:
        return await self.receive_type(id, "", max)

    async def receive_type(self, id: str, type: str, max: str = "0") -> str:
        notes = await self._space.messages.receive(
            id or self._me, type=type or None, limit=_whole(max)
        )
        return _json([each.to_json() | {"timestamp": _iso_time(each.timestamp)} for each in notes])

    async def ack(self, message: str, id: str = "") -> None:
        await self._space.messages.ack(message, agent=id or None)

    async def post_task(self, type: str, json: str) -> str:
        ttl = os.environ["AGENT_TASK_TTL"]
        return await self._space.tasks.post(
            type, parse_json(json, "The payload"), agent=self._me, ttl=ttl
        )

    async def claim_task(self, task: str, agent: str = "") -> None:
        if not task:  # What `agent_list_tasks pending | head -1` gives when there is none.
            raise AMessageError("task_taken", "", "")
        await self._space.tasks.claim(
            task, agent=agent or self._me, lease=os.environ["AGENT_TASK_LEASE"]
        )

    async def complete_task(self, task: str, text: str = "") -> None:
        await self._space.tasks.complete(task, text, agent=os.environ["AGENT_REGISTERED"] or None)

    async def fail_task(self, task: str, text: str = "") -> None:
        await self._space.tasks.fail(task, text, agent=os.environ["AGENT_REGISTERED"] or None)

    async def list_tasks(self, status: Any = "pending") -> str | None:
        return "\n".join(task.id for task in await self._space.tasks.list(status)) or None

    async def get_task(self, task: str) -> str:
        return _json((await self._space.tasks.get(task)).to_json())

    async def set_state(self, key: str, value: str) -> None:
        await self._space.state.set(key, value)

    async def get_state(self, key: str) -> None:
        if (value := await self._space.state.get(key)) is not None:
            write_verbatim(value)

    async def delete_state(self, key: str) -> None:
        await self._space.state.delete(key)

    async def list_state(self) -> str:
        return _json(await self._space.state.keys())

    async def increment_state(self, key: str, amount: str = "1") -> str:
        return str(await self._space.state.increment(key, _whole(amount)))

    async def wait_for(self, key: str, value: str, timeout: str = "30") -> None:
        await self._space.state.wait(key, value, timeout=timeout)

    async def lock(self, name: str, agent: str = "", lease: str = "") -> None:
        await self.take(name, agent, lease)

    async def unlock(self, name: str, agent: str = "", fence: str = "") -> None:
        await self._space.locks.release(
            name, agent=agent or self._me, fence=_whole(fence) if fence else None
        )

    async def take(self, name: str, agent: str, lease: str) -> str:
        """Gives the fencing number, and the seconds for which the lock needs no renewal."""
        lock = await self._space.locks.acquire(name, agent=agent or self._me, lease=_lease(lease))
        return f"{lock.fence} {lock.seconds_left // 4}"

    async def keep(self, name: str, agent: str, lease: str, fence: str) -> None:
        locks, told = self._space.locks, asyncio.Event()
        asyncio.get_running_loop().add_reader(0, told.set)
        while not told.is_set():
            with suppress(NodeError, OutcomeUnknown):
                try:
                    await locks.renew(
                        name, agent=agent or self._me, fence=int(fence), lease=_lease(lease)
                    )
                except AMessageError as error:
                    if error.code in ("not_holder", "lock_lost"):
                        break  # The release says so, if the shell has not just made it.
                    raise
            with suppress(TimeoutError):
                await asyncio.wait_for(told.wait(), seconds(_lease(lease)) / 4)
        await told.wait()
        if not os.read(0, 1):
            await self.unlock(name, agent, fence)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _iso_time(unix_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))


def _lease(given: str) -> str:
    return given or os.environ["AGENT_LOCK_TTL"]


def _whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(
            "usage", f"{quoted(text)} is not a whole number.", "Give one like 10."
        ) from None


async def _call(name: str, arguments: list[str]) -> str | None:
    function: Callable[..., Awaitable[str | None]] = getattr(Functions, name)
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    if (
        not (needed := len(names) - len(function.__defaults__ or ()))
        <= len(arguments)
        <= len(names)
    ):
        usage = (
            each.upper() if at < needed else f"[{each.upper()}]" for at, each in enumerate(names)
        )
        raise UsageError(
            "usage",
            f"That is not how agent_{name} is called.",
            f"Use: {' '.join([f'agent_{name}', *usage])}",
        )
    async with Session(on_notice=note, keypair=os.environ.get("AGENT_KEYPAIR") or None) as session:
        return await function(Functions(await space_or_default(session)), *arguments)


def main() -> int:
    collect_garbage_rarely()
    try:
        name, *arguments = piped_arguments()
        printed = asyncio.run(_call(name, arguments))
    except AMessageError as error:
        if error.code in ANSWERED_BY_STATUS:
            return 1
        note(f"error: {error}")
        return 1 if type(error) is AMessageError else 2
    except KeyboardInterrupt:
        return 130
    if printed is not None:
        write_verbatim(printed)
    return 0


if __name__ == "__main__":
    sys.exit(main())
