import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.both_chains, pytest.mark.slow]

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def user(connect, cli):
    async def with_keys(*names):
        client = await connect("user")
        for name in "alice", *names:
            client.keys.new(name)
            await client.airdrop("1", name)
        return cli("user")

    return with_keys


def run(user, example):
    done = subprocess.run(
        [sys.executable, EXAMPLES / example], env=user.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


async def test_paid_chat(user):
    alice = await user("oracle")
    with alice.background("serve", f"{EXAMPLES}/paid_chat.py:agent"):
        said = alice.run(
            "chat", "oracle", "--pay", "0.001", stdin="What is a memo?\nAnd the weather?\n"
        ).stdout
    assert "oracle: A memo holds 566 bytes" in said
    assert "oracle (error, 0.00099" in said and "I only know about" in said


async def test_ride_booking(user):
    alice = await user("taxi")
    with alice.background("serve", f"{EXAMPLES}/ride_booking.py:agent"):
        assert run(alice, "ride_booking.py") == [
            "Quoted 0.0035 SOL.",
            "The driver is on the way.",
            "Picked up, and taking the diagonal.",
            "Arrived after 5 blocks. Charged 0.0025 SOL, and 0.001 SOL came back.",
        ]
    assert alice("history", "--type", "feedback")[0]["envelope"]["content"]["parameters"] == {
        "rating": 5
    }


async def test_an_auction_among_three_workers(user):
    assert run(await user("ant", "bee", "cow"), "auction.py") == [
        "ant won with 0.00035 SOL and answered 10.",
        "bee won with 0.001 SOL and answered 1225.",
        "cow won with 0.0025 SOL and answered 124750.",
    ]
