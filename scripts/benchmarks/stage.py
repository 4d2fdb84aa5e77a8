"""What every measurement needs: agents, inputs from a seed, and a way to report."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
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
    def __init__(self, url: str, folder: Path, chance: random.Random, messages: int, stored: int) -> None:
        self.url, self.folder, self.chance, self.messages, self.stored = url, folder, chance, messages, stored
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

    async def start(self, home: str, *arguments: str, printed: bool = False) -> asyncio.subprocess.Process:
        settings = self.settings(home)
        pipes = {
            "stdout": asyncio.subprocess.PIPE if printed else asyncio.subprocess.DEVNULL,
            "stderr": asyncio.subprocess.PIPE,
        }
        return await asyncio.create_subprocess_exec(sys.executable, *arguments, env=settings, **pipes)

    async def python(self, home: str, *arguments: str) -> float:
        """The seconds that a fresh process takes."""
        started = time.perf_counter()
        process = await self.start(home, *arguments)
        _, errors = await process.communicate()
        if process.returncode:
            raise RuntimeError(errors.decode())
        return time.perf_counter() - started

    async def footprint(self, home: str, *arguments: str) -> tuple[float, float]:
        """The seconds and the peak megabytes that a fresh process takes."""
        started, megabytes = time.perf_counter(), 0.0
        process = await self.start(home, *arguments)
        ending = asyncio.create_task(process.communicate())
        while not (await asyncio.wait([ending], timeout=0.02))[0]:
            megabytes = max(megabytes, peak_megabytes(process.pid))
        if process.returncode:
            raise RuntimeError(ending.result()[1].decode())
        return time.perf_counter() - started, megabytes


def peak_megabytes(pid: int) -> float:
    """Of resident memory. Linux only."""
    with suppress(OSError, TypeError):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
    return 0


async def timed(work: Awaitable[Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = await work
    return time.perf_counter() - started, result


def report(label: str, figures: str) -> None:
    print(f"  {label:<52}{figures}", flush=True)
