"""Runs a real solana-test-validator."""

import json
import os
import shutil
import socket
import subprocess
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
from amessage_localnet.supervisor import supervised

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
    built = cache / "amessage" / f"validator-{RELEASE}" / "bin"
    found = shutil.which(BINARY) or shutil.which(BINARY, path=built)
    return Path(found) if found else None


@contextmanager
def running(
    *, port: int, slot_ms: int, ledger: Path | None, v1: bool, programs: Mapping[Pubkey, Path]
) -> Iterator[LocalNode]:
    """Run a validator for the length of a `with` block, which begins once it is ready.

    Raises `AMessageError` if none is installed, or if it stops or is not ready in time.
    """
    binary = find_validator()
    if binary is None:
        raise AMessageError(
            "no_validator",
            f"There is no {BINARY} on PATH or in aMessage's cache.",
            "Install Solana's command-line tools or run scripts/install-validator, "
            "or use --backend embedded.",
        )
    with TemporaryDirectory(prefix="amessage-validator-") as scratch:
        port, port_options = _choose_ports(port)
        folder = (ledger or Path(scratch)) / "validator"
        command = [str(binary), "--ledger", str(folder), *port_options]
        command += _options(slot_ms, v1, programs)
        output = Path(scratch) / "output"
        with _started(command, output) as process:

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
    # Without these two it reads the user's Solana settings, and gives the genesis funds to the
    # user's own key.
    options += [f"--config={os.devnull}", f"--mint={Pubkey.new_unique()}"]
    if not v1:
        options.append(f"--deactivate-feature={V1_GATE}")
    for address, path in programs.items():
        options += ["--bpf-program", str(address), str(path)]
    return options


def _choose_ports(port: int) -> tuple[int, list[str]]:
    """Find free ports for all that the validator listens on, so that several can run at once."""
    with ExitStack() as stack:
        rpc, _ = map(stack.enter_context, listen(port))
        faucet = stack.enter_context(socket.create_server((HOST, 0)))
        gossip = stack.enter_context(socket.create_server((HOST, 0)))
        port = rpc.getsockname()[1]
        faucet_port = faucet.getsockname()[1]
        gossip_port = gossip.getsockname()[1]
    return port, [
        f"--bind-address={HOST}",
        f"--rpc-port={port}",
        f"--faucet-port={faucet_port}",
        f"--gossip-port={gossip_port}",
    ]


@contextmanager
def _started(command: list[str], output: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command that ends with this block, or with this process however it dies."""
    with (
        output.open("wb") as log,
        subprocess.Popen(
            supervised(command),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        yield process


def _readiness(port: int) -> Iterator[bool]:
    """Say, each time it is asked, whether the validator is ready.

    It is ready once it has been seen to finalize a slot and confirm its tip. Before that, a new
    ledger's programs cannot be called at the default commitment, and a resumed ledger shows an
    old snapshot.
    """
    first_finalized = None
    while True:
        try:
            finalized = _slot(port, "finalized")
            tip = _slot(port, "processed")
            confirmed = _slot(port, "confirmed")
        except (OSError, HTTPException, KeyError):
            yield False
        else:
            if first_finalized is None:
                first_finalized = finalized
            yield finalized > first_finalized and tip - confirmed <= MAX_UNCONFIRMED_SLOTS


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
        f"Check that it is release {RELEASE} or later. "
        "With --ledger DIR, its log is DIR/validator/validator.log.",
    )
