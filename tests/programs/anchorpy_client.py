"""Use a program through anchorpy, knowing only its IDL: anchorpy_client.py URL PROGRAM IDL_FILE

Runs in anchorpy's own environment, without aMessage. Prints what it saw as one JSON object.
"""

import asyncio
import json
import struct
import sys
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path

from anchorpy import Context, Idl, Program, Provider, Wallet
from anchorpy.error import ProgramError
from solana.rpc.async_api import AsyncClient
from solana.rpc.commitment import Confirmed
from solana.rpc.types import TxOpts
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM
from solders.sysvar import CLOCK

MAX_LAMPORTS = 5_000_000
PRICE_LAMPORTS = 2_000_000
AWARD_LAMPORTS = 500_000
RESPONSE_HASH = [7] * 32


class EagerClient(AsyncClient):
    """The default wait between polls, half a second, is many slots of a test's node."""

    confirm_transaction = partialmethod(AsyncClient.confirm_transaction, sleep_seconds=0.02)


@dataclass
class Escrow:
    program: Program
    accounts: dict[str, Pubkey]

    async def call(self, name: str, caller: Keypair, *arguments: object) -> None:
        context = Context(accounts={**self.accounts, "caller": caller.pubkey()}, signers=[caller])
        await self.program.rpc[name](*arguments, ctx=context)

    async def read(self) -> dict[str, object]:
        found = await self.program.account["Escrow"].fetch(self.accounts["escrow"])
        return {
            "state": type(found.state).__name__,
            "max": found.max_lamports,
            "price": found.price_lamports,
        }

    async def balances(self) -> dict[str, int]:
        client = self.program.provider.connection
        names = "requester", "provider", "escrow"
        return {name: (await client.get_balance(self.accounts[name])).value for name in names}


async def funded_key(client: AsyncClient) -> Keypair:
    key = Keypair()
    await client.confirm_transaction((await client.request_airdrop(key.pubkey(), 10**9)).value)
    return key


async def open_escrow(
    program: Program, requester: Keypair, provider: Keypair, arbiter: Pubkey = SYSTEM
) -> Escrow:
    clock = (await program.provider.connection.get_account_info(CLOCK)).value.data
    period_seconds = 0 if arbiter == SYSTEM else 600
    numbers = (
        MAX_LAMPORTS,
        struct.unpack_from("<q", clock, 32)[0] + 600,
        period_seconds,
        period_seconds,
    )
    request_hash = bytes(Keypair().pubkey())
    parties = {"requester": requester.pubkey(), "provider": provider.pubkey(), "arbiter": arbiter}
    seeds = [b"escrow", *map(bytes, parties.values()), request_hash, struct.pack("<QqII", *numbers)]
    address, _ = Pubkey.find_program_address(seeds, program.program_id)
    escrow = Escrow(program, {**parties, "escrow": address, "system_program": SYSTEM})
    await escrow.call("open", requester, list(request_hash), *numbers)
    return escrow


async def exercise_escrow(program: Program) -> dict[str, object]:
    client = program.provider.connection
    requester, provider, arbiter = await funded_key(client), await funded_key(client), Keypair()
    seen: dict[str, object] = {}

    escrow = await open_escrow(program, requester, provider)
    seen["open"] = await escrow.read()
    try:
        await escrow.call("settle", provider, MAX_LAMPORTS + 1, RESPONSE_HASH)
    except ProgramError as error:
        seen["overcharge"] = [error.code, error.msg]
    await escrow.call("settle", provider, PRICE_LAMPORTS, RESPONSE_HASH)
    seen["settle"] = await escrow.balances()

    escrow = await open_escrow(program, requester, provider)
    await escrow.call("refund", provider)
    seen["refund"] = await escrow.balances()

    escrow = await open_escrow(program, requester, provider, arbiter.pubkey())
    await escrow.call("settle", provider, PRICE_LAMPORTS, RESPONSE_HASH)
    await escrow.call("release", requester, PRICE_LAMPORTS)
    seen["release"] = await escrow.balances()

    escrow = await open_escrow(program, requester, provider, arbiter.pubkey())
    await escrow.call("settle", provider, PRICE_LAMPORTS, RESPONSE_HASH)
    await escrow.call("dispute", requester)
    seen["dispute"] = await escrow.read()
    await escrow.call("resolve", arbiter, AWARD_LAMPORTS)
    seen["resolve"] = await escrow.balances()
    return seen


async def exercise_coord(program: Program) -> dict[str, object]:
    client = program.provider.connection
    owner, leaver = await funded_key(client), Keypair().pubkey()
    name, salt, name_hash, wrapped_key = b"team".ljust(32, b"\0"), b"s" * 16, b"n" * 32, [5] * 48
    operation, claim, anything = [1] * 16, ([2] * 16, [3] * 16), 2**64 - 1
    space, _ = Pubkey.find_program_address(
        [b"space", bytes(owner.pubkey()), name], program.program_id
    )
    cell, _ = Pubkey.find_program_address(
        [b"cell", bytes(space), salt, name_hash], program.program_id
    )
    accounts = {"caller": owner.pubkey(), "space": space, "cell": cell, "payer": owner.pubkey()}
    context = Context(accounts={**accounts, "system_program": SYSTEM}, signers=[owner])
    seen: dict[str, object] = {}

    async def call(instruction: str, *arguments: object) -> None:
        await program.rpc[instruction](*arguments, ctx=context)

    async def put(expected: int, lease_seconds: int, value: bytes) -> None:
        guard = operation, expected, *claim, list(name_hash), 1
        await call("put", *guard, [4] * 8, 0, lease_seconds, True, 40, 16, value)

    await call("create_space", list(name), list(salt), [6] * 64, True, wrapped_key)
    # anchorpy deep-copies a struct argument, which its own Pubkey does not survive. Bytes encode the same.
    members = [
        program.type["Member"](bytes(key), at, wrapped_key)
        for at, key in enumerate([leaver, owner.pubkey()])
    ]
    await call("admit", list(salt), members)
    seen["admit"] = [each.epoch for each in (await program.account["Space"].fetch(space)).members]
    await call("remove", list(salt), leaver, 1)

    await put(0, 60, b"held")
    await call("renew", operation, *claim, 86_400)
    found = await program.account["Cell"].fetch(cell)
    seen["renew"] = [
        found.value.decode(),
        found.revision,
        found.lease_ends_at >= found.updated_at + 86_400,
    ]
    try:
        await put(0, 0, b"late")
    except ProgramError as error:
        seen["conflict"] = [error.code, error.msg]
    await put(found.revision, 0, b"too long for sixteen bytes")
    await call("add", operation, -42)
    found = await program.account["Cell"].fetch(cell)
    seen["add"] = [found.value.decode(), found.revision, found.number]

    await call("delete", operation, anything, *claim, False)
    found = await program.account["Space"].fetch(space)
    seen["delete"] = {"epoch": found.epoch, "revision": found.revision, "cells": found.cells}
    await call("delete_space", list(salt))
    seen["delete_space"] = [
        (await client.get_balance(address)).value for address in (owner.pubkey(), space, cell)
    ]
    return seen


async def main(url: str, program_id: str, idl_file: str) -> None:
    async with EagerClient(url, Confirmed) as client:
        fee_payer = Wallet(await funded_key(client))
        provider = Provider(
            client, fee_payer, TxOpts(skip_confirmation=False, preflight_commitment=Confirmed)
        )
        program = Program(
            Idl.from_json(Path(idl_file).read_text()), Pubkey.from_string(program_id), provider
        )
        exercise = {"escrow": exercise_escrow, "coord": exercise_coord}[program.idl.name]
        print(json.dumps(await exercise(program)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
