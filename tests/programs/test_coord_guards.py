"""Each test spoils one thing about a valid instruction and expects that guard's own error."""

import pytest
from solders.instruction import Instruction

from amessage.protocol.coord import (
    ABSENT,
    ANY,
    MAX_LEASE_SECONDS,
    MAX_MEMBERS,
    NO_CLAIM,
    space_address,
)
from tests.programs import coord_world as cw
from tests.programs.chain import START, with_account, with_data
from tests.programs.coord_world import (
    ALICE,
    BOB,
    CALLER_AT,
    CELL_ADDRESS,
    CELL_AT,
    CLAIM,
    DECOY,
    LEASE_SECONDS,
    OWNER,
    PAYER_AT,
    PROGRAM,
    SPACE_ADDRESS,
    SPACE_AT,
    STRANGER,
    USUAL,
    member,
)

ON_SPACES = ["admit", "remove", "delete_space"]
ON_CELLS = ["put", "add", "renew", "delete"]
LONGER = b"longer than the first value"
NOT_THE_HOLDER = [
    {"by": BOB, "claim": CLAIM},
    {"by": OWNER, "claim": CLAIM},
    {"claim": CLAIM._replace(agent=b"a" * 15 + b"x")},
    {"claim": CLAIM._replace(operation=b"c" * 15 + b"x")},
    {"claim": NO_CLAIM},
]


def with_byte(data, at, byte):
    return data[:at] + bytes([byte]) + data[at + 1 :]


def flipped(data, at):
    return with_byte(data, at, data[at] ^ 1)


@pytest.mark.parametrize("name", USUAL)
def test_a_malformed_instruction(coord, name):
    good = coord.before(name)
    for data in (b"", good.data[:7], flipped(good.data, 7)):
        assert coord.send(with_data(good, data)) == "UnknownInstruction"
    for length in {*range(8, len(good.data) + 90)} - {len(good.data)}:
        assert coord.send(with_data(good, (good.data + bytes(90))[:length])) == "WrongDataLength"
    for count in range(len(good.accounts)):
        assert (
            coord.send(Instruction(PROGRAM, good.data, good.accounts[:count])) == "MissingAccounts"
        )
    assert coord.send(with_account(good, CALLER_AT, is_signer=False)) == "CallerNotSigner"
    for position in (CALLER_AT, SPACE_AT, CELL_AT)[: 3 if name in ON_CELLS else 2]:
        assert coord.send(with_account(good, position, is_writable=False)) == "NotWritable"
    assert coord.send(good) == "ok"


@pytest.mark.parametrize(("name", "at"), [("create_space", 120), ("put", 120), ("delete", 64)])
def test_invalid_flag(coord, name, at):
    good = coord.before(name)
    assert coord.send(with_data(good, with_byte(good.data, at, 2))) == "InvalidFlag"


@pytest.mark.parametrize("name", ["create_space", "admit", "put"])
def test_missing_system_program(coord, name):
    assert coord.send(with_account(coord.before(name), -1, pubkey=DECOY)) == "MissingSystemProgram"


def test_wrong_address(coord):
    assert coord.send(with_account(cw.put(), CELL_AT, pubkey=DECOY)) == "WrongAddress"
    assert coord.send(cw.put(salt=bytes(16))) == "WrongAddress"
    good = coord.before("create_space")
    assert (
        coord.send(with_account(good, SPACE_AT, pubkey=space_address(PROGRAM, OWNER, b"other")))
        == "WrongAddress"
    )
    assert coord.send(cw.create_space(by=STRANGER)) == "WrongAddress"


def test_space_exists(coord):
    assert coord.send(cw.create_space(salt=bytes(16))) == "SpaceExists"


@pytest.mark.parametrize("name", ON_SPACES + ON_CELLS)
def test_no_space(coord, name):
    spoiled = with_account(coord.before(name), SPACE_AT, pubkey=DECOY)
    data = coord.data(SPACE_ADDRESS)
    assert coord.send(spoiled) == "NoSpace"
    for forged, owner in [
        (data, STRANGER),
        (flipped(data, 7), PROGRAM),
        (data[:100], PROGRAM),
        (b"", PROGRAM),
    ]:
        coord.set_account(DECOY, 10**9, forged, owner)
        assert coord.send(spoiled) == "NoSpace"


@pytest.mark.parametrize("name", ON_SPACES)
def test_only_the_owner_of_this_very_space_changes_it(coord, name):
    good = coord.before(name)
    assert coord.send(with_account(good, CALLER_AT, pubkey=ALICE)) == "NotOwner"
    assert coord.send(with_data(good, flipped(good.data, 8 + 15))) == "NoSpace"


@pytest.mark.parametrize("name", ON_CELLS)
def test_not_member(coord, name):
    good = coord.before(name)
    assert coord.send(with_account(good, CALLER_AT, pubkey=STRANGER)) == "NotMember"
    coord.do(cw.admit(member(OWNER, 1), member(BOB, 1)), cw.remove(ALICE))
    assert coord.send(with_account(good, CALLER_AT, pubkey=ALICE)) == "NotMember"


@pytest.mark.parametrize("name", ON_CELLS)
def test_wrong_cell(coord, name):
    good = coord.before(name)
    if name == "put":
        coord.do(good)
    data = coord.data(CELL_ADDRESS)
    assert coord.send(with_account(good, CELL_AT, pubkey=SPACE_ADDRESS)) == "WrongCell"
    # These are the last bytes of the discriminator, the space and the salt.
    forgeries = [(flipped(data, at), PROGRAM) for at in (7, 39, 55)]
    for forged, owner in [
        *forgeries,
        (data, STRANGER),
        (data[:200], PROGRAM),
        (b"", PROGRAM),
        (b"", STRANGER),
    ]:
        coord.set_account(DECOY, 10**9, forged, owner)
        assert coord.send(with_account(good, CELL_AT, pubkey=DECOY)) == "WrongCell"


def test_who_can_be_removed(coord):
    coord.before("remove")
    assert coord.send(cw.remove(STRANGER)) == "NoSuchMember"
    assert coord.send(cw.remove(OWNER)) == "OwnerStays"


def test_too_many_members(coord):
    others = cw.crowd(MAX_MEMBERS - 3)
    coord.do(cw.admit(*others[:100]))
    assert coord.send(cw.admit(*others[100:], member(STRANGER))) == "TooManyMembers"
    coord.do(cw.admit(*others[100:]))
    assert coord.send(cw.admit(member(STRANGER))) == "TooManyMembers"
    assert coord.send(cw.admit(member(BOB, 1))) == "ok"


def test_a_removal_needs_a_key_that_only_the_others_have(coord):
    assert coord.send(cw.remove(BOB, 0)) == "StaleKey"
    coord.do(cw.admit(member(OWNER, 2)))
    assert coord.send(cw.remove(BOB, 2)) == "StaleKey"
    coord.do(cw.admit(member(ALICE, 3), member(BOB, 1)))
    assert [coord.send(cw.remove(BOB, epoch)) for epoch in (0, 1, 3, 2)] == ["StaleKey"] * 3 + [
        "ok"
    ]


def test_no_key_goes_back(coord):
    coord.do(coord.before("remove"), cw.admit(member(ALICE, 3)))
    assert coord.send(cw.admit(member(BOB, 0))) == "StaleKey"
    assert coord.send(cw.admit(member(ALICE, 2))) == "StaleKey"
    assert coord.send(cw.admit(member(ALICE, 3), member(BOB, 1))) == "ok"
    assert [coord.send(cw.put(epoch=epoch)) for epoch in (0, 2, 1)] == [
        "StaleKey",
        "StaleKey",
        "ok",
    ]


def test_not_empty_even_if_the_cell_has_expired(coord):
    coord.do(cw.put(expires_at=1))
    assert coord.send(cw.delete_space()) == "NotEmpty"


def test_no_cell(coord):
    assert [coord.send(cw.add()), coord.send(cw.renew())] == ["NoCell"] * 2
    coord.do(cw.lock(number=0, expires_at=1))
    coord.set_time(START + LEASE_SECONDS + 1)
    assert [coord.send(cw.add()), coord.send(cw.renew())] == ["NoCell"] * 2


@pytest.mark.parametrize("write", [cw.put, cw.delete])
def test_conflict(coord, write):
    assert coord.send(write(expected=1)) == "Conflict"
    coord.do(cw.put(expires_at=START))
    for expected in (ABSENT, 1, 3, 2 + 2**32, ANY - 1):
        assert coord.send(write(expected=expected)) == "Conflict"
    coord.set_time(START + 1)
    assert coord.send(write(expected=2)) == "Conflict"
    assert coord.send(write(expected=ABSENT)) == "ok"


@pytest.mark.parametrize("other", NOT_THE_HOLDER)
def test_a_hold_is_the_holders_alone(coord, other):
    coord.do(cw.lock(number=0))
    coord.set_time(START + LEASE_SECONDS)
    for expected in (ANY, ABSENT):
        assert coord.send(cw.put(expected=expected, **other)) == "Held"
        assert coord.send(cw.delete(expected, **other)) == "Held"
    assert coord.send(cw.renew(**other)) == "NotHolder"
    assert coord.send(cw.add()) == "Held"


def test_a_cell_without_a_holder_cannot_be_renewed(coord):
    coord.do(cw.put(claim=CLAIM))
    assert [coord.send(cw.renew(claim=claim)) for claim in (CLAIM, NO_CLAIM)] == ["NotHolder"] * 2


def test_only_the_owner_forces_and_force_skips_only_the_hold(coord):
    assert coord.send(cw.delete(force=True)) == "NotOwner"
    coord.do(cw.lock())
    assert coord.send(cw.delete(claim=CLAIM, force=True)) == "NotOwner"
    assert coord.send(cw.delete(1, by=OWNER, force=True)) == "Conflict"
    assert coord.send(cw.delete(2, by=OWNER, force=True)) == "ok"


def test_invalid_lease(coord):
    coord.do(cw.lock(lease_seconds=MAX_LEASE_SECONDS), cw.renew(MAX_LEASE_SECONDS), cw.renew(1))
    for seconds in (MAX_LEASE_SECONDS + 1, 2**31, 2**32 - 1):
        assert [coord.send(cw.lock(lease_seconds=seconds)), coord.send(cw.renew(seconds))] == [
            "InvalidLease"
        ] * 2
    assert coord.send(cw.renew(0)) == "InvalidLease"


@pytest.mark.parametrize(
    "good", [cw.put(BOB, ALICE, value=LONGER), cw.delete(by=BOB)], ids=["grow", "delete"]
)
def test_the_rent_goes_only_to_its_payer(coord, good):
    coord.do(cw.put())
    for address in (BOB, STRANGER, SPACE_ADDRESS, CELL_ADDRESS):
        assert coord.send(with_account(good, PAYER_AT, pubkey=address)) == "WrongPayer"
    assert coord.send(with_account(good, PAYER_AT, is_writable=False)) == "NotWritable"
    assert coord.send(good) == "ok"


def test_too_large(coord):
    assert coord.send(cw.put(capacity=cw.MAX_CAPACITY_BYTES + 1)) == "TooLarge"
    assert coord.send(cw.put(value=bytes(cw.MAX_CAPACITY_BYTES + 1))) == "TooLarge"
    assert coord.send(cw.put(capacity=cw.MAX_CAPACITY_BYTES)) == "ok"


def test_not_a_number(coord):
    coord.do(cw.put())
    assert coord.send(cw.add()) == "NotANumber"


@pytest.mark.parametrize(("limit", "step"), [(2**63 - 1, 1), (-(2**63), -1)])
def test_overflow(coord, limit, step):
    coord.do(cw.put(number=limit - step), cw.add(step))
    assert coord.send(cw.add(step)) == "Overflow"
    assert coord.cell.number == limit


def test_a_caller_who_cannot_pay_the_rent_gets_the_system_programs_error(coord):
    coord.set_account(ALICE, coord.cell_rent() - 1)
    assert coord.send(cw.put()) == "Custom(1)"
