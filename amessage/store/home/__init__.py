"""The home: the folder that holds a user's keys, settings and mail.

`Home` is here, with its keys, contacts and topics.

- `config`: the settings in `config.json`, and who counts as a stranger.
- `keyfile`: reading and writing one key's file.
"""

import os
import re
import time
import unicodedata
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.errors import AMessageError, UsageError
from amessage.protocol.envelope import topic_address
from amessage.protocol.text import one_line
from amessage.store.files import (
    create_private,
    file_errors,
    first_unused,
    private_folder,
    settled_version,
    sync_folder,
)
from amessage.store.home import config
from amessage.store.home.config import Config
from amessage.store.home.keyfile import read_key, write_key

StrPath = str | os.PathLike[str]
Who = str | Pubkey
"""An address, a contact, or a local key's name."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,30}")  # Shorter than any address.


class Named(NamedTuple):
    """An address, with what the user calls it if it has a name."""

    name: str | None
    address: str


class Identity:
    """A key, and its name if it is one of the home's."""

    def __init__(self, name: str | None, key: Keypair) -> None:
        self.name = name
        self.key = key
        self.pubkey = key.pubkey()  # A keypair derives it anew each time.

    def __repr__(self) -> str:
        return f"Identity({self.name}, {self.pubkey})"  # A keypair prints as its secret.


class Home:
    """The folder with a user's keys and settings, and an index and a journal for each cluster.

    It is at `path`, or else at `AMESSAGE_HOME`, or else in the system's place for a user's data.
    """

    def __init__(self, path: StrPath | None = None) -> None:
        path = path or os.environ.get("AMESSAGE_HOME")
        if not path:
            from platformdirs import user_data_path

            path = user_data_path("amessage", appauthor=False)
        self.path = Path(path).expanduser().absolute()
        self.keys = Keys(self)
        self.contacts = Contacts(self)
        self.topics = Topics(self)

    @property
    def config(self) -> Config:
        """The settings. They are read afresh each time, so that a running daemon sees changes."""
        return config.load(self.path / "config.json")

    def editing(self) -> AbstractContextManager[Config]:
        """Change the settings inside a `with` block. They are saved when it ends."""
        return config.editing(self.path / "config.json")

    def folder(self, name: str) -> Path:
        """A private folder inside the home. It is made if it is missing."""
        return private_folder(private_folder(self.path) / name)

    def cluster_folder(self, store_name: str) -> Path:
        """The folder for one cluster's databases, made if missing.

        A store's name is the cluster's genesis hash, with a suffix if the node may be a fork.
        """
        return private_folder(self.folder("clusters") / store_name)

    def clusters(self) -> list[Path]:
        """The folder of each cluster that this home has used."""
        return sorted(self.path.glob("clusters/*/"))

    def identity(self, name: str | None = None, keypair: StrPath | None = None) -> Identity:
        """The key to act as: one of the home's by `name`, or the one in the file `keypair`.

        With neither, it is the one that `AMESSAGE_AS` names, or else the home's default. Raises
        `no_key` if there is none.
        """
        if keypair and name:
            raise UsageError(
                "two_identities",
                "Both a key's name and a key file were given.",
                "Give one of them.",
            )
        if keypair:
            return Identity(None, read_key(Path(keypair)))
        name = name or os.environ.get("AMESSAGE_AS") or self.config.identity
        if not name:
            if self.keys.names():
                resolution = "Choose one with `amessage config set as NAME`."
            else:
                resolution = "Make one with `amessage keys new NAME`."
            raise AMessageError("no_key", "There is no key to act as.", resolution)
        return Identity(name, self.keys.load(name))

    def resolve(self, who: Who) -> Pubkey:
        """The address that an address, a contact or a local key's name stands for.

        Raises `bad_address` if it is none of those.
        """
        text = str(who).strip()
        with suppress(ValueError):
            return Pubkey.from_string(text)
        if address := self.config.contacts.get(text):
            return Pubkey.from_string(address)
        if text in self.keys.names():
            return self.keys.load(text).pubkey()
        raise UsageError(
            "bad_address",
            f"{quoted(text)} is not an address, a contact or a local key.",
            "Check it for a typing error, or see `amessage contacts list`.",
        )

    def watch(self, add: Iterable[Who] = (), remove: Iterable[Who] = ()) -> list[str]:
        """Change which other addresses the indexer follows. Returns them all."""
        added = [str(self.resolve(who)) for who in add]
        removed = [str(self.resolve(who)) for who in remove]
        if added or removed:
            with self.editing() as settings:
                each_once = dict.fromkeys(settings.watched + added)
                settings.watched = [address for address in each_once if address not in removed]
        return self.config.watched

    def names(self) -> dict[str, str]:
        """What the user calls each address. A contact's name wins over a key's."""
        named = self.keys.list() + self.contacts.list()
        return {address: name for name, address in named if name}

    def acquaintances(self) -> set[str]:
        """The addresses that are not strangers to this home, as `Config.acquaintances` decides."""
        own_addresses = [key.address for key in self.keys.list()]
        return self.config.acquaintances(own_addresses)

    def claim(self, name: str, address: Pubkey) -> None:
        """Raise unless this name is valid, and is free or stands for this address already.

        A name means one address, or a payment could go to the wrong one.
        """
        checked_name(name)
        is_in_use = name in self.config.contacts or name in self.keys.names()
        if is_in_use and self.resolve(name) != address:
            description = (
                f"The name {name} already stands for {self.resolve(name)}, "
                "and is never overwritten."
            )
            raise AMessageError("name_taken", description, "Choose another name.")


def checked_name(name: str) -> str:
    """Return a name if it may be used for a key, a contact or the like. Or raise `bad_name`."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            "bad_name",
            f"{quoted(name)} cannot be a name.",
            "Use up to 31 letters, digits, - and _.",
        )
    return name


def quoted(text: str) -> str:
    """What the user typed, in a form that is safe to begin an error's sentence with.

    Anything longer than an address may be a secret key, pasted in the wrong place, so it is not
    shown.
    """
    if "://" in text:
        return "A URL"  # It may hold an API key.
    return f"'{one_line(text, 60)}'" if len(text) <= 60 else f"A text of {len(text)} characters"


class Keys:
    """The home's own keys, each under a name."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.path / "keys"
        self._cached: dict[str, Keypair] = {}
        self._cached_version: int | None = None

    def names(self) -> list[str]:
        """Every key's name in alphabetical order, even if its file is damaged."""
        return sorted(
            path.stem for path in self._folder.glob("*.json") if _NAME.fullmatch(path.stem)
        )

    def load(self, name: str) -> Keypair:
        """The key with this name, secret included. Raises `no_key` if there is none."""
        return read_key(self._file(name))

    def _file(self, name: str) -> Path:
        if name not in self.names():
            resolution = "See `amessage keys list`, or make it with `amessage keys new NAME`."
            raise AMessageError("no_key", f"{quoted(name)} is not a local key.", resolution)
        return self._folder / f"{name}.json"

    def remove(self, name: str) -> Path:
        """Move a key's file aside, and return its new path.

        The key may hold money on any cluster, so it is never deleted.
        """
        with self._home.editing() as settings, file_errors("move", self._file(name)):
            folder = self._home.folder("removed-keys")
            kept = first_unused(folder, name, ".json")
            self._file(name).rename(kept)
            sync_folder(folder)
            if settings.identity == name:
                settings.identity = None  # Another key must not start paying unasked.
        return kept

    def readable(self) -> dict[str, Keypair]:
        """The keys whose files can be read, by name.

        One damaged file must not stop the other keys. Acting as that key shows what is wrong with
        it.
        """
        version = settled_version(self._folder)
        # A daemon asks many times a second, so the files are read only when the folder changes.
        if version is None or version != self._cached_version:
            names = self.names()
            self._cached = {}
            for name in names:
                with suppress(AMessageError):
                    self._cached[name] = read_key(self._folder / f"{name}.json")
            self._cached_version = version if len(self._cached) == len(names) else None
        return dict(self._cached)

    def new(self, name: str) -> Named:
        """Make a random key under this name, and note when it was made."""
        made_at = time.time()
        named = self.add(name, Keypair())
        create_private(self._home.folder("made") / named.address, b"%f\n" % made_at)
        return named

    def made_at(self, address: str) -> float | None:
        """When this home made a key, in Unix time. None for an imported key, of whatever age."""
        with suppress(OSError, ValueError):
            return float((self._home.path / "made" / address).read_bytes())
        return None

    def import_file(self, name: str, path: StrPath) -> Named:
        """Copy a key into the home from a file that solana-keygen or a wallet wrote."""
        return self.add(name, read_key(Path(path)))

    def export(self, name: str, path: StrPath) -> Named:
        """Write a key's secret to a new, private file, as solana-keygen would."""
        key = self.load(name)
        write_key(Path(path), key)
        return Named(name, str(key.pubkey()))

    def add(self, name: str, key: Keypair) -> Named:
        """Store a key under a free name. It becomes the default key if there is none."""
        with self._home.editing() as settings:
            self._home.claim(name, key.pubkey())
            write_key(self._home.folder("keys") / f"{name}.json", key)
            settings.identity = settings.identity or name
        return Named(name, str(key.pubkey()))

    def list(self) -> list[Named]:
        """The name and address of each key whose file can be read."""
        return [Named(name, str(key.pubkey())) for name, key in self.readable().items()]


class Contacts:
    """The user's names for other agents, and the senders that are blocked."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def add(self, name: str, who: Who) -> Named:
        """Give an address a name, so that it is no stranger. This also unblocks it."""
        address = self._home.resolve(who)
        with self._home.editing() as settings:
            self._home.claim(name, address)
            settings.contacts[name] = str(address)
            settings.blocked = [blocked for blocked in settings.blocked if blocked != str(address)]
        return Named(name, str(address))

    def remove(self, name: str) -> Named:
        """Forget a contact, and return who it was. Raises `no_contact` if there is none."""
        with self._home.editing() as settings:
            if name not in settings.contacts:
                raise AMessageError(
                    "no_contact",
                    f"{quoted(name)} is not a contact.",
                    "See `amessage contacts list`.",
                )
            return Named(name, settings.contacts.pop(name))

    def block(self, who: Who, blocked: bool = True) -> Named:
        """Drop this sender's mail from now on or, with `blocked=False`, stop dropping it."""
        address = str(self._home.resolve(who))
        with self._home.editing() as settings:
            settings.blocked = [other for other in settings.blocked if other != address]
            if blocked:
                settings.blocked.append(address)
        return Named(self._home.names().get(address), address)

    def list(self) -> list[Named]:
        """Every contact with its address, in alphabetical order."""
        return [
            Named(name, address) for name, address in sorted(self._home.config.contacts.items())
        ]


class Topics:
    """The topics whose broadcasts this home reads."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def follow(self, topic: str) -> Named:
        """Read this topic's broadcasts too. Returns its name and its address."""
        with self._home.editing() as settings:
            settings.topics = sorted({*settings.topics, topic_name(topic)})
        return _topic(topic_name(topic))

    def unfollow(self, topic: str) -> Named:
        """Stop reading a topic. Raises `no_topic` if it was not followed."""
        with self._home.editing() as settings:
            if topic_name(topic) not in settings.topics:
                raise AMessageError(
                    "no_topic", f"{quoted(topic)} is not followed.", "See `amessage topics list`."
                )
            settings.topics.remove(topic_name(topic))
        return _topic(topic_name(topic))

    def list(self) -> list[Named]:
        """Each followed topic, with the address that its broadcasts go to."""
        return [_topic(name) for name in self._home.config.topics]


def _topic(name: str) -> Named:
    return Named(name, str(topic_address(name)))


def topic_name(topic: str) -> str:
    """The one spelling of a topic, so that two ways to type its name are not two topics.

    Raises `bad_topic` if it is empty, too long or not printable.
    """
    name = unicodedata.normalize("NFC", topic.strip())
    if not 1 <= len(name) <= 64 or not name.isprintable():
        raise UsageError(
            "bad_topic", f"{quoted(topic)} cannot be a topic.", "Use 1 to 64 printable characters."
        )
    return name
