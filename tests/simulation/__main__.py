"""Run many seeds, or replay one with its story. Each seed plays mail among honest agents, and a hostile market."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulation import run as mail
from tests.simulation.market import run as market

SCENARIOS = {"mail": mail.simulate, "market": market.simulate}


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument(
        "--seeds", type=int, default=20, metavar="N", help="how many to run (20). 1 tells its story"
    )
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (0)")
    parser.add_argument(
        "--operations", type=int, default=20, metavar="N", help="for each scenario, at least (20)"
    )
    parser.add_argument("--only", choices=SCENARIOS, help="play one scenario")
    options = parser.parse_args()
    tally, failed = Counter(), set()
    for seed in range(options.first, options.first + options.seeds):
        for name in [options.only] if options.only else SCENARIOS:
            if problems := play(name, seed, options, tally):
                failed.add(seed)
                replay = f"scripts/simulate --seeds 1 --first {seed} --operations {options.operations} --only {name}"
                print(*problems, f"FAILED. Replay it: {replay}", sep="\n", flush=True)
    print(*(f"{count:9,} {name}" for name, count in sorted(tally.items())), sep="\n")
    print(f"{options.seeds - len(failed)} of {options.seeds} seeds passed.")
    return 1 if failed else 0


def play(name, seed, options, tally):
    """Returns what went wrong."""
    try:
        outcome = SCENARIOS[name](
            seed, options.operations, print if options.seeds == 1 else lambda line: None
        )
    except Exception:
        return [traceback.format_exc()]
    tally += outcome.tally
    print(f"seed {seed}, {name}: ledger {outcome.digest}", flush=True)
    return [f"{checker}: {words}" for checker, words in outcome.violations]


sys.exit(main())
