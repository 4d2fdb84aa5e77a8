"""`config.json`: the settings that hold on every cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct, field

from amessage.errors import AMessageError
from amessage.store.files import as_text, file_errors, private_folder, replace_private

FORMAT = 1


class Config(Struct, forbid_unknown_fields=True):
    """A home's settings. The names of its fields are the file's format."""

    format: int = FORMAT
    url: str = "localnet"
    identity: str | None = field(default=None, name="as")
    allow_mainnet: bool = False
    priority_fee_cap_lamports: int = 100_000
    stranger_rate: int = 120
    """The most unpaid messages in a minute that are kept from one stranger. 0 is no limit."""
    stranger_minimum_lamports: int = 0
    contacts: dict[str, str] = field(default_factory=dict)
    """Each contact's address, by name."""
    blocked: list[str] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    watched: list[str] = field(default_factory=list)
    """Other addresses that the indexer follows."""
    inboxes: dict[str, str] = field(default_factory=dict)
    """The key's name for each `.aea` folder."""
    clusters: dict[str, str] = field(default_factory=dict)
    """The genesis hash last seen behind each URL, by the URL's hash.

    With it, `--offline` finds its store.
    """

    def acquaintances(self, own_addresses: Iterable[str]) -> set[str]:
        """Everyone who is not a stranger: our own keys and the contacts, unless blocked."""
        return {*own_addresses, *self.contacts.values()} - set(self.blocked)


def load(path: Path) -> Config:
    """Read the settings, or give the defaults if there is no file. It may raise `bad_config`."""
    with file_errors("read", path):
        if not path.exists():
            return Config()
        try:
            config = msgspec.json.decode(as_text(path.read_bytes()), type=Config)
            if config.format > FORMAT:
                raise ValueError("a later release of aMessage wrote it")
        except ValueError as error:
            description = f"{path} cannot be read: {error}."
            raise AMessageError(
                "bad_config", description, "Correct the file, or upgrade aMessage."
            ) from None
    return config


@contextmanager
def editing(path: Path) -> Iterator[Config]:
    """Yield the settings to be changed, and save them unless the block raises.

    Processes that edit them take turns.
    """
    from filelock import FileLock

    with (
        file_errors("write", path),
        FileLock(private_folder(path.parent) / ".config.lock", mode=0o600),
    ):
        config = load(path)
        yield config
        replace_private(path, msgspec.json.format(msgspec.json.encode(config)) + b"\n")
