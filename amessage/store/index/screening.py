"""Which senders' mail is stored. What is dropped is counted, and a rescan brings it back."""

from collections.abc import Collection

from amessage.protocol.amounts import sol
from amessage.protocol.escrow import Move
from amessage.protocol.reading import Post, Reading
from amessage.store.home.config import Config
from amessage.store.index import Index, escrows


class Screen:
    """Applies the home's block list, and its rate and minimum payment for strangers."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.configure(Config(), ())

    def configure(self, config: Config, own_addresses: Collection[str]) -> None:
        """Go by these settings and these keys of ours from here on."""
        self._config = config
        self._own = set(own_addresses)
        self._blocked = set(config.blocked)
        self._acquaintances = config.acquaintances(self._own)

    def objection(
        self, post: Post, reading: Reading, block_time: int | None, limits_strangers: bool
    ) -> str | None:
        """Why a message must be dropped, or None if it is to be stored.

        Without `limits_strangers`, only the block list applies.
        """
        sender = str(post.sender)
        if sender in self._blocked:
            return "its sender is blocked"
        if sender in self._acquaintances or not limits_strangers:
            return None
        brought_lamports = self._brought_lamports(post, reading)
        minimum_lamports = self._config.stranger_minimum_lamports
        is_direct = any(str(target) in self._own for target in post.targets)
        if is_direct and brought_lamports < minimum_lamports:
            reason = f"a stranger paid less than {sol(minimum_lamports)}"
        elif not self._covers_its_fee(brought_lamports, post) and self._over_rate(
            sender, block_time
        ):
            reason = (
                f"a stranger sent over {self._config.stranger_rate} unpaid messages in a minute"
            )
        else:
            return None
        return None if self._was_written_to(sender) else reason

    def _brought_lamports(self, post: Post, reading: Reading) -> int:
        """What it paid or deposited for our keys or, if it is for none, for a watched address.

        A program may be checked only after its first escrow is stored, so it has the benefit of
        the doubt until then.
        """
        targets = set(map(str, post.targets))
        readers = targets & self._own
        if not readers:
            readers = {target for target in targets if self._index.cursor(target)}
        lamports = 0
        for payment in reading.payments:
            if payment.item == post.item and str(payment.payee) in readers:
                lamports += payment.lamports
        for move in reading.moves:
            if (move.move, move.address) != (Move.OPEN, post.escrow_address):
                continue
            provider = str(move.parties[1])
            if provider in readers and not escrows.is_refused(self._index, str(move.program)):
                lamports += escrows.deposit_lamports(move)
        return lamports

    def _covers_its_fee(self, lamports: int, post: Post) -> bool:
        """Whether it counts as paid: it brings its own fee or, if that is less, a signature's."""
        signature_fee = self._index.setting("signature_fee_lamports") or post.fee_lamports
        return lamports >= max(min(post.fee_lamports, signature_fee), 1)

    def _over_rate(self, sender: str, block_time: int | None) -> bool:
        """Count one more unpaid message from a stranger, and say whether that is too many.

        Minutes are the chain's, so catching up on a long absence is not a flood.
        """
        if block_time is None or not self._config.stranger_rate:
            return False
        query = """
            INSERT INTO unpaid_rates (sender, minute, messages) VALUES (?, ?, 1)
            ON CONFLICT DO UPDATE
            SET messages = iif(minute = excluded.minute, messages + 1, 1), minute = excluded.minute
            RETURNING messages
        """
        messages: int = self._index.value(query, [sender, block_time // 60])
        return messages > self._config.stranger_rate

    def _was_written_to(self, sender: str) -> bool:
        """Whether a key of ours has sent it a request. Whoever we asked must be able to answer."""
        query = "SELECT 1 FROM correspondents WHERE sender = ? AND recipient = ?"
        return any(self._index.value(query, [own, sender]) for own in self._own)
