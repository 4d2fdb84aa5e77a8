"""What the groups of methods share: error codes, common options, and the `context` of a reply."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from amessage_localnet.core.chain import Chain
from amessage_localnet.rpc.jsonrpc import InvalidParams, Json, MethodError

AGAVE_VERSION = "4.2.2"
"""The release whose API the embedded chain speaks."""

PREFLIGHT_FAILED = -32002
BLOCK_NOT_AVAILABLE = -32004
NODE_UNHEALTHY = -32005
UNSUPPORTED_VERSION = -32015
SLOT_NOT_REACHED = -32016
UNKNOWN_CURSOR = -32020

Unsigned = Annotated[int, Meta(ge=0)]
Commitment = Literal["processed", "confirmed", "finalized"]


class Options(Struct, frozen=True, rename="camel"):
    """The options that nearly every method takes."""

    commitment: str | None = None
    """A node reads a level that it does not know, such as the retired "max", as no level."""
    min_context_slot: Unsigned | None = None


DEFAULTS = Options()


class Methods:
    """A group of RPC methods.

    Every commitment level sees the latest block, since that block is final.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def _slot(self, options: Options) -> int:
        """The latest slot. Raises `MethodError` if the caller asked for a later one."""
        slot = self._chain.slot
        if (options.min_context_slot or 0) > slot:
            raise MethodError(
                SLOT_NOT_REACHED, "Minimum context slot has not been reached", {"contextSlot": slot}
            )
        return slot

    def _in_context(self, value: object, options: Options = DEFAULTS) -> Json:
        """Wrap a value in a reply that says at which slot it was read."""
        return {
            "context": {"slot": self._slot(options), "apiVersion": AGAVE_VERSION},
            "value": value,
        }


def at_most(limit: int, count: int, what: str = "inputs") -> None:
    """Raise `InvalidParams`, in a node's words, if a caller gave more than `limit` of something."""
    if count > limit:
        raise InvalidParams(f"Too many {what} provided; max {limit}")
