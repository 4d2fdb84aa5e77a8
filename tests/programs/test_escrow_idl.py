"""The IDL, the Rust source, the Python layout and the reference page describe one program."""

import re
import struct
from dataclasses import fields
from pathlib import Path

import pytest

from amessage.chain.releases import ESCROW
from amessage.protocol.escrow import ACCOUNT, ARGUMENTS, LIVE_STATES, Account, Move, Terms
from tests.programs.idl import IDL
from tests.programs.world import World

ROOT = Path(__file__).parents[2]
INSTRUCTIONS = {instruction["name"]: instruction for instruction in IDL["instructions"]}
ERRORS = [(error["code"], error["name"], error["msg"]) for error in IDL["errors"]]


def struct_format(idl_fields):
    def code(kind):
        match kind:
            case {"array": ["u8", length]}:
                return f"{length}s"
            case {"defined": "State"}:
                return "B"
        return {"publicKey": "32s", "u64": "Q", "i64": "q", "u32": "I"}[kind]

    return "".join(code(field["type"]) for field in idl_fields)


def snake_names(idl_fields):
    return [re.sub("[A-Z]", r"_\g<0>", field["name"]).lower() for field in idl_fields]


def test_instructions_are_the_protocols_moves():
    assert list(INSTRUCTIONS) == list(Move)


@pytest.mark.parametrize("move", Move)
def test_arguments_and_accounts_match_the_python_builder(move):
    described, built = INSTRUCTIONS[move], World().instruction(move)
    assert struct_format(described["args"]) == ARGUMENTS[move].format.removeprefix("<")
    assert snake_names(described["accounts"])[:5] == ["caller", "escrow", "requester", "provider", "arbiter"]
    assert [(account["isSigner"], account["isMut"]) for account in described["accounts"]] == [
        (account.is_signer, account.is_writable) for account in built.accounts
    ]


def test_the_account_matches_the_python_layout():
    (account,), (state,) = IDL["accounts"], IDL["types"]
    terms = [field.name for field in fields(Terms)]
    assert account["name"] == "Escrow"
    assert "<8s" + struct_format(account["type"]["fields"]) == ACCOUNT.format
    assert snake_names(account["type"]["fields"]) == terms + [field.name for field in fields(Account)][1:]
    assert snake_names(INSTRUCTIONS[Move.OPEN]["args"]) == terms[3:]
    assert [variant["name"].lower() for variant in state["type"]["variants"]] == list(LIVE_STATES)


def test_errors_match_the_rust_source():
    source = (ROOT / "programs/escrow/src/error.rs").read_text()
    variants = re.findall(r"(?:/// (.+)\n)? +(\w+) = (\d+),", source)
    assert [(int(code), name, message) for message, name, code in variants] == ERRORS
    assert [code for code, _, _ in ERRORS] == list(range(6000, 6000 + len(ERRORS)))


def test_errors_match_the_reference_page():
    rows = re.findall(r"^\| (6\d{3}) \| `(\w+)` \| (.+) \|$", (ROOT / "docs/escrow-program.md").read_text(), re.M)
    assert [(int(code), name, message) for code, name, message in rows] == ERRORS


def test_the_program_is_sbpf_v3():
    magic, version = struct.unpack_from("<4s44xI", ESCROW.code)  # The version is the ELF header's e_flags.
    assert (magic, version) == (b"\x7fELF", 3)
