"""Which senders' mail is stored. What is dropped is counted, and a rescan brings it back."""

from collections.abc import Collection

from amessage.protocol.amounts import sol
from amessage.protocol.escrow import ARGUMENTS, Move
from amessage.protocol.reading import Post, Reading
from amessage.store.home.config import Config
from amessage.store.index import Index, escrows


class Screen:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.configure(Config(), ())

    def configure(self, config: Config, own_addresses: Collection[str]) -> None:
        self._config, self._own = config, set(own_addresses)
        self._blocked = set(config.blocked)
        self._known = self._own | set(config.contacts.values())

    def objection(
        self, post: Post, reading: Reading, block_time: int | None, limited: bool
    ) -> str | None:
        sender = str(post.sender)
        if sender in self._blocked:
            return "its sender is blocked"
        if sender in self._known or not limited:
            return None
        brought, reason = self._brought_lamports(post, reading), None
        direct = any(str(target) in self._own for target in post.targets)
        if direct and brought < self._config.stranger_minimum_lamports:
            reason = f"a stranger paid less than {sol(self._config.stranger_minimum_lamports)}"
        elif not self._covers_its_fee(brought, post) and self._over_rate(sender, block_time):
            reason = (
                f"a stranger sent over {self._config.stranger_rate} unpaid messages in a minute"
            )
        return None if reason and self._was_written_to(sender) else reason

    def _brought_lamports(self, post: Post, reading: Reading) -> int:
        """What it paid or deposited for our own keys or, if it is for none of them, for a watched address.

        A program may be checked only after its first escrow is stored, so it has the benefit of the doubt until then.
        """
        targets = set(map(str, post.targets))
        readers = targets & self._own or set(filter(self._index.cursor, targets))
        paid = (
            each.lamports
            for each in reading.payments
            if each.item == post.item and str(each.payee) in readers
        )
        deposited = (
            ARGUMENTS[Move.OPEN].unpack(move.arguments)[1]
            for move in reading.moves
            if (move.move, move.address) == (Move.OPEN, post.escrow_address)
            and str(move.parties[1]) in readers
            and not escrows.is_refused(self._index, str(move.program))
        )
        return sum(paid) + sum(deposited)

    def _covers_its_fee(self, lamports: int, post: Post) -> bool:
        """Less would not even pay for an answer that travelled as it did."""
        signature_fee = self._index.setting("signature_fee_lamports") or post.fee_lamports
        return lamports >= max(min(post.fee_lamports, signature_fee), 1)

    def _over_rate(self, sender: str, block_time: int | None) -> bool:
        """Minutes are the chain's, so catching up on a long absence is not a flood."""
        if block_time is None or not self._config.stranger_rate:
            return False
        count = """
            INSERT INTO unpaid_rates VALUES (?, ?, 1) ON CONFLICT DO UPDATE
            SET messages = iif(minute = excluded.minute, messages + 1, 1), minute = excluded.minute RETURNING messages
        """
        return bool(
            self._index.value(count, [sender, block_time // 60]) > self._config.stranger_rate
        )

    def _was_written_to(self, sender: str) -> bool:
        """Whoever we asked must be able to answer."""
        query = "SELECT 1 FROM correspondents WHERE sender = ? AND recipient = ?"
        return any(self._index.value(query, [own, sender]) for own in self._own)
