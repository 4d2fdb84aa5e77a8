import pytest


@pytest.fixture
async def spoiled_reader(agents, spoiler):
    """alice on the real node, and bob behind the spoiler, caught up."""
    [alice], [bob] = await agents("alice"), await agents("bob", transport=spoiler)
    await bob.sync()
    return alice, bob


@pytest.fixture
async def spoiled_sender(agents, spoiler):
    """alice behind the spoiler, and bob on the real node."""
    [alice], [bob] = await agents("alice", transport=spoiler), await agents("bob")
    return alice, bob
