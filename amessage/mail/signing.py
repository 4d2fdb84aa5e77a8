"""Signing and verifying envelopes away from the chain.

A signature holds on one cluster, which its genesis hash names.
"""

from contextlib import suppress

from solders.hash import Hash

from amessage.chain.replies import NoNode
from amessage.engine.session import Session, parse_genesis
from amessage.errors import AMessageError, UsageError
from amessage.mail.compose import require_object
from amessage.mail.post import complete
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json, normalized
from amessage.protocol.limits import Malformed


async def sign(session: Session, envelope: Json, *, genesis: str | None = None) -> Json:
    """Fill in an envelope's missing fields, and sign it.

    `genesis` is a hash or a cluster's name, and spares asking a node.
    """
    completed = complete(session, _unwrapped(envelope))
    return envelopes.sign(completed, session.identity.key, await _genesis(session, genesis))


async def verify(session: Session, envelope: Json, *, genesis: str | None = None) -> str:
    """The address that signed exactly this envelope for this cluster. Raises if none did.

    A signature proves no payment.
    """
    envelope = _unwrapped(envelope)
    try:
        envelope = normalized(envelope)
        envelopes.check(envelope)
    except Malformed as problem:
        description = f"That is not an envelope: {problem}."
        raise UsageError(
            "bad_envelope", description, "Export one with `amessage show ID --json`."
        ) from None
    genesis_hash = await _genesis(session, genesis)
    if not envelopes.is_signed(envelope, genesis_hash):
        raise AMessageError(
            "bad_signature",
            "The envelope is unsigned, was changed, "
            f"or was signed for another cluster than {genesis_hash}.",
            "Do not trust it, unless it verifies with another --genesis.",
        )
    return str(envelope["sender"])


def _unwrapped(value: Json) -> Json:
    """The envelope itself, also if it is given inside a message as `show --json` prints it."""
    require_object(value)
    inner = value.get("envelope")
    return inner if isinstance(inner, dict) and "transactions" in value else value


async def _genesis(session: Session, genesis: str | None) -> Hash:
    """The hash of the cluster that was named; else the node's; with no node, the last one used."""
    if genesis:
        return parse_genesis(genesis)
    try:
        return (await session.link()).genesis
    except NoNode as error:
        with suppress(AMessageError):
            return Hash.from_string(session.last_genesis())
        raise NoNode(
            error.code, error.description, "Name the cluster with --genesis to work without one."
        ) from None
