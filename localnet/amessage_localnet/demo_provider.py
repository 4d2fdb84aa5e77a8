"""The provider that `amessage demo --web` keeps running.

With it, the explorer lists services that really answer.
"""

from amessage import Agent, Result, Sol
from amessage.cli import render

agent = Agent("counter")


@agent.service("COUNT", max_price="0.005", response_time="10s")
async def count(text: str) -> Result:
    """Counts the words in a text, at 0.0001 SOL a word."""
    words = len(text.split())
    return Result(f"{render.count(words, 'word')}.", charge=Sol("0.0001") * words)


@agent.service("SORT", price="0.0005", response_time="10s")
async def sort(text: str) -> str:
    """Puts the lines of a text in order."""
    return "\n".join(sorted(text.splitlines()))


if __name__ == "__main__":
    agent.run()
