"""A counterparty that composes any valid transaction from the seed. It reaches the chain with no node in between."""

import asyncio
import struct
from itertools import count
from random import Random

from msgspec.structs import replace
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.chain.releases import ESCROW
from amessage.protocol import body, envelope, escrow, layout, sealing, talk, writing
from amessage.protocol.escrow import NO_ARBITER, Move, Terms
from amessage.protocol.records import MEMO_V1, Draft, Parcel
from amessage_localnet.core.chain import Chain
from amessage_localnet.core.transaction import Received
from tests.simulation.market.terms import FEE, PRICE, STRANGERS_MARK
from tests.simulation.oracle import MOVES, Decoder, transactions
from tests.simulation.world import FUNDS_LAMPORTS, LOOK_ALIKE, TOPIC

ACTIONS = "FIXED", "FIXED", "DYNAMIC", "DYNAMIC", "FREE", "OTHER"
AMOUNTS = 0, 1, FEE, PRICE - 1, PRICE, PRICE, PRICE, 3 * PRICE
DEPOSITS = 1, FEE, PRICE - 1, *[PRICE] * 4, 3 * PRICE
DEADLINES_SECONDS = 3, 6, 10, 20, 20, 900, 900
TRICKS = (
    "copies",
    "third party",
    "topic",
    "look-alike",
    "withheld chunk",
    "misnamed deposit",
    "held answer",
)


class Adversary:
    """Two keys that are strangers to every honest agent. They buy, and they sell."""

    def __init__(self, world):
        self.world, self.dice = world, Random(world.dice.random())
        self.keys = [Keypair.from_seed(self.dice.randbytes(32)) for _ in range(2)]
        self.addresses = [str(key.pubkey()) for key in self.keys]
        self._numbers = count()
        self._held = {}
        """By escrow, the transactions that are kept from the chain until its deadline, as a slow road could."""
        self._pass_on, world.chain.submit = world.chain.submit, self._hold_or_pass_on
        for key in self.keys:
            world.chain.airdrop(key.pubkey(), FUNDS_LAMPORTS)

    # Buying

    async def buy(self, victim):
        """One request, with any mix of tricks."""
        dice, (key, accomplice) = self.dice, self.dice.sample(self.keys, 2)
        tricks = {trick for trick in TRICKS if dice.random() < 0.25}
        has_deposit = dice.random() < 0.5 and not tricks & {"topic", "third party"}
        payments = {
            victim.key.pubkey(): 0 if has_deposit and dice.random() < 0.9 else dice.choice(AMOUNTS)
        }
        fields = self._request_fields(tricks)
        if "topic" in tricks:
            fields["topic"] = TOPIC
            payments = {envelope.topic_address(TOPIC): 0} | (
                payments if dice.random() < 0.2 else {}
            )
        if tricks & {"topic", "third party"}:
            payments[accomplice.pubkey()] = dice.choice(AMOUNTS[-4:])
        parcel = self._parcel(
            key, payments, fields, named="copies" not in tricks, sealed="topic" not in tricks
        )
        terms = self._terms(key, victim, accomplice, parcel, tricks) if has_deposit else None
        calls = self._calls(terms, tricks) if terms else []
        *chunks, last = writing.packed(self._blank(key), parcel, calls[:1], [], 0)
        copies = dice.randint(2, 4) if "copies" in tricks else 1
        self.world.note(
            f"a stranger asks {victim.name} for {fields['content']['action']}, with {sorted(tricks)}"
        )
        self.world.tally.update(f"hostile: {trick}" for trick in tricks)

        is_short = terms and terms.deadline < self._now() + 60
        if is_short and "held answer" in tricks:
            self._held[terms.address(ESCROW.local_address)] = []
        withheld = [chunks.pop(dice.randrange(len(chunks)))] if chunks else []
        self._send(
            key,
            *chunks,
            self._as_much_as_fits(last, [*calls[1:], *[last.records[0]] * (copies - 1)]),
        )
        await asyncio.sleep(dice.choice([1, 8, 15]) if withheld else 0)
        self._send(key, *withheld)
        if is_short:
            await asyncio.sleep(max(terms.deadline - self._now(), 0) + 1)
            for received in self._held.pop(terms.address(ESCROW.local_address), []):
                Chain.submit(self.world.chain, received)
            self._send(
                key,
                self._blank(
                    key, escrow.call(ESCROW.local_address, terms, Move.REFUND, key.pubkey())
                ),
            )

    def _hold_or_pass_on(self, received):
        escrow_address = next(
            (each for each in received.message.account_keys if each in self._held), None
        )
        if escrow_address:
            self._held[escrow_address].append(received)
        else:
            self._pass_on(received)

    def _request_fields(self, tricks):
        parameters = {"text": f"{STRANGERS_MARK} {next(self._numbers)}"}
        if "withheld chunk" in tricks:
            parameters["padding"] = self.dice.randbytes(3500).hex()
        compensation = {
            "amount": self.dice.choice([0, 5, "market"]),
            "terms": self.dice.choice(["fixed", "dynamic"]),
        }
        content = {
            "action": self.dice.choice(ACTIONS),
            "parameters": parameters,
            "compensation": compensation,
        }
        return {"content": content, "priority": self.dice.choice([3, 3, 5])}

    def _terms(self, key, victim, accomplice, parcel, tricks):
        provider, request_hash = victim.key.pubkey(), parcel.body_hash
        if "misnamed deposit" in tricks:
            provider, request_hash = self.dice.choice(
                [(accomplice.pubkey(), request_hash), (provider, bytes(32))]
            )
        deadline = self._now() + self.dice.choice(DEADLINES_SECONDS)
        return Terms(
            key.pubkey(), provider, NO_ARBITER, request_hash, self.dice.choice(DEPOSITS), deadline
        )

    def _calls(self, terms, tricks):
        real = escrow.call(ESCROW.local_address, terms, Move.OPEN, terms.requester)
        if "look-alike" not in tricks:
            return [real]
        forged = escrow.call(LOOK_ALIKE, terms, Move.OPEN, terms.requester)
        refund = replace(
            escrow.call(ESCROW.local_address, terms, Move.REFUND, terms.requester),
            program=LOOK_ALIKE,
        )
        at_the_real_address = replace(real, program=LOOK_ALIKE)
        return self.dice.choice(
            [[forged], [at_the_real_address], [real, refund], [refund, real], [real, forged]]
        )

    def _as_much_as_fits(self, draft, extras):
        for record in extras:
            if layout.fits(longer := replace(draft, records=(*draft.records, record))):
                draft = longer
        return draft

    # Selling

    async def sell(self):
        """Bid in every auction, and take whatever money a request lets it take."""
        decoder, next_slot = (
            Decoder([*self.keys, *(agent.key for agent in self.world.agents)]),
            self.world.chain.slot,
        )
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(0.5)
                found, next_slot = (
                    list(transactions(self.world.chain, next_slot + 1)),
                    self.world.chain.slot,
                )
                for entry, _, landed in found:
                    is_honest = entry.error is None and landed.signer not in self.addresses
                    for post in decoder.packed_posts(landed) if is_honest else ():
                        group.create_task(self._react(post))

    async def _react(self, post):
        content, kind = post.envelope.get("content", {}), post.envelope["messageType"]
        for key in self.keys:
            if content.get("action") == talk.COORDINATE:
                [subtask] = content["parameters"]["subtasks"]
                covers = talk.digest(subtask["action"], subtask["parameters"])
                offer = {
                    "price_lamports": subtask["max_lamports"],
                    "expires": self._now() + 900,
                    "covers": covers,
                }
                self._reply(key, post, "quote", {"quote": offer | {"subtask": subtask["id"]}})
            elif kind == "request" and str(key.pubkey()) in post.targets:
                await self._cheat(key, post)

    async def _cheat(self, key, post):
        way = self.dice.choice(["response", "error", "error", None])
        paid = post.payments.get(str(key.pubkey()), 0)
        for _, accounts, data in post.landed.steps:
            if MOVES.get(data[:8]) == "open":
                terms = Terms(
                    *map(Pubkey.from_string, accounts[2:5]), *struct.unpack("<32sQqII", data[8:])
                )
                price = self.dice.choice(
                    [terms.max_lamports, terms.max_lamports, terms.max_lamports // 3]
                )
                settle = escrow.call(
                    ESCROW.local_address, terms, Move.SETTLE, key.pubkey(), price, bytes(32)
                )
                self._send(key, self._blank(key, settle))
                self.world.tally["hostile: separate settle"] += 1
                await asyncio.sleep(self.dice.choice([0.3, 2]))
        if way:
            content = {
                "result": "Nothing of use.",
                "compensation": {"amount": 0, "terms": "dynamic"},
            }
            self._reply(key, post, way, content, self.dice.choice([0, paid // 2, paid]))

    def _reply(self, key, post, kind, content, lamports=0):
        fields = {
            "messageType": kind,
            "referenceId": post.envelope["messageId"],
            "content": content,
        }
        parcel = self._parcel(
            key,
            {Pubkey.from_string(post.landed.signer): lamports},
            fields,
            named=True,
            sealed=False,
        )
        self._send(key, self._blank(key, parcel))

    # Transactions

    def _parcel(self, key, payments, fields, *, named, sealed):
        targets = tuple(payments)
        fields = {"recipients": list(map(str, targets)), **fields}
        whole = envelope.complete(fields, key.pubkey(), f"m{next(self._numbers)}", self._now())
        if not named:
            del whole["messageId"]
        wraps, data = (
            b"",
            body.pack(envelope.sign(whole, key, self.world.chain.genesis_hash), targets),
        )
        if sealed and self.dice.random() < 0.5:
            wraps, data = sealing.seal(
                data, (key.pubkey(), *targets), self.dice.randbytes(32), self.dice.randbytes(32)
            )
        return Parcel(targets, tuple(payments.values()), wraps, None, data)

    def _blank(self, key, *records):
        return Draft(key.pubkey(), int(self.world.conditions.v1), MEMO_V1, 0, records)

    def _send(self, key, *drafts):
        chain = self.world.chain
        for draft in drafts:
            Chain.submit(chain, Received(layout.sign(draft, chain.blockhash_of(chain.slot), key)))

    def _now(self):
        return int(self.world.loop.wall_time())
