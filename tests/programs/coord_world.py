"""The shipped coordination program on LiteSVM, with one space and its members."""

from msgspec.structs import replace
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.system_program import transfer

from amessage.chain.releases import COORD
from amessage.protocol.coord import (
    ANY,
    CELL,
    MEMBER,
    NO_CLAIM,
    RECEIPT,
    SPACE,
    Calls,
    Cell,
    Claim,
    Member,
    Put,
    SpaceAccount,
    space_address,
)
from amessage.protocol.records import Call
from tests.programs.chain import FEE_PAYER, KEYS, Chain, changes

PROGRAM = COORD.local_address
CAST = OWNER, ALICE, BOB, STRANGER = tuple(key.pubkey() for key in KEYS[:4])

NAME, SALT, PROOF = b"team", bytes(range(16)), bytes(range(100, 164))
OPERATION = b"o" * 16
CLAIM = Claim(b"a" * 16, b"c" * 16)
LEASE_SECONDS = 60
MAX_CAPACITY_BYTES = 10_000
PUT = Put(name_hash=b"n" * 32, group=b"g" * 8, value=b"value", epoch=0)
SPACE_ADDRESS = space_address(PROGRAM, OWNER, NAME)
CELL_ADDRESS = Calls(PROGRAM, SPACE_ADDRESS, SALT, OWNER).cell_address(PUT.name_hash)
DECOY = Pubkey(b"d" * 32)

# Positions in the lists of accounts.
CALLER_AT, SPACE_AT, CELL_AT, PAYER_AT = range(4)


def member(address: Pubkey, epoch: int = 0) -> Member:
    return Member(address, epoch, bytes(address) + epoch.to_bytes(16))


def crowd(count: int, epoch: int = 0) -> list[Member]:
    return [member(Pubkey(number.to_bytes(32, "little")), epoch) for number in range(1, count + 1)]


def calls(caller: Pubkey, salt: bytes = SALT) -> Calls:
    return Calls(PROGRAM, SPACE_ADDRESS, salt, caller)


def instruction(call: Call) -> Instruction:
    accounts = [
        AccountMeta(address, at == CALLER_AT, writable)
        for at, (address, writable) in enumerate(call.accounts)
    ]
    return Instruction(call.program, call.data, accounts)


def create_space(by: Pubkey = OWNER, salt: bytes = SALT) -> Instruction:
    return instruction(calls(by, salt).create_space(NAME, PROOF, True, member(by).wrapped_key))


def admit(*members: Member, by: Pubkey = OWNER, salt: bytes = SALT) -> Instruction:
    return instruction(calls(by, salt).admit(members))


def remove(
    address: Pubkey = BOB, epoch: int = 1, by: Pubkey = OWNER, salt: bytes = SALT
) -> Instruction:
    return instruction(calls(by, salt).remove(address, epoch))


def delete_space(by: Pubkey = OWNER, salt: bytes = SALT) -> Instruction:
    return instruction(calls(by, salt).delete_space())


def put(
    by: Pubkey = ALICE, payer: Pubkey | None = None, salt: bytes = SALT, **changed: object
) -> Instruction:
    return instruction(calls(by, salt).put(OPERATION, replace(PUT, **changed), payer))


def lock(by: Pubkey = ALICE, **changed: object) -> Instruction:
    return put(by, **{"claim": CLAIM, "lease_seconds": LEASE_SECONDS} | changed)


def add(amount: int = 1, by: Pubkey = ALICE) -> Instruction:
    return instruction(calls(by).add(OPERATION, CELL_ADDRESS, amount))


def renew(
    lease_seconds: int = LEASE_SECONDS, by: Pubkey = ALICE, claim: Claim = CLAIM
) -> Instruction:
    return instruction(calls(by).renew(OPERATION, CELL_ADDRESS, claim, lease_seconds))


def delete(
    expected: int = ANY,
    by: Pubkey = ALICE,
    payer: Pubkey = ALICE,
    claim: Claim = NO_CLAIM,
    force: bool = False,
) -> Instruction:
    return instruction(calls(by).delete(OPERATION, CELL_ADDRESS, payer, expected, claim, force))


def gift(to: Pubkey, lamports: int) -> Instruction:
    return transfer({"from_pubkey": FEE_PAYER, "to_pubkey": to, "lamports": lamports})


FOUNDING = create_space(), admit(member(ALICE), member(BOB))
# What must come first, and then a valid instruction.
USUAL = {
    "create_space": ((), create_space()),
    "admit": (FOUNDING, admit(member(STRANGER))),
    "remove": ((*FOUNDING, admit(member(OWNER, 1), member(ALICE, 1))), remove()),
    "delete_space": (FOUNDING, delete_space()),
    "put": (FOUNDING, put(payer=BOB)),
    "add": ((*FOUNDING, put(number=0)), add()),
    "renew": ((*FOUNDING, lock()), renew()),
    "delete": ((*FOUNDING, put()), delete(by=BOB)),
}


class World(Chain):
    def __init__(self) -> None:
        super().__init__(COORD)

    def reset(self, *history: Instruction) -> "World":
        """Start again from an empty chain. Loading the program takes longer than most tests."""
        for address in (SPACE_ADDRESS, CELL_ADDRESS, DECOY):
            self.set_account(address, 0)
        self.restart()
        for step in history:
            self.do(step)
        return self

    def before(self, name: str) -> Instruction:
        """Start again from a state in which the returned instruction is valid."""
        history, valid = USUAL[name]
        self.reset(*history)
        return valid

    def data(self, address: Pubkey) -> bytes:
        found = self.svm.get_account(address)
        return found.data if found else b""

    @property
    def space(self) -> SpaceAccount | None:
        return SpaceAccount.decode(self.data(SPACE_ADDRESS))

    @property
    def cell(self) -> Cell | None:
        return Cell.decode(CELL_ADDRESS, self.data(CELL_ADDRESS))

    @property
    def receipt(self) -> tuple[int, int]:
        return RECEIPT.unpack(self.return_data)

    def space_rent(self, members: int) -> int:
        return self.rent(SPACE.size + members * MEMBER.size)

    def cell_rent(self, capacity: int = len(PUT.value)) -> int:
        return self.rent(CELL.size + capacity)

    def balances(self) -> dict[Pubkey, int]:
        return {address: self.balance(address) for address in (*CAST, SPACE_ADDRESS, CELL_ADDRESS)}

    def do(self, *instructions: Instruction) -> dict[Pubkey, int]:
        """Send a transaction that must succeed. Returns the balances that changed, and by how much."""
        before = self.balances()
        outcome = self.send(*instructions)
        assert outcome == "ok", f"failed with {outcome}"
        return changes(before, self.balances())
