"""A new store reads paid, sealed messages, one to a transaction."""

import asyncio
import json
import sqlite3
from base64 import b64encode
from contextlib import closing

from solana.rpc.async_api import AsyncClient as StockClient
from solana.rpc.commitment import Confirmed
from solders.hash import Hash
from solders.keypair import Keypair
from solders.signature import Signature

from amessage import AsyncClient
from amessage.agent.sending import plan_send
from amessage.protocol import body, frame, layout, sealing
from amessage.protocol.records import MEMO_PROGRAMS, Parcel
from benchmarks.stage import CountingHttp, Stage, report, timed

PRICE_LAMPORTS = 1000
CRAWLER_CALLS_AT_ONCE = 16


async def measure(stage: Stage) -> None:
    alice, bob, count = await stage.agent("alice"), await stage.agent("bob"), stage.messages
    await _fill(stage, alice, bob)
    bob.keys.export("bob", key_file := stage.folder / "bob.json")

    transport = CountingHttp()
    stage.cleanup.push_async_callback(transport.close)
    fresh = await stage.client("fresh", keypair=key_file, transport=transport)
    ours, _ = await timed(fresh.sync())
    assert sum(message.paid_lamports for message in await fresh.inbox(limit=0, offline=True)) == count * PRICE_LAMPORTS
    fetches = transport.calls["getTransaction"]
    report(
        f"{count:,} messages, SDK",
        f"{count / ours:6,.0f}/s  {transport.calls.total()} calls, {fetches} for the airdrop",
    )

    seconds = await stage.python("daemon", "-m", "amessage", "indexer", "run", "--once", "-k", str(key_file))
    report("the same, `indexer run --once` with start-up", f"{count / seconds:6,.0f}/s")

    with closing(sqlite3.connect(stage.folder / "crawler.db")) as database:
        seconds, calls = await timed(_crawl(stage.url, bob.identity.key, (await bob.link()).genesis, database))
        assert database.execute("SELECT sum(lamports) FROM messages").fetchone() == (count * PRICE_LAMPORTS,)
    report("baseline: a getTransaction crawler on solana-py", f"{count / seconds:6,.0f}/s  {calls:,} calls")
    report("aMessage against the crawler", f"{seconds / ours:6.1f}x")


async def _fill(stage: Stage, alice: AsyncClient, bob: AsyncClient) -> None:
    """Past the outbox, which would put several messages in each transaction."""
    node = (await alice.link()).node
    for start in range(0, stage.messages, 200):
        texts = [stage.prose(200) for _ in range(min(200, stage.messages - start))]
        orders = [await plan_send(alice, bob.address, text, pay="0.000001") for text in texts]
        blockhash = (await node.blockhash()).value.blockhash
        signed = [layout.sign(order.drafts[0], blockhash, alice.identity.key) for order in orders]
        options = {"encoding": "base64", "skipPreflight": True}
        sends = (node.call(str, "sendTransaction", b64encode(bytes(each)).decode(), options) for each in signed)
        signatures = await asyncio.gather(*sends)
        while not all(status and status.confirmed for status in await node.statuses(signatures)):
            await asyncio.sleep(0.05)
    await asyncio.sleep(2)


async def _crawl(url: str, key: Keypair, genesis: Hash, database: sqlite3.Connection) -> int:
    """It decrypts, checks the envelope's signature and stores, as we do. For the rest it trusts the node."""
    database.execute("CREATE TABLE messages (signature TEXT PRIMARY KEY, envelope TEXT, lamports INTEGER)")
    secret, calls = sealing.secret_key(key), 0
    todo: list[Signature] = []
    async with StockClient(url, commitment=Confirmed) as client:
        before = None
        while rows := (await client.get_signatures_for_address(key.pubkey(), before=before)).value:
            todo += [row.signature for row in rows if row.memo and not row.err]
            before, calls = rows[-1].signature, calls + 1
        calls += 1 + len(todo)

        async def work() -> None:
            while todo:
                reply = await client.get_transaction(
                    signature := todo.pop(), "base64", max_supported_transaction_version=1
                )
                fetched = reply.value.transaction
                keys, steps = fetched.transaction.message.account_keys, fetched.transaction.message.instructions
                found = frame.from_memos(step.data for step in steps if keys[step.program_id_index] in MEMO_PROGRAMS)
                parcel: Parcel = found.draft.records[0]
                plain = sealing.unseal(parcel.data, sealing.unwrap(parcel.wraps, 1, secret))
                envelope, at = body.unpack(plain, keys[0], parcel.targets, genesis), keys.index(key.pubkey())
                lamports = fetched.meta.post_balances[at] - fetched.meta.pre_balances[at]
                database.execute(
                    "INSERT INTO messages VALUES (?, ?, ?)", (str(signature), json.dumps(envelope), lamports)
                )

        await asyncio.gather(*(work() for _ in range(CRAWLER_CALLS_AT_ONCE)))
    database.commit()
    return calls
