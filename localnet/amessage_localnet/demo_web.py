"""`amessage demo --web`: the explorer on alice's home, with something for each of its views."""

import json
import os
import shlex
import subprocess
import sys
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import IO, NoReturn

from amessage import AMessageError, Client
from amessage_localnet.demo import Demo
from amessage_localnet.supervisor import supervised

ANSWER_SECONDS = 60


@dataclass(frozen=True)
class ChildProcess:
    """A program that the demo keeps running: its standard output, and the file of its errors."""

    output: IO[bytes]
    log: Path

    def failure(self) -> AMessageError:
        """The error to raise when it has stopped, which quotes the last line of its log."""
        last_words = "".join(self.log.read_text(errors="replace").splitlines()[-1:])
        return AMessageError(
            "demo_failed", f"The {self.log.stem} stopped: {last_words}", "Run the demo again."
        )


@dataclass(frozen=True)
class Explorer:
    """The running explorer: its URL, each agent's home, and the indexer that serves it."""

    url: str
    homes: dict[str, str]
    indexer: ChildProcess

    def wait(self) -> NoReturn:
        """Block until interrupted. Raises `AMessageError` if the indexer stops by itself."""
        self.indexer.output.read()
        raise self.indexer.failure()


@contextmanager
def exploring(demo: Demo) -> Iterator[Explorer]:
    """Add a provider and some more deals, and serve the explorer until the block ends."""
    demo.step("More for the explorer to show")
    alice = demo.alice
    bob = demo.bob
    homes = {
        "alice": alice.home.path,
        "bob": bob.home.path,
        "counter": alice.home.path.with_name("counter"),
    }
    with Client(url=demo.url, home=homes["counter"]) as counter:
        address = counter.keys.new("counter").address
    bob.transfer(address, "0.1")
    for client in alice, bob:
        client.contacts.add("counter", address)
    alice.home.watch(add=["counter"])

    settings = {name: demo.settings(name, home) for name, home in homes.items()}
    run_indexer = "amessage", "indexer", "run", "--http", "0", "--json"
    with (
        _child("provider", settings["counter"], "amessage_localnet.demo_provider"),
        _child("indexer", settings["alice"], *run_indexer) as indexer,
    ):
        _trade(demo)
        announcement = indexer.output.readline()
        if not announcement:
            raise indexer.failure()
        as_bob = " ".join(f"{name}={shlex.quote(value)}" for name, value in settings["bob"].items())
        demo.tell(
            "To see mail arrive, run this in another terminal:\n"
            f'{as_bob} amessage send alice "Hi" --pay 0.002'
        )
        url = json.loads(announcement)["url"]
        yield Explorer(url, {name: str(path) for name, path in homes.items()}, indexer)


def _trade(demo: Demo) -> None:
    """Make the deals that the explorer is to show: some answered, and some still open."""
    alice = demo.alice
    bob = demo.bob
    question = bob.send("alice", "Which sensor drifted most this week?", pay="0.003")
    alice.reply(question.id, "Sensor 7, by 0.4 degrees.")
    demo.tell("bob pays alice for an answer.")

    alice.send(
        "bob", "Forecast tomorrow's readings.", action="FORECAST", max_price="0.02", deadline="30m"
    )
    task = "Check these readings for faults, and say which sensors to replace."
    review = alice.send(
        "bob", task, action="REVIEW", max_price="0.01", arbiter="counter", review="1h"
    )
    bob.reply(review.id, "Comparing each sensor with its neighbours.", type="update")
    bob.reply(
        review.id,
        "Replace sensors 7 and 12: both drift when it is cold. The rest are sound.",
        charge="0.0035",
    )
    demo.tell("alice has two deposits in escrow: one waits for an answer, and one for her review.")

    sentence = {"text": "The quick brown fox jumps over the lazy dog."}
    answer = alice.request("counter", "COUNT", sentence, max_price="0.005", timeout=ANSWER_SECONDS)
    demo.tell(
        f"A provider, counter, advertises two services. alice buys one for {answer.charged} SOL."
    )


@contextmanager
def _child(name: str, settings: dict[str, str], *module: str) -> Iterator[ChildProcess]:
    """Run a Python module until the block ends, or until this process dies in any way.

    Its home is thrown away, so it may be killed.
    """
    log = Path(settings["AMESSAGE_HOME"]).with_name(f"{name}.log")
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            supervised([sys.executable, "-m", *module]),
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout is not None
        yield ChildProcess(process.stdout, log)


def open_browser(url: str) -> None:
    """Open a page in the user's browser, if a person is at a terminal that has a display.

    Without a display, `webbrowser` would start a text browser in this terminal.
    """
    has_display = (
        sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    if has_display and sys.stdout.isatty():
        # Some browsers return only when closed.
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
