"""A client that writes down what a node says."""

import asyncio
import json
from contextlib import contextmanager
from hashlib import sha256

import aiohttp
from base58 import b58encode
from solders.keypair import Keypair

from tests.localnet.probe import Probe, Remote, encoded


class Witness(Remote):
    """Keeps every reply in `transcript`, except those to waiting and to fetching a blockhash, whose number varies.

    What a case signs differs from node to node, since the blockhash does. The transcript calls each such thing by a
    name, so a reply must still give the right signature and the right bytes.
    """

    def __init__(self, port, seed):
        super().__init__(port)
        self.unrecorded = Remote(port)
        self.slot, self.blockhash = self.unrecorded.slot, self.unrecorded.blockhash
        self._seed = seed
        self._replies = []
        self._names = {}
        self._signed = 0

    @property
    def transcript(self):
        text = json.dumps(self._replies)
        for value in sorted(self._names, key=len, reverse=True):
            text = text.replace(value, self._names[value])
        return json.loads(text)

    def note(self, label, value):
        self._replies.append({label: value})
        return value

    def name(self, value, name):
        """Call something that is this node's own by a name that holds on both."""
        self._names[str(value)] = f"<{name}>"
        return value

    def key(self, name):
        """A key that is new in this case, and the same on both nodes."""
        return Keypair.from_seed(sha256(self._seed + name.encode()).digest())

    def answer(self, body):
        reply = super().answer(body)
        self.note(json.loads(body)["method"], json.loads(reply))
        return reply

    def sign(self, *arguments, **options):
        transaction = super().sign(*arguments, **options)
        self._signed += 1
        self.name(transaction.message.recent_blockhash, "blockhash")
        self.name(encoded(transaction), f"transaction {self._signed} in base64")
        if len(wire := bytes(transaction)) < 500:  # Base58 takes quadratic time.
            self.name(b58encode(wire).decode(), f"transaction {self._signed} in base58")
        for index, signature in enumerate(transaction.signatures):
            self.name(signature, f"signature {self._signed}.{index}")
        return transaction

    def confirm(self, signature):
        self.unrecorded.confirm(signature)
        return self.fetch(signature)

    @contextmanager
    def websocket(self):
        async def connect():
            http = aiohttp.ClientSession()
            return http, await http.ws_connect(self.websocket_url)

        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            http, connection = runner.run(connect())
            try:
                yield Websocket(self, connection, runner.run)
            finally:
                runner.run(http.close())


class Websocket(Probe):
    """Nodes interleave subscriptions as they like, so each one's notifications are read apart."""

    def __init__(self, witness, connection, run):
        self._witness, self._connection, self._run = witness, connection, run
        self._unread = []

    def answer(self, body):
        self._run(self._connection.send_str(body.decode()))
        reply = self._next(lambda frame: "id" in frame)
        return json.dumps(self._witness.note(json.loads(body)["method"], reply))

    def notification(self, subscription):
        frame = self._next(lambda frame: frame["params"]["subscription"] == subscription)
        return self._witness.note(frame["method"], frame)["params"]["result"]

    def unread(self, subscription):
        return [frame for frame in self._unread if frame["params"]["subscription"] == subscription]

    def _next(self, is_wanted):
        while not (frame := next(filter(is_wanted, self._unread), None)):
            self._unread.append(self._run(self._connection.receive_json(timeout=30)))
        self._unread.remove(frame)
        return frame
