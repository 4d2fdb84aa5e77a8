"""The commands that set up a home: `keys`, `address`, `config`, `contacts` and `topics`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amessage.cli.base import App, Invocation, command

if TYPE_CHECKING:
    from amessage.store.home import Named

Name = Annotated[str, Argument(metavar="NAME")]
File = Annotated[Path, Argument(metavar="FILE")]
Who = Annotated[str, Argument(metavar="ADDRESS")]
Topic = Annotated[str, Argument(metavar="TOPIC")]

keys = App("Make, import, export and remove keys.", example="keys new alice")
config = App("Show and change the settings.", example="config set url devnet")
contacts = App(
    "Give addresses names. Only contacts' mail reaches an .aea inbox.", example="contacts list"
)
topics = App("Choose the broadcasts to read.", example="topics follow services")


def _show(invocation: Invocation, named: "Named", text: str | None = None) -> None:
    invocation.result(named._asdict(), text or f"{named.name}  {named.address}")


def _list(invocation: Invocation, listed: "list[Named]", if_empty: str) -> None:
    from amessage.cli.render import table

    text = table(("NAME", "ADDRESS"), listed, if_empty)
    invocation.result([named._asdict() for named in listed], text)


@command(example="address --as alice")
def address(invocation: Invocation) -> None:
    """Print the address that others send to."""
    identity = invocation.home().identity(invocation.identity, invocation.keypair)
    own_address = str(identity.pubkey)
    invocation.result({"name": identity.name, "address": own_address}, own_address)


@keys.action("new", example="keys new alice")
def new_key(invocation: Invocation, name: Name) -> None:
    """Make a key. The first one becomes the default."""
    _show(invocation, invocation.home().keys.new(name))
    invocation.note(f"Next: amessage airdrop 1 --as {name}")


@keys.action("import", example="keys import alice id.json")
def import_key(invocation: Invocation, name: Name, file: File) -> None:
    """Copy in a key file: solana-keygen's JSON, or base58."""
    _show(invocation, invocation.home().keys.import_file(name, file))


@keys.action("export", example="keys export alice alice.json")
def export_key(invocation: Invocation, name: Name, file: File) -> None:
    """Write a key to a new, private file. Whoever has it has the money and all the mail."""
    named = invocation.home().keys.export(name, file)
    _show(invocation, named, f"Wrote {name}'s secret key to {file}.")


@keys.action("remove", example="keys remove old")
def remove_key(
    invocation: Invocation,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Even if it holds SOL or has open deals.")
    ] = False,
) -> None:
    """Stop using a key. Its file is moved aside, and its stored mail stays."""
    with invocation.client() as client:
        kept = client.remove_key(name, force=force)
    invocation.result({"name": name, "file": str(kept)}, f"Removed {name}.")
    invocation.note(
        f"Its secret is now in {kept}, which backups leave out. "
        "`amessage keys import` brings it back."
    )


@keys.action("list", example="keys list")
def list_keys(invocation: Invocation) -> None:
    """List the local keys."""
    store = invocation.home().keys
    listed = store.list()
    _list(invocation, listed, "No keys. Make one with `amessage keys new NAME`.")
    for name in set(store.names()) - {named.name for named in listed}:
        invocation.note(f"The key {name} cannot be read: `amessage address --as {name}` says why.")


@config.action("set", example="config set url devnet")
def set_config(
    invocation: Invocation, name: Name, value: Annotated[str, Argument(metavar="VALUE")]
) -> None:
    """Change a setting.

    The names are url, as, allow-mainnet, priority-fee-cap, stranger-rate and stranger-minimum.
    """
    from amessage.engine import settings

    settings.change(invocation.home(), name, value)
    _show_config(invocation)


@config.action("show", example="config show")
def show_config(invocation: Invocation) -> None:
    """Show the settings, and where they are kept. A URL's path and query are hidden."""
    _show_config(invocation)


def _show_config(invocation: Invocation) -> None:
    from amessage.engine import settings

    shown = settings.describe(invocation.home())
    invocation.result(shown, "\n".join(f"{name:<18}{value}" for name, value in shown.items()))


@contacts.action("add", example="contacts add bob ADDRESS")
def add_contact(invocation: Invocation, name: Name, address: Who) -> None:
    """Name an address."""
    _show(invocation, invocation.home().contacts.add(name, address))


@contacts.action("list", example="contacts list")
def list_contacts(invocation: Invocation) -> None:
    """List the contacts."""
    listed = invocation.home().contacts.list()
    _list(invocation, listed, "No contacts. Add one with `amessage contacts add NAME ADDRESS`.")


@contacts.action("remove", example="contacts remove bob")
def remove_contact(invocation: Invocation, name: Name) -> None:
    """Forget a name. Its mail stays."""
    _show(invocation, invocation.home().contacts.remove(name), f"Removed {name}.")


@contacts.action("block", example="contacts block ADDRESS")
def block(invocation: Invocation, who: Who) -> None:
    """Drop a sender's mail from now on."""
    named = invocation.home().contacts.block(who)
    _show(invocation, named, f"Blocked {named.address}.")


@contacts.action("unblock", example="contacts unblock ADDRESS")
def unblock(invocation: Invocation, who: Who) -> None:
    """Take a sender's mail again."""
    named = invocation.home().contacts.block(who, blocked=False)
    _show(invocation, named, f"Unblocked {named.address}.")
    invocation.note("To get what was dropped meanwhile: amessage indexer rescan --since 1d")


@topics.action(example="topics follow services")
def follow(invocation: Invocation, topic: Topic) -> None:
    """Read a topic's broadcasts, past ones too."""
    followed = invocation.home().topics.follow(topic)
    _show(invocation, followed, f"Following {followed.name}.")


@topics.action(example="topics unfollow services")
def unfollow(invocation: Invocation, topic: Topic) -> None:
    """Stop reading a topic."""
    dropped = invocation.home().topics.unfollow(topic)
    _show(invocation, dropped, f"No longer following {dropped.name}.")


@topics.action("list", example="topics list")
def list_topics(invocation: Invocation) -> None:
    """List the followed topics."""
    listed = invocation.home().topics.list()
    _list(invocation, listed, "No topics. Follow one with `amessage topics follow TOPIC`.")
