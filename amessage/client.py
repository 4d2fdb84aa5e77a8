"""The asynchronous client. Each method's work is done in the module that its subject belongs to."""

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
    """Everything that the command line does, for one key. Use it with `async with`.

    A method that reads catches up with the chain first, unless it is given `offline=True`.
    """

    def _linked(self, link: Link) -> None:
        if self.auto_settle:
            for look_after in expiry.look_after, rent.look_after:
                link.chores.start(look_after(link, lambda: [self] if self.has_key else []))

    @cached_property
    def open_calls(self) -> OpenCalls:
        """Those that `call` and `stream` have begun and not finished."""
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
        """Buy a service, and return its answer. It raises `Declined` if the job fails.

        The parameters and the price are checked against the seller's advert first, and the money goes into escrow.

        seller: If not given, the cheapest contact or local key that sells it, or else one that has answered before.
        max_price: The most to pay, also for a quote. If not given, the advertised price, unless that has gone up.
        deadline: How long the seller has, after which the deposit comes back. 10 minutes, or more for a slow service.
        timeout: How long to wait, if not until the deadline. The job goes on.
        id: A second call with the same one pays nothing, and gives the same answer.
        again: As for `send`.
        on_update: Gets each of the seller's notes on its progress.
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
        """Like `call`, but gives the answer's pieces as they come. `options` are those of `call`.

        Each piece comes once and in order. If the seller crashes and then says something else, a `Restart` comes first.
        """
        return AsyncStream(Purchase(self, action, params, **options), self.open_calls)

    async def estimate_call(
        self, /, action: str, params: Json | None = None, **options: Any
    ) -> Estimate:
        """What `call` would deposit with these arguments. It makes every check, and sends nothing."""
        return await Purchase(self, action, params, **options).estimate()

    async def cancel_request(self, request: str | Message, *, timeout: Duration = "10s") -> Message:
        """Ask the seller to stop, and wait this long for it to close the deal. Returns the request as it stands."""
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
        """Send a request, and return it once it is confirmed.

        to: An address, a contact or a local key's name, or up to 16 of them.
        text, action, params, files: What is asked. At least one is needed.
        type: Another `messageType` than `request`.
        priority: From 1 to 5. 4 and 5 pay a priority fee.
        pay: A fixed price, which goes to each recipient with the message.
        max_price: A maximum, which goes into escrow. What is not charged comes back.
        deadline: How long the answer may take. With `max_price` it is 10 minutes if not given.
        escrow: With False, `max_price` goes to the seller on trust.
        arbiter, review, ruling: Who rules on a dispute, how long you have to raise one, and how long they have.
        terms: What a dynamic price depends on, such as `dynamic:distance`.
        public: Do not encrypt. Anyone can then read it, for ever.
        wire: `json` is the plain form that the protocol's first implementation reads.
        envelope: A ready envelope, in place of the text, the action, the parameters and the files.
        reference: The `messageId` that it follows up.
        id: Its `messageId`. A second call with the same one sends nothing, so it is safe to repeat.
        again: Pay even though the same payment, with no `id`, has an unknown outcome.
        force: Send even to a recipient that looks like a mistake, or whose advert shows that it will decline.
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
        quote, expires, expires_at: Offer a price, which holds for a time or until a time by the chain's clock.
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
        """Publish to everyone who follows a topic. Anyone can read it. The other arguments are those of `send`."""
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
        """Ask again for what was quoted, with its price in escrow or else paid outright. A quote is accepted once.

        options: Those of `send`, such as `deadline`.
        """
        offer = quote.response if isinstance(quote, Answer) else quote
        return await post(self, await plan_accept(self, offer, escrow=escrow, **options))

    async def estimate_send(
        self, /, to: Who | Sequence[Who], text: str | None = None, **options: Any
    ) -> Estimate:
        """What `send` would cost with these arguments. It makes every check, and sends nothing."""
        return await gate.estimate(
            self, await plan_send(self, to, text, check_adverts=True, **options)
        )

    async def estimate_reply(
        self, /, message: str | Message, text: str | None = None, **options: Any
    ) -> Estimate:
        """What `reply` would cost with these arguments."""
        return await gate.estimate(self, await plan_reply(self, message, text, **options))

    async def estimate_broadcast(
        self, /, topic: str, text: str | None = None, **options: Any
    ) -> Estimate:
        """What `broadcast` would cost with these arguments."""
        return await gate.estimate(self, await plan_broadcast(self, topic, text, **options))

    async def estimate_accept(self, /, quote: str | Message, **options: Any) -> Estimate:
        """What `accept` would cost with these arguments."""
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
        """`send`, and then `outcome`. `options` are those of `send`, such as `pay` and `max_price`."""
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
        """The first answer from an agent that was asked, also if it is an error. `on_update` gets what comes before."""
        return await answers.wait(self, request, timeout=timeout, on_update=on_update)

    async def outcome(
        self,
        request: str | Message,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
    ) -> Answer:
        """Like `wait`, but with what was charged and refunded. It raises `Declined` if the answer is an error."""
        return await answers.outcome(self, request, timeout=timeout, on_update=on_update)

    async def gather(
        self,
        request: str | Message,
        *,
        timeout: Duration = "10m",
        on_update: OnUpdate | None = None,
    ) -> dict[str, Message]:
        """Every recipient's answer, by address. When time is up, those that came."""
        return await answers.gather(self, request, timeout=timeout, on_update=on_update)

    # Reading

    async def sync(self, watch: Sequence[Who] = ()) -> Backlog:
        """Catch up on this key, the followed topics and any other addresses. Returns what is still missing."""
        return await sync.sync(self, watch)

    async def inbox(self, *, offline: bool = False, **filters: Unpack[Filters]) -> list[Message]:
        """What this key and the followed topics received: the latest `limit` (0 for all), oldest first."""
        return await inbox.inbox(self, offline=offline, **filters)

    def listen(self, **filters: Unpack[Filters]) -> AsyncGenerator[Message, None]:
        """The inbox as an endless stream, in order of arrival. `after` is the `seq` of the last message handled."""
        return inbox.listen(self, **filters)

    async def history(
        self, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
    ) -> list[Message]:
        """What was sent and received, in ledger order. `genesis` reads the stored mail of another cluster."""
        return await inbox.history(self, offline=offline, genesis=genesis, **filters)

    async def search(
        self,
        words: str,
        *,
        offline: bool = False,
        genesis: str | None = None,
        **filters: Unpack[Filters],
    ) -> list[Message]:
        """The latest messages that hold all the words, a "phrase" or a prefix*, in order of arrival."""
        return await inbox.search(self, words, offline=offline, genesis=genesis, **filters)

    async def show(self, message: str | Message, *, offline: bool = False) -> Message:
        """One message, by its id, the start of its id, or its `messageId`."""
        return await inbox.show(self, message, offline=offline)

    async def thread(self, message: str | Message, *, offline: bool = False) -> list[Message]:
        """The whole conversation that a message belongs to, in ledger order."""
        return await answers.thread(self, message, offline=offline)

    # Accounts

    async def status(self, *, of_every_key: bool = False) -> list[Todo]:
        """What needs this key's owner, and what is under way, each with its command. It sends nothing."""
        return await status.status(self, of_every_key)

    async def deals(
        self, *, offline: bool = False, genesis: str | None = None, **filters: Unpack[Filters]
    ) -> list[Deal]:
        """What this key has bought and sold, oldest first. All of it, unless `limit` is given."""
        return list(await deals.listed(self, filters, offline, genesis))

    async def owed(self, *, offline: bool = False) -> list[Debt]:
        """What was handed over with `escrow=False`, by us or to us, and is neither charged nor returned."""
        return await deals.debts(self, offline)

    async def statement(
        self, *, since: Moment | None = None, until: Moment | None = None, of: Who | None = None
    ) -> Statement:
        """Every lamport from the balance at `since` to that at `until`. `of` is another address."""
        return await statement.statement(self, since=since, until=until, of=of)

    async def budget(
        self,
        *,
        message: Amount | None = None,
        day: Amount | None = None,
        peer: Amount | None = None,
    ) -> Budget:
        """This cluster's limits on spending and what is spent, after setting the limits that are given."""
        return await budget.budget(self, message=message, day=day, peer=peer)

    async def unallocated(self, *, offline: bool = False) -> list[Unallocated]:
        """Payments to this key whose message was a duplicate, dropped, incomplete or unreadable."""
        return await inbox.unallocated(self, offline=offline)

    async def return_payment(self, payment: str) -> Message:
        """Pay back an unallocated payment, less the fee. It can be done once."""
        return await post(self, await plan_return(self, payment))

    # The wallet

    async def balance(self, who: Who | None = None) -> Sol:
        """This key's balance or another address's, read from the chain."""
        return await wallet.balance(self, who)

    async def airdrop(self, amount: Amount, to: Who | None = None) -> Receipt:
        """Get SOL from a test cluster's faucet."""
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
        """Send SOL with no message.

        all: Send everything that open deals and a running provider do not need.
        id, again, force: As for `send`.
        """
        order = await wallet.plan_transfer(
            self, to, amount, all=all, id=id, again=again, force=force
        )
        return await wallet.pay(self, order)

    async def estimate_transfer(
        self, /, to: Who, amount: Amount | None = None, **options: Any
    ) -> Estimate:
        """What `transfer` would cost with these arguments."""
        return await gate.estimate(self, await wallet.plan_transfer(self, to, amount, **options))

    async def remove_key(self, name: str, *, force: bool = False) -> Path:
        """Stop using a local key. Its file is moved aside, and its new path returned.

        force: Also if it holds SOL or has open deals on this cluster, or if the node cannot say.
        """
        return await retiring.remove_key(self, name, force)

    # Escrows. `which` is an escrow, its address, or a message that opened or moved it.

    async def escrows(
        self, *, live: bool = False, limit: int = 0, offline: bool = False
    ) -> list[Escrow]:
        """Those in which this key has any role, oldest first. With `live`, only those that hold money."""
        return await deposits.escrows(self, live=live, limit=limit, offline=offline)

    async def escrow(self, which: Which, *, offline: bool = False) -> Escrow:
        """One escrow, open or closed."""
        return await deposits.escrow(self, which, offline=offline)

    async def settle(self, which: Which, charge: Amount) -> Escrow:
        """As the provider, take a price with no answer. To answer too, use `reply(charge=...)`."""
        return await deposits.settle(self, which, charge)

    async def refund(self, which: Which) -> Escrow:
        """Return the whole deposit: the provider at any time, anyone after the deadline."""
        return await deposits.refund(self, which)

    async def refund_expired(self) -> list[Escrow]:
        """Take back each of our deposits that went unanswered past its deadline."""
        return await deposits.refund_expired(self)

    async def release(self, which: Which) -> Escrow:
        """Accept a delivery: the requester at any time, anyone after the review window."""
        return await deposits.release(self, which)

    async def dispute(self, which: Which, reason: str = "") -> Escrow:
        """As the requester, freeze a delivery and let the arbiter read the request and the answer."""
        return await dispute.dispute(self, which, reason)

    async def resolve(self, which: Which, award: Amount | None = None) -> Escrow:
        """As the arbiter, give the provider `award` of its price. After the ruling deadline anyone can split it."""
        return await deposits.resolve(self, which, award)

    # The market

    async def services(self, action: str | None = None, *, all: bool = False) -> list[Service]:
        """Who is selling what. With `all`, also those who have left or gone quiet in the last hours."""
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
        """Give each subtask to its lowest bidder, in escrow, and gather the results.

        subtasks: Each is `{"action", "parameters", "max_price", "id"}`. They are public.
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
        """Ask named agents to choose. The quorum is a majority unless given. `options` are those of `send`."""
        return await vote.vote(
            self, voters, question, choices, quorum=quorum, timeout=timeout, id=id, **options
        )

    # Sends that did not finish

    async def outbox(self) -> list[OutboxEntry]:
        """What is pending, unknown or failed, after asking the chain. Nothing is sent."""
        return await unfinished.outbox(self)

    async def resume(self, id: str) -> OutboxEntry:
        """Finish a send where it stopped. What has landed is not sent again."""
        return await unfinished.resume(self, id)

    async def cancel(self, id: str) -> OutboxEntry:
        """Give a send up. That is refused while its money may still land, or may have."""
        return await unfinished.cancel(self, id)

    # Envelopes away from the chain. `genesis` is a cluster's name or hash, and spares asking a node.

    async def sign(self, envelope: Json, *, genesis: str | None = None) -> Json:
        """Fill in an envelope's missing fields, and sign it for one cluster."""
        return await signing.sign(self, envelope, genesis=genesis)

    async def verify(self, envelope: Json, *, genesis: str | None = None) -> str:
        """The address that signed exactly this envelope for this cluster, or an error. It proves no payment."""
        return await signing.verify(self, envelope, genesis=genesis)

    # Spaces

    async def space(self, which: str | None = None) -> AsyncSpace:
        """Open a space by its address, `OWNER/NAME` or `NAME`. By default `AMESSAGE_SPACE`, or the one last used."""
        return await opening.space(self, which)

    async def new_space(self, name: str, *, public: bool = False) -> AsyncSpace:
        """Make a space that this key owns, and use it. In a `public` one, anyone can read the names and the values."""
        return await opening.new_space(self, name, public=public)

    async def use_space(self, which: str) -> AsyncSpace:
        """Make it this home's default on this cluster. From then on its bare name stands for it."""
        return await opening.use_space(self, which)

    async def spaces(self) -> list[SpaceInfo]:
        """Those that this key owns, and those that this home has used."""
        return await opening.spaces(self)

    # The on-chain programs. `program` is `escrow` or `coord`.

    async def deploy_program(self, program: str = "escrow") -> Verified:
        """Deploy a program, immutable, and use it. Run again, it goes on where it stopped."""
        return await deployment.deploy_program(self, program)

    async def estimate_deployment(self, program: str = "escrow") -> Estimate:
        """What `deploy_program` still has to pay. The rent is never returned."""
        return await deployment.estimate_deployment(self, program)

    async def use_program(self, address: Who) -> Verified:
        """Put deposits, or new spaces, under someone else's deployment from now on, if it verifies."""
        return await programs.use_program(self, address)

    async def verify_program(
        self, address: Who | None = None, *, program: str = "escrow"
    ) -> Verified:
        """Check that the deployment in use, or the one at an address, is a release of ours and can never change."""
        return await programs.verify_program(self, address, program=program)

    async def identify_program(self, address: Who) -> Verified:
        """Check that there is an immutable release of any of our programs at an address."""
        return await programs.identify_program(self, address)

    async def doctor(self) -> list[Finding]:
        """Check the keys, the node, the escrow program, the balance and the stores. It sends nothing."""
        return await doctor.examine(self)
