"""The explorer while things happen: on either chain, with a daemon and a node of this module's own."""

import json
import re
import shlex
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from amessage import Attachment, Client, Sol
from tests.conftest import SLOT_MS
from tests.support import Cli, localnet
from tests.web.page import copied, fact

pytestmark = [pytest.mark.slow, pytest.mark.both_chains]


class Node:
    """One that can hang, and start again with a new ledger at the same address."""

    def __init__(self, backend, folders):
        self._options, self._folders = (
            ("--backend", backend, "--slot-ms", SLOT_MS[backend]),
            folders,
        )
        self._stack, self._port = ExitStack(), 0
        self.reset()

    def reset(self):
        self.close()
        before = set(psutil.Process().children(recursive=True))
        self.url = self._stack.enter_context(
            localnet(self._folders.mktemp("node"), *self._options, "--port", self._port)
        )
        self._port = self.url.rpartition(":")[2]
        self._processes = set(psutil.Process().children(recursive=True)) - before

    @contextmanager
    def hanging(self):
        with ExitStack() as stack:
            for process in self._processes:
                process.suspend()
                stack.callback(process.resume)
            yield

    def close(self):
        self._stack.close()


@pytest.fixture(scope="module")
def stage(request, chromium, tmp_path_factory):
    """The explorer is the seller's."""
    with ExitStack() as stack:
        node = Node(request.config.getoption("--chain").removesuffix("-v0"), tmp_path_factory)
        stack.callback(node.close)
        clients = {}
        for name in "seller", "buyer":
            client = stack.enter_context(
                Client(url=node.url, home=tmp_path_factory.mktemp(name), auto_settle=False)
            )
            client.keys.new(name)
            client.airdrop(2)
            clients[name] = client
        clients["seller"].contacts.add("buyer", clients["buyer"].address)
        clients["buyer"].contacts.add("seller", clients["seller"].address)
        cli = Cli(clients["seller"].home.path, node.url)
        daemon = stack.enter_context(cli.background("indexer", "run", "--http", 0, "--json"))
        yield SimpleNamespace(
            node=node, cli=cli, link=json.loads(daemon.stdout.readline())["url"], **clients
        )


@pytest.fixture
def show(tab, stage):
    def open_route(route):
        tab.goto("about:blank")
        tab.goto(f"{stage.link}#/{route}")
        expect(tab.locator("#health")).to_have_text(re.compile("Lag"))

    return open_route


def test_a_paid_follow_up_moves_its_thread_up_and_the_copied_command_answers_it(tab, show, stage):
    first = stage.buyer.send("seller", "What would a survey cost?")
    stage.seller.reply(first.id, "About this much.")
    stage.buyer.send("seller", "Something else.")
    show("conversations")
    expect(tab.locator(".gist")).to_have_text(["Something else.", "What would a survey cost?"])
    expect(tab.locator(".needs-you")).to_be_empty()

    stage.buyer.send(
        "seller", "Then do it.", reference=first.message_id, max_price="0.05", deadline="1h"
    )
    expect(tab.locator(".summary").first).to_have_text(
        re.compile("survey cost.*Then do it.*0.05 SOL held")
    )
    [todo] = stage.cli("status")
    expect(tab.locator(".needs-you .todo")).to_have_text(
        re.compile(f"{todo['summary']}It saysThen do it.59m")
    )

    tab.locator(".needs-you .todo").click()
    command = copied(tab, tab.locator(".todos"))
    assert command == todo["command"]
    stage.cli(*shlex.split(command.replace("SOL", "0.02"))[1:])
    expect(tab.locator(".summary[aria-current]")).to_have_text(
        re.compile("answered.*0.02 SOL charged")
    )
    expect(tab.locator(".needs-you")).to_be_empty()


def test_an_accepted_quote_and_a_request_with_an_unknown_reference_show_their_money(
    tab, show, stage
):
    asked = stage.buyer.send("seller", "A ride, please.")
    quote = stage.seller.reply(asked.id, quote="0.03")
    show("conversations")
    expect(tab.locator(".summary").first).to_contain_text("quoted")
    stage.buyer.accept(quote.id)
    expect(tab.locator(".summary").first).to_have_text(re.compile("A ride.*0.03 SOL"))
    stage.buyer.send("seller", "As we agreed.", reference="from-another-store", pay="0.004")
    expect(tab.locator(".summary").first).to_have_text(
        re.compile(r"As we agreed.*unanswered.*\+0.004 SOL")
    )


def test_a_file_downloads_from_the_thread_and_a_long_text_stays_open(tab, show, stage):
    file = Attachment("रिपोर्ट.txt", "एक दो".encode())
    text = " ".join(map(str, range(2000)))
    sent = stage.buyer.send("seller", text, files=[file], max_price="0.01")
    show(f"conversations/{sent.id}")
    with tab.expect_download() as saving:
        tab.locator(".entry button.file").click()
    assert (saving.value.suggested_filename, Path(saving.value.path()).read_bytes()) == (
        file.name,
        file.data,
    )

    tab.get_by_text("Show more").click()
    stage.seller.reply(sent.id, "Read it.", charge="0.001")
    expect(tab.locator(".entry").first).to_contain_text("0.001 SOL charged")
    expect(tab.locator(".entry .foreign-block").first).to_have_text(text)


def test_a_countdown_ends_in_a_refund(tab, show, stage):
    show("escrows")
    sent = stage.seller.send("buyer", "Nobody will answer this.", max_price="0.07", deadline="8s")
    row = tab.locator(".escrow", has_text=sent.id)
    expect(row).to_contain_text("Nobody will answer this.")
    expect(row.get_by_role("timer")).to_have_text(re.compile(r"^\d+s$"))
    expect(row).to_have_text(re.compile("^refunded.*0.07 SOL returned"), timeout=60_000)


def test_the_totals_are_the_statements(tab, show, stage):
    stage.buyer.send("seller", "On trust.", max_price="0.006", escrow=False)
    stage.seller.send("buyer", "A deposit.", max_price="0.008")
    stage.buyer.transfer("seller", "0.1")
    stage.seller.send("buyer", "A price.", pay="0.002")
    show("activity")
    statement = stage.cli(*shlex.split(copied(tab, tab.locator(".statement")))[1:])
    labels = {
        "earned": "Earned",
        "spent": "Spent",
        "fee": "Fees",
        "refunded": "Came back",
        "airdrop": "Airdrops",
    }
    labels |= {
        "transferred_in": "Transfers in",
        "held": "In escrow now",
        "owes": "You owe",
        "owed": "Owed to you",
    }
    assert statement["complete"] and statement["owes_lamports"] == 6 * 10**6
    for name, label in labels.items():
        expect(fact(tab, label)).to_have_text(
            f"{Sol.from_lamports(statement[f'{name}_lamports'])} SOL"
        )
    expect(tab.locator(".period")).to_contain_text("UTC")


def test_a_node_that_hangs_is_shown_and_then_forgotten(tab, show, stage):
    show("status")
    with stage.node.hanging():
        expect(tab.locator("#banner")).to_contain_text("The node is failing", timeout=60_000)
        expect(fact(tab, "Health")).not_to_have_text("Healthy")
    expect(tab.locator("#banner")).to_be_hidden(timeout=60_000)
    expect(fact(tab, "Health")).to_have_text("Healthy")


def test_a_ledger_that_is_reset_under_the_open_page(tab, show, stage):
    """It comes last, since it ends the others' chain."""
    tab.tolerated += ["503", "404", "net::ERR_"]
    old = stage.buyer.send("seller", "On the old ledger.", pay="0.001")
    show(f"conversations/{old.id}")
    expect(tab.locator(".entry")).to_contain_text("On the old ledger.")
    stage.node.reset()
    expect(tab.locator("#banner")).to_contain_text("so this shows the new one", timeout=60_000)
    expect(tab.locator("main")).not_to_contain_text("On the old ledger.")
    buyer = Cli(stage.buyer.home.path, stage.node.url)
    buyer("airdrop", 1)
    buyer("send", "seller", "On the new ledger.", "--pay", "0.002")
    expect(tab.locator(".summary .gist")).to_have_text(["On the new ledger."])
