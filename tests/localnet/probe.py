"""A bare JSON-RPC client, so that these tests do not rest on aMessage's own."""

import json
import time
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection

import pytest
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV0, MessageV1, TransactionConfig
from solders.system_program import TransferParams, transfer
from solders.transaction import VersionedTransaction

from amessage.chain.releases import PROGRAMS
from amessage_localnet.core.chain import Chain
from amessage_localnet.core.memo import MEMO_V4
from amessage_localnet.rpc.api import dispatcher

SOL = 10**9
CONFIRMED = {"commitment": "confirmed"}
ROOMY = TransactionConfig(0, 1_400_000, 1 << 20)


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


def refusal(function, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        function(*arguments, **options)
    return caught.value


def memo(data, program=MEMO_V4, signers=()):
    return Instruction(program, data, [AccountMeta(key.pubkey(), True, False) for key in signers])


def pay(payer, to, lamports, *mentioned):
    plain = transfer(TransferParams(from_pubkey=payer.pubkey(), to_pubkey=to, lamports=lamports))
    return Instruction(
        plain.program_id,
        plain.data,
        plain.accounts + [AccountMeta(m, False, False) for m in mentioned],
    )


def encoded(value):
    return b64encode(bytes(value)).decode()


class Probe:
    def call(self, method, *params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = json.loads(self.answer(json.dumps(request, default=str).encode()))
        if "error" in reply:
            raise Refusal(reply["error"])
        return reply["result"]

    def slot(self):
        return self.call("getSlot", CONFIRMED)

    def balance(self, address):
        return self.call("getBalance", address, CONFIRMED)["value"]

    def account(self, address, **options):
        return self.call("getAccountInfo", address, CONFIRMED | {"encoding": "base64"} | options)[
            "value"
        ]

    def blockhash(self):
        return Hash.from_string(self.call("getLatestBlockhash", CONFIRMED)["value"]["blockhash"])

    def sign(
        self, payer, instructions, version=0, *, config=ROOMY, signers=(), tables=(), blockhash=None
    ):
        address, recent = payer.pubkey(), blockhash or self.blockhash()
        if version == "legacy":
            message = Message.new_with_blockhash(instructions, address, recent)
        elif version == 0:
            message = MessageV0.try_compile(address, instructions, tables, recent)
        else:
            message = MessageV1.try_compile(address, instructions, recent, config)
        return VersionedTransaction(message, [payer, *signers])

    def simulate(self, transaction, **options):
        options = CONFIRMED | {"encoding": "base64"} | options
        return self.call("simulateTransaction", encoded(transaction), options)["value"]

    def send(self, transaction, **options):
        options = {"encoding": "base64", "preflightCommitment": "confirmed"} | options
        return self.call("sendTransaction", encoded(transaction), options)

    def status(self, signature):
        return self.call("getSignatureStatuses", [signature], {"searchTransactionHistory": True})[
            "value"
        ][0]

    def fetch(self, signature, encoding="json", **options):
        options = CONFIRMED | {"encoding": encoding, "maxSupportedTransactionVersion": 1} | options
        return self.call("getTransaction", signature, options)

    def confirm(self, signature):
        """Wait until a transaction can be read back, and return it."""
        for _ in range(100):
            if found := self.fetch(signature):
                return found
            self.advance()
        pytest.fail(f"{signature} never landed")

    def land(self, transaction, **options):
        return self.confirm(self.send(transaction, **options))

    def history(self, address, **options):
        return self.call("getSignaturesForAddress", address, CONFIRMED | options)

    def funded(self, lamports=10 * SOL):
        key = Keypair()
        self.confirm(self.call("requestAirdrop", key.pubkey(), lamports, CONFIRMED))
        return key


class Direct(Probe):
    """Drives a chain in this process, in virtual time."""

    def __init__(self, seed=b"seed", **options):
        self.now = 1_800_000_000.0
        programs = {program.local_address: program.code for program in PROGRAMS}
        self.chain = Chain(seed=seed, clock=lambda: self.now, programs=programs, **options)
        self.answer = dispatcher(self.chain)

    def advance(self, slots=1):
        for _ in range(slots):
            self.now += 0.2
            block = self.chain.produce_slot()
        return block

    def close(self):
        self.chain.close()


class Remote(Probe):
    def __init__(self, port):
        self.port = port
        self.url, self.websocket_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port + 1}"

    def request(self, method, path="/", body=None, content_type="application/json"):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, {"Content-Type": content_type})
            response = connection.getresponse()
            return response.status, response.read()

    def answer(self, body):
        return self.request("POST", body=body)[1]

    def advance(self, slots=1):
        target = self.slot() + slots
        while self.slot() < target:
            time.sleep(0.005)
