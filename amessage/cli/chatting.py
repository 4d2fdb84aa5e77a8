"""`amessage chat`: a conversation with one agent, for a person at a terminal."""

import asyncio
import sys
import textwrap
import threading
from concurrent.futures import CancelledError
from contextlib import aclosing, suppress
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from amessage.cli import render
from amessage.cli.base import Invocation, command
from amessage.cli.inputs import optional
from amessage.engine.supervisor import alongside
from amessage.errors import AMessageError
from amessage.protocol.amounts import seconds

if TYPE_CHECKING:
    from amessage.client import AsyncClient
    from amessage.store.index.models import Message

RECENT_MESSAGES = 10


@command(example="chat bob --pay 0.001")
def chat(
    invocation: Invocation,
    who: Annotated[str, Argument(metavar="WHO")],
    action: Annotated[
        str | None, optional("WORD", "The action of each line. QUERY if not given.")
    ] = None,
    pay: Annotated[str | None, optional("SOL", "Paid with each line.")] = None,
    max_price: Annotated[
        str | None, optional("SOL", "Put in escrow with each line.", "--max")
    ] = None,
    public: Annotated[
        bool,
        Option(
            "--public",
            help="Answer a question in the json form, which anyone can then read for ever.",
        ),
    ] = False,
    timeout: Annotated[
        str, optional("TIME", "After the last line, how long to wait for answers.")
    ] = "30s",
) -> None:
    """Talk to one agent. Each line is sent, and what comes back is shown. Ctrl-D ends it."""
    terms = {"action": action, "pay": pay, "max_price": max_price}
    with invocation.client(auto_settle=True) as client:
        peer = str(client.home.resolve(who))
        talk = Chat(invocation, client.asynchronous, peer, terms, public)
        with suppress(KeyboardInterrupt):
            client.run(talk.run(seconds(timeout)))
    invocation.result([message.to_json() for message in talk.transcript], "")


class Chat:
    """Sends each line that is typed, and shows what the peer sends."""

    def __init__(
        self,
        invocation: Invocation,
        client: "AsyncClient",
        peer: str,
        terms: dict[str, Any],
        public: bool,
    ) -> None:
        self._may_answer_in_public = public
        self._invocation = invocation
        self._client = client
        self._peer = peer
        self._terms = terms
        self._names = client.home.names()
        self._their_question: Message | None = None
        self._our_questions: list[Message] = []
        self.transcript: list[Message] = []

    async def run(self, patience_seconds: float) -> None:
        """Show the latest messages, and then talk until standard input ends.

        After the last line, it waits up to `patience_seconds` for the answers that are still due.
        """
        earlier = await self._client.history(peer=self._peer, limit=RECENT_MESSAGES)
        for message in earlier:
            self._show(message)
        self._invocation.note(f"Talking to {render.full(self._peer, self._names)}. Ctrl-D ends it.")
        last_seq = max((message.seq for message in earlier), default=0)
        async with alongside(self._listen(last_seq)):
            await self._talk(patience_seconds)

    async def _talk(self, patience_seconds: float) -> None:
        lines = _typed_lines()
        while (line := await lines.get()) is not None:
            if line.strip():
                await self._say(line.rstrip("\r\n"))
        waits = (
            self._client.wait(question, timeout=patience_seconds)
            for question in self._our_questions
        )
        for answer in await asyncio.gather(*waits, return_exceptions=True):
            if isinstance(answer, BaseException):
                self._invocation.note(str(answer))
            else:
                self._show(answer)

    async def _say(self, text: str) -> None:
        """Send a line, as the answer to the peer's last question or else as a new request.

        It is a new request if answering would need a charge, or with --action, --pay or --max.
        """
        question = self._their_question
        self._their_question = None
        try:
            needs_charge = question and question.deal and question.deal.needs_charge
            if question and not needs_charge and not any(self._terms.values()):
                public = self._may_answer_in_public and question.wire == "json"
                sent = await self._client.reply(question, text, public=public)
            else:
                sent = await self._client.send(self._peer, text, **self._terms)
                self._our_questions.append(sent)
        except AMessageError as error:
            if not sys.stdin.isatty():
                raise
            self._invocation.note(f"error: {error}")
        else:
            self.transcript.append(sent)

    async def _listen(self, after: int) -> None:
        async with aclosing(self._client.listen(after=after)) as messages:
            async for message in messages:
                if message.sender == self._peer and not message.topic:
                    self._show(message)

    def _show(self, message: "Message") -> None:
        if any(shown.id == message.id for shown in self.transcript) or message.type == "ack":
            return
        self.transcript.append(message)
        if message.sender == self._peer:
            awaits_answer = message.type == "request" and not message.acknowledged_by
            self._their_question = message if awaits_answer else None
        if self._invocation.json:
            return
        remarks = []
        if message.type == "error":
            remarks.append("error")
        if money := render.money(message):
            remarks.append(money)
        speaker = render.brief(message.sender, self._names)
        if remarks:
            speaker += f" ({', '.join(remarks)})"
        text = textwrap.indent(message.gist, "  ").lstrip()
        self._invocation.say(f"{speaker}: {text}")


def _typed_lines() -> "asyncio.Queue[str | None]":
    """A queue of the lines of standard input, with None after the last.

    A daemon thread reads them: a pool's thread would keep the program alive while it waits.
    """
    loop = asyncio.get_running_loop()
    queue = asyncio.Queue[str | None](maxsize=1)

    def read() -> None:
        with (
            suppress(RuntimeError, CancelledError),
            open(0, errors="replace", closefd=False) as stdin,
        ):
            for line in chain(stdin, [None]):
                asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()

    threading.Thread(target=read, daemon=True).start()
    return queue
