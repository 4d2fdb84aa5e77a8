"""What the agents set out to do, how they retry, and what they were told."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from amessage import AMessageError, Sol
from amessage.errors import OutcomeUnknown
from tests.simulation.processes import Crashed
from tests.simulation.world import FUNDS_LAMPORTS, TOPIC

FEE_LAMPORTS = 5_000
USERS = 5
SENT, FAILED, UNKNOWN = "sent", "failed", "unknown"
VERDICTS = {"send_failed", "too_late", "cancelled", "escrow_refused"}
"""Errors that speak of the whole order. Any other says only that this one call added nothing to earlier calls."""


@dataclass(eq=False)
class Operation:
    number: int
    kind: str
    actor: str
    payments: dict = field(default_factory=dict)
    """The lamports that it transfers to each address, if it lands."""
    text: str | None = None
    request: "Operation | None" = None
    """For a bare escrow move, the request that opened the escrow."""
    deposit_lamports: int = 0
    price_lamports: int = 0
    award_lamports: int = 0
    order_id: str | None = None
    reported: str = UNKNOWN

    def __str__(self):
        return f"operation {self.number} ({self.kind})"


def sol(lamports):
    return Sol.from_lamports(lamports)


class Workload:
    def __init__(self, world, count):
        self.world, self.dice, self._count = world, world.dice, count
        self.operations = []

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for _ in range(USERS):
                group.create_task(self._user())

    async def _user(self):
        stories = [self.plain, self.plain, self.plain, self.escrowed, self.escrowed, self.escrowed]
        stories += [self.on_trust, self.transfer, self.batch, self.broadcast]
        while len(self.operations) < self._count:
            if not self.world.node_is_down:  # Or most operations would end at their first request.
                await self.dice.choice(stories)(*self.dice.sample(self.world.agents, 3))
            await asyncio.sleep(self.dice.uniform(0, 2))

    async def listen(self, agent):
        """A consumer that saves its place after each message, and starts again from there."""

        async def consume(client):
            async with aclosing(client.listen(after=agent.stream_seq)) as messages:
                async for message in messages:
                    agent.streamed.append(message)
                    agent.stream_seq = message.seq

        while True:
            with suppress(Crashed, AMessageError):
                await agent.process().run(consume)
            await asyncio.sleep(self.dice.choice([0, 1, 10]))

    def new(self, kind, actor, *, padding_bytes=0, has_text=True, **fields):
        number = len(self.operations)
        text = f"[op {number}] {self.dice.randbytes(padding_bytes).hex()}" if has_text else None
        self.operations.append(Operation(number, kind, actor.address, text=text, **fields))
        return self.operations[-1]

    def amount(self):
        """No two operations have the same. A few are so large that an account runs dry."""
        base = FUNDS_LAMPORTS // 2 if self.dice.random() < 0.1 else self.dice.randint(1, 9) * 10**6
        return base + len(self.operations)

    def padding(self):
        return self.dice.choice([0, 0, 0, 400, 5000])

    def key(self, operation):
        return f"id-{operation.number}" if self.dice.random() < 0.6 else None

    async def plain(self, sender, first, second):
        wire = self.dice.choice(["packed", "packed", "json"])
        recipients = [first, second] if wire == "packed" and self.dice.random() < 0.4 else [first]
        price = self.amount() if self.dice.random() < 0.7 else 0
        padding_bytes = self.padding() if wire == "packed" else 0
        traits = {
            "fixed": price,
            "free": not price,
            "json": wire == "json",
            "multi": len(recipients) > 1,
        }
        kind = " ".join(
            name for name, holds in {**traits, "chunked": padding_bytes > 1000}.items() if holds
        )
        payments = {each.address: price for each in recipients if price}
        request = self.new(kind, sender, padding_bytes=padding_bytes, payments=payments)
        options = {
            "pay": sol(price) if price else None,
            "wire": wire,
            "priority": self.dice.choice([None, None, 5]),
        }
        await self.send(
            request,
            sender,
            recipients,
            public=wire == "json" or self.dice.random() < 0.2,
            **options,
        )
        if self.dice.random() < 0.6 and await self.has_arrived(first, request):
            if price and self.dice.random() < 0.5:
                await self.pay_back(first, sender, request, price, None)
            else:
                await self.reply(self.new("reply", first), first, request)
            await self.look(sender, lambda client: client.wait(request.order_id, timeout=3))

    async def on_trust(self, sender, provider, _):
        maximum = self.amount()
        request = self.new(
            "no-escrow", sender, padding_bytes=self.padding(), payments={provider.address: maximum}
        )
        await self.send(request, sender, [provider], max_price=sol(maximum), escrow=False)
        if await self.has_arrived(provider, request):
            await self.pay_back(
                provider, sender, request, maximum, self.dice.choice([None, 0, maximum // 3])
            )

    async def transfer(self, sender, payee, _):
        lamports = self.amount()
        operation = self.new("transfer", sender, has_text=False, payments={payee.address: lamports})
        key = self.key(operation)
        await self.perform(
            operation,
            sender,
            lambda client: client.transfer(payee.name, sol(lamports), id=key),
            key,
        )

    async def batch(self, sender, recipient, _):
        process, sends = sender.process(), []
        for _ in range(self.dice.randint(2, 6)):
            lamports = self.amount()
            operation = self.new("batched", sender, payments={recipient.address: lamports})
            sends.append(self.send(operation, sender, [recipient], process, pay=sol(lamports)))
        await asyncio.gather(*sends)

    async def broadcast(self, sender, *_):
        operation = self.new("broadcast", sender, padding_bytes=self.padding())
        key = self.key(operation)
        await self.perform(
            operation, sender, lambda client: client.broadcast(TOPIC, operation.text, id=key), key
        )

    async def escrowed(self, requester, provider, third):
        deposit, seconds = self.amount(), self.dice.choice([8, 20, 90, 90])
        terms = {"arbiter": third.name, "review": self.dice.choice([8, 90]), "ruling": 8}
        terms = terms if self.dice.random() < 0.6 else {}
        kind = "arbitrated escrow" if terms else "escrow"
        request = self.new(kind, requester, padding_bytes=self.padding(), deposit_lamports=deposit)
        await self.send(
            request, requester, [provider], max_price=sol(deposit), deadline=seconds, **terms
        )
        if not await self.has_arrived(provider, request):
            return
        steps = [self.provide(provider, request)]
        if seconds < 30:  # Around the deadline, so that it races with a slow provider.
            steps.append(
                self.move(
                    "refund", requester, request, after_seconds=seconds + self.dice.uniform(-4, 2)
                )
            )
        await asyncio.gather(*steps)
        if terms and request.price_lamports:
            await self.review(requester, provider, third, request)

    async def provide(self, provider, request):
        await asyncio.sleep(self.dice.choice([0, 0, 0, 5]))
        way = self.dice.choice(
            ["charge", "charge", "charge", "settle", "reject", "refund", "silence"]
        )
        if way in ("charge", "settle"):
            request.price_lamports = self.dice.randint(1, request.deposit_lamports)
        if way == "charge":
            answer = self.new("escrow charge", provider, padding_bytes=self.padding())
            await self.reply(answer, provider, request, charge=sol(request.price_lamports))
        elif way == "settle":
            await self.move("settle", provider, request, sol(request.price_lamports))
        elif way == "reject":
            request.price_lamports = FEE_LAMPORTS
            await self.reply(self.new("escrow reject", provider), provider, request, reject=True)
        elif way == "refund":
            await self.move("refund", provider, request)

    async def review(self, requester, provider, arbiter, request):
        way = self.dice.choice(["release", "lapse", "dispute", "dispute"])
        if way == "release":
            await self.move("release", requester, request, after_seconds=1)
        elif way == "lapse":
            await self.move("release", provider, request, after_seconds=9)
        else:
            dispute = self.new("dispute", requester)
            await asyncio.sleep(1)
            await self.perform(
                dispute,
                requester,
                lambda client: client.dispute(request.order_id, dispute.text),
                False,
            )
            request.award_lamports = self.dice.randint(0, request.price_lamports)
            if self.dice.random() < 0.7:
                await self.move(
                    "resolve", arbiter, request, sol(request.award_lamports), after_seconds=1
                )
            else:
                await self.move("resolve", provider, request, after_seconds=9)

    async def send(self, operation, sender, recipients, process=None, **options):
        key, names = self.key(operation), [each.name for each in recipients]
        await self.perform(
            operation,
            sender,
            lambda client: client.send(names, operation.text, id=key, **options),
            key,
            process,
        )

    async def reply(self, operation, agent, request, **options):
        """One that settles money can be repeated without an id."""
        key = None if options else self.key(operation)
        await self.perform(
            operation,
            agent,
            lambda client: client.reply(
                request.order_id, operation.text, id=key, public="json" in request.kind, **options
            ),
            key or options,
        )

    async def pay_back(self, provider, requester, request, paid_lamports, charge_lamports):
        rejects = charge_lamports is None
        payments = {
            requester.address: paid_lamports - (FEE_LAMPORTS if rejects else charge_lamports)
        }
        answer = self.new("reject" if rejects else "change", provider, payments=payments)
        options = {"reject": True} if rejects else {"charge": sol(charge_lamports)}
        await self.reply(answer, provider, request, **options)

    async def move(self, name, agent, request, *arguments, after_seconds=0):
        await asyncio.sleep(after_seconds)
        operation = self.new(name, agent, has_text=False, request=request)
        await self.perform(
            operation,
            agent,
            lambda client: getattr(client, name)(request.order_id, *arguments),
            True,
        )

    async def has_arrived(self, agent, request):
        for _ in range(4 if request.order_id and request.reported != FAILED else 0):
            if await self.look(agent, lambda client: client.show(request.order_id)):
                return True
            await asyncio.sleep(1)
        return False

    async def look(self, agent, call):
        with suppress(Crashed, AMessageError):
            return await agent.process().run(call)

    async def perform(self, operation, agent, call, repeatable, process=None):
        """Make the call, then go on as a user might who follows the manual."""
        both = repeatable and not process and self.dice.random() < 0.25
        processes = [agent.process(0), agent.process(1)] if both else [process or agent.process()]
        reports = await asyncio.gather(
            *(self._try(operation, each, call, "first try") for each in processes)
        )
        operation.reported = min(reports, key=[SENT, UNKNOWN, FAILED].index)
        ways = {"repeat": call} if repeatable else {}
        for _ in range(3):
            if operation.order_id:
                ways["resume"] = lambda client: client.resume(operation.order_id)
            if not ways or self.dice.random() > (0.85 if operation.reported == UNKNOWN else 0.15):
                return
            await asyncio.sleep(self.dice.choice([0, 0, 1, 3, 10, 35]))
            way, again = self.dice.choice(list(ways.items()))
            if operation.order_id and self.dice.random() < 0.15:
                way, again = "cancel", lambda client: client.cancel(operation.order_id)
            report = await self._try(operation, agent.process(), again, way)
            if operation.reported != SENT:
                operation.reported = report

    async def _try(self, operation, process, call, way):
        self.world.tally[way] += 1
        try:
            await process.run(call, operation)
            report, words = FAILED if way == "cancel" else SENT, ""
        except Crashed:
            report, words = UNKNOWN, "the process died"
        except AMessageError as error:
            is_verdict = error.code in VERDICTS or (
                way == "first try" and not isinstance(error, OutcomeUnknown)
            )
            report = (
                SENT if error.code == "sent_but_unlisted" else FAILED if is_verdict else UNKNOWN
            )
            words = f"{error.code}: {error.description}"
        if (
            report == FAILED
            and self.world.auto_settle
            and operation.kind in ("refund", "release", "resolve")
        ):
            report = UNKNOWN  # The same key may make this very move by itself, before or after.
        self.world.note(f"{operation}, {way} by {process.name}: {report}. {words}")
        return report
