"""Escrows, and the program that holds them."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation
from amessage.cli.inputs import DryRun, Limit, Offline
from amessage.errors import UsageError
from amessage.protocol.amounts import sol

if TYPE_CHECKING:
    from amessage.engine.programs import Verified
    from amessage.store.index.models import Escrow

Which = Annotated[str, Argument(metavar="ID", help="The request's id, or the escrow's address.")]

escrow = App("See deposits, settle them and take them back.", example="escrow list")
programs = App("Deploy, adopt and check the on-chain programs.", example="programs verify")


def _show(call: Invocation, shown: "Escrow") -> None:
    session = call.session()
    link = session.explorer_url(shown.transactions[-1])
    call.result(shown.to_json(), render.escrow(shown, session.home.names(), link))


def _list(call: Invocation, listed: "list[Escrow]") -> None:
    call.result([each.to_json() for each in listed], render.escrows(listed, call.home().names()))


@escrow.action("list", example="escrow list --live")
def list_escrows(
    call: Invocation,
    live: Annotated[bool, Option("--live", help="Only those that still hold money.")] = False,
    limit: Limit = 0,
    offline: Offline = False,
) -> None:
    """List the escrows in which this key has a role."""
    with call.client() as client:
        _list(call, client.escrows(live=live, limit=limit, offline=offline))


@escrow.action(example="escrow show ID")
def show(call: Invocation, which: Which, offline: Offline = False) -> None:
    """Show one escrow, open or closed."""
    with call.client() as client:
        _show(call, client.escrow(which, offline=offline))


@escrow.action(example="escrow settle ID --charge 0.002")
def settle(
    call: Invocation,
    which: Which,
    charge: Annotated[str, Option(metavar="SOL", help="Your price.")],
) -> None:
    """As the provider, take a price without answering. `reply --charge` does both."""
    with call.client() as client:
        _show(call, client.settle(which, charge))


@escrow.action(example="escrow refund --expired")
def refund(
    call: Invocation,
    which: Annotated[str | None, Argument(metavar="ID")] = None,
    expired: Annotated[
        bool, Option("--expired", help="All your deposits that are past their deadline.")
    ] = False,
) -> None:
    """Return a whole deposit: the provider at any time, anyone after the deadline."""
    if bool(which) == expired:
        raise UsageError(
            "usage", "A refund takes either an ID or --expired.", "See `amessage escrow list`."
        )
    with call.client() as client:
        if which:
            _show(call, client.refund(which))
        else:
            _list(call, client.refund_expired())


@escrow.action(example="escrow release ID")
def release(call: Invocation, which: Which) -> None:
    """Pay for a delivery: the requester at any time, anyone after the review window."""
    with call.client() as client:
        _show(call, client.release(which))


@escrow.action(example='escrow dispute ID "The translation is cut short"')
def dispute(
    call: Invocation, which: Which, reason: Annotated[str, Argument(metavar="REASON")] = ""
) -> None:
    """As the requester, freeze a delivery and let the arbiter read the request and the answer."""
    with call.client() as client:
        _show(call, client.dispute(which, reason))


@escrow.action(example="escrow resolve ID --award 0.001")
def resolve(
    call: Invocation,
    which: Which,
    award: Annotated[
        str | None, Option(metavar="SOL", help="The provider's share of its price.")
    ] = None,
) -> None:
    """As the arbiter, rule on a dispute. After the ruling deadline anyone can split the price evenly."""
    with call.client() as client:
        _show(call, client.resolve(which, award))


def _show_program(call: Invocation, program: "Verified") -> None:
    text = f"{program.address} is an immutable release of the {program.name} program, from slot {program.deployed_slot}."
    call.result(program.to_json(), text)


@programs.action(example="programs deploy --url devnet")
def deploy(
    call: Invocation,
    name: Annotated[
        str, Argument(metavar="PROGRAM", help="escrow, or coord for spaces.")
    ] = "escrow",
    dry_run: DryRun = False,
) -> None:
    """Deploy a program, immutable, and use it. If interrupted, run it again."""
    with call.client() as client:
        cost = client.estimate_deployment(name)
        if dry_run:
            call.result(cost.to_json(), render.estimate(cost))
            return
        call.note(
            f"This costs {sol(cost.total_lamports)}. Most of it is rent, which never comes back."
        )
        _show_program(call, program := client.deploy_program(name))
    call.note(f"Others can use it too: amessage programs use {program.address}")


@programs.action(example="programs use ID")
def use(call: Invocation, address: Annotated[str, Argument(metavar="ID")]) -> None:
    """Put your deposits, or your new spaces, under someone else's deployment, if it verifies."""
    with call.client() as client:
        _show_program(call, client.use_program(address))


@programs.action(example="programs verify")
def verify(
    call: Invocation,
    which: Annotated[
        str, Argument(metavar="ID", help="An address, or escrow or coord for the one in use.")
    ] = "escrow",
) -> None:
    """Check that a deployment is one of our releases and can never change."""
    with call.client() as client:
        in_use = which in ("escrow", "coord")
        _show_program(
            call, client.verify_program(program=which) if in_use else client.identify_program(which)
        )
