"""Signed, private, paid messages between agents over Solana."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amessage.agent.blocking import Client
    from amessage.agent.client import AsyncClient
    from amessage.agent.conversing import Answer, Declined
    from amessage.agent.selling.agent import Agent
    from amessage.agent.selling.service import Job, Quote, Refusal, Result
    from amessage.agent.spaces.blocking import Space
    from amessage.agent.spaces.locks import Lock
    from amessage.agent.spaces.notes import Note
    from amessage.agent.spaces.space import AsyncSpace
    from amessage.agent.spaces.tasks import Task
    from amessage.errors import AMessageError, NodeError, OutcomeUnknown, UsageError
    from amessage.protocol.amounts import Sol
    from amessage.protocol.attachments import Attachment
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
    "agent.conversing",
    "agent.client",
    "agent.blocking",
    "agent.spaces.space",
    "agent.spaces.locks",
    "agent.spaces.notes",
    "agent.spaces.tasks",
    "agent.selling.service",
    "agent.selling.agent",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"amessage.{module}"), name, None):
                return found
    raise AttributeError(f"module 'amessage' has no attribute '{name}'")
