"""What catching up is compared with. Each crawler decrypts, checks the envelope's signature and stores, as we do.

For the rest they trust the node, so they check one signature a message where we check two.
"""

import asyncio
import json
import sqlite3
from base64 import b64decode
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp
from solana.exceptions import SolanaRpcException
from solana.rpc.async_api import AsyncClient as StockClient
from solana.rpc.commitment import Confirmed
from solders.hash import Hash
from solders.keypair import Keypair
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from amessage.chain.node import Node
from amessage.protocol import body, frame, sealing
from amessage.protocol.observing import from_row
from amessage.protocol.records import MEMO_PROGRAMS, Draft

CALLS_AT_ONCE, BATCH, BATCHES_AT_ONCE = 16, 100, 4
FETCH = {"encoding": "base64", "commitment": "confirmed", "maxSupportedTransactionVersion": 1}


class Crawler:
    def __init__(self, url: str, key: Keypair, genesis: Hash, path: Path) -> None:
        self.url, self.address, self.genesis, self.secret = (
            url,
            key.pubkey(),
            genesis,
            sealing.secret_key(key),
        )
        self.calls = self.messages = self.lamports = 0
        self.database = sqlite3.connect(path)
        self.database.execute(
            "CREATE TABLE messages (signature TEXT PRIMARY KEY, envelope TEXT, lamports INTEGER)"
        )

    def open(self, draft: Draft) -> dict[str, Any]:
        [parcel] = draft.records
        plain = sealing.unseal(parcel.data, sealing.unwrap(parcel.wraps, 1, self.secret))
        return body.unpack(plain, draft.signer, parcel.targets, self.genesis)

    def store(self, transaction: VersionedTransaction, before: list[int], after: list[int]) -> None:
        keys, steps = transaction.message.account_keys, transaction.message.instructions
        found = frame.from_memos(
            step.data for step in steps if keys[step.program_id_index] in MEMO_PROGRAMS
        )
        lamports = after[at := keys.index(self.address)] - before[at]
        row = str(transaction.signatures[0]), json.dumps(self.open(found.draft)), lamports
        self.database.execute("INSERT INTO messages VALUES (?, ?, ?)", row)
        self.messages, self.lamports = self.messages + 1, self.lamports + lamports

    async def one_by_one(self) -> None:
        """On solana-py. It waits out a rate limit."""
        todo: list[Signature] = []

        async def patiently(call: Callable[[], Awaitable[Any]]) -> Any:
            while True:
                try:
                    reply, self.calls = await call(), self.calls + 1
                    return reply.value
                except SolanaRpcException:
                    await asyncio.sleep(0.5)

        async def work() -> None:
            while todo:
                signature = todo.pop()
                found = await patiently(
                    lambda s=signature: client.get_transaction(
                        s, "base64", max_supported_transaction_version=1
                    )
                )
                fetched = found.transaction
                self.store(
                    fetched.transaction, fetched.meta.pre_balances, fetched.meta.post_balances
                )

        async with StockClient(self.url, commitment=Confirmed) as client:
            before = None
            while rows := await patiently(
                lambda b=before: client.get_signatures_for_address(self.address, before=b)
            ):
                todo += [row.signature for row in rows if row.memo and not row.err]
                before = rows[-1].signature
            await asyncio.gather(*(work() for _ in range(CALLS_AT_ONCE)))
        self.database.commit()

    async def in_batches(self) -> None:
        """Raw JSON-RPC batches, which public nodes refuse."""
        todo: list[str] = []

        async def call(method: str, each: list[list[object]]) -> list[Any]:
            batch = [
                {"jsonrpc": "2.0", "id": at, "method": method, "params": params}
                for at, params in enumerate(each)
            ]
            self.calls += 1
            return [
                reply["result"] for reply in await (await http.post(self.url, json=batch)).json()
            ]

        async def work() -> None:
            while batch := [todo.pop() for _ in todo[:BATCH]]:
                for found in await call(
                    "getTransaction", [[signature, FETCH] for signature in batch]
                ):
                    transaction = VersionedTransaction.from_bytes(
                        b64decode(found["transaction"][0])
                    )
                    self.store(
                        transaction, found["meta"]["preBalances"], found["meta"]["postBalances"]
                    )

        async with aiohttp.ClientSession() as http:
            page = {"commitment": "confirmed"}
            while rows := (await call("getSignaturesForAddress", [[str(self.address), page]]))[0]:
                todo += [row["signature"] for row in rows if row["memo"] and not row["err"]]
                page["before"] = rows[-1]["signature"]
            await asyncio.gather(*(work() for _ in range(BATCHES_AT_ONCE)))
        self.database.commit()

    async def bare(self, node: Node) -> None:
        """Our listing, both signature checks and the decryption, with nothing stored."""
        before = None
        while rows := await node.rows(str(self.address), 1000, before):
            before = rows[-1].signature
            for observed in filter(None, (from_row(row.signature, row.memo, 0) for row in rows)):
                self.open(observed.frame.draft)
                self.messages, self.lamports = (
                    self.messages + 1,
                    self.lamports + observed.frame.draft.records[0].lamports[0],
                )
