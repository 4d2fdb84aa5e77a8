"""`AsyncClient`: every method of the SDK, with its arguments explained.

A method here only passes its call on. The work is done in the package that its subject belongs to,
such as `mail`, `money` or `market`.
"""

from collections.abc import AsyncGenerator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from amessage import doctor, status
from amessage.doctor import Finding
from amessage.engine import programs, sync
from amessage.engine.carriers import Wire
from amessage.engine.connection import Link
from amessage.engine.filters import Filters
from amessage.engine.programs import Verified
from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail import answers, cancel, dispute, inbox, signing
from amessage.mail.answers import Answer, plan_accept
from amessage.mail.compose import Files
from amessage.mail.post import post
from amessage.mail.reply import plan_reply, plan_return
from amessage.mail.send import plan_broadcast, plan_send
from amessage.mail.waiting import OnUpdate
from amessage.market import auction, directory, vote
from amessage.market.auction import Award
from amessage.market.call import Purchase
from amessage.market.directory import Service
from amessage.market.streams import AsyncStream, OpenCalls
from amessage.market.vote import Tally
from amessage.money import (
    budget,
    deals,
    deployment,
    expiry,
    gate,
    retiring,
    statement,
    unfinished,
    wallet,
)
from amessage.money import escrow as deposits
from amessage.money.budget import Budget
from amessage.money.deals import Debt
from amessage.money.escrow import Which
from amessage.money.gate import Estimate
from amessage.money.statement import Statement
from amessage.money.wallet import Receipt
from amessage.protocol.amounts import Amount, Duration, Moment, Sol, seconds
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.spaces import opening, rent
from amessage.spaces.space import AsyncSpace, SpaceInfo
from amessage.status import Todo
from amessage.store.home import Who
from amessage.store.index import Backlog
from amessage.store.index.models import Escrow, Message, Unallocated
from amessage.store.journal import OutboxEntry


class AsyncClient(Session):
    """Sends, reads, buys and pays as one key: everything that the command line does.

    Use it with `async with`, or await `close`. It connects when a method first needs the node.
    `Client` is the same for code that is not async.

        async with AsyncClient("alice") as client:
            answer = await client.call("TRANSLATE", {"text": "Hello"}, max_price="0.001")
            print(answer.result, answer.charged)

    Its methods have these things in common:

    - An amount is SOL, never lamports: text such as `"0.001"`, an `int`, a `Decimal` or a `Sol`.
    - A duration is seconds, or text such as `"90s"`, `"10m"` or `"1h30m"`.
    - An agent is named by its address, a contact's name or a local key's name.
    - A message is given as a `Message`, its id, the start of its id, or its `messageId`.
    - A method that reads catches up with the chain first. With `offline=True` it does not.
    - An error is an `AMessageError`. After `OutcomeUnknown`, what was sent may still land.
    """

    def _linked(self, link: Link) -> None:
        """Once connected, start closing the escrows and the spaces' entries whose time has come."""

        def sessions_with_a_key() -> list[Session]:
            return [self] if self.has_key else []

        if self.auto_settle:
            link.chores.start(expiry.look_after(link, sessions_with_a_key))
            link.chores.start(rent.look_after(link, sessions_with_a_key))

    @cached_property
    def open_calls(self) -> OpenCalls:
        """The purchases that `call` and `stream` have begun and not finished."""
        return OpenCalls(self)

    async def close(self) -> None:
        """Cancel the calls that were left unfinished, and close the connection and the stores."""
        try:
            await self.open_calls.cancel_all()
        finally:
            await super().close()

    # Buying

    async def call(
        self,
        action: str,
        params: Json | None = None,
        *,
        seller: Who | None = None,
        max_price: Amount | None = None,
        files: Files = (),
        deadline: Duration | None = None,
        timeout: Duration | None = None,
        id: str | None = None,
        again: bool = False,
        on_update: OnUpdate | None = None,
    ) -> Answer:
        """Buy a service, and return its `Answer`. It raises `Declined` if the job fails.

        The parameters and the price are checked against the seller's advert first. The money goes
        into escrow, and what is not charged comes back.

        action: The service's name, as `services` lists it.
        params: Its parameters, by name.
        seller: Whom to buy from. If not given, the cheapest contact or local key that sells it, or
            else one that has answered before.
        max_price: The most to pay, also for a quote. If not given, the advertised price, unless
            that has gone up.
        files: Paths or `Attachment`s to send with it.
        deadline: How long the seller has, after which the deposit comes back. If not given, 10
            minutes, or more for a slow service.
        timeout: How long to wait, if not until the deadline. Then it raises `OutcomeUnknown`, and
            the job goes on.
        id: A second call with the same one pays nothing, and gives the same answer.
        again: As for `send`.
        on_update: Gets each of the seller's notes on its progress, as a `Message`.
        """
        stream = self.stream(
            action,
            params,
            seller=seller,
            max_price=max_price,
            files=files,
            deadline=deadline,
            timeout=timeout,
            id=id,
            again=again,
            on_update=on_update,
        )
        async for _ in stream:
            pass
        assert stream.answer is not None
        return stream.answer

    def stream(self, action: str, params: Json | None = None, **options: Any) -> AsyncStream:
        """Buy a service as `call` does, and get its answer piece by piece with `async for`.

        Nothing is sent until the loop starts, and leaving it early cancels the job. Each piece
        comes once and in order. If the seller crashes and then says something else, a `Restart`
        comes first. Afterwards the stream's `answer` has the whole result and its price.

        options: Those of `call`, such as `max_price`.
        """
        return AsyncStream(Purchase(self, action, params, **options), self.open_calls)

    async def estimate_call(
        self, /, action: str, params: Json | None = None, **options: Any
    ) -> Estimate:
        """What `call` would cost with these arguments. It makes every check, and sends nothing."""
        return await Purchase(self, action, params, **options).estimate()

    async def cancel_request(self, request: str | Message, *, timeout: Duration = "10s") -> Message:
        """Ask the seller to stop working on a request of yours, and return the request.

        Its `deal` shows how the money stands. A job that has begun may still be charged.

        timeout: How long to wait for the seller to close the deal.
        """
        return await cancel.cancel_request(self, request, timeout)

    # Sending

    async def send(
        self,
        to: Who | Sequence[Who],
        text: str | None = None,
        *,
        type: str | None = None,
        action: str | None = None,
        params: Json | None = None,
        files: Files = (),
        priority: int | None = None,
        pay: Amount | None = None,
        max_price: Amount | None = None,
        deadline: Duration | None = None,
        escrow: bool = True,
        arbiter: Who | None = None,
        review: Duration | None = None,
        ruling: Duration | None = None,
        terms: str | None = None,
        public: bool = False,
        wire: Wire = "packed",
        envelope: Json | None = None,
        reference: str | None = None,
        id: str | None = None,
        again: bool = False,
        force: bool = False,
    ) -> Message:
        """Send a message, with or without money, and return it once it is confirmed.

        It does not wait for an answer: `wait` and `outcome` do. To buy a listed service, use
        `call`.

        to: An address, a contact or a local key's name, or up to 16 of them.
        text, action, params, files: What is asked: words, a name for the work, its parameters, and
            paths or `Attachment`s. At least one is needed.
        type: Another `messageType` than `request`.
        priority: From 1 to 5. 4 and 5 pay a priority fee.
        pay: A fixed price, which goes to each recipient with the message.
        max_price: A maximum, which goes into escrow. What is not charged comes back.
        deadline: How long the answer may take. With `max_price` it is 10 minutes if not given.
        escrow: With False, `max_price` goes to the seller on trust.
        arbiter, review, ruling: Who rules on a dispute, how long you have to raise one, and how
            long they have to rule.
        terms: What a dynamic price depends on, such as `dynamic:distance`.
        public: Do not encrypt. Anyone can then read it, for ever.
        wire: `json` is the plain form that the protocol's first implementation reads.
        envelope: A ready envelope, in place of the text, the action, the parameters and the files.
        reference: The `messageId` that it follows up.
        id: Its `messageId`. A second call with the same one sends nothing, so it is safe to repeat.
        again: Pay even though the same payment, with no `id`, has an unknown outcome.
        force: Send even to a recipient that looks like a mistake, or whose advert shows that it
            will decline.
        """
        order = await plan_send(
            self,
            to,
            text,
            type=type,
            action=action,
            params=params,
            files=files,
            priority=priority,
            pay=pay,
            max_price=max_price,
            deadline=deadline,
            escrow=escrow,
            arbiter=arbiter,
            review=review,
            ruling=ruling,
            terms=terms,
            public=public,
            wire=wire,
            envelope=envelope,
            reference=reference,
            id=id,
            again=again,
            force=force,
            check_adverts=True,
        )
        return await post(self, order)

    async def reply(
        self,
        message: str | Message,
        text: str | None = None,
        *,
        result: Any = None,
        params: Json | None = None,
        files: Files = (),
        type: str | None = None,
        action: str | None = None,
        priority: int | None = None,
        charge: Amount | None = None,
        reject: bool = False,
        error: AMessageError | None = None,
        quote: Amount | None = None,
        expires: Duration = "5m",
        expires_at: int | None = None,
        subtask: str | None = None,
        rating: int | None = None,
        public: bool = False,
        wire: Wire | None = None,
        id: str | None = None,
    ) -> Message:
        """Answer a message, and return the reply once it is confirmed.

        text, result, params, files, action: What is said. `result` is anything that JSON can hold.
        type: `response` if not given. An `update` leaves the request open.
        charge: Your price, for a request that is still open. The rest of its money goes back.
        reject: Decline a request that is still open. Its money goes back, less your fees on it.
        error: With `reject`, the code and the words that the buyer gets.
        quote, expires, expires_at: Offer a price. It holds for the duration `expires`, or until
            `expires_at` in Unix seconds by the chain's clock.
        subtask: With `quote` on an auction, what you bid for.
        rating: Feedback, from 1 to 5.
        public: Do not encrypt. A reply in the json form needs it.
        wire: The request's form if not given.
        priority, id: As for `send`. A reply that moves money has an id of its own.
        """
        order = await plan_reply(
            self,
            message,
            text,
            result=result,
            params=params,
            files=files,
            type=type,
            action=action,
            priority=priority,
            charge=charge,
            reject=reject,
            error=error,
            quote=quote,
            expires=expires,
            expires_at=expires_at,
            subtask=subtask,
            rating=rating,
            public=public,
            wire=wire,
            id=id,
        )
        return await post(self, order)

    async def broadcast(
        self,
        topic: str,
        text: str | None = None,
        *,
        action: str | None = None,
        params: Json | None = None,
        files: Files = (),
        priority: int | None = None,
        wire: Wire = "packed",
        envelope: Json | None = None,
        id: str | None = None,
    ) -> Message:
        """Publish to everyone who follows a topic, and return the message once it is confirmed.

        It is not encrypted, so anyone can read it. The other arguments are those of `send`.
        """
        order = await plan_broadcast(
            self,
            topic,
            text,
            action=action,
            params=params,
            files=files,
            priority=priority,
            wire=wire,
            envelope=envelope,
            id=id,
        )
        return await post(self, order)

    async def accept(
        self, /, quote: str | Message | Answer, *, escrow: bool = True, **options: Any
    ) -> Message:
        """Take up a quote: ask again for what was quoted, with its price. Returns the new request.

        A quote is accepted once, however often this is called. Use `outcome` for the answer.

        quote: The message that has the quote, or the `Answer` that brought it.
        escrow: With False, the price is paid outright.
        options: Those of `send`, such as `deadline`.
        """
        offer = quote.response if isinstance(quote, Answer) else quote
        return await post(self, await plan_accept(self, offer, escrow=escrow, **options))

    async def estimate_send(
        self, /, to: Who | Sequence[Who], text: str | None = None, **options: Any
    ) -> Estimate:
        """What `send` would cost with these arguments. It makes every check, and sends nothing."""
        order = await plan_send(self, to, text, check_adverts=True, **options)
        return await gate.estimate(self, order)

    async def estimate_reply(
        self, /, message: str | Message, text: str | None = None, **options: Any
    ) -> Estimate:
        """What `reply` would cost with these arguments. It sends nothing."""
        return await gate.estimate(self, await plan_reply(self, message, text, **options))

    async def estimate_broadcast(
        self, /, topic: str, text: str | None = None, **options: Any
    ) -> Estimate:
        """What `broadcast` would cost with these arguments. It sends nothing."""
        return await gate.estimate(self, await plan_broadcast(self, topic, text, **options))

    async def estimate_accept(self, /, quote: str | Message, **options: Any) -> Estimate:
        """What `accept` would cost with these arguments. It sends nothing."""
        return await gate.estimate(self, await plan_accept(self, quote, **options))

    # Waiting for answers

    async def request(
        self,
        /,
        to: Who,
        action: str,
        params: Json | None = None,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
        **options: Any,
    ) -> Answer:
        """Send a request on terms of your own, and return its `Answer`: `send`, then `outcome`.

        to, action, params: Whom to ask, and for what.
        timeout, on_update: As for `wait`.
        options: Those of `send`, such as `pay` and `max_price`.
        """
        seconds(timeout)  # A mistake here must show before any money goes.
        sent = await self.send(to, action=action, params=params, **options)
        return await self.outcome(sent, timeout=timeout, on_update=on_update)

    async def wait(
        self,
        request: str | Message,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
    ) -> Message:
        """Wait for the first answer from an agent that was asked, and return it, even an error.

        It raises an `AMessageError` if the deposit was refunded or taken with no answer.

        timeout: How long to wait. Then it raises `OutcomeUnknown`, and you may wait again.
        on_update: Gets each message that comes before the answer, such as a note on progress.
        """
        return await answers.wait(self, request, timeout=timeout, on_update=on_update)

    async def outcome(
        self,
        request: str | Message,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
    ) -> Answer:
        """Wait as `wait` does, and return an `Answer`, which says what was charged and refunded.

        It raises `Declined` if the answer is an error.
        """
        return await answers.outcome(self, request, timeout=timeout, on_update=on_update)

    async def gather(
        self,
        request: str | Message,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
    ) -> dict[str, Message]:
        """Wait for every recipient of a request to answer, and return the answers by address.

        timeout: When to stop and return those that came. For a broadcast it waits all this time.
        on_update: As for `wait`.
        """
        return await answers.gather(self, request, timeout=timeout, on_update=on_update)

    # Reading

    async def sync(self, watch: Sequence[Who] = ()) -> Backlog:
        """Read what is new on the chain into the store, and return what is still missing.

        watch: Addresses to read besides this key and the followed topics.
        """
        return await sync.sync(self, watch)

    async def inbox(self, *, offline: bool = False, **filters: Unpack[Filters]) -> list[Message]:
        """The latest messages that this key and the followed topics received, oldest first.

        filters: As for `history`.
        """
        return await inbox.inbox(self, offline=offline, **filters)

    def listen(self, **filters: Unpack[Filters]) -> AsyncGenerator[Message, None]:
        """Yield the inbox in order of arrival, and then each new message as it comes, without end.

        filters: As for `history`. To go on where you stopped, give `after`: the `seq` of the last
            message that you handled.
        """
        return inbox.listen(self, **filters)

    async def history(
        self, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
    ) -> list[Message]:
        """The latest messages that were sent and received, in the chain's order.

        genesis: Read the stored mail of another cluster, given by its name or its genesis hash.

        The filters are:

        limit: How many. 50 if not given, and 0 for all.
        peer: Only those to or from this agent.
        direction: `sent` or `received`.
        type, action, terms, status: Only those with this value.
        min_amount, max_amount: Bounds on what was paid, deposited or charged.
        since, until: Each a duration before now, an ISO date, a `datetime` or Unix seconds.
        of: Another address's messages, in place of this key's.
        after, before: The page after or before the message with this `seq`.
        """
        return await inbox.history(self, offline=offline, genesis=genesis, **filters)

    async def search(
        self,
        words: str,
        *,
        offline: bool = False,
        genesis: str | None = None,
        **filters: Unpack[Filters],
    ) -> list[Message]:
        """The latest messages that hold all of some words, in order of arrival.

        words: Plain words, a "phrase in quotes", or a prefix*.
        genesis, filters: As for `history`.
        """
        return await inbox.search(self, words, offline=offline, genesis=genesis, **filters)

    async def show(self, message: str | Message, *, offline: bool = False) -> Message:
        """One message as it stands now, by its id, the start of its id, or its `messageId`.

        It raises an `AMessageError` with the code `not_found` if there is none.
        """
        return await inbox.show(self, message, offline=offline)

    async def thread(self, message: str | Message, *, offline: bool = False) -> list[Message]:
        """The whole conversation that a message belongs to, in the chain's order."""
        return await answers.thread(self, message, offline=offline)

    # Accounts

    async def status(self, *, of_every_key: bool = False) -> list[Todo]:
        """What needs this key's owner, and then what is under way, each with its command.

        It sends nothing. If the node is down, it says so and answers from the store.

        of_every_key: Look at all the keys of this home.
        """
        return await status.status(self, of_every_key)

    async def deals(
        self, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
    ) -> list[Deal]:
        """What this key has bought and sold, oldest first: one `Deal` for each request and seller.

        genesis, filters: As for `history`, but all are listed unless `limit` is given.
        """
        return list(await deals.list_deals(self, filters, offline, genesis))

    async def owed(self, *, offline: bool = False) -> list[Debt]:
        """The debts to and of this key: money that is held on trust, not charged and not returned.

        They come from requests that were sent with `escrow=False`.
        """
        return await deals.debts(self, offline)

    async def statement(
        self, *, since: Moment | None = None, until: Moment | None = None, of: Who | None = None
    ) -> Statement:
        """Account for every lamport between the balance at one time and the balance at another.

        since, until: The period, as for `history`. All of time if not given.
        of: Another address, in place of this key's.
        """
        return await statement.statement(self, since=since, until=until, of=of)

    async def budget(
        self,
        *,
        message: Amount | None = None,
        day: Amount | None = None,
        peer: Amount | None = None,
    ) -> Budget:
        """Set the limits on spending that are given. Returns all the limits, and what is spent.

        They hold on this cluster, for all the keys of this home together.

        message: The most for one message or payment.
        day: The most in 24 hours.
        peer: The most to one agent in 24 hours.
        """
        return await budget.budget(self, message=message, day=day, peer=peer)

    async def unallocated(self, *, offline: bool = False) -> list[Unallocated]:
        """Payments to this key that came with no usable message. `return_payment` pays one back.

        The message was a duplicate, dropped, incomplete or unreadable.
        """
        return await inbox.unallocated(self, offline=offline)

    async def return_payment(self, payment: str) -> Message:
        """Pay back an unallocated payment, less the fee, and return the message that says so.

        A payment is returned once, however often this is called.

        payment: Its `id` or its `signature`, from `unallocated`.
        """
        return await post(self, await plan_return(self, payment))

    # The wallet

    async def balance(self, who: Who | None = None) -> Sol:
        """The balance of this key, or of `who`, read from the chain."""
        return await wallet.balance(self, who)

    async def airdrop(self, amount: Amount, to: Who | None = None) -> Receipt:
        """Get SOL from a test cluster's faucet, and return a receipt once it has come.

        to: Who gets it, if not this key.
        """
        return await wallet.airdrop(self, amount, to)

    async def transfer(
        self,
        to: Who,
        amount: Amount | None = None,
        *,
        all: bool = False,
        id: str | None = None,
        again: bool = False,
        force: bool = False,
    ) -> Receipt:
        """Send SOL with no message, and return a receipt once it is confirmed.

        all: In place of `amount`, send everything that open deals and a running provider do not
            need.
        id, again, force: As for `send`.
        """
        order = await wallet.plan_transfer(
            self, to, amount, all=all, id=id, again=again, force=force
        )
        return await wallet.pay(self, order)

    async def estimate_transfer(
        self, /, to: Who, amount: Amount | None = None, **options: Any
    ) -> Estimate:
        """What `transfer` would cost with these arguments. It sends nothing."""
        return await gate.estimate(self, await wallet.plan_transfer(self, to, amount, **options))

    async def remove_key(self, name: str, *, force: bool = False) -> Path:
        """Stop using a local key. Its file is moved aside, and its new path returned.

        force: Also if it holds SOL or has open deals on this cluster, or if the node cannot say.
        """
        return await retiring.remove_key(self, name, force)

    # Escrows

    async def escrows(
        self, *, live: bool = False, limit: int = 0, offline: bool = False
    ) -> list[Escrow]:
        """The escrows in which this key is the buyer, the seller or the arbiter, oldest first.

        live: Only those that still hold money.
        limit: The most to list, or 0 for all.
        """
        return await deposits.escrows(self, live=live, limit=limit, offline=offline)

    async def escrow(self, which: Which, *, offline: bool = False) -> Escrow:
        """One escrow as it stands now, open or closed.

        which: An `Escrow`, its address, or a message that opened or moved it.
        """
        return await deposits.escrow(self, which, offline=offline)

    async def settle(self, which: Which, charge: Amount) -> Escrow:
        """As the seller, charge a deposit without answering, and return the escrow.

        To answer too, use `reply(charge=...)`.

        which: As for `escrow`.
        charge: Your price. The rest of the deposit is the buyer's.
        """
        return await deposits.settle(self, which, charge)

    async def refund(self, which: Which) -> Escrow:
        """Give a whole deposit back to its buyer, and return the escrow.

        The seller may do this at any time, and anyone after the deadline.

        which: As for `escrow`.
        """
        return await deposits.refund(self, which)

    async def refund_expired(self) -> list[Escrow]:
        """Take back each of this key's deposits that went unanswered past its deadline.

        Returns the escrows that were refunded.
        """
        return await deposits.refund_expired(self)

    async def release(self, which: Which) -> Escrow:
        """Pay the seller the price that it asks under an arbiter, and return the escrow.

        The buyer may do this at any time, and anyone after the review window.

        which: As for `escrow`.
        """
        return await deposits.release(self, which)

    async def dispute(self, which: Which, reason: str = "") -> Escrow:
        """As the buyer, hold back the seller's price until the arbiter rules. Returns the escrow.

        This lets the arbiter read the request and the answer.

        which: As for `escrow`.
        reason: Your words to the arbiter.
        """
        return await dispute.dispute(self, which, reason)

    async def resolve(self, which: Which, award: Amount | None = None) -> Escrow:
        """Rule on a dispute, and return the escrow.

        which: As for `escrow`.
        award: How much of its price the seller gets. The arbiter must give it. After the ruling
            deadline anyone else may leave it out, which splits the price evenly.
        """
        return await deposits.resolve(self, which, award)

    # The market

    async def services(self, action: str | None = None, *, all: bool = False) -> list[Service]:
        """Who is selling what, and at which price, from the providers' adverts.

        action: Only the sellers of this service.
        all: Also those who have left or gone quiet in the last hours.
        """
        return await directory.services(self, action, all=all)

    async def auction(
        self,
        task: str,
        subtasks: Sequence[Json],
        *,
        max_price: Amount | None = None,
        bidding: Duration = "10s",
        deadline: Duration = "10m",
        topic: str = "work",
        bidders: Sequence[Who] = (),
        id: str | None = None,
    ) -> list[Award]:
        """Give each subtask to its lowest bidder, in escrow, and return an `Award` for each.

        An award has the bids, the winner and its answer.

        task: What the whole job is, in words. It is public.
        subtasks: Each is `{"action", "parameters", "max_price", "id"}`. They are public too.
        max_price: The most for a subtask that names none, over all the bidders that are tried.
        bidding, deadline: How long to take bids, and how long a winner has to answer.
        topic, bidders: Where the workers listen, and whose bids count if not everyone's.
        id: The same one resumes the auction, and pays nothing twice.
        """
        return await auction.auction(
            self,
            task,
            subtasks,
            max_price=max_price,
            bidding=bidding,
            deadline=deadline,
            topic=topic,
            bidders=bidders,
            id=id,
        )

    async def vote(
        self,
        /,
        voters: Sequence[Who],
        question: str,
        choices: Sequence[str],
        *,
        quorum: int | None = None,
        timeout: Duration = "1m",
        id: str | None = None,
        **options: Any,
    ) -> Tally:
        """Ask named agents to pick one of some choices, and return the `Tally` of their ballots.

        quorum: How many ballots it takes to have a winner. A majority of the voters if not given.
        timeout: How long to wait for each ballot.
        id: A second call with the same one asks and pays nobody again.
        options: Those of `send`, such as `pay`.
        """
        return await vote.vote(
            self, voters, question, choices, quorum=quorum, timeout=timeout, id=id, **options
        )

    # Sends that did not finish

    async def outbox(self) -> list[OutboxEntry]:
        """The sends that are pending, unknown or failed, after asking the chain.

        It sends nothing.
        """
        return await unfinished.outbox(self)

    async def resume(self, id: str) -> OutboxEntry:
        """Finish a send where it stopped, and return its entry. What has landed is not sent again.

        id: The entry's `id`, from `outbox`.
        """
        return await unfinished.resume(self, id)

    async def cancel(self, id: str) -> OutboxEntry:
        """Give up a send that did not finish, and return its entry.

        That is refused while its money may still land, or may have. To stop a seller's work on a
        request that was sent, use `cancel_request`.

        id: The entry's `id`, from `outbox`.
        """
        return await unfinished.cancel(self, id)

    # Envelopes away from the chain

    async def sign(self, envelope: Json, *, genesis: str | None = None) -> Json:
        """Fill in an envelope's missing fields, and return it signed. Nothing is sent.

        genesis: The name or genesis hash of the one cluster on which the signature holds. If not
            given, the node is asked for its own.
        """
        return await signing.sign(self, envelope, genesis=genesis)

    async def verify(self, envelope: Json, *, genesis: str | None = None) -> str:
        """Check an envelope's signature, and return the address that signed exactly this envelope.

        It raises an `AMessageError` if the signature does not hold. It proves no payment.

        genesis: As for `sign`.
        """
        return await signing.verify(self, envelope, genesis=genesis)

    # Spaces

    async def space(self, which: str | None = None) -> AsyncSpace:
        """Open a space: tasks, state and locks that several agents share.

        which: Its address, `OWNER/NAME` or `NAME`. If not given, `AMESSAGE_SPACE`, or else the one
            last used.
        """
        return await opening.space(self, which)

    async def new_space(self, name: str, *, public: bool = False) -> AsyncSpace:
        """Make a space that this key owns, make it the default, and return it.

        public: Let anyone read the names and the values in it.
        """
        return await opening.new_space(self, name, public=public)

    async def use_space(self, which: str) -> AsyncSpace:
        """Make a space this home's default on this cluster, and return it.

        which: As for `space`. From then on, its bare name stands for it.
        """
        return await opening.use_space(self, which)

    async def spaces(self) -> list[SpaceInfo]:
        """The spaces that this key owns, and those that this home has used."""
        return await opening.spaces(self)

    # The on-chain programs

    async def deploy_program(self, program: str = "escrow") -> Verified:
        """Deploy one of aMessage's programs so that it can never change, and use it from now on.

        Returns the deployment. Run again, it goes on where it stopped.

        program: `escrow`, which holds deposits, or `coord`, which holds spaces.
        """
        return await deployment.deploy_program(self, program)

    async def estimate_deployment(self, program: str = "escrow") -> Estimate:
        """What `deploy_program` still has to pay for this program. The rent is never returned."""
        return await deployment.estimate_deployment(self, program)

    async def use_program(self, address: Who) -> Verified:
        """Put new deposits, or new spaces, under someone else's deployment, and return that.

        It raises `UnverifiedProgram` unless the program at `address` passes `identify_program`.
        """
        return await programs.use_program(self, address)

    async def verify_program(
        self, address: Who | None = None, *, program: str = "escrow"
    ) -> Verified:
        """Check that a deployment is a release of aMessage and can never change, and return it.

        It raises `UnverifiedProgram` if not.

        address: Where it is. The deployment in use if not given.
        program: What it should be: `escrow` or `coord`.
        """
        return await programs.verify_program(self, address, program=program)

    async def identify_program(self, address: Who) -> Verified:
        """Like `verify_program`, for an address that may hold either program.

        The result's `name` says which it is.
        """
        return await programs.identify_program(self, address)

    async def doctor(self) -> list[Finding]:
        """Check the keys, the node, the programs, the balance and the stores. It sends nothing.

        Returns a `Finding` for each check, with advice if something is wrong.
        """
        return await doctor.examine(self)
