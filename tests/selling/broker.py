"""Three providers for a test: a broker that hires the other two, and streams what they say."""

import asyncio

from amessage import Agent, Job, Result, Sol

WORD = Sol("0.0005")
broker, upper, counter = Agent("broker"), Agent("upper"), Agent("counter")


@upper.service("UPPER", price="0.001")
async def shout(text: str):
    return text.upper()


@counter.service("COUNT", max_price="0.002")
async def count(text: str):
    return Result(len(text), charge="0.0007")


@broker.service("REPORT", max_price="0.01")
async def report(job: Job, text: str):
    loud = await job.hire("UPPER", {"text": text}, seller="upper")
    length = await job.hire("COUNT", {"text": loud.result}, seller="counter")
    for word in [*loud.result.split(), str(length.result)]:
        await asyncio.sleep(0.1)
        job.charge(WORD)
        yield f"{word} "
