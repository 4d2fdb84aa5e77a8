"""The promises. Each checker holds what the agents were told or have stored against the ledger, and yields faults."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from tests.simulation.oracle import Oracle, operation_number
from tests.simulation.workload import FAILED, SENT


@dataclass
class Store:
    """What one home shows through the SDK."""

    name: str
    address: str
    topic_address: str
    messages: list
    streamed: list
    escrows: list
    unallocated: list
    outbox: list
    gaps: list
    queued: set
    """The signatures that it counts as pending."""

    def concerns(self, post):
        return post.landed.signer == self.address or self.receives(post)

    def receives(self, post):
        return self.address in post.targets or self.topic_address in post.targets

    def admits_to_lacking(self, post):
        address = self.topic_address if self.topic_address in post.targets else self.address
        slots = [*post.chunk_slots, post.landed.slot]
        in_gap = any(
            gap.address == address and gap.first_slot <= at <= gap.last_slot
            for gap in self.gaps
            for at in slots
        )
        return in_gap or post.landed.signature in self.queued

    @cached_property
    def by_number(self):
        return _grouped(self.messages, lambda message: operation_number(message.envelope))


@dataclass
class Evidence:
    operations: list
    oracle: Oracle
    stores: list

    @cached_property
    def posts(self):
        return _grouped(self.oracle.posts, lambda post: post.number)

    @cached_property
    def escrows(self):
        """By the number of the operation that opened them."""
        numbers = {post.body_hash: post.number for post in self.oracle.posts}
        whole = (
            each
            for each in self.oracle.escrows
            if each.moves[0][1].signature not in self.oracle.torn
        )
        return _grouped(whole, lambda escrow: numbers[escrow.request_hash])

    def landings(self, operation):
        if operation.text:
            return len(self.posts[operation.number])
        if operation.request:
            moves = [
                move for escrow in self.escrows[operation.request.number] for move in escrow.moves
            ]
            return sum(
                (name, landed.signer) == (operation.kind, operation.actor) for name, landed in moves
            )
        return self.oracle.transfers[_transfer(operation)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _transfer(operation):
    [(payee, lamports)] = operation.payments.items()
    return operation.actor, payee, lamports


def each_payment_once(evidence):
    """Nothing landed twice, and every lamport that moved was meant to."""
    for operation in evidence.operations:
        if (count := evidence.landings(operation)) > 1:
            yield f"{operation} landed {count} times"
        for post in evidence.posts[operation.number]:
            if (post.landed.signer, post.payments) != (operation.actor, operation.payments):
                yield f"{operation} paid {post.payments}, not {operation.payments}"
    meant = {
        _transfer(operation) for operation in evidence.operations if operation.kind == "transfer"
    }
    for transfer in sorted(evidence.oracle.transfers.keys() - meant):
        yield f"nobody asked for the transfer {transfer}"
    for signature in evidence.oracle.torn:
        yield f"{signature} ends a message whose chunks had not all landed"


def sent_means_landed(evidence):
    for operation in evidence.operations:
        if operation.reported == SENT and not evidence.landings(operation):
            yield f"{operation} was reported as sent, and is not in the ledger"


def failed_means_unpaid(evidence):
    for operation in evidence.operations:
        if operation.reported == FAILED and evidence.landings(operation):
            yield f"{operation} was reported as failed, and landed"


def outbox_finishes(evidence):
    for store in evidence.stores:
        for entry in store.outbox:
            if entry.state != "failed":
                yield f"{store.name}'s order {entry.id} is still {entry.state}, though it was resumed on a good node"


def gaps_are_reported(evidence):
    for store in evidence.stores:
        for post in filter(store.concerns, evidence.oracle.posts):
            if not store.by_number[post.number] and not store.admits_to_lacking(post):
                yield f"{store.name} lacks operation {post.number} of slot {post.landed.slot}, and reports {store.gaps}"


def nothing_is_missing(evidence):
    for store in evidence.stores:
        if store.gaps or store.queued:
            yield f"after a rescan of all history, {store.name} still reports {store.gaps or store.queued}"
        streamed = {operation_number(message.envelope) for message in store.streamed}
        for post in filter(store.concerns, evidence.oracle.posts):
            if not store.by_number[post.number]:
                yield f"{store.name} lacks operation {post.number}"
            elif store.receives(post) and post.number not in streamed:
                yield f"{store.name}'s stream skipped operation {post.number}"


def each_message_once(evidence):
    """Nothing is stored or streamed twice, and what is stored is what landed and what was written."""
    for store in evidence.stores:
        for where, messages in ("stored", store.messages), ("streamed", store.streamed):
            for number, count in Counter(
                operation_number(message.envelope) for message in messages
            ).items():
                if count > 1:
                    yield f"{store.name} {where} operation {number} {count} times"
        for message in store.messages:
            operation = evidence.operations[operation_number(message.envelope)]
            places = [
                (post.landed.signature, post.landed.slot, post.targets)
                for post in evidence.posts[operation.number]
            ]
            if (message.transactions[-1], message.slot, message.recipients) not in places:
                yield f"{store.name} stored {operation} from a transaction that does not hold it"
            if (message.sender, message.text) != (operation.actor, operation.text):
                yield f"{store.name} stored {operation} with another sender or text"


def credits_match(evidence):
    for store in evidence.stores:
        for post in evidence.oracle.posts:
            for message in store.by_number[post.number]:
                if message.payments != post.payments:
                    yield f"{store.name} credits operation {post.number} with {message.payments}, not {post.payments}"
        for payment in store.unallocated if not store.gaps else ():
            yield f"{store.name} would pay back {payment}, though every payment came with a whole message"


def escrows_are_conserved(evidence):
    """By the balances: the provider got what was agreed, and the requester lost that and no more."""
    for number, escrows in evidence.escrows.items():
        request = evidence.operations[number]
        for escrow in escrows:
            if escrow.deposit_lamports != request.deposit_lamports:
                yield f"{request} deposited {escrow.deposit_lamports}, not {request.deposit_lamports}"
            due = _due(request, escrow)
            gains = [
                escrow.gain(each) for each in (escrow.provider, escrow.requester, escrow.address)
            ]
            if escrow.closed and gains != [due, -due, 0]:
                yield f"{request} owed its provider {due}, but provider, requester and escrow gained {gains}"


def _due(request, escrow):
    name, landed = escrow.moves[-1]
    if name == "resolve":
        return (
            request.award_lamports
            if landed.signer == escrow.arbiter
            else request.price_lamports // 2
        )
    return 0 if name == "refund" else request.price_lamports


def escrows_close(evidence):
    for escrow in evidence.oracle.escrows:
        if not escrow.closed:
            yield f"escrow {escrow.address} is still {escrow.state}, though its requester tried to close it"


def escrow_records_match(evidence):
    for store in evidence.stores:
        stored = {(each.transactions[0], each.address): each for each in store.escrows}
        for escrow in evidence.oracle.escrows:
            if store.address not in (escrow.requester, escrow.provider, escrow.arbiter):
                continue
            signatures, paid = (
                [landed.signature for _, landed in escrow.moves],
                escrow.gain(escrow.provider),
            )
            true = escrow.state, signatures, paid, escrow.deposit_lamports - paid
            found = stored.pop((signatures[0], escrow.address), None)
            shown = found and (
                found.state,
                found.transactions,
                found.charged_lamports,
                found.refunded_lamports,
            )
            if escrow.closed and shown != true:
                yield f"{store.name} shows escrow {escrow.address} as {shown}, not {true}"
        for escrow in stored.values():
            yield f"{store.name} shows escrow {escrow.address}, which was never opened"
