"""What every measurement needs: agents, inputs from a seed, and a way to report."""

import asyncio
import math
import os
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

from amessage import AsyncClient
from amessage.protocol import layout
from amessage.protocol.records import Draft, Record

PARAGRAPHS = sorted({paragraph for text in topics.values() for paragraph in text.split("\n\n")})
"""English prose that every Python has: its own reference manual."""


MISSES: list[str] = []


class Sizes(NamedTuple):
    messages: int = 10_000
    round_trips: int = 500
    idle_seconds: int = 600
    calls: int = 2000
    stored: int = 1_000_000


class Stage:
    def __init__(self, url: str, folder: Path, chance: random.Random, sizes: Sizes) -> None:
        self.url, self.folder, self.chance, self.sizes = url, folder, chance, sizes
        self.cleanup = AsyncExitStack()

    async def run(self, measure: Callable[["Stage"], Awaitable[None]]) -> None:
        async with self.cleanup:
            await measure(self)

    async def client(self, home: str, **options: Any) -> AsyncClient:
        return await self.cleanup.enter_async_context(
            AsyncClient(**{"url": self.url, **options}, home=self.folder / home)
        )

    async def agent(self, name: str) -> AsyncClient:
        client = await self.client(name)
        client.keys.new(name)
        await client.airdrop("10")
        return client

    def prose(self, size: int) -> str:
        paragraphs, length = [], 0
        for paragraph in self.chance.sample(PARAGRAPHS, min(len(PARAGRAPHS), 10 + size // 10)):
            paragraphs.append(paragraph)
            if (length := length + len(paragraph)) >= size:
                break
        return "\n\n".join(paragraphs)[:size]

    def settings(self, home: str) -> dict[str, str]:
        return {**os.environ, "AMESSAGE_HOME": str(self.folder / home), "AMESSAGE_URL": self.url}

    async def start(
        self, home: str, *arguments: str, printed: bool = False, logged: str = ""
    ) -> asyncio.subprocess.Process:
        settings = self.settings(home)
        log = (
            self.cleanup.enter_context((self.folder / logged).open("w"))
            if logged
            else asyncio.subprocess.PIPE
        )
        pipes = {
            "stdout": asyncio.subprocess.PIPE if printed else asyncio.subprocess.DEVNULL,
            "stderr": log,
        }
        return await asyncio.create_subprocess_exec(
            sys.executable, *arguments, env=settings, **pipes
        )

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


async def confirm_bare(sender: AsyncClient, record: Record) -> None:
    """One transaction, with no journal, no frame and no checks, polled for every 10 ms."""
    link, key = await sender.link(), sender.identity.key
    signed = layout.sign(
        Draft(key.pubkey(), 0, None, records=(record,)),
        (await link.cluster.blockhash()).value.blockhash,
        key,
    )
    await link.node.send(bytes(signed))
    while not (
        (status := (await link.node.statuses([str(signed.signatures[0])]))[0]) and status.confirmed
    ):
        await asyncio.sleep(0.01)
    assert status.err is None


async def timed(work: Awaitable[Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = await work
    return time.perf_counter() - started, result


def report(label: str, figures: str) -> None:
    print(f"  {label:<58}{figures}", flush=True)


def judge(
    label: str, value: float, *, at_least: float = -math.inf, at_most: float = math.inf
) -> None:
    met, bound = (
        at_least <= value <= at_most,
        f"{at_most:,g} or less" if at_most < math.inf else f"{at_least:,.4g} or more",
    )
    MISSES.extend([] if met else [label.strip()])
    report(
        f"=> {label}",
        f"{value:,.{2 * (abs(value) < 100)}f}, for a target of {bound}: {'met' if met else 'MISSED'}",
    )
