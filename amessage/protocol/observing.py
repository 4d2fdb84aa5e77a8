"""Finding out which instructions a successful transaction ran, and who signed them.

There are two ways: `from_row` needs only its row in a listing, and `from_bytes` needs it fetched.
Both check the signature. What that does not cover is the node's word: that the transaction landed,
its fee, the addresses from lookup tables, and the calls that programs made.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from solders.message import to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from amessage.protocol.frame import PREFIX, Frame, from_memos
from amessage.protocol.layout import MAX_INSTRUCTIONS, Step, build, priority_fee_lamports
from amessage.protocol.limits import Malformed
from amessage.protocol.records import MEMO_PROGRAMS

_LISTED_MEMO = re.compile(rb"aM1\.\d:[A-Za-z0-9+/=]*")
_MAX_LISTED_CHARACTERS = 4200

InnerStep = tuple[int, Sequence[int], bytes]
"""An instruction that a program made: its program and accounts as key positions, and its data."""


class Observed(NamedTuple):
    """A transaction whose signatures have been checked, with its instructions spelled out."""

    signers: Sequence[Pubkey]
    keys: Collection[Pubkey]
    steps: Sequence[Step]
    fee_lamports: int
    inner_steps: Sequence[Step] = ()
    frame: Frame | None = None
    """Set if the memos are decoded already."""


def from_row(
    signature: str, memo_field: str | None, signature_fee_lamports: int
) -> Observed | None:
    """Rebuild a transaction from its listed memos, and check the row's signature against it.

    A match proves every byte, whatever the node did to the `memo` field. None means that the
    transaction has to be fetched.
    """
    if not memo_field or len(memo_field) > _MAX_LISTED_CHARACTERS:
        return None
    listed = memo_field.encode()
    if PREFIX not in listed:
        return None
    memos = _LISTED_MEMO.findall(listed)
    try:
        frame = from_memos(memos)
        row_signature = Signature.from_string(signature)
    except (Malformed, ValueError):
        return None
    if frame is None or len(frame.draft.records) > MAX_INSTRUCTIONS:
        return None
    message, steps = build(frame, memos)
    if len(steps) > MAX_INSTRUCTIONS:
        return None
    # solders verifies strictly, so a low-order key cannot make one signature fit two messages.
    if not row_signature.verify(frame.draft.signer, to_bytes_versioned(message)):
        return None
    fee_lamports = signature_fee_lamports + priority_fee_lamports(frame)
    return Observed([frame.draft.signer], message.account_keys, steps, fee_lamports, frame=frame)


def from_bytes(
    signature: str,
    raw: bytes,
    fee_lamports: int,
    loaded: Sequence[Pubkey] = (),
    inner: Sequence[InnerStep] = (),
) -> Observed:
    """Read anyone's transaction. Raises `Malformed` unless it is the one that `signature` names.

    `loaded` are the addresses that it took from lookup tables, and `inner` the instructions that
    its programs made.
    """
    try:
        transaction = VersionedTransaction.from_bytes(raw)
        message = transaction.message
        keys = [*message.account_keys, *loaded]
        signers = keys[: message.header.num_required_signatures]
        has_all_signatures = len(signers) == len(transaction.signatures)
        is_genuine = has_all_signatures and all(transaction.verify_with_results())
        if not is_genuine or str(transaction.signatures[0]) != signature:
            raise Malformed("the node gave bytes that this signature does not cover")
        outer = [(step.program_id_index, step.accounts, step.data) for step in message.instructions]
        steps = [
            Step(keys[program], [keys[at] for at in accounts], data)
            for program, accounts, data in (*outer, *inner)
        ]
    except (ValueError, IndexError):
        raise Malformed(
            "the node gave bytes that are not a transaction this release reads"
        ) from None
    return Observed(signers, keys, steps[: len(outer)], fee_lamports, steps[len(outer) :])


def signed_frame(observed: Observed) -> Frame | None:
    """The frame in a transaction's memos, or None if it has none.

    Anyone can copy a frame into a transaction of their own, so this raises `Malformed` unless the
    sender that it names has signed.
    """
    frame = observed.frame
    if frame is None:
        frame = from_memos(step.data for step in observed.steps if step.program in MEMO_PROGRAMS)
    if frame is not None and frame.draft.signer not in observed.signers:
        raise Malformed("its sender did not sign the transaction")
    return frame
