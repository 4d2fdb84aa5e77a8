"""What a transaction means: its messages, chunks, payments and escrow moves. Only the chain's own facts count."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256

from msgspec import Struct, field
from solders.compute_budget import ID as COMPUTE_BUDGET
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol import coord, limits
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json, parse_object
from amessage.protocol.escrow import ARGUMENTS, DISCRIMINATORS, Move
from amessage.protocol.frame import from_memos
from amessage.protocol.layout import SYSTEM_TRANSFER, TRANSFER_TAG, Step
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import Observed
from amessage.protocol.records import JSON_ITEMS, LOADER, MEMO_PROGRAMS, Chunk, Parcel, Transfer

_MOVES = {discriminator: move for move, discriminator in DISCRIMINATORS.items()}
_SPACE_CALLS = frozenset(coord.DISCRIMINATORS.values())
_TRANSFER = TRANSFER_TAG.to_bytes(4, "little")
_HARMLESS = (*MEMO_PROGRAMS, COMPUTE_BUDGET)
_EFFECTS = (
    "transfers",
    "escrow",
    "other",
    "rent",
)  # A deployment also allocates, so the last wins.


class Post(Struct):
    """A message whose sender signed its transaction. A packed one is still to be opened."""

    item: int
    """The record's position in the frame or, in the json form, `JSON_ITEMS` plus the instruction's index."""
    sender: Pubkey
    targets: tuple[Pubkey, ...]
    body_hash: bytes
    parcel: Parcel | None = None
    envelope: Json | None = None
    fee_lamports: int = 0
    escrow_address: Pubkey | None = None


class Payment(Struct):
    payer: Pubkey
    payee: Pubkey
    lamports: int
    item: int | None = None
    """The post that it came with."""
    tag: bytes | None = None


class EscrowMove(Struct):
    """An instruction in the escrow's shape. It counts once its program is verified."""

    program: Pubkey
    address: Pubkey
    parties: tuple[Pubkey, ...]
    move: Move
    arguments: bytes


class Reading(Struct):
    """What one transaction did."""

    fee_payer: Pubkey
    fee_lamports: int
    posts: list[Post] = field(default_factory=list)
    chunks: list[tuple[Pubkey, Chunk]] = field(default_factory=list)
    payments: list[Payment] = field(default_factory=list)
    moves: list[EscrowMove] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)
    effects: str = "transfers"
    """What can have moved lamports: `transfers` alone, `escrow`, `rent` or `other`."""
    tags: dict[tuple[Pubkey, Pubkey], bytes] = field(default_factory=dict)


def read(observed: Observed) -> Reading:
    reading = Reading(observed.signers[0], observed.fee_lamports)
    memos = [
        (index, step.data)
        for index, step in enumerate(observed.steps)
        if step.program in MEMO_PROGRAMS
    ]
    try:
        _read_frame(observed, [memo for _, memo in memos], reading)
    except Malformed as problem:
        reading.rejections.append(str(problem))
    for index, memo in memos:
        if memo.lstrip().startswith(b"{") and envelopes.TYPE.encode() in memo:
            try:
                reading.posts.append(_plain_post(observed, index, memo))
            except Malformed as problem:
                reading.rejections.append(str(problem))
    for step in (*observed.steps, *observed.inner_steps):
        if step.program == SYSTEM:
            reading.payments.extend(_payment(step))
        elif step.program not in MEMO_PROGRAMS:
            reading.moves.extend(_escrow_move(step))
    reading.effects = max(map(_effect, observed.steps), key=_EFFECTS.index, default="transfers")
    _allocate(reading, observed.fee_lamports)
    _pair_moves(reading)
    return reading


def _read_frame(observed: Observed, memos: list[bytes], reading: Reading) -> None:
    frame = observed.frame or from_memos(memos)
    if frame is None:
        return
    sender = frame.draft.signer
    if sender not in observed.signers:
        raise Malformed("its sender did not sign the transaction")
    for item, record in enumerate(frame.draft.records):
        if isinstance(record, Chunk):
            reading.chunks.append((sender, record))
        elif isinstance(record, Transfer):
            reading.tags[sender, record.payee] = record.tag
        elif isinstance(record, Parcel):
            if not all(target in observed.keys for target in record.targets):
                raise Malformed("its transaction does not name its recipients")
            reading.posts.append(
                Post(item, sender, record.targets, record.body_hash, parcel=record)
            )


def _plain_post(observed: Observed, index: int, memo: bytes) -> Post:
    envelope = parse_object(memo)
    envelopes.check(envelope)
    sender = Pubkey.from_string(envelope["sender"])
    if sender not in observed.signers:
        raise Malformed("its sender did not sign the transaction")
    targets = [Pubkey.from_string(recipient) for recipient in envelope.get("recipients", [])]
    if (topic := envelopes.text_field(envelope, "topic")) and envelopes.topic_address(
        topic
    ) in observed.keys:
        targets.append(envelopes.topic_address(topic))
    return Post(
        JSON_ITEMS + index,
        sender,
        tuple(dict.fromkeys(targets)),
        sha256(memo).digest(),
        envelope=envelope,
    )


def _effect(step: Step) -> str:
    if step.program == SYSTEM:
        return "transfers" if step.data[:4] == _TRANSFER else "other"
    if step.program in _HARMLESS:
        return "transfers"
    if step.program == LOADER or step.data[:8] in _SPACE_CALLS:
        return "rent"
    return "escrow" if step.data[:8] in _MOVES else "other"


def _payment(step: Step) -> Iterator[Payment]:
    if len(step.data) >= SYSTEM_TRANSFER.size and len(step.accounts) >= 2:
        tag, lamports = SYSTEM_TRANSFER.unpack_from(step.data)
        if (
            tag == TRANSFER_TAG
            and 0 < lamports <= limits.LAMPORTS
            and step.accounts[0] != step.accounts[1]
        ):
            yield Payment(step.accounts[0], step.accounts[1], lamports)


def _escrow_move(step: Step) -> Iterator[EscrowMove]:
    move = _MOVES.get(step.data[:8])
    if move and len(step.data) == 8 + ARGUMENTS[move].size and len(step.accounts) >= 5:
        yield EscrowMove(
            step.program, step.accounts[1], tuple(step.accounts[2:5]), move, step.data[8:]
        )


def _allocate(reading: Reading, fee_lamports: int) -> None:
    """Give each transfer to one message at most, and share the fee out."""
    claimants: defaultdict[tuple[Pubkey, Pubkey], list[int]] = defaultdict(list)
    for position, post in enumerate(reading.posts):
        share, remainder = divmod(fee_lamports, len(reading.posts))
        post.fee_lamports = share + (position < remainder)
        for at, target in enumerate(post.targets):
            if post.parcel is None or post.parcel.lamports[at]:
                claimants[post.sender, target].append(post.item)
    for payment in reading.payments:
        payment.tag = reading.tags.get((payment.payer, payment.payee))
        if waiting := claimants.get((payment.payer, payment.payee)):
            payment.item = waiting.pop(0) if len(waiting) > 1 else waiting[0]


def _pair_moves(reading: Reading) -> None:
    """Give each escrow move to one message at most, or copies of a request would share one deposit."""
    for move in reading.moves:
        unpaired = (
            post for post in reading.posts if post.escrow_address is None and _concerns(move, post)
        )
        if post := next(unpaired, None):
            post.escrow_address = move.address


def _concerns(move: EscrowMove, post: Post) -> bool:
    requester, provider, _ = move.parties
    if move.move is Move.OPEN:
        return (post.sender, post.targets, post.body_hash) == (
            requester,
            (provider,),
            move.arguments[:32],
        )
    if move.move is Move.SETTLE:
        return (post.sender, post.targets, post.body_hash) == (
            provider,
            (requester,),
            move.arguments[8:],
        )
    return post.sender in move.parties
