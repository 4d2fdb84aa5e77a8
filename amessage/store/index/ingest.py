"""Turning what a transaction did into rows of the index.

Transactions may come in any order, and more than once.
"""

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
from amessage.store.database import columns_and_values
from amessage.store.index import Index, chunks, escrows, filing, folding
from amessage.store.index.screening import Screen


class Arrival(NamedTuple):
    """A message as it came off the chain, and where. It is stored while it cannot be opened."""

    post: Post
    transaction: int
    signature: str
    slot: int
    chunk_signatures: list[str]


class _MessageRow(NamedTuple):
    """A row of the table `messages`, whose columns the schema explains."""

    id: str
    sender: str
    message_id: str
    reference_id: str | None
    type: str | None
    action: str | None
    topic: str | None
    slot: int
    last_transaction: int
    item: int
    chunk_signatures: str | None
    fee_lamports: int
    wire: str
    signed: bool
    body_hash: bytes
    content_key: bytes | None
    escrow_address: str | None
    dynamic: bool
    envelope: str | None
    terms: str | None
    status: str | None


_INSERT_MESSAGE = f"INSERT OR IGNORE INTO messages {columns_and_values(_MessageRow._fields)}"


class Ingest:
    """Stores what transactions did.

    Call its methods inside `Index.writing()`, and `finish_batch` last.
    """

    def __init__(self, index: Index, genesis: Hash) -> None:
        self._index = index
        self._genesis = genesis
        self.secrets: dict[Pubkey, bytes] = {}
        self._kept_chunks = False
        self._to_fold: set[int] = set()
        self.screen = Screen(index)

    def use_keys(self, keys: Iterable[Keypair]) -> None:
        """Open sealed mail with these keys from here on."""
        self.secrets = {key.pubkey(): sealing.secret_key(key) for key in keys}

    def apply(
        self,
        row: sqlite3.Row,
        reading: Reading,
        source: str,
        opened: Mapping[int, Opened] | None = None,
    ) -> None:
        """Store all that one transaction did, unless it has been read already.

        `source` is how we know: its listed `row` proved it, it was `fetched`, or we `sent` it.
        `opened` has, by item, any of its messages that the caller has opened already.
        """
        seq = row["seq"]
        if not self._claim(seq, reading, source):
            return  # Another process got here first, or we have read it from another source.
        self._store_payments(seq, reading)
        for ordinal, move in enumerate(reading.moves):
            escrows.record(self._index, seq, ordinal, move)
            self._to_fold.update(folding.with_escrow(self._index, str(move.address)))
        for problem in reading.rejections:
            self._note(seq, problem)
        for sender, chunk in reading.chunks:
            self._kept_chunks = True
            self._finish_waiting(chunks.keep(self._index, seq, sender, chunk))
        for post in reading.posts:
            objection = self.screen.objection(
                post, reading, row["block_time"], limits_strangers=not row["unscreened"]
            )
            if objection:
                self._drop(seq, objection)
            else:
                arrival = Arrival(post, seq, row["signature"], row["slot"], [])
                self._accept(arrival, opened.get(post.item) if opened else None)

    def _claim(self, transaction: int, reading: Reading, source: str) -> bool:
        """Mark a transaction as read. Returns False if it was not waiting to be."""
        query = """
            UPDATE transactions
            SET status = 'read', source = ?, fee_lamports = ?, fee_payer = ?, effects = ?,
                note = NULL
            WHERE seq = ? AND status IN ('listed', 'queued')
        """
        values = [source, reading.fee_lamports, str(reading.fee_payer), reading.effects]
        return bool(self._index.run(query, [*values, transaction]).rowcount)

    def _store_payments(self, transaction: int, reading: Reading) -> None:
        """Store a transaction's payments. Each is credited to its message once that is stored."""
        query = """
            INSERT OR IGNORE INTO payments (
                in_transaction, ordinal, payer, payee, lamports, item, tag
            ) VALUES (?, ?, ?, ?, ?, ?, ?)
        """
        for ordinal, paid in enumerate(reading.payments):
            payer, payee = str(paid.payer), str(paid.payee)
            self._index.run(
                query, (transaction, ordinal, payer, payee, paid.lamports, paid.item, paid.tag)
            )

    def _drop(self, transaction: int, objection: str) -> None:
        query = "UPDATE transactions SET status = 'dropped', note = ?, memo = NULL WHERE seq = ?"
        self._index.run(query, [objection, transaction])

    def describe(self, row: sqlite3.Row, reading: Reading) -> None:
        """Fill in who paid for a transaction that an older release read without keeping that."""
        query = """
            UPDATE transactions SET fee_payer = ?, effects = ?
            WHERE seq = ? AND status NOT IN ('listed', 'queued')
        """
        self._index.run(query, [str(reading.fee_payer), reading.effects, row["seq"]])

    def finish_batch(self) -> None:
        """Bring deals, the search index and the kept chunks up to date with what was stored."""
        folding.fold(self._index, self._to_fold)
        self._to_fold.clear()
        filing.finish(self._index)
        if self._kept_chunks:
            chunks.evict(self._index)
            self._kept_chunks = False

    def openable(self, limit: int) -> list[int]:
        """The `seq`s of sealed messages whose key the home has gained since they were stored."""
        addresses = json.dumps([str(address) for address in self.secrets])
        query = """
            SELECT DISTINCT message FROM parties
            WHERE sealed AND address IN (SELECT value FROM json_each(?)) LIMIT ?
        """
        return [seq for (seq,) in self._index.rows(query, [addresses, limit])]

    def reopen(self, message: int) -> None:
        """Try again to open a sealed message.

        It gets a new `seq`, so a cursor that passed it while it was sealed still gets it.
        """
        take = "DELETE FROM parcels WHERE message = ? RETURNING arrival"
        for (blob,) in self._index.rows(take, [message]):
            arrival = codec.load(blob, Arrival)
            filing.remove_sealed(self._index, message)
            self._credit(arrival, None)
            self._accept(arrival)

    def _accept(self, arrival: Arrival, opened: Opened | None = None) -> None:
        """Store a message that passed screening, or note on its transaction why it is malformed."""
        try:
            if opened:
                self._store_opened(arrival, opened)
            elif whole := self._completed(arrival):
                self._open(whole)
        except Malformed as problem:
            self._note(arrival.transaction, str(problem))

    def _completed(self, arrival: Arrival) -> Arrival | None:
        """The message with its chunks joined on. While any is missing, it is set aside: None."""
        post = arrival.post
        if post.parcel is None or post.parcel.manifest is None:
            return arrival
        body = chunks.body_key(post.sender, post.body_hash)
        joined = chunks.join(self._index, body, post.parcel)
        if joined is None:
            chunk_bytes = post.parcel.manifest.length - len(post.parcel.data)
            self._set_aside(arrival, body=body, chunk_bytes=chunk_bytes)
            chunks.fetch_evicted(self._index, body)
            return None
        parcel = replace(post.parcel, manifest=None, data=joined.data)
        whole = replace(post, parcel=parcel, fee_lamports=post.fee_lamports + joined.fee_lamports)
        return arrival._replace(post=whole, chunk_signatures=joined.signatures)

    def _finish_waiting(self, body: str) -> None:
        """Store the message that was set aside for this body's chunks, if they are all here."""
        take = """
            DELETE FROM parcels WHERE rowid = (
                SELECT parcels.rowid FROM parcels JOIN bodies USING (body)
                WHERE body = ? AND chunk_bytes <= bytes
            ) RETURNING arrival
        """
        for (blob,) in self._index.rows(take, [body]):
            self._accept(codec.load(blob, Arrival))

    def _open(self, arrival: Arrival) -> None:
        """Store a whole message: opened if we can read it, and otherwise sealed."""
        post = arrival.post
        if post.parcel is None:  # The json form is never sealed.
            assert post.envelope is not None
            self.store(arrival, post.envelope, is_signed(post.envelope, self._genesis), None)
            return
        unsealed = unseal(post, post.parcel, self.secrets) or self._as_disclosed(post, post.parcel)
        if unsealed:
            self._store_opened(arrival, open_body(post, unsealed, self._genesis))
        else:
            seq = self.store(arrival, envelope=None, signed=False, content_key=None)
            self._set_aside(arrival, message=seq)

    def _store_opened(self, arrival: Arrival, opened: Opened) -> None:
        self.store(arrival, opened.envelope, True, opened.content_key)
        self._take_disclosures(arrival.post, opened.envelope)

    def _as_disclosed(self, post: Post, parcel: Parcel) -> Unsealed | None:
        """Unseal a message with a key that its sender or a recipient has handed over, if any."""
        query = "SELECT discloser, content_key FROM disclosures WHERE body_hash = ?"
        for discloser, content_key in self._index.rows(query, [post.body_hash]):
            if discloser in map(str, (post.sender, *post.targets)):
                with suppress(Malformed):
                    return Unsealed(sealing.unseal(parcel.data, content_key), content_key)
        return None

    def _take_disclosures(self, post: Post, envelope: Json) -> None:
        """If this is a dispute, use the keys to the request and the answer that it hands over."""
        if not post.escrow_address or field(envelope, "content", "action") != "DISPUTE":
            return
        keys = field(envelope, "content", "parameters", "keys")
        if not isinstance(keys, dict) or len(keys) > 2:
            return
        insert = """
            INSERT OR IGNORE INTO disclosures (body_hash, discloser, content_key) VALUES (?, ?, ?)
        """
        for body_hash, key in keys.items():
            with suppress(TypeError, ValueError):
                values = bytes.fromhex(body_hash), str(post.sender), bytes.fromhex(key)
                self._index.run(insert, values)
        sealed = "SELECT seq FROM messages WHERE escrow_address = ? AND envelope IS NULL"
        for (message,) in self._index.rows(sealed, [str(post.escrow_address)]):
            self.reopen(message)

    def store(
        self, arrival: Arrival, envelope: Json | None, signed: bool, content_key: bytes | None
    ) -> int:
        """Store and file one message, and return its `seq`. With no envelope it is sealed.

        Raises `Malformed` if its sender has used its `messageId` before.
        """
        index = self._index
        row = _message_row(arrival, envelope, signed, content_key)
        stored = index.run(_INSERT_MESSAGE, row)
        seq = stored.lastrowid
        if not stored.rowcount or seq is None:
            raise Malformed("its sender has used that messageId before")

        recipients = list(map(str, arrival.post.targets))
        amounts = self._amounts(arrival, seq, recipients)
        facets = filing.Facets(
            type=row.type or "",
            action=filing.facet(row.action),
            terms=row.terms or "",
            status=row.status or "",
            broadcast=bool(row.topic),
            opens=row.reference_id is None,
        )
        filing.add_parties(index, seq, row.slot, row.sender, amounts, facets, sealed=not envelope)

        self._to_fold.add(seq)
        if row.reference_id:
            self._to_fold.update(
                folding.referred_to(index, row.sender, recipients, row.reference_id)
            )
        elif row.message_id.startswith(SETTLEMENT_PREFIX):
            self._to_fold.update(folding.unsettled_between(index, row.sender, recipients))
        if row.type == "request" and arrival.post.sender in self.secrets:
            index.run_many(
                "INSERT OR IGNORE INTO correspondents (sender, recipient) VALUES (?, ?)",
                [(row.sender, recipient) for recipient in recipients],
            )
        return seq

    def _amounts(self, arrival: Arrival, seq: int, recipients: list[str]) -> dict[str, int]:
        """Credit a message's payments to it. Gives each recipient's share, and the total."""
        address = arrival.post.escrow_address
        escrowed = 0
        if address:
            escrowed = escrows.stated_lamports(self._index, str(address), arrival.transaction)
        amounts = dict.fromkeys([*recipients, filing.TOTAL], escrowed)
        for payee, lamports in self._credit(arrival, seq):
            for party in payee, filing.TOTAL:
                amounts[party] = min(amounts[party] + lamports, limits.LAMPORTS)
        return amounts

    def _credit(self, arrival: Arrival, message: int | None) -> list[sqlite3.Row]:
        """Credit an arrival's payments to a message, or to none. Gives each payee and amount."""
        where = "WHERE in_transaction = ? AND item = ?"
        place = (arrival.transaction, arrival.post.item)
        credited = self._index.run(f"UPDATE payments SET message = ? {where}", (message, *place))
        if not credited.rowcount:
            return []
        # A second query is quicker than RETURNING.
        return self._index.rows(f"SELECT payee, lamports FROM payments {where}", place)

    def _set_aside(
        self,
        arrival: Arrival,
        *,
        body: str | None = None,
        chunk_bytes: int | None = None,
        message: int | None = None,
    ) -> None:
        """Keep an arrival until the chunks of its `body` come, or the key to its `message`."""
        query = """
            INSERT OR REPLACE INTO parcels (
                in_transaction, item, body, chunk_bytes, message, arrival
            ) VALUES (?, ?, ?, ?, ?, ?)
        """
        place = (arrival.transaction, arrival.post.item)
        self._index.run(query, (*place, body, chunk_bytes, message, codec.dump(arrival)))

    def _note(self, transaction: int, problem: str) -> None:
        self._index.run(
            "UPDATE transactions SET note = ? WHERE seq = ? AND status = 'read'",
            [problem, transaction],
        )


def _message_row(
    arrival: Arrival, envelope: Json | None, signed: bool, content_key: bytes | None
) -> _MessageRow:
    post = arrival.post
    sender = str(post.sender)
    message_id = text_field(envelope, "messageId")
    if not message_id:
        message_id = f"{arrival.signature}:{post.item % JSON_ITEMS}"
    message_type = text_field(envelope, "messageType")
    topic = text_field(envelope, "topic")
    if not topic or topic_address(topic) not in post.targets:
        topic = None  # A message is a broadcast only if it really went to its topic's address.
    escrow_address = str(post.escrow_address) if post.escrow_address else None
    chunk_signatures = json.dumps(arrival.chunk_signatures) if arrival.chunk_signatures else None
    return _MessageRow(
        id=local_id(sender, message_id),
        sender=sender,
        message_id=message_id,
        reference_id=text_field(envelope, "referenceId"),
        type=message_type,
        action=text_field(envelope, "content", "action"),
        topic=topic,
        slot=arrival.slot,
        last_transaction=arrival.transaction,
        item=post.item,
        chunk_signatures=chunk_signatures,
        fee_lamports=post.fee_lamports,
        wire="packed" if post.parcel else "json",
        signed=signed,
        body_hash=post.body_hash,
        content_key=content_key,
        escrow_address=escrow_address,
        dynamic=message_type == "request" and is_dynamic(envelope) and not escrow_address,
        envelope=msgspec.json.encode(envelope).decode() if envelope else None,
        terms=filing.plain_terms(text_field(envelope, "content", "compensation", "terms")),
        status=filing.first_status(envelope),
    )
