"""The daemon's settings: `indexer.toml`, and the options that override it."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from amessage.errors import UsageError
from amessage.store.files import as_text, read_limited

FILE_NAME = "indexer.toml"
MAX_BYTES = 2 * 1024 * 1024


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """How the daemon is to run. Each field is a key of the file and an option of `indexer run`."""

    url: str | None = None
    watch: tuple[str, ...] = ()
    aea: tuple[str, ...] = ()
    http: Annotated[int, Meta(ge=0, le=65535)] | None = None
    rpc_budget: Annotated[float, Meta(ge=0.1, le=100_000)] | None = None
    log: Literal["text", "json"] | None = None
    on_mail: str | None = None
    on_mail_strangers: bool = False


def load(path: Path | None, **options: Any) -> Settings:
    """The settings in the file at `path`, if any, with the command's options laid over them.

    An option replaces the file's value, but adds to `watch`. One that is None or an empty list
    counts as not given. Raises `UsageError` if the file or an option is wrong.
    """
    in_file = _read(path) if path else {}
    given = {name: value for name, value in options.items() if value not in (None, [])}
    watch = [*in_file.get("watch", ()), *given.get("watch", ())]
    try:
        return msgspec.convert({**in_file, **given, "watch": watch}, Settings)
    except ValueError as error:
        resolution = "See `amessage indexer run --help`."
        raise UsageError("usage", f"An option is refused: {error}.", resolution) from None


def _read(path: Path) -> dict[str, Any]:
    """The file's values, checked. A relative folder in `aea` starts from the file's own."""
    try:
        parsed = tomllib.loads(as_text(read_limited(path, MAX_BYTES)))
        values = {name.replace("-", "_"): value for name, value in parsed.items()}
        checked = msgspec.convert(values, Settings)
        values["aea"] = [str(path.parent / Path(folder).expanduser()) for folder in checked.aea]
    except (ValueError, RecursionError) as error:
        keys = ", ".join(Settings.__struct_fields__)
        resolution = f"Correct it. It is TOML, with the keys {keys}."
        raise UsageError("bad_config", f"{path} cannot be read: {error}.", resolution) from None
    return values
