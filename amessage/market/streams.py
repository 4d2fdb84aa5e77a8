"""Calls as the SDK hands them out: a buyer who walks away from one tells its seller to stop."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from amessage.engine.session import Session
from amessage.errors import AMessageError
from amessage.mail.answers import Answer
from amessage.mail.cancel import ask_to_stop
from amessage.market.call import Purchase
from amessage.store.index.models import Message

CANCEL_SECONDS = 10


class OpenCalls:
    """A client's calls whose sellers may still be working."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls: set[Purchase] = set()

    async def pieces(self, call: Purchase) -> AsyncGenerator[Any, None]:
        """Carry a call out and give its pieces. If the reader walks away, cancel the job.

        An error ends the call without cancelling it. After a timeout, for one, the answer may still
        be wanted.
        """
        self._calls.add(call)
        try:
            async with aclosing(call.pieces()) as pieces:
                async for piece in pieces:
                    yield piece
        except (asyncio.CancelledError, GeneratorExit):
            await self.cancel(call)
            raise
        except Exception:
            self._calls.discard(call)
            raise
        self._calls.discard(call)

    async def cancel_all(self) -> None:
        """Cancel every call that is still open, for a client that is closing.

        A loop that was left with `break` may not have been cleaned up yet.
        """
        try:
            await asyncio.gather(*map(self.cancel, list(self._calls)))
        finally:
            self._calls.clear()

    async def cancel(self, call: Purchase) -> None:
        """Keep a call from paying and ask its seller to stop, unless the call has ended."""
        call.is_cancelled = True
        if call in self._calls:
            with suppress(AMessageError, TimeoutError):  # The deposit caps the loss.
                async with asyncio.timeout(CANCEL_SECONDS), call.sending:
                    if call.request and not call.answer:
                        await ask_to_stop(self._session, call.request)
        self._calls.discard(call)


class AsyncStream:
    """The pieces of an answer, for `async for`. Leaving the loop early cancels the job."""

    def __init__(self, call: Purchase, calls: OpenCalls) -> None:
        self._call = call
        self._calls = calls
        self._pieces = calls.pieces(call)

    @property
    def request(self) -> Message | None:
        """The request, once it is sent."""
        return self._call.request

    @property
    def answer(self) -> Answer | None:
        """The whole answer and its price, once the stream has ended."""
        return self._call.answer

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        """A generator for this one loop.

        Python closes it when the loop is left, even though the stream itself is kept.
        """
        try:
            async for piece in self._pieces:
                yield piece
        finally:
            await self.aclose()

    async def __anext__(self) -> Any:
        return await anext(self._pieces)

    async def aclose(self) -> None:
        """Cancel the job, unless it has ended."""
        await self._calls.cancel(self._call)
        # After Ctrl-C the generator is still being cancelled, which also closes it.
        with suppress(RuntimeError):
            await self._pieces.aclose()
