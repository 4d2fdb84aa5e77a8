"""Listings, statuses, and a transaction in each encoding."""

from base58 import b58encode
from solders import system_program
from solders.address_lookup_table_account import AddressLookupTableAccount

from tests.localnet.probe import CONFIRMED, SOL, encoded, memo, pay, refusal


def test_history_pages(node, payer, bob):
    sent = []
    for lamports in range(
        SOL, SOL + 5
    ):  # One at a time, since a validator orders a block as it likes.
        sent.insert(0, node.send(node.sign(payer, [pay(payer, bob, lamports)])))
        node.unrecorded.confirm(sent[0])

    def listed(**options):
        return [row["signature"] for row in node.history(bob, **options)]

    assert listed() == sent
    assert listed(limit=2) == sent[:2]
    assert listed(before=sent[1], limit=2) == sent[2:4]
    assert listed(before=sent[0], until=sent[3]) == sent[1:3]
    assert (
        listed(until=sent[0])
        == listed(before=sent[-1])
        == listed(before=sent[3], until=sent[1])
        == []
    )


def test_rows_of_one_block_are_newest_first(node, payer, bob):
    probe = node.unrecorded
    sent = [
        probe.send(probe.sign(payer, [memo(b"%d" % number), pay(payer, bob, 0)]))
        for number in range(7)
    ]
    for signature in sent:
        probe.confirm(signature)
    rows = probe.history(bob)
    assert rows == sorted(
        rows, key=lambda row: (row["slot"], row["transactionIndex"]), reverse=True
    )
    assert probe.history(bob, before=rows[1]["signature"], until=rows[5]["signature"]) == rows[2:5]
    assert len(node.note("memos", sorted(row["memo"] for row in rows))) == 7


def test_a_cursor_may_belong_to_another_address(node, payer, bob):
    node.land(node.sign(payer, [pay(payer, bob, 0)]))
    (other,) = node.land(node.sign(payer, [memo(b"not for bob")]))["transaction"]["signatures"]
    assert [len(node.history(bob, **{bound: other})) for bound in ("before", "until")] == [1, 0]


def test_what_never_happened(node, payer, bob):
    unknown = payer.sign_message(b"never sent")
    assert (node.history(bob), node.fetch(unknown), node.status(unknown)) == ([], None, None)
    assert node.call("getSignatureStatuses", [])["value"] == []
    for address in bob, payer.pubkey():
        assert [
            refusal(node.history, address, **{bound: unknown}).code for bound in ("before", "until")
        ] == [-32020] * 2


def test_get_transaction(node, payer, bob, version):
    transaction = node.sign(payer, [pay(payer, bob, SOL), memo(b"hi")], version)
    found, signature = node.land(transaction), transaction.signatures[0]
    assert (found["version"], found["meta"]["postBalances"][:2]) == (
        version,
        [9 * SOL - 5_000, SOL],
    )
    assert found["blockTime"] == node.call("getBlockTime", found["slot"])
    assert node.fetch(signature, "base64")["transaction"] == [encoded(transaction), "base64"]
    transfer, note = node.fetch(signature, "jsonParsed")["transaction"]["message"]["instructions"]
    assert transfer["parsed"]["info"] == {
        "source": str(payer.pubkey()),
        "destination": str(bob),
        "lamports": SOL,
    }
    assert note["parsed"] == "hi"
    for encoding in "base58", "binary":
        assert (
            b58encode(bytes(transaction)).decode() in node.fetch(signature, encoding)["transaction"]
        )
    assert node.call("getSignatureStatuses", [signature])["value"][0]["slot"] == found["slot"]
    if version == "legacy":
        assert "version" not in node.fetch(signature, maxSupportedTransactionVersion=None)
    else:
        assert (
            refusal(
                node.fetch, signature, maxSupportedTransactionVersion=0 if version else None
            ).code
            == -32015
        )


def test_lookup_tables(node, payer, bob):
    probe, owner = (
        node.unrecorded,
        {"authority_address": payer.pubkey(), "payer_address": payer.pubkey()},
    )
    create, table = system_program.create_lookup_table(owner | {"recent_slot": block_before(probe)})
    node.name(table, "table")  # Its address derives from a slot.
    extend = system_program.extend_lookup_table(
        owner | {"lookup_table_address": table, "new_addresses": [bob]}
    )

    def through(*addresses):
        return node.sign(
            payer, [pay(payer, bob, SOL)], tables=[AddressLookupTableAccount(table, addresses)]
        )

    assert refusal(node.send, through(bob), skipPreflight=True).code == -32602
    slot = probe.land(probe.sign(payer, [create, extend]))["slot"]
    while (
        probe.call("getSlot", {"commitment": "finalized"}) <= slot
    ):  # A leader reads tables as of its root.
        node.advance()
    found = node.land(through(bob))
    assert found["meta"]["loadedAddresses"] == {"writable": [str(bob)], "readonly": []}
    keys = node.fetch(found["transaction"]["signatures"][0], "jsonParsed")["transaction"][
        "message"
    ]["accountKeys"]
    assert keys[-1]["source"] == "lookupTable"
    assert (node.balance(bob), len(node.history(bob))) == (SOL, 1)
    assert refusal(node.send, through(table, bob)).code == -32602


def block_before(probe):
    return probe.call("getBlock", probe.slot(), CONFIRMED | {"transactionDetails": "none"})[
        "parentSlot"
    ]
