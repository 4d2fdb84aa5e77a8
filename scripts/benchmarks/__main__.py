"""Time aMessage beside its baselines, on one node in one run."""

import argparse
import asyncio
import os
import platform
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from amessage_localnet.launch import find_validator, running
from benchmarks import (
    catch_up,
    commands,
    hosted,
    inbox,
    large_store,
    paid_calls,
    scaling,
    selling,
    sending,
    spaces,
)
from benchmarks.stage import MISSES, Sizes, Stage

SLOT_MS = 200
SECTIONS = {
    "commands": commands.measure,
    "round-trip": paid_calls.round_trip,
    "serving": paid_calls.sustained,
    "overload": selling.overload,
    "forward": selling.forward,
    "streams": selling.streams,
    "idle": hosted.idle,
    "rpc-calls": hosted.calls,
    "devnet-limits": hosted.limited,
    "catch-up": catch_up.measure,
    "sending": sending.measure,
    "scaling": scaling.measure,
    "spaces": spaces.measure,
    "inbox": inbox.measure,
    "large-store": large_store.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, action="append")
    parser.add_argument(
        "--quick", action="store_true", help="A tenth of the sizes. The targets are for the whole."
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--backend", choices=["embedded", "validator"], help="The validator, if one is installed."
    )
    options = parser.parse_args()
    sizes = Sizes._make(size // 10 for size in Sizes()) if options.quick else Sizes()
    backend = options.backend or ("validator" if find_validator() else "embedded")
    print(
        f"{backend}, {SLOT_MS} ms slots; {os.cpu_count()} cores; Python {platform.python_version()}"
    )
    if backend == "validator":
        print("A validator from scripts/install-validator is built at a low optimisation level.")
    with running(backend, slot_ms=SLOT_MS) as node:
        for name in options.only or SECTIONS:
            print(f"\n{name}", flush=True)
            with TemporaryDirectory() as folder:
                asyncio.run(
                    Stage(node.url, Path(folder), random.Random(options.seed), sizes).run(
                        SECTIONS[name]
                    )
                )
    print("\nMissed:", "; ".join(MISSES) or "nothing")


if __name__ == "__main__":
    main()
