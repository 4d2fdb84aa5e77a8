"""What the honest agents do: alice buys and answers by hand, bob runs a provider, and carol has a space.

Alice and carol also exchange `.aea/` files. People make slips here, such as rejecting whatever they see.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from amessage import Agent, AMessageError, Declined, Refusal, Result, Sol
from amessage_indexer.aea import setup
from tests.simulation.market.terms import (
    ANSWER_MARK,
    BUYERS_BUDGET,
    LEAST_CHARGE,
    PRICE,
    SELLERS_BUDGET,
)
from tests.simulation.processes import Crashed, Process
from tests.support import quiet_daemon

sol = Sol.from_lamports


@dataclass
class Purchase:
    """Something that alice ordered. Its `mark` is in every request that it leads to."""

    mark: str
    most_lamports: int
    told_lamports: int | None = None
    """What the SDK said that a deposit was charged, if it got that far."""


class Honest:
    def __init__(self, world, strangers):
        self.world, self.dice, self.strangers = world, world.dice, strangers
        self.alice, self.bob, self.carol = world.agents
        self.purchases, self.files, self.increments = [], [], {}
        self.jobs_run = {}
        """The text of each job that the provider's handler was given, by its id."""
        self.inboxes = {
            agent.name: world.folder / f"{agent.name}-code" for agent in (self.alice, self.carol)
        }
        self.is_serving = asyncio.Event()
        self._seen = {agent.name: set() for agent in world.agents}

    async def set_up(self):
        for agent, lamports in (self.alice, BUYERS_BUDGET), (self.bob, SELLERS_BUDGET):
            await agent.process(0).run(
                lambda client, lamports=lamports: client.budget(day=sol(lamports))
            )
        await self.carol.process(0).run(lambda client: client.new_space("team"))
        for agent in self.alice, self.carol:
            self.inboxes[agent.name].mkdir()
            setup.init(agent.home, self.inboxes[agent.name], agent.name)

    async def attempt(self, agent, call, process=None):
        """Gives None if the process died or the call was refused."""
        try:
            return await (process or agent.process(0)).run(call)
        except Crashed:
            return None
        except AMessageError as error:
            self.world.note(f"{agent.name} is told: {error.code}")
            self.world.tally[f"told: {error.code}"] += 1
            return None

    # Selling

    async def provide(self):
        """Bob's provider, started again whenever it dies."""
        agent = Agent(heartbeat=self.dice.choice([None, "10m"]), concurrency=3)

        @agent.service("FIXED", price=sol(PRICE))
        @agent.service("DYNAMIC", max_price=sol(PRICE))
        @agent.service("FREE")
        async def work(job, text: str):
            self.jobs_run[job.id] = text
            self.world.tally["jobs run"] += 1
            if self.dice.random() < 0.2:
                await job.update("Working.")
            await asyncio.sleep(self.dice.choice([0, 0, 1, 4]))
            if self.dice.random() < 0.15:
                raise Refusal("Not this one.")
            return Result(
                f"{ANSWER_MARK} {text}", sol(LEAST_CHARGE) if job.action == "DYNAMIC" else None
            )

        async def serve(client):
            say = client.notice
            client.notice = lambda words: (
                say(words),
                words.startswith("Serving") and self.is_serving.set(),
            )
            await agent.serve_as(client)

        while True:
            await self.attempt(self.bob, serve, self.bob.process(1))
            await self.bob.process(1).kill()
            await asyncio.sleep(self.dice.choice([0.1, 1, 5]))

    async def clerk(self, agent):
        """A person who goes through the inbox now and then."""
        while True:
            await asyncio.sleep(self.dice.uniform(2, 6))
            await self.attempt(agent, lambda client: self._go_through_mail(agent, client))

    async def _go_through_mail(self, agent, client):
        for payment in await client.unallocated():
            if not payment.returned:
                await client.return_payment(payment.id)
        for message in await client.inbox(limit=0, offline=True):
            # Bob leaves to his provider what it has not answered yet.
            is_his_providers = (
                agent is self.bob and message.status == "unanswered" and not message.topic
            )
            if message.id in self._seen[agent.name] or is_his_providers:
                continue
            self._seen[agent.name].add(message.id)
            with suppress(AMessageError):
                if (
                    agent is self.alice
                    and message.type == "request"
                    and message.paid_lamports >= PRICE
                ):
                    await self._answer_by_hand(client, message)
                if self.dice.random() < 0.7:
                    await client.reply(message.id, "No, thanks.", reject=True)

    async def _answer_by_hand(self, client, message):
        if (await client.outbox()) == [] and (await client.show(message.id)).paid_lamports >= PRICE:
            charge = sol(PRICE) if message.deal and message.deal.needs_charge else None
            await client.reply(message.id, f"{ANSWER_MARK} {message.text}", charge=charge)

    # Buying

    def _order(self, most_lamports):
        self.purchases.append(Purchase(f"[purchase {len(self.purchases)}]", most_lamports))
        return self.purchases[-1]

    async def buy(self, seller):
        purchase = self._order(self.dice.choice([PRICE, PRICE, 2 * PRICE]))
        most = sol(purchase.most_lamports)
        terms = self.dice.choice(
            [{"pay": most}, {"max_price": most, "escrow": False}, *[{"max_price": most}] * 3]
        )
        action, is_deposit = self.dice.choice(["FIXED", "DYNAMIC"]), list(terms) == ["max_price"]
        options = {"id": purchase.mark, "timeout": 15, "deadline": 900, **terms}

        async def request(client):
            try:
                answer = await client.request(seller, action, {"text": purchase.mark}, **options)
            except Declined as declined:
                answer = declined.answer
            # A seller can also answer first and settle later, and then there is no figure yet.
            if is_deposit and (await client.escrow(answer.request.id)).state == "settled":
                with suppress(Declined):
                    answer = await client.outcome(answer.request.id)
                    purchase.told_lamports = answer.charged.lamports

        await self.attempt(self.alice, request)

    async def hold_auction(self):
        purchase = self._order(PRICE)
        subtasks = [{"action": "FIXED", "parameters": {"text": purchase.mark}}]
        options = {"max_price": sol(PRICE), "bidding": 3, "deadline": 20, "id": purchase.mark}
        await self.attempt(self.alice, lambda client: client.auction("Work", subtasks, **options))

    # Files and spaces

    async def write_file(self):
        """Alice's coding agent writes to carol's. One file in four asks to pay, which nobody approves."""
        pays = self.dice.random() < 0.25
        text = f"[file {len(self.files)}]"
        self.files.append((text, pays))
        document = {
            "protocol_version": "1.0",
            "message_type": "question",
            "timestamp": "2027-01-15T10:30:00Z",
            "from": {"agent_id": "alice"},
            "to": {"agent_id": "carol"},
            "message": {"subject": "A question", "body": text},
            "metadata": {"amessage": {"pay": "0.001"}} if pays else {},
        }
        (self.inboxes["alice"] / f".aea/message-{len(self.files):04}-from-alice.json").write_text(
            json.dumps(document)
        )
        await self.carry_files()

    async def carry_files(self):
        for agent in self.alice, self.carol:
            process = Process(agent, "indexer")
            try:
                await self.attempt(agent, lambda client: quiet_daemon(client).once(), process)
            finally:
                await asyncio.shield(process.kill())

    async def count(self):
        key = f"count-{len(self.increments)}"
        self.increments[key] = self.dice.randint(1, 1000)
        await asyncio.gather(
            *(self.increment(key, self.carol.process(number)) for number in (0, 1))
        )

    async def increment(self, key, process=None):
        async def add(client):
            return await (await client.space()).state.increment(
                "total", self.increments[key], id=key
            )

        await self.attempt(self.carol, add, process)
