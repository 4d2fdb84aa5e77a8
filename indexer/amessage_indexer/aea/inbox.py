"""An `.aea/` folder as this home knows it: whose mail it gets, and whom it trusts."""

from dataclasses import dataclass
from pathlib import Path

from amessage.errors import AMessageError
from amessage.store.home import Home, Identity
from amessage_indexer.aea import settings
from amessage_indexer.aea.folder import Folder


@dataclass(frozen=True)
class Inbox:
    """A folder with its key and its peers, as they were when it was opened.

    Open it again to see changes to its settings or to the contacts.
    """

    folder: Folder
    owners: list[str]
    """The addresses whose mail it gets."""
    identity: Identity | None
    """Set once `aea init` has tied it to a key. The home keeps that tie, safe from any commit."""
    agent_id: str | None
    peers: dict[str, str]
    """The name of each address whose mail is delivered unasked."""
    home: Home

    @classmethod
    def open(cls, home: Home, folder: Folder, fallback_owners: list[str]) -> "Inbox":
        """Read any folder as an inbox. One with no key gets the mail of `fallback_owners`."""
        config = home.config
        inbox_settings = settings.load(folder)
        key_name = config.inboxes.get(str(folder.path))
        names = {address: address for address in inbox_settings.trusted}
        names |= {address: name for name, address in config.contacts.items()}
        peers = {address: name for address, name in names.items() if address not in config.blocked}
        identity = None
        if key_name:
            key = home.keys.readable().get(key_name) or home.keys.load(key_name)
            identity = Identity(key_name, key)
        return cls(
            folder=folder,
            owners=[str(identity.pubkey)] if identity else fallback_owners,
            identity=identity,
            agent_id=inbox_settings.agent_id or key_name,
            peers=peers,
            home=home,
        )

    @classmethod
    def initialised(cls, home: Home, start: Path) -> "Inbox":
        """The inbox in or above `start`. Raises `no_inbox` unless it was set up for this home."""
        inbox = cls.open(home, Folder.around(start), [])
        if not inbox.can_send:
            description = f"{inbox.folder.path} is not an inbox of this home."
            raise AMessageError(
                "no_inbox", description, "Run `amessage aea init` in its repository."
            )
        return inbox

    @property
    def key_name(self) -> str | None:
        """The name of the key that `aea init` tied it to. None if it has not run."""
        return self.identity.name if self.identity else None

    @property
    def can_send(self) -> bool:
        """Whether it has a key, and the record that `aea init` makes of what was here before.

        Without that record, old mail could not be told from new.
        """
        return self.key_name is not None and self.folder.is_set_up

    def name_of(self, address: str) -> str:
        """What files call an address: our agent's id, a contact's name, or else the address."""
        if address in self.owners:
            return self.agent_id or self.home.names().get(address, address)
        return self.peers.get(address, address)
