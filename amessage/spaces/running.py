"""A program that runs only while a lock is held."""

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
    def __init__(self, command: Sequence[str]) -> None:
        if shutil.which(command[0]) is None:
            raise _unusable(command[0], "it is not a program")
        self._command = command
        self._process: asyncio.subprocess.Process | None = None
        self._has_lock = False
        self._last_signal: int | None = None

    async def run(self, locks: AsyncLocks, name: str, **terms: Any) -> int:
        """Returns its status as a shell would. `terms` are those of `holding`."""
        async with locks.holding(name, **terms) as lock:
            self._has_lock = True
            guard = Guard()  # If we are killed, the lease ends, and the program must not go on beside the next holder.
            try:
                status = await self._run(
                    {**os.environ, **guard.mark, "AMESSAGE_FENCE": str(lock.fence)}
                )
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
            self.send_signal(
                signal.SIGKILL
            )  # The next holder may be about to start, so there is no time to ask.
            await self._process.wait()
            raise

    def send_signal(self, number: int) -> bool:
        """Returns whether it has started. To keep the terminal it has no group of its own, so each child is sought."""
        self._last_signal = number
        if self._process and self._process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                for member in (
                    parent := psutil.Process(self._process.pid),
                    *parent.children(recursive=True),
                ):
                    with suppress(psutil.Error):
                        member.send_signal(number)
        return self._has_lock


def _unusable(program: str, cause: str | None) -> UsageError:
    return UsageError(
        "bad_command", f"Cannot run {quoted(program)}: {cause}.", "Check its name, and PATH."
    )
