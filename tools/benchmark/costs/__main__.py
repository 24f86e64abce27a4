"""Runs each verb and each Python call on a small simulated run, and on one ten times as large.

The runs grow in steps, tensors, files or bytes. Each job's costs stand beside those of its plain job, which
copies or hashes the same bytes. Files go to TMPDIR, which needs 3 GB.
"""

import argparse
import fnmatch
import json
import os
import sys
import tempfile
from pathlib import Path

from .report import Row, detailed_table, summary
from .shapes import AXES, shape_of


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench-costs", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="GLOB", help="run the jobs whose names match, such as 'verify*'")
    add("--axes", nargs="+", choices=AXES, default=AXES, help="default: all")
    add("--build", type=Path, default=Path(__file__).parents[3] / "build", help="has bin/ and python/")
    add("--shrink", type=float, default=1, help="divide the sizes by this")
    add("--json", action="store_true", help="print a JSON object for each job and axis, one a line")
    add("--report", type=Path, metavar="FILE", help="run nothing, and print the tables of what --json wrote")
    options = parser.parse_args()
    if options.shrink <= 0:
        parser.error("--shrink must be positive")
    return options


def measure(options: argparse.Namespace) -> list[Row]:
    build = options.build.resolve()
    if not (build / "bin" / "pulsepack").exists() or not (build / "python" / "pulsepack").exists():
        sys.exit(f"bench-costs: {build} lacks bin/pulsepack or python/pulsepack")
    if not (server := os.environ.get("PULSEPACK_TEST_MINIO")):
        sys.exit("bench-costs: it needs the MinIO of tools/with-servers")
    # Jobs run in forks of this process, so it must have no other threads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sys.path.insert(0, str(build / "python"))
    from .bench import Bench
    from .calls import CALLS
    from .verbs import VERBS

    globs = options.jobs or ["*"]
    jobs = [job for job in VERBS + CALLS if any(fnmatch.fnmatchcase(job.name, glob) for glob in globs)]
    if not jobs:
        sys.exit(f"bench-costs: no job matches; there are {', '.join(job.name for job in VERBS + CALLS)}")
    rows = []
    for axis in options.axes:
        results = []
        for factor in (1, 10):
            shape = shape_of(axis, factor, options.shrink)
            print(f"bench-costs: {shape}", file=sys.stderr)
            with (
                tempfile.TemporaryDirectory() as folder,
                Bench(Path(folder), shape, build / "bin" / "pulsepack", server) as bench,
            ):
                results.append([bench.measure(job) for job in jobs])
        for job, small, large in zip(jobs, *results, strict=True):
            rows.append(Row(job=job.name, axis=axis, plain_job=job.plain.value, small=small, large=large))
            if options.json:
                print(json.dumps(rows[-1]), flush=True)
    return rows


def main() -> None:
    options = parse()
    if options.report:
        rows = [json.loads(line) for line in options.report.read_text().splitlines()]
    else:
        rows = measure(options)
    failed = [row for row in rows if row["small"]["error"] or row["large"]["error"]]
    if not options.json:
        good = [row for row in rows if row not in failed]
        print(detailed_table(good), summary(good), sep="\n\n")
    for row in failed:
        error = row["small"]["error"] or row["large"]["error"]
        print(f"bench-costs: `{row['job']}` failed along {row['axis']}: {error}", file=sys.stderr)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
