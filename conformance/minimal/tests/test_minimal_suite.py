"""minipack passes the suite, but for its large cases, with the reference reading what it writes."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

CONFORMANCE = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", CONFORMANCE.parent / "build" / "bin")).resolve()
MINIMAL = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
REFERENCE = shlex.quote(str(PROGRAMS / "pulsepack-adapter"))


def run_suite(*options):
    command = [sys.executable, CONFORMANCE / "pulsepack-conformance", "--quick", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("profile", ["writer", "loco"])
def test_every_case_passes(profile):
    run_suite("--adapter", MINIMAL, "--judge", REFERENCE, "--profile", profile)


def test_it_reads_from_the_hub():
    filters = [f"--filter=origin/{profile}-hub-*" for profile in ("http", "races")]
    run_suite("--adapter", MINIMAL, "--profile", "http,races", *filters)


def test_it_reads_the_references_bundles():
    run_suite("--adapter", REFERENCE, "--judge", MINIMAL, "--profile", "loco", "--filter", "loco/loco-3-*")
