"""The escrow's IDL and its Python layout describe one program."""

from dataclasses import fields

import pytest

from amessage.protocol.escrow import ACCOUNT, ARGUMENTS, LIVE_STATES, EscrowAccount, Move, Terms
from tests.programs.idl import IDLS, snake_names, struct_format
from tests.programs.world import World

IDL = IDLS["escrow"]
INSTRUCTIONS = {instruction["name"]: instruction for instruction in IDL["instructions"]}


def test_instructions_are_the_protocols_moves():
    assert list(INSTRUCTIONS) == list(Move)


@pytest.mark.parametrize("move", Move)
def test_arguments_and_accounts_match_the_python_builder(move):
    described, built = INSTRUCTIONS[move], World().instruction(move)
    assert struct_format(described["args"]) == ARGUMENTS[move].format.removeprefix("<")
    assert snake_names(described["accounts"])[:5] == [
        "caller",
        "escrow",
        "requester",
        "provider",
        "arbiter",
    ]
    assert [(account["isSigner"], account["isMut"]) for account in described["accounts"]] == [
        (account.is_signer, account.is_writable) for account in built.accounts
    ]


def test_the_account_matches_the_python_layout():
    (account,), (state,) = IDL["accounts"], IDL["types"]
    terms = [field.name for field in fields(Terms)]
    assert account["name"] == "Escrow"
    assert "<8s" + struct_format(account["type"]["fields"]) == ACCOUNT.format
    assert (
        snake_names(account["type"]["fields"])
        == terms + [field.name for field in fields(EscrowAccount)][1:]
    )
    assert snake_names(INSTRUCTIONS[Move.OPEN]["args"]) == terms[3:]
    assert [variant["name"].lower() for variant in state["type"]["variants"]] == list(LIVE_STATES)
