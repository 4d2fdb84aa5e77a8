"""Selling services, finding them, and work among several agents."""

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
    from amessage.market.directory import Service
    from amessage.provider.agent import Agent

FORWARD_CONCURRENCY = 100
MANY_FILES = 10_000


@command(example='serve --exec "tr a-z A-Z" --price 0.001')
def serve(
    call: Invocation,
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

    if [target, program, forward].count(None) != 2:
        raise UsageError(
            "usage",
            "Give one of MODULE:AGENT, --exec and --forward.",
            "See `amessage serve --help`.",
        )
    terms = price, max_price, free, action, description, timeout
    if (target and any(terms)) or (not program and (env or stdin)) or (not forward and header):
        raise UsageError(
            "usage",
            "An option does not go with what is being sold.",
            "See `amessage serve --help`.",
        )
    if target is not None:
        agent = _load(target)
    elif [price is not None, max_price is not None, free].count(True) != 1:
        resolution = "Name a price, or add --free to serve anyone for nothing."
        raise UsageError(
            "usage", "Give exactly one of --price, --max-price and --free.", resolution
        )
    else:
        agent = Agent(concurrency=FORWARD_CONCURRENCY) if forward else Agent()
        handler = _forwarding(forward, header) if program is None else _running(program, stdin, env)
        sell = agent.service(
            action or ANY_ACTION,
            price=price,
            max_price=max_price,
            timeout=timeout or "5m",
            description=description,
        )
        sell(handler)
    if call.identity or call.keypair:
        agent.settings |= {"name": call.identity, "keypair": call.keypair}
    agent.settings |= {"url": call.url} if call.url else {}
    agent.backlog = backlog or agent.backlog
    agent.concurrency = concurrency or agent.concurrency
    agent.arbiters = [*agent.arbiters, *(arbiter or ())]
    agent.auctions = [*agent.auctions, *(auctions or ())]
    _allow_many_files()
    agent.run()
    call.result({"stopped": True}, "")


def _running(
    program: str, stdin: Literal["text", "envelope"] | None, env: list[str] | None
) -> Callable[..., Any]:
    from amessage.provider.exec import handler

    return handler(program, stdin or "text", env or ())


def _forwarding(url: str | None, headers: list[str] | None) -> Callable[..., Any]:
    from amessage.provider.forward import handler

    return handler(url or "", headers or ())


def _allow_many_files() -> None:
    """Each job in flight may hold a connection, and the usual limit is 1,024 files, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MANY_FILES if hard == resource.RLIM_INFINITY else min(MANY_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _load(target: str) -> "Agent":
    from amessage.provider.agent import Agent

    name, _, attribute = target.partition(":")
    path = Path(name)
    folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    Agent.being_imported = True
    try:
        agent = (
            getattr(import_module(name), attribute or "agent", None)
            if name[:1].isidentifier()
            else None
        )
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
    call: Invocation,
    action: Annotated[str | None, Argument(metavar="ACTION", help="Only this action.")] = None,
    everyone: Annotated[
        bool, Option("--all", help="Also those that have left or gone quiet.")
    ] = False,
) -> None:
    """List who is selling what. The record is your own: in time, late, refunded, missed."""
    from amessage.protocol import schemas

    with call.client() as client:
        found, names = client.services(action, all=everyone), client.home.names()
    rows = (
        (
            one_line(each.action, 24),
            _price(each),
            f"{each.response_seconds} s" if each.alive else "gone",
            "/".join(map(str, vars(each.record).values())),
            names.get(each.address) or each.address,
            one_line(schemas.summary(each.schema), 60),
            one_line(each.description, 60),
        )
        for each in found
    )
    header = "ACTION", "PRICE", "ANSWERS IN", "OK/LATE/REFUNDED/MISSED", "PROVIDER", "TAKES", "SAYS"
    call.result(
        [each.to_json() for each in found], render.table(header, rows, "Nobody is serving.")
    )
    if found and not call.json:
        call.note("Next: amessage call ACTION NAME=VALUE --from PROVIDER")


def _price(service: "Service") -> str:
    prices = {
        "fixed": sol(service.price_lamports),
        "dynamic": f"up to {sol(service.price_lamports)}",
    }
    return prices.get(service.terms, service.terms)


@command(
    example="""auction "Add up" --subtasks '[{"action": "SUM", "parameters": {"numbers": [1, 2]}}]' --max 0.01"""
)
def auction(
    call: Invocation,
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
    options: dict[str, Any] = {
        "bidding": bidding,
        "deadline": deadline,
        "topic": topic,
        "bidders": bidder or (),
    }
    wanted = json_option(subtasks, "--subtasks")
    with call.client(auto_settle=True) as client:
        awards, names = (
            client.auction(task, wanted, max_price=max_price, id=key, **options),
            client.home.names(),
        )
    rows = (
        (
            award.subtask,
            len(award.bids),
            render.brief(award.winner, names) if award.winner else "nobody",
            sol(award.charged_lamports) if award.answer or award.charged_lamports else "",
            one_line(award.answer.response.gist if award.answer else " ".join(award.failures), 100),
        )
        for award in awards
    )
    call.result(
        [award.to_json() for award in awards],
        render.table(("SUBTASK", "BIDS", "WINNER", "CHARGED", "RESULT"), rows, ""),
    )
    if not all(award.answer for award in awards):
        raise Exit(1)


@command(example='vote "Ship it?" --voter bob --voter carol --voter dave')
def vote(
    call: Invocation,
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
    with call.client() as client:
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
    verdict = (
        f"{tally.winner} wins" if tally.winner else "a tie" if tally.quorum_met else "no quorum"
    )
    call.result(
        tally.to_json(),
        f"{', '.join(f'{name}: {count}' for name, count in tally.counts.items())}; {verdict}.",
    )
    for address, failure in tally.failures.items():
        call.note(f"For {render.brief(address, call.home().names())} alone: {failure}")
    if tally.winner is None:
        raise Exit(1)
