"""What a dishonest counterparty can build: any valid transaction, and a program that accepts any instruction."""

import secrets
import struct

from msgspec.structs import replace

from amessage.chain.deployments import Deployer
from amessage.chain.releases import ESCROW
from amessage.mail.post import complete
from amessage.money import deployment, gate
from amessage.protocol import body, envelope, escrow, sealing, writing
from amessage.protocol.escrow import NO_ARBITER, Move, Terms
from amessage.protocol.records import Parcel
from tests.support import draft_of, eventually, key, land_drafts, pubkey

RETURN_ZERO = b"\xb7" + bytes(7) + b"\x95" + bytes(7)


def obliging_code():
    """The escrow program, changed to succeed at its first instruction."""
    code = bytearray(ESCROW.code)
    entry, segments_at = struct.unpack_from("<QQ", code, 24)
    [segment_count] = struct.unpack_from("<H", code, 56)
    for number in range(segment_count):
        _, flags, offset, address = struct.unpack_from("<IIQQ", code, segments_at + 56 * number)
        if flags & 1:  # It is executable.
            start = offset + entry - address
            code[start : start + len(RETURN_ZERO)] = RETURN_ZERO
    return bytes(code)


async def deploy_unchecked(client, deployer):
    """Deploy whatever `deployer` holds, and wait for the next slot, from which it can run."""
    node = (await client.link()).node
    for order in await deployment.remaining_steps(client, deployer):
        await gate.submit(client, order)
    deployed_slot = await node.slot()

    async def can_run():
        return await node.slot() > deployed_slot

    await eventually(can_run)
    return deployer.address


async def deploy_obliging_program(client):
    deployer = Deployer(ESCROW, pubkey(client))
    deployer.code = obliging_code()
    return await deploy_unchecked(client, deployer)


async def parcel(sender, payments, *, named=True, sealed=False, **fields):
    """`payments` has each target with its lamports. One that is not `named` has no messageId, so copies all count."""
    targets = tuple(payments)
    whole = complete(sender, {"recipients": list(map(str, targets)), **fields})
    if not named:
        del whole["messageId"]
    wraps, data = (
        b"",
        body.pack(envelope.sign(whole, key(sender), (await sender.link()).genesis), targets),
    )
    if sealed:
        wraps, data = sealing.seal(
            data, (pubkey(sender), *targets), secrets.token_bytes(32), secrets.token_bytes(32)
        )
    return Parcel(targets, tuple(payments.values()), wraps, None, data)


def asking(action, **parameters):
    return {"action": action, "parameters": parameters}


async def terms_for(buyer, seller, request_hash, lamports, seconds=600):
    deadline = await (await buyer.link()).node.clock() + seconds
    return Terms(pubkey(buyer), pubkey(seller), NO_ARBITER, request_hash, lamports, deadline)


def opening(terms):
    return escrow.call(ESCROW.local_address, terms, Move.OPEN, terms.requester)


def imitation(program, terms, move, *arguments):
    """A call to another program that has the accounts and the data of a real move."""
    return replace(
        escrow.call(ESCROW.local_address, terms, move, terms.requester, *arguments), program=program
    )


async def land_records(client, *records):
    return await land_drafts(client, await draft_of(client, *records))


async def in_chunks(client, whole):
    """The drafts of its chunks, and the last one, which carries the money."""
    *chunks, last = writing.packed(await draft_of(client), whole, [], [], 0)
    assert chunks
    return chunks, last
