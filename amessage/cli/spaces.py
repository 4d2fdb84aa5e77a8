"""Spaces, the agents in them, and the shell library."""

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
def opened(call: Invocation, which: str | None) -> Iterator["Space"]:
    with call.client() as client:
        yield client.space(which)


def _show(call: Invocation, info: "SpaceInfo") -> None:
    names = call.home().names()
    lines = [
        ("Space", f"{one_line(info.name, 40)} ({info.address})"),
        ("Owner", render.full(info.owner, names)),
        *(
            ("Member", render.full(member, names))
            for member in info.members
            if member != info.owner
        ),
        ("Privacy", "public" if info.public else "encrypted to its members"),
        ("Holds", f"{render.count(info.cells, 'cell')}, at revision {info.revision}"),
    ]
    call.result(info.to_json(), render.facts(lines))


@space.action(example="space new team")
def new(
    call: Invocation,
    name: Annotated[str, Argument(metavar="NAME")],
    public: Annotated[bool, Option("--public", help="Let anyone read it.")] = False,
) -> None:
    """Make a space that this key owns, and use it."""
    with call.client() as client:
        _show(call, client.new_space(name, public=public).info())
    call.note("Next: amessage space admit ADDRESS")


@space.action(example="space use alice/team")
def use(
    call: Invocation,
    which: Annotated[str, Argument(metavar="SPACE", help="OWNER/NAME, or an address.")],
) -> None:
    """Choose the space that commands and the shell library work in."""
    with call.client() as client:
        _show(call, client.use_space(which).info())


@space.action(example="space show")
def show(call: Invocation, which: InSpace = None) -> None:
    """Show a space's owner, members and size."""
    with opened(call, which) as here:
        _show(call, here.info())


@space.action("list", example="space list")
def list_spaces(call: Invocation) -> None:
    """List the spaces that this key owns or this home has used."""
    with call.client() as client:
        listed, names = client.spaces(), client.home.names()
    rows = (
        (one_line(s.name, 40), s.address, render.brief(s.owner, names), len(s.members), s.cells)
        for s in listed
    )
    call.result(
        [s.to_json() for s in listed],
        render.table(("NAME", "ADDRESS", "OWNER", "MEMBERS", "CELLS"), rows, "No spaces."),
    )


@space.action(example="space admit bob carol")
def admit(
    call: Invocation, who: Annotated[list[str], Argument(metavar="WHO")], which: InSpace = None
) -> None:
    """As the owner, let others read and change everything in the space."""
    with opened(call, which) as here:
        _show(call, here.admit(*who))
    call.note(f"They join with: amessage space use {here.address}")


@space.action(example="space remove carol")
def remove(
    call: Invocation, who: Annotated[str, Argument(metavar="WHO")], which: InSpace = None
) -> None:
    """As the owner, remove a member and change the space's key."""
    with opened(call, which) as here:
        _show(call, here.remove(who))


@space.action(example="space gc")
def gc(call: Invocation, which: InSpace = None) -> None:
    """Delete what has expired. The rent goes back to who paid it."""
    with opened(call, which) as here:
        count = here.gc()
    call.result({"deleted": count}, f"Deleted {render.count(count, 'expired cell')}.")


@space.action(example="space delete team")
def delete(
    call: Invocation,
    which: Annotated[str, Argument(metavar="SPACE")],
    force: Annotated[bool, Option("--force", help="Delete whatever it still holds too.")] = False,
) -> None:
    """As the owner, delete a space and take its rent back."""
    with opened(call, which) as here:
        here.delete(force=force)
    call.result({"deleted": here.address}, f"Deleted {here.address}.")


def _agents(listed: "list[Presence]", call: Invocation) -> str:
    names = call.home().names()
    rows = (
        (each.id, each.status, render.when(each.last_seen), render.brief(each.address, names))
        for each in listed
    )
    return render.table(("ID", "STATUS", "LAST SEEN", "KEY"), rows, "No agents.")


def _show_agent(call: Invocation, presence: "Presence") -> None:
    call.result(presence.to_json(), lambda: _agents([presence], call))


@agent.action(example="agent register worker-1")
def register(call: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Add an agent to the registry. Several may share one key."""
    with opened(call, which) as here:
        _show_agent(call, here.agents.register(agent_id))


@agent.action(example="agent heartbeat worker-1")
def heartbeat(call: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Say that an agent is alive. It is active for a minute, and at most one beat in 15 s costs a fee."""
    with opened(call, which) as here:
        _show_agent(call, here.agents.heartbeat(agent_id))


@agent.action(example="agent status worker-1")
def status(call: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Show whether an agent is active or stale."""
    with opened(call, which) as here:
        _show_agent(call, here.agents.status(agent_id))


@agent.action(example="agent unregister worker-1")
def unregister(call: Invocation, agent_id: AgentId = None, which: InSpace = None) -> None:
    """Take an agent out of the registry."""
    with opened(call, which) as here:
        existed = here.agents.unregister(agent_id)
    call.result({"deleted": existed}, "Unregistered." if existed else "It was not registered.")


@agent.action("list", example="agent list")
def list_agents(call: Invocation, which: InSpace = None) -> None:
    """List the registered agents."""
    with opened(call, which) as here:
        listed = here.agents.list()
    call.result([each.to_json() for each in listed], lambda: _agents(listed, call))


@agent.action(example="""agent send worker-1 config '{"threads": 4}'""")
def send(
    call: Invocation,
    to: Annotated[str, Argument(metavar="TO", help="An agent's id.")],
    kind: Kind,
    payload: Payload = "null",
    ttl: Ttl = "1h",
    sender: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Send an agent a typed message, and print its id."""
    with opened(call, which) as here:
        note_id = here.messages.send(
            to, kind, json_option(payload, "The payload"), agent=sender, ttl=ttl
        )
    call.result({"id": note_id}, note_id)


@agent.action(example="agent broadcast shutdown")
def broadcast(
    call: Invocation,
    kind: Kind,
    payload: Payload = "null",
    ttl: Ttl = "1h",
    sender: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Send a typed message to every registered agent but the sender."""
    with opened(call, which) as here:
        ids = here.messages.broadcast(
            kind, json_option(payload, "The payload"), agent=sender, ttl=ttl
        )
    call.result([{"id": each} for each in ids], f"Sent to {render.count(len(ids), 'agent')}.")


@agent.action(example="agent receive worker-1 --wait 30s")
def receive(
    call: Invocation,
    agent_id: AgentId = None,
    kind: OfKind = None,
    limit: Annotated[
        int, Option(min=0, metavar="N", help="How many of the oldest. 0 lists all.")
    ] = 0,
    wait: Wait = "0",
    which: InSpace = None,
) -> None:
    """List an agent's messages, oldest first. They stay until they are acknowledged or expire."""
    with opened(call, which) as here:
        notes = here.messages.receive(agent_id, type=kind, limit=limit, wait=wait)
    rows = (
        (
            n.id,
            render.when(n.timestamp),
            one_line(n.sender, 64),
            one_line(n.type, 64),
            render.glimpse(n.payload),
        )
        for n in notes
    )
    call.result(
        [n.to_json() for n in notes],
        lambda: render.table(("ID", "TIME", "FROM", "TYPE", "PAYLOAD"), rows, "No messages."),
    )


@agent.action(example="agent ack ID")
def ack(
    call: Invocation, message: Annotated[str, Argument(metavar="ID")], which: InSpace = None
) -> None:
    """Delete a message that was handled."""
    with opened(call, which) as here:
        existed = here.messages.ack(message)
    call.result({"deleted": existed}, "Acknowledged." if existed else "It was gone already.")


@command(example="shell-lib > agent_comm.sh")
def shell_lib(call: Invocation) -> None:
    """Print the bash library of agent_* functions. Load it with: source <(amessage shell-lib)"""
    presets = {
        "AMESSAGE_URL": call.url,
        "AMESSAGE_AS": call.identity,
        "AGENT_KEYPAIR": call.keypair and call.keypair.absolute(),
    }
    fillings = {
        "@PRESETS@": "".join(
            f"{name}={shlex.quote(str(value))} " for name, value in presets.items() if value
        ),
        "@HOME@": shlex.quote(str(call.home().path)),
        "@PYTHON@": shlex.quote(sys.executable),
    }
    script = Path(__file__).with_name("agent_comm.sh").read_text()
    for mark, text in fillings.items():
        script = script.replace(mark, text)
    call.result(script, script.rstrip())
