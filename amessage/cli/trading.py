"""`amessage serve` and `services`, to sell and find sellers, and `auction` and `vote`."""

import resource
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from amessage.cli import render
from amessage.cli.base import Invocation, command
from amessage.cli.inputs import Again, Force, Once, json_option, optional
from amessage.errors import UsageError
from amessage.protocol.amounts import sol
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.provider.agent import Agent

FORWARD_CONCURRENCY = 100
WANTED_OPEN_FILES = 10_000


@command(example='serve --exec "tr a-z A-Z" --price 0.001')
def serve(
    invocation: Invocation,
    target: Annotated[
        str | None, Argument(metavar="MODULE:AGENT", help="An Agent in a Python module or file.")
    ] = None,
    program: Annotated[
        str | None, optional("CMD", "Sell a program: request on stdin, answer on stdout.", "--exec")
    ] = None,
    forward: Annotated[
        str | None, optional("URL", "Sell an HTTP API: each job is a POST of its parameters.")
    ] = None,
    price: Annotated[str | None, optional("SOL", "A fixed price.")] = None,
    max_price: Annotated[
        str | None,
        optional("SOL", "The most that a job costs. The program or the API may charge less."),
    ] = None,
    free: Annotated[bool, Option("--free", help="Run it for anyone, for nothing.")] = False,
    env: Annotated[
        list[str] | None,
        optional("NAME[=VALUE]", "With --exec: a variable that it gets. May be repeated."),
    ] = None,
    header: Annotated[
        list[str] | None,
        optional("'NAME: VALUE'", "With --forward: a header to send. May be repeated."),
    ] = None,
    action: Annotated[
        str | None, optional("WORD", "The name that buyers call it by. Any if not given.")
    ] = None,
    description: Annotated[
        str | None, optional("TEXT", "What the advert says that it does.")
    ] = None,
    stdin: Annotated[
        Literal["text", "envelope"] | None, Option(help="With --exec: what the program reads.")
    ] = None,
    timeout: Annotated[
        str | None, optional("TIME", "When to stop a job and refund it. 5m if not given.")
    ] = None,
    concurrency: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="How many jobs run at once. 8 if not given, or 100 with --forward.",
        ),
    ] = None,
    arbiter: Annotated[
        list[str] | None, optional("WHO", "An arbiter to accept. May be repeated.")
    ] = None,
    auctions: Annotated[
        list[str] | None, optional("TOPIC", "Bid in this topic's auctions. May be repeated.")
    ] = None,
    backlog: Annotated[
        bool,
        Option(
            "--backlog", help="Also serve or pay back all that came before this key first served."
        ),
    ] = False,
) -> None:
    """Sell a program, an HTTP API or a Python agent. Each paid job is answered or refunded, once.

    The options from --price to --timeout describe a program or an API. An Agent has its own.
    """
    from amessage.protocol.talk import ANY_ACTION
    from amessage.provider.agent import Agent

    see_help = "See `amessage serve --help`."
    sold = [each for each in (target, program, forward) if each is not None]
    if len(sold) != 1:
        raise UsageError("usage", "Give one of MODULE:AGENT, --exec and --forward.", see_help)
    stray_terms = target and any((price, max_price, free, action, description, timeout))
    stray_exec_options = not program and (env or stdin)
    stray_forward_options = not forward and header
    if stray_terms or stray_exec_options or stray_forward_options:
        raise UsageError("usage", "An option does not go with what is being sold.", see_help)

    if target is not None:
        agent = _load_agent(target)
    else:
        _require_one_price(price, max_price, free)
        agent = Agent(concurrency=FORWARD_CONCURRENCY) if forward else Agent()
        if program is None:
            handler = _forward_handler(forward, header)
        else:
            handler = _exec_handler(program, stdin, env)
        sell = agent.service(
            action or ANY_ACTION,
            price=price,
            max_price=max_price,
            timeout=timeout or "5m",
            description=description,
        )
        sell(handler)

    if invocation.identity or invocation.keypair:
        agent.settings |= {"name": invocation.identity, "keypair": invocation.keypair}
    if invocation.url:
        agent.settings |= {"url": invocation.url}
    agent.backlog = backlog or agent.backlog
    agent.concurrency = concurrency or agent.concurrency
    agent.arbiters = [*agent.arbiters, *(arbiter or ())]
    agent.auctions = [*agent.auctions, *(auctions or ())]
    _allow_many_files()
    agent.run()
    invocation.result({"stopped": True}, "")


def _require_one_price(price: str | None, max_price: str | None, free: bool) -> None:
    given = [price is not None, max_price is not None, free]
    if given.count(True) != 1:
        raise UsageError(
            "usage",
            "Give exactly one of --price, --max-price and --free.",
            "Name a price, or add --free to serve anyone for nothing.",
        )


def _exec_handler(
    program: str, stdin: Literal["text", "envelope"] | None, env: list[str] | None
) -> Callable[..., Any]:
    from amessage.provider.exec import handler

    return handler(program, stdin or "text", env or ())


def _forward_handler(url: str | None, headers: list[str] | None) -> Callable[..., Any]:
    from amessage.provider.forward import handler

    return handler(url or "", headers or ())


def _allow_many_files() -> None:
    """Raise this process's limit on open files.

    Each job in flight may hold a connection, and the usual limit is 1,024 files, or 256 on macOS.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(WANTED_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _load_agent(target: str) -> "Agent":
    """Import the Agent that MODULE:AGENT or FILE.py:AGENT names. AGENT is `agent` if left out."""
    from amessage.provider.agent import Agent

    name, _, attribute = target.partition(":")
    path = Path(name)
    folder = Path()
    if path.suffix == ".py":
        folder = path.parent
        name = path.stem
    sys.path.insert(0, str(folder.absolute()))
    agent = None
    Agent.being_imported = True
    try:
        if name[:1].isidentifier():
            agent = getattr(import_module(name), attribute or "agent", None)
    except ModuleNotFoundError as error:
        description = f"Cannot load {target}: there is no module {error.name}."
        raise UsageError(
            "bad_agent", description, "Run this in the module's folder, or install what it needs."
        ) from None
    finally:
        Agent.being_imported = False
    if not isinstance(agent, Agent):
        raise UsageError(
            "bad_agent", f"{target} is not an Agent.", "Name one like translator:agent."
        )
    return agent


@command(example="services TRANSLATE")
def services(
    invocation: Invocation,
    action: Annotated[str | None, Argument(metavar="ACTION", help="Only this action.")] = None,
    everyone: Annotated[
        bool, Option("--all", help="Also those that have left or gone quiet.")
    ] = False,
) -> None:
    """List who is selling what. The record is your own: in time, late, refunded, missed."""
    from amessage.mail.offers import price_of
    from amessage.protocol import schemas

    with invocation.client() as client:
        found = client.services(action, all=everyone)
        names = client.home.names()
    rows = (
        (
            one_line(each.action, 24),
            price_of(each),
            f"{each.response_seconds} s" if each.alive else "gone",
            "/".join(map(str, vars(each.record).values())),
            names.get(each.address) or each.address,
            one_line(schemas.summary(each.schema), 60),
            one_line(each.description, 60),
        )
        for each in found
    )
    header = "ACTION", "PRICE", "ANSWERS IN", "OK/LATE/REFUNDED/MISSED", "PROVIDER", "TAKES", "SAYS"
    text = render.table(header, rows, "Nobody is serving.")
    invocation.result([each.to_json() for each in found], text)
    if found and not invocation.json:
        invocation.note("Next: amessage call ACTION NAME=VALUE --from PROVIDER")


@command(
    example='auction "Add up" --subtasks '
    """'[{"action": "SUM", "parameters": {"numbers": [1, 2]}}]' --max 0.01"""
)
def auction(
    invocation: Invocation,
    task: Annotated[str, Argument(metavar="TASK", help="What the whole job is.")],
    subtasks: Annotated[
        str,
        optional("JSON|@FILE|-", "A list of {action, parameters, max_price, id}. It is public."),
    ],
    max_price: Annotated[
        str | None, optional("SOL", "The most for a subtask that names no max_price.", "--max")
    ] = None,
    bidding: Annotated[str, optional("TIME", "How long to take bids.")] = "10s",
    deadline: Annotated[str, optional("TIME", "How long a winner has to answer.")] = "10m",
    topic: Annotated[str, optional("TOPIC", "Where the workers listen.", "--topic")] = "work",
    bidder: Annotated[
        list[str] | None, optional("WHO", "Take bids only from them. May be repeated.")
    ] = None,
    key: Once = None,
) -> None:
    """Auction subtasks. Each goes to its lowest bidder, in escrow, and the results are gathered."""
    wanted = json_option(subtasks, "--subtasks")
    with invocation.client(auto_settle=True) as client:
        awards = client.auction(
            task,
            wanted,
            max_price=max_price,
            id=key,
            bidding=bidding,
            deadline=deadline,
            topic=topic,
            bidders=bidder or (),
        )
        names = client.home.names()
    rows = []
    for award in awards:
        winner = render.brief(award.winner, names) if award.winner else "nobody"
        charged = sol(award.charged_lamports) if award.answer or award.charged_lamports else ""
        outcome = award.answer.response.gist if award.answer else " ".join(award.failures)
        rows.append((award.subtask, len(award.bids), winner, charged, one_line(outcome, 100)))
    text = render.table(("SUBTASK", "BIDS", "WINNER", "CHARGED", "RESULT"), rows, "")
    invocation.result([award.to_json() for award in awards], text)
    if not all(award.answer for award in awards):
        raise Exit(1)


@command(example='vote "Ship it?" --voter bob --voter carol --voter dave')
def vote(
    invocation: Invocation,
    question: Annotated[str, Argument(metavar="QUESTION")],
    voter: Annotated[list[str], optional("WHO", "Who is asked. Repeat it for each.")],
    choice: Annotated[
        list[str] | None, optional("WORD", "May be repeated. yes and no if not given.")
    ] = None,
    quorum: Annotated[
        int | None, Option(metavar="N", help="How many must vote. A majority if not given.")
    ] = None,
    pay: Annotated[str | None, optional("SOL", "Paid to each voter.")] = None,
    timeout: Annotated[str, optional("TIME", "How long to wait for the last ballot.")] = "1m",
    key: Once = None,
    again: Again = False,
    force: Force = False,
) -> None:
    """Put a question to named agents. Each votes by replying with a choice."""
    with invocation.client() as client:
        tally = client.vote(
            voter,
            question,
            choice or ["yes", "no"],
            quorum=quorum,
            timeout=timeout,
            id=key,
            pay=pay,
            again=again,
            force=force,
        )
    if tally.winner:
        verdict = f"{tally.winner} wins"
    elif tally.quorum_met:
        verdict = "a tie"
    else:
        verdict = "no quorum"
    counts = ", ".join(f"{name}: {count}" for name, count in tally.counts.items())
    invocation.result(tally.to_json(), f"{counts}; {verdict}.")
    for address, failure in tally.failures.items():
        invocation.note(f"For {render.brief(address, invocation.home().names())} alone: {failure}")
    if tally.winner is None:
        raise Exit(1)
