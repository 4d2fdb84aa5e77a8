import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from amessage import Agent
from tests.support import eventually


@pytest.fixture
def provider(tmp_path, node_url):
    """An Agent on a home that `agents` made. Its notices gather in `notices`."""

    def make(home="bob", **options):
        notices = []
        agent = Agent(**{"home": tmp_path / home, "url": node_url, "on_notice": notices.append, **options})
        agent.notices = notices
        return agent

    return make


@pytest.fixture
async def start():
    """Serve until the test ends. Gives the task, once the agent is ready."""

    @asynccontextmanager
    async def serving(agent):
        agent.notices.clear()
        task = asyncio.create_task(agent.serve())
        try:
            await eventually(lambda: task.done() or any(line.startswith("Serving") for line in agent.notices))
            yield task
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
            if not task.cancelled() and not getattr(task, "may_fail", False):
                task.result()

    async with AsyncExitStack() as stack:
        yield lambda agent: stack.enter_async_context(serving(agent))
