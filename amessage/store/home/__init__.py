"""The folder that holds a user's keys, settings and mail."""

import os
import re
import time
import unicodedata
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from itertools import count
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
    name: str | None
    address: str


class Identity:
    """A key, and its name if it is one of the home's."""

    def __init__(self, name: str | None, key: Keypair) -> None:
        self.name, self.key = name, key
        self.pubkey = key.pubkey()  # A keypair derives it anew each time.

    def __repr__(self) -> str:
        return f"Identity({self.name}, {self.pubkey})"  # A keypair prints as its secret.


class Home:
    def __init__(self, path: StrPath | None = None) -> None:
        if not (path := path or os.environ.get("AMESSAGE_HOME")):
            from platformdirs import user_data_path

            path = user_data_path("amessage", appauthor=False)
        self.path = Path(path).expanduser().absolute()
        self.keys, self.contacts, self.topics = Keys(self), Contacts(self), Topics(self)

    @property
    def config(self) -> Config:
        """Read afresh each time, so that a running daemon sees changes."""
        return config.load(self.path / "config.json")

    def editing(self) -> AbstractContextManager[Config]:
        return config.editing(self.path / "config.json")

    def folder(self, name: str) -> Path:
        return private_folder(private_folder(self.path) / name)

    def cluster_folder(self, genesis: str) -> Path:
        return private_folder(self.folder("clusters") / genesis)

    def clusters(self) -> list[Path]:
        return sorted(self.path.glob("clusters/*/"))

    def identity(self, name: str | None = None, keypair: StrPath | None = None) -> Identity:
        if keypair and name:
            raise UsageError(
                "two_identities",
                "Both a key's name and a key file were given.",
                "Give one of them.",
            )
        if keypair:
            return Identity(None, read_key(Path(keypair)))
        if not (name := name or os.environ.get("AMESSAGE_AS") or self.config.identity):
            choose, make = (
                "Choose one with `amessage config set as NAME`.",
                "Make one with `amessage keys new NAME`.",
            )
            raise AMessageError(
                "no_key", "There is no key to act as.", choose if self.keys.names() else make
            )
        return Identity(name, self.keys.load(name))

    def resolve(self, who: Who) -> Pubkey:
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
        added, removed = ([str(self.resolve(who)) for who in each] for each in (add, remove))
        if added or removed:
            with self.editing() as settings:
                settings.watched = [
                    each for each in dict.fromkeys(settings.watched + added) if each not in removed
                ]
        return self.config.watched

    def names(self) -> dict[str, str]:
        """What the user calls each address."""
        return {
            address: name for name, address in (*self.keys.list(), *self.contacts.list()) if name
        }

    def acquaintances(self) -> set[str]:
        """Everyone who is not a stranger: the contacts and our own keys."""
        return set(self.names()) - set(self.config.blocked)

    def claim(self, name: str, address: Pubkey) -> None:
        """A name means one address, or a payment could go to the wrong one."""
        checked_name(name)
        if (name in self.config.contacts or name in self.keys.names()) and self.resolve(
            name
        ) != address:
            description = f"The name {name} already stands for {self.resolve(name)}, and is never overwritten."
            raise AMessageError("name_taken", description, "Choose another name.")


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(
            "bad_name",
            f"{quoted(name)} cannot be a name.",
            "Use up to 31 letters, digits, - and _.",
        )
    return name


def quoted(text: str) -> str:
    """Anything longer than an address may be a secret key, pasted in the wrong place."""
    if "://" in text:
        return "A URL"  # It may hold an API key.
    return f"'{one_line(text, 60)}'" if len(text) <= 60 else f"A text of {len(text)} characters"


class Keys:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.path / "keys"
        self._read: dict[str, Keypair] = {}
        self._read_version: int | None = None

    def names(self) -> list[str]:
        return sorted(
            path.stem for path in self._folder.glob("*.json") if _NAME.fullmatch(path.stem)
        )

    def load(self, name: str) -> Keypair:
        return read_key(self._file(name))

    def _file(self, name: str) -> Path:
        if name not in self.names():
            resolution = "See `amessage keys list`, or make it with `amessage keys new NAME`."
            raise AMessageError("no_key", f"{quoted(name)} is not a local key.", resolution)
        return self._folder / f"{name}.json"

    def remove(self, name: str) -> Path:
        """Move a key's file aside, and give its new path. It may hold money on any cluster, so it is never deleted."""
        with self._home.editing() as settings, file_errors("move", self._file(name)):
            folder = self._home.folder("removed-keys")
            kept = next(
                path
                for number in count(1)
                if not (path := folder / f"{name}-{number}.json").exists()
            )
            self._file(name).rename(kept)
            sync_folder(folder)
            if settings.identity == name:
                settings.identity = None  # Another key must not start paying unasked.
        return kept

    def readable(self) -> dict[str, Keypair]:
        """One damaged file must not stop the other keys. Acting as that key shows what is wrong with it."""
        version = settled_version(self._folder)
        if version is None or version != self._read_version:  # A daemon asks many times a second.
            names, self._read = self.names(), {}
            for name in names:
                with suppress(AMessageError):
                    self._read[name] = read_key(self._folder / f"{name}.json")
            self._read_version = version if len(self._read) == len(names) else None
        return dict(self._read)

    def new(self, name: str) -> Named:
        made_at, named = time.time(), self.add(name, Keypair())
        create_private(self._home.folder("made") / named.address, b"%f\n" % made_at)
        return named

    def made_at(self, address: str) -> float | None:
        """When this home made a key. An imported one may be of any age."""
        with suppress(OSError, ValueError):
            return float((self._home.path / "made" / address).read_bytes())
        return None

    def import_file(self, name: str, path: StrPath) -> Named:
        return self.add(name, read_key(Path(path)))

    def export(self, name: str, path: StrPath) -> Named:
        write_key(Path(path), key := self.load(name))
        return Named(name, str(key.pubkey()))

    def add(self, name: str, key: Keypair) -> Named:
        with self._home.editing() as settings:
            self._home.claim(name, key.pubkey())
            write_key(self._home.folder("keys") / f"{name}.json", key)
            settings.identity = settings.identity or name
        return Named(name, str(key.pubkey()))

    def list(self) -> list[Named]:
        return [Named(name, str(key.pubkey())) for name, key in self.readable().items()]


class Contacts:
    def __init__(self, home: Home) -> None:
        self._home = home

    def add(self, name: str, who: Who) -> Named:
        address = self._home.resolve(who)
        with self._home.editing() as settings:
            self._home.claim(name, address)
            settings.contacts[name] = str(address)
            settings.blocked = [blocked for blocked in settings.blocked if blocked != str(address)]
        return Named(name, str(address))

    def remove(self, name: str) -> Named:
        with self._home.editing() as settings:
            if name not in settings.contacts:
                raise AMessageError(
                    "no_contact",
                    f"{quoted(name)} is not a contact.",
                    "See `amessage contacts list`.",
                )
            return Named(name, settings.contacts.pop(name))

    def block(self, who: Who, blocked: bool = True) -> Named:
        """Drop this sender's mail from now on."""
        address = str(self._home.resolve(who))
        with self._home.editing() as settings:
            settings.blocked = [other for other in settings.blocked if other != address] + [
                address
            ] * blocked
        return Named(self._home.names().get(address), address)

    def list(self) -> list[Named]:
        return [
            Named(name, address) for name, address in sorted(self._home.config.contacts.items())
        ]


class Topics:
    def __init__(self, home: Home) -> None:
        self._home = home

    def follow(self, topic: str) -> Named:
        with self._home.editing() as settings:
            settings.topics = sorted({*settings.topics, topic_name(topic)})
        return _topic(topic_name(topic))

    def unfollow(self, topic: str) -> Named:
        with self._home.editing() as settings:
            if topic_name(topic) not in settings.topics:
                raise AMessageError(
                    "no_topic", f"{quoted(topic)} is not followed.", "See `amessage topics list`."
                )
            settings.topics.remove(topic_name(topic))
        return _topic(topic_name(topic))

    def list(self) -> list[Named]:
        return [_topic(name) for name in self._home.config.topics]


def _topic(name: str) -> Named:
    return Named(name, str(topic_address(name)))


def topic_name(topic: str) -> str:
    """Two ways to type the same name must not be two topics."""
    name = unicodedata.normalize("NFC", topic.strip())
    if not 1 <= len(name) <= 64 or not name.isprintable():
        raise UsageError(
            "bad_topic", f"{quoted(topic)} cannot be a topic.", "Use 1 to 64 printable characters."
        )
    return name
