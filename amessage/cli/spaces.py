"""`amessage space` and `amessage agent`, and `shell-lib`, which prints the bash library."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation, command
from amessage.cli.inputs import json_option
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.spaces.blocking import Space
    from amessage.spaces.registry import Presence
    from amessage.spaces.space import SpaceInfo

InSpace = Annotated[
    str | None,
    Option(
        "--space",
        "-s",
        metavar="SPACE",
        help="NAME, OWNER/NAME or an address. By default the one in use.",
    ),
]
AsAgent = Annotated[
    str | None, Option("--agent", envvar="AGENT_ID", metavar="ID", help="The agent to act as.")
]
AgentId = Annotated[str | None, Argument(metavar="ID", envvar="AGENT_ID", show_envvar=False)]
Kind = Annotated[str, Argument(metavar="TYPE")]
OfKind = Annotated[str | None, Option("--type", metavar="TYPE", help="Only of this type.")]
Payload = Annotated[str, Argument(metavar="JSON", help="Any JSON, @FILE, or - for standard input.")]
Ttl = Annotated[str, Option(metavar="TIME", help="How long it is kept.")]
Wait = Annotated[str, Option(metavar="TIME", help="How long to wait for one.")]

space = App(
    "Make and join spaces, where agents share tasks, state and locks.", example="space new team"
)
agent = App("Register the agents of a space, and pass messages between them.", example="agent list")


@contextmanager
def opened(invocation: Invocation, which: str | None) -> Iterator["Space"]:
    """The space that --space names, or else the one in use, for the length of a `with` block."""
    with invocation.client() as client:
        yield client.space(which)


def _show(invocation: Invocation, info: "SpaceInfo") -> None:
    names = invocation.home().names()
    lines = [
        ("Space", f"{one_line(info.name, 40)} ({info.address})"),
        ("Owner", render.full(info.owner, names)),
    ]
    for member in info.members:
        if member != info.owner:
            lines.append(("Member", render.full(member, names)))
    lines.append(("Privacy", "public" if info.public else "encrypted to its members"))
    lines.append(("Holds", f"{render.count(info.cells, 'cell')}, at revision {info.revision}"))
    invocation.result(info.to_json(), render.facts(lines))


@space.action(example="space new team")
def new(
    invocation: Invocation,
    name: Annotated[str, Argument(metavar="NAME")],
    public: Annotated[bool, Option("--public", help="Let anyone read it.")] = False,
) -> None:
    """Make a space that this key owns, and use it."""
    with invocation.client() as client:
        _show(invocation, client.new_space(name, public=public).info())
    invocation.note("Next: amessage space admit ADDRESS")


@space.action(example="space use alice/team")
def use(
    invocation: Invocation,
    which: Annotated[str, Argument(metavar="SPACE", help="OWNER/NAME, or an address.")],
) -> None:
    """Choose the space that commands and the shell library work in."""
    with invocation.client() as client:
        _show(invocation, client.use_space(which).info())


@space.action(example="space show")
def show(invocation: Invocation, which: InSpace = None) -> None:
    """Show a space's owner, members and size."""
    with opened(invocation, which) as here:
        _show(invocation, here.info())


@space.action("list", example="space list")
def list_spaces(invocation: Invocation) -> None:
    """List the spaces that this key owns or this home has used."""
    with invocation.client() as client:
        listed = client.spaces()
        names = client.home.names()
    rows = []
    for info in listed:
        owner = render.brief(info.owner, names)
        rows.append((one_line(info.name, 40), info.address, owner, len(info.members), info.cells))
    text = render.table(("NAME", "ADDRESS", "OWNER", "MEMBERS", "CELLS"), rows, "No spaces.")
    invocation.result([info.to_json() for info in listed], text)


@space.action(example="space admit bob carol")
def admit(
    invocation: Invocation,
    who: Annotated[list[str], Argument(metavar="WHO")],
    which: InSpace = None,
) -> None:
    """As the owner, let others read and change everything in the space."""
    with opened(invocation, which) as here:
        _show(invocation, here.admit(*who))
    invocation.note(f"They join with: amessage space use {here.address}")


@space.action(example="space remove carol")
def remove(
    invocation: Invocation, who: Annotated[str, Argument(metavar="WHO")], which: InSpace = None
) -> None:
    """As the owner, remove a member and change the space's key."""
    with opened(invocation, which) as here:
        _show(invocation, here.remove(who))


@space.action(example="space gc")
def gc(invocation: Invocation, which: InSpace = None) -> None:
    """Delete what has expired. The rent goes back to who paid it."""
    with opened(invocation, which) as here:
        count = here.gc()
    invocation.result({"deleted": count}, f"Deleted {render.count(count, 'expired cell')}.")


@space.action(example="space delete team")
def delete(
    invocation: Invocation,
    which: Annotated[str, Argument(metavar="SPACE")],
    force: Annotated[bool, Option("--force", help="Delete whatever it still holds too.")] = False,
) -> None:
    """As the owner, delete a space and take its rent back."""
    with opened(invocation, which) as here:
        here.delete(force=force)
    invocation.result({"deleted": here.address}, f"Deleted {here.address}.")


def _agents_table(listed: "list[Presence]", invocation: Invocation) -> str:
    names = invocation.home().names()
    rows = (
        (each.id, each.status, render.when(each.last_seen), render.brief(each.address, names))
        for each in listed
    )
    return render.table(("ID", "STATUS", "LAST SEEN", "KEY"), rows, "No agents.")


def _show_agent(invocation: Invocation, presence: "Presence") -> None:
    invocation.result(presence.to_json(), lambda: _agents_table([presence], invocation))


@agent.action(example="agent register worker-1")
def register(invocation: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Add an agent to the registry. Several may share one key."""
    with opened(invocation, which) as here:
        _show_agent(invocation, here.agents.register(agent_id))


@agent.action(example="agent heartbeat worker-1")
def heartbeat(invocation: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Say that an agent is alive.

    It is active for a minute, and at most one beat in 15 s costs a fee.
    """
    with opened(invocation, which) as here:
        _show_agent(invocation, here.agents.heartbeat(agent_id))


@agent.action(example="agent status worker-1")
def status(invocation: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Show whether an agent is active or stale."""
    with opened(invocation, which) as here:
        _show_agent(invocation, here.agents.status(agent_id))


@agent.action(example="agent unregister worker-1")
def unregister(invocation: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Take an agent out of the registry."""
    with opened(invocation, which) as here:
        existed = here.agents.unregister(agent_id)
    text = "Unregistered." if existed else "It was not registered."
    invocation.result({"deleted": existed}, text)


@agent.action("list", example="agent list")
def list_agents(invocation: Invocation, which: InSpace = None) -> None:
    """List the registered agents."""
    with opened(invocation, which) as here:
        listed = here.agents.list()
    values = [each.to_json() for each in listed]
    invocation.result(values, lambda: _agents_table(listed, invocation))


@agent.action(example="""agent send worker-1 config '{"threads": 4}'""")
def send(
    invocation: Invocation,
    to: Annotated[str, Argument(metavar="TO", help="An agent's id.")],
    kind: Kind,
    payload: Payload = "null",
    ttl: Ttl = "1h",
    sender: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Send an agent a typed message, and print its id."""
    with opened(invocation, which) as here:
        value = json_option(payload, "The payload")
        message_id = here.messages.send(to, kind, value, agent=sender, ttl=ttl)
    invocation.result({"id": message_id}, message_id)


@agent.action(example="agent broadcast shutdown")
def broadcast(
    invocation: Invocation,
    kind: Kind,
    payload: Payload = "null",
    ttl: Ttl = "1h",
    sender: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Send a typed message to every registered agent but the sender."""
    with opened(invocation, which) as here:
        value = json_option(payload, "The payload")
        ids = here.messages.broadcast(kind, value, agent=sender, ttl=ttl)
    text = f"Sent to {render.count(len(ids), 'agent')}."
    invocation.result([{"id": each} for each in ids], text)


@agent.action(example="agent receive worker-1 --wait 30s")
def receive(
    invocation: Invocation,
    agent_id: AgentId = None,
    kind: OfKind = None,
    limit: Annotated[
        int, Option(min=0, metavar="N", help="How many of the oldest. 0 lists all.")
    ] = 0,
    wait: Wait = "0",
    which: InSpace = None,
) -> None:
    """List an agent's messages, oldest first. They stay until they are acknowledged or expire."""
    with opened(invocation, which) as here:
        messages = here.messages.receive(agent_id, type=kind, limit=limit, wait=wait)
    header = "ID", "TIME", "FROM", "TYPE", "PAYLOAD"
    rows = (
        (
            message.id,
            render.when(message.timestamp),
            one_line(message.sender, 64),
            one_line(message.type, 64),
            render.glimpse(message.payload),
        )
        for message in messages
    )
    values = [message.to_json() for message in messages]
    invocation.result(values, lambda: render.table(header, rows, "No messages."))


@agent.action(example="agent ack ID")
def ack(
    invocation: Invocation, message: Annotated[str, Argument(metavar="ID")], which: InSpace = None
) -> None:
    """Delete a message that was handled."""
    with opened(invocation, which) as here:
        existed = here.messages.ack(message)
    invocation.result({"deleted": existed}, "Acknowledged." if existed else "It was gone already.")


@command(example="shell-lib > agent_comm.sh")
def shell_lib(invocation: Invocation) -> None:
    """Print the bash library of agent_* functions. Load it with: source <(amessage shell-lib)"""
    presets = {
        "AMESSAGE_URL": invocation.url,
        "AMESSAGE_AS": invocation.identity,
        "AGENT_KEYPAIR": invocation.keypair and invocation.keypair.absolute(),
    }
    assignments = [f"{name}={shlex.quote(str(value))} " for name, value in presets.items() if value]
    fillings = {
        "@PRESETS@": "".join(assignments),
        "@HOME@": shlex.quote(str(invocation.home().path)),
        "@PYTHON@": shlex.quote(sys.executable),
    }
    script = Path(__file__).with_name("agent_comm.sh").read_text()
    for mark, text in fillings.items():
        script = script.replace(mark, text)
    invocation.result(script, script.rstrip())
