"""The provider's runtime needs a carrier and a journal, and no chain."""

import asyncio
from contextlib import closing

from amessage import Agent, Deal, Message, Result
from amessage.engine.supervisor import alongside
from amessage.protocol.deals import Facts, SellerReply, standing
from amessage.provider.admission import Policy
from amessage.provider.carrier import Incoming
from amessage.provider.handlers import Handlers
from amessage.provider.progress import UpdateOutcome
from amessage.provider.runtime import Runtime
from amessage.store.journal import Journal
from amessage.store.journal.jobs import Jobs


class InMemory:
    """Hands requests over in a queue. Its buyers pay on trust, out of nothing."""

    fee_lamports = 0

    def __init__(self):
        self._queue, self._asked, self._facts, self._answers, self.updates = (
            asyncio.Queue(),
            {},
            {},
            {},
            [],
        )

    async def buy(self, action, parameters, paid):
        """Gives the decision and the closed deal."""
        name = f"request-{len(self._asked)}"
        self._asked[name], self._facts[name] = (
            {"action": action, "parameters": parameters},
            Facts(paid, dynamic=True),
        )
        self._answers[name] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait(name)
        return await self._answers[name], self.request(name).deal

    def request(self, request_id):
        figures = standing(self._facts[request_id])._asdict()
        del figures["settled_at"]
        content = self._asked[request_id]
        deal = Deal(request_id, "buyer", "seller", content["action"], asset="SOL", **figures)
        return Message(
            request_id,
            0,
            "buyer",
            ["seller"],
            {"messageType": "request", "content": content},
            deals=[deal],
        )

    async def arrivals(self):
        while True:
            yield [Incoming(self.request(await self._queue.get()))]

    def quote_taken_up(self, request):
        return None

    async def clock(self):
        return 0

    async def finish_by(self, request):
        return None

    async def is_worth_starting(self, request):
        return request.deal.awaits_seller

    def is_cancelled(self, request):
        return False

    def hirer(self, request):
        return None

    async def update(self, request, batch, most_lamports):
        self.updates += [note.text for note in batch.notes]
        return UpdateOutcome(True, 0)

    async def answer(self, request, decision):
        charge = decision.charge_lamports or 0
        reply = SellerReply(decision.type, request.deal.unsettled - charge, charge)
        self._facts[request.id] = self._facts[request.id]._replace(replies=[reply])
        self._answers[request.id].set_result(decision)


async def test_a_job_is_sold_with_no_chain(tmp_path):
    agent, carrier = Agent(), InMemory()

    @agent.service("UPPER", max_price="0.01")
    async def upper(job, text: str):
        await job.update("Working.")
        return Result(text.upper(), charge="0.004")

    with closing(Journal(tmp_path, "no cluster")) as journal:
        runtime = Runtime(
            carrier, Policy(agent.services), Jobs(journal, "seller"), Handlers(), 1, print
        )
        async with alongside(runtime.run()):
            answer, sold = await carrier.buy("UPPER", {"text": "hello"}, paid=10**7)
            refusal, declined = await carrier.buy("UPPER", {"text": "hello"}, paid=10**6)
    assert (answer.result, carrier.updates) == ("HELLO", ["Working."])
    assert (sold.state, sold.charged, sold.returned) == ("answered", 4 * 10**6, 6 * 10**6)
    assert (refusal.error[0], declined.state, declined.returned) == ("underpaid", "declined", 10**6)
