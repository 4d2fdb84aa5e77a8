"""Large messages, and many small ones."""

import asyncio

from amessage import Attachment
from amessage.protocol import limits
from amessage.protocol.records import MEMO_V1, Call
from benchmarks.stage import Stage, confirm_bare, judge, report, timed

COMPARED = "100 KB of prose"


async def measure(stage: Stage) -> None:
    alice, bob = await stage.agent("alice"), await stage.agent("bob")
    await bob.sync()
    inputs = {
        "10 KB of prose": stage.prose(10_000).encode(),
        COMPARED: stage.prose(100_000).encode(),
        "100 KB of noise": stage.chance.randbytes(100_000),
        "1 MB of noise": stage.chance.randbytes(1_000_000),
    }
    costs = {}
    for label, data in inputs.items():
        seconds, sent = await timed(alice.send(bob.address, files=[Attachment("file", data)]))
        await asyncio.sleep(1)
        read_seconds, got = await timed(bob.show(sent.id))
        assert got.attachments[0].data == data
        report(
            label,
            f"sent in {seconds:5.2f} s, read in {read_seconds:4.2f} s, {sent.fee_lamports:>9,} lamports",
        )
        costs[label] = seconds, sent.fee_lamports

    async def memo_by_memo(text: bytes) -> None:
        for start in range(0, len(text), limits.MEMO_BYTES):
            await confirm_bare(
                alice, Call(MEMO_V1, (), text[start : start + limits.MEMO_BYTES], 5000)
            )

    before = await alice.balance()
    seconds, _ = await timed(memo_by_memo(inputs[COMPARED].decode().encode("ascii", "replace")))
    fee_lamports = (before - await alice.balance()).lamports
    report(
        f"baseline: {COMPARED}, a confirmed memo at a time",
        f"sent in {seconds:5.2f} s, {fee_lamports:,} lamports",
    )
    judge("times lower fees", fee_lamports / costs[COMPARED][1], at_least=10)
    judge("times faster", seconds / costs[COMPARED][0], at_least=20)

    for count in 100, 1000:
        texts = [stage.prose(100) for _ in range(count)]
        seconds, sent = await timed(
            asyncio.gather(*(alice.send(bob.address, text, pay="0.000001") for text in texts))
        )
        fee_lamports = sum(message.fee_lamports for message in sent) / count
        report(
            f"{count:,} paid messages at once",
            f"sent in {seconds:5.2f} s, {fee_lamports:,.0f} lamports each",
        )
