"""Paid round trips, large messages and many small ones."""

import asyncio
import statistics

from amessage import Answer, AsyncClient, Attachment
from amessage.protocol import layout
from amessage.protocol.records import Draft, Transfer
from benchmarks.stage import Stage, report, timed

ROUND_TRIPS = 30


async def _provider(stage: Stage) -> None:
    """In a process of its own, as it would be."""
    process = await stage.start("bob", "-m", "amessage", "serve", "benchmarks.echo:agent")
    assert process.stderr is not None
    while b"Serving" not in await process.stderr.readline():
        pass
    stage.cleanup.push_async_callback(asyncio.wait, [asyncio.create_task(process.communicate())])
    stage.cleanup.callback(process.terminate)


async def sustained(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await _provider(stage)

    async def calls(action: str, count: int, **terms: str) -> list[Answer]:
        return [await alice.request(bob.address, action, {"text": stage.prose(100)}, **terms) for _ in range(count)]

    for label, action, terms in (
        ("fixed price", "FIXED", {"pay": "0.001"}),
        ("escrow", "DYNAMIC", {"max_price": "0.001"}),
    ):
        seconds, lanes = await timed(asyncio.gather(*(calls(action, 6, **terms) for _ in range(100))))
        fee_lamports = sum(each.request.fee_lamports + each.response.fee_lamports for lane in lanes for each in lane)
        report(
            f"600 calls, 100 at a time, {label}",
            f"{600 / seconds:4.0f}/s, {fee_lamports / 600:6,.0f} lamports of fees a call",
        )


async def round_trip(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await _provider(stage)

    async def two_confirmations() -> None:
        for sender, recipient in (alice, bob), (bob, alice):
            await _bare_confirmation(stage, sender, recipient)

    for label, call in {
        "fixed price, request to verified answer": lambda: alice.request(bob.address, "FIXED", pay="0.001"),
        "escrow, request to answer and refund": lambda: alice.request(bob.address, "DYNAMIC", max_price="0.001"),
        "floor: two bare confirmations in a row": two_confirmations,
    }.items():
        times = []
        for _ in range(ROUND_TRIPS):
            await asyncio.sleep(stage.chance.uniform(0, 0.2))  # Start anywhere in a slot.
            times.append((await timed(call()))[0] * 1000)
        report(label, f"median {statistics.median(times):4.0f} ms, worst of {ROUND_TRIPS} {max(times):4.0f} ms")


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
