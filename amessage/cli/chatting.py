"""A conversation with one agent, for a person at a terminal."""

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
    call: Invocation,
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
    with call.client(auto_settle=True) as client:
        talk = Chat(call, client.asynchronous, str(client.home.resolve(who)), terms, public)
        with suppress(KeyboardInterrupt):
            client.run(talk.run(seconds(timeout)))
    call.result([message.to_json() for message in talk.transcript], "")


class Chat:
    """Sends each line that is typed, and shows what the peer sends."""

    def __init__(
        self,
        call: Invocation,
        client: "AsyncClient",
        peer: str,
        terms: dict[str, Any],
        public: bool,
    ) -> None:
        self._may_answer_in_public = public
        self._call, self._client, self._peer, self._terms = call, client, peer, terms
        self._names = client.home.names()
        self._their_question: Message | None = None
        self._questions: list[Message] = []
        self.transcript: list[Message] = []

    async def run(self, patience_seconds: float) -> None:
        earlier = await self._client.history(peer=self._peer, limit=RECENT_MESSAGES)
        for message in earlier:
            self._show(message)
        self._call.note(f"Talking to {render.full(self._peer, self._names)}. Ctrl-D ends it.")
        async with alongside(self._listen(max((message.seq for message in earlier), default=0))):
            await self._talk(patience_seconds)

    async def _talk(self, patience_seconds: float) -> None:
        lines = _lines()
        while (line := await lines.get()) is not None:
            if line.strip():
                await self._say(line.rstrip("\r\n"))
        waits = (
            self._client.wait(question, timeout=patience_seconds) for question in self._questions
        )
        for answer in await asyncio.gather(*waits, return_exceptions=True):
            if isinstance(answer, BaseException):
                self._call.note(str(answer))
            else:
                self._show(answer)

    async def _say(self, text: str) -> None:
        """A line answers their last question, unless that needs a charge or this line is to pay."""
        question, self._their_question = self._their_question, None
        try:
            needs_charge = question and question.deal and question.deal.needs_charge
            if question and not needs_charge and not any(self._terms.values()):
                public = self._may_answer_in_public and question.wire == "json"
                sent = await self._client.reply(question, text, public=public)
            else:
                self._questions.append(
                    sent := await self._client.send(self._peer, text, **self._terms)
                )
        except AMessageError as error:
            if not sys.stdin.isatty():
                raise
            self._call.note(f"error: {error}")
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
            self._their_question = (
                message if message.type == "request" and not message.acknowledged_by else None
            )
        if not self._call.json:
            remark = ", ".join(
                filter(None, ["error" * (message.type == "error"), render.money(message)])
            )
            text = textwrap.indent(message.gist, "  ").lstrip()
            self._call.result(
                None,
                f"{render.brief(message.sender, self._names)}{f' ({remark})' * bool(remark)}: {text}",
            )


def _lines() -> "asyncio.Queue[str | None]":
    """Standard input, then None. A pool's thread would keep the program alive while it waits for a line."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[str | None](maxsize=1)

    def read() -> None:
        with (
            suppress(RuntimeError, CancelledError),
            open(0, errors="replace", closefd=False) as stdin,
        ):
            for line in chain(stdin, [None]):
                asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()

    threading.Thread(target=read, daemon=True).start()
    return queue
