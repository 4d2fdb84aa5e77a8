"""Deploys a program through the upgradeable loader, step by step."""

import struct

from solders import system_program, sysvar
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage_localnet.core.genesis import UPGRADEABLE_LOADER

WRITE_BYTES = 900
BUFFER_HEADER_BYTES = 37
PROGRAM_BYTES = 36


def code_address(program):
    return Pubkey.find_program_address([bytes(program)], UPGRADEABLE_LOADER)[0]


def deploy(probe, payer, code, program=None):
    """Returns the address of the immutable program, and the slot it was deployed in."""
    buffer, program, owner = Keypair(), program or Keypair(), payer.pubkey()

    def create(key, space):
        lamports = probe.call("getMinimumBalanceForRentExemption", space)
        terms = {
            "from_pubkey": owner,
            "to_pubkey": key.pubkey(),
            "lamports": lamports,
            "space": space,
        }
        return system_program.create_account(terms | {"owner": UPGRADEABLE_LOADER})

    def loader(data, writable, readonly=()):
        accounts = [
            AccountMeta(key, key == owner, key in writable) for key in (*writable, *readonly, owner)
        ]
        return Instruction(UPGRADEABLE_LOADER, data, accounts)

    start = [
        create(buffer, BUFFER_HEADER_BYTES + len(code)),
        loader(struct.pack("<I", 0), [buffer.pubkey()]),
    ]
    probe.land(probe.sign(payer, start, signers=[buffer]))
    writes = []
    for offset in range(0, len(code), WRITE_BYTES):
        part = code[offset : offset + WRITE_BYTES]
        write = loader(struct.pack("<IIQ", 1, offset, len(part)) + part, [buffer.pubkey()])
        writes.append(probe.send(probe.sign(payer, [write])))
    for signature in writes:
        probe.confirm(signature)
    stored = code_address(program.pubkey())
    written = [owner, stored, program.pubkey(), buffer.pubkey()]
    finish = [
        create(program, PROGRAM_BYTES),
        loader(
            struct.pack("<IQ", 2, len(code)),
            written,
            [sysvar.RENT, sysvar.CLOCK, system_program.ID],
        ),
        loader(struct.pack("<I", 4), [stored]),
    ]
    return program.pubkey(), probe.land(probe.sign(payer, finish, signers=[program]))["slot"]
