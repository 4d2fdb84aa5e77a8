"""Each profile shows its fault, and says nothing that a real node with that fault would not."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from solders.keypair import Keypair
from solders.signature import Signature

from amessage.errors import UsageError
from amessage_localnet.core.transaction import Received
from amessage_localnet.faults.gateway import Gateway
from amessage_localnet.faults.profiles import Fault, parse
from amessage_localnet.launch import running
from tests.localnet.probe import SOL, Probe, Refusal, encoded, memo, refusal
from tests.support import Cli


def request(method, *params):
    return json.dumps(
        {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}, default=str
    ).encode()


class Faulty(Probe):
    """A gateway in virtual time, with a funded payer."""

    def __init__(self, profiles, seed, **options):
        self.now = 1_800_000_000.0
        self.gateway = Gateway(
            parse(profiles, seed), seed=b"seed", clock=lambda: self.now, **options
        )
        self.chain, self.payer = self.gateway.chain, Keypair.from_seed(bytes(32))
        self.address = self.payer.pubkey()
        self.funding = str(self.chain.airdrop(self.address, SOL))
        self.advance(5)

    def answer(self, body):
        return self.gateway.answer(body).body

    def advance(self, slots=1):
        for _ in range(slots):
            self.now += 0.2
            block = self.gateway.produce_slot()
        return block

    def note(self, text):
        return self.sign(
            self.payer,
            [memo(str(text).encode())],
            blockhash=self.chain.blockhash_of(self.chain.slot),
        )

    def has(self, signature):
        return self.chain.ledger.entry(Signature.from_string(signature)) is not None

    def outcomes(self, method, *params):
        """Every result or error code that asking again and again brings."""
        seen = set()
        for _ in range(40):
            try:
                seen.add(json.dumps(self.call(method, *params)))
            except Refusal as error:
                seen.add(str(error.code))
        return [json.loads(each) for each in sorted(seen, key=len)]


@pytest.fixture
def faulty():
    with ExitStack() as stack:

        def start(profiles, seed=1, **options):
            node = Faulty(profiles, seed, **options)
            stack.callback(node.gateway.close)
            return node

        yield start


def test_profiles_combine():
    assert parse("lag, prune,lag", 0).active == {Fault.LAG, Fault.PRUNE}
    assert parse("all", 0).active == set(Fault)


@pytest.mark.parametrize(
    ("backend", "faults", "words"),
    [("embedded", "lag,lava", "'lava'"), ("validator", "lag", "embedded")],
)
def test_bad_options_are_refused(backend, faults, words):
    with pytest.raises(UsageError, match=words) as caught, running(backend, faults=faults):
        pass
    assert caught.value.code == "bad_faults"


def test_accepted_sends_land_at_once_or_late_or_never(faulty):
    node = faulty("drop-sends")
    signatures = [node.send(node.note(n)) for n in range(60)]
    node.advance()
    at_once = sum(map(node.has, signatures))
    node.advance(160)
    assert 0 < at_once < sum(map(node.has, signatures)) < 60
    unfunded = node.sign(Keypair(), [memo(b"hello")])
    assert {refusal(node.send, unfunded).data["err"] for _ in range(10)} == {"AccountNotFound"}


def test_a_request_whose_reply_is_lost_was_carried_out(faulty):
    node = faulty("drop-replies")
    notes = [node.note(n) for n in range(120)]
    replies = [
        node.gateway.answer(request("sendTransaction", encoded(each), {"encoding": "base64"}))
        for each in notes
    ]
    assert {reply and reply.status for reply in replies} == {200, 502, 504, None}
    assert len(node.advance().executions) == 120


@pytest.fixture
def lagging(faulty):
    """A node, its newest slot, and a transaction that only that slot has."""
    node = faulty("lag")
    note = node.note("new")
    node.chain.submit(Received(note))
    return node, node.advance().slot, str(note.signatures[0])


def test_a_lagging_node_answers_from_one_earlier_slot(lagging):
    node, tip, signature = lagging
    balances = node.outcomes("getBalance", node.address)
    old, new = sorted(balances, key=lambda reply: reply["context"]["slot"])
    assert (old["value"], new["value"], new["context"]["slot"]) == (SOL, SOL - 5_000, tip)
    old_status, new_status = node.outcomes("getSignatureStatuses", [signature])
    assert (old_status["context"], old_status["value"]) == (old["context"], [None])
    assert new_status["value"][0]["slot"] == tip


def test_a_lagging_nodes_history_lacks_the_newest_transaction(lagging):
    node, _, signature = lagging
    old_rows, new_rows = node.outcomes("getSignaturesForAddress", node.address)
    assert [row["signature"] for row in new_rows] == [signature, node.funding]
    assert old_rows == new_rows[1:]
    pages = node.outcomes("getSignaturesForAddress", node.address, {"before": signature})
    assert pages == [-32020, old_rows]
    fetched = node.outcomes("getTransaction", signature, {"maxSupportedTransactionVersion": 0})
    assert fetched[0] is None


def test_a_lagging_node_knows_neither_the_newest_slot_nor_its_blockhash(lagging):
    node, tip, _ = lagging
    assert set(node.outcomes("getSlot", {"minContextSlot": tip})) == {tip, -32016}
    newer = encoded(node.note("newer"))
    simulations = node.outcomes("simulateTransaction", newer, {"encoding": "base64"})
    assert {each["value"]["err"] for each in simulations} == {None, "BlockhashNotFound"}


def test_what_a_lagging_node_accepts_reaches_the_chain(faulty):
    node = faulty("lag")
    notes = [
        node.sign(node.payer, [memo(b"%d" % n)], blockhash=node.chain.blockhash_of(2))
        for n in range(20)
    ]
    signatures = [node.send(each) for each in notes]
    signatures += [node.call("requestAirdrop", node.address, SOL) for _ in range(20)]
    assert [str(each.received.signature) for each in node.advance().executions] == signatures


def test_a_lagging_node_knows_a_resumed_ledger(faulty, tmp_path):
    first = faulty("", ledger=tmp_path / "ledger")
    first.gateway.close()
    node = faulty("lag", ledger=tmp_path / "ledger")
    [fetched] = node.outcomes("getTransaction", first.funding)
    assert fetched["meta"]["err"] is None
    assert len(node.outcomes("getSlot")) == 2


def test_late_rows_leave_pages_full_and_come_in_the_end(faulty):
    node = faulty("late-rows")
    signatures = [node.send(node.note(n)) for n in range(40)][::-1]
    node.advance()
    listed = [row["signature"] for row in node.history(node.address)]
    late = set(signatures) - set(listed)
    assert late and all(node.status(each) and node.fetch(each) is None for each in late)
    assert [row["signature"] for row in node.history(node.address, limit=20)] == listed[:20]
    node.advance(30)
    assert [row["signature"] for row in node.history(node.address, limit=40)] == signatures


def test_a_pruned_node_forgets_what_is_before_its_first_block(faulty):
    node = faulty("prune")
    node.advance(300)
    assert node.call("getFirstAvailableBlock") == 0 and node.status(node.funding)
    kept = node.send(node.note("kept"))
    node.advance(100)
    assert node.call("getFirstAvailableBlock") == node.call("minimumLedgerSlot") == 100
    assert [row["signature"] for row in node.history(node.address)] == [kept]
    assert (node.status(node.funding), node.fetch(node.funding)) == (None, None)
    assert node.status(kept) and node.fetch(kept)
    assert refusal(node.history, node.address, until=node.funding).code == -32020
    assert (
        refusal(node.call, "getBlock", 99).code
        == refusal(node.call, "getBlockTime", 99).code
        == -32001
    )
    assert node.call("getBlocks", 0, 101) == [100, 101]


def test_throttling_is_by_method_and_caller_and_takes_every_form(faulty):
    node = faulty("throttle")
    listing = request("getSignaturesForAddress", node.address)
    replies = [node.gateway.answer(listing) for _ in range(50)]
    assert [reply.status for reply in replies] == [200] * 10 + [429] * 40
    forms = {(reply.content_type, reply.retry_after) for reply in replies[10:]}
    assert forms == {
        (kind, wait) for kind in ("application/json", "text/html") for wait in ("", "10")
    }
    assert node.fetch(node.funding) and node.gateway.answer(listing, "another").status == 200
    assert [node.gateway.answer(request("getSlot")).status for _ in range(41)] == [200] * 40 + [429]
    node.now += 9.5
    assert node.gateway.answer(b"[%b]" % listing).status == 429
    node.now += 0.5
    assert node.gateway.answer(listing).status == 200


def test_sockets_break_go_silent_and_announce_junk(faulty):
    node = faulty("sockets")
    sessions = [node.gateway.session() for _ in range(30)]
    for session in sessions:
        session.answer(request("logsSubscribe", {"mentions": [node.address]}))
    broken = 0
    for _ in range(60):
        block = node.advance()
        broken += sum(session.breaks() for session in sessions)
        assert not [frame for session in sessions for frame in session.notifications(block)]
    signature, block = node.send(node.note("heard")), node.advance()
    heard = {
        tuple(
            json.loads(frame)["params"]["result"]["value"]["signature"]
            for frame in session.notifications(block)
        )
        for session in sessions
    }
    assert broken and heard == {(), (signature,), ("1" * 64, signature)}


def test_the_seed_decides_every_reply(faulty):
    def replies(seed):
        node = faulty("all", seed)
        return [(node.advance().slot, node.gateway.answer(request("getSlot"))) for _ in range(60)]

    assert replies(1) == replies(1) != replies(2)


def test_the_command_names_its_faults_and_its_seed(tmp_path):
    user, faults = Cli(tmp_path, "http://127.0.0.1:1"), "throttle,drop-replies"
    with user.background("localnet", "--port", 0, "--faults", faults, "--json") as node:
        note = node.stderr.readline()
        node.terminate()
        seed = json.load(node.stdout)["seed"]
    assert note.endswith(f"--faults {faults} --seed {seed}\n")


def post(port):
    """The HTTP status and whether it has a Retry-After, or None if the connection broke."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/", request("getBlocks", 0), headers)
        try:
            response = connection.getresponse()
        except ConnectionError:
            return None
        return response.status, response.getheader("Retry-After") is not None


def test_a_dropped_reply_is_a_gateways_error_or_a_broken_connection():
    with running(faults="drop-replies", seed=1) as node:
        replies = {post(node.port) for _ in range(120)}
    assert replies == {(200, False), (502, False), (504, False), None}


def test_a_throttled_call_gets_429_with_or_without_retry_after():
    with running(faults="throttle", seed=1) as node:
        replies = {post(node.port) for _ in range(60)}
    assert replies == {(200, False), (429, False), (429, True)}
