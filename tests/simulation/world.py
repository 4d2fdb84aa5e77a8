"""A chain, a bad node and three homes, in virtual time. One seed decides everything that happens to them."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from solders.pubkey import Pubkey

from amessage.chain.releases import PROGRAMS
from amessage_localnet.faults.gateway import Gateway
from amessage_localnet.faults.profiles import Fault, Plan
from tests.hostile import obliging_code
from tests.simulation.processes import Agent

NAMES = "alice", "bob", "carol"
TOPIC = "news"
LOOK_ALIKE = Pubkey(bytes([7]) * 32)
"""A program that accepts any instruction."""
FUNDS_LAMPORTS = 5 * 10**9
SLOT_SECONDS = 0.2
SUSPENDS_SECONDS = 3, 40, 90, 8 * 3600
OUTAGES_SECONDS = 0.3, 1, 1, 3, 35
MOST_SUSPENDED_SLOTS = 400
"""Enough to outlast a blockhash and a pruning node's memory. A longer sleep has longer slots."""


@dataclass(frozen=True)
class Conditions:
    faults: frozenset
    crash_scale: float
    seconds_between_suspends: float | None
    seconds_between_outages: float | None
    listeners: int
    v1: bool
    small_pages: bool
    """So that a short history is paged as a long one would be."""
    suspends_seconds: tuple = SUSPENDS_SECONDS

    @classmethod
    def draw(cls, dice):
        """Each seed lacks some troubles, since with all at once the rest would seldom get far enough to matter."""
        share = dice.choice([0.3, 0.6, 1])
        return cls(
            faults=frozenset(fault for fault in Fault if dice.random() < share),
            crash_scale=dice.choice([0, 1, 1, 3]),
            seconds_between_suspends=dice.choice([None, 20, 90]),
            seconds_between_outages=dice.choice([None, 10, 40]),
            listeners=dice.randrange(3),
            v1=dice.random() < 0.8,
            small_pages=dice.random() < 0.5,
        )

    def __str__(self):
        return str({**vars(self), "faults": ",".join(sorted(self.faults))})


CALM = {
    "faults": (),
    "crash_scale": 0,
    "seconds_between_suspends": None,
    "seconds_between_outages": None,
    "listeners": 0,
    "small_pages": True,
}


class World:
    def __init__(self, loop, seed, folder, log, conditions):
        self.loop, self.folder, self._log = loop, folder, log
        self.dice, self._crash_dice, self._road_dice = (
            Random(f"{seed} {use}") for use in ("users", "crash", "road")
        )
        self.conditions = replace(Conditions.draw(self.dice), **conditions)
        self.gateway = Gateway(
            Plan(self.conditions.faults, seed),
            seed=str(seed).encode(),
            clock=self.loop.wall_time,
            programs={program.local_address: program.code for program in PROGRAMS}
            | {LOOK_ALIKE: obliging_code()},
            v1=self.conditions.v1,
        )
        self.chain = self.gateway.chain
        self.troubled, self.node_is_down = True, False
        self.auto_settle = Random(f"{seed} settling").random() < 0.5
        self.sockets, self.burials, self.tally = {}, [], Counter()
        self.agents = [Agent(self, name) for name in NAMES]
        for agent in self.agents:
            with agent.home.editing() as config:
                config.contacts = {
                    other.name: other.address for other in self.agents if other is not agent
                }
                config.topics = [TOPIC]
        self.fund()
        self.note(str(self.conditions))

    def note(self, words):
        self._log(
            f"{self.loop.time():9.3f} s, slot {self.chain.slot}: {words.replace(str(self.folder), '')}"
        )

    def fund(self):
        for agent in self.agents:
            self.chain.airdrop(agent.key.pubkey(), FUNDS_LAMPORTS)
        for _ in range(4):
            self.produce_slot()

    def crashes(self, chance):
        crashed = (
            bool(chance)
            and self.troubled
            and self._crash_dice.random() < chance * self.conditions.crash_scale
        )
        self.tally["crashes"] += crashed
        return crashed

    def latency_seconds(self):
        """One way. Now and then a request or a reply is overtaken by many later ones."""
        slow = self.troubled and self._road_dice.random() < 0.01
        return self._road_dice.uniform(0.02, 5 if slow else 0.08)

    def produce_slot(self):
        block = self.gateway.produce_slot()
        for session, frames in self.sockets.items():
            for frame in [None] if session.breaks() else session.notifications(block):
                frames.put_nowait(frame)

    async def produce_slots(self):
        while True:
            await asyncio.sleep(SLOT_SECONDS)
            self.produce_slot()

    def suspend(self, seconds, most_slots=MOST_SUSPENDED_SLOTS):
        """The chain and the wall clock go on. Every client stands still, with its timers and unread replies."""
        self.note(f"the machine sleeps for {seconds} s")
        slots = min(round(seconds / SLOT_SECONDS), most_slots)
        for _ in range(slots):
            self.loop.slept_seconds += seconds / slots
            self.produce_slot()

    async def suspend_now_and_then(self):
        while mean_seconds := self.conditions.seconds_between_suspends:
            await asyncio.sleep(self.dice.expovariate(1 / mean_seconds))
            self.tally["suspends"] += 1
            self.suspend(self.dice.choice(self.conditions.suspends_seconds))

    async def go_down_now_and_then(self):
        while mean_seconds := self.conditions.seconds_between_outages:
            await asyncio.sleep(self.dice.expovariate(1 / mean_seconds))
            self.tally["outages"] += 1
            self.note(f"the node is down for {(seconds := self.dice.choice(OUTAGES_SECONDS))} s")
            self.node_is_down = True
            await asyncio.sleep(seconds)
            self.node_is_down = False

    async def heal(self):
        """Stop every process and every fault, and let what is on its way land. What was pruned stays pruned."""
        self.note("the trouble ends")
        self.troubled = self.node_is_down = False
        await self.stop()
        self.gateway.plan.active.clear()
        await asyncio.sleep(6)
        self.fund()

    async def stop(self):
        for agent in self.agents:
            await agent.stop()
        await asyncio.gather(*self.burials)
