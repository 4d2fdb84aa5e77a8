"""What a transaction means: its messages, chunks, payments and escrow moves.

Only the chain's own facts count. What a message says about its sender or its money does not.
"""

from collections import defaultdict
from hashlib import sha256

from msgspec import Struct, field
from solders.compute_budget import ID as COMPUTE_BUDGET
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM

from amessage.protocol import coord, limits
from amessage.protocol import envelope as envelopes
from amessage.protocol.canonical import Json, parse_object
from amessage.protocol.escrow import ARGUMENTS, DISCRIMINATORS, Move
from amessage.protocol.layout import SYSTEM_TRANSFER, TRANSFER_TAG, Step
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import Observed, signed_frame
from amessage.protocol.records import JSON_ITEMS, LOADER, MEMO_PROGRAMS, Chunk, Parcel, Transfer

_MOVES = {discriminator: move for move, discriminator in DISCRIMINATORS.items()}
_SPACE_CALLS = frozenset(coord.DISCRIMINATORS.values())
_TRANSFER = TRANSFER_TAG.to_bytes(4, "little")
_HARMLESS = (*MEMO_PROGRAMS, COMPUTE_BUDGET)
_EFFECTS = ("transfers", "escrow", "other", "rent")
"""A transaction counts as the last of these that it has, since a deployment also allocates."""


class Post(Struct):
    """A message whose sender signed its transaction. A packed one is still to be opened."""

    item: int
    """Its record's position in the frame. In the json form, `JSON_ITEMS` plus its instruction's."""
    sender: Pubkey
    targets: tuple[Pubkey, ...]
    body_hash: bytes
    parcel: Parcel | None = None
    envelope: Json | None = None
    fee_lamports: int = 0
    escrow_address: Pubkey | None = None


class Payment(Struct):
    """Lamports that the System program moved from one address to another."""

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
    """The requester, the provider and the arbiter."""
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
    """For each thing in it that looked like a message and was not, the reason."""
    effects: str = "transfers"
    """What can have moved lamports: `transfers` alone, `escrow`, `rent` or `other`."""
    tags: dict[tuple[Pubkey, Pubkey], bytes] = field(default_factory=dict)
    """By payer and payee, the tag of each `Transfer` record."""


def read(observed: Observed) -> Reading:
    """Work out what a transaction did. What is malformed goes to `rejections`, and never raises."""
    reading = Reading(observed.signers[0], observed.fee_lamports)
    try:
        _read_frame(observed, reading)
    except Malformed as problem:
        reading.rejections.append(str(problem))
    for index, step in enumerate(observed.steps):
        if step.program in MEMO_PROGRAMS and _looks_like_envelope(step.data):
            try:
                reading.posts.append(_plain_post(observed, index, step.data))
            except Malformed as problem:
                reading.rejections.append(str(problem))
    for step in (*observed.steps, *observed.inner_steps):
        if step.program == SYSTEM:
            payment = _payment(step)
            if payment:
                reading.payments.append(payment)
        elif step.program not in MEMO_PROGRAMS:
            move = _escrow_move(step)
            if move:
                reading.moves.append(move)
    reading.effects = max(map(_effect, observed.steps), key=_EFFECTS.index, default="transfers")
    _share_fee(reading)
    _pair_payments(reading)
    _pair_moves(reading)
    return reading


def _read_frame(observed: Observed, reading: Reading) -> None:
    """Add the packed messages, the chunks and the payments' tags to a reading."""
    frame = signed_frame(observed)
    if frame is None:
        return
    sender = frame.draft.signer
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


def _looks_like_envelope(memo: bytes) -> bool:
    return memo.lstrip().startswith(b"{") and envelopes.TYPE.encode() in memo


def _plain_post(observed: Observed, index: int, memo: bytes) -> Post:
    """The message in a memo of the json form."""
    envelope = parse_object(memo)
    envelopes.check(envelope)
    sender = Pubkey.from_string(envelope["sender"])
    if sender not in observed.signers:
        raise Malformed("its sender did not sign the transaction")
    targets = [Pubkey.from_string(recipient) for recipient in envelope.get("recipients", [])]
    topic = envelopes.text_field(envelope, "topic")
    if topic:
        topic_address = envelopes.topic_address(topic)
        if topic_address in observed.keys:
            targets.append(topic_address)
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


def _payment(step: Step) -> Payment | None:
    """The payment that an instruction to the System program makes, if it makes one."""
    if len(step.data) < SYSTEM_TRANSFER.size or len(step.accounts) < 2:
        return None
    tag, lamports = SYSTEM_TRANSFER.unpack_from(step.data)
    payer, payee = step.accounts[:2]
    if tag == TRANSFER_TAG and 0 < lamports <= limits.LAMPORTS and payer != payee:
        return Payment(payer, payee, lamports)
    return None


def _escrow_move(step: Step) -> EscrowMove | None:
    move = _MOVES.get(step.data[:8])
    arguments = step.data[8:]
    if move is None or len(arguments) != ARGUMENTS[move].size or len(step.accounts) < 5:
        return None
    _caller, address, *parties = step.accounts[:5]
    return EscrowMove(step.program, address, tuple(parties), move, arguments)


def _share_fee(reading: Reading) -> None:
    """Divide the fee among the messages. The first ones bear the lamports that are left over."""
    for position, post in enumerate(reading.posts):
        share, remainder = divmod(reading.fee_lamports, len(reading.posts))
        post.fee_lamports = share + 1 if position < remainder else share


def _pair_payments(reading: Reading) -> None:
    """Give each payment to one message at most, in order. The last message takes any further."""
    claimants: defaultdict[tuple[Pubkey, Pubkey], list[int]] = defaultdict(list)
    for post in reading.posts:
        for position, target in enumerate(post.targets):
            if post.parcel is None or post.parcel.lamports[position]:
                claimants[post.sender, target].append(post.item)
    for payment in reading.payments:
        payment.tag = reading.tags.get((payment.payer, payment.payee))
        waiting = claimants.get((payment.payer, payment.payee))
        if waiting:
            payment.item = waiting.pop(0) if len(waiting) > 1 else waiting[0]


def _pair_moves(reading: Reading) -> None:
    """Give each escrow move to one message at most, or a request's copies would share a deposit."""
    for move in reading.moves:
        for post in reading.posts:
            if post.escrow_address is None and _concerns(move, post):
                post.escrow_address = move.address
                break


def _concerns(move: EscrowMove, post: Post) -> bool:
    """Whether a message may be the one that goes with a move. Two moves name theirs by its hash."""
    requester, provider, _ = move.parties
    posted = (post.sender, post.targets, post.body_hash)
    if move.move is Move.OPEN:
        request_hash = move.arguments[:32]
        return posted == (requester, (provider,), request_hash)
    if move.move is Move.SETTLE:
        response_hash = move.arguments[8:]
        return posted == (provider, (requester,), response_hash)
    return post.sender in move.parties
