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

PROGRAM = struct.Struct("<I32s")  # 2, the address of its data
PROGRAM_DATA = struct.Struct(
    "<IQ?32s"
)  # 3, deployment slot, whether it has an authority, the authority
BUFFER_HEADER_BYTES = 37
MAX_CODE_BYTES = 256 * 1024
WRITE_BYTES = 900
LOADER_UNITS = 20_000


@dataclass(frozen=True)
class Deployment:
    address: Pubkey
    slot: int | None = None
    """Earlier code at this address could have forged accounts, so only what was made after this slot counts."""
    problem: str | None = None
    is_upgradeable_release: bool = False


async def inspect(node: Node, program: Program, address: Pubkey) -> Deployment:
    [account] = await node.accounts([address], PROGRAM.size)
    if account is None or account.owner != LOADER or not account.executable:
        return Deployment(address, problem="no program is deployed there")
    [stored] = await node.accounts([data_address(address)], PROGRAM_DATA.size + MAX_CODE_BYTES)
    if stored is None or stored.owner != LOADER or len(data := stored.data[0]) < PROGRAM_DATA.size:
        return Deployment(address, problem="the program was closed")
    _, slot, has_authority, authority = PROGRAM_DATA.unpack_from(data)
    code = data[PROGRAM_DATA.size :]
    if len(code) >= MAX_CODE_BYTES or code_hash(code) not in program.hashes:
        return Deployment(
            address, problem=f"its code is not a release of the {program.name} program"
        )
    if has_authority and any(
        authority
    ):  # A preloaded program has the all-zero address, which cannot sign.
        return Deployment(
            address,
            problem=f"{Pubkey(authority)} can still replace its code",
            is_upgradeable_release=True,
        )
    return Deployment(address, slot)


def data_address(program: Pubkey) -> Pubkey:
    return Pubkey.find_program_address([bytes(program)], LOADER)[0]


Stage = tuple[list[tuple[Record, ...]], int]
"""The records of some transactions, of which the last waits for the others, and the rent that they pay."""


class Deployer:
    """Both accounts derive from the payer and the code. So there are no keys to lose, and a second run resumes."""

    def __init__(self, program: Program, payer: Pubkey) -> None:
        self.program, self.code, self.payer = program, program.code, payer
        self.seed = f"{program.name}-{code_hash(self.code)[:16]}"
        self.address = Pubkey.create_with_seed(payer, self.seed, LOADER)
        self.buffer = Pubkey.create_with_seed(payer, f"{self.seed}-buffer", LOADER)

    async def stages(self, node: Node) -> list[Stage]:
        buffer_bytes = BUFFER_HEADER_BYTES + len(self.code)
        buffer, program = await node.accounts([self.buffer, self.address], buffer_bytes)
        # The loader moves the buffer's lamports into the program's data, so the buffer holds that rent.
        data_rent = await node.rent_minimum(PROGRAM_DATA.size + len(self.code))
        data_rent -= min(data_rent, buffer.lamports if buffer else 0)
        program_rent = await node.rent_minimum(PROGRAM.size)
        program_rent -= min(program_rent, program.lamports if program else 0)

        started = buffer is not None and buffer.owner == LOADER
        written = buffer.data[0][BUFFER_HEADER_BYTES:] if buffer and started else b""
        initialize = self._loader(struct.pack("<I", 0), (self.buffer, True), (self.payer, False))
        create = (
            *self._allocate(self.buffer, f"{self.seed}-buffer", buffer_bytes, data_rent),
            initialize,
        )
        writes: list[tuple[Record, ...]] = [
            (
                self._loader(
                    struct.pack("<IIQ", 1, at, len(piece)) + piece,
                    (self.buffer, True),
                    (self.payer, False),
                ),
            )
            for at in range(0, len(self.code), WRITE_BYTES)
            if (piece := self.code[at : at + WRITE_BYTES]) != written[at : at + WRITE_BYTES]
        ]
        finish: Stage = [*writes, self._finish(program_rent)], program_rent
        return [finish] if started else [([create], data_rent), finish]

    def _finish(self, rent_lamports: int) -> tuple[Record, ...]:
        """Deploy and give up the authority at once, so the program is never upgradeable."""
        data = data_address(self.address)
        written = [(address, True) for address in (self.payer, data, self.address, self.buffer)]
        read = [(address, False) for address in (RENT, CLOCK, SYSTEM, self.payer)]
        deploy = self._loader(struct.pack("<IQ", 2, len(self.code)), *written, *read)
        freeze = self._loader(struct.pack("<I", 4), (data, True), (self.payer, False))
        return (
            *self._allocate(self.address, self.seed, PROGRAM.size, rent_lamports),
            deploy,
            freeze,
        )

    def _allocate(self, address: Pubkey, seed: str, size: int, lamports: int) -> tuple[Record, ...]:
        """Unlike creating the account, this works when someone has sent lamports to the address."""
        params = AllocateWithSeedParams(
            address=address, base=self.payer, seed=seed, space=size, owner=LOADER
        )
        return Transfer(address, lamports), Call.of(allocate_with_seed(params), 0)

    @staticmethod
    def _loader(data: bytes, *accounts: tuple[Pubkey, bool]) -> Call:
        return Call(LOADER, accounts, data, LOADER_UNITS)
