import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from runner.cases import CONFORMANCE

ROOT = CONFORMANCE.parent
PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", ROOT / "build" / "bin")).resolve()
REFERENCE = shlex.quote(str(PROGRAMS / "pulsepack-adapter"))
MINIMAL = shlex.join([sys.executable, str(CONFORMANCE / "minimal" / "adapter")])
RUNNER = CONFORMANCE / "pulsepack-conformance"

OK = '{"outcome": "ok"}'
UNSUPPORTED = '{"outcome": "rejected", "class": "unsupported"}'
# Three cases whose answer is UNSUPPORTED, and one that has to decode.
UNKNOWN_ENCODINGS = ["--filter", "blocks/blk-1-*"]
GOOD_BLOCK = "blocks/blk-2-one-byte"
MIXED = [*UNKNOWN_ENCODINGS, "--filter", GOOD_BLOCK]

# On a disk, most of the time goes to waiting for each result to be synced.
MEMORY = "/dev/shm"
HAS_ROOM = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 1 << 30
SCRATCH = {"TMPDIR": MEMORY} if HAS_ROOM else {}


def faulty(*words):
    return shlex.join([sys.executable, str(Path(__file__).with_name("faulty_adapter.py")), *map(str, words)])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return ") Z " in Path("/proc", str(pid), "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def without_adapter(*options):
    return subprocess.run([sys.executable, RUNNER, *options], capture_output=True, text=True)


class Run:
    """One run of the runner, with its JSON report."""

    def __init__(self, folder, adapter, *options, python=()):
        report = folder / "report.json"
        report.unlink(missing_ok=True)
        command = [sys.executable, *python, RUNNER, "--adapter", adapter]
        command += ["--json", report, *options]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | SCRATCH)
        self.status, self.text = done.returncode, done.stdout + done.stderr
        self.report = json.loads(report.read_text()) if report.exists() else {"cases": []}
        self.cases = {case["name"]: case for case in self.report["cases"]}

    def with_status(self, status):
        return {name for name, case in self.cases.items() if case["status"] == status}
