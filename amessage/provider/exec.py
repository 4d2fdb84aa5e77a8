"""Any program as a handler, for `amessage serve --exec`.

A request reaches the program through standard input alone, never through its command line.
"""

import asyncio
import json
import os
import signal
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import Any, Literal

from amessage.engine.commands import program_words
from amessage.engine.guard import Guard, kill_marked
from amessage.errors import UsageError
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.provider.job import Job, Result
from amessage.provider.refusals import Refusal, no_files, too_long
from amessage.store.files import as_text, private_folder, read_limited

READ_BYTES = 256 * 1024
INHERITED = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
"""What the program gets of our environment unasked.

It runs on a stranger's input, and the rest may hold secrets.
"""
CHARGE_FILE_BYTES = 100


def handler(
    command: str, stdin: Literal["text", "envelope"] = "text", env: Sequence[str] = ()
) -> Callable[..., Awaitable[Result]]:
    """A handler that runs a command for each job, and answers with what it prints.

    command: It is split as a shell would split it, but no shell runs it.
    stdin: What the program reads: the request's text, or its whole envelope as JSON.
    env: More variables for the program. Each is `NAME=VALUE`, or the `NAME` of one of ours.
    """
    environment = _environment(env)
    words = program_words(command)
    scratch = Path(mkdtemp(prefix="amessage-jobs-"))
    guard = Guard(scratch)

    async def on_text(job: Job, text: str = "") -> Result:
        if job.attachments:
            raise no_files()
        return await run(job, text)

    async def on_envelope(job: Job) -> Result:
        return await run(job, json.dumps(job.message.envelope))

    async def run(job: Job, given: str) -> Result:
        with TemporaryDirectory(dir=private_folder(scratch)) as folder:
            charge_file = Path(folder, "charge")
            about_job = {
                "AMESSAGE_JOB": job.id,
                "AMESSAGE_SENDER": job.sender,
                "AMESSAGE_PRICE": str(job.price),
                "AMESSAGE_CHARGE_FILE": str(charge_file),
            }
            output = await _run_program(words, given.encode(), environment | about_job | guard.mark)
            charge = None
            if charge_file.exists():
                charge = as_text(read_limited(charge_file, CHARGE_FILE_BYTES))
        return Result.of_bytes(output, charge)

    weakref.finalize(run, guard.close)
    return on_text if stdin == "text" else on_envelope


def _environment(wanted: Sequence[str]) -> dict[str, str]:
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    for setting in wanted:
        name, has_value, value = setting.partition("=")
        if not name.isidentifier() or not (has_value or name in os.environ):
            # What stands here may be a secret's value, given in place of its name.
            description = "An --env is neither NAME=VALUE nor the name of a variable that is set."
            raise UsageError(
                "bad_env", description, "Export the variable, and give its name without a $."
            )
        environment[name] = value if has_value else os.environ[name]
    return environment


async def _run_program(words: list[str], given: bytes, environment: dict[str, str]) -> bytes:
    """What the program has written by the time it exits. Raises a `Refusal` if it fails.

    A child that it leaves behind is not waited for.
    """
    # The file of input has no name, so it cannot be left behind.
    with closing(_OutputPipe()) as output, TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        process = await asyncio.create_subprocess_exec(
            *words, stdin=stdin, stdout=output.write_end, env=environment, start_new_session=True
        )
        exiting = asyncio.create_task(process.wait())
        try:
            endings: list[asyncio.Future[Any]] = [exiting, output.overflowed]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not exiting.done():  # This also finds children that have left its group.
                kill_marked("AMESSAGE_JOB", environment["AMESSAGE_JOB"])
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # Its children too.
            status = await exiting
        output.read()
        if output.overflowed.done():
            raise too_long()
        if status:
            raise Refusal(
                f"The program failed with status {status}.", "failed", "Check the request."
            )
        return bytes(output.data)


class _OutputPipe:
    """A pipe that is read as it fills.

    The one that asyncio makes would be waited on until every child had closed it.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._read_end, self.write_end = os.pipe()
        self.data = bytearray()
        self.overflowed: asyncio.Future[None] = self._loop.create_future()
        os.set_blocking(self._read_end, False)
        self._loop.add_reader(self._read_end, self.read)

    def read(self) -> None:
        """Take all that is in the pipe now, up to the most that a message can hold."""
        with suppress(BlockingIOError):
            while not self.overflowed.done():
                self.data += os.read(self._read_end, READ_BYTES)
                if len(self.data) >= ENVELOPE_BYTES:
                    self.overflowed.set_result(None)

    def close(self) -> None:
        """Stop reading, and close both ends."""
        self._loop.remove_reader(self._read_end)
        os.close(self._read_end)
        os.close(self.write_end)
