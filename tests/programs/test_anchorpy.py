"""A client that shares no code with aMessage can use each program from its IDL."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from amessage.chain.releases import COORD, ESCROW

PYTHON = os.environ.get("AMESSAGE_TEST_ANCHORPY")
pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(
        not PYTHON,
        reason="Set AMESSAGE_TEST_ANCHORPY to a Python that has anchorpy-requirements.txt.",
    ),
]


def balances(earned_lamports):
    return {"requester": 10**9 - earned_lamports, "provider": 10**9 + earned_lamports, "escrow": 0}


def seen_by_anchorpy(program, node_url, home):
    script = Path(__file__).with_name("anchorpy_client.py")
    command = [
        PYTHON,
        "-I",
        script,
        node_url,
        str(program.local_address),
        program.path.with_suffix(".json"),
    ]
    # A bare environment keeps proxy settings and the real home folder out of it.
    finished = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(home)})
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_anchorpy_runs_every_escrow_instruction(node_url, tmp_path):
    assert seen_by_anchorpy(ESCROW, node_url, tmp_path) == {
        "open": {"state": "Open", "max": 5_000_000, "price": 0},
        "overcharge": [6020, "The price is above the escrow's maximum."],
        "settle": balances(2_000_000),
        "refund": balances(2_000_000),
        "release": balances(4_000_000),
        "dispute": {"state": "Disputed", "max": 5_000_000, "price": 2_000_000},
        "resolve": balances(4_500_000),
    }


def test_anchorpy_runs_every_coord_instruction(node_url, tmp_path):
    assert seen_by_anchorpy(COORD, node_url, tmp_path) == {
        "admit": [1, 0],
        "renew": ["held", 3, True],
        "conflict": [7019, "The cell's revision is not the one that was expected."],
        "add": ["too long for sixteen bytes", 5, -2],
        "delete": {"epoch": 1, "revision": 6, "cells": 0},
        "delete_space": [10**9, 0, 0],
    }
