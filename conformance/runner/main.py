"""The command line of pulsepack-conformance."""

import argparse
import secrets
import shlex
import shutil
import sys
import tempfile
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .adapter import Adapter
from .cases import (
    CASES,
    CONFORMANCE,
    PROFILES,
    Catalog,
    UsageError,
    group_of,
    is_large,
    rungs_up_to,
    stored_cases,
)
from .features import Declaration
from .known_failures import read_known_failures
from .reports import VERSION, Report, printable
from .verdict import Audit, run_case

DEFAULT_JUDGE = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
DEFAULT_TIMEOUT = 60.0
ROOM_FOR_LARGE_CASES = 5 << 30
INSTALL = f"{sys.executable} -m pip install -r {CONFORMANCE / 'requirements.txt'}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pulsepack-conformance",
        description="Tests an implementation of pulsepack through its adapter. "
        "Exits with 0 if it passes, 1 if it fails, and 2 if it cannot be tested.",
        epilog="Example: pulsepack-conformance --adapter 'python3 adapter.py' --profile chain --random 20",
    )
    add = parser.add_argument
    add("--adapter", metavar="COMMAND", help="the program to test, with its arguments")
    add("--profile", choices=PROFILES, help="run this profile and those that it builds on (default: writer)")
    add("--features", metavar="NAMES", help="the named features that the adapter implements")
    add("--filter", metavar="GLOB", action="append", default=[], help="run only these cases; may be repeated")
    add("--quick", action="store_true", help="leave out the large cases, and say so")
    add("--random", metavar="N", type=int, default=0, help="add N fresh cases to each profile that has them")
    add("--seed", metavar="S", type=int, help="the seed of those (default: a new one)")
    add(
        "--known-failures", metavar="FILE", type=Path, help="cases that have to fail, one name or glob a line"
    )
    add("--json", metavar="FILE", type=Path, help="write a JSON report")
    add("--junit", metavar="FILE", type=Path, help="write a JUnit report")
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
    add("--list", action="store_true", help="print the names of the selected cases, and run none")
    add("--version", action="version", version=VERSION)
    parser.set_defaults(profile="writer")
    options = parser.parse_args()
    if options.adapter is None and not options.list:
        parser.error("--adapter is required")
    if options.random < 0 or not 0 < options.timeout <= 86400:
        parser.error("--random cannot be negative, and --timeout must be above 0 and at most a day")
    if options.seed is not None and not options.random:
        parser.error("--seed needs --random")
    if options.random and options.seed is None:
        options.seed = secrets.randbelow(10**9)
    return options


def generated_parts(options: argparse.Namespace, report: Report) -> tuple[Catalog, Audit | None]:
    """The cases that are made at run time, and the inspection of writers. Both need packages."""
    try:
        from audit.writers import audit_writer
        from generator.catalog import generated_cases
        from generator.fresh import fresh_cases
    except ModuleNotFoundError as error:
        lack = f"the Python package {error.name}; run: {INSTALL}"
        if options.random or not any(CASES.glob(f"{options.profile}/*")):
            raise UsageError(f"these cases need {lack}") from error
        report.left_out.append(f"the generated cases and the inspection of writers, which need {lack}")
        return {}, None
    return generated_cases() | fresh_cases(options.random, options.seed), audit_writer


def without_large_cases(names: list[str], quick: bool, report: Report) -> list[str]:
    """Unless they are wanted, and there is room for them."""
    count, scratch = sum(map(is_large, names)), tempfile.gettempdir()
    if not count or (not quick and shutil.disk_usage(scratch).free >= ROOM_FOR_LARGE_CASES):
        return names
    cause = "because of --quick" if quick else f"which need 5 GiB free in {scratch}; set TMPDIR"
    report.left_out.append(f"{count} large cases, {cause}")
    return [name for name in names if not is_large(name)]


def select(catalog: Catalog, profile: str, patterns: list[str]) -> list[str]:
    names = [name for rung in rungs_up_to(profile) for name in catalog if catalog[name].profile == rung]
    if profile not in map(group_of, names):
        raise UsageError(f"there are no cases of the profile {profile} in {CONFORMANCE / 'cases'}")
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(
                f"no case up to the profile {profile} matches {pattern!r}; --list shows the names"
            )
    chosen = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns or ["*"])]
    return sorted(chosen, key=is_large)  # so that most failures show early


def check_judge(judge: Adapter) -> None:
    """A judge that cannot run would otherwise look like a fault of the writer."""
    reply = judge.ask({"operation": "none", "directory": "/"})
    if reply["outcome"] != "unsupported":
        cause = judge.last_log().strip().rpartition("\n")[2] or reply.get("message", reply["outcome"])
        advice = f"run `{INSTALL}`" if judge.command == DEFAULT_JUDGE else "check --judge"
        raise UsageError(
            f"the reader that judges writers does not work ({cause}); {advice}, or use --profile signatures"
        )


def rerun_command(options: argparse.Namespace, name: str) -> str:
    words = [sys.executable, sys.argv[0], "--adapter", options.adapter]
    words += ["--profile", group_of(name), "--filter", name]
    if "/random-" in name:
        words += ["--random", str(options.random), "--seed", str(options.seed)]
    if options.judge != DEFAULT_JUDGE:
        words += ["--judge", options.judge]
    if options.timeout != DEFAULT_TIMEOUT:
        words += ["--timeout", f"{options.timeout:g}"]
    return shlex.join(words)


def run(options: argparse.Namespace) -> bool:
    report = Report(options.adapter, options.seed, partial(rerun_command, options))
    generated, audit = generated_parts(options, report)
    catalog = stored_cases() | generated
    names = without_large_cases(select(catalog, options.profile, options.filter), options.quick, report)
    if options.random and not any("/random-" in name for name in select(catalog, options.profile, [])):
        report.left_out.append(f"random cases, which the profile {options.profile} does not have")
    if options.list:
        sys.stderr.writelines(f"not listed: {what}\n" for what in report.left_out)
        print(*names, sep="\n")
        return True
    known = read_known_failures(options.known_failures, catalog) if options.known_failures else set()
    adapter, judge = Adapter(options.adapter, options.timeout), Adapter(options.judge, DEFAULT_TIMEOUT)
    with closing(adapter), closing(judge):
        if "writer" in map(group_of, names):
            check_judge(judge)
        for name in names:
            listing = catalog[name]
            declared = frozenset((options.features or "").split(","))
            demand = Declaration(declared, options.features is not None).demand(
                listing.features, listing.if_lacking
            )
            if demand is None:
                continue
            verdict = run_case(name, listing.make(), adapter, judge, audit, options.keep, demand)
            verdict.known = name in known
            report.verdicts.append(verdict)
            if verdict.fails_run:
                print(report.failure_text(verdict), flush=True)
                if options.fail_fast:
                    break
    print(report.summary_text())
    for path, form in (options.json, report.as_json), (options.junit, report.as_junit):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(form())
    return report.passed


def main() -> int:
    try:
        return 0 if run(parse_arguments()) else 1
    except (UsageError, OSError) as error:
        print(f"pulsepack-conformance: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
