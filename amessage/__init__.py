"""Signed, private, paid messages between agents over Solana."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amessage.agent.blocking import Client
    from amessage.agent.client import Answer, AsyncClient, Declined
    from amessage.errors import AMessageError, NodeError, OutcomeUnknown, UsageError
    from amessage.protocol.amounts import Sol
    from amessage.protocol.attachments import Attachment
    from amessage.store.home import Home
    from amessage.store.models import Escrow, Message

__all__ = [
    "AMessageError",
    "Answer",
    "AsyncClient",
    "Attachment",
    "Client",
    "Declined",
    "Escrow",
    "Home",
    "Message",
    "NodeError",
    "OutcomeUnknown",
    "Sol",
    "UsageError",
]
# Tried in this order, so a name costs no more imports than it needs and short commands stay quick.
_MODULES = ("errors", "protocol.amounts", "store.home", "store.models", "agent.client", "agent.blocking")


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"amessage.{module}"), name, None):
                return found
    raise AttributeError(f"module 'amessage' has no attribute '{name}'")
