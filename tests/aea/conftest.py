import json
import subprocess
from itertools import count

import pytest

from amessage_indexer.aea import setup
from amessage_indexer.aea.check import examine
from amessage_indexer.aea.folder import Folder
from tests.support import eventually, quiet_daemon


class Repository:
    """A git repository that is an inbox, with a home of its own."""

    def __init__(self, client, path):
        self.client, self.path, self.name, self.address = client, path, path.name, client.address
        self.aea, self._numbers = path / ".aea", count()
        path.mkdir(parents=True)
        self.git("init", "-q")

    def init(self):
        setup.init(self.client.home, self.path, self.name)
        return self

    def git(self, *arguments):
        identity = (
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "core.excludesFile=/dev/null",
        )
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True)

    def write(self, to, kind="question", message=None, place=None, **fields):
        """By hand, in schema 1.0."""
        document = {
            "protocol_version": "1.0",
            "message_type": kind,
            "timestamp": "2027-01-15T10:30:00Z",
            "from": {"agent_id": self.name, "context": str(self.path)},
            "to": {"agent_id": to},
            "message": message or {"subject": "Hello", "body": "Hello there."},
            **fields,
        }
        path = (
            place or self.aea
        ) / f"message-20270115T1030{next(self._numbers):02}Z-from-{self.name}.json"
        path.write_text(json.dumps(document))
        return path

    async def run(self):
        """One run of the daemon. Returns how many files it sent."""
        await (daemon := quiet_daemon(self.client)).once()
        return daemon.tally.sent

    def mail(self):
        """The delivered files, by name."""
        files = {path.name: path.read_bytes() for path in self.aea.glob("message-*.json")}
        return {name: json.loads(data) for name, data in files.items() if b'"transaction"' in data}

    async def receive(self, total):
        async def arrived():
            await self.run()
            return len(self.mail()) >= total

        await eventually(arrived, 20)
        assert len(self.mail()) == total
        return self.mail()

    def report(self):
        return examine(Folder(self.path))

    def script(self, name, *arguments):
        return subprocess.run(
            ["bash", f".aea/scripts/{name}", *arguments],
            cwd=self.path,
            capture_output=True,
            text=True,
        )


@pytest.fixture
def repositories(agents, tmp_path):
    """Inboxes that are each other's contacts."""

    async def make(*names, init=True):
        made = [
            Repository(client, tmp_path / "code" / name)
            for client, name in zip(await agents(*names), names, strict=True)
        ]
        for one in made:
            for other in made:
                if other is not one:
                    one.client.contacts.add(other.name, other.address)
        return [each.init() if init else each for each in made]

    return make
