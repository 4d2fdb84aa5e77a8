"""The commands about SOL that has no message with it: balances, transfers, budgets and debts."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation, command
from amessage.cli.inputs import Again, DryRun, Force, Offline, Once
from amessage.protocol.amounts import sol

Whose = Annotated[str | None, Argument(metavar="WHO", help="Another address, contact or key.")]

unallocated = App("Payments that came with no usable message.", example="unallocated list")


@command(example="balance --as alice")
def balance(invocation: Invocation, who: Whose = None) -> None:
    """Show a balance, read from the chain."""
    from amessage.money import wallet

    address = str(invocation.home().resolve(who) if who else invocation.session().address)
    held = invocation.run(lambda session: wallet.balance(session, address))
    invocation.result({"address": address, "lamports": held.lamports}, f"{held} SOL")


@command(example="airdrop 1")
def airdrop(
    invocation: Invocation, amount: Annotated[str, Argument(metavar="SOL")], who: Whose = None
) -> None:
    """Get SOL from a test cluster's faucet."""
    with invocation.client() as client:
        receipt = client.airdrop(amount, who)
    invocation.result(receipt.to_json(), f"{receipt.address} received {sol(receipt.lamports)}.")


@command(example="transfer bob 0.5")
def transfer(
    invocation: Invocation,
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
    with invocation.client() as client:
        if dry_run:
            cost = client.estimate_transfer(
                to, amount, all=everything, id=key, again=again, force=force
            )
            invocation.result(cost.to_json(), render.estimate(cost))
        else:
            receipt = client.transfer(to, amount, all=everything, id=key, again=again, force=force)
            text = f"Sent {sol(receipt.lamports)} to {receipt.address} in {receipt.signature}."
            invocation.result(receipt.to_json(), text)


@command(example="budget --day 2 --peer 0.5")
def budget(
    invocation: Invocation,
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
    with invocation.client() as client:
        current = client.budget(message=message, day=day, peer=peer)
        names = client.home.names()
    rows = [
        ("one message", "", sol(current.message_lamports)),
        ("24 hours", sol(current.spent_lamports), sol(current.day_lamports)),
        ("each peer", "", sol(current.peer_lamports)),
    ]
    for address, spent_lamports in Counter(current.spent_by_peer).most_common():
        rows.append((f"  {render.brief(address, names)}", sol(spent_lamports), ""))
    invocation.result(current.to_json(), render.table(("BUDGET", "SPENT", "LIMIT"), rows, ""))


@command(example="owed")
def owed(invocation: Invocation, offline: Offline = False) -> None:
    """List what is held on trust. It came with --no-escrow, and is neither charged nor returned."""
    with invocation.client() as client:
        debts = client.owed(offline=offline)
        names = client.home.names()
    rows = []
    for debt in debts:
        provider = render.brief(debt.provider, names)
        requester = render.brief(debt.requester, names)
        rows.append((debt.id, provider, requester, sol(debt.lamports)))
    text = render.table(("ID", "HELD BY", "FOR", "AMOUNT"), rows, "Nothing is owed.")
    invocation.result([debt.to_json() for debt in debts], text)


@unallocated.action("list", example="unallocated list")
def list_unallocated(invocation: Invocation, offline: Offline = False) -> None:
    """List payments whose message was a duplicate, dropped, incomplete or unreadable."""
    with invocation.client() as client:
        payments = client.unallocated(offline=offline)
        names = client.home.names()
    rows = []
    for payment in payments:
        why = "returned" if payment.returned else payment.reason
        rows.append((payment.id, render.brief(payment.payer, names), sol(payment.lamports), why))
    text = render.table(("ID", "FROM", "AMOUNT", "WHY"), rows, "None.")
    invocation.result([payment.to_json() for payment in payments], text)


@unallocated.action("return", example="unallocated return ID")
def return_unallocated(
    invocation: Invocation, payment: Annotated[str, Argument(metavar="ID")]
) -> None:
    """Pay one back, less the fee. It can be done once."""
    with invocation.client() as client:
        sent = client.return_payment(payment)
    text = f"Returned {sol(sent.paid_lamports)} to {sent.recipients[0]}."
    invocation.result(sent.to_json(), text)
