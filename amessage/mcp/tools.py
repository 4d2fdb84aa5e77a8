"""The MCP tools. Each public method is one, and its docstring is all that a model knows of it."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field

from amessage.client import AsyncClient
from amessage.engine.filters import Filters
from amessage.errors import AMessageError, OutcomeUnknown, UsageError
from amessage.mail.answers import Answer, Declined
from amessage.market.call import Purchase, QuoteNotTaken
from amessage.mcp.views import (
    WITHHELD,
    MessageViews,
    as_many_as_fit,
    deal_view,
    in_sol,
    non_empty,
    page_of_text,
    service_view,
    todo_view,
    untrusted,
)
from amessage.protocol.amounts import Sol
from amessage.protocol.canonical import Json
from amessage.protocol.deals import Deal
from amessage.protocol.text import one_line
from amessage.store.index.models import Message

SEND_SECONDS = 45
"""Clients give a call up after 60 s, and a model that was told nothing would simply try again."""
MOST_LISTED = 100

SOL = 'SOL, such as "0.001".'
WHO = "An agent's address, or the name of one of the user's contacts."
KEY = (
    "Any new word for this purchase or payment. "
    "Repeating the call with the same key never pays twice."
)
SELLER = f"The seller. {WHO} By default the cheapest contact, or one that has answered before."
Id = Annotated[str, Field(description="A message's `id`, as another tool gave it.")]
RequestId = Annotated[str, Field(description="The `id` that call or send gave.")]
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


class Tools:
    """What a model can do as one key: buy, send, pay and read."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._messages = MessageViews(client)

    # Buying

    async def find_services(
        self,
        action: Annotated[str | None, Field(description="Only sellers of this action.")] = None,
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Json:
        """List the services that are for sale now, the user's contacts first. Buy one with call.

        `terms` is free, fixed (it costs `price`), dynamic (at most `price`) or quoted (the seller
        names a price when asked). `params_schema` is the JSON Schema of call's `params`. `record`
        counts the user's own earlier requests to that seller, by how they ended. Anyone can list a
        service, so prefer contacts and those with a good record.
        """
        found = await self._client.services(action)
        names = self._client.home.names()
        found.sort(key=lambda each: (each.address not in names, -each.record.in_time))
        page = found[offset : offset + limit]
        listed = as_many_as_fit(page, lambda each: service_view(each, names.get(each.address)))
        return {"services": listed} | _next_page(offset + len(listed), len(found))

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
        to: Annotated[str | None, Field(description=SELLER)] = None,
        deadline_seconds: Deadline = None,
    ) -> Json:
        """Buy a service, and get its answer. The money is held in escrow, and what is not charged
        comes back.

        `status` is one of:
        answered: `answer` has the result, and names any files, which read_file reads.
        declined: the job failed, `answer` says why, and `deal` shows what it still cost.
        waiting: it is paid for and under way. Use wait with its `id`. Do not buy it again.
        quoted: the seller asks more than `max_price`, and nothing was paid. accept_quote takes that
            price.
        """
        call = Purchase(
            self._client,
            action,
            params,
            seller=to,
            max_price=max_price,
            deadline=deadline_seconds,
            id=key,
        )
        try:
            async with _within_send_time():
                return self._outcome_view(await call.outcome())
        except Declined as declined:
            return self._outcome_view(declined.answer)
        except QuoteNotTaken as offer:
            assert call.request is not None
            return self._outcome_view(Answer(call.request, offer.quote))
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
        """Pay a quoted price, through escrow, and get the answer as from call.

        A quote is never paid twice.
        """
        async with _within_send_time():
            quote = await self._client.show(id)
            if quote.quote and quote.quote.price > Sol(max_price):
                description = f"The quote is for {quote.quote.price.with_symbol}."
                resolution = "Nothing was sent. To pay it, raise `max_price`."
                raise AMessageError("too_expensive", description, resolution)
            started_at = asyncio.get_running_loop().time()
            request = await self._client.accept(quote, deadline=deadline_seconds)
        spent_seconds = asyncio.get_running_loop().time() - started_at
        return await self.wait(request.id, max(SEND_SECONDS - spent_seconds, 0))

    async def wait(
        self,
        id: RequestId,
        timeout_seconds: Annotated[
            float, Field(ge=0, le=600, description="How long to wait this time.")
        ] = 45,
    ) -> Json:
        """Wait for the answer to a request.

        It replies as call does. While it says waiting, wait again.
        """
        request = await self._client.show(id)
        try:
            response = await self._client.wait(request, timeout=timeout_seconds)
        except OutcomeUnknown:
            return await self._still_waiting(request)
        return self._outcome_view(Answer(request, response))

    async def cancel(self, id: RequestId) -> Json:
        """Ask a seller to stop.

        A job that has not begun is refunded. One that has may be charged, even in full.
        """
        async with _within_send_time():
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
        """Send a private message to an agent or a person, and do not wait.

        To buy a listed service, use call.
        """
        if (pay is not None or max_price is not None) and not key:
            raise UsageError(
                "key_needed", "A payment needs a `key`, so nothing was sent.", "Add any new word."
            )
        terms: Json = {"pay": pay, "max_price": max_price, "deadline": deadline_seconds}
        async with _within_send_time():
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
        async with _within_send_time():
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
        async with _within_send_time():
            receipt = await self._client.transfer(to, amount, id=key)
        return {
            "to": receipt.address,
            "amount": in_sol(receipt.lamports),
            "transaction": receipt.signature,
        }

    async def status(self, offset: Offset = 0) -> Json:
        """List what is unfinished: paid requests that await an answer, unconfirmed sends, debts and
        low funds.
        """
        todos = await self._client.status()
        listed = as_many_as_fit(todos[offset:], todo_view)
        return {"items": listed} | _next_page(offset + len(listed), len(todos))

    async def budget(self) -> Json:
        """Show the user's address and balance, the spending limits, and what is spent.

        No tool can change a limit.
        """
        budget = await self._client.budget()
        balance = await self._client.balance()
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
        """List the latest messages received, oldest first.

        There are more if it gives `next_before` or `next_after`.

        A long message is cut short and has a `next_offset`: read_message gives all of it. Any
        message that is not a reply has the type request. status lists those that are paid for.
        """
        filters: Filters = {
            "limit": limit + 1,  # One more shows whether there is another page.
            "before": await self._seq_of(before),
            "after": await self._seq_of(after),
            "peer": sender,
        }
        if words is None:
            found = await self._client.inbox(**filters)
        else:
            found = await self._client.search(words, **filters | {"direction": "received"})
        # What does not fit is left out at the end that the next page goes on from.
        if after is None:
            listed = as_many_as_fit(found[::-1][:limit], self._messages.glimpse)
            page: Json = {"messages": listed[::-1]}
            next_page_field = "next_before"
        else:
            listed = as_many_as_fit(found[:limit], self._messages.glimpse)
            page = {"messages": listed}
            next_page_field = "next_after"
        if len(listed) < len(found):
            page[next_page_field] = listed[-1]["id"]
        return page

    async def read_deals(self, limit: Limit = 20, offset: Offset = 0) -> Json:
        """List what the user has bought and sold, newest first.

        `own_fees` are the network's, beside `charged`.
        """
        me = self._client.address
        names = self._client.home.names()

        def view(deal: Deal) -> Json:
            shown = deal_view(deal)
            if deal.buyer == me:
                shown["seller"] = names.get(deal.seller, deal.seller)
                shown |= non_empty(action=one_line(deal.action or "", 64))
            else:
                shown["buyer"] = names.get(deal.buyer, deal.buyer)
            return shown | non_empty(time=deal.opened_at)

        found = await self._client.deals(min_amount=Sol.from_lamports(1), limit=offset + limit + 1)
        found.reverse()
        listed = as_many_as_fit(found[offset : offset + limit], view)
        return {"deals": listed} | _next_page(offset + len(listed), len(found))

    async def read_thread(self, id: Id, limit: Limit = 50, offset: Offset = 0) -> Json:
        """List the conversation that a message belongs to, oldest first.

        Long messages are cut as in read_inbox.
        """
        thread = [each for each in await self._client.thread(id) if each.type != "ack"]
        listed = as_many_as_fit(thread[offset : offset + limit], self._messages.glimpse)
        return {"messages": listed} | _next_page(offset + len(listed), len(thread))

    async def read_message(self, id: Id, offset: Offset = 0) -> Json:
        """Read one message.

        A long one comes a `page` at a time, for as long as there is a `next_offset`.
        """
        return self._messages.view(await self._client.show(id), offset)

    async def read_file(
        self,
        id: Annotated[str, Field(description="The `id` of the message that lists the file.")],
        name: Annotated[str, Field(description="The file's `name`.")],
        offset: Offset = 0,
    ) -> Json:
        """Read a file that came with a message, a `page` at a time.

        One that is not text comes as base64.
        """
        message = await self._client.show(id)
        if not self._messages.may_be_read(message):
            raise AMessageError("withheld", WITHHELD, "Tell the user.")
        data = _attached_file(message, name)
        try:
            text = data.decode()
            encoding = "text"
        except UnicodeDecodeError:
            text = b64encode(data).decode()
            encoding = "base64"
        page, next_offset = page_of_text(text, offset)
        return {
            "encoding": encoding,
            "characters": len(text),
            **non_empty(next_offset=next_offset),
            **untrusted(page=page),
        }

    async def _seq_of(self, id: str | None) -> int | None:
        if id is None:
            return None
        message = await self._client.show(id)
        return message.seq

    def _outcome_view(self, answer: Answer) -> Json:
        """What `call` and `wait` reply once the seller has answered, declined or quoted."""
        response = answer.response
        if response.type == "error":
            status = "declined"
        elif response.quote:
            status = "quoted"
        else:
            status = "answered"
        next_step = None
        if response.quote:
            next_step = f"To pay it, use accept_quote with the id {response.id}."
        shown = self._messages.view(response)
        about = non_empty(deal=shown.pop("deal", None), next_step=next_step)
        return {"status": status, "id": answer.request.id, **about, "answer": shown}

    async def _still_waiting(self, request: Message, is_call: bool = False) -> Json:
        """What `call` and `wait` reply when their time is up and no answer has come."""
        deal = (await self._client.show(request, offline=True)).deal
        held = deal_view(deal) if deal and deal.offered else None
        if is_call and not held:  # A quote may come, and only the call knows the most to pay.
            next_step = "Repeat this call with the same `key`."
        else:
            next_step = "Use wait with this `id`."
        return {
            "status": "waiting",
            "id": request.id,
            **non_empty(deal=held),
            "next_step": next_step,
        }


@asynccontextmanager
async def _within_send_time() -> AsyncIterator[None]:
    """Stop a send after `SEND_SECONDS`, and tell the model how to go on without paying twice."""
    try:
        async with asyncio.timeout(SEND_SECONDS):
            yield
    except (TimeoutError, OutcomeUnknown):
        resolution = "Repeat this call exactly, with the same `key`. Never send it under a new one."
        raise OutcomeUnknown(
            "outcome_unknown", "The outcome is unknown: it may still land.", resolution
        ) from None


def _next_page(next_offset: int, count: int) -> Json:
    """Where the next page of a list begins. Empty after the last."""
    return {"next_offset": next_offset} if next_offset < count else {}


def _attached_file(message: Message, name: str) -> bytes:
    """A file's content, by its whole name or by the shortened one that a model was shown."""
    for file in message.attachments:
        if name in (file.name, one_line(file.name, 80)):
            return file.data
    raise AMessageError(
        "no_such_file", "That message has no such file.", "Use a `name` from its `files`."
    )
