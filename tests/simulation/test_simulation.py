"""A few seeds. `scripts/simulate` runs as many as there is time for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from amessage_localnet.faults.profiles import Fault
from tests.simulation.market import run as market
from tests.simulation.run import simulate


@pytest.mark.parametrize("seed", [2, 3])
def test_the_promises_hold(seed):
    assert simulate(seed, 15).violations == []


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_stranger_causes_no_loss(seed):
    assert market.simulate(seed, 15).violations == []


def test_they_hold_with_every_trouble_at_once():
    outcome = simulate(0, 40, faults=frozenset(Fault), crash_scale=1, seconds_between_suspends=60)
    assert outcome.violations == []
    expected = (
        "crashes",
        "suspends",
        "gaps",
        "repeat",
        "resume",
        "reported sent",
        "reported failed",
        "reported unknown",
    )
    assert [name for name in expected if not outcome.tally[name]] == []


@pytest.mark.parametrize(("name", "simulate"), [("mail", simulate), ("market", market.simulate)])
def test_a_seed_gives_the_same_story_and_ledger_in_another_process(name, simulate):
    story = []
    digest = simulate(5, 12, story.append).digest
    command = [
        sys.executable,
        "-m",
        "tests.simulation",
        "--seeds",
        "1",
        "--first",
        "5",
        "--operations",
        "12",
    ]
    command += ["--only", name]
    settings = {**os.environ, "PYTHONHASHSEED": "random"}
    replay = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=settings, capture_output=True, text=True
    )
    assert replay.stdout.splitlines()[: len(story) + 1] == [
        *story,
        f"seed 5, {name}: ledger {digest}",
    ], replay.stderr
    assert digest != simulate(6, 1).digest
