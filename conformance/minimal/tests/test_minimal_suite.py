"""minipack passes every case of the conformance suite."""

import shlex
import subprocess
import sys
from pathlib import Path

CONFORMANCE = Path(__file__).resolve().parents[2]


def test_every_case_passes():
    adapter = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
    command = [sys.executable, CONFORMANCE / "pulsepack-conformance", "--adapter", adapter]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
