"""The program as a user runs it."""

import json
import random
import stat

import pytest
from solders.keypair import Keypair

from tests.support import FEE, Cli

pytestmark = pytest.mark.both_chains

MESSAGE_FIELDS = {
    "id",
    "envelope",
    "slot",
    "transactions",
    "paid_lamports",
    "fee_lamports",
    "escrow",
}
ESCROW_FIELDS = {"id", "address", "state", "requester", "provider", "deadline", "transactions"}
ESCROW_FIELDS |= {"max_lamports", "charged_lamports", "refunded_lamports"}


@pytest.fixture
async def users(pair, cli):
    alice, bob = pair
    alice.contacts.add("bob", bob.address)
    bob.contacts.add("alice", alice.address)
    return cli("alice"), cli("bob")


def first_in_inbox(user):
    for _ in range(100):
        if messages := user("inbox"):
            return messages[0]
    raise AssertionError("no mail came")


def test_the_demo_adds_up(cli, node_url):
    summary = cli("nobody")("demo", "--url", node_url)
    assert [each["state"] for each in summary["escrows"]] == ["settled", "refunded"]
    moved = {
        name: summary[name]["closing_lamports"] + summary[name]["fee_lamports"] - 10**9
        for name in ("alice", "bob")
    }
    assert moved == {"alice": -5_000_000, "bob": 5_000_000}
    assert not cli("nobody").home.exists()


def test_a_dynamic_request_from_first_key_to_refund(cli, tmp_path):
    user = cli("shared")
    alice, bob = (user("keys", "new", name) for name in ("alice", "bob"))
    assert user("address") == alice
    user("airdrop", "1")
    user("--as", "bob", "airdrop", "1")
    (tmp_path / "in.bin").write_bytes(data := random.Random(1).randbytes(20_000))
    request = "send", "bob", "-", "--file", tmp_path / "in.bin", "--max", "0.01", "--id", "job"

    cost = user(*request, "--dry-run", stdin="from stdin")
    done = user.run(*request, "--json", stdin="from stdin")
    sent = json.loads(done.stdout)
    assert f"{cost['transactions']}/{cost['transactions']} transactions" in done.stderr
    assert set(sent) >= MESSAGE_FIELDS and set(sent["escrow"]) >= ESCROW_FIELDS
    assert user("balance") == {
        "address": alice["address"],
        "lamports": 10**9 - cost["total_lamports"],
    }
    assert user.error("wait", sent["id"], "--timeout", "0.1s", code=3)["code"] == "timeout"

    shown = user.run("show", sent["id"][:8], "--as", "bob", "--save", tmp_path / "out").stdout
    assert "from stdin" in shown and f"alice ({alice['address']})" in shown
    assert (tmp_path / "out" / "in.bin").read_bytes() == data
    user("reply", sent["id"], "done", "--charge", "0.004", "--as", "bob")
    again = user(*request, "--wait", stdin="from stdin")
    assert (again["transactions"], again["response"]["envelope"]["content"]["result"]) == (
        sent["transactions"],
        "done",
    )
    assert again["response"]["envelope"]["sender"] == bob["address"]
    [closed] = user("escrow", "list", "--offline")
    assert (closed["id"], closed["charged_lamports"], closed["refunded_lamports"]) == (
        sent["id"],
        4_000_000,
        6_000_000,
    )
    assert user("balance")["lamports"] == 10**9 - 4_000_000 - cost["fee_lamports"]


FOREIGN_ENVELOPE = {
    "version": "9.0",
    "messageType": "quote",
    "messageId": "r-1",
    "priority": "2",
    "content": {
        "action": "RIDE",
        "parameters": {"lat": 37.77, "n": 2**64},
        "compensation": {"amount": "market", "terms": "dynamic:a:b"},
    },
    "x": [None],
}


async def test_any_envelope_arrives_whole_and_can_be_verified_offline(users, tmp_path):
    alice, bob = users
    (tmp_path / "ride.json").write_text(json.dumps(FOREIGN_ENVELOPE), encoding="utf-8-sig")
    alice("send", "bob", "--envelope", tmp_path / "ride.json")
    got = first_in_inbox(bob)
    assert got["envelope"].items() >= FOREIGN_ENVELOPE.items()

    exported = tmp_path / "got.json"
    exported.write_text(json.dumps(got))
    [cluster] = (bob.home / "clusters").iterdir()
    away = Cli(tmp_path / "away", "http://127.0.0.1:1")
    assert away("verify", exported, "--genesis", cluster.name)["sender"] == got["sender"]
    assert away.error("verify", exported, "--genesis", "devnet")["code"] == "bad_signature"


async def test_a_signed_envelope_is_valid_until_it_is_changed(agents, cli):
    await agents("alice", "bob", sol=None)
    alice, bob = cli("alice"), cli("bob")
    signed = bob("sign", "-", stdin=json.dumps(FOREIGN_ENVELOPE))
    assert alice("verify", "-", stdin=json.dumps(signed))["valid"]
    alice.run("verify", "-", stdin=json.dumps({**signed, "priority": 5}), code=1)


async def test_a_senders_escape_codes_stay_text(pair, cli):
    alice, bob = pair
    hostile = "\x1b]0;title\x07\x9b2J\u202e\rPaid         9 SOL\nPaid         9 SOL"
    sent = await alice.send(
        bob.address,
        envelope={"messageType": hostile, "content": {"action": hostile, "result": hostile}},
    )
    first_in_inbox(cli("bob"))
    for command in ["inbox"], ["show", sent.id], ["show", sent.id, "--json"]:
        output = cli("bob").run(*command, "--offline").stdout
        assert "title" in output and all(line.isprintable() for line in output.split("\n"))
        assert "\nPaid         9" not in output


@pytest.mark.parametrize(
    ("arguments", "exit_code", "code"),
    [
        (["send", "nobody", "hi"], 2, "bad_address"),
        (
            [
                "send",
                "Sysvar1111111111111111111111111111111111112",
                "hi",
                "--public",
                "--pay",
                "0.1",
            ],
            2,
            "bad_address",
        ),
        (["send", "bob", "hi", "--pay", "0,5"], 2, "bad_amount"),
        (["send", "bob", "hi", "--pay", "0.1", "--max", "0.2"], 2, "bad_terms"),
        (["send", "bob", "--params", "{'a': 1}"], 2, "bad_json"),
        (["send", "bob", "--params", '{"a": NaN}'], 2, "bad_envelope"),
        (["send", "bob", "hi", "--wire", "json"], 2, "bad_wire"),
        (["send", "bob", "hi", "--pay", "0.1", "--wait", "--timeout", "soon"], 2, "bad_duration"),
        (["send", "bob", "--file", "/dev/zero"], 2, "too_large"),
        (["send", "bob", "hi", "--priority", "9"], 2, "usage"),
        (["send", "bob", "hi", "--keypair", "/dev/null"], 1, "bad_key_file"),
        (["send", "bob", "hi", "--pay", "3"], 1, "insufficient_funds"),
        (
            ["send", "bob", "hi", "--url", "http://127.0.0.1:1/?api-key=hunter2222"],
            1,
            "node_unreachable",
        ),
        (["reply", "nothing", "hi"], 1, "not_found"),
    ],
)
async def test_a_mistake_gets_one_line_and_costs_nothing(users, pair, arguments, exit_code, code):
    error = users[0].error(*arguments, code=exit_code)
    assert error["code"] == code and "hunter2222" not in str(error)
    assert (await pair[0].balance()).lamports == 2 * 10**9


def test_keys_are_private_and_never_overwritten(cli, tmp_path):
    user, key = cli("keys"), Keypair()
    (tmp_path / "id.json").write_text(key.to_json())
    assert user("keys", "import", "me", tmp_path / "id.json") == {
        "name": "me",
        "address": str(key.pubkey()),
    }
    assert user.error("keys", "new", "me")["code"] == "name_taken"
    assert user.error("keys", "export", "me", tmp_path / "id.json")["code"] == "file_exists"
    user("keys", "export", "me", tmp_path / "copy.json")
    assert Keypair.from_json((tmp_path / "copy.json").read_text()) == key
    user("airdrop", "1")
    assert user("transfer", Keypair().pubkey(), "0.1")["fee_lamports"] == FEE
    for path in tmp_path / "copy.json", user.home, *user.home.rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
