"""Checks signatures and decrypts on a second core, while the first writes to the index.

It is a process, since solders holds Python's lock while it verifies. `multiprocessing` cannot start
it: that would run the user's script again, and a script with no `__main__` guard would then make
its payments twice.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

from amessage.engine import prover_process
from amessage.engine.commands import python_module
from amessage.engine.prover_process import LENGTH, Request
from amessage.protocol.proving import Proof
from amessage.store import codec

PATIENCE_SECONDS = 20
"""A batch takes well under a second."""


class Prover:
    """Works on one batch of rows ahead of its caller, to speed up a long catch-up.

    It never fails: the caller proves for itself whatever does not come back.
    """

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._is_usable = _has_second_core() and _is_plain_python()
        self._is_busy = False

    async def exchange(self, request: Request | None) -> dict[str, Proof]:
        """Hand over the next batch, and get the last one's proofs by signature."""
        if not self._is_usable or not (request or self._is_busy):
            return {}
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                if self._process is None:
                    self._process = await _start()
                process = self._process
                reply = await _receive(process) if self._is_busy else None
                self._is_busy = request is not None
                if request:  # First, so that it works while the reply is decoded.
                    await _send(process, codec.dump(request))
            return codec.load(reply, dict[str, Proof]) if reply else {}
        except (OSError, asyncio.IncompleteReadError, TimeoutError, ValueError):
            self._is_usable = False
            return {}

    async def aclose(self) -> None:
        """End the process, if one was started."""
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()


async def _start() -> asyncio.subprocess.Process:
    command, environment = python_module(prover_process.__name__)
    process = await asyncio.create_subprocess_exec(
        *command,
        env=environment,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    assert process.stdin is not None
    # Nothing is flushed while the caller writes to the index.
    process.stdin.transport.set_write_buffer_limits(0)
    return process


async def _send(process: asyncio.subprocess.Process, data: bytes) -> None:
    assert process.stdin is not None
    process.stdin.write(LENGTH.pack(len(data)) + data)
    await process.stdin.drain()


async def _receive(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdout is not None
    [length] = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
    return await process.stdout.readexactly(length)


def _has_second_core() -> bool:
    return (os.cpu_count() or 1) > 1


def _is_plain_python() -> bool:
    """In a frozen or embedded program, `sys.executable` is that program itself."""
    return Path(sys.executable).name.startswith("python") and not getattr(sys, "frozen", False)
