"""A wallet's seed phrase is never repeated in an error, and counts as a secret in a message."""

import random
import re
import subprocess
from itertools import pairwise

import pytest
from mnemonic import Mnemonic

from amessage.protocol.leaks import secret_in
from tests.support import ROOT, Cli

PHRASE = Mnemonic("english").to_mnemonic(random.Random(0).randbytes(16))
WORDS = PHRASE.split()


@pytest.mark.parametrize(
    "text",
    [
        f"Use this: {PHRASE}.",
        PHRASE.title(),
        ", ".join(WORDS),
        "\n".join(f"{number}. {word}" for number, word in enumerate(WORDS, 1)),
        Mnemonic("english").to_mnemonic(random.Random(1).randbytes(32)),
        "My seed phrase: " + Mnemonic("english").to_mnemonic(bytes(16)),
        WORDS,
        "\N{NO-BREAK SPACE}".join(WORDS),
        "\n".join(f"\N{BULLET} {word}" for word in WORDS),
    ],
)
def test_it_is_held_however_it_is_written(text):
    assert secret_in({"body": text}) == "a wallet's seed phrase"


def test_prose_code_and_tables_are_not():
    texts = [
        path.read_text()
        for pattern in ("docs/*.md", "amessage/**/*.py")
        for path in ROOT.glob(pattern)
    ]
    table = [{"name": "text", "index": number, "empty": True} for number in range(50)]
    assert [
        found for each in (*texts, table) if (found := secret_in(each)) == "a wallet's seed phrase"
    ] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("keys", "import", "alice", PHRASE),
        ("keys", "import", "alice", *WORDS),
        ("address", "--keypair", PHRASE),
        ("keys", "new", PHRASE),
        ("contacts", "add", "bob", PHRASE),
        ("config", "set", "stranger-minimum", PHRASE),
        ("restore", PHRASE),
        ("keys", "import", "alice", "-".join(WORDS)),
        ("\n".join(WORDS),),
    ],
)
def test_no_error_repeats_it(tmp_path, arguments):
    user = Cli(tmp_path, "http://127.0.0.1:1")
    done = subprocess.run(
        user.command([*arguments, "--json"]), env=user.env, capture_output=True, text=True
    )
    printed = done.stdout + done.stderr
    assert done.returncode and "error" in printed
    assert not any(
        re.search(rf"{first}(\W|\\+n)+{second}", printed) for first, second in pairwise(WORDS)
    )


def test_the_error_names_the_path_that_wallets_use(tmp_path):
    (file := tmp_path / "phrase.txt").write_text(PHRASE)
    for given in file, PHRASE:
        assert (
            "m/44'/501'/0'/0'"
            in Cli(tmp_path, "").error("keys", "import", "alice", given)["resolution"]
        )
