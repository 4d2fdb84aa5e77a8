"""Checks signatures and decrypts on a second core, while the first writes a long catch-up to the index.

It is a process, since solders holds Python's lock while it verifies. `multiprocessing` cannot start it: that would
run the user's script again, and a script with no `__main__` guard would then make its payments twice.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

from amessage.engine import prover_process
from amessage.engine.prover_process import LENGTH, Request
from amessage.protocol.proving import Proof
from amessage.store import codec

PATIENCE_SECONDS = 20
"""A batch takes well under a second."""


class Prover:
    """Works on one batch of rows ahead of its caller, who proves for itself whatever does not come back."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._is_usable = _has_second_core() and _is_plain_python()
        self._is_busy = False

    async def begin(self, request: Request) -> None:
        """Hand over a batch. Call `collect` before the next."""
        if not self._is_usable:
            return
        try:
            self._process = self._process or await _start()
            assert self._process.stdin is not None
            data = codec.dump(request)
            self._process.stdin.write(LENGTH.pack(len(data)) + data)
            await asyncio.wait_for(self._process.stdin.drain(), PATIENCE_SECONDS)
            self._is_busy = True
        except (OSError, TimeoutError):
            self._is_usable = False

    async def collect(self) -> dict[str, Proof]:
        """The last batch's proofs, by signature."""
        if not self._is_busy:
            return {}
        self._is_busy = False
        assert self._process is not None and self._process.stdout is not None
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                [length] = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
                return codec.load(await self._process.stdout.readexactly(length), dict[str, Proof])
        except (asyncio.IncompleteReadError, TimeoutError, ValueError):
            self._is_usable = False
            return {}

    async def aclose(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()


async def _start() -> asyncio.subprocess.Process:
    """It gets decryption keys, so it imports from where we do, and never from a folder that it happens to be in."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        *("-P", "-m", prover_process.__name__),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    assert process.stdin is not None
    process.stdin.transport.set_write_buffer_limits(0)  # Nothing is flushed while the caller writes to the index.
    return process


def _has_second_core() -> bool:
    return (os.cpu_count() or 1) > 1


def _is_plain_python() -> bool:
    """In a frozen or embedded program, `sys.executable` is that program itself."""
    return Path(sys.executable).name.startswith("python") and not getattr(sys, "frozen", False)
