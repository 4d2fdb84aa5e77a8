"""A provider that does no work, so that what is measured is the runtime."""

from amessage import Agent, Result

agent = Agent("bob")


@agent.service("FIXED", price="0.001")
async def fixed(text: str = "") -> str:
    return text


@agent.service("DYNAMIC", max_price="0.001")
async def dynamic(text: str = "") -> Result:
    return Result(text, charge="0.0005")
