"""Our programs on a cluster: checking that a deployment is one of our releases, and making one."""

import struct
from dataclasses import dataclass

from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM
from solders.system_program import AllocateWithSeedParams, allocate_with_seed
from solders.sysvar import CLOCK, RENT

from amessage.chain.node import Node
from amessage.chain.releases import Program, code_hash
from amessage.protocol.records import LOADER, Call, Record, Transfer

PROGRAM = struct.Struct("<I32s")
"""A program's account: the tag 2, and the address of its data."""
PROGRAM_DATA = struct.Struct("<IQ?32s")
"""Before the code: the tag 3, the deployment's slot, whether it has an authority, and which."""
BUFFER_HEADER_BYTES = 37
MAX_CODE_BYTES = 256 * 1024
WRITE_BYTES = 900
LOADER_UNITS = 20_000
_INITIALIZE_BUFFER, _WRITE, _DEPLOY, _SET_AUTHORITY = 0, 1, 2, 4
"""The loader's numbers for its instructions."""


@dataclass(frozen=True)
class Deployment:
    """What was found at a program's address: a release that can be trusted, or a problem."""

    address: Pubkey
    slot: int | None = None
    """When it was deployed. None if it cannot be trusted.

    Earlier code at this address could have forged accounts, so only what was made after this slot
    counts.
    """
    problem: str | None = None
    is_upgradeable_release: bool = False
    """The code is ours, but someone can still replace it."""


async def inspect(node: Node, program: Program, address: Pubkey) -> Deployment:
    """Check that an address holds a release of this program, whose code nobody can replace."""
    [account] = await node.accounts([address], PROGRAM.size)
    if account is None or account.owner != LOADER or not account.executable:
        return Deployment(address, problem="no program is deployed there")
    [stored] = await node.accounts([data_address(address)], PROGRAM_DATA.size + MAX_CODE_BYTES)
    if stored is None or stored.owner != LOADER or len(stored.data[0]) < PROGRAM_DATA.size:
        return Deployment(address, problem="the program was closed")
    data = stored.data[0]
    _, slot, has_authority, authority = PROGRAM_DATA.unpack_from(data)
    code = data[PROGRAM_DATA.size :]
    if len(code) >= MAX_CODE_BYTES or code_hash(code) not in program.hashes:
        problem = f"its code is not a release of the {program.name} program"
        return Deployment(address, problem=problem)
    # A preloaded program's authority is the all-zero address, which cannot sign.
    if has_authority and any(authority):
        problem = f"{Pubkey(authority)} can still replace its code"
        return Deployment(address, problem=problem, is_upgradeable_release=True)
    return Deployment(address, slot)


def data_address(program: Pubkey) -> Pubkey:
    """Where the loader keeps a program's code."""
    return Pubkey.find_program_address([bytes(program)], LOADER)[0]


Stage = tuple[list[tuple[Record, ...]], int]
"""Some transactions, of which the last waits for the others, and the rent that they pay."""


class Deployer:
    """Plans the transactions that deploy one of our programs.

    Its two accounts derive from the payer and the code. So there are no keys to lose, and a second
    run resumes the first.
    """

    def __init__(self, program: Program, payer: Pubkey) -> None:
        self.program = program
        self.code = program.code
        self.payer = payer
        self.seed = f"{program.name}-{code_hash(self.code)[:16]}"
        self.address = Pubkey.create_with_seed(payer, self.seed, LOADER)
        self.buffer = Pubkey.create_with_seed(payer, f"{self.seed}-buffer", LOADER)

    async def stages(self, node: Node) -> list[Stage]:
        """What is still to be sent, in order, given how far an earlier run got."""
        buffer_bytes = BUFFER_HEADER_BYTES + len(self.code)
        buffer, program = await node.accounts([self.buffer, self.address], buffer_bytes)
        # The loader moves the buffer's lamports to the program's data, so the buffer has that rent.
        data_rent = await node.rent_minimum(PROGRAM_DATA.size + len(self.code))
        data_rent -= min(data_rent, buffer.lamports if buffer else 0)
        program_rent = await node.rent_minimum(PROGRAM.size)
        program_rent -= min(program_rent, program.lamports if program else 0)

        if buffer is not None and buffer.owner == LOADER:
            writes = self._writes(written=buffer.data[0][BUFFER_HEADER_BYTES:])
            return [([*writes, self._finish(program_rent)], program_rent)]
        return [
            ([self._create_buffer(buffer_bytes, data_rent)], data_rent),
            ([*self._writes(written=b""), self._finish(program_rent)], program_rent),
        ]

    def _create_buffer(self, size: int, rent_lamports: int) -> tuple[Record, ...]:
        allocate = self._allocate(self.buffer, f"{self.seed}-buffer", size, rent_lamports)
        return *allocate, self._on_buffer(struct.pack("<I", _INITIALIZE_BUFFER))

    def _writes(self, written: bytes) -> list[tuple[Record, ...]]:
        """A transaction for each piece of the code that the buffer does not hold yet."""
        writes: list[tuple[Record, ...]] = []
        for start in range(0, len(self.code), WRITE_BYTES):
            piece = self.code[start : start + WRITE_BYTES]
            if piece != written[start : start + WRITE_BYTES]:
                header = struct.pack("<IIQ", _WRITE, start, len(piece))
                writes.append((self._on_buffer(header + piece),))
        return writes

    def _on_buffer(self, data: bytes) -> Call:
        return self._loader(data, (self.buffer, True), (self.payer, False))

    def _finish(self, rent_lamports: int) -> tuple[Record, ...]:
        """Deploy and give up the authority at once, so the program is never upgradeable."""
        data = data_address(self.address)
        written = [(address, True) for address in (self.payer, data, self.address, self.buffer)]
        read = [(address, False) for address in (RENT, CLOCK, SYSTEM, self.payer)]
        deploy = self._loader(struct.pack("<IQ", _DEPLOY, len(self.code)), *written, *read)
        freeze = self._loader(struct.pack("<I", _SET_AUTHORITY), (data, True), (self.payer, False))
        allocate = self._allocate(self.address, self.seed, PROGRAM.size, rent_lamports)
        return *allocate, deploy, freeze

    def _allocate(self, address: Pubkey, seed: str, size: int, lamports: int) -> tuple[Record, ...]:
        """Fund and allocate an account. Unlike creating it, this works if it has lamports."""
        params = AllocateWithSeedParams(
            address=address, base=self.payer, seed=seed, space=size, owner=LOADER
        )
        return Transfer(address, lamports), Call.of(allocate_with_seed(params), 0)

    @staticmethod
    def _loader(data: bytes, *accounts: tuple[Pubkey, bool]) -> Call:
        """A call to the loader. Each account comes with whether it is written to."""
        return Call(LOADER, accounts, data, LOADER_UNITS)
