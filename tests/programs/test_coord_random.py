"""A seeded walk on which the coordination program must agree with the model after every step."""

from random import Random

import pytest

from amessage.protocol.coord import ABSENT, ANY, CELL, MAX_LEASE_SECONDS, NEVER, NO_CLAIM, Cell, Put
from tests.programs.chain import FUNDS_LAMPORTS, START
from tests.programs.coord_model import Model, Refused
from tests.programs.coord_world import (
    CAST,
    CLAIM,
    FOUNDING,
    OWNER,
    SPACE_ADDRESS,
    World,
    calls,
    instruction,
    member,
)

CELLS = {
    calls(OWNER).cell_address(name_hash): name_hash
    for name_hash in (bytes([n]) * 32 for n in range(3))
}
CLAIMS = [NO_CLAIM, CLAIM, CLAIM._replace(agent=b"x" * 16), CLAIM._replace(operation=b"x" * 16)]
REFUSALS = {
    "admit": "NotOwner StaleKey",
    "remove": "NotOwner NoSuchMember OwnerStays StaleKey",
    "put": "NotMember StaleKey InvalidLease Held Conflict WrongPayer",
    "add": "NotMember NoCell NotANumber Held Overflow",
    "renew": "NotMember NoCell NotHolder InvalidLease",
    "delete": "NotMember NotOwner Held Conflict WrongPayer",
}


def random_move(model: Model, rng: Random) -> tuple:
    """A name, a caller and arguments, most of which fit the present state."""

    def usually(fitting, others):
        return fitting if fitting is not None and rng.random() < 0.7 else rng.choice(others)

    name = rng.choices(list(REFUSALS), [2, 1, 6, 3, 3, 2])[0]
    epoch = model.space.epoch
    if name == "admit":
        admitted = rng.choices(CAST, k=rng.randrange(5))
        return (
            name,
            usually(OWNER, CAST),
            [member(each, epoch + usually(1, [0, 2])) for each in admitted],
        )
    if name == "remove":
        return name, usually(OWNER, CAST), rng.choice(CAST), epoch + usually(1, [0, 2])

    address, operation = rng.choice(list(CELLS)), rng.randbytes(16)
    cell = model.cells.get(address)
    caller = usually(cell.holder if cell and cell.holder in CAST else None, CAST)
    claim, payer = usually(cell and cell.claim, CLAIMS), usually(cell and cell.payer, CAST)
    expected = usually(cell.revision if cell else ABSENT, [ABSENT, ANY, ANY, model.space.revision])
    lease_seconds = usually(rng.choice([0, 1, 4]), [0, 0, 2, MAX_LEASE_SECONDS + 1])
    number = rng.choice([rng.randint(-9, 9), rng.randint(-(2**63), 2**63 - 1), 2**63 - 1])
    if name == "put":
        content = (
            CELLS[address],
            rng.randbytes(8),
            rng.randbytes(rng.randrange(60)),
            usually(epoch, [epoch, epoch + 1]),
        )
        expires_at = rng.choice([NEVER, NEVER, 1, -1, model.now, model.now + 3])
        put = Put(
            *content,
            expected,
            expires_at,
            claim,
            lease_seconds,
            usually(number, [None]),
            rng.randrange(40),
        )
        return name, caller, operation, put, payer
    rest = {
        "add": [number],
        "renew": [claim, lease_seconds],
        "delete": [payer, expected, claim, rng.random() < 0.2],
    }
    return name, caller, operation, address, *rest[name]


def check(world: World, model: Model) -> None:
    assert world.space == model.space
    for address in CELLS:
        data, cell = world.data(address), model.cells.get(address)
        assert Cell.decode(address, data) == cell
        assert data[CELL.size :] == (cell.value.ljust(cell.capacity, b"\0") if cell else b"")
    deposits = model.deposits()
    for address in (*CAST, *CELLS, SPACE_ADDRESS):
        assert world.balance(address) == deposits[address] + (
            FUNDS_LAMPORTS if address in CAST else 0
        )


@pytest.mark.parametrize("seed", range(2))
def test_random_moves_follow_the_model(seed):
    rng, world, reached = Random(seed), World().reset(*FOUNDING), set()
    model = Model(world.space, START, world.rent)
    for _ in range(1_500):
        model.now += rng.random() < 0.3
        world.set_time(model.now)
        name, caller, *arguments = random_move(model, rng)
        outcome = world.send(instruction(getattr(calls(caller), name)(*arguments)))
        try:
            receipt = getattr(model, name)(caller, *arguments)
        except Refused as refusal:
            assert outcome == str(refusal)
        else:
            assert outcome == "ok"
            assert (world.receipt if world.return_data else None) == receipt
        check(world, model)
        reached.add((name, outcome))
    assert reached == {
        (name, outcome) for name, errors in REFUSALS.items() for outcome in ("ok", *errors.split())
    }
