"""Time and memory at ten times the size and the addresses. Messages and tasks are in their own sections."""

import asyncio

from solders.keypair import Keypair

from benchmarks.stage import Stage, report


async def measure(stage: Stage) -> None:
    alice = await stage.agent("alice")
    for size in 150_000, 1_500_000:
        bob = await stage.agent(f"bob{size}")
        (file := stage.folder / "file").write_bytes(stage.chance.randbytes(size))
        sent = await stage.footprint(
            "alice", "-m", "amessage", "send", bob.address, "--file", str(file)
        )
        await asyncio.sleep(1)
        read = await stage.footprint(f"bob{size}", "-m", "amessage", "inbox")
        assert (await bob.inbox(offline=True))[0].attachments[0].data == file.read_bytes()
        report(
            f"a file of {size // 1000:,} KB",
            "`send` {:.2f} s, {:.0f} MB; `inbox` {:.2f} s, {:.0f} MB".format(*sent, *read),
        )

    for count in 100, 1000:
        keys = [Keypair.from_seed(stage.chance.randbytes(32)) for _ in range(count)]
        await asyncio.gather(*(alice.send(key.pubkey(), stage.prose(200)) for key in keys))
        await asyncio.sleep(1)
        watcher = await stage.client(f"watcher{count}")
        watcher.contacts.add("alice", alice.address)  # A stranger's flood would be dropped.
        watcher.home.watch(add=[key.pubkey() for key in keys])
        command = "-m", "amessage", "indexer", "run", "--once", "--rpc-budget", "100000"
        seconds, megabytes = await stage.footprint(f"watcher{count}", *command)
        assert (await watcher.link()).index.last_seq() == count
        report(
            f"`indexer run --once`, {count:,} addresses, no budget",
            f"{seconds:.2f} s, {megabytes:.0f} MB",
        )
