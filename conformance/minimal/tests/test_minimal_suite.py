"""minipack passes every case of the conformance suite, and the reference reads what it writes there."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

CONFORMANCE = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", CONFORMANCE.parent / "build" / "bin")).resolve()


@pytest.mark.parametrize("profile", ["writer", "loco"])
def test_every_case_passes(profile):
    adapter = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
    judge = shlex.quote(str(PROGRAMS / "pulsepack-adapter"))
    command = [
        CONFORMANCE / "pulsepack-conformance",
        "--adapter",
        adapter,
        "--judge",
        judge,
        "--profile",
        profile,
    ]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
