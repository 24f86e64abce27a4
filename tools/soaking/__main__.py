"""Runs seeds in parallel, and prints the events of each one that breaks a rule."""

import argparse
import multiprocessing
import os
import sys
from collections import Counter

from .life import run_seed


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--events", type=int, default=60, help="in each seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--brief", action="store_true", help="leave out the events")
    options = parser.parse_args()
    seeds = [(seed, options.events) for seed in range(options.first, options.first + options.seeds)]
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        broken = [it for it in pool.starmap(run_seed, seeds, chunksize=1) if it]
    for seed, _, story in broken:
        print(f"==== seed {seed}: {story.splitlines()[-1] if options.brief else story}")
    for rule, count in Counter(rule for _, rule, _ in broken).most_common():
        print(f"{count:5} broke: {rule}")
    print(f"{options.seeds - len(broken)} of {options.seeds} seeds passed.")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
