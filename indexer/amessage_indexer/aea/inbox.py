"""An `.aea/` folder as this home knows it: whose mail it gets, and whom it trusts."""

from dataclasses import dataclass
from pathlib import Path

from amessage.errors import AMessageError
from amessage.store.home import Home, Identity
from amessage_indexer.aea import settings
from amessage_indexer.aea.folder import Folder


@dataclass(frozen=True)
class Inbox:
    """A snapshot: take a new one to see changes to the config or the contacts."""

    folder: Folder
    owners: list[str]
    identity: Identity | None
    """Set once `aea init` has tied it to a key. That tie is kept in the home, where no commit can change it."""
    agent_id: str | None
    peers: dict[str, str]
    """The name of each address whose mail is delivered unasked."""
    home: Home

    @classmethod
    def open(cls, home: Home, folder: Folder, fallback_owners: list[str]) -> "Inbox":
        config, own = home.config, settings.load(folder)
        key_name = config.inboxes.get(str(folder.path))
        peers = {address: address for address in own.trusted} | {
            address: name for name, address in config.contacts.items()
        }
        key = (home.keys.readable().get(key_name) or home.keys.load(key_name)) if key_name else None
        identity = Identity(key_name, key) if key else None
        return cls(
            folder,
            [str(identity.pubkey)] if identity else fallback_owners,
            identity,
            own.agent_id or key_name,
            {address: name for address, name in peers.items() if address not in config.blocked},
            home,
        )

    @classmethod
    def initialised(cls, home: Home, start: Path) -> "Inbox":
        inbox = cls.open(home, Folder.around(start), [])
        if not inbox.can_send:
            description = f"{inbox.folder.path} is not an inbox of this home."
            raise AMessageError(
                "no_inbox", description, "Run `amessage aea init` in its repository."
            )
        return inbox

    @property
    def key_name(self) -> str | None:
        return self.identity.name if self.identity else None

    @property
    def can_send(self) -> bool:
        """Without the record of what was here before, old mail could not be told from new."""
        return self.key_name is not None and self.folder.is_set_up

    def name_of(self, address: str) -> str:
        if address in self.owners:
            return self.agent_id or self.home.names().get(address, address)
        return self.peers.get(address, address)
