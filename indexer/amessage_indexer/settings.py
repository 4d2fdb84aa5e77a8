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
    url: str | None = None
    watch: tuple[str, ...] = ()
    aea: tuple[str, ...] = ()
    http: Annotated[int, Meta(ge=0, le=65535)] | None = None
    rpc_budget: Annotated[float, Meta(ge=0.1, le=100_000)] | None = None
    log: Literal["text", "json"] | None = None
    on_mail: str | None = None
    on_mail_strangers: bool = False


def load(path: Path | None, **options: Any) -> Settings:
    """An option replaces the file's value, but adds to `watch`."""
    filed: dict[str, Any] = {}
    try:
        if path:
            filed = {name.replace("-", "_"): value for name, value in _parse(path).items()}
            saved = msgspec.convert(filed, Settings)
            filed["aea"] = [str(path.parent / Path(folder).expanduser()) for folder in saved.aea]
    except (ValueError, RecursionError) as error:
        resolution = (
            f"Correct it. It is TOML, with the keys {', '.join(Settings.__struct_fields__)}."
        )
        raise UsageError("bad_config", f"{path} cannot be read: {error}.", resolution) from None
    given = {name: value for name, value in options.items() if value not in (None, [])}
    try:
        return msgspec.convert(
            {**filed, **given, "watch": [*filed.get("watch", ()), *given.get("watch", ())]},
            Settings,
        )
    except ValueError as error:
        raise UsageError(
            "usage", f"An option is refused: {error}.", "See `amessage indexer run --help`."
        ) from None


def _parse(path: Path) -> dict[str, Any]:
    return tomllib.loads(as_text(read_limited(path, MAX_BYTES)))
