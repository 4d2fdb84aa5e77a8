"""Keep a small home in today's formats: `python -m tests.formats.record VERSION`. Its keys are from public seeds."""

import json
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from solders.keypair import Keypair

from amessage import Attachment, Client
from amessage.store import backups
from amessage.store.index import Index
from amessage_localnet.launch import running


def converse(alice, bob, carol):
    fixed = alice.send(bob.address, "Where is the lighthouse?", pay="0.001")
    bob.reply(bob.show(fixed.id), "On the headland.")
    report = Attachment("report.bin", random.Random(0).randbytes(5000))
    escrowed = alice.send(
        bob.address, action="COMPUTE", params={"word": "zebra"}, files=[report], max_price="0.01"
    )
    bob.reply(bob.show(escrowed.id), result={"stripes": 26}, charge="0.004")
    bob.refund(bob.show(alice.send(bob.address, "Never mind", max_price="0.02").id).id)
    bob.send(alice.address, "On trust", max_price="0.005", escrow=False)
    alice.send([bob.address, carol.address], "To both", pay="0.002")
    alice.topics.follow("news")
    carol.broadcast("news", "The harbour is open")
    carol.send(bob.address, "Sealed for others")
    alice.transfer(carol.address, "0.1")
    time.sleep(0.5)
    alice.sync(watch=[carol.address])


def main(version):
    with TemporaryDirectory() as folder, running(slot_ms=20) as node:
        clients = [
            Client(url=node.url, home=Path(folder) / name) for name in ("alice", "bob", "carol")
        ]
        for number, client in enumerate(clients):
            client.keys.add(client.home.path.name, Keypair.from_seed(bytes([number]) * 32))
            client.airdrop(1)
        converse(*clients)
        alice = clients[0]
        shown = {
            "format": Index.version,
            "genesis": alice.asynchronous.last_genesis(),
            "lamports": alice.balance().lamports,
            "history": [message.to_json() for message in alice.history()],
        }
        backups.back_up(alice.home, Path(__file__).with_name(f"{version}.zip"))
        Path(__file__).with_name(f"{version}.json").write_text(json.dumps(shown) + "\n")
        for client in clients:
            client.close()


if __name__ == "__main__":
    main(sys.argv[1])
