"""Mutates what a stranger can post, and takes it all the way from a node's row to a terminal and an inbox file.

    python -m tests.fuzz.fuzzer [--seed N] [--cases N]

Mutants are signed again wherever a signature would stop them early. A case replays from its seed and number.
"""

import argparse
import json
import random
import resource
import signal
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from solders.message import to_bytes_versioned
from solders.signature import Signature

from amessage import Agent, Refusal
from amessage.chain.releases import ESCROW
from amessage.cli import render
from amessage.protocol import body, envelope, frame, layout, sealing
from amessage.protocol.escrow import ARGUMENTS, DISCRIMINATORS, Move, Terms
from amessage.protocol.limits import Malformed
from amessage.protocol.observing import Observed, from_bytes, from_row
from amessage.protocol.reading import read
from amessage.protocol.records import MEMO_V1, MEMO_V3, Draft, Parcel
from amessage.protocol.text import printable
from amessage.provider.admission import Policy, admit
from amessage.store.index import Index, deals, escrows, queries, threads
from amessage.store.index.ingest import Ingest
from amessage_indexer.aea import letter as letters
from tests.protocol.vectors import BLOCKHASH, GENESIS, PATH, RECIPIENT, SENDER

MEMORY_BYTES = 1024**3
CASE_CPU_SECONDS = 5
CASES = json.loads(PATH.read_bytes())["cases"]
TRANSACTIONS = [each for case in CASES for each in case["transactions"]]
ME, TARGETS = str(RECIPIENT.pubkey()), (RECIPIENT.pubkey(),)
ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\x7f",
    b"\x80",
    b"\xff" * 8,
    b"\0" * 8,
    b'"',
    b"\\u",
    b"[",
    b"; [3] ",
    b"1e999",
    b"\xed\xa0\x80",
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**64,
    1e308,
    "",
    "\0",
    "\x1b[2J",
    "../x",
    "9" * 300,
    [],
    {},
    [[]],
    [None],
    ME,
    [ME, ME],
]
ODD_VALUES += [
    {"name": 1},
    [{"name": "", "base64": "é"}],
    [{"name": "..", "text": ""}],
    {"00": "zz"},
    "response",
    "DISPUTE",
]
ODD_NAMES = [
    "topic",
    "referenceId",
    "messageId",
    "messageType",
    "priority",
    "error",
    "content",
    "result",
    "response",
]
ODD_NAMES += [
    "attachments",
    "parameters",
    "compensation",
    "keys",
    "text",
    "action",
    "recipients",
    "signature",
]
ODD_NAMES += ["quote", "deadline", "amount", "terms"]
ODD_VALUES += ["quote", "dynamic", {"price_lamports": 1, "expires": 2**36, "covers": ""}]
ODD_NAMES += [
    "aea",
    "message",
    "from",
    "to",
    "metadata",
    "routing",
    "body",
    "subject",
    "message_id",
    "severity",
]
ODD_VALUES += [
    {"aea": {"message_type": kind, "message": {"body": {}}, "metadata": {}}}
    for kind in ("issue", "response")
] * 8

AGENT = Agent()
AGENT.service("QUERY")(lambda text: text)
POLICY = Policy(AGENT.services, (), 0)


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        piece = chance.choice(
            [
                chance.randbytes(1),
                bytes([chance.randrange(6)]),
                chance.choice(ODD_BYTES),
                data[other:][:80],
            ]
        )
        data[at : at + chance.choice([0, len(piece), len(piece), len(piece), 40, 9999])] = (
            piece * chance.choice([1, 1, 1, 0, 30])
        )
    return bytes(data)


def reshaped(chance):
    """An envelope that is still JSON, with wrong types in odd places."""
    value = json.loads(
        json.dumps(chance.choice(CASES)["envelope"] | {"messageId": chance.randbytes(6).hex()})
    )
    for _ in range(chance.randint(1, 4)):
        place = value
        while (
            inner := [each for each in place.values() if isinstance(each, dict)]
        ) and chance.random() < 0.6:
            place = chance.choice(inner)
        place[chance.choice([*place, *ODD_NAMES])] = json.loads(
            json.dumps(chance.choice(ODD_VALUES))
        )
    return value


def memos_of(data):
    return [
        b"aM1.%d:%s" % (n, b64encode(data[at : at + 420]))
        for n, at in enumerate(range(0, len(data), 420))
    ]


def as_row(memos):
    """What the reader makes of these memos if their author signed whatever they stand for."""
    listed, signature = b"; ".join(memos).decode(errors="replace"), Signature.default()
    with suppress(Malformed):
        if (decoded := frame.from_memos(memos)) and len(listed) < 4096:
            signature = SENDER.sign_message(to_bytes_versioned(layout.build(decoded, memos)[0]))
    return from_row(str(signature), listed, 5000) or as_fetched(memos, MEMO_V1)


def as_fetched(memos, program):
    steps = [layout.Step(program, (), memo) for memo in memos]
    return Observed([SENDER.pubkey()], [SENDER.pubkey(), *TARGETS], steps, 5000)


def as_parcel(chance, data):
    wraps = b""
    if chance.random() < 0.3:
        wraps, data = sealing.seal(
            data, (SENDER.pubkey(), *TARGETS), chance.randbytes(32), chance.randbytes(32)
        )
    parcel = Parcel(TARGETS, (chance.choice([0, 1]),), wraps, None, data[:2500])
    return as_row(layout.framed(Draft(SENDER.pubkey(), 1, MEMO_V1, 0, (parcel,)), BLOCKHASH)[1])


def fuzz_frame(chance):
    memos = [memo.encode() for memo in chance.choice(TRANSACTIONS)["memos"]]
    return as_row(memos_of(mutated(chance, frame.encode(frame.from_memos(memos)))))


def fuzz_memo_field(chance):
    each = chance.choice(TRANSACTIONS)
    listed = mutated(chance, "; ".join(f"[{len(memo)}] {memo}" for memo in each["memos"]).encode())
    observed = from_row(each["signature"], listed.decode(errors="replace"), 5000)
    if observed:
        assert [step.data.decode() for step in observed.steps if step.program == MEMO_V1] == each[
            "memos"
        ]
    return observed or as_fetched(listed.split(b"; "), MEMO_V1)


def fuzz_transaction(chance):
    each = chance.choice(TRANSACTIONS)
    with suppress(Malformed):
        return from_bytes(each["signature"], mutated(chance, b64decode(each["base64"])), 5000)


def fuzz_body(chance):
    if chance.random() < 0.5:
        return as_parcel(chance, mutated(chance, bytes.fromhex(chance.choice(CASES)["body"])))
    filler = chance.choice([b"[", b"[],", b"1e1,", b'{"a":', b" ", b"9"]) * chance.choice(
        [70, 1000, 500_000]
    )
    deflate = zlib.compressobj(wbits=-15)
    text = b'{"type":"aMessage","a":[' + filler + b"0]}"
    return as_parcel(
        chance, bytes([body.DEFLATE]) + bytes(64) + deflate.compress(text) + deflate.flush()
    )


def fuzz_packed_envelope(chance):
    value = {"recipients": [ME], **reshaped(chance), "sender": str(SENDER.pubkey())}
    return as_parcel(chance, body.pack(envelope.sign(value, SENDER, GENESIS), TARGETS))


def fuzz_json_envelope(chance):
    text = json.dumps(reshaped(chance)).encode()
    return as_fetched([mutated(chance, text) if chance.random() < 0.3 else text], MEMO_V3)


def fuzz_escrow_move(chance):
    """Any program may take instructions in the escrow's shape, and succeed."""
    opening = from_row(TRANSACTIONS[-1]["signature"], "; ".join(TRANSACTIONS[-1]["memos"]), 5000)
    step, move = opening.steps[-1], chance.choice(list(Move))
    arguments = (mutated(chance, step.data[8:]) + chance.choice(ODD_BYTES) * 64)[
        : ARGUMENTS[move].size
    ]
    accounts = list(step.accounts)
    if move is Move.OPEN:
        accounts[1] = Terms(*accounts[2:5], *ARGUMENTS[move].unpack(arguments)).address(
            step.program
        )
    steps = [step, step._replace(accounts=accounts, data=DISCRIMINATORS[move] + arguments)]
    return opening._replace(steps=[*opening.steps[:-1], *chance.sample(steps, 2)])


TARGET_FUNCTIONS = [value for name, value in globals().items() if name.startswith("fuzz_")]


def display(index, after):
    """Everything that a command or the daemon does with stored mail."""
    messages = queries.select(index, queries.Selection([ME, str(SENDER.pubkey())], after=after))
    for message in messages:
        json.dumps(message.to_json())
        printable(render.message(message, {}) + render.messages([message], {})).encode()
        letter = letters.Letter(message, "peer", "me")
        assert json.loads(letters.render(letter, letter, Path("peer")))["content"][
            "subject"
        ].isprintable()
        threads.with_hires(index, ME, message)
        if message.sale_by(ME):
            with suppress(Refusal):
                admit(POLICY, message, None)
    json.dumps(
        [deal.to_json() for deal in deals.select(index, queries.Selection([ME], after=after))]
    )
    render.escrows(escrows.of_party(index, ME, False, 3), {})
    return len(messages)


def run(seed, cases):
    tally = Counter()
    with TemporaryDirectory() as folder, closing(Index(Path(folder), str(GENESIS))) as index:
        ingest = Ingest(index, GENESIS)
        ingest.use_keys([RECIPIENT])
        escrows.save_verdict(index, str(ESCROW.local_address), 0)
        for number in range(cases):
            chance = random.Random(f"{seed}:{number}")
            target, seen = chance.choice(TARGET_FUNCTIONS), index.last_seq()
            signal.setitimer(signal.ITIMER_PROF, CASE_CPU_SECONDS)  # Its signal ends the process.
            try:
                if observed := target(chance):
                    with index.writing():
                        ingest.apply(
                            index.add_sent("", str(number), 1 + number), read(observed), "row"
                        )
                        ingest.finish_batch()
                    tally[target.__name__] += display(index, seen)
            except BaseException as error:
                error.add_note(f"{target.__name__}: seed {seed}, case {number}")
                raise
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=3000)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    print(json.dumps(run(options.seed, options.cases)))
