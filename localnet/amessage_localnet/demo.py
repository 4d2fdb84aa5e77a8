"""The steps of `amessage demo`: two agents with separate homes, who share only a chain."""

import json
import os
import random
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from amessage import AMessageError, Client, Message, Sol
from amessage.cli import render
from amessage.errors import EscrowRefused, TooLate, UnverifiedProgram
from amessage.protocol.amounts import sol
from amessage.protocol.canonical import Json
from amessage_localnet.launch import running

FUNDS = Sol("1")
PRICE = Sol("0.001")
MAXIMUM = Sol("0.01")
PRICE_PER_KB = Sol("0.0002")
REPORT_BYTES = 20_000


@contextmanager
def performed(url: str | None, say: Callable[[str], None]) -> Iterator[tuple["Demo", Json]]:
    """Run every step, and give the demo with its summary. `say` prints each line of the story.

    With no `url` it starts a chain of its own. That chain and the homes last until the block ends.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="amessage-demo-")))
        url = url or stack.enter_context(running(slot_ms=50)).url
        alice = stack.enter_context(Client(url=url, home=folder / "alice", auto_settle=False))
        bob = stack.enter_context(Client(url=url, home=folder / "bob", auto_settle=False))
        demo = Demo(alice, bob, url, say)
        demo.fund()
        demo.fixed_price()
        demo.dynamic_price()
        demo.no_answer()
        demo.records(folder / "bobs-repository")
        yield demo, demo.audit()


class Demo:
    """The story of alice, who buys, and bob, who sells. Its steps are run in the order written."""

    def __init__(self, alice: Client, bob: Client, url: str, say: Callable[[str], None]) -> None:
        self.alice = alice
        self.bob = bob
        self.url = url
        self._say = say
        self._steps = 0
        self._last_seq_read_by_bob = 0
        self._refund_fee_lamports = 0
        self._opening_balances: list[Sol] = []

    def step(self, title: str) -> None:
        """Print the numbered heading of the next step."""
        self._steps += 1
        self._say("")
        self._say(f"{self._steps}. {title}")

    def tell(self, text: str) -> None:
        """Print a part of the story, indented under its step."""
        self._say(textwrap.indent(text, "   "))

    def balances(self) -> list[Sol]:
        """Print and return what alice and bob hold on the chain, in that order."""
        held = [self.alice.balance(), self.bob.balance()]
        self.tell(f"On the chain: alice {held[0]} SOL, bob {held[1]} SOL")
        return held

    def _mail_for_bob(self) -> Message:
        with closing(self.bob.listen(after=self._last_seq_read_by_bob)) as mail:
            message = next(mail)
        self._last_seq_read_by_bob = message.seq
        return message

    def fund(self) -> None:
        """Give each agent a key and some SOL, and see that the cluster has an escrow program."""
        self.step(f"Two agents are funded, on {self.alice.asynchronous.endpoints[0]}")
        for client, name, peer in (self.alice, "alice", self.bob), (self.bob, "bob", self.alice):
            self.tell(f"{name} is {client.keys.new(name).address}")
            peer.contacts.add(name, client.address)
            client.airdrop(FUNDS)
        try:
            self.alice.verify_program()
        except UnverifiedProgram:
            address = self.alice.deploy_program().address
            self.tell(f"This cluster has no escrow program, so alice deploys one: {address}")
        self._opening_balances = self.balances()

    def fixed_price(self) -> None:
        """Show a question that is paid for outright, and its answer."""
        self.step("A question at a fixed price")
        question = self.alice.send("bob", "How many bytes fit in a memo?", pay=PRICE)
        self.tell(f'alice asks "{question.text}" and pays {question.paid} SOL.')
        received = self._mail_for_bob()
        self.tell(f"bob reads it, sees {received.paid} SOL arrive with it, and answers.")
        self.bob.reply(received, "566, so longer messages go in chunks.")
        self.tell(f'alice gets "{self.alice.wait(question).text}"')
        self.balances()

    def dynamic_price(self) -> None:
        """Show a large request with a deposit, of which bob charges only a part."""
        self.step("A large request with a maximum price")
        request = self.alice.send("bob", _report(), action="COMPUTE", max_price=MAXIMUM)
        transactions = render.count(len(request.transactions), "transaction")
        self.tell(
            f"alice sends {REPORT_BYTES // 1000} KB, encrypted, in {transactions}, "
            f"and deposits {MAXIMUM} SOL in escrow."
        )
        received = self._mail_for_bob()
        report = received.text or ""
        charge = PRICE_PER_KB * (len(report) // 1000)
        self.bob.reply(received, f"The report has {len(report.splitlines())} lines.", charge=charge)
        self.tell(f"bob reassembles {len(report):,} bytes, answers, and charges {charge} SOL.")
        answer = self.alice.wait(request)
        assert answer.escrow is not None
        self.tell(f'alice gets "{answer.text}" and {sol(answer.escrow.refunded_lamports)} back.')
        self.balances()

    def no_answer(self) -> None:
        """Show that a deposit comes back whole when nobody answers by the deadline."""
        self.step("A request that nobody answers")
        link = self.alice.run(self.alice.asynchronous.link())
        deadline_seconds = 2
        while not self._ask_in_vain(deadline_seconds):
            deadline_seconds *= 4  # This node needs longer to land a request.
        self.tell(
            f"alice deposits {MAXIMUM} SOL with a deadline of {deadline_seconds} s. "
            "bob stays silent."
        )
        self._mail_for_bob()
        refunded = self.alice.refund_expired()
        while not refunded:
            time.sleep(max(0.1, 3 * link.node.poll_seconds))
            refunded = self.alice.refund_expired()
        escrow = refunded[0]
        refund = self.alice.run(link.node.transaction(escrow.transactions[-1]))
        while not refund:
            time.sleep(link.node.poll_seconds)
            refund = self.alice.run(link.node.transaction(escrow.transactions[-1]))
        self._refund_fee_lamports += refund.meta.fee
        self.tell(f"The deadline passes, and alice takes back all {sol(escrow.refunded_lamports)}.")

    def _ask_in_vain(self, deadline_seconds: int) -> bool:
        """Send the request that bob will ignore. Returns False if the deadline was too near."""
        try:
            self.alice.send("bob", "Are you there?", max_price=MAXIMUM, deadline=deadline_seconds)
        except (TooLate, EscrowRefused):
            if deadline_seconds > 60:
                raise
            return False
        return True

    def records(self, repository: Path) -> None:
        """Show what is kept: alice's history, and the files in bob's repository's .aea inbox."""
        self.step("alice's history, from her SQLite store")
        self.tell(render.messages(self.alice.history(), self.alice.home.names()))
        self.step("bob's indexer delivers to his coding agent's inbox")
        self._run_bobs_indexer(repository)
        paths = sorted(repository.glob(".aea/message-*.json"))
        files = [json.loads(path.read_bytes()) for path in paths]
        self.tell("\n".join(f".aea/{path.name}" for path in paths))
        paid = next(file for file in files if file["metadata"]["amessage"]["paid_lamports"])
        proof = {name: paid["metadata"]["amessage"][name] for name in ("sender", "paid_lamports")}
        excerpt = {
            "message_type": paid["message_type"],
            "content": paid["content"],
            "metadata": {"amessage": proof},
        }
        self.tell(f"The paid question's file, in part:\n{json.dumps(excerpt, indent=2)}")

    def _run_bobs_indexer(self, repository: Path) -> None:
        arguments = ["indexer", "run", "--once", "--aea", str(repository)]
        indexer = subprocess.run(
            [sys.executable, "-m", "amessage", *arguments],
            env=os.environ | self.settings("bob", self.bob.home.path),
            capture_output=True,
            text=True,
        )
        if indexer.returncode:
            description = f"The indexer failed: {indexer.stderr.strip()}"
            raise AMessageError("demo_failed", description, "Run the demo again.")

    def settings(self, name: str, home: Path) -> dict[str, str]:
        """The environment variables with which a command acts as one of the demo's agents."""
        return {"AMESSAGE_HOME": str(home), "AMESSAGE_URL": self.url, "AMESSAGE_AS": name}

    def audit(self) -> Json:
        """Check both balances against the records, and return the summary that --json prints."""
        self.step("The books")
        messages = self.alice.history()
        escrows = self.alice.escrows()
        charged_lamports = sum(deal.charged for deal in self.alice.deals())
        alice_fees = _fee_lamports_of(self.alice, messages) + self._refund_fee_lamports
        bob_fees = _fee_lamports_of(self.bob, messages)
        alice_opening, bob_opening = self._opening_balances
        alice_holds, bob_holds = self.balances()
        summary: Json = {
            "messages": [each.to_json() for each in messages],
            "escrows": [each.to_json() for each in escrows],
            "alice": self._check(
                "alice", alice_opening, -charged_lamports, alice_fees, alice_holds
            ),
            "bob": self._check("bob", bob_opening, charged_lamports, bob_fees, bob_holds),
        }
        self.tell("Both agree with the chain, to the lamport.")
        return summary

    def _check(
        self, name: str, opening: Sol, earned_lamports: int, fee_lamports: int, held: Sol
    ) -> Json:
        """Print one agent's sum, and raise if it does not come to what the agent holds."""
        expected = Sol.from_lamports(opening.lamports + earned_lamports - fee_lamports)
        amount = Sol.from_lamports(abs(earned_lamports))
        moved = f"+ {amount} earned" if earned_lamports > 0 else f"- {amount} paid"
        fees = Sol.from_lamports(fee_lamports)
        self.tell(f"{name}: {opening} {moved} - {fees} fees = {expected} SOL")
        if expected != held:
            description = f"{name} holds {held} SOL, not {expected}."
            raise AMessageError("demo_failed", description, "Please report this.")
        return {
            "opening_lamports": opening.lamports,
            "fee_lamports": fee_lamports,
            "closing_lamports": held.lamports,
        }


def _fee_lamports_of(agent: Client, messages: list[Message]) -> int:
    return sum(message.fee_lamports for message in messages if message.sender == agent.address)


def _report() -> str:
    """Readings that differ, so that compression leaves several transactions to send."""
    readings = random.Random(0)
    lines = (
        f"sensor {readings.getrandbits(32):08x} reads {readings.uniform(0, 100):.3f}"
        for _ in range(1000)
    )
    return "\n".join(lines)[:REPORT_BYTES]
