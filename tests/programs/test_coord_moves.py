"""What each instruction of the coordination program stores, and where the rent goes, to the lamport."""

import pytest
from msgspec.structs import replace
from solders.pubkey import Pubkey

from amessage.protocol.coord import (
    ABSENT,
    ANY,
    CELL,
    CREATING_UNITS,
    MAX_MEMBERS,
    NO_CLAIM,
    OTHER_UNITS,
    Cell,
    SpaceAccount,
)
from tests.programs import coord_world as cw
from tests.programs.chain import START
from tests.programs.coord_world import (
    ALICE,
    BOB,
    CELL_ADDRESS,
    CLAIM,
    LEASE_SECONDS,
    OWNER,
    PUT,
    SPACE_ADDRESS,
    STRANGER,
    member,
)


def paid(lamports, by, to):
    return {by: -lamports, to: lamports} if lamports > 0 else {}


@pytest.mark.parametrize("gift_lamports", [0, 1_000_000, 10**9])
def test_creating_counts_lamports_that_were_sent_ahead(coord, gift_lamports):
    coord.reset(cw.gift(SPACE_ADDRESS, gift_lamports), cw.gift(CELL_ADDRESS, gift_lamports))
    assert coord.do(cw.create_space()) == paid(
        coord.space_rent(1) - gift_lamports, OWNER, SPACE_ADDRESS
    )
    assert coord.space == SpaceAccount(
        OWNER, cw.NAME, cw.SALT, cw.PROOF, True, 0, 0, 0, (member(OWNER),)
    )

    assert coord.do(cw.put(OWNER)) == paid(coord.cell_rent() - gift_lamports, OWNER, CELL_ADDRESS)
    history, hold = (1, 1, START, START, 0, cw.OPERATION), (Pubkey.default(), NO_CLAIM, 0)
    assert coord.cell == Cell(
        CELL_ADDRESS, PUT.group, OWNER, *history, *hold, None, PUT.value, len(PUT.value)
    )
    assert (coord.receipt, coord.space.revision, coord.space.cells) == ((1, 0), 1, 1)


def test_members_keep_their_order_and_the_owner_pays_for_exactly_their_room(coord):
    room_lamports = coord.space_rent(4) - coord.space_rent(3)
    admitting = cw.admit(member(STRANGER), member(BOB, 1), member(STRANGER, 2), member(OWNER, 1))
    assert coord.do(admitting) == paid(room_lamports, OWNER, SPACE_ADDRESS)
    assert coord.space.members == (
        member(OWNER, 1),
        member(ALICE),
        member(BOB, 1),
        member(STRANGER, 2),
    )
    assert coord.do(cw.remove(ALICE)) == paid(room_lamports, SPACE_ADDRESS, OWNER)
    assert coord.space.members == (member(OWNER, 1), member(BOB, 1), member(STRANGER, 2))
    assert (coord.space.epoch, coord.space.revision) == (1, 3)


def test_a_deleted_space_returns_everything_and_can_be_made_anew(coord):
    coord.do(cw.gift(SPACE_ADDRESS, 7))
    assert coord.do(cw.delete_space()) == paid(coord.space_rent(3) + 7, SPACE_ADDRESS, OWNER)
    coord.do(cw.create_space(salt=bytes(16)))
    assert (coord.space.revision, coord.space.members) == (0, (member(OWNER),))


def test_a_value_that_fits_moves_no_rent_and_leaves_no_trace_of_the_last(coord):
    assert coord.do(cw.put(capacity=9)) == paid(coord.cell_rent(9), ALICE, CELL_ADDRESS)
    for value in (b"123456789", b"ab", b""):
        assert coord.do(cw.put(BOB, STRANGER, value=value, capacity=100)) == {}
        assert (coord.data(CELL_ADDRESS)[CELL.size :], coord.cell.payer) == (
            value.ljust(9, b"\0"),
            ALICE,
        )


def test_the_payer_tops_up_a_cell_that_grows(coord):
    coord.do(cw.put())
    assert coord.do(cw.put(value=b"values")) == paid(
        coord.cell_rent(6) - coord.cell_rent(5), ALICE, CELL_ADDRESS
    )


def test_anyone_else_who_grows_a_cell_buys_the_payer_out(coord):
    coord.do(cw.put(), cw.gift(CELL_ADDRESS, 7))
    old, new = coord.cell_rent() + 7, coord.cell_rent(50)
    moved = coord.do(cw.put(BOB, ALICE, value=b"values", capacity=50, number=-9))
    assert moved == {ALICE: old, BOB: -new, CELL_ADDRESS: new - old}
    assert (coord.cell.payer, coord.cell.capacity, coord.receipt) == (BOB, 50, (3, -9))
    assert coord.do(cw.delete(payer=BOB)) == paid(new, CELL_ADDRESS, BOB)


def test_a_payer_who_has_left_and_spent_everything_still_gets_its_rent(coord):
    coord.do(cw.put(), cw.admit(member(OWNER, 1), member(BOB, 1)), cw.remove(ALICE))
    coord.set_account(ALICE, 0)
    assert coord.do(cw.delete(by=BOB)) == paid(coord.cell_rent(), CELL_ADDRESS, ALICE)


@pytest.mark.parametrize("expected", [ABSENT, ANY])
def test_deleting_nothing_changes_nothing(coord, expected):
    coord.do(cw.gift(CELL_ADDRESS, 10**9))
    space = coord.space
    assert (coord.do(cw.delete(expected, payer=STRANGER)), coord.space) == ({}, space)


def test_lamports_cannot_revive_a_closed_account(coord):
    coord.do(cw.put(number=0))
    assert coord.send(cw.delete(), cw.gift(CELL_ADDRESS, 10**9), cw.add()) == "NoCell"
    assert (
        coord.send(cw.delete(), cw.delete_space(), cw.gift(SPACE_ADDRESS, 10**9), cw.put())
        == "NoSpace"
    )


def test_a_cell_written_again_starts_clean_at_a_later_revision(coord):
    coord.do(cw.lock(value=b"x" * 20, number=1))
    coord.do(cw.delete(claim=CLAIM), cw.put(BOB, expected=ABSENT, capacity=20))
    assert (coord.cell.created_revision, coord.cell.payer, coord.cell.lease_ends_at) == (4, BOB, 0)
    assert (coord.data(CELL_ADDRESS)[CELL.size :], coord.space.cells) == (
        PUT.value.ljust(20, b"\0"),
        1,
    )


@pytest.mark.parametrize("start", [START, 2**31 - 1, 2**32 - 1, 2**62])
def test_a_lock_lasts_through_its_last_second_and_then_passes_on(coord, start):
    coord.set_time(start)
    coord.do(cw.lock(expected=ABSENT, expires_at=1))
    coord.set_time(start + LEASE_SECONDS)
    assert coord.send(cw.lock(BOB, expected=ABSENT, expires_at=1)) == "Held"
    coord.set_time(start + LEASE_SECONDS + 1)
    assert coord.do(cw.lock(BOB, expected=ABSENT, expires_at=1)) == {}
    cell = coord.cell
    assert (cell.holder, cell.payer, cell.created_revision, cell.created_at) == (
        BOB,
        ALICE,
        3,
        cell.updated_at,
    )
    assert [coord.send(cw.renew()), coord.send(cw.delete(ABSENT))] == ["NotHolder", "Held"]


def test_renewing_only_ever_extends_the_lease_even_a_lapsed_one(coord):
    coord.do(cw.lock())
    space, cell = coord.space, coord.cell
    for now, seconds, ends_at in [(10, 1, LEASE_SECONDS), (10, 100, 110), (500, 5, 505)]:
        coord.set_time(START + now)
        assert coord.do(cw.renew(seconds)) == {}
        assert (coord.space, coord.cell) == (space, replace(cell, lease_ends_at=START + ends_at))


def test_adding_needs_no_key_and_keeps_the_value(coord):
    coord.do(cw.put(number=2**32), cw.admit(member(OWNER, 1), member(ALICE, 1)), cw.remove(BOB))
    cell = coord.cell
    coord.set_time(START + 1)
    assert coord.do(cw.add(-(2**32) - 3)) == {}
    assert (coord.receipt, coord.cell) == (
        (5, -3),
        replace(cell, revision=5, number=-3, updated_at=START + 1),
    )


def test_compute_units_stay_within_the_budgets_in_a_full_space(coord):
    def units(instruction):
        coord.do(instruction)
        return coord.compute_units

    def search_units(*seeds):
        return 1_500 * (256 - Pubkey.find_program_address(seeds, cw.PROGRAM)[1])

    fifty_tries, others, value = 50 * 1_500, cw.crowd(MAX_MEMBERS - 3, 1), b"x" * 3_600
    coord.reset()
    search = search_units(b"space", bytes(OWNER), cw.NAME.ljust(32, b"\0"))
    assert units(cw.create_space()) - search <= CREATING_UNITS - fifty_tries
    # Alice comes last, so that her calls search the whole list. No transaction holds more than 48 members.
    coord.do(cw.admit(member(OWNER, 1), member(BOB), *others[:-47]))
    assert units(cw.admit(*others[-47:], member(ALICE, 1))) <= CREATING_UNITS

    search = search_units(b"cell", bytes(SPACE_ADDRESS), cw.SALT, PUT.name_hash)
    assert units(cw.put(value=value)) - search <= CREATING_UNITS - fifty_tries
    coord.do(cw.delete(), cw.put(BOB))
    assert units(cw.put(ALICE, BOB, value=value, number=0)) <= OTHER_UNITS
    for instruction in (
        cw.add(),
        cw.lock(value=value),
        cw.renew(),
        cw.delete(claim=CLAIM),
        cw.remove(BOB),
    ):
        assert units(instruction) <= OTHER_UNITS
    assert units(cw.delete_space()) <= OTHER_UNITS
