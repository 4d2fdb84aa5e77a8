"""Turning a text, parameters and files into an envelope's fields, and refusing bad ones."""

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
    """These fields as a JSON object, without those that are None."""
    return {name: value for name, value in fields.items() if value is not None}


def loaded(files: Files) -> list[Attachment]:
    """Read files into attachments. Raises if together they are too large for one message.

    Reading stops at the first file that could not fit, however many more there are.
    """
    if isinstance(files, str):  # One path, and not a sequence of letters.
        files = [files]
    attachments = []
    total_bytes = 0
    for file in files:
        if not isinstance(file, Attachment):
            file = Attachment(Path(file).name, read_limited(Path(file), limits.ENVELOPE_BYTES))
        total_bytes += len(file.data)
        if total_bytes > limits.ENVELOPE_BYTES:
            description = f"Together the files are larger than {limits.ENVELOPE_BYTES:,} bytes."
            raise UsageError("too_large", description, "Send fewer in one message.")
        attachments.append(file)
    return attachments


def attached(files: Files) -> list[Json] | None:
    """An envelope's `attachments` field for these files. None if there are none."""
    return [file.to_json() for file in loaded(files)] or None


def parameters(params: Json | None, text_name: str, text: str | None) -> Json:
    """A message's parameters: `params`, with the text among them under `text_name`."""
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
    """Refuse a message that would say nothing, since none of its parts was given."""
    if all(part is None or part == () or part == [] for part in parts):
        raise UsageError(
            "empty_message",
            "There is nothing to send.",
            "Give a text, --params, --file or --action.",
        )


def require_object(envelope: object) -> None:
    """Refuse a user's envelope that is some other kind of JSON than an object."""
    if not isinstance(envelope, dict):
        raise UsageError(
            "bad_envelope",
            "The envelope is not a JSON object.",
            "See docs/protocol.md for its fields.",
        )


def from_envelope(envelope: Json, given: Json, conflicting: Sequence[object]) -> Json:
    """The fields of a ready envelope, with those `given`, which must not contradict it.

    `conflicting` are the arguments that cannot go with a ready envelope at all.
    """
    require_object(envelope)
    if any(conflicting):
        raise UsageError(
            "bad_envelope",
            "A ready envelope cannot be combined with a text, --action, --params or --file.",
            "Put those in the envelope.",
        )
    for name, value in given.items():
        if envelope.get(name) not in (None, [], value):
            description = f'The envelope\'s "{name}" differs from what the command gives.'
            raise UsageError("bad_envelope", description, "Make them agree, or leave one out.")
    return {**envelope, **given}
