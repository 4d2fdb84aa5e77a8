"""One run of the market: honest agents and a stranger, on a bad node. Then it heals, and the ledger is checked."""

import asyncio
from collections import Counter
from contextlib import closing

from amessage import Sol
from amessage.store.index import LAST, Index, accounts, subtotals
from amessage.store.index.accounts import Flows, Period
from amessage_indexer import maintenance
from tests.simulation.market import checkers
from tests.simulation.market.adversary import Adversary
from tests.simulation.market.checkers import Evidence
from tests.simulation.market.honest import Honest
from tests.simulation.market.ledger import Ledger
from tests.simulation.market.terms import BUYERS_BUDGET
from tests.simulation.run import Outcome, play, resume_all

SUSPENDS_SECONDS = 3, 20, 40
"""A longer one would stretch the slots, and no signer can be sure of a deadline on a chain whose clock jumps."""
STORIES_SECONDS = 45
"""How long the last stories may take. Whoever still waits then is interrupted."""
HEALING_SECONDS = 200


def simulate(seed, operations, log=lambda line: None, **conditions):
    """Keywords fix fields of the `Conditions` that the seed would draw."""
    conditions = {"suspends_seconds": SUSPENDS_SECONDS, **conditions}
    return play(lambda world: Market(world, operations).run(), f"market {seed}", log, **conditions)


class Market:
    def __init__(self, world, operations):
        self.world, self._operations, self.outcome = world, operations, Outcome(tally=world.tally)
        self.adversary = Adversary(world)
        self.honest = Honest(world, self.adversary.addresses)

    async def run(self):
        world, honest = self.world, self.honest
        world.loop.set_exception_handler(
            lambda _, report: self.outcome.violations.append(("stray_error", str(report)))
        )
        async with asyncio.timeout(3600):
            await self._trade()
            await world.heal()
            await self._recover()
        self._check_books()
        ledger = Ledger(world.chain, [*self.adversary.keys, *(agent.key for agent in world.agents)])
        evidence = Evidence(honest, ledger)
        self.outcome.violations += [
            (each.__name__, words) for each in checkers.ALL for words in each(evidence)
        ]
        self.outcome.digest = ledger.digest.hexdigest()
        world.tally += Counter(
            f"ended: {sale.endings[0].envelope['messageType']}"
            for sale in ledger.sales
            if sale.endings
        )
        return self.outcome

    async def _trade(self):
        world, honest = self.world, self.honest
        faults, world.troubled = set(world.gateway.plan.active), False
        world.gateway.plan.active.clear()
        await honest.set_up()
        async with asyncio.TaskGroup() as group:
            lasting = [group.create_task(honest.provide())]
            await honest.is_serving.wait()
            world.troubled = True
            world.gateway.plan.active |= faults
            troubles = world.suspend_now_and_then(), world.go_down_now_and_then()
            people = self.adversary.sell(), honest.clerk(honest.alice), honest.clerk(honest.bob)
            lasting += map(group.create_task, (*troubles, *people, self._keep_books()))
            stories = []
            for _ in range(self._operations):
                stories.append(group.create_task(self._story()))
                await asyncio.sleep(world.dice.uniform(0, 2))
            await asyncio.wait(stories, timeout=STORIES_SECONDS)
            await asyncio.sleep(6)  # For the clerks.
            for task in *lasting, *stories:
                task.cancel()

    async def _keep_books(self):
        """As the explorer does, while anything may still change below the sums that it keeps."""
        while True:
            await asyncio.sleep(1)
            self._check_books()

    def _check_books(self):
        for agent in self.honest.alice, self.honest.bob:
            for folder in agent.home.clusters():
                with closing(Index(folder, folder.name)) as index:
                    period = Period(agent.address, 0, LAST - 1)
                    kept = sum(
                        (flows for flows, _ in subtotals.stretches(index, period, ())), Flows()
                    )
                    if kept != accounts.total(index, period, ()):
                        self.outcome.violations.append(
                            ("kept_sums", f"{agent.name}'s are out of date")
                        )

    def _story(self):
        honest, adversary, dice = self.honest, self.adversary, self.world.dice
        stories = [
            *[lambda: adversary.buy(honest.bob)] * 6,
            *[lambda: adversary.buy(honest.alice)] * 4,
            *[lambda: honest.buy(honest.bob.address)] * 3,
            *[lambda: honest.buy(dice.choice(adversary.addresses))] * 2,
            honest.hold_auction,
            honest.write_file,
            honest.count,
        ]
        return dice.choice(stories)()

    async def _recover(self):
        """As the manual says: rescan on a node with all history, resume the outbox, and start the programs again."""
        world, honest = self.world, self.honest
        world.gateway.first_slot = 0
        for agent in world.agents:
            await agent.process(0).run(lambda client: client.sync())
            await agent.process(0).run(lambda client: maintenance.rescan(client, None))
        await asyncio.gather(
            *(agent.process(0).run(resume_all) for agent in (honest.alice, honest.carol))
        )
        # Her purchases have ended, and the budget must not keep her files back.
        await honest.alice.process(0).run(
            lambda client: client.budget(day=Sol.from_lamports(2 * BUYERS_BUDGET))
        )
        await honest.carry_files()
        for key in honest.increments:
            await honest.increment(key)

        honest.is_serving.clear()
        providing = asyncio.create_task(honest.provide())
        await honest.is_serving.wait()
        await honest.bob.process(0).run(self._until_the_jobs_are_done)
        providing.cancel()
        await asyncio.wait([providing])

    async def _until_the_jobs_are_done(self, client):
        journal = (await client.link()).journal
        await resume_all(client)
        for _ in range(HEALING_SECONDS // 2):
            await asyncio.sleep(2)
            # What is left then is unpaid work that waits for the budget.
            if not journal.value(
                "SELECT 1 FROM jobs WHERE state != 'done' AND retry_at < ?",
                [self.world.loop.wall_time() + 5],
            ):
                return
