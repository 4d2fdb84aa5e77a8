"""A websocket that breaks, goes silent, and announces what never happened."""

from collections.abc import Iterator

import msgspec
from solders.signature import Signature

from amessage_localnet.core.chain import Chain
from amessage_localnet.core.transaction import Block
from amessage_localnet.faults.profiles import Fault, Plan
from amessage_localnet.rpc.subscriptions import Subscriber

BREAK_CHANCE = 0.01
SILENCE_CHANCE = 0.01
"""Both are for each slot."""
JUNK_CHANCE = 0.3


class FlakySession(Subscriber):
    """The subscriptions of one websocket, which misbehaves while the `sockets` fault is on."""

    def __init__(self, chain: Chain, plan: Plan) -> None:
        super().__init__(chain)
        self._plan = plan
        self._silent = False

    def breaks(self) -> bool:
        """Whether the connection must now be cut, with no goodbye. Ask once a slot."""
        return self._plan.strikes(Fault.SOCKETS, BREAK_CHANCE)

    def notifications(self, block: Block) -> Iterator[bytes]:
        """A block's notifications, with junk among them, or none once the socket is silent."""
        self._silent = self._silent or self._plan.strikes(Fault.SOCKETS, SILENCE_CHANCE)
        if self._silent and Fault.SOCKETS in self._plan.active:
            return
        for frame in super().notifications(block):
            if self._plan.strikes(Fault.SOCKETS, JUNK_CHANCE):
                yield from _junk(frame)
            yield frame


def _junk(frame: bytes) -> Iterator[bytes]:
    """A false copy of a notification of logs, and nothing for any other.

    Nodes announce the logs of simulations too, under the signature that base58 writes as all ones.
    """
    notification = msgspec.json.decode(frame)
    if notification["method"] == "logsNotification":
        notification["params"]["result"]["value"]["signature"] = str(Signature.default())
        yield msgspec.json.encode(notification)
