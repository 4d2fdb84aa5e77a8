"""SOL without a message."""

from typing import Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation, command
from amessage.cli.inputs import Again, DryRun, Force, Offline, Once
from amessage.protocol.amounts import sol

Whose = Annotated[str | None, Argument(metavar="WHO", help="Another address, contact or key.")]

unallocated = App("Payments that came with no usable message.", example="unallocated list")


@command(example="balance --as alice")
def balance(call: Invocation, who: Whose = None) -> None:
    """Show a balance, read from the chain."""
    from amessage.money import wallet

    address = str(call.home().resolve(who) if who else call.session().address)
    held = call.run(lambda session: wallet.balance(session, address))
    call.result({"address": address, "lamports": held.lamports}, f"{held} SOL")


@command(example="airdrop 1")
def airdrop(
    call: Invocation, amount: Annotated[str, Argument(metavar="SOL")], who: Whose = None
) -> None:
    """Get SOL from a test cluster's faucet."""
    with call.client() as client:
        receipt = client.airdrop(amount, who)
    call.result(receipt.to_json(), f"{receipt.address} received {sol(receipt.lamports)}.")


@command(example="transfer bob 0.5")
def transfer(
    call: Invocation,
    to: Annotated[str, Argument(metavar="TO")],
    amount: Annotated[str | None, Argument(metavar="SOL")] = None,
    everything: Annotated[
        bool, Option("--all", help="Send everything that your open deals do not need.")
    ] = False,
    key: Once = None,
    again: Again = False,
    force: Force = False,
    dry_run: DryRun = False,
) -> None:
    """Send SOL with no message."""
    with call.client() as client:
        if dry_run:
            cost = client.estimate_transfer(
                to, amount, all=everything, id=key, again=again, force=force
            )
            call.result(cost.to_json(), render.estimate(cost))
        else:
            receipt = client.transfer(to, amount, all=everything, id=key, again=again, force=force)
            call.result(
                receipt.to_json(),
                f"Sent {sol(receipt.lamports)} to {receipt.address} in {receipt.signature}.",
            )


@command(example="budget --day 2 --peer 0.5")
def budget(
    call: Invocation,
    message: Annotated[
        str | None, Option(metavar="SOL", help="The most that one message or transfer may cost.")
    ] = None,
    day: Annotated[
        str | None, Option(metavar="SOL", help="The most to spend in any 24 hours.")
    ] = None,
    peer: Annotated[
        str | None, Option(metavar="SOL", help="The most to spend on one address in 24 hours.")
    ] = None,
) -> None:
    """Show or set this cluster's spending limits. Fees count."""
    with call.client() as client:
        now, names = client.budget(message=message, day=day, peer=peer), client.home.names()
    rows = [
        ("one message", "", sol(now.message_lamports)),
        ("24 hours", sol(now.spent_lamports), sol(now.day_lamports)),
        ("each peer", "", sol(now.peer_lamports)),
        *(
            (f"  {render.brief(address, names)}", sol(spent), "")
            for address, spent in now.spent_by_peer.items()
        ),
    ]
    call.result(now.to_json(), render.table(("BUDGET", "SPENT", "LIMIT"), rows, ""))


@command(example="owed")
def owed(call: Invocation, offline: Offline = False) -> None:
    """List what is held on trust. It came with --no-escrow, and is neither charged nor returned."""
    with call.client() as client:
        debts, names = client.owed(offline=offline), client.home.names()
    rows = (
        (d.id, render.brief(d.provider, names), render.brief(d.requester, names), sol(d.lamports))
        for d in debts
    )
    call.result(
        [debt.to_json() for debt in debts],
        render.table(("ID", "HELD BY", "FOR", "AMOUNT"), rows, "Nothing is owed."),
    )


@unallocated.action("list", example="unallocated list")
def list_unallocated(call: Invocation, offline: Offline = False) -> None:
    """List payments whose message was a duplicate, dropped, incomplete or unreadable."""
    with call.client() as client:
        payments, names = client.unallocated(offline=offline), client.home.names()
    rows = (
        (
            each.id,
            render.brief(each.payer, names),
            sol(each.lamports),
            "returned" if each.returned else each.reason,
        )
        for each in payments
    )
    call.result(
        [each.to_json() for each in payments],
        render.table(("ID", "FROM", "AMOUNT", "WHY"), rows, "None."),
    )


@unallocated.action("return", example="unallocated return ID")
def return_unallocated(call: Invocation, payment: Annotated[str, Argument(metavar="ID")]) -> None:
    """Pay one back, less the fee. It can be done once."""
    with call.client() as client:
        sent = client.return_payment(payment)
    call.result(sent.to_json(), f"Returned {sol(sent.paid_lamports)} to {sent.recipients[0]}.")
