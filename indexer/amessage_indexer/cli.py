"""`amessage indexer`."""

import signal
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from amessage.cli.base import App, Invocation
from amessage.cli.render import facts

Watch = Annotated[list[str] | None, Option(metavar="ADDRESS", help="Another address to follow. May be repeated.")]

app = App("Keep the store current, and deliver mail to coding agents.", example="indexer run --aea .")


@app.action(example="indexer run --aea ~/code/project")
def run(
    call: Invocation,
    watch: Watch = None,
    once: Annotated[bool, Option("--once", help="Catch up, then stop.")] = False,
    aea: Annotated[list[Path] | None, Option(metavar="DIR", help="Serve only this inbox. May be repeated.")] = None,
) -> None:
    """Follow the local keys and the followed topics. It also carries mail to and from the .aea inboxes."""
    from amessage_indexer.daemon import Daemon

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with call.client() as client:
        daemon = Daemon(client.asynchronous, watch or (), aea or ())
        with suppress(KeyboardInterrupt):
            client.run(daemon.once() if once else daemon.forever())
    tally = daemon.tally
    call.result(
        asdict(tally), f"Stored {tally.messages} new messages, delivered {tally.delivered} files and sent {tally.sent}."
    )


@app.action(example="indexer status")
def status(call: Invocation) -> None:
    """Show what the store holds and what it lacks. It needs no node."""
    from amessage_indexer import maintenance

    with call.client() as client:
        _show(call, client.run(maintenance.status(client.asynchronous)))


@app.action(example="indexer rescan --since 2h")
def rescan(
    call: Invocation,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Such as 2h or 2027-01-31. All of history if left out.")
    ] = None,
) -> None:
    """Recover dropped mail. With --url, also fill a gap from another node."""
    from amessage_indexer import maintenance

    with call.client() as client:
        _show(call, client.run(maintenance.rescan(client.asynchronous, since)))


@app.action(example="indexer rebuild")
def rebuild(call: Invocation, watch: Watch = None) -> None:
    """Make a new index from the chain. The keys and the journal are not touched."""
    from amessage_indexer import maintenance

    with call.client() as client:
        _show(call, client.run(maintenance.rebuild(client.asynchronous, watch or ())))


def _show(call: Invocation, state: dict[str, Any]) -> None:
    lines = [
        ("Index", state["index"]),
        ("Old index", state.get("old_index")),
        ("Recovered", "recovered" in state and f"{state['recovered']} messages"),
        ("Messages", str(state["messages"])),
        (
            "Pending",
            f"{state['pending_transactions']} transactions, {state['incomplete_messages']} incomplete messages",
        ),
        ("Dropped", f"{state['dropped_transactions']} transactions"),
        *(("Gap", f"slots {gap['first_slot']} to {gap['last_slot']} of {gap['address']}") for gap in state["gaps"]),
    ]
    call.result(state, facts(lines))
