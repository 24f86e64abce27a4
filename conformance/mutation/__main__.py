"""Plants each fault in turn, and reports those that no case finds.

Exits with 1 if survivors.txt does not explain one of them, or explains one that is found.
"""

import argparse
import re
import sys
from collections import Counter, defaultdict
from concurrent.futures import Executor, ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from runner.cases import is_large, rungs_up_to

from .probes import Fault
from .trials import catalog, finder_of, survey

PROFILES = [*rungs_up_to("writer"), "loco"]
# minipack has no stores on servers, but it does read from the hub.
OF_THE_HUB = ("origin/http-hub-", "origin/races-hub-")


def spelled(fault: Fault) -> str:
    return " -- ".join(fault)


def explanations() -> dict[str, str]:
    """Each pattern with the reason above it. In a pattern, only `*` is special."""
    reasons, reason = {}, ""
    for line in (Path(__file__).parent / "survivors.txt").read_text().splitlines():
        if line.startswith("    "):
            reasons[line.strip()] = reason
        elif line and not line.startswith("#"):
            reason = line
    return reasons


def fits(pattern: str, fault: Fault) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), spelled(fault)))


def hunt(pool: Executor, names: list[str], pattern: str, found: dict[Fault, str]) -> set[Fault]:
    """Adds to `found`, and returns all the faults that those cases pass."""
    surveys = dict(zip(names, pool.map(survey, names, chunksize=max(1, len(names) // 100)), strict=True))
    met = {fault for _, faults, _ in surveys.values() for fault in faults}
    candidates = defaultdict(list)
    for name in sorted(names, key=lambda name: surveys[name][0]):
        for fault in surveys[name][2] - found.keys():
            candidates[fault].append(name)
    faults = sorted(fault for fault in candidates if fits(pattern, fault))
    print(f"{len(names)} cases may find {len(faults)} faults.", file=sys.stderr)
    finders = pool.map(finder_of, faults, (candidates[fault] for fault in faults))
    found |= {fault: name for fault, name in zip(faults, finders, strict=True) if name}
    return {fault for fault in met if fits(pattern, fault)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mutation", description=__doc__)
    parser.add_argument(
        "--faults", default="*", metavar="PATTERN", help="plant only these, such as 'chain.*'"
    )
    parser.add_argument("--filter", default="*", metavar="GLOB", help="run only these cases")
    parser.add_argument(
        "--large", action="store_true", help="add the large cases, which take minutes for each fault"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="the default is the number of cores")
    options = parser.parse_args()
    names = [
        name
        for name in catalog()
        if (catalog()[name].profile in PROFILES or name.startswith(OF_THE_HUB))
        and fnmatchcase(name, options.filter)
    ]
    found: dict[Fault, str] = {}
    with ProcessPoolExecutor(options.jobs) as pool:
        faults = hunt(pool, [name for name in names if not is_large(name)], options.faults, found)
        if options.large:
            faults |= hunt(pool, list(filter(is_large, names)), options.faults, found)
    reasons, used, tally = explanations(), set(), Counter[str]()
    for fault in sorted(faults - found.keys()):
        patterns = [pattern for pattern in reasons if fits(pattern, fault)]
        used.update(patterns)
        tally[reasons[patterns[0]] if patterns else "NOT EXPLAINED"] += 1
        if not patterns:
            print(f"survives: {spelled(fault)}")
    is_whole = (options.faults, options.filter, options.large) == ("*", "*", False)
    stale = sorted(reasons.keys() - used) if is_whole else []
    print(*(f"explains no survivor: {pattern}\n" for pattern in stale), sep="", end="")
    print(*(f"{count:5}  {reason}\n" for reason, count in tally.most_common()), sep="", end="")
    print(f"The cases find {len(found)} of {len(faults)} faults.")
    return int("NOT EXPLAINED" in tally or bool(stale))


if __name__ == "__main__":
    sys.exit(main())
