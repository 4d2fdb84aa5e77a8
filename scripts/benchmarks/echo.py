"""A provider that does no work, so that what is measured is the runtime."""

import asyncio
from collections.abc import AsyncIterator

from amessage import Agent, Job, Result

WORK_SECONDS = 2

agent = Agent("bob")


@agent.service("FIXED", price="0.001")
async def fixed(text: str = "") -> str:
    return text


@agent.service("DYNAMIC", max_price="0.001")
async def dynamic(text: str = "") -> Result:
    return Result(text, charge="0.0005")


@agent.service("WORK", price="0.0001")
async def work() -> None:
    await asyncio.sleep(WORK_SECONDS)


@agent.service("WORDS", max_price="0.2")
async def words(job: Job, count: int, pause_seconds: float) -> AsyncIterator[str]:
    for number in range(count):
        job.charge("0.00001")
        yield f"word{number} "
        await asyncio.sleep(pause_seconds)
