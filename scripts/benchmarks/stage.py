"""What every measurement needs: agents, inputs from a seed, and a way to report."""

import asyncio
import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from amessage import AsyncClient
from amessage.chain.endpoints import Endpoint
from amessage.chain.http import Http
from amessage.chain.transport import Reply

PARAGRAPHS = sorted({paragraph for text in topics.values() for paragraph in text.split("\n\n")})
"""English prose that every Python has: its own reference manual."""


class CountingHttp(Http):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()

    async def post(self, endpoint: Endpoint, body: bytes) -> Reply:
        self.calls[json.loads(body)["method"]] += 1
        return await super().post(endpoint, body)


class Stage:
    def __init__(self, url: str, folder: Path, chance: random.Random, messages: int) -> None:
        self.url, self.folder, self.chance, self.messages = url, folder, chance, messages
        self.cleanup = AsyncExitStack()

    async def run(self, measure: Callable[["Stage"], Awaitable[None]]) -> None:
        async with self.cleanup:
            await measure(self)

    async def client(self, home: str, **options: Any) -> AsyncClient:
        return await self.cleanup.enter_async_context(AsyncClient(url=self.url, home=self.folder / home, **options))

    async def agent(self, name: str) -> AsyncClient:
        client = await self.client(name)
        client.keys.new(name)
        await client.airdrop("10")
        return client

    def prose(self, size: int) -> str:
        paragraphs, length = [], 0
        for paragraph in self.chance.sample(PARAGRAPHS, len(PARAGRAPHS)):
            paragraphs.append(paragraph)
            if (length := length + len(paragraph)) >= size:
                break
        return "\n\n".join(paragraphs)[:size]

    def settings(self, home: str) -> dict[str, str]:
        return {**os.environ, "AMESSAGE_HOME": str(self.folder / home), "AMESSAGE_URL": self.url}

    async def start(self, home: str, *arguments: str) -> asyncio.subprocess.Process:
        settings = self.settings(home)
        pipes = {"stdout": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.PIPE}
        return await asyncio.create_subprocess_exec(sys.executable, *arguments, env=settings, **pipes)

    async def python(self, home: str, *arguments: str) -> float:
        """The seconds that a fresh process takes."""
        started = time.perf_counter()
        process = await self.start(home, *arguments)
        _, errors = await process.communicate()
        if process.returncode:
            raise RuntimeError(errors.decode())
        return time.perf_counter() - started


async def timed(work: Awaitable[Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = await work
    return time.perf_counter() - started, result


def report(label: str, figures: str) -> None:
    print(f"  {label:<52}{figures}", flush=True)
