import json
from decimal import Decimal

import base58
import pytest
from hypothesis import given
from hypothesis import strategies as st
from solders.keypair import Keypair

from amessage import Attachment, Sol
from amessage.protocol.amounts import seconds
from amessage.protocol.attachments import attachments_of
from amessage.protocol.canonical import canonical, normalized, parse_object
from amessage.protocol.limits import Malformed
from amessage.store.home.keyfile import read_key
from tests.support import refused

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@pytest.mark.parametrize(
    ("written", "lamports"),
    [
        ("1", 10**9),
        (".5", 5 * 10**8),
        ("0.000000001", 1),
        (" 0.1 SOL", 10**8),
        ("0.1000000000", 10**8),
        (2, 2 * 10**9),
    ],
)
def test_amounts(written, lamports):
    assert Sol(written).lamports == lamports


@pytest.mark.parametrize(
    "written",
    [
        "",
        ".",
        "-1",
        "1,5",
        "1,000",
        "1e3",
        "nan",
        "0.0000000001",
        "18446744074",
        "١",
        0.1,
        True,
        Decimal("Inf"),
    ],
)
def test_doubtful_amounts_are_refused(written):
    with refused("bad_amount"):
        Sol(written)


@given(st.integers(0, 2**64 - 1))
def test_an_amount_survives_printing(lamports):
    assert Sol(str(Sol.from_lamports(lamports))).lamports == lamports


def test_durations():
    assert [seconds(text) for text in ("90", "10m", "1h 30m", "1.5s", "2D", 0.25)] == [
        90,
        600,
        5400,
        1.5,
        172_800,
        0.25,
    ]
    for text in "", "soon", "-1s", "5ms", "10 20", "1 month":
        with refused("bad_duration"):
            seconds(text)


def test_canonical_numbers_are_spelled_as_javascript_spells_them():
    numbers = [1.0, -0.0, 0.1, 1e-6, 1e-7, 1.5e-10, 1e20, 1e21, 333333333.33333329, 5e-324]
    spelled = "1,0,0.1,0.000001,1e-7,1.5e-10,100000000000000000000,1e+21,333333333.3333333,5e-324"
    assert canonical(numbers) == f"[{spelled}]".encode()
    assert (
        canonical({"b": 2**70, "a": "é\n\x1f\x7f/"})
        == '{"a":"é\\n\\u001f\x7f/","b":1180591620717411303424}'.encode()
    )


@given(st.dictionaries(st.text(), JSON))
def test_canonical_bytes_survive_printing_and_parsing(value):
    assert canonical(parse_object(json.dumps(normalized(value), indent=1).encode())) == canonical(
        value
    )


@pytest.mark.parametrize(("levels", "allowed"), [(64, True), (65, False), (100_000, False)])
def test_nesting_is_limited(levels, allowed):
    text = b'{"a":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b',"b":[]}'
    if allowed:
        assert parse_object(text)["b"] == []
    else:
        with pytest.raises(Malformed):
            parse_object(text)


@given(st.binary() | st.text().map(str.encode))
def test_a_file_survives_its_envelope(data):
    envelope = normalized({"content": {"attachments": [Attachment("a", data).to_json()]}})
    assert attachments_of(envelope) == [Attachment("a", data)]


KEY = Keypair.from_seed(bytes(range(32)))


@pytest.mark.parametrize(
    "content",
    [
        KEY.to_json().encode(),
        f"{KEY}\n".encode(),
        json.dumps(list(bytes(KEY)), indent=2).encode("utf-16"),
    ],
    ids=["array", "base58", "utf-16"],
)
def test_key_files(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    assert read_key(tmp_path / "key") == KEY


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (base58.b58encode(bytes(KEY)[:32] + bytes(Keypair().pubkey())).decode(), "halves"),
        ("abandon " * 11 + "about", "seed phrase"),
        (str(KEY.pubkey()), "like an address"),
        ("", "empty"),
        (KEY.to_json()[:-1], "neither"),
        (KEY.to_json().replace("[0", "[256"), "neither"),
        (f"{KEY}0", "neither"),
    ],
    ids=range(7),
)
def test_a_bad_key_file_is_refused_without_being_quoted(tmp_path, content, cause):
    (tmp_path / "key").write_text(content)
    with refused("bad_key_file") as error:
        read_key(tmp_path / "key")
    assert cause in error.value.description
    assert not content or content[2:14] not in str(error.value)
    assert error.value.__suppress_context__ or error.value.__context__ is None
