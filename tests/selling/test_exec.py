import json
import shlex
from pathlib import Path

import pytest

from amessage import Attachment, Declined
from amessage.provider import exec
from tests.selling.test_load import is_gone
from tests.support import FEE, eventually, refused


async def test_the_cli_sells_a_program_and_a_request_never_reaches_a_shell(pair, cli, tmp_path):
    alice, bob = pair
    hostile = f"é; touch {tmp_path}/a $(touch {tmp_path}/b) `touch {tmp_path}/c`\n"
    with cli("bob").background(
        "serve", "--exec", "tr a-z A-Z", "--price", "0.001", "--json"
    ) as serving:
        answer = cli("alice")(
            "send", bob.address, hostile, "--action", hostile[:20], "--pay", "0.001", "--wait"
        )
        [listed] = [each for each in cli("alice")("services") if each["address"] == bob.address]
        serving.terminate()
        assert json.loads(serving.communicate()[0]) == {"stopped": True}
    assert answer["response"]["envelope"]["content"]["result"] == "é" + hostile[1:].upper()
    assert not any((tmp_path / name).exists() for name in "abc")
    assert (listed["terms"], listed["price_lamports"], listed["record"]["in_time"]) == (
        "fixed",
        10**6,
        1,
    )
    assert bob.address not in [each.address for each in await alice.services()]


@pytest.fixture
def sell(pair, provider, start):
    async def ask(script, stdin="text", **settings):
        alice, bob = pair
        agent = provider(heartbeat=None)
        agent.service("*", max_price="0.01", **settings)(
            exec.handler(shlex.join(["sh", "-c", script]), stdin)
        )
        await start(agent)
        return await alice.request(bob.address, "RUN", {}, max_price="0.01")

    return ask


async def test_it_reads_the_envelope_and_names_its_charge(sell):
    answer = await sell('cat; echo 0.002 > "$AMESSAGE_CHARGE_FILE"', stdin="envelope")
    assert (json.loads(answer.result), str(answer.refunded)) == (answer.request.envelope, "0.008")


async def test_output_that_is_not_text_comes_as_a_file(sell):
    answer = await sell(r"printf '\377\000'")
    assert (answer.response.attachments, str(answer.charged)) == (
        [Attachment("output", b"\xff\0")],
        "0.01",
    )


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("echo partial; exit 3", "failed"),
        ("yes", "too_long"),
        ('echo lots > "$AMESSAGE_CHARGE_FILE"', "failed"),
    ],
)
async def test_a_failure_is_refunded(sell, script, code):
    with pytest.raises(Declined) as caught:
        await sell(script)
    assert (
        caught.value.answer.response.envelope["error"]["code"],
        caught.value.answer.charged.lamports,
    ) == (code, FEE)


async def test_a_timeout_stops_its_children_too(sell, tmp_path):
    with pytest.raises(Declined, match="too long"):
        await sell(f"sleep 60 & echo $! > {tmp_path}/pid; wait", timeout="0.5s")
    status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/stat")
    await eventually(lambda: not status.exists() or ") Z " in status.read_text(), 5)


def test_a_missing_program_or_agent_is_named(cli):
    with refused("bad_command"):
        exec.handler("no-such-program --flag")
    assert cli("nobody").error("serve", "no_such_module:agent", code=2)["code"] == "bad_agent"
    assert cli("nobody").error("serve", "json:dumps", code=2)["code"] == "bad_agent"


def test_it_needs_a_price_or_to_be_told_that_it_is_free(cli):
    for options in (), ("--free", "--price", "1"):
        assert (
            "--free"
            in cli("nobody").error("serve", "--exec", "cat", *options, code=2)["description"]
        )


async def test_the_program_gets_only_the_variables_that_it_is_given(pair, cli):
    alice, bob = pair
    user = cli("bob")
    user.env |= {"DATABASE_PASSWORD": "hunter2", "MODEL": "small"}
    assert (
        user.error("serve", "--exec", "env", "--free", "--env", "UNSET", code=2)["code"]
        == "bad_env"
    )
    with user.background("serve", "--exec", "env", "--free", "--env", "MODEL", "--env", "MODE=a=b"):
        seen = dict(
            line.split("=", 1)
            for line in (await alice.request(bob.address, "RUN")).result.splitlines()
        )
    told = {"AMESSAGE_JOB", "AMESSAGE_SENDER", "AMESSAGE_PRICE", "AMESSAGE_CHARGE_FILE"}
    told |= {name for name in seen if name.startswith("AMESSAGE_GUARD_")}
    assert seen.keys() - {*exec.INHERITED, *told} == {"MODEL", "MODE"} and (
        seen["MODEL"],
        seen["MODE"],
    ) == (
        "small",
        "a=b",
    )


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("echo done; sleep 600 &", "done\n"),
        ("echo done; setsid sleep 5 &", "done\n"),
        ("head -c 2097100 /dev/zero | tr -c a a", "too_long"),
        ("head -c 2000000 /dev/zero | tr -c a '\\\\n'", "too_long"),
        ("yes", "too_long"),
    ],
    ids=[
        "a child stays",
        "one leaves the group",
        "just under the limit",
        "over it once escaped",
        "without end",
    ],
)
async def test_output_ends_with_the_program_and_within_the_limit(
    pair, provider, start, script, outcome
):
    alice, bob = pair
    agent = provider()
    agent.service("RUN", max_price="0.01", timeout=4)(
        exec.handler(shlex.join(["sh", "-c", script]))
    )
    await start(agent)
    answer = await alice.wait(await alice.send(bob.address, action="RUN", max_price="0.01"))
    assert (answer.result or answer.status) == outcome


async def test_a_charge_may_be_written_as_a_float_prints(pair, provider, start):
    alice, bob = pair
    agent = provider()
    agent.service("RUN", max_price="0.01")(
        exec.handler("sh -c 'echo 2e-05 > $AMESSAGE_CHARGE_FILE'")
    )
    await start(agent)
    assert (await alice.call("RUN", seller=bob.address)).charged.lamports == 20_000


@pytest.mark.parametrize(
    "asked", [{"params": {"txt": "a"}}, {"params": {"text": 5}}, {"files": [__file__]}]
)
async def test_what_the_program_would_never_see_is_not_charged_for(pair, provider, start, asked):
    alice, bob = pair
    agent = provider()
    agent.service("RUN", price="0.001")(exec.handler("cat"))
    await start(agent)
    with refused("bad_parameters"):
        await alice.call("RUN", seller=bob.address, **asked)


async def test_a_timeout_finds_a_child_in_a_group_of_its_own(pair, provider, start, tmp_path):
    alice, bob = pair
    agent, script = provider(), f"setsid sleep 600 & echo $! > {tmp_path}/pid; wait"
    agent.service("RUN", price="0.001", timeout=1)(exec.handler(shlex.join(["sh", "-c", script])))
    await start(agent)
    with refused("timeout"):
        await alice.call("RUN", seller=bob.address)
    await eventually(lambda: is_gone(int((tmp_path / "pid").read_text())), seconds=10)
