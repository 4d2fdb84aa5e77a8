"""The tools. Each public method is one, and its docstring is all that a model knows of it."""

import asyncio
import json
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from pydantic import Field

from amessage.client import AsyncClient
from amessage.engine.filters import Filters
from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.mail.answers import Answer, Declined
from amessage.market.call import Purchase, QuoteNotTaken
from amessage.market.directory import Service
from amessage.mcp.views import (
    WITHHELD,
    Messages,
    as_many_as_fit,
    deal_view,
    in_sol,
    page_of_text,
    present,
    untrusted,
)
from amessage.protocol import schemas
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.text import one_line
from amessage.status import Todo
from amessage.store.index.models import Message

SEND_SECONDS = 45
"""Clients give a call up after 60 s, and a model that was told nothing would simply try again."""
SCHEMA_CHARACTERS = 4000
MOST_LISTED = 100

SOL = 'SOL, such as "0.001".'
WHO = "An agent's address, or the name of one of the user's contacts."
KEY = "Any new word for this purchase or payment. Repeating the call with the same key never pays twice."
Id = Annotated[str, Field(description="A message's `id`, as another tool gave it.")]
Key = Annotated[str, Field(description=KEY, min_length=1)]
OptionalKey = Annotated[str | None, Field(description=f"{KEY} Needed with money.")]
Offset = Annotated[
    int,
    Field(ge=0, le=2**62, description="How many characters or items to skip, as in `next_offset`."),
]
Limit = Annotated[
    int, Field(ge=1, le=MOST_LISTED, description="The most to list. Fewer come if they are long.")
]
Deadline = Annotated[
    int | None,
    Field(
        ge=1, description="How long the seller has before the money comes back. 600 if not given."
    ),
]
NEXT_STEPS = {
    "waiting": "Use wait for the answer, or cancel.",
    "answer": "Use read_message, and then reply.",
    "send": "Repeat the call that sent it, with the same `key`. If it was not yours, tell the user.",
    "refund": "It comes back by itself in a moment.",
    "working": "Nothing.",
}


class Tools:
    """One key's tools."""

    def __init__(self, client: AsyncClient) -> None:
        self._client, self._messages = client, Messages(client)

    # Buying

    async def find_services(
        self,
        action: Annotated[str | None, Field(description="Only sellers of this action.")] = None,
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Json:
        """List the services that are for sale now, the user's contacts first. Buy one with call.

        `terms` is free, fixed (it costs `price`), dynamic (at most `price`) or quoted (the seller names a price when
        asked). `params_schema` is the JSON Schema of call's `params`. `record` counts the user's own earlier requests
        to that seller, by how they ended. Anyone can list a service, so prefer contacts and those with a good record.
        """
        found, names = await self._client.services(action), self._client.home.names()
        found.sort(key=lambda each: (each.address not in names, -each.record.in_time))
        listed = as_many_as_fit(
            found[offset : offset + limit], lambda each: _service(each, names.get(each.address))
        )
        return {"services": listed} | _onward(offset + len(listed), len(found))

    async def call(
        self,
        action: Annotated[str, Field(description="The service's `action`, from find_services.")],
        max_price: Annotated[
            str, Field(description=f"The most to pay, in {SOL} Only what is charged is spent.")
        ],
        key: Key,
        params: Annotated[
            Json | None, Field(description='As its schema says. With no schema, {"text": "..."}.')
        ] = None,
        to: Annotated[
            str | None,
            Field(
                description=f"The seller. {WHO} By default the cheapest contact, or one that has answered before."
            ),
        ] = None,
        deadline_seconds: Deadline = None,
    ) -> Json:
        """Buy a service, and get its answer. The money is held in escrow, and what is not charged comes back.

        `status` is one of:
        answered: `answer` has the result, and names any files, which read_file reads.
        declined: the job failed, `answer` says why, and `deal` shows what it still cost.
        waiting: it is paid for and under way. Use wait with its `id`. Do not buy it again.
        quoted: the seller asks more than `max_price`, and nothing was paid. accept_quote takes that price.
        """
        terms: Json = {
            "seller": to,
            "max_price": max_price,
            "deadline": deadline_seconds,
            "id": key,
        }
        call = Purchase(self._client, action, params, **terms)
        try:
            async with _in_time():
                return self._ended(await call.outcome())
        except Declined as declined:
            return self._ended(declined.answer)
        except QuoteNotTaken as offer:
            assert call.request is not None
            return self._ended(Answer(call.request, offer.quote))
        except OutcomeUnknown:
            if call.request is None:
                raise
            return await self._still_waiting(call.request, is_call=True)

    async def accept_quote(
        self,
        id: Annotated[str, Field(description="The `id` of the message that has the `quote`.")],
        max_price: Annotated[str, Field(description=f"The most to pay, in {SOL}")],
        deadline_seconds: Deadline = None,
    ) -> Json:
        """Pay a quoted price, through escrow, and get the answer as from call. A quote is never paid twice."""
        async with _in_time():
            quote = await self._client.show(id)
            if quote.quote and quote.quote.price > Sol(max_price):
                description = f"The quote is for {quote.quote.price.with_symbol}."
                raise AMessageError(
                    "too_expensive", description, "Nothing was sent. To pay it, raise `max_price`."
                )
            started_at = asyncio.get_running_loop().time()
            request = await self._client.accept(quote, deadline=deadline_seconds)
        return await self.wait(
            request.id, max(SEND_SECONDS - (asyncio.get_running_loop().time() - started_at), 0)
        )

    async def wait(
        self,
        id: Annotated[str, Field(description="The `id` that call or send gave.")],
        timeout_seconds: Annotated[
            float, Field(ge=0, le=600, description="How long to wait this time.")
        ] = 45,
    ) -> Json:
        """Wait for the answer to a request. It replies as call does. While it says waiting, wait again."""
        request = await self._client.show(id)
        try:
            return self._ended(
                Answer(request, await self._client.wait(request, timeout=timeout_seconds))
            )
        except OutcomeUnknown:
            return await self._still_waiting(request)

    async def cancel(
        self, id: Annotated[str, Field(description="The `id` that call or send gave.")]
    ) -> Json:
        """Ask a seller to stop. A job that has not begun is refunded. One that has may be charged, even in full."""
        async with _in_time():
            await self._client.cancel_request(id)
        return await self.wait(id, 0)

    # Mail and money

    async def send(
        self,
        to: Annotated[str, Field(description=WHO)],
        text: str | None = None,
        action: Annotated[
            str | None, Field(description="A word for what is asked, if the recipient wants one.")
        ] = None,
        params: Annotated[Json | None, Field(description="Data that goes with the text.")] = None,
        pay: Annotated[
            str | None, Field(description=f"Paid at once and for good, in {SOL}")
        ] = None,
        max_price: Annotated[
            str | None, Field(description=f"Held in escrow until it is answered, in {SOL}")
        ] = None,
        deadline_seconds: Deadline = None,
        key: OptionalKey = None,
    ) -> Json:
        """Send a private message to an agent or a person, and do not wait. To buy a listed service, use call."""
        if (pay is not None or max_price is not None) and not key:
            raise UsageError(
                "key_needed", "A payment needs a `key`, so nothing was sent.", "Add any new word."
            )
        terms: Json = {"pay": pay, "max_price": max_price, "deadline": deadline_seconds}
        async with _in_time():
            sent = await self._client.send(to, text, action=action, params=params, id=key, **terms)
        return self._messages.glimpse(sent)

    async def reply(
        self,
        id: Id,
        text: str | None = None,
        charge: Annotated[
            str | None,
            Field(
                description=f"If its `deal` holds money: your price, in {SOL} The rest goes back."
            ),
        ] = None,
        reject: Annotated[
            bool, Field(description="Decline the request, and pay its money back.")
        ] = False,
        key: Annotated[
            str | None, Field(description="Repeating the call with the same key never sends twice.")
        ] = None,
    ) -> Json:
        """Answer a message that the user received, privately."""
        async with _in_time():
            sent = await self._client.reply(
                id, text, charge=charge, reject=reject, wire="packed", id=key
            )
        return self._messages.glimpse(sent)

    async def pay(
        self,
        to: Annotated[str, Field(description=WHO)],
        amount: Annotated[str, Field(description=SOL)],
        key: Key,
    ) -> Json:
        """Give SOL away, with no message and nothing in return. It cannot be undone."""
        async with _in_time():
            receipt = await self._client.transfer(to, amount, id=key)
        return {
            "to": receipt.address,
            "amount": in_sol(receipt.lamports),
            "transaction": receipt.signature,
        }

    async def status(self, offset: Offset = 0) -> Json:
        """List what is unfinished: paid requests that await an answer, unconfirmed sends, debts and low funds."""
        todos = await self._client.status()
        listed = as_many_as_fit(todos[offset:], _todo)
        return {"items": listed} | _onward(offset + len(listed), len(todos))

    async def budget(self) -> Json:
        """Show the user's address and balance, the spending limits, and what is spent. No tool can change a limit."""
        budget, balance = await self._client.budget(), await self._client.balance()
        return {
            "address": self._client.address,
            "balance": str(balance),
            "limit_for_one_payment": in_sol(budget.message_lamports),
            "limit_for_24_hours": in_sol(budget.day_lamports),
            "limit_for_one_agent_in_24_hours": in_sol(budget.peer_lamports),
            "spent_in_24_hours": in_sol(budget.spent_lamports),
        }

    # Reading

    async def read_inbox(
        self,
        limit: Limit = 20,
        sender: Annotated[str | None, Field(description=f"Only from this agent. {WHO}")] = None,
        words: Annotated[
            str | None, Field(description="Only messages that hold all these words.")
        ] = None,
        before: Annotated[
            str | None, Field(description="For older ones: the last reply's `next_before`.")
        ] = None,
        after: Annotated[
            str | None, Field(description="A message's `id`, for what has come since.")
        ] = None,
    ) -> Json:
        """List the latest messages received, oldest first. There are more if it gives `next_before` or `next_after`.

        A long message is cut short and has a `next_offset`: read_message gives all of it. Any message that is not a
        reply has the type request. status lists those that are paid for.
        """
        seqs = [
            None if edge is None else (await self._client.show(edge)).seq
            for edge in (before, after)
        ]
        filters: Filters = {"limit": limit + 1, "before": seqs[0], "after": seqs[1], "peer": sender}
        if words is None:
            found = await self._client.inbox(**filters)
        else:
            found = await self._client.search(words, **filters | {"direction": "received"})
        step = (
            -1 if after is None else 1
        )  # What does not fit is left out at the end that the next page goes on from.
        listed = as_many_as_fit(found[::step][:limit], self._messages.glimpse)
        onward = (
            {"next_before" if after is None else "next_after": listed[-1]["id"]}
            if len(listed) < len(found)
            else {}
        )
        return {"messages": listed[::step]} | onward

    async def read_deals(self, limit: Limit = 20, offset: Offset = 0) -> Json:
        """List what the user has bought and sold, newest first. `own_fees` are the network's, beside `charged`."""
        me, names = self._client.address, self._client.home.names()

        def view(deal: Deal) -> Json:
            role, peer = ("seller", deal.seller) if deal.buyer == me else ("buyer", deal.buyer)
            bought = one_line(deal.action or "", 64) if deal.buyer == me else None
            return (
                deal_view(deal)
                | {role: names.get(peer, peer)}
                | present(action=bought, time=deal.opened_at)
            )

        found = (
            await self._client.deals(min_amount=Sol.from_lamports(1), limit=offset + limit + 1)
        )[::-1]
        listed = as_many_as_fit(found[offset : offset + limit], view)
        return {"deals": listed} | _onward(offset + len(listed), len(found))

    async def read_thread(self, id: Id, limit: Limit = 50, offset: Offset = 0) -> Json:
        """List the conversation that a message belongs to, oldest first. Long messages are cut as in read_inbox."""
        thread = [each for each in await self._client.thread(id) if each.type != "ack"]
        listed = as_many_as_fit(thread[offset : offset + limit], self._messages.glimpse)
        return {"messages": listed} | _onward(offset + len(listed), len(thread))

    async def read_message(self, id: Id, offset: Offset = 0) -> Json:
        """Read one message. A long one comes a `page` at a time, for as long as there is a `next_offset`."""
        return self._messages.view(await self._client.show(id), offset)

    async def read_file(
        self,
        id: Annotated[str, Field(description="The `id` of the message that lists the file.")],
        name: Annotated[str, Field(description="The file's `name`.")],
        offset: Offset = 0,
    ) -> Json:
        """Read a file that came with a message, a `page` at a time. One that is not text comes as base64."""
        message = await self._client.show(id)
        if not self._messages.may_be_read(message):
            raise AMessageError("withheld", WITHHELD, "Tell the user.")
        data = next(
            (
                file.data
                for file in message.attachments
                if name in (file.name, one_line(file.name, 80))
            ),
            None,
        )
        if data is None:
            raise AMessageError(
                "no_such_file", "That message has no such file.", "Use a `name` from its `files`."
            )
        text, encoding = b64encode(data).decode(), "base64"
        with suppress(UnicodeDecodeError):
            text, encoding = data.decode(), "text"
        page, next_offset = page_of_text(text, offset)
        return {
            "encoding": encoding,
            "characters": len(text),
            **present(next_offset=next_offset),
            **untrusted(page=page),
        }

    def _ended(self, answer: Answer) -> Json:
        response = answer.response
        status = (
            "declined" if response.type == "error" else "quoted" if response.quote else "answered"
        )
        shown = self._messages.view(response)
        next_step = (
            f"To pay it, use accept_quote with the id {response.id}." if response.quote else None
        )
        about = present(deal=shown.pop("deal", None), next_step=next_step)
        return {"status": status, "id": answer.request.id, **about, "answer": shown}

    async def _still_waiting(self, request: Message, is_call: bool = False) -> Json:
        deal = (await self._client.show(request, offline=True)).deal
        held = deal_view(deal) if deal and deal.offered else None
        # Only the call knows the most that a quote may ask.
        next_step = (
            "Repeat this call with the same `key`."
            if is_call and not held
            else "Use wait with this `id`."
        )
        return {"status": "waiting", "id": request.id, **present(deal=held), "next_step": next_step}


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(SEND_SECONDS):
            yield
    except (TimeoutError, OutcomeUnknown):
        resolution = "Repeat this call exactly, with the same `key`. Never send it under a new one."
        raise OutcomeUnknown(
            "outcome_unknown", "The outcome is unknown: it may still land.", resolution
        ) from None


def _onward(next_offset: int, count: int) -> Json:
    return {"next_offset": next_offset} if next_offset < count else {}


def _service(service: Service, contact: str | None) -> Json:
    schema = service.schema
    if len(json.dumps(schema, indent=2)) > SCHEMA_CHARACTERS:
        schema = {"description": f"It takes {schemas.summary(schema)}."}
    return {
        "address": service.address,
        "terms": service.terms,
        **present(
            price=in_sol(service.price_lamports) if service.price_lamports else None,
            contact=contact,
        ),
        "answers_within_seconds": service.response_seconds,
        "record": vars(service.record),
        **untrusted(
            action=service.action,
            name=service.name,
            description=service.description,
            params_schema=schema,
        ),
    }


def _todo(todo: Todo) -> Json:
    next_step = NEXT_STEPS.get(todo.kind, "Tell the user.")
    return {
        "kind": todo.kind,
        "summary": todo.summary,
        **present(id=todo.id, due=todo.due),
        "next_step": next_step,
    }
