"""From what a transaction did to rows of the index. Transactions may come in any order, and more than once."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from amessage.protocol import limits, sealing
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import (
    SETTLEMENT_PREFIX,
    field,
    is_dynamic,
    is_signed,
    local_id,
    text_field,
    topic_address,
)
from amessage.protocol.limits import Malformed
from amessage.protocol.proving import Opened, Unsealed, open_body, unseal
from amessage.protocol.reading import Post, Reading
from amessage.protocol.records import JSON_ITEMS, Parcel
from amessage.store import codec
from amessage.store.index import Index, chunks, escrows, filing, folding
from amessage.store.index.screening import Screen


class Arrival(NamedTuple):
    """A post, and where it stands."""

    post: Post
    transaction: int
    signature: str
    slot: int
    chunk_signatures: list[str]


class Ingest:
    """Stores what transactions did. Call its methods inside `Index.writing()`, and `finish_batch` last."""

    def __init__(self, index: Index, genesis: Hash) -> None:
        self._index, self._genesis = index, genesis
        self.secrets: dict[Pubkey, bytes] = {}
        self._kept_chunks = False
        self._to_fold: set[int] = set()
        self.screen = Screen(index)

    def use_keys(self, keys: Iterable[Keypair]) -> None:
        self.secrets = {key.pubkey(): sealing.secret_key(key) for key in keys}

    def apply(
        self,
        row: sqlite3.Row,
        reading: Reading,
        source: str,
        opened: Mapping[int, Opened] | None = None,
    ) -> None:
        """`opened` has, by item, any of its messages that the caller has opened already."""
        index, seq = self._index, row["seq"]
        claim = """
            UPDATE transactions SET status = 'read', source = ?, fee_lamports = ?, fee_payer = ?, effects = ?,
            note = NULL WHERE seq = ? AND status IN ('listed', 'queued')
        """
        if not index.run(
            claim, [source, reading.fee_lamports, str(reading.fee_payer), reading.effects, seq]
        ).rowcount:
            return  # Another process, or the other road, got here first.
        for ordinal, payment in enumerate(reading.payments):
            values = (
                seq,
                ordinal,
                str(payment.payer),
                str(payment.payee),
                payment.lamports,
                payment.item,
                payment.tag,
            )
            index.run("INSERT OR IGNORE INTO payments VALUES (?, ?, ?, ?, ?, ?, NULL, ?)", values)
        for ordinal, move in enumerate(reading.moves):
            escrows.record(index, seq, ordinal, move)
            self._to_fold.update(folding.with_escrow(index, str(move.address)))
        for problem in reading.rejections:
            self._note(seq, problem)
        for sender, chunk in reading.chunks:
            self._kept_chunks = True
            self._finish_waiting(chunks.keep(index, seq, sender, chunk))
        for post in reading.posts:
            if objection := self.screen.objection(
                post, reading, row["block_time"], limited=not row["unscreened"]
            ):
                drop = "UPDATE transactions SET status = 'dropped', note = ?, memo = NULL WHERE seq = ?"
                index.run(drop, [objection, seq])
            else:
                self._accept(
                    Arrival(post, seq, row["signature"], row["slot"], []),
                    (opened or {}).get(post.item),
                )

    def describe(self, row: sqlite3.Row, reading: Reading) -> None:
        """For a transaction that was read before the index kept who paid for it."""
        query = "UPDATE transactions SET fee_payer = ?, effects = ? WHERE seq = ? AND status NOT IN ('listed', 'queued')"
        self._index.run(query, [str(reading.fee_payer), reading.effects, row["seq"]])

    def finish_batch(self) -> None:
        folding.fold(self._index, self._to_fold)
        self._to_fold.clear()
        filing.finish(self._index)
        if self._kept_chunks:
            chunks.evict(self._index)
            self._kept_chunks = False

    def openable(self, limit: int) -> list[int]:
        """Sealed messages whose key has come since."""
        addresses = json.dumps([str(address) for address in self.secrets])
        query = "SELECT DISTINCT message FROM parties WHERE sealed AND address IN (SELECT value FROM json_each(?))"
        return [row[0] for row in self._index.rows(f"{query} LIMIT ?", [addresses, limit])]

    def reopen(self, message: int) -> None:
        """It arrives anew, so a cursor that passed it while it was sealed still gets it."""
        for (blob,) in self._index.rows(
            "DELETE FROM parcels WHERE message = ? RETURNING arrival", [message]
        ):
            arrival = codec.load(blob, Arrival)
            filing.remove_sealed(self._index, message)
            self._credit(arrival, None)
            self._accept(arrival)

    def _accept(self, arrival: Arrival, opened: Opened | None = None) -> None:
        try:
            if opened:
                self._store_opened(arrival, opened)
            elif whole := self._completed(arrival):
                self._open(whole)
        except Malformed as problem:
            self._note(arrival.transaction, str(problem))

    def _completed(self, arrival: Arrival) -> Arrival | None:
        post = arrival.post
        if post.parcel is None or post.parcel.manifest is None:
            return arrival
        key = chunks.body_key(post.sender, post.body_hash)
        if (joined := chunks.join(self._index, key, post.parcel)) is None:
            self._set_aside(arrival, key, post.parcel.manifest.length - len(post.parcel.data), None)
            chunks.fetch_evicted(self._index, key)
            return None
        parcel = replace(post.parcel, manifest=None, data=joined.data)
        whole = replace(post, parcel=parcel, fee_lamports=post.fee_lamports + joined.fee_lamports)
        return arrival._replace(post=whole, chunk_signatures=joined.signatures)

    def _finish_waiting(self, key: str) -> None:
        take = """
            DELETE FROM parcels WHERE rowid = (
                SELECT parcels.rowid FROM parcels JOIN bodies USING (body) WHERE body = ? AND chunk_bytes <= bytes
            ) RETURNING arrival
        """
        for (blob,) in self._index.rows(take, [key]):
            self._accept(codec.load(blob, Arrival))

    def _open(self, arrival: Arrival) -> None:
        post = arrival.post
        if post.parcel is None:
            assert post.envelope is not None
            self.store(arrival, post.envelope, is_signed(post.envelope, self._genesis), None)
        elif unsealed := unseal(post, post.parcel, self.secrets) or self._as_disclosed(
            post, post.parcel
        ):
            self._store_opened(arrival, open_body(post, unsealed, self._genesis))
        else:
            self._set_aside(arrival, None, None, self.store(arrival, None, False, None))

    def _store_opened(self, arrival: Arrival, opened: Opened) -> None:
        self.store(arrival, opened.envelope, True, opened.content_key)
        self._take_disclosures(arrival.post, opened.envelope)

    def _as_disclosed(self, post: Post, parcel: Parcel) -> Unsealed | None:
        """Unsealed with a key that one of its own readers has handed over."""
        for row in self._index.rows(
            "SELECT * FROM disclosures WHERE body_hash = ?", [post.body_hash]
        ):
            with suppress(Malformed):
                if row["discloser"] in map(str, (post.sender, *post.targets)):
                    return Unsealed(
                        sealing.unseal(parcel.data, row["content_key"]), row["content_key"]
                    )
        return None

    def _take_disclosures(self, post: Post, envelope: Json) -> None:
        """A dispute hands its arbiter the keys to the request and the answer."""
        keys = field(envelope, "content", "parameters", "keys") if post.escrow_address else None
        if (
            not isinstance(keys, dict)
            or len(keys) > 2
            or field(envelope, "content", "action") != "DISPUTE"
        ):
            return
        for body_hash, key in keys.items():
            with suppress(TypeError, ValueError):
                values = bytes.fromhex(body_hash), str(post.sender), bytes.fromhex(key)
                self._index.run("INSERT OR IGNORE INTO disclosures VALUES (?, ?, ?)", values)
        sealed = "SELECT seq FROM messages WHERE escrow_address = ? AND envelope IS NULL"
        for (message,) in self._index.rows(sealed, [str(post.escrow_address)]):
            self.reopen(message)

    def store(
        self, arrival: Arrival, envelope: Json | None, signed: bool, content_key: bytes | None
    ) -> int:
        index, post, sender = self._index, arrival.post, str(arrival.post.sender)
        message_id = (
            text_field(envelope, "messageId") or f"{arrival.signature}:{post.item % JSON_ITEMS}"
        )
        kind, action = (
            text_field(envelope, "messageType"),
            text_field(envelope, "content", "action"),
        )
        topic, reference_id = text_field(envelope, "topic"), text_field(envelope, "referenceId")
        topic = topic if topic and topic_address(topic) in post.targets else None
        recipients, escrow_address = (
            list(map(str, post.targets)),
            str(post.escrow_address) if post.escrow_address else None,
        )
        terms = filing.plain_terms(text_field(envelope, "content", "compensation", "terms"))
        status = filing.first_status(envelope)
        columns = {
            "id": local_id(sender, message_id),
            "sender": sender,
            "message_id": message_id,
            "reference_id": reference_id,
            "type": kind,
            "action": action,
            "topic": topic,
            "slot": arrival.slot,
            "last_transaction": arrival.transaction,
            "item": post.item,
            "chunk_signatures": json.dumps(arrival.chunk_signatures)
            if arrival.chunk_signatures
            else None,
            "fee_lamports": post.fee_lamports,
            "wire": "packed" if post.parcel else "json",
            "signed": signed,
            "body_hash": post.body_hash,
            "content_key": content_key,
            "escrow_address": escrow_address,
            "dynamic": kind == "request" and is_dynamic(envelope) and not escrow_address,
            "envelope": envelope and msgspec.json.encode(envelope).decode(),
            "terms": terms,
            "status": status,
        }
        insert = f"INSERT OR IGNORE INTO messages ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        stored = index.run(insert, tuple(columns.values()))
        if not stored.rowcount or (seq := stored.lastrowid) is None:
            raise Malformed("its sender has used that messageId before")
        facets = filing.Facets(
            kind or "",
            filing.facet(action),
            terms or "",
            status or "",
            bool(topic),
            reference_id is None,
        )
        filing.add_parties(
            index,
            seq,
            arrival.slot,
            sender,
            self._amounts(arrival, seq, recipients),
            facets,
            not envelope,
        )
        self._to_fold.add(seq)
        if reference_id:
            self._to_fold.update(folding.referred_to(index, sender, recipients, reference_id))
        elif message_id.startswith(SETTLEMENT_PREFIX):
            self._to_fold.update(folding.unsettled_between(index, sender, recipients))
        if kind == "request" and post.sender in self.secrets:
            index.run_many(
                "INSERT OR IGNORE INTO correspondents VALUES (?, ?)",
                [(sender, to) for to in recipients],
            )
        return seq

    def _amounts(self, arrival: Arrival, seq: int, recipients: list[str]) -> dict[str, int]:
        """Credit a message's payments to it. Gives each recipient's share, and under '' the total."""
        address = arrival.post.escrow_address
        escrowed = (
            escrows.stated_lamports(self._index, str(address), arrival.transaction)
            if address
            else 0
        )
        amounts = dict.fromkeys([*recipients, ""], escrowed)
        for payee, lamports in self._credit(arrival, seq):
            for party in payee, "":
                amounts[party] = min(amounts[party] + lamports, limits.LAMPORTS)
        return amounts

    def _credit(self, arrival: Arrival, message: int | None) -> list[sqlite3.Row]:
        its, place = (
            "WHERE in_transaction = ? AND item = ?",
            (arrival.transaction, arrival.post.item),
        )
        if not self._index.run(
            f"UPDATE payments SET message = ? {its}", (message, *place)
        ).rowcount:
            return []
        return self._index.rows(
            f"SELECT payee, lamports FROM payments {its}", place
        )  # Quicker than RETURNING.

    def _set_aside(
        self, arrival: Arrival, body_key: str | None, chunk_bytes: int | None, message: int | None
    ) -> None:
        values = (
            arrival.transaction,
            arrival.post.item,
            body_key,
            chunk_bytes,
            message,
            codec.dump(arrival),
        )
        self._index.run("INSERT OR REPLACE INTO parcels VALUES (?, ?, ?, ?, ?, ?)", values)

    def _note(self, transaction: int, problem: str) -> None:
        self._index.run(
            "UPDATE transactions SET note = ? WHERE seq = ? AND status = 'read'",
            [problem, transaction],
        )
