"""What tests share: the CLI as a process, hand-made transactions, and a node whose answers can be spoiled."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import time
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from solders.compute_budget import set_compute_unit_limit
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.message import Message, MessageV0
from solders.pubkey import Pubkey
from solders.system_program import TransferParams, transfer
from solders.transaction import VersionedTransaction

from amessage import AMessageError
from amessage.chain.http import Http
from amessage.chain.transport import Reply
from amessage.engine import orders
from amessage.mail.post import complete
from amessage.protocol import body, envelope, layout
from amessage.protocol.records import MEMO_V1, MEMO_V3, Draft, Parcel
from amessage_indexer.daemon import Daemon
from amessage_indexer.settings import Settings

FEE = 5_000
ROOT = Path(__file__).parents[1]


def blocks(page, language):
    """The examples on a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Cli:
    def __init__(self, home, url):
        self.home = home
        self.env = {**os.environ, "AMESSAGE_HOME": str(home), "AMESSAGE_URL": url}

    def command(self, arguments):
        return [sys.executable, "-m", "amessage", *map(str, arguments)]

    def run(self, *arguments, stdin="", code=0):
        done = subprocess.run(
            self.command(arguments), env=self.env, input=stdin, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    def __call__(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, code=1):
        """A failure is one line for people and the protocol's error object for programs."""
        done = self.run(*arguments, "--json", code=code)
        error = json.loads(done.stdout)["error"]
        assert (
            done.stderr.splitlines()[-1] == f"error: {error['description']} {error['resolution']}"
        )
        assert error["resolution"]
        return error

    @contextmanager
    def background(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(self.command(arguments), env=self.env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def localnet(home, *options):
    """Run `amessage localnet`, and give its URL."""
    with Cli(home, "").background("localnet", "--json", "--port", 0, *options) as process:
        started = json.loads(process.stdout.readline())
        try:
            yield started["url"]
        finally:
            process.terminate()
            process.wait()


def unset_identity_and_proxies(monkeypatch):
    """The developer's own would choose a test's key, or take its calls beyond loopback."""
    for name in list(os.environ):
        if name == "AMESSAGE_AS" or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@contextmanager
def refused(code):
    with pytest.raises(AMessageError) as caught:
        yield caught
    assert caught.value.code == code, caught.value


async def eventually(probe, seconds=60):
    """The first true value of a function, which may be asynchronous."""
    end = time.monotonic() + seconds
    while True:
        value = probe()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < end, "it never came true"
        await asyncio.sleep(0.02)


async def received(client, count):
    """The inbox, once it holds `count` messages. A real node lists a transaction a moment after confirming it."""

    async def full():
        messages = await client.inbox(limit=0)
        return messages if len(messages) >= count else None

    messages = await eventually(full)
    assert len(messages) == count
    return messages


async def texts(client, count):
    return [message.text for message in await received(client, count)]


async def lamports(*clients):
    """Balances as of the latest slot that any of these clients knows."""
    nodes = [(await client.link()).node for client in clients]
    for node in nodes:
        node.saw(max(other.seen_slot for other in nodes))
    return [(await client.balance()).lamports for client in clients]


async def until_chain_time(client, unix_seconds):
    node = (await client.link()).node

    async def passed():
        return await node.clock() >= unix_seconds

    await eventually(passed)


def quiet_daemon(client):
    """In this process. What it says joins the client's notices."""
    return Daemon(client, Settings(), lambda event, message, **_: client.notice(message))


async def follow_forever(client):
    await (daemon := quiet_daemon(client)).start()
    await daemon.follow()


def key(client):
    return client.identity.key


def pubkey(client):
    return key(client).pubkey()


def memo(text, program=MEMO_V3):
    return Instruction(program, text.encode() if isinstance(text, str) else text, [])


def memos_for(signer, *records):
    return [
        memo(text, MEMO_V1)
        for text in layout.framed(Draft(pubkey(signer), 0, MEMO_V1, 0, records), Hash.default())[1]
    ]


def pay(payer, payee, amount, *named):
    plain = transfer(
        TransferParams(from_pubkey=pubkey(payer), to_pubkey=pubkey(payee), lamports=amount)
    )
    return Instruction(
        plain.program_id, plain.data, plain.accounts + [AccountMeta(k, False, False) for k in named]
    )


def plain_envelope(sender, recipient, text, **fields):
    """As the protocol's first implementation writes a request."""
    content = {
        "action": "CHAT_QUERY",
        "parameters": {"query": text},
        "compensation": {"amount": 0.5, "terms": "fixed"},
    }
    head = {
        "version": "0.1.0",
        "type": "aMessage",
        "timestamp": 1_800_000_000_000,
        "messageType": "request",
    }
    parties = {
        "sender": sender.address,
        "recipients": [recipient.address],
        "messageId": secrets.token_hex(4),
    }
    whole = {**head, **parties, "content": content, **fields}
    return json.dumps(
        {name: value for name, value in whole.items() if value is not None}, separators=(",", ":")
    )


async def land(client, *builders):
    """Send without preflight, so that even a failing transaction lands. Returns the last one's signature.

    Each builder takes a blockhash. A test chain's last only seconds, so on a busy machine some need another.
    """
    node, landed = (await client.link()).node, {}
    while missing := [build for build in builders if build not in landed]:
        latest = (await node.blockhash()).value
        signed = [build(latest.blockhash) for build in missing]
        options = {"encoding": "base64", "skipPreflight": True}
        signatures = [
            await node.call(str, "sendTransaction", b64encode(bytes(t)).decode(), options)
            for t in signed
        ]
        while True:
            expired = (await node.finalized()).block_height > latest.last_valid_block_height
            confirmed = [status and status.confirmed for status in await node.statuses(signatures)]
            if expired or all(confirmed):
                break
            await asyncio.sleep(0.02)
        landed |= {
            build: name
            for build, name, done in zip(missing, signatures, confirmed, strict=True)
            if done
        }
    node.saw((await eventually(lambda: node.transaction(landed[builders[-1]]))).slot)
    return landed[builders[-1]]


async def land_instructions(client, *instructions, legacy=False):
    """A transaction as another wallet would build it."""
    steps, payer = [set_compute_unit_limit(1_000_000), *instructions], pubkey(client)

    def build(recent):
        message = (
            Message.new_with_blockhash(steps, payer, recent)
            if legacy
            else MessageV0.try_compile(payer, steps, [], recent)
        )
        return VersionedTransaction(message, [key(client)])

    return await land(client, build)


async def land_drafts(client, *drafts):
    return await land(client, *(partial(layout.sign, draft, key=key(client)) for draft in drafts))


async def draft_of(client, *records):
    blank = await orders.blank_draft(client)
    return Draft(blank.signer, blank.version, blank.memo_program, records=records)


async def public_parcel(sender, recipient, text, amount=0, **fields):
    targets = (Pubkey.from_string(recipient.address),)
    whole = complete(
        sender, {"recipients": [recipient.address], "content": {"result": text}, **fields}
    )
    signed = envelope.sign(whole, key(sender), (await sender.link()).genesis)
    return Parcel(targets, (amount,), b"", None, body.pack(signed, targets))


async def flood(sender, recipient, count, amount=FEE):
    """Messages numbered from 0, one to a transaction."""
    for start in range(0, count, 250):
        numbers = range(start, min(start + 250, count))
        parcels = [
            await public_parcel(sender, recipient, str(number), amount) for number in numbers
        ]
        await land_drafts(sender, *[await draft_of(sender, parcel) for parcel in parcels])


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code, message, **data):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message, **data}}


def always(answer):
    async def rule(params, forward):
        return answer

    return rule


def changing(change):
    """A rule that lets the call through and rewrites its result."""

    async def rule(params, forward):
        reply = await forward()
        return result(change(reply["result"])) if "result" in reply else reply

    return rule


def at_first(*answers):
    """A rule that gives these answers, and then the node's own."""
    remaining = list(answers)

    async def rule(params, forward):
        return remaining.pop(0) if remaining else await forward()

    return rule


class Spoiler(Http):
    """The real transport. `rules[method]` may stand between a call and the node: `rule(params, forward)`."""

    def __init__(self):
        super().__init__()
        self.rules = {}
        self.calls = Counter()

    async def post(self, endpoint, request):
        call = json.loads(request)
        self.calls[call["method"]] += 1

        async def forward(params=None):
            changed = json.dumps(
                {**call, "params": call["params"] if params is None else params}
            ).encode()
            return json.loads((await Http.post(self, endpoint, changed)).body)

        if (rule := self.rules.get(call["method"])) is None:
            return await super().post(endpoint, request)
        answer = await rule(call["params"], forward)
        return answer if isinstance(answer, Reply) else Reply(200, json.dumps(answer).encode())
