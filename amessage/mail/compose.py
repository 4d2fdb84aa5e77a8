"""The envelope fields that a command's arguments stand for."""

from collections.abc import Sequence
from pathlib import Path

from amessage.errors import UsageError
from amessage.protocol import limits
from amessage.protocol.attachments import Attachment
from amessage.protocol.canonical import Json
from amessage.store.files import read_limited
from amessage.store.home import StrPath

Files = Sequence[StrPath | Attachment]


def present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def loaded(files: Files) -> list[Attachment]:
    """Reading stops at the first file that could not fit, however many more there are."""
    attachments, total_bytes = [], 0
    for file in [files] if isinstance(files, str) else files:
        if not isinstance(file, Attachment):
            file = Attachment(Path(file).name, read_limited(Path(file), limits.ENVELOPE_BYTES))
        total_bytes += len(file.data)
        if total_bytes > limits.ENVELOPE_BYTES:
            description = f"Together the files are larger than {limits.ENVELOPE_BYTES:,} bytes."
            raise UsageError("too_large", description, "Send fewer in one message.")
        attachments.append(file)
    return attachments


def attached(files: Files) -> list[Json] | None:
    return [file.to_json() for file in loaded(files)] or None


def parameters(params: Json | None, text_name: str, text: str | None) -> Json:
    if params is not None and not isinstance(params, dict):
        raise UsageError(
            "bad_params",
            "The parameters are not a JSON object.",
            """Write them like '{"key": 1}'.""",
        )
    if text is not None and text_name in (params or {}):
        raise UsageError(
            "bad_params",
            f'Both a text and a "{text_name}" parameter were given.',
            "Give one of them.",
        )
    return {**(params or {}), **present(**{text_name: text})}


def require_content(*parts: object) -> None:
    if all(part is None or part == () or part == [] for part in parts):
        raise UsageError(
            "empty_message",
            "There is nothing to send.",
            "Give a text, --params, --file or --action.",
        )


def from_file(envelope: Json, given: Json, conflicting: Sequence[object]) -> Json:
    """A ready envelope. Arguments may add to it, and must not contradict it."""
    if not isinstance(envelope, dict):
        raise UsageError(
            "bad_envelope",
            "The envelope is not a JSON object.",
            "See docs/protocol.md for its fields.",
        )
    if any(conflicting):
        description = (
            "A ready envelope cannot be combined with a text, --action, --params or --file."
        )
        raise UsageError("bad_envelope", description, "Put those in the envelope.")
    for name, value in given.items():
        if envelope.get(name) not in (None, [], value):
            description = f'The envelope\'s "{name}" differs from what the command gives.'
            raise UsageError("bad_envelope", description, "Make them agree, or leave one out.")
    return {**envelope, **given}
