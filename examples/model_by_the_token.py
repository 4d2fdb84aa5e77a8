"""Sells a server that speaks OpenAI's chat API, such as llama.cpp or vLLM, by the token.

    MODEL_URL=http://127.0.0.1:8080/v1 MODEL=llama amessage serve examples/model_by_the_token.py:agent
    amessage call COMPLETE prompt="Why is the sky blue?" --as alice

Set MODEL_KEY if the server wants one.
"""

import os
from collections.abc import AsyncIterator
from typing import Annotated

import httpx2
from msgspec import Meta

from amessage import Agent, Job, Refusal, Result, Sol

PER_MILLION_READ, PER_MILLION_WRITTEN = Sol("0.25"), Sol("2")
BYTES_A_TOKEN = 4
"""A guess, which stands until the server has counted."""

agent = Agent("writer", concurrency=16)
server = httpx2.AsyncClient(
    base_url=os.environ["MODEL_URL"],
    headers={"Authorization": f"Bearer {os.environ.get('MODEL_KEY', 'none')}"},
    timeout=60,
)


def price(read: int = 0, written: int = 0) -> Sol:
    return (PER_MILLION_READ * read + PER_MILLION_WRITTEN * written) / 1_000_000


@agent.service("COMPLETE", max_price="0.01")
async def complete(
    job: Job, prompt: str, max_tokens: Annotated[int, Meta(ge=1, le=4000)] = 1000
) -> AsyncIterator[str | Result]:
    """Answers a prompt. 0.25 SOL for a million tokens read, and 2 SOL for a million written."""
    prompt_tokens = len(prompt.encode()) // BYTES_A_TOKEN
    if price(prompt_tokens, max_tokens) > job.price:
        raise Refusal(
            "That could cost more than the price.",
            resolution="Shorten the prompt, or lower max_tokens.",
        )
    job.charge(price(read=prompt_tokens))
    request = {
        "model": os.environ["MODEL"],
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    usage = None
    async with server.sse("chat/completions", method="POST", json=request) as events:
        events.response.raise_for_status()
        async for event in events:
            if event.data == "[DONE]":
                break
            chunk = event.json()
            usage = chunk.get("usage") or usage
            for choice in chunk["choices"]:
                if text := choice["delta"].get("content"):
                    job.charge(price(written=1))  # A buyer who cancels pays for what it has had.
                    yield text
        else:
            raise ConnectionError("the stream ended early")
    if usage:
        yield Result(charge=price(usage["prompt_tokens"], usage["completion_tokens"]))


if __name__ == "__main__":
    agent.run()
