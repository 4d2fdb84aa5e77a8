"""Run many seeds, or replay one with its story."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulation.run import simulate


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, metavar="N", help="how many to run (20). 1 tells its story")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (0)")
    parser.add_argument("--operations", type=int, default=20, metavar="N", help="for each seed, at least (20)")
    options = parser.parse_args()
    tally, failures = Counter(), 0
    for seed in range(options.first, options.first + options.seeds):
        try:
            outcome = simulate(seed, options.operations, print if options.seeds == 1 else lambda line: None)
        except Exception:
            problems = [traceback.format_exc()]
        else:
            tally += outcome.tally
            problems = [f"{checker}: {words}" for checker, words in outcome.violations]
            print(f"seed {seed}: ledger {outcome.digest}", flush=True)
        if problems:
            failures += 1
            replay = f"scripts/simulate --seeds 1 --first {seed} --operations {options.operations}"
            print(*problems, f"FAILED. Replay it: {replay}", sep="\n", flush=True)
    print(*(f"{count:9,} {name}" for name, count in sorted(tally.items())), sep="\n")
    print(f"{options.seeds - failures} of {options.seeds} seeds passed.")
    return 1 if failures else 0


sys.exit(main())
