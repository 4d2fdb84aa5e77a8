"""The SDK for code that is not async.

`Client` runs an `AsyncClient` on a thread of its own. Most of its methods are made from those of
`AsyncClient`, with their signatures and docstrings.
"""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Self, Unpack

from amessage.chain.transport import Transport
from amessage.client import AsyncClient
from amessage.engine.filters import Filters
from amessage.engine.loop_thread import Blocking, LoopThread, blocking
from amessage.engine.session import LOG
from amessage.mail.answers import Answer
from amessage.market.streams import AsyncStream
from amessage.protocol.amounts import Duration
from amessage.protocol.canonical import Json
from amessage.spaces.blocking import Space
from amessage.store.home import StrPath
from amessage.store.index.models import Message
from amessage.store.journal import OutboxEntry


class Stream:
    """The pieces of an answer as they come, for a `for` loop. `Client.stream` makes one.

    Leaving the loop early cancels the job.
    """

    def __init__(self, pieces: AsyncStream, loop: LoopThread) -> None:
        self._pieces = pieces
        self._loop = loop

    @property
    def request(self) -> Message | None:
        """The request, once it is sent."""
        return self._pieces.request

    @property
    def answer(self) -> Answer | None:
        """The whole answer and its price, once the stream has ended."""
        return self._pieces.answer

    def __iter__(self) -> Generator[Any, None, None]:
        # Each loop gets a generator of its own. Python closes that when the loop is left, even if
        # the caller keeps the stream.
        try:
            while True:
                try:
                    piece = next(self)
                except StopIteration:
                    return
                yield piece
        finally:
            self.close()

    def __next__(self) -> Any:
        try:
            return self._loop.run(self._pieces.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        """Cancel the job, unless it has ended. An async stream has `await aclose()` for this."""
        if self._loop.can_run:
            self._loop.run(self._pieces.aclose())


class Client(Blocking[AsyncClient]):
    """Sends, reads, buys and pays as one key: everything that the command line does.

    Use it with `with`, or call `close`. It connects when a method first needs the node.

        with Client("alice") as client:
            answer = client.call("TRANSLATE", {"text": "Hello"}, max_price="0.001")
            print(answer.result, answer.charged)

    It has the methods of `AsyncClient`, which explains the arguments that they share. Each blocks
    until it is done, and Ctrl-C cancels it. It also works where an event loop is running already,
    as in a notebook.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        keypair: StrPath | None = None,
        home: StrPath | None = None,
        send_timeout: Duration = 120,
        auto_settle: bool = True,
        on_notice: Callable[[str], None] = LOG.warning,
        on_progress: Callable[[OutboxEntry], None] = lambda entry: None,
        transport: Transport | None = None,
    ) -> None:
        """The arguments are `AsyncClient`'s. The two callbacks run on the client's own thread."""
        asynchronous = AsyncClient(
            name,
            url=url,
            keypair=keypair,
            home=home,
            send_timeout=send_timeout,
            auto_settle=auto_settle,
            on_notice=on_notice,
            on_progress=on_progress,
            transport=transport,
        )
        super().__init__(asynchronous, LoopThread())
        self.home = self.asynchronous.home
        self.keys = self.home.keys
        self.contacts = self.home.contacts
        self.topics = self.home.topics

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        """The address of the key that this client acts as."""
        return self.asynchronous.address

    def listen(self, **filters: Unpack[Filters]) -> Generator[Message, None, None]:
        """Yield the inbox in order of arrival, and then each new message as it comes, without end.

        filters: As for `history`. To go on where you stopped, give `after`: the `seq` of the last
            message that you handled.
        """
        stream = self.asynchronous.listen(**filters)
        try:
            while True:
                yield self.run(stream.__anext__())
        finally:
            if not self._loop.is_closed:
                # After Ctrl-C it is still being cancelled, which also closes it.
                with suppress(RuntimeError):
                    self.run(stream.aclose())

    def stream(self, action: str, params: Json | None = None, **options: Any) -> Stream:
        """Buy a service as `call` does, and get its answer piece by piece in a `for` loop.

        Nothing is sent until the loop starts, and leaving it early cancels the job. Each piece
        comes once and in order. If the seller crashes and then says something else, a `Restart`
        comes first. Afterwards the stream's `answer` has the whole result and its price.

        options: Those of `call`, such as `max_price`.
        """
        return Stream(self.asynchronous.stream(action, params, **options), self._loop)

    def close(self) -> None:
        """Cancel the calls that were left unfinished, and close the connection and the stores."""
        try:
            if not self._loop.is_closed:  # While the tasks that send are still running.
                self.run(self.asynchronous.open_calls.cancel_all())
        finally:
            self._loop.close(self.asynchronous.close)

    def space(self, which: str | None = None) -> Space:
        """Open a space: tasks, state and locks that several agents share.

        which: Its address, `OWNER/NAME` or `NAME`. If not given, `AMESSAGE_SPACE`, or else the one
            last used.
        """
        return Space(self.run(self.asynchronous.space(which)), self._loop)

    def new_space(self, name: str, *, public: bool = False) -> Space:
        """Make a space that this key owns, make it the default, and return it.

        public: Let anyone read the names and the values in it.
        """
        return Space(self.run(self.asynchronous.new_space(name, public=public)), self._loop)

    def use_space(self, which: str) -> Space:
        """Make a space this home's default on this cluster, and return it.

        which: As for `space`. From then on, its bare name stands for it.
        """
        return Space(self.run(self.asynchronous.use_space(which)), self._loop)

    spaces = blocking(AsyncClient.spaces)

    call = blocking(AsyncClient.call)
    estimate_call = blocking(AsyncClient.estimate_call)
    cancel_request = blocking(AsyncClient.cancel_request)
    status = blocking(AsyncClient.status)
    remove_key = blocking(AsyncClient.remove_key)

    send = blocking(AsyncClient.send)
    reply = blocking(AsyncClient.reply)
    broadcast = blocking(AsyncClient.broadcast)
    transfer = blocking(AsyncClient.transfer)
    return_payment = blocking(AsyncClient.return_payment)
    estimate_send = blocking(AsyncClient.estimate_send)
    estimate_reply = blocking(AsyncClient.estimate_reply)
    estimate_broadcast = blocking(AsyncClient.estimate_broadcast)
    estimate_transfer = blocking(AsyncClient.estimate_transfer)
    accept = blocking(AsyncClient.accept)
    estimate_accept = blocking(AsyncClient.estimate_accept)

    request = blocking(AsyncClient.request)
    wait = blocking(AsyncClient.wait)
    outcome = blocking(AsyncClient.outcome)
    gather = blocking(AsyncClient.gather)
    thread = blocking(AsyncClient.thread)
    owed = blocking(AsyncClient.owed)
    services = blocking(AsyncClient.services)
    auction = blocking(AsyncClient.auction)
    vote = blocking(AsyncClient.vote)

    sync = blocking(AsyncClient.sync)
    inbox = blocking(AsyncClient.inbox)
    history = blocking(AsyncClient.history)
    search = blocking(AsyncClient.search)
    deals = blocking(AsyncClient.deals)
    statement = blocking(AsyncClient.statement)
    show = blocking(AsyncClient.show)
    unallocated = blocking(AsyncClient.unallocated)

    escrows = blocking(AsyncClient.escrows)
    escrow = blocking(AsyncClient.escrow)
    settle = blocking(AsyncClient.settle)
    refund = blocking(AsyncClient.refund)
    refund_expired = blocking(AsyncClient.refund_expired)
    release = blocking(AsyncClient.release)
    dispute = blocking(AsyncClient.dispute)
    resolve = blocking(AsyncClient.resolve)

    balance = blocking(AsyncClient.balance)
    airdrop = blocking(AsyncClient.airdrop)
    sign = blocking(AsyncClient.sign)
    verify = blocking(AsyncClient.verify)

    deploy_program = blocking(AsyncClient.deploy_program)
    estimate_deployment = blocking(AsyncClient.estimate_deployment)
    use_program = blocking(AsyncClient.use_program)
    verify_program = blocking(AsyncClient.verify_program)
    identify_program = blocking(AsyncClient.identify_program)

    budget = blocking(AsyncClient.budget)
    outbox = blocking(AsyncClient.outbox)
    resume = blocking(AsyncClient.resume)
    cancel = blocking(AsyncClient.cancel)
    doctor = blocking(AsyncClient.doctor)
