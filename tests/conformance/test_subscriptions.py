"""The websocket."""

import pytest
from solders import system_program
from solders.signature import Signature

from amessage_localnet.core.memo import MEMO_V4
from tests.localnet.probe import CONFIRMED, SOL, memo, pay, refusal


def test_slots_and_roots(node):
    with node.websocket() as socket:
        slots, roots = socket.call("slotSubscribe"), socket.call("rootSubscribe")
        first, second = socket.notification(slots), socket.notification(slots)
        assert second["parent"] == first["slot"]
        assert socket.notification(roots) > 0
        assert (
            socket.call("slotUnsubscribe", slots) is socket.call("rootUnsubscribe", roots) is True
        )


@pytest.mark.parametrize("lamports", [SOL, 11 * SOL], ids=["succeeded", "failed"])
def test_logs_and_signature(node, payer, bob, lamports):
    transaction = node.sign(payer, [memo(b"hi"), pay(payer, bob, lamports)])
    with node.websocket() as socket:
        logs = socket.call("logsSubscribe", {"mentions": [bob]}, CONFIRMED)
        signature = socket.call("signatureSubscribe", transaction.signatures[0], CONFIRMED)
        node.land(node.sign(payer, [memo(b"not for bob")]))
        meta = node.land(transaction, skipPreflight=True)["meta"]
        heard = {
            "signature": str(transaction.signatures[0]),
            "err": meta["err"],
            "logs": meta["logMessages"],
        }
        assert socket.notification(logs)["value"] == heard
        assert socket.notification(signature)["value"] == {"err": meta["err"]}
        assert socket.call("logsUnsubscribe", logs) is True


def test_a_signature_that_has_already_landed_is_announced(node, payer):
    (landed,) = node.land(node.sign(payer, [memo(b"x")]))["transaction"]["signatures"]
    with node.websocket() as socket:
        assert socket.notification(socket.call("signatureSubscribe", landed, CONFIRMED))[
            "value"
        ] == {"err": None}


def test_account_and_program(node, payer, bob):
    key, options = node.key("new"), CONFIRMED | {"encoding": "base64"}
    terms = {
        "from_pubkey": payer.pubkey(),
        "to_pubkey": key.pubkey(),
        "lamports": SOL,
        "space": 3,
        "owner": bob,
    }
    with node.websocket() as socket:
        account = socket.call("accountSubscribe", key.pubkey(), options)
        program, filtered = (
            socket.call("programSubscribe", bob, options | {"filters": [{"dataSize": size}]})
            for size in (3, 4)
        )
        node.advance(2)  # A validator answers before it starts to watch.
        node.land(node.sign(payer, [system_program.create_account(terms)], signers=[key]))
        created = node.account(key.pubkey())
        assert socket.notification(account)["value"] == created
        assert socket.notification(program)["value"] == {
            "pubkey": str(key.pubkey()),
            "account": created,
        }
        assert (
            socket.call("accountUnsubscribe", account)
            is socket.call("programUnsubscribe", program)
            is True
        )
        assert socket.unread(filtered) == []


def test_an_emptied_account_is_announced(node, payer, bob):
    with node.websocket() as socket:
        account = socket.call(
            "accountSubscribe", payer.pubkey(), CONFIRMED | {"encoding": "base64"}
        )
        node.advance(2)
        node.land(node.sign(payer, [pay(payer, bob, 10 * SOL - 5_000)]))
        assert socket.notification(account)["value"]["lamports"] == 0


def test_subscribing_twice_gives_one_subscription(node, bob):
    with node.websocket() as socket:
        first, second = (
            socket.call("logsSubscribe", {"mentions": [bob]}, CONFIRMED) for _ in range(2)
        )
        assert first == second
        assert socket.call("logsUnsubscribe", first) is True
        assert refusal(socket.call, "logsUnsubscribe", second).code == -32602


def test_websocket_errors(node, bob):
    with node.websocket() as socket:
        assert refusal(socket.call, "getSlot").code == -32601
        assert refusal(socket.call, "logsSubscribe", {"mentions": [bob, MEMO_V4]}).code == -32602
        assert refusal(socket.call, "accountSubscribe", "0").code == -32602
        assert (
            socket.call(
                "signatureUnsubscribe", socket.call("signatureSubscribe", Signature.default())
            )
            is True
        )
        assert refusal(socket.call, "slotUnsubscribe", 10**9).code == -32602
    assert refusal(node.call, "slotSubscribe").code == -32601
