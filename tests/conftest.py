import asyncio
import shutil
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from hypothesis import settings

from amessage import Agent, AsyncClient
from tests.support import Cli, Spoiler, eventually, localnet, unset_identity_and_proxies

CHAINS = ["embedded", "embedded-v0", "validator", "validator-v0"]
SLOT_MS = {"embedded": 20, "validator": 50}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--chain",
        choices=CHAINS,
        default="embedded",
        help="The node to test on. -v0 lacks transaction v1.",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--chain").startswith("validator"):
        for item in items:
            if item.get_closest_marker("validator"):
                item.add_marker(pytest.mark.skip(reason="needs --chain validator"))


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keep every test away from the real home folder, and from whatever listens on the default port."""
    monkeypatch.setenv("AMESSAGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AMESSAGE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    unset_identity_and_proxies(monkeypatch)


@pytest.fixture(scope="session")
def has_v1(request):
    return not request.config.getoption("--chain").endswith("-v0")


@pytest.fixture(scope="session")
def node_url(request, has_v1, tmp_path_factory):
    """A process of its own, so that nothing a test patches can reach it."""
    backend = request.config.getoption("--chain").removesuffix("-v0")
    options = [
        "--backend",
        backend,
        "--slot-ms",
        SLOT_MS[backend],
        *([] if has_v1 else ["--no-v1"]),
    ]
    with localnet(tmp_path_factory.mktemp("node"), *options) as url:
        yield url


@pytest.fixture(scope="session")
def unshare():
    """Put before a command, it gives that no network, and processes and mounts of its own."""
    words = "unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"
    if (
        not shutil.which("unshare")
        or subprocess.run([*words, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs Linux user namespaces")
    return words


@pytest.fixture
async def connect(tmp_path, node_url):
    """Opens a client on a home of its own. Its notices gather in `notices`."""
    async with AsyncExitStack() as stack:

        async def open_client(home, **options):
            notices = []
            options = {
                "url": node_url,
                "home": tmp_path / home,
                "on_notice": notices.append,
                "auto_settle": False,
                **options,
            }
            client = await stack.enter_async_context(AsyncClient(**options))
            client.notices = notices
            return client

        yield open_client


@pytest.fixture
def agents(connect):
    """Funded agents who share nothing but the chain."""

    async def make(name, sol, options):
        client = await connect(name, **options)
        client.keys.new(name)
        if sol:
            await client.airdrop(sol)
        return client

    return lambda *names, sol="2", **options: asyncio.gather(
        *(make(name, sol, options) for name in names)
    )


@pytest.fixture
async def pair(agents):
    return await agents("alice", "bob")


@pytest.fixture
def cli(tmp_path, node_url):
    """The real program, as the owner of a home."""
    return lambda home: Cli(tmp_path / home, node_url)


@pytest.fixture
async def spoiler():
    """Pass it to a client as `transport`."""
    transport = Spoiler()
    yield transport
    await transport.close()


@pytest.fixture
def provider(tmp_path, node_url):
    """An Agent on a home that `agents` made. Its notices gather in `notices`."""

    def make(home="bob", **options):
        notices = []
        agent = Agent(
            **{"home": tmp_path / home, "url": node_url, "on_notice": notices.append, **options}
        )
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
            await eventually(
                lambda: task.done() or any(line.startswith("Serving") for line in agent.notices)
            )
            yield task
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
            if not task.cancelled() and not getattr(task, "may_fail", False):
                task.result()

    async with AsyncExitStack() as stack:
        yield lambda agent: stack.enter_async_context(serving(agent))
