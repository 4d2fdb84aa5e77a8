"""Runs a real solana-test-validator."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from solders.pubkey import Pubkey

from amessage.errors import AMessageError
from amessage_localnet.core.genesis import AIRDROP_CAP_SOL, FAUCET_SOL, V1_GATE
from amessage_localnet.node import HOST, LocalNode, listen

BINARY = "solana-test-validator"
RELEASE = "4.2.2"
TICK_MS = 6.25
MIN_TICKS_PER_SLOT = 4
LEDGER_SHREDS = 50_000_000  # The default prunes history within minutes.
MAX_UNCONFIRMED_SLOTS = 2
START_SECONDS = 120
POLL_SECONDS = 0.1


def find_validator() -> Path | None:
    """The validator on PATH, or else the one that scripts/install-validator built."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    found = shutil.which(BINARY) or shutil.which(
        BINARY, path=cache / "amessage" / f"validator-{RELEASE}" / "bin"
    )
    return Path(found) if found else None


@contextmanager
def running(
    *, port: int, slot_ms: int, ledger: Path | None, v1: bool, programs: Mapping[Pubkey, Path]
) -> Iterator[LocalNode]:
    binary = find_validator()
    if binary is None:
        raise AMessageError(
            "no_validator",
            f"There is no {BINARY} on PATH or in aMessage's cache.",
            "Install Solana's command-line tools or run scripts/install-validator, or use --backend embedded.",
        )
    with TemporaryDirectory(prefix="amessage-validator-") as scratch:
        port, port_options = _choose_ports(port)
        command = [
            str(binary),
            "--ledger",
            str((ledger or Path(scratch)) / "validator"),
            *port_options,
        ]
        command += _options(slot_ms, v1, programs)
        output = Path(scratch) / "output"
        with _supervised(command, output) as process:

            def wait() -> NoReturn:
                process.wait()
                last_line = output.read_text(errors="replace").strip().rpartition("\n")[2]
                raise _failure(f"stopped with status {process.returncode}: {last_line}")

            deadline = time.monotonic() + START_SECONDS
            ready = _readiness(port)
            while not next(ready):
                if process.poll() is not None:
                    wait()
                if time.monotonic() > deadline:
                    raise _failure(f"was not ready after {START_SECONDS} seconds")
                time.sleep(POLL_SECONDS)
            yield LocalNode(port, wait)


def _options(slot_ms: int, v1: bool, programs: Mapping[Pubkey, Path]) -> list[str]:
    ticks = max(round(slot_ms / TICK_MS), MIN_TICKS_PER_SLOT)
    options = ["--quiet", f"--ticks-per-slot={ticks}", f"--limit-ledger-size={LEDGER_SHREDS}"]
    options += [f"--faucet-sol={FAUCET_SOL}", f"--faucet-per-request-sol-cap={AIRDROP_CAP_SOL}"]
    # Without these two it reads the user's Solana settings, and gives the genesis funds to the user's own key.
    options += [f"--config={os.devnull}", f"--mint={Pubkey.new_unique()}"]
    if not v1:
        options.append(f"--deactivate-feature={V1_GATE}")
    for address, path in programs.items():
        options += ["--bpf-program", str(address), str(path)]
    return options


def _choose_ports(port: int) -> tuple[int, list[str]]:
    """Find free ports for everything the validator listens on, so that several can run side by side."""
    with ExitStack() as stack:
        rpc, _ = map(stack.enter_context, listen(port))
        faucet, gossip = (
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(2)
        )
        port = rpc.getsockname()[1]
    return port, [
        f"--bind-address={HOST}",
        f"--rpc-port={port}",
        f"--faucet-port={faucet}",
        f"--gossip-port={gossip}",
    ]


@contextmanager
def _supervised(command: list[str], output: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command that ends with this block, or with this process however it dies."""
    supervisor = [sys.executable, "-I", str(Path(__file__).with_name("supervisor.py")), *command]
    with (
        output.open("wb") as log,
        subprocess.Popen(
            supervisor, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        yield process


def _readiness(port: int) -> Iterator[bool]:
    """Say, each time it is asked, whether the validator has been seen to finalize a slot and confirm its tip.

    Before that, a new ledger's programs cannot be called at the default commitment, and a resumed ledger
    shows an old snapshot.
    """
    first = None
    while True:
        try:
            finalized, tip, confirmed = (
                _slot(port, level) for level in ("finalized", "processed", "confirmed")
            )
        except (OSError, HTTPException, KeyError):
            yield False
        else:
            first = finalized if first is None else first
            yield finalized > first and tip - confirmed <= MAX_UNCONFIRMED_SLOTS


def _slot(port: int, commitment: str) -> int:
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "getSlot",
        "params": [{"commitment": commitment}],
    }
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("POST", "/", json.dumps(request), {"Content-Type": "application/json"})
        return int(json.load(connection.getresponse())["result"])


def _failure(what: str) -> AMessageError:
    return AMessageError(
        "validator_failed",
        f"{BINARY} {what.rstrip('.: ')}.",
        f"Check that it is release {RELEASE} or later. With --ledger DIR, its log is DIR/validator/validator.log.",
    )
