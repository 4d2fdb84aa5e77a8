"""The manual's examples run as printed, and it leaves no command out."""

import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cli_reference
import pytest
import typer

from amessage import Client, Home
from amessage.chain.releases import PROGRAMS
from amessage.cli.main import app
from amessage_localnet.faults.hosts import HOSTS
from amessage_localnet.launch import running
from tests.support import ROOT, Cli, blocks, localnet

pytestmark = [pytest.mark.both_chains, pytest.mark.slow]

STAYS = re.compile(r"amessage (serve|localnet|indexer run(?!.* --once))")
WORKER = """
from amessage import Agent
agent = Agent("bob")
agent.service("SUM", price="0.001")(lambda numbers: sum(numbers))
agent.service("VOTE")(lambda choices: choices[0])
"""

embedded_only = pytest.mark.skipif(
    "'validator' in config.getoption('--chain')", reason="it has a chain of its own"
)


class Reader:
    """Types a page's commands. Capitals stand for values that the page leaves to its reader."""

    def __init__(self, user, folder, stack):
        self.user, self.folder, self.stack = user, folder, stack
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.options = {
            "cwd": folder,
            "text": True,
            "env": {**user.env, "PATH": path, "HOME": str(folder)},
        }

    def run(self, *command):
        done = subprocess.run(command, capture_output=True, **self.options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run_python(self, code):
        assert self.run(sys.executable, "-c", code).splitlines() == re.findall(
            r"print.*  # (.*)", code
        )

    @contextmanager
    def staying(self, command):
        """For what runs until it is stopped. Its first line says that it is up."""
        command = command.replace("--http 8080", "--http 0").replace(
            "localnet", "localnet --port 0"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(
            ["bash", "-c", f"exec {command}"], **pipes, **self.options
        ) as process:
            try:
                yield process.stdout.readline()
            finally:
                process.send_signal(signal.SIGTERM)
                said = process.communicate()[0]
            assert process.returncode == 0, said

    def type(self, block, keep_running=False, **values):
        printed = ""
        for line in filter(None, block.replace("\\\n", "").splitlines()):
            for name, value in values.items():
                line = re.sub(rf"\b{name}\b", value, line)
            if not STAYS.match(line):
                printed += self.run("bash", "-euc", line)
            elif keep_running:
                self.stack.enter_context(self.staying(line))
            else:
                with self.staying(line) as first:
                    printed += first
        return printed


@pytest.fixture
def reader(cli, tmp_path):
    with ExitStack() as stack:
        yield Reader(cli("home"), tmp_path, stack)


@pytest.fixture
async def settled(reader, connect):
    """One who has made and funded the keys that the pages use."""
    client = await connect("home")
    for name in "alice", "bob", "carol", "dave", "taxi":
        client.keys.new(name)
        await client.airdrop(1, name)
    return reader


def test_the_readme_and_the_pages_that_go_on_from_it(reader, tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    _, first_message, _, browsing, sharing = blocks("README.md", "sh")
    assert "0.004 SOL charged, 0.006 SOL refunded" in reader.type(first_message)
    assert len(list(tmp_path.glob("inbox/.aea/message-*.json"))) == 1
    assert "agrees with the chain" in reader.type(browsing) and "one at a time" in reader.run(
        "bash", "-euc", sharing
    )
    assert "In all: alice paid bob 0.004 SOL" in reader.type(blocks("docs/history.md", "sh")[0])

    seller, buyer = blocks("README.md", "python")
    reader.type("amessage keys new translator\namessage airdrop 1 --as translator")
    with subprocess.Popen([sys.executable, "-c", seller], **reader.options) as serving:
        try:
            reader.run_python(buyer)
        finally:
            serving.terminate()
    assert serving.returncode == 0 and len([line for line in seller.splitlines() if line]) <= 10


@pytest.fixture(params=HOSTS)
def hosted_reader(request, tmp_path):
    with localnet(tmp_path / "node", "--faults", request.param) as url, ExitStack() as stack:
        yield Reader(Cli(tmp_path / "home", url), tmp_path, stack)


@embedded_only
@pytest.mark.timeout(400)
def test_the_readme_on_a_hosted_node(hosted_reader, tmp_path):
    test_the_readme_and_the_pages_that_go_on_from_it(hosted_reader, tmp_path)


@embedded_only
@pytest.mark.timeout(400)
def test_both_programs_and_a_large_file_get_through_a_hosted_node(hosted_reader, tmp_path):
    (file := tmp_path / "noise").write_bytes(random.Random(0).randbytes(150_000))
    user = hosted_reader.user
    user("keys", "new", "alice"), user("keys", "new", "bob"), user("airdrop", 2)
    for program in PROGRAMS:
        assert user("programs", "deploy", program.name)["address"] != str(program.local_address)
    sent = user("send", "bob", "--file", file)
    assert len(sent["transactions"]) > 50
    with Client("bob", url=user.env["AMESSAGE_URL"], home=user.home) as bob:
        assert bob.show(sent["id"]).attachments[0].data == file.read_bytes()


def test_the_sdk_pages(reader):
    for code in blocks("docs/sdk.md", "python") + blocks("docs/selling.md", "python"):
        reader.run_python(code)


def test_payments_and_recovery(settled, tmp_path):
    assert "0.006 SOL refunded" in settled.type("".join(blocks("docs/payments.md", "sh")))
    settled.type(blocks("docs/recovery.md", "sh")[0].replace("/new/place", "moved"))
    assert Home(tmp_path / "moved").keys.list() == Home(tmp_path / "home").keys.list()


def test_deals(settled):
    printed = settled.type(blocks("docs/deals.md", "sh")[0]).splitlines()
    header, row = (line.split() for line in blocks("docs/deals.md", "text")[0].splitlines())
    assert printed[-4].split() == header and printed[-3].split()[3:] == row[3:]
    assert ",escrow,answered,SOL,10000000,4000000,6000000,0," in printed[-1]


def test_conversations_and_selling(settled, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    quote, services, auction, vote = blocks("docs/conversations.md", "sh")
    settled.type(f"amessage serve {ROOT}/examples/ride_booking.py:agent", keep_running=True)
    asking, accepting = quote.splitlines()
    quote_id = settled.user(*shlex.split(asking)[1:])["response"]["id"]
    assert "Arrived" in settled.type(accepting, QUOTE_ID=quote_id) and "RIDE" in settled.type(
        services
    )
    settled.type(auction.replace("--bidding 10s", "--bidding 2s"), keep_running=True)
    assert "yes" in settled.type(vote.replace("--quorum 2 --timeout 1m", "--quorum 1 --timeout 2s"))
    (tmp_path / "render.py").write_text("#!/bin/cat")
    (tmp_path / "render.py").chmod(0o755)
    assert settled.type("".join(blocks("docs/selling.md", "sh"))).count("\n") == 3


def test_buying(settled):
    (serving, *buying), status = (
        blocks("docs/buying.md", "sh")[0].splitlines(),
        blocks("docs/buying.md", "sh")[1],
    )
    settled.type(serving, keep_running=True)
    while "SHOUT" not in settled.type(buying[0]):
        pass
    assert settled.type(buying[1]) == blocks("docs/buying.md", "text")[0]
    settled.run_python(blocks("docs/buying.md", "python")[0])
    assert settled.type(status) == "Nothing needs you.\n"


def test_inboxes_and_the_indexer(settled, tmp_path):
    (repository := tmp_path / "code/web").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", repository], check=True)
    setting_up, working = blocks("docs/aea.md", "sh")
    bob = settled.user("address", "--as", "bob")["address"]
    settled.type(
        f"{setting_up}amessage send web Hello --as bob\namessage indexer run --once", ADDRESS=bob
    )
    settled.options["cwd"] = repository
    [file] = repository.glob(".aea/message-*.json")
    assert file.name in settled.type(
        working.replace("aea check ", "aea check || [ $? = 1 ] "), FILE=file.name
    )
    assert "not running" in settled.type(blocks("docs/indexer.md", "sh")[0], ADDRESS=bob)
    (handler := repository / "handle.py").write_text("#!/bin/cat")
    handler.chmod(0o755)
    assert "Following" in settled.type(blocks("docs/indexer.md", "sh")[1])


def test_going_to_devnet_on_a_chain_without_the_programs(tmp_path):
    """AMESSAGE_URL overrides the setting that the page makes, so this stays on loopback."""
    with running(slot_ms=20, programs=False) as node:
        reader, (starting, deploying) = (
            Reader(Cli(tmp_path / "home", node.url), tmp_path, None),
            blocks("docs/devnet.md", "sh"),
        )
        assert "no verified escrow" in reader.type(
            f"amessage keys new alice\namessage keys new bob\n{starting}"
        )
        *own, adopting = deploying.split("amessage programs use")
        address = reader.type(own[0]).splitlines()[-1].split()[0]
        assert (
            reader.type(f"amessage programs use{adopting}", ID=address).count(
                "release of the coord program"
            )
            == 2
        )


def test_the_reference_is_current_and_every_help_has_an_example_of_its_command():
    assert cli_reference.PAGE.read_text() == cli_reference.page(), "run scripts/cli_reference.py"
    root = typer.main.get_command(app)
    for command, context in cli_reference.commands(root, typer.Context(root, info_name="amessage")):
        assert f"Example:\n  {context.command_path}" in command.epilog


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / (target or Path(page).name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ], anchor
    assert page == "README.md" or page in (ROOT / "README.md").read_text()
