"""A client that shares no code with aMessage can use the escrow program from its IDL."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from amessage.chain.releases import ESCROW
from tests.programs.idl import IDL_PATH

PYTHON = os.environ.get("AMESSAGE_TEST_ANCHORPY")


def balances(earned_lamports):
    return {"requester": 10**9 - earned_lamports, "provider": 10**9 + earned_lamports, "escrow": 0}


@pytest.mark.interop
@pytest.mark.skipif(not PYTHON, reason="Set AMESSAGE_TEST_ANCHORPY to a Python that has anchorpy-requirements.txt.")
def test_anchorpy_runs_every_instruction(node_url, tmp_path):
    script = Path(__file__).with_name("anchorpy_client.py")
    command = [PYTHON, "-I", script, node_url, str(ESCROW.local_address), IDL_PATH]
    # A bare environment keeps proxy settings and the real home folder out of it.
    finished = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path)})
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == {
        "open": {"state": "Open", "max": 5_000_000, "price": 0},
        "overcharge": [6020, "The price is above the escrow's maximum."],
        "settle": balances(2_000_000),
        "refund": balances(2_000_000),
        "release": balances(4_000_000),
        "dispute": {"state": "Disputed", "max": 5_000_000, "price": 2_000_000},
        "resolve": balances(4_500_000),
    }
