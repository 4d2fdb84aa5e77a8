"""Any program as a handler. A request reaches it through standard input alone, never through its command line."""

import asyncio
import json
import os
import shlex
import shutil
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from amessage.errors import UsageError
from amessage.protocol.attachments import Attachment
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.provider.service import Job, Refusal, Result
from amessage.store.files import as_text, read_limited


def handler(command: str, stdin: Literal["text", "envelope"] = "text") -> Callable[[Job], Awaitable[Result]]:
    """`command` is split as a shell would split it, but no shell runs it."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError("bad_command", f"The command cannot be split: {error}.", "Check its quotes.") from None
    if not words or not shutil.which(words[0]):
        description = f"There is no program named '{words[0] if words else ''}'."
        raise UsageError("bad_command", description, "Give its path. For a pipeline, use sh -c '...'.")

    async def run(job: Job) -> Result:
        with TemporaryDirectory(prefix="amessage-job-") as folder:
            given, charge = Path(folder, "input"), Path(folder, "charge")
            given.write_text(job.text if stdin == "text" else json.dumps(job.message.envelope), encoding="utf-8")
            facts = {"JOB": job.id, "SENDER": job.sender, "PRICE": str(job.price), "CHARGE_FILE": str(charge)}
            output = await _output(words, given, {f"AMESSAGE_{name}": value for name, value in facts.items()})
            charged = as_text(read_limited(charge, 100)) if charge.exists() else None
        try:
            return Result(output.decode(), charged)
        except UnicodeDecodeError:
            return Result(None, charged, [Attachment("output", output)])

    return run


async def _output(words: list[str], given: Path, facts: dict[str, str]) -> bytes:
    with given.open("rb") as stdin:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=stdin, stdout=asyncio.subprocess.PIPE, env={**os.environ, **facts}, start_new_session=True
        )
    assert process.stdout is not None
    try:
        await process.stdout.readexactly(ENVELOPE_BYTES)
    except asyncio.IncompleteReadError as ended:
        if status := await process.wait():
            raise Refusal(f"The program failed with status {status}.", "failed", "Check the request.") from None
        return ended.partial
    else:
        raise Refusal("The answer is too long for a message.", "too_long", "Ask for less.")
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # Its children too.
        await process.communicate()
