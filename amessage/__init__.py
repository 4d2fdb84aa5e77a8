"""Signed, private, paid messages between agents over Solana."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amessage.blocking import Client
    from amessage.client import AsyncClient
    from amessage.errors import AMessageError, NodeError, OutcomeUnknown, UsageError
    from amessage.mail.answers import Answer, Declined
    from amessage.protocol.amounts import Sol
    from amessage.protocol.attachments import Attachment
    from amessage.protocol.deals import Deal
    from amessage.protocol.feed import Restart
    from amessage.provider.agent import Agent
    from amessage.provider.job import Job, Quote, Result
    from amessage.provider.refusals import Refusal
    from amessage.spaces.blocking import Space
    from amessage.spaces.locks import Lock
    from amessage.spaces.notes import Note
    from amessage.spaces.space import AsyncSpace
    from amessage.spaces.tasks import Task
    from amessage.store.home import Home
    from amessage.store.index.models import Escrow, Message

__all__ = [
    "AMessageError",
    "Agent",
    "Answer",
    "AsyncClient",
    "AsyncSpace",
    "Attachment",
    "Client",
    "Deal",
    "Declined",
    "Escrow",
    "Home",
    "Job",
    "Lock",
    "Message",
    "NodeError",
    "Note",
    "OutcomeUnknown",
    "Quote",
    "Refusal",
    "Restart",
    "Result",
    "Sol",
    "Space",
    "Task",
    "UsageError",
]
# Tried in this order, so a name costs no more imports than it needs and short commands stay quick.
_MODULES = (
    "errors",
    "protocol.amounts",
    "store.home",
    "store.index.models",
    "mail.answers",
    "client",
    "blocking",
    "spaces.space",
    "spaces.locks",
    "spaces.notes",
    "spaces.tasks",
    "protocol.feed",
    "provider.refusals",
    "provider.job",
    "provider.agent",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"amessage.{module}"), name, None):
                return found
    raise AttributeError(f"module 'amessage' has no attribute '{name}'")
