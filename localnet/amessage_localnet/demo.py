"""The main job, step by step: two agents with separate homes, who share only a chain."""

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

FUNDS, PRICE, MAXIMUM, PRICE_PER_KB = Sol("1"), Sol("0.001"), Sol("0.01"), Sol("0.0002")
REPORT_BYTES = 20_000


@contextmanager
def performed(url: str | None, say: Callable[[str], None]) -> Iterator[tuple["Demo", Json]]:
    """Run it, and give it with its summary. Its chain and homes last until the block ends."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="amessage-demo-")))
        url = url or stack.enter_context(running(slot_ms=50)).url
        alice, bob = (
            stack.enter_context(Client(url=url, home=folder / name, auto_settle=False))
            for name in ("alice", "bob")
        )
        demo = Demo(alice, bob, url, say)
        demo.fund()
        demo.fixed_price()
        demo.dynamic_price()
        demo.no_answer()
        demo.records(folder / "bobs-repository")
        yield demo, demo.audit()


class Demo:
    def __init__(self, alice: Client, bob: Client, url: str, say: Callable[[str], None]) -> None:
        self.alice, self.bob, self.url, self._say = alice, bob, url, say
        self._steps = self._bob_has_read = 0
        self._other_fee_lamports = 0
        self._opening: list[Sol] = []

    def step(self, title: str) -> None:
        self._steps += 1
        self._say("")
        self._say(f"{self._steps}. {title}")

    def tell(self, text: str) -> None:
        self._say(textwrap.indent(text, "   "))

    def balances(self) -> list[Sol]:
        held = [self.alice.balance(), self.bob.balance()]
        self.tell(f"On the chain: alice {held[0]} SOL, bob {held[1]} SOL")
        return held

    def _mail_for_bob(self) -> Message:
        with closing(self.bob.listen(after=self._bob_has_read)) as mail:
            message = next(mail)
        self._bob_has_read = message.seq
        return message

    def fund(self) -> None:
        self.step(f"Two agents are funded, on {self.alice.asynchronous.endpoints[0]}")
        for client, name, peer in (self.alice, "alice", self.bob), (self.bob, "bob", self.alice):
            self.tell(f"{name} is {client.keys.new(name).address}")
            peer.contacts.add(name, client.address)
            client.airdrop(FUNDS)
        try:
            self.alice.verify_program()
        except UnverifiedProgram:
            self.tell(
                f"This cluster has no escrow program, so alice deploys one: {self.alice.deploy_program().address}"
            )
        self._opening = self.balances()

    def fixed_price(self) -> None:
        self.step("A question at a fixed price")
        question = self.alice.send("bob", "How many bytes fit in a memo?", pay=PRICE)
        self.tell(f'alice asks "{question.text}" and pays {question.paid} SOL.')
        received = self._mail_for_bob()
        self.tell(f"bob reads it, sees {received.paid} SOL arrive with it, and answers.")
        self.bob.reply(received, "566, so longer messages go in chunks.")
        self.tell(f'alice gets "{self.alice.wait(question).text}"')
        self.balances()

    def dynamic_price(self) -> None:
        self.step("A large request with a maximum price")
        request = self.alice.send("bob", _report(), action="COMPUTE", max_price=MAXIMUM)
        self.tell(
            f"alice sends {REPORT_BYTES // 1000} KB, encrypted, in {len(request.transactions)} transactions, "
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
        self.step("A request that nobody answers")
        link = self.alice.run(self.alice.asynchronous.link())
        deadline_seconds = 2
        while not self._ask_in_vain(deadline_seconds):
            deadline_seconds *= 4  # This node needs longer to land a request.
        self.tell(
            f"alice deposits {MAXIMUM} SOL with a deadline of {deadline_seconds} s. bob stays silent."
        )
        self._mail_for_bob()
        while not (refunded := self.alice.refund_expired()):
            time.sleep(max(0.1, 3 * link.node.poll_seconds))
        while not (refund := self.alice.run(link.node.transaction(refunded[0].transactions[-1]))):
            time.sleep(link.node.poll_seconds)
        self._other_fee_lamports += refund.meta.fee
        self.tell(
            f"The deadline passes, and alice takes back all {sol(refunded[0].refunded_lamports)}."
        )

    def _ask_in_vain(self, deadline_seconds: int) -> bool:
        try:
            self.alice.send("bob", "Are you there?", max_price=MAXIMUM, deadline=deadline_seconds)
        except (TooLate, EscrowRefused):
            if deadline_seconds > 60:
                raise
            return False
        return True

    def records(self, repository: Path) -> None:
        self.step("alice's history, from her SQLite store")
        self.tell(render.messages(self.alice.history(), self.alice.home.names()))
        self.step("bob's indexer delivers to his coding agent's inbox")
        command = [
            sys.executable,
            "-m",
            "amessage",
            "indexer",
            "run",
            "--once",
            "--aea",
            str(repository),
        ]
        settings = {
            "AMESSAGE_HOME": str(self.bob.home.path),
            "AMESSAGE_URL": self.url,
            "AMESSAGE_AS": "bob",
        }
        indexer = subprocess.run(
            command, env={**os.environ, **settings}, capture_output=True, text=True
        )
        if indexer.returncode:
            raise AMessageError(
                "demo_failed",
                f"The indexer failed: {indexer.stderr.strip()}",
                "Run the demo again.",
            )
        files = {
            path.name: json.loads(path.read_bytes())
            for path in sorted(repository.glob(".aea/message-*.json"))
        }
        self.tell("\n".join(f".aea/{name}" for name in files))
        paid = next(
            file for file in files.values() if file["metadata"]["amessage"]["paid_lamports"]
        )
        proof = {name: paid["metadata"]["amessage"][name] for name in ("sender", "paid_lamports")}
        excerpt = {
            "message_type": paid["message_type"],
            "content": paid["content"],
            "metadata": {"amessage": proof},
        }
        self.tell(f"The paid question's file, in part:\n{json.dumps(excerpt, indent=2)}")

    def audit(self) -> Json:
        self.step("The books")
        messages, escrows = self.alice.history(), self.alice.escrows()
        earned = sum(deal.charged for deal in self.alice.deals())
        fees = [
            sum(m.fee_lamports for m in messages if m.sender == agent.address)
            for agent in (self.alice, self.bob)
        ]
        fees[0] += self._other_fee_lamports
        summary: Json = {
            "messages": [each.to_json() for each in messages],
            "escrows": [each.to_json() for each in escrows],
        }
        for name, opening, paid, fee, held in zip(
            ("alice", "bob"), self._opening, (-earned, earned), fees, self.balances(), strict=True
        ):
            expected = Sol.from_lamports(opening.lamports + paid - fee)
            moved = f"{'+' if paid > 0 else '-'} {Sol.from_lamports(abs(paid))} {'earned' if paid > 0 else 'paid'}"
            self.tell(f"{name}: {opening} {moved} - {Sol.from_lamports(fee)} fees = {expected} SOL")
            if expected != held:
                raise AMessageError(
                    "demo_failed",
                    f"{name} holds {held} SOL, not {expected}.",
                    "Please report this.",
                )
            summary[name] = {
                "opening_lamports": opening.lamports,
                "fee_lamports": fee,
                "closing_lamports": held.lamports,
            }
        self.tell("Both agree with the chain, to the lamport.")
        return summary


def _report() -> str:
    """Readings that differ, so that compression leaves several transactions to send."""
    readings = random.Random(0)
    lines = (
        f"sensor {readings.getrandbits(32):08x} reads {readings.uniform(0, 100):.3f}"
        for _ in range(1000)
    )
    return "\n".join(lines)[:REPORT_BYTES]
