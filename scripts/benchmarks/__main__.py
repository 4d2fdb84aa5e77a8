"""Time aMessage beside its baselines, on one node in one run."""

import argparse
import asyncio
import os
import platform
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from amessage_localnet.launch import find_validator, running
from benchmarks import catch_up, commands, inbox, large_store, sending, spaces
from benchmarks.stage import Stage

SLOT_MS = 200
SECTIONS = {
    "catch-up": catch_up.measure,
    "round-trip": sending.round_trip,
    "serving": sending.sustained,
    "sending": sending.throughput,
    "inbox": inbox.measure,
    "spaces": spaces.measure,
    "large-store": large_store.measure,
    "commands": commands.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, action="append")
    parser.add_argument("--messages", type=int, default=1000, help="How many to catch up on.")
    parser.add_argument("--stored", type=int, default=100_000, help="How many the large store holds.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=["embedded", "validator"], help="The validator, if one is installed.")
    options = parser.parse_args()
    backend = options.backend or ("validator" if find_validator() else "embedded")
    print(f"{backend}, {SLOT_MS} ms slots; {os.cpu_count()} cores; Python {platform.python_version()}")
    if backend == "validator":
        print("A validator from scripts/install-validator is built at a low optimisation level.")
    with running(backend, slot_ms=SLOT_MS) as node:
        for name in options.only or SECTIONS:
            print(f"\n{name}")
            with TemporaryDirectory() as folder:
                stage = Stage(node.url, Path(folder), random.Random(options.seed), options.messages, options.stored)
                asyncio.run(stage.run(SECTIONS[name]))


main()
