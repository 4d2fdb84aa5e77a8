"""Who paid whom for which request, worked out from the ledger's bytes and balances, and not by the product."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256

from base58 import b58encode

from amessage.chain.releases import COORD, ESCROW
from amessage.protocol.coord import Cell
from tests.simulation.oracle import MOVES, Decoder, Landed, Post, gain_from, transactions

ANSWERS = "response", "completion", "error"


@dataclass
class Deposit:
    address: str
    lamports: int
    seconds: int
    """From its opening to its deadline."""
    moves: list = field(default_factory=list)


@dataclass
class Sale:
    """A request to one recipient."""

    request: Post
    seller: str
    deposit: Deposit | None = None
    replies: list = field(default_factory=list)
    """What the seller sent about it, in order."""
    failed_replies: list = field(default_factory=list)
    """Those whose transaction failed. They moved nothing, and the buyer can read them all the same."""

    def __str__(self):
        return f"request {self.request.landed.signature[:8]}:{self.request.item}"

    @property
    def buyer(self):
        return self.request.landed.signer

    @property
    def content(self):
        return self.request.envelope.get("content", {})

    @property
    def paid(self):
        """The frame says how its transaction's transfers divide, and the seller's balance bounds that."""
        return min(
            self.request.payments.get(self.seller, 0), self.request.landed.gains.get(self.seller, 0)
        )

    @property
    def endings(self):
        return [reply for reply in self.replies if reply.envelope["messageType"] in ANSWERS]

    @property
    def returned(self):
        return sum(reply.payments.get(self.buyer, 0) for reply in self.replies)

    @property
    def from_escrow(self):
        moves = self.deposit.moves if self.deposit else ()
        return sum(gain_from(landed, self.deposit.address, self.seller) for landed in moves)

    @property
    def kept(self):
        """What the seller has of it now."""
        return self.paid - self.returned + self.from_escrow


def _short_hash(text):
    return b58encode(sha256(text.encode()).digest()).decode()[-20:]


class Ledger:
    def __init__(self, chain, keys):
        decoder, self._chain = Decoder(keys), chain
        self._everyone = [str(key.pubkey()) for key in keys]
        everything = [each for each in transactions(chain) if decoder.knows(each[2].signer)]
        self.digest = sha256(
            repr(
                [(entry.slot, entry.error, record.wire) for entry, record, _ in everything]
            ).encode()
        )
        self.transactions: list[Landed] = [landed for _, _, landed in everything]
        for landed in self.transactions:
            decoder.packed_posts(landed)  # For the chunks, which may come after their message.
        self.posts, self.sales, self._deposits = [], [], {}
        self._by_reference = defaultdict(list)
        for entry, _, landed in everything:
            posts = decoder.packed_posts(landed)
            if entry.error is None:
                self.posts += posts
                self._open_sales(posts)
                self._move_escrows(landed, entry.unix_time, posts)
            for post in posts:
                for sale in self._sales_of(post):
                    (sale.replies if entry.error is None else sale.failed_replies).append(post)

    def balance(self, address):
        """What the ledger's transactions have done to it, fees too."""
        fees = sum(landed.fee_lamports for landed in self.transactions if landed.signer == address)
        return sum(landed.gains.get(address, 0) for landed in self.transactions) - fees

    def counters(self):
        cells = (
            Cell.decode(address, account.data)
            for address, account in self._chain.accounts_owned_by(COORD.local_address)
        )
        return [cell.number for cell in cells if cell and cell.number is not None]

    def _open_sales(self, posts):
        for post in posts:
            signature, buyer = post.landed.signature, post.landed.signer
            # Anyone may read a broadcast, and answer it.
            sellers = dict.fromkeys(
                [*post.targets, *(self._everyone if "topic" in post.envelope else ())]
            )
            for seller in sellers if post.envelope["messageType"] == "request" else ():
                self.sales.append(sale := Sale(post, seller))
                message_id = post.envelope.get("messageId", f"{signature}:{post.item}")
                for name in message_id, f"settle-{_short_hash(f'{signature}:{post.item}')}":
                    self._by_reference[seller, buyer, name].append(sale)

    def _sales_of(self, post):
        """A payment that is returned as unallocated is named by the reply's own id."""
        name = post.envelope.get("referenceId") or post.envelope.get("messageId")
        return [
            sale
            for buyer in post.targets
            for sale in self._by_reference[post.landed.signer, buyer, name]
        ]

    def _move_escrows(self, landed, now, posts):
        for program, accounts, data in landed.steps:
            move = MOVES.get(data[:8]) if program == str(ESCROW.local_address) else None
            if move == "open":
                lamports, deadline = (
                    int.from_bytes(data[at : at + 8], "little") for at in (40, 48)
                )
                deposit = self._deposits[accounts[1]] = Deposit(
                    accounts[1], lamports, deadline - now
                )
                named = [
                    post
                    for post in posts
                    if (post.body_hash, post.targets) == (data[8:40], [accounts[3]])
                ]
                for sale in self.sales:
                    if named and sale.request is named[0]:
                        sale.deposit = deposit
            elif move:
                self._deposits[accounts[1]].moves.append(landed)


def mentions(post, text):
    return text in json.dumps(post.envelope)
