"""Keys, settings, contacts and topics."""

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


def _show(call: Invocation, named: "Named", text: str | None = None) -> None:
    call.result(named._asdict(), text or f"{named.name}  {named.address}")


def _list(call: Invocation, listed: "list[Named]", if_empty: str) -> None:
    from amessage.cli.render import table

    call.result([named._asdict() for named in listed], table(("NAME", "ADDRESS"), listed, if_empty))


@command(example="address --as alice")
def address(call: Invocation) -> None:
    """Print the address that others send to."""
    identity = call.home().identity(call.identity, call.keypair)
    call.result({"name": identity.name, "address": str(identity.pubkey)}, str(identity.pubkey))


@keys.action("new", example="keys new alice")
def new_key(call: Invocation, name: Name) -> None:
    """Make a key. The first one becomes the default."""
    _show(call, call.home().keys.new(name))
    call.note(f"Next: amessage airdrop 1 --as {name}")


@keys.action("import", example="keys import alice id.json")
def import_key(call: Invocation, name: Name, file: File) -> None:
    """Copy in a key file: solana-keygen's JSON, or base58."""
    _show(call, call.home().keys.import_file(name, file))


@keys.action("export", example="keys export alice alice.json")
def export_key(call: Invocation, name: Name, file: File) -> None:
    """Write a key to a new, private file. Whoever has it has the money and all the mail."""
    _show(call, call.home().keys.export(name, file), f"Wrote {name}'s secret key to {file}.")


@keys.action("remove", example="keys remove old")
def remove_key(
    call: Invocation,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Even if it holds SOL or has open deals.")
    ] = False,
) -> None:
    """Stop using a key. Its file is moved aside, and its stored mail stays."""
    with call.client() as client:
        kept = client.remove_key(name, force=force)
    call.result({"name": name, "file": str(kept)}, f"Removed {name}.")
    call.note(
        f"Its secret is now in {kept}, which backups leave out. `amessage keys import` brings it back."
    )


@keys.action("list", example="keys list")
def list_keys(call: Invocation) -> None:
    """List the local keys."""
    store = call.home().keys
    _list(call, listed := store.list(), "No keys. Make one with `amessage keys new NAME`.")
    for name in set(store.names()) - {named.name for named in listed}:
        call.note(f"The key {name} cannot be read: `amessage address --as {name}` says why.")


@config.action("set", example="config set url devnet")
def set_config(
    call: Invocation, name: Name, value: Annotated[str, Argument(metavar="VALUE")]
) -> None:
    """Change a setting: url, as, allow-mainnet, priority-fee-cap, stranger-rate or stranger-minimum."""
    from amessage.engine import settings

    settings.change(call.home(), name, value)
    _show_config(call)


@config.action("show", example="config show")
def show_config(call: Invocation) -> None:
    """Show the settings, and where they are kept. A URL's path and query are hidden."""
    _show_config(call)


def _show_config(call: Invocation) -> None:
    from amessage.engine import settings

    shown = settings.describe(call.home())
    call.result(shown, "\n".join(f"{name:<18}{value}" for name, value in shown.items()))


@contacts.action("add", example="contacts add bob ADDRESS")
def add_contact(call: Invocation, name: Name, address: Who) -> None:
    """Name an address."""
    _show(call, call.home().contacts.add(name, address))


@contacts.action("list", example="contacts list")
def list_contacts(call: Invocation) -> None:
    """List the contacts."""
    _list(
        call,
        call.home().contacts.list(),
        "No contacts. Add one with `amessage contacts add NAME ADDRESS`.",
    )


@contacts.action("remove", example="contacts remove bob")
def remove_contact(call: Invocation, name: Name) -> None:
    """Forget a name. Its mail stays."""
    _show(call, call.home().contacts.remove(name), f"Removed {name}.")


@contacts.action("block", example="contacts block ADDRESS")
def block(call: Invocation, who: Who) -> None:
    """Drop a sender's mail from now on."""
    _show(call, named := call.home().contacts.block(who), f"Blocked {named.address}.")


@contacts.action("unblock", example="contacts unblock ADDRESS")
def unblock(call: Invocation, who: Who) -> None:
    """Take a sender's mail again."""
    _show(
        call, named := call.home().contacts.block(who, blocked=False), f"Unblocked {named.address}."
    )
    call.note("To get what was dropped meanwhile: amessage indexer rescan --since 1d")


@topics.action(example="topics follow services")
def follow(call: Invocation, topic: Topic) -> None:
    """Read a topic's broadcasts, past ones too."""
    followed = call.home().topics.follow(topic)
    _show(call, followed, f"Following {followed.name}.")


@topics.action(example="topics unfollow services")
def unfollow(call: Invocation, topic: Topic) -> None:
    """Stop reading a topic."""
    dropped = call.home().topics.unfollow(topic)
    _show(call, dropped, f"No longer following {dropped.name}.")


@topics.action("list", example="topics list")
def list_topics(call: Invocation) -> None:
    """List the followed topics."""
    _list(
        call,
        call.home().topics.list(),
        "No topics. Follow one with `amessage topics follow TOPIC`.",
    )
