"""What the `agent_*` functions of the shell library run.

It does without typer, since a script pays for start-up at every call.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from amessage.cli.terminal import collect_garbage_rarely, note, piped_arguments, write_verbatim
from amessage.engine.session import Session
from amessage.engine.supervisor import wait_at_most
from amessage.errors import AMessageError, NodeError, OutcomeUnknown, UsageError
from amessage.protocol.amounts import seconds
from amessage.spaces.defaults import space_or_default
from amessage.spaces.space import AsyncSpace
from amessage.store.files import parse_json
from amessage.store.home import quoted

ANSWERED_BY_STATUS = ("lock_held", "task_taken", "timeout")
"""Errors that scripts expect in the normal course. They set the status, and print nothing."""


class Functions:
    """The shell's `agent_NAME` calls the method NAME, and prints what it returns.

    The names of a method's parameters are the usage text of its shell function. An agent's id that
    may be left out is then this script's own, AGENT_ID, unless the method says otherwise.
    """

    def __init__(self, space: AsyncSpace) -> None:
        self._space = space
        self._me = os.environ["AGENT_ID"]

    async def register(self, id: str) -> None:
        """Add an agent to the space's registry."""
        await self._space.agents.register(id)

    async def unregister(self, id: str = "") -> None:
        """Take an agent out of the registry."""
        await self._space.agents.unregister(id or self._me)

    async def list(self) -> str:
        """The ids of the registered agents, as a JSON array."""
        return _json([agent.id for agent in await self._space.agents.list()])

    async def status(self, id: str = "") -> str:
        """Whether an agent is active and when it was last seen, as JSON."""
        agent = await self._space.agents.status(id or self._me)
        data = agent.to_json() | {"last_seen": _iso_time(agent.last_seen)}
        return _json({"ok": True, "data": data})

    async def heartbeat(self, id: str = "") -> None:
        """Say that an agent is still alive."""
        await self._space.agents.heartbeat(id or self._me)

    async def send(self, to: str, type: str, json: str) -> str:
        """Send another agent a typed message, and return the message's id."""
        ttl = os.environ["AGENT_MESSAGE_TTL"]
        payload = parse_json(json, "The payload")
        return await self._space.messages.send(to, type, payload, agent=self._me, ttl=ttl)

    async def broadcast(self, type: str, json: str) -> None:
        """Send a typed message to every other registered agent."""
        ttl = os.environ["AGENT_MESSAGE_TTL"]
        payload = parse_json(json, "The payload")
        await self._space.messages.broadcast(type, payload, agent=self._me, ttl=ttl)

    async def receive(self, id: str = "", max: str = "0") -> str:
        """An agent's oldest messages, as a JSON array. A `max` of 0 gives them all."""
        return await self.receive_type(id, "", max)

    async def receive_type(self, id: str, type: str, max: str = "0") -> str:
        """As `receive`, but only the messages of one type."""
        notes = await self._space.messages.receive(
            id or self._me, type=type or None, limit=_whole_number(max)
        )
        return _json([each.to_json() | {"timestamp": _iso_time(each.timestamp)} for each in notes])

    async def ack(self, message: str, id: str = "") -> None:
        """Delete a message that was handled. With an `id`, it must be that agent's message."""
        await self._space.messages.ack(message, agent=id or None)

    async def post_task(self, type: str, json: str) -> str:
        """Add a task to the pool, and return its id."""
        ttl = os.environ["AGENT_TASK_TTL"]
        payload = parse_json(json, "The payload")
        return await self._space.tasks.post(type, payload, agent=self._me, ttl=ttl)

    async def claim_task(self, task: str, agent: str = "") -> None:
        """Claim a task for AGENT_TASK_LEASE. Raises `task_taken` if another agent has it."""
        if not task:  # What `agent_list_tasks pending | head -1` gives when there is none.
            raise AMessageError("task_taken", "", "")
        lease = os.environ["AGENT_TASK_LEASE"]
        await self._space.tasks.claim(task, agent=agent or self._me, lease=lease)

    async def complete_task(self, task: str, text: str = "") -> None:
        """Finish a claimed task, with `text` as its result."""
        await self._space.tasks.complete(task, text, agent=os.environ["AGENT_REGISTERED"] or None)

    async def fail_task(self, task: str, text: str = "") -> None:
        """End a claimed task as failed, with `text` as the reason."""
        await self._space.tasks.fail(task, text, agent=os.environ["AGENT_REGISTERED"] or None)

    async def list_tasks(self, status: Any = "pending") -> str | None:
        """The ids of the tasks that have this status, one to a line. None if there are none."""
        tasks = await self._space.tasks.list(status)
        return "\n".join(task.id for task in tasks) or None

    async def get_task(self, task: str) -> str:
        """A task with its payload and its result, as JSON."""
        found = await self._space.tasks.get(task)
        return _json(found.to_json())

    async def set_state(self, key: str, value: str) -> None:
        """Set a value that every member of the space can read."""
        await self._space.state.set(key, value)

    async def get_state(self, key: str) -> None:
        """Print a shared value exactly as it is. A key that has none prints nothing."""
        value = await self._space.state.get(key)
        if value is not None:
            write_verbatim(value)

    async def delete_state(self, key: str) -> None:
        """Delete a shared value, if the key has one."""
        await self._space.state.delete(key)

    async def list_state(self) -> str:
        """The keys of the shared state, as a JSON array."""
        return _json(await self._space.state.keys())

    async def increment_state(self, key: str, amount: str = "1") -> str:
        """Add to a counter, and return the sum."""
        return str(await self._space.state.increment(key, _whole_number(amount)))

    async def wait_for(self, key: str, value: str, timeout: str = "30") -> None:
        """Wait until a key has this value. Raises `timeout` if it does not come in time."""
        await self._space.state.wait(key, value, timeout=timeout)

    async def lock(self, name: str, agent: str = "", lease: str = "") -> None:
        """Take a lock without waiting. Raises `lock_held` if another agent has it."""
        await self.take(name, agent, lease)

    async def unlock(self, name: str, agent: str = "", fence: str = "") -> None:
        """Give a lock up. With `fence`, only if it is still the hold with that fencing number."""
        number = _whole_number(fence) if fence else None
        await self._space.locks.release(name, agent=agent or self._me, fence=number)

    async def take(self, name: str, agent: str, lease: str) -> str:
        """Take a lock for `agent_with_lock`.

        Returns the fencing number, and the seconds for which the lock needs no renewal.
        """
        lock = await self._space.locks.acquire(name, agent=agent or self._me, lease=_lease(lease))
        return f"{lock.fence} {lock.seconds_left // 4}"

    async def keep(self, name: str, agent: str, lease: str, fence: str) -> None:
        """Renew the lock of `agent_with_lock` for as long as its command runs.

        The shell writes to standard input when the command is over, and releases the lock itself.
        If standard input closes with nothing written, the shell has died, and this releases it.
        """
        is_over = asyncio.Event()
        asyncio.get_running_loop().add_reader(0, is_over.set)
        while not is_over.is_set():
            try:
                await self._space.locks.renew(
                    name, agent=agent or self._me, fence=int(fence), lease=_lease(lease)
                )
            except AMessageError as error:
                if error.code in ("not_holder", "lock_lost"):
                    break  # The release says so, if the shell has not just made it.
                if not isinstance(error, NodeError | OutcomeUnknown):
                    raise
            await wait_at_most(is_over, seconds(_lease(lease)) / 4)
        await is_over.wait()
        if not os.read(0, 1):
            await self.unlock(name, agent, fence)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _iso_time(unix_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))


def _lease(given: str) -> str:
    return given or os.environ["AGENT_LOCK_TTL"]


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(
            "usage", f"{quoted(text)} is not a whole number.", "Give one like 10."
        ) from None


async def _run_function(name: str, arguments: list[str]) -> str | None:
    function: Callable[..., Awaitable[str | None]] = getattr(Functions, name)
    _check_usage(name, function, arguments)
    async with Session(on_notice=note, keypair=os.environ.get("AGENT_KEYPAIR") or None) as session:
        space = await space_or_default(session)
        return await function(Functions(space), *arguments)


def _check_usage(name: str, function: Callable[..., object], arguments: list[str]) -> None:
    """Raise `UsageError`, with the function's usage, if it has too few or too many arguments."""
    code = function.__code__
    parameters = code.co_varnames[1 : code.co_argcount]  # All but `self`.
    required = len(parameters) - len(function.__defaults__ or ())
    if required <= len(arguments) <= len(parameters):
        return
    usage = [f"agent_{name}"]
    usage += [each.upper() for each in parameters[:required]]
    usage += [f"[{each.upper()}]" for each in parameters[required:]]
    raise UsageError("usage", f"That is not how agent_{name} is called.", f"Use: {' '.join(usage)}")


def main() -> int:
    """Run the function that the first piped argument names, and return its status.

    That is 0 for done, 1 for refused or not found, and 2 for a mistake or trouble with the node.
    """
    collect_garbage_rarely()
    try:
        name, *arguments = piped_arguments()
        printed = asyncio.run(_run_function(name, arguments))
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
