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

    def objection(self, post: Post, reading: Reading, block_time: int | None, limited: bool) -> str | None:
        sender = str(post.sender)
        if sender in self._blocked:
            return "its sender is blocked"
        if sender in self._known or not limited:
            return None
        paid = [payment for payment in reading.payments if payment.item == post.item]
        offered = sum(payment.lamports for payment in paid if str(payment.payee) in self._own)
        direct = any(str(target) in self._own for target in post.targets)
        deposited, reason = self._deposit_lamports(post, reading), None
        if direct and offered + deposited < self._config.stranger_minimum_lamports:
            reason = f"a stranger paid less than {sol(self._config.stranger_minimum_lamports)}"
        elif not paid and not deposited and self._over_rate(sender, block_time):
            reason = f"a stranger sent over {self._config.stranger_rate} unpaid messages in a minute"
        return None if reason and self._was_written_to(sender) else reason

    def _deposit_lamports(self, post: Post, reading: Reading) -> int:
        """A program is checked after its first escrow is stored, so it has the benefit of the doubt until then."""
        return sum(
            ARGUMENTS[Move.OPEN].unpack(move.arguments)[1]
            for move in reading.moves
            if (move.move, move.address) == (Move.OPEN, post.escrow_address)
            and not escrows.is_refused(self._index, str(move.program))
        )

    def _over_rate(self, sender: str, block_time: int | None) -> bool:
        """Minutes are the chain's, so catching up on a long absence is not a flood."""
        if block_time is None or not self._config.stranger_rate:
            return False
        count = """
            INSERT INTO unpaid_rates VALUES (?, ?, 1) ON CONFLICT DO UPDATE
            SET messages = iif(minute = excluded.minute, messages + 1, 1), minute = excluded.minute RETURNING messages
        """
        return bool(self._index.value(count, [sender, block_time // 60]) > self._config.stranger_rate)

    def _was_written_to(self, sender: str) -> bool:
        """Whoever we asked must be able to answer."""
        query = "SELECT 1 FROM correspondents WHERE sender = ? AND recipient = ?"
        return any(self._index.value(query, [own, sender]) for own in self._own)
