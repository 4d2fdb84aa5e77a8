"""An auction among three workers, all in one process: `python examples/auction.py`.

Each worker has a call-out fee and a rate, so a different one is cheapest for small, middling and large jobs.
"""

import asyncio

from amessage import Agent, AsyncClient, Sol

# Name: (call-out fee, price of each number).
WORKERS = {"ant": ("0.0001", "0.00005"), "bee": ("0.0005", "0.00001"), "cow": ("0.002", "0.000001")}


def worker(name: str, fee: Sol, rate: Sol) -> Agent:
    agent = Agent(name, auctions=["sums"])

    @agent.service("SUM", quote=lambda numbers: fee + rate * len(numbers))
    def add_up(numbers: list[int]) -> int:
        return sum(numbers)

    return agent


async def main() -> None:
    serving = [
        asyncio.create_task(worker(name, *map(Sol, prices)).serve())
        for name, prices in WORKERS.items()
    ]
    subtasks = [
        {"action": "SUM", "parameters": {"numbers": list(range(count))}} for count in (5, 50, 500)
    ]
    async with AsyncClient("alice") as alice:
        while not {"ant", "bee", "cow"} <= {each.name for each in await alice.services("SUM")}:
            await asyncio.sleep(0.2)
        awards = await alice.auction(
            "Three sums", subtasks, max_price="0.01", bidding="4s", topic="sums"
        )
        for award in awards:
            winner = alice.home.names()[award.winner]
            print(
                f"{winner} won with {award.answer.charged} SOL and answered {award.answer.result}."
            )
    for task in serving:
        task.cancel()
    await asyncio.wait(serving)


asyncio.run(main())
