"""An HTTP API as a handler, for `amessage serve --forward`.

Each job is one POST, and server-sent events are streamed to the buyer.
"""

import json
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx2

from amessage.chain.endpoints import Endpoint
from amessage.chain.http import client_for, without_logging_urls
from amessage.chain.transport import Unreachable
from amessage.errors import UsageError
from amessage.protocol.amounts import Sol, computed_sol
from amessage.protocol.limits import ENVELOPE_BYTES
from amessage.protocol.text import one_line
from amessage.provider.job import Job, Result
from amessage.provider.refusals import Outage, Refusal, no_files, too_long

CHARGE_HEADER = "AMessage-Charge"
CHARGE_EVENT = "charge"
ERROR_EVENT = "error"
BUYERS_MISTAKE_STATUSES = 400, 413, 422
"""What an API says with these is meant for its caller. Any other error may show its insides."""
TIMEOUTS = httpx2.Timeout(None, connect=10)
"""The job's own timeout covers the rest."""


def handler(url: str, headers: Sequence[str] = ()) -> Callable[[Job], AsyncGenerator[Any, None]]:
    """A handler that posts each job's parameters to a URL as JSON, and answers with the response.

    headers: Lines such as `Authorization: Bearer TOKEN`, which go with every request.
    """
    endpoint = _endpoint(url)
    own_headers = dict(_header(line) for line in headers)

    async def forward(job: Job) -> AsyncGenerator[Any, None]:
        if job.attachments:
            raise no_files()
        try:
            # A client for each job: a shared pool would look through all its connections each time.
            async with client_for(endpoint, timeout=TIMEOUTS) as client:
                request = client.build_request(
                    "POST", url, json=job.parameters, headers=own_headers | _job_headers(job)
                )
                with without_logging_urls():
                    response = await client.send(request, stream=True)
                async with aclosing(response), aclosing(_read_answer(job, response)) as pieces:
                    async for piece in pieces:
                        yield piece
        except (httpx2.HTTPError, Unreachable) as error:
            raise Outage(f"{endpoint} did not answer: {type(error).__name__}") from None

    return forward


def _endpoint(url: str) -> Endpoint:
    try:
        parsed = httpx2.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host:
            return Endpoint(url)
    except httpx2.InvalidURL:
        pass
    raise UsageError(
        "bad_url",
        "That is not a URL to forward to.",
        "Write it like http://127.0.0.1:8000/translate.",
    )


def _header(line: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w-]+): *([ -~]*?) *", line, re.ASCII)
    if match is None:  # It is not quoted, since it may be a secret.
        raise UsageError(
            "bad_header", "A header is not of the form NAME: VALUE.", "Quote it whole, on one line."
        )
    return match[1], match[2]


def _job_headers(job: Job) -> dict[str, str]:
    return {
        "Idempotency-Key": job.id,
        "AMessage-Sender": job.sender,
        "AMessage-Action": quote(job.action or "", safe=""),  # It is the buyer's text.
        "AMessage-Price": str(job.price),
    }


async def _read_answer(job: Job, response: httpx2.Response) -> AsyncGenerator[Any, None]:
    """Yield the API's response: one `Result`, or the data of each of its server-sent events."""
    if response.status_code in BUYERS_MISTAKE_STATUSES:
        words = one_line((await _body(response)).decode(errors="replace"), 300)
        raise Refusal(f"The service refuses the request: {words}", "bad_parameters")
    if not response.is_success:
        raise Outage(f"the API answered with status {response.status_code}")
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type != "text/event-stream":
        body = await _body(response)
        charge = _stated_charge(response.headers.get(CHARGE_HEADER))
        yield _result(body, media_type, charge)
        return
    async for event in httpx2.EventSource(response):
        if event.event == CHARGE_EVENT:
            job.charge(_stated_charge(event.data) or 0)
        elif event.event == ERROR_EVENT:
            raise Outage(f"the API's stream ended with an error: {one_line(event.data, 300)}")
        elif event.event == "message":
            yield event.data
    if job.progress.charged_lamports is None:
        # The header is the price of the whole stream, so it counts only once that has ended.
        job.progress.is_stream = True
        yield Result(charge=_stated_charge(response.headers.get(CHARGE_HEADER)))


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) >= ENVELOPE_BYTES:
            raise too_long()
    return bytes(body)


def _result(body: bytes, media_type: str, charge: Sol | None) -> Result:
    if body and media_type.endswith(("/json", "+json")):
        return Result(json.loads(body), charge)
    return Result.of_bytes(body, charge)


def _stated_charge(stated: str | None) -> Sol | None:
    try:
        return None if stated is None else computed_sol(stated)
    except UsageError as error:
        raise Outage(
            f"in the API's {CHARGE_HEADER} header or its charge event, {error.description}"
        ) from None
