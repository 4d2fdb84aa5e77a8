"""The `amessage indexer` commands. Each imports what it needs itself, so `--help` is quick."""

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from amessage.cli.base import App, Invocation
from amessage.cli.inputs import Offline
from amessage.cli.render import facts
from amessage.errors import AMessageError, UsageError

Watch = Annotated[
    list[str] | None, Option(metavar="ADDRESS", help="Another address to follow. May be repeated.")
]
Addresses = Annotated[list[str] | None, Argument(metavar="ADDRESS")]

app = App(
    "Keep the store current, serve it, and deliver mail to coding agents.",
    example="indexer run --http 8080",
)


@app.action(example="indexer run --http 8080")
def run(
    invocation: Invocation,
    watch: Watch = None,
    once: Annotated[bool, Option("--once", help="Catch up, then stop.")] = False,
    aea: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Serve only this inbox. May be repeated.")
    ] = None,
    http: Annotated[
        int | None, Option(metavar="PORT", help="Serve the API and the explorer. 0 picks a port.")
    ] = None,
    on_mail: Annotated[
        str | None,
        Option(
            metavar="COMMAND",
            help="Run this for each message from a contact, with it as JSON on stdin.",
        ),
    ] = None,
    on_mail_strangers: Annotated[
        bool, Option("--on-mail-strangers", help="Run it for anyone's mail.")
    ] = False,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="By default indexer.toml in the home.")
    ] = None,
    rpc_budget: Annotated[
        float | None, Option(metavar="N", help="Calls a second for watched addresses.")
    ] = None,
    log: Annotated[
        str | None,
        Option(metavar="text|json", help="By default JSON, except on a terminal or with --once."),
    ] = None,
) -> None:
    """Follow the local keys and the followed topics.
    It also carries mail to and from the .aea inboxes.
    """
    import asyncio

    from amessage.engine.session import Session
    from amessage_indexer import service, settings
    from amessage_indexer.daemon import Daemon
    from amessage_indexer.log import Log

    config = config or next(invocation.home().path.glob(settings.FILE_NAME), None)
    load_settings = partial(
        settings.load,
        config,
        url=invocation.url,
        watch=watch,
        aea=[str(folder) for folder in aea or ()],
        http=http,
        rpc_budget=rpc_budget,
        log=log,
        on_mail=on_mail,
        on_mail_strangers=on_mail_strangers or None,  # Left out, it does not override the file.
    )
    chosen = load_settings()
    logger = Log(structured=_logs_json(chosen.log, once))
    session = Session(
        invocation.identity, url=chosen.url, keypair=invocation.keypair, on_notice=logger.notice
    )
    daemon = Daemon(session, chosen, logger)
    serving = service.serve(
        daemon, chosen.http, partial(_show_link, invocation), config, load_settings
    )
    try:
        asyncio.run(service.until_stopped(daemon, daemon.once() if once else serving))
    except AMessageError as error:
        if logger.structured:
            logger("failed", str(error), level="error", code=error.code)
        raise
    finally:
        serving.close()
    if once or chosen.http is None:
        tally = daemon.tally
        words = (
            f"Stored {tally.messages} new messages, "
            f"delivered {tally.delivered} files and sent {tally.sent}."
        )
        invocation.result(asdict(tally), words)


def _logs_json(chosen_format: str | None, once: bool) -> bool:
    """Whether the log is JSON. Unless the user chose, it is when no person seems to be reading."""
    if chosen_format:
        return chosen_format == "json"
    return not once and not sys.stderr.isatty()


def _show_link(invocation: Invocation, link: str) -> None:
    invocation.result({"url": link}, f"The explorer is at {link}")


@app.action(example="indexer link")
def link(invocation: Invocation) -> None:
    """Print the running indexer's link, with its token."""
    from amessage_indexer import maintenance

    _show_link(invocation, invocation.run(maintenance.link))


@app.action(example="indexer watch ADDRESS")
def watch(invocation: Invocation, addresses: Addresses = None) -> None:
    """Follow more addresses from now on, and list all. A running indexer takes them up."""
    _show_watched(invocation, invocation.home().watch(add=addresses or ()))


@app.action(example="indexer unwatch ADDRESS")
def unwatch(
    invocation: Invocation, addresses: Annotated[list[str], Argument(metavar="ADDRESS")]
) -> None:
    """Stop following addresses. Their stored mail stays."""
    _show_watched(invocation, invocation.home().watch(remove=addresses))


def _show_watched(invocation: Invocation, watched: list[str]) -> None:
    invocation.result(watched, "\n".join(watched) or "No address is watched.")


@app.action(example="indexer unit > ~/.config/systemd/user/amessage-indexer.service")
def unit(invocation: Invocation) -> None:
    """Print a systemd unit that runs the indexer from this installation, on this home."""
    if invocation.url:  # It may hold an API key, and a unit's file is not private.
        resolution = "Set it with `amessage config set url URL`, and run this without --url."
        raise UsageError("usage", "The unit takes its node from the home's settings.", resolution)
    text = Path(__file__).with_name("amessage-indexer.service").read_text()
    text = text.replace("@PYTHON@", _quoted_for_systemd(sys.executable))
    text = text.replace("@HOME@", _quoted_for_systemd(f"AMESSAGE_HOME={invocation.home().path}"))
    invocation.result(text, text.rstrip())


def _quoted_for_systemd(value: str) -> str:
    return json.dumps(value, ensure_ascii=False).replace("%", "%%")


@app.action(example="indexer status")
def status(invocation: Invocation, offline: Offline = False) -> None:
    """Show the lag, and what the store holds and lacks. It needs no node."""
    from amessage_indexer import maintenance

    _show_status(invocation, invocation.run(partial(maintenance.status, offline=offline)))


@app.action(example="indexer rescan --since 2h")
def rescan(
    invocation: Invocation,
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="Such as 2h or 2027-01-31. All of history if left out."),
    ] = None,
) -> None:
    """Recover dropped mail. With --url, also fill a gap from another node."""
    from amessage_indexer import maintenance

    _show_status(invocation, invocation.run(partial(maintenance.rescan, since=since)))


@app.action(example="indexer rebuild")
def rebuild(invocation: Invocation, watch: Watch = None) -> None:
    """Make a new index from the chain. The keys and the journal are not touched."""
    from amessage_indexer import maintenance

    _show_status(invocation, invocation.run(partial(maintenance.rebuild, watch=watch or ())))


def _show_status(invocation: Invocation, state: dict[str, Any]) -> None:
    lag = _last_read(state["lag_seconds"])
    if state["lag_slots"] is not None:
        lag += f", {state['lag_slots']:,} slots behind the node"
    lines = [
        ("Index", state["index"]),
        ("Old index", state.get("old_index")),
        ("Daemon", "running" if state["running"] else "not running"),
        ("Lag", lag),
    ]
    if state["watched"]:
        watched_lag = _last_read(state["watched_lag_seconds"])
        lines.append(("Watched", f"{state['watched']:,} addresses, {watched_lag}"))
    if "recovered" in state:
        lines.append(("Recovered", f"{state['recovered']} messages"))
    pending = (
        f"{state['pending_transactions']} transactions, "
        f"{state['incomplete_messages']} incomplete messages"
    )
    lines += [
        ("Messages", str(state["messages"])),
        ("Pending", pending),
        ("Dropped", f"{state['dropped_transactions']} transactions"),
    ]
    for gap in state["gaps"]:
        slots = f"slots {gap['first_slot']} to {gap['last_slot']}"
        lines.append(("Gap", f"{slots} of {gap['address']}"))
    if not state["gaps"]:
        lines.append(("Gaps", "none"))
    invocation.result(state, facts(lines))


def _last_read(seconds_ago: float | None) -> str:
    return "not all read yet" if seconds_ago is None else f"read {seconds_ago:,.0f} s ago"
