"""The coordination program's IDL gives the right name to each byte that Python writes or the program stores."""

import struct

import pytest
from msgspec.structs import asdict
from solders.system_program import ID as SYSTEM

from amessage.protocol.coord import ARGUMENTS, CELL, MEMBER, SPACE
from tests.programs import coord_world as cw
from tests.programs.coord_world import (
    ALICE,
    BOB,
    CELL_ADDRESS,
    CLAIM,
    OPERATION,
    PUT,
    SALT,
    SPACE_ADDRESS,
    USUAL,
)
from tests.programs.idl import IDLS, snake_names, struct_format

IDL = IDLS["coord"]
INSTRUCTIONS = dict(zip(snake_names(IDL["instructions"]), IDL["instructions"], strict=True))
FIELDS = {
    described["name"]: described["type"]["fields"] for described in IDL["accounts"] + IDL["types"]
}

HOLDER = {"agent": CLAIM.agent, "claim": CLAIM.operation}
SETTINGS = {"name": cw.NAME.ljust(32, b"\0"), "salt": SALT, "proof": cw.PROOF, "public": True}
NUMBERS = {
    "expected": 2,
    "epoch": 3,
    "expires_at": 4,
    "lease_seconds": 6,
    "number": 7,
    "capacity": 8,
}
NAMES = {"name_hash": PUT.name_hash, "group": PUT.group}
EXAMPLES = {
    "create_space": (
        cw.create_space(),
        {**SETTINGS, "wrapped_key": cw.member(cw.OWNER).wrapped_key},
    ),
    "admit": (cw.admit(*cw.crowd(2)), {"salt": SALT, "members": 2}),
    "remove": (cw.remove(BOB, 3), {"salt": SALT, "member": bytes(BOB), "epoch": 3}),
    "delete_space": (cw.delete_space(), {"salt": SALT}),
    "put": (
        cw.lock(**NUMBERS),
        {"operation": OPERATION, **HOLDER, **NAMES, **NUMBERS, "is_number": True, "value": 5},
    ),
    "add": (cw.add(-2), {"operation": OPERATION, "amount": -2}),
    "renew": (cw.renew(2), {"operation": OPERATION, **HOLDER, "lease_seconds": 2}),
    "delete": (
        cw.delete(2, claim=CLAIM, force=True),
        {"operation": OPERATION, "expected": 2, **HOLDER, "force": True},
    ),
}


def read(fields, data, offset=8):
    return dict(
        zip(
            snake_names(fields),
            struct.unpack_from("<" + struct_format(fields), data, offset),
            strict=True,
        )
    )


def test_the_instructions_are_the_protocols():
    assert list(INSTRUCTIONS) == list(ARGUMENTS) == list(USUAL)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments_and_accounts_match_the_python_builder(name):
    described, (built, arguments) = INSTRUCTIONS[name], EXAMPLES[name]
    assert "<" + struct_format(described["args"]) == ARGUMENTS[name].format
    assert read(described["args"], built.data) == arguments
    addresses = {
        "space": SPACE_ADDRESS,
        "cell": CELL_ADDRESS,
        "payer": ALICE,
        "systemProgram": SYSTEM,
    }
    addresses["caller"] = built.accounts[0].pubkey
    assert [
        (addresses[each["name"]], each["isSigner"], each["isMut"]) for each in described["accounts"]
    ] == [(account.pubkey, account.is_signer, account.is_writable) for account in built.accounts]


def test_the_space_matches_the_python_layout(coord):
    coord.do(cw.put())
    data = coord.data(SPACE_ADDRESS)
    assert "<8s" + struct_format(FIELDS["Space"]) == SPACE.format
    assert "<" + struct_format(FIELDS["Member"]) == MEMBER.format
    counters = {"epoch": 0, "revision": 2, "cells": 1, "members": 3}
    assert read(FIELDS["Space"], data) == {"owner": bytes(cw.OWNER), **SETTINGS, **counters}
    assert read(FIELDS["Member"], data, -MEMBER.size) == cw.member(BOB)._asdict() | {
        "address": bytes(BOB)
    }


def test_the_cell_matches_the_python_layout(coord):
    coord.do(cw.put(by=BOB))
    coord.set_time(coord.cell.created_at + 1)
    coord.do(cw.lock(number=7, expires_at=4))
    decoded = {
        name: value for name, value in asdict(coord.cell).items() if isinstance(value, int | bytes)
    }
    del decoded["capacity"], decoded["rent_lamports"]
    addresses = {"space": bytes(SPACE_ADDRESS), "payer": bytes(BOB), "holder": bytes(ALICE)}
    expected = (
        decoded | addresses | HOLDER | {"salt": SALT, "is_number": True, "value": len(PUT.value)}
    )
    assert "<8s" + struct_format(FIELDS["Cell"]) == CELL.format
    assert read(FIELDS["Cell"], coord.data(CELL_ADDRESS)) == expected
