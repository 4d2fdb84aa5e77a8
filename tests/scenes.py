"""Set-up that is made once, by a module's fixture, for several tests to read.

Such a fixture is marked `@scene`. It makes its agents with `cast`, and returns their homes and what
they did. A test opens a home again with `connect` or `cli`, and changes nothing that another reads.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import pytest_asyncio

from amessage import AsyncClient
from tests.support import unset_identity_and_proxies

scene = pytest_asyncio.fixture(scope="module", loop_scope="module")


@asynccontextmanager
async def cast(folder, node_url, *names):
    """Funded agents with homes in `folder`, as the `agents` fixture makes them for one test."""

    async def funded(name):
        client = AsyncClient(
            url=node_url, home=folder / name, on_notice=lambda line: None, auto_settle=False
        )
        await stack.enter_async_context(client)
        client.keys.new(name)
        await client.airdrop("2")
        return client

    # A module's fixtures run before `private_home` does.
    with pytest.MonkeyPatch.context() as patch:
        unset_identity_and_proxies(patch)
        async with AsyncExitStack() as stack:
            yield await asyncio.gather(*map(funded, names))
