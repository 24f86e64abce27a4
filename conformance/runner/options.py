"""The options of pulsepack-conformance, and the command that runs one case again."""

import argparse
import secrets
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .cases import CONFORMANCE, PROFILES, VERSION, rungs_up_to
from .declaring import Claims
from .features import FEATURES

DEFAULT_JUDGE = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
DEFAULT_TIMEOUT = 60.0
# What --profile takes, and the profiles that each name stands for.
PROFILE_NAMES = (
    {name: [name] for name in PROFILES}
    | {"reader": ["signatures"], "all": list(PROFILES)}
    | {name: ["chain"] for name in FEATURES}
)


@dataclass(frozen=True)
class Options:
    adapter: str | None
    profile: list[str]  # as the user named them
    features: list[str] | None
    filter: list[str]
    quick: bool
    random: int
    seed: int | None
    known_failures: Path | None
    json: Path | None
    junit: Path | None
    jobs: int | None
    timeout: float
    judge: str
    keep: Path | None
    fail_fast: bool
    list_only: bool
    export: Path | None

    @property
    def profiles(self) -> list[str]:
        """With those that they build on."""
        wanted = {rung for name in self.profile for top in PROFILE_NAMES[name] for rung in rungs_up_to(top)}
        return [profile for profile in PROFILES if profile in wanted]

    @property
    def claims(self) -> Claims:
        named = FEATURES if "all" in (self.features or ()) else self.features
        by_option = None if named is None else frozenset(named).intersection(FEATURES)
        return Claims(by_option, frozenset(self.profile).intersection(FEATURES))

    def rerun_command(self, name: str, profile: str, is_known: bool) -> str:
        profiles = ",".join([profile, *sorted(self.claims.by_profile)])
        words = [sys.executable, sys.argv[0], "--adapter", self.adapter or "", "--profile", profiles]
        if self.features is not None:
            words += ["--features", ",".join(self.features) or "none"]
        words += ["--filter", name]
        if "/random-" in name and self.random:
            words += ["--random", str(self.random), "--seed", str(self.seed)]
        if is_known:
            words += ["--known-failures", str(self.known_failures)]
        if self.judge != DEFAULT_JUDGE:
            words += ["--judge", self.judge]
        if self.timeout != DEFAULT_TIMEOUT:
            words += ["--timeout", f"{self.timeout:g}"]
        return shlex.join(words)


def names_among(known: Collection[str], text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"invalid choice: {name!r} (choose from {', '.join(known)})")
    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pulsepack-conformance",
        description="Tests an implementation of pulsepack through its adapter. "
        "Exits with 0 if no case fails, 1 if one does, and 2 if it cannot be tested.",
        epilog="Example: pulsepack-conformance --adapter ./my-adapter --profile reader --features segments",
    )
    add = parser.add_argument
    add("--adapter", metavar="COMMAND", help="the program to test, with its arguments")
    add(
        "--profile",
        metavar="NAMES",
        type=partial(names_among, PROFILE_NAMES),
        action="extend",
        help=f"run these profiles, and those that they build on: {', '.join(PROFILES)}; "
        "or reader, or all (default: writer)",
    )
    add(
        "--features",
        metavar="NAMES",
        type=partial(names_among, [*FEATURES, "none", "all"]),
        action="extend",
        help=f"the named features that the adapter implements: {', '.join(FEATURES)}; or none, or all",
    )
    add("--filter", metavar="GLOB", action="append", default=[], help="run only these cases; may be repeated")
    add("--quick", action="store_true", help="leave out the large cases, and say so")
    add("--random", metavar="N", type=int, default=0, help="add N fresh cases to each profile that has them")
    add("--seed", metavar="S", type=int, help="the seed of those (default: a new one)")
    add(
        "--known-failures", metavar="FILE", type=Path, help="cases that have to fail, one name or glob a line"
    )
    add("--json", metavar="FILE", type=Path, help="write a JSON report")
    add("--junit", metavar="FILE", type=Path, help="write a JUnit report")
    add("--jobs", "-j", metavar="N", type=int, help="run N copies of the adapter (default: the cores, and 1)")
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_TIMEOUT,
        help="for each reply (default: 60)",
    )
    add("--judge", metavar="COMMAND", default=DEFAULT_JUDGE, help="the adapter that reads a writer's output")
    add("--keep", metavar="DIRECTORY", type=Path, help="copy the files of failed cases here")
    add("--fail-fast", action="store_true", help="stop at the first failure")
    add("--version", action="version", version=VERSION)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", dest="list_only", action="store_true", help="print the names of the cases, and run none")
    add("--export", metavar="DIRECTORY", type=Path, help="write the static cases there, and run none")
    return parser


def parse_options() -> Options:
    parser = make_parser()
    given = parser.parse_args()
    if given.adapter is None and not given.list_only and not given.export:
        parser.error("--adapter is required")
    if (given.list_only or given.export) and (given.json or given.junit):
        parser.error("--list and --export run no case, so there is no report for --json or --junit")
    if given.keep and given.keep.exists() and not given.keep.is_dir():
        parser.error(f"--keep needs a directory, and {str(given.keep)!r} is none")
    if given.profile == []:
        parser.error(f"--profile names no profile (choose from {', '.join(PROFILE_NAMES)})")
    if "none" in (given.features or ()) and set(given.features) != {"none"}:
        parser.error("--features has none, and also names a feature")
    if given.random < 0 or not 0 < given.timeout <= 86400:
        parser.error("--random cannot be negative, and --timeout must be above 0 and at most a day")
    if given.jobs is not None and given.jobs < 1:
        parser.error("--jobs must be at least 1")
    if given.seed is not None and not given.random:
        parser.error("--seed needs --random")
    if given.random and given.seed is None:
        given.seed = secrets.randbelow(10**9)
    given.profile = given.profile or ["writer"]
    return Options(**vars(given))
