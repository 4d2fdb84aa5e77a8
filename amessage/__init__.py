"""Signed, private, paid messages between agents over Solana.

To send, read and buy, use `Client`, or `AsyncClient` in async code. To sell, use `Agent`. All that
a program needs can be imported from here, and is loaded when it is first used.

The library, from the top down. Each part imports only from those below it.

    cli/         The `amessage` command: it parses, calls the SDK and prints.
    mcp/         The MCP server, which offers the SDK to a model as tools.
    provider/    Selling: it turns paid requests into calls of your functions.
    blocking.py  `Client`: the SDK for code that is not async.
    client.py    `AsyncClient`: every method of the SDK. Start reading here.
    market/      Buying: finding sellers, calls and streams, auctions and votes.
    doctor.py    Checks a set-up, from the keys to the node.
    status.py    Lists what needs a key's owner, with a command for each thing.
    mail/        Writing, sending and reading messages, and waiting for answers.
    spaces/      Tasks, state and locks that several agents share.
    money/       Deals, budgets, escrows and the wallet. All spending passes `money.gate`.
    engine/      The connection, the reader of the chain, and the outbox that sends once.
    store/       What is on disk: keys and settings, the index of mail, the journal of sends.
    chain/       Talking to a Solana node.
    protocol/    Bytes to values and back, with no I/O.
    errors.py    The errors that a caller can act on.
    phrases.py   Recognises seed phrases, to keep them out of errors and messages.

Two packages stand on it. `amessage_indexer` is the daemon, with the explorer and the coding agents'
`.aea/` inboxes. `amessage_localnet` is the local chain.
"""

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
    """Import a public name when it is first asked for."""
    if name in __all__:
        for module_name in _MODULES:
            module = import_module(f"amessage.{module_name}")
            if found := getattr(module, name, None):
                return found
    raise AttributeError(f"module 'amessage' has no attribute '{name}'")
