"""The escrow program, and deploying through the loader."""

import struct
import time
from base64 import b64decode

import pytest

from amessage.chain.releases import ESCROW
from amessage.protocol import escrow
from amessage.protocol.escrow import NO_ARBITER, Move, Terms
from amessage_localnet.core.genesis import UPGRADEABLE_LOADER
from tests.localnet.deploying import code_address, deploy
from tests.localnet.probe import SOL, memo, refusal

DEADLINE = int(time.time()) + 86_400


def test_preloaded_program(node):
    assert node.account(ESCROW.local_address)["owner"] == str(UPGRADEABLE_LOADER)
    stored = b64decode(node.account(code_address(ESCROW.local_address))["data"][0])
    assert stored == struct.pack("<IQ?32s", 3, 0, True, bytes(32)) + ESCROW.code


def test_a_deployed_program_records_its_slot_and_runs_like_the_preloaded_one(node, payer):
    # Its instructions hold rent figures, so only their outcome is compared.
    program, slot = deploy(node.unrecorded, payer, ESCROW.code, node.key("program"))
    stored = b64decode(node.unrecorded.account(code_address(program))["data"][0])
    assert struct.unpack_from("<IQ?", stored) == (3, slot, False)
    assert node.account(program)["executable"] is True
    assert (
        b64decode(
            node.account(code_address(program), dataSlice={"offset": 45, "length": 1 << 20})[
                "data"
            ][0]
        )
        == ESCROW.code
    )
    node.advance()
    deployed, preloaded = (
        node.simulate(node.sign(payer, [memo(b"?", at)])) for at in (program, ESCROW.local_address)
    )
    assert (deployed["err"], deployed["unitsConsumed"]) == (
        preloaded["err"],
        preloaded["unitsConsumed"],
    )
    assert deployed["unitsConsumed"] > 0


HALF = SOL // 2
DELIVERY = (Move.SETTLE, "provider", HALF, bytes(32))
ENDINGS = {  # The arbiter, the moves after `open` with their callers and arguments, and what the provider earns.
    "settled": (None, [DELIVERY], HALF),
    "refunded": (None, [(Move.REFUND, "provider")], 0),
    "released": ("arbiter", [DELIVERY, (Move.RELEASE, "requester", HALF)], HALF),
    "resolved": (
        "arbiter",
        [DELIVERY, (Move.DISPUTE, "requester"), (Move.RESOLVE, "arbiter", HALF // 2)],
        HALF // 2,
    ),
}


@pytest.mark.parametrize(("arbiter", "moves", "earned"), ENDINGS.values(), ids=ENDINGS)
def test_escrow(node, payer, arbiter, moves, earned):
    keys = {name: node.key(name) for name in ("provider", "arbiter", "stranger")} | {
        "requester": payer
    }
    provider, periods = keys["provider"].pubkey(), (600, 600) if arbiter else ()
    judge = keys[arbiter].pubkey() if arbiter else NO_ARBITER
    terms = Terms(payer.pubkey(), provider, judge, bytes(32), SOL, DEADLINE, *periods)
    address = terms.address(ESCROW.local_address)

    def signed(move, caller, *arguments):
        instruction = escrow.instruction(
            ESCROW.local_address, terms, move, keys[caller].pubkey(), *arguments
        )
        return node.sign(payer, [instruction], signers={keys[caller]} - {payer})

    (inner,) = node.land(signed(Move.OPEN, "requester"))["meta"]["innerInstructions"]
    node.name(inner["instructions"][0]["data"], "a system instruction with a rent figure")
    assert escrow.EscrowAccount.decode(b64decode(node.account(address)["data"][0])).terms == terms
    for move, caller, *arguments in moves:
        assert (
            "Custom"
            in refusal(node.send, signed(move, "stranger", *arguments)).data["err"][
                "InstructionError"
            ][1]
        )
        node.land(signed(move, caller, *arguments))
    assert (node.account(address), node.balance(provider)) == (None, earned)
    assert len(node.history(address)) == 1 + len(moves)
