import asyncio

import pytest


@pytest.fixture
def team(agents):
    """A space of the first agent, as each of them opens it from a home of its own. `space.client` is that agent."""

    async def make(*names, sol="5", **options):
        owner, *others = clients = await agents(*names, sol=sol, **options)
        first = await owner.new_space("team")
        await first.admit(*(other.address for other in others))
        spaces = [
            first,
            *await asyncio.gather(*(other.use_space(f"{owner.address}/team") for other in others)),
        ]
        for space, client in zip(spaces, clients, strict=True):
            space.client = client
        return spaces

    return make
