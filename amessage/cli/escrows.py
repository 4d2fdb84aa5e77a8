"""`amessage escrow`, for deposits, and `amessage programs`, for the programs on the chain."""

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


def _show(invocation: Invocation, shown: "Escrow") -> None:
    session = invocation.session()
    link = session.explorer_url(shown.transactions[-1])
    invocation.result(shown.to_json(), render.escrow(shown, session.home.names(), link))


def _list(invocation: Invocation, listed: "list[Escrow]") -> None:
    text = render.escrows(listed, invocation.home().names())
    invocation.result([each.to_json() for each in listed], text)


@escrow.action("list", example="escrow list --live")
def list_escrows(
    invocation: Invocation,
    live: Annotated[bool, Option("--live", help="Only those that still hold money.")] = False,
    limit: Limit = 0,
    offline: Offline = False,
) -> None:
    """List the escrows in which this key has a role."""
    with invocation.client() as client:
        _list(invocation, client.escrows(live=live, limit=limit, offline=offline))


@escrow.action(example="escrow show ID")
def show(invocation: Invocation, which: Which, offline: Offline = False) -> None:
    """Show one escrow, open or closed."""
    with invocation.client() as client:
        _show(invocation, client.escrow(which, offline=offline))


@escrow.action(example="escrow settle ID --charge 0.002")
def settle(
    invocation: Invocation,
    which: Which,
    charge: Annotated[str, Option(metavar="SOL", help="Your price.")],
) -> None:
    """As the provider, take a price without answering. `reply --charge` does both."""
    with invocation.client() as client:
        _show(invocation, client.settle(which, charge))


@escrow.action(example="escrow refund --expired")
def refund(
    invocation: Invocation,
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
    with invocation.client() as client:
        if which:
            _show(invocation, client.refund(which))
        else:
            _list(invocation, client.refund_expired())


@escrow.action(example="escrow release ID")
def release(invocation: Invocation, which: Which) -> None:
    """Pay for a delivery: the requester at any time, anyone after the review window."""
    with invocation.client() as client:
        _show(invocation, client.release(which))


@escrow.action(example='escrow dispute ID "The translation is cut short"')
def dispute(
    invocation: Invocation, which: Which, reason: Annotated[str, Argument(metavar="REASON")] = ""
) -> None:
    """As the requester, freeze a delivery and let the arbiter read the request and the answer."""
    with invocation.client() as client:
        _show(invocation, client.dispute(which, reason))


@escrow.action(example="escrow resolve ID --award 0.001")
def resolve(
    invocation: Invocation,
    which: Which,
    award: Annotated[
        str | None, Option(metavar="SOL", help="The provider's share of its price.")
    ] = None,
) -> None:
    """As the arbiter, rule on a dispute.

    After the ruling deadline anyone can split the price evenly.
    """
    with invocation.client() as client:
        _show(invocation, client.resolve(which, award))


def _show_program(invocation: Invocation, program: "Verified") -> None:
    text = (
        f"{program.address} is an immutable release of the {program.name} program, "
        f"from slot {program.deployed_slot}."
    )
    invocation.result(program.to_json(), text)


@programs.action(example="programs deploy --url devnet")
def deploy(
    invocation: Invocation,
    name: Annotated[
        str, Argument(metavar="PROGRAM", help="escrow, or coord for spaces.")
    ] = "escrow",
    dry_run: DryRun = False,
) -> None:
    """Deploy a program, immutable, and use it. If interrupted, run it again."""
    with invocation.client() as client:
        cost = client.estimate_deployment(name)
        if dry_run:
            invocation.result(cost.to_json(), render.estimate(cost))
            return
        invocation.note(
            f"This costs {sol(cost.total_lamports)}. Most of it is rent, which never comes back."
        )
        program = client.deploy_program(name)
        _show_program(invocation, program)
    invocation.note(f"Others can use it too: amessage programs use {program.address}")


@programs.action(example="programs use ID")
def use(invocation: Invocation, address: Annotated[str, Argument(metavar="ID")]) -> None:
    """Put your deposits, or your new spaces, under someone else's deployment, if it verifies."""
    with invocation.client() as client:
        _show_program(invocation, client.use_program(address))


@programs.action(example="programs verify")
def verify(
    invocation: Invocation,
    which: Annotated[
        str, Argument(metavar="ID", help="An address, or escrow or coord for the one in use.")
    ] = "escrow",
) -> None:
    """Check that a deployment is one of our releases and can never change."""
    with invocation.client() as client:
        if which in ("escrow", "coord"):
            program = client.verify_program(program=which)
        else:
            program = client.identify_program(which)
        _show_program(invocation, program)
