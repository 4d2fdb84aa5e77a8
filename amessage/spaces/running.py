"""A program that runs only while a lock is held, for `amessage lock run`."""

import asyncio
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from amessage.engine.guard import Guard
from amessage.errors import UsageError
from amessage.spaces.locks import AsyncLocks
from amessage.store.home import quoted


class LockedProgram:
    """A command that is started once a lock is taken, and killed if the lock may be lost.

    Raises `bad_command` at once if there is no such program.
    """

    def __init__(self, command: Sequence[str]) -> None:
        if shutil.which(command[0]) is None:
            raise _unusable(command[0], "it is not a program")
        self._command = command
        self._process: asyncio.subprocess.Process | None = None
        self._has_lock = False
        self._last_signal: int | None = None

    async def run(self, locks: AsyncLocks, name: str, **terms: Any) -> int:
        """Wait for the lock, run the program, and return its exit status as a shell would.

        `terms` are those of `holding`. The program finds the fencing number in `AMESSAGE_FENCE`.
        """
        async with locks.holding(name, **terms) as lock:
            self._has_lock = True
            # If we are killed the lease ends, and the program must not run beside the next holder.
            guard = Guard()
            try:
                environment = {**os.environ, **guard.mark, "AMESSAGE_FENCE": str(lock.fence)}
                status = await self._run(environment)
            finally:
                guard.dismiss()
        return status if status >= 0 else 128 - status

    async def _run(self, environment: dict[str, str]) -> int:
        try:
            self._process = await asyncio.create_subprocess_exec(*self._command, env=environment)
        except OSError as error:
            raise _unusable(self._command[0], error.strerror) from None
        if self._last_signal:  # It came while the program was starting.
            self.send_signal(self._last_signal)
        try:
            return await self._process.wait()
        except asyncio.CancelledError:
            # The next holder may be about to start, so there is no time to ask.
            self.send_signal(signal.SIGKILL)
            await self._process.wait()
            raise

    def send_signal(self, number: int) -> bool:
        """Pass a signal to the program and all its children. Returns whether the lock was taken.

        To keep the terminal, the program has no process group of its own, so each child is sought.
        """
        self._last_signal = number
        if self._process and self._process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(self._process.pid)
                for member in (parent, *parent.children(recursive=True)):
                    with suppress(psutil.Error):
                        member.send_signal(number)
        return self._has_lock


def _unusable(program: str, cause: str | None) -> UsageError:
    return UsageError(
        "bad_command", f"Cannot run {quoted(program)}: {cause}.", "Check its name, and PATH."
    )
