"""Paid round trips, large messages and many small ones."""

import asyncio
import statistics
from contextlib import aclosing

from amessage import AsyncClient, Attachment
from amessage.protocol import layout
from amessage.protocol.records import Draft, Transfer
from benchmarks.stage import Stage, report, timed

ROUND_TRIPS = 30


async def round_trip(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")

    async def serve() -> None:
        async with aclosing(bob.listen()) as requests:
            async for request in requests:
                await bob.reply(request, "answer", charge="0.0005" if request.escrow else None)

    async def two_confirmations() -> None:
        for sender, recipient in (alice, bob), (bob, alice):
            await _bare_confirmation(stage, sender, recipient)

    provider = asyncio.create_task(serve())
    for label, call in {
        "fixed price, request to verified answer": lambda: alice.request(bob.address, "QUERY", pay="0.001"),
        "escrow, request to answer and refund": lambda: alice.request(bob.address, "QUERY", max_price="0.001"),
        "floor: two bare confirmations in a row": two_confirmations,
    }.items():
        times = []
        for _ in range(ROUND_TRIPS):
            await asyncio.sleep(stage.chance.uniform(0, 0.2))  # Start anywhere in a slot.
            times.append((await timed(call()))[0] * 1000)
        report(label, f"median {statistics.median(times):4.0f} ms, worst of {ROUND_TRIPS} {max(times):4.0f} ms")
    provider.cancel()


async def _bare_confirmation(stage: Stage, sender: AsyncClient, recipient: AsyncClient) -> None:
    link, key = await sender.link(), sender.identity.key
    payment = Transfer(recipient.identity.key.pubkey(), stage.chance.randrange(1, 10**6))
    signed = layout.sign(
        Draft(key.pubkey(), 0, None, records=(payment,)), (await link.cluster.blockhash()).value.blockhash, key
    )
    await link.node.send(bytes(signed), patient=True)
    while not ((status := (await link.node.statuses([str(signed.signatures[0])]))[0]) and status.confirmed):
        await asyncio.sleep(0.01)


async def throughput(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await bob.sync()
    for label, data in {
        "10 KB of prose": stage.prose(10_000).encode(),
        "100 KB of prose": stage.prose(100_000).encode(),
        "100 KB of noise": stage.chance.randbytes(100_000),
        "1 MB of noise": stage.chance.randbytes(1_000_000),
    }.items():
        seconds, sent = await timed(alice.send(bob.address, files=[Attachment("file", data)]))
        await asyncio.sleep(1)
        read_seconds, got = await timed(bob.show(sent.id))
        assert got.attachments[0].data == data
        report(label, f"sent in {seconds:5.2f} s, read in {read_seconds:4.2f} s, {sent.fee_lamports:>9,} lamports")
    for count in 100, 1000:
        texts = [stage.prose(100) for _ in range(count)]
        seconds, sent = await timed(asyncio.gather(*(alice.send(bob.address, text, pay="0.000001") for text in texts)))
        fee_lamports = sum(message.fee_lamports for message in sent) / count
        report(f"{count:,} paid messages at once", f"sent in {seconds:5.2f} s, {fee_lamports:,.0f} lamports each")
