"""The comparison itself: it must catch what it is there to catch."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from solders.keypair import Keypair

from amessage_localnet.core import ledger
from amessage_localnet.rpc.subscriptions import Subscriber
from tests.conformance.differences import unexplained
from tests.conformance.witness import Witness
from tests.localnet import probe
from tests.localnet.probe import Direct, memo


def transcript(**changes):
    result = {
        "slot": 5,
        "err": None,
        "fee": 5_000,
        "postBalances": [650_240, 1],
        "confirmations": None,
    } | changes
    return [
        {
            "getTransaction": {
                "result": {key: value for key, value in result.items() if value is not ...}
            }
        }
    ]


def test_what_must_differ_is_let_through():
    assert (
        unexplained(
            "case", transcript(), transcript(slot=9, postBalances=[890_880, 1], confirmations=3)
        )
        == []
    )


@pytest.mark.parametrize(
    ("planted", "path"),
    [
        ({"fee": 5_001}, "fee"),
        ({"fee": 5_000.0}, "fee"),
        ({"err": ...}, "err"),
        ({"extra": None}, "extra"),
        ({"slot": None}, "slot"),
        ({"confirmations": ...}, "confirmations"),
        ({"postBalances": [890_880]}, "postBalances"),
        ({"postBalances": [890_880 - 5_000, 1]}, "postBalances/0"),
    ],
    ids=str,
)
def test_anything_else_is_caught(planted, path):
    (found,) = unexplained("case", transcript(), transcript(**planted))
    assert found.path == f"case #0/getTransaction/result/{path}"


def test_a_missing_reply_is_caught():
    assert unexplained("case", transcript(), transcript() * 2)


@pytest.mark.validator
def test_a_fault_planted_in_the_embedded_chain_is_caught(embedded_port, node_url, monkeypatch):
    monkeypatch.setattr(ledger, "memo_field", lambda calls: "hi")
    payer, witnesses = (
        Keypair(),
        [Witness(port, b"") for port in (embedded_port, urlsplit(node_url).port)],
    )
    for node in witnesses:
        node.unrecorded.confirm(
            node.unrecorded.call("requestAirdrop", payer.pubkey(), probe.SOL, probe.CONFIRMED)
        )
        node.land(node.sign(payer, [memo(b"hi")]))
        node.history(payer.pubkey(), limit=1)
    found = unexplained("case", *(node.transcript for node in witnesses))
    assert found == [("case #2/getSignaturesForAddress/result/0/memo", "hi", "[2] hi")]


def test_every_method_that_is_served_is_named_in_a_case():
    text = "".join(
        path.read_text()
        for path in [*Path(__file__).parent.glob("test_*.py"), Path(probe.__file__)]
    )
    with closing(Direct()) as direct:
        served = direct.answer.methods | Subscriber(direct.chain).answer.methods
    assert [name for name in served if f'"{name}"' not in text] == []
