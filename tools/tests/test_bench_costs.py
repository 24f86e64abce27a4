"""The benchmark of costs covers all that users call, each of its jobs runs, and it counts rightly."""

import contextlib
import dataclasses
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pulsepack
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", ROOT / "build" / "bin")).resolve()

sys.path.insert(0, str(ROOT / "tools" / "benchmark"))
from costs import calls, verbs  # noqa: E402
from costs.gate import Gate  # noqa: E402
from costs.report import summary  # noqa: E402


def public_calls():
    """Those that have a signature in the reference page, which is generated from the package."""
    page = (ROOT / "docs" / "reference" / "python.md").read_text()
    for module, text in re.findall(r"(?ms)^## (\S+)$(.*?)(?=^## |\Z)", page):
        yield from (f"{module}.{name}" for name in re.findall(r"(?m)^###+ (\S+)\n\n```python", text))


def test_each_verb_is_measured_or_excused():
    text = subprocess.check_output([PROGRAMS / "pulsepack", "--help"], text=True).partition("Example:")[0]
    listed = set(re.findall(r"(?m)^  ([a-z][a-z-]+)  ", text))
    assert listed - {job.name.split()[0] for job in verbs.VERBS} == set(verbs.EXCUSED)


def test_each_python_call_is_measured_or_excused():
    public, measured = set(public_calls()), {job.name.split()[0] for job in calls.CALLS}
    excused = {it: {name for name in public if f"{name}.".startswith(f"{it}.")} for it in calls.EXCUSED}
    records = {
        f"{module.__name__}.{name}"
        for module in (pulsepack, pulsepack.loco)
        for name, it in vars(module).items()
        if dataclasses.is_dataclass(it) or hasattr(it, "_fields")
    }
    assert public - measured - records == set().union(*excused.values())
    assert measured <= public and all(calls.EXCUSED.values())
    assert [excuse for excuse, names in excused.items() if not names] == []


def measured(*options):
    if "PULSEPACK_TEST_MINIO" not in os.environ:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("it needs tools/with-servers")
    command = [sys.executable, "-m", "costs", f"--build={PROGRAMS.parent}", "--json", *options]
    printed = subprocess.check_output(command, cwd=ROOT / "tools" / "benchmark")
    return {row["job"]: row for row in map(json.loads, printed.splitlines())}


def test_every_job_runs():
    rows = measured("--axes=files", "--shrink=100")
    assert list(rows) == [job.name for job in verbs.VERBS + calls.CALLS]
    restore, poll = rows["restore"]["large"], rows["pulsepack.Follower.poll"]["large"]["costs"]
    assert restore["plain"]["written"] <= restore["costs"]["written"] < 1.1 * restore["plain"]["written"]
    assert 1 < restore["costs"]["series"] < restore["costs"]["requests"]
    assert (poll["requests"], poll["series"], poll["written"]) == (1, 1, 0)


CLIENT = """
import hashlib, http.client, sys, threading
def ask(number):
    for _ in range(3):
        hashlib.sha256(bytes(number << 20))  # the threads are ready at different times
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        connection.request("GET", "/")
        connection.getresponse().read()
for number in range(5):
    threading.Thread(target=ask, args=[number]).start()
"""


def test_requests_that_can_overlap_make_one_round():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with contextlib.closing(Gate(f"http://127.0.0.1:{server.server_port}")) as gate:
            command = [sys.executable, "-c", CLIENT, gate.url.rpartition(":")[2]]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
                rounds = gate.serve(client.stdout.fileno(), client.pid)
        server.shutdown()
    assert rounds == [["GET /"] * 5] * 3


def test_the_worst_gap_and_growth_come_first():
    def row(job, small, large):
        plain = {"cpu": 0.07, "memory": 0, "written": 0, "requests": 0}
        small, large = ({"costs": plain | {"series": 0, "cpu": it}, "plain": plain} for it in (small, large))
        return {"job": job, "axis": "steps", "plain_job": "hash", "small": small, "large": large}

    text = summary([row("lean", 0.01, 0.1), row("quadratic", 0.05, 4.97), row("slow", 0.997, 9.97)])
    ranked = re.findall(r"(?m)^\| `(\w+)` .* (\d+) \|$", text)
    assert ranked == [("slow", "100"), ("quadratic", "50"), ("quadratic", "99")]


@pytest.mark.parametrize(("axis", "shrink"), [("steps", 3), ("tensors", 4)])
def test_readers_overlap_their_requests(axis, shrink):
    rows = measured(f"--axes={axis}", f"--shrink={shrink}", "stats", "pulsepack.usage", "log", "verify", "ls")
    for job, row in rows.items():
        small, large = row["small"]["costs"], row["large"]["costs"]
        # Eight connections, and some slack for the last requests of each kind.
        assert large["series"] - small["series"] <= (large["requests"] - small["requests"]) / 4 + 2, job
