"""Any program as a handler. A request reaches it through standard input alone, never through its command line."""

import asyncio
import json
import os
import shlex
import shutil
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from amessage.errors import UsageError
from amessage.protocol.attachments import Attachment
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.provider.service import Job, Refusal, Result
from amessage.store.files import as_text, read_limited

INHERITED = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
"""What the program gets of our environment unasked. It runs on a stranger's input, and the rest may hold secrets."""


def handler(
    command: str, stdin: Literal["text", "envelope"] = "text", env: Sequence[str] = ()
) -> Callable[[Job], Awaitable[Result]]:
    """`command` is split as a shell would split it, but no shell runs it. `env` has `NAME` or `NAME=VALUE`."""
    environment = _environment(env)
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
            told = {f"AMESSAGE_{name}": value for name, value in facts.items()}
            output = await _output(words, given, environment | told)
            charged = as_text(read_limited(charge, 100)) if charge.exists() else None
        try:
            return Result(output.decode(), charged)
        except UnicodeDecodeError:
            return Result(None, charged, [Attachment("output", output)])

    return run


def _environment(wanted: Sequence[str]) -> dict[str, str]:
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    for setting in wanted:
        name, has_value, value = setting.partition("=")
        if not name.isidentifier() or not (has_value or name in os.environ):
            # What stands here may be a secret's value, given in place of its name.
            description = "An --env is neither NAME=VALUE nor the name of a variable that is set."
            raise UsageError("bad_env", description, "Export the variable, and give its name without a $.")
        environment[name] = value if has_value else os.environ[name]
    return environment


async def _output(words: list[str], given: Path, environment: dict[str, str]) -> bytes:
    with given.open("rb") as stdin:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=stdin, stdout=asyncio.subprocess.PIPE, env=environment, start_new_session=True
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
