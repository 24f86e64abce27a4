"""Several jobs give the verdicts of one, and leave nothing behind."""

import io
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from conformance_support import (
    OK,
    REFERENCE,
    RUNNER,
    UNKNOWN_ENCODINGS,
    UNSUPPORTED,
    Run,
    faulty,
    has_ended,
    wait_until,
)
from runner import machine
from runner.cases import CONFORMANCE, Listing
from runner.jobs import Schedule
from runner.progress import Progress

GIB = 1 << 30


def after(setup):
    """Python's options that run `setup` before the runner."""
    lines = ["import multiprocessing, runpy, sys", f"sys.path.insert(0, {str(CONFORMANCE)!r})", setup]
    return ["-c", "; ".join([*lines, "del sys.argv[0]", "runpy.run_path(sys.argv[0], run_name='__main__')"])]


def findings(run):
    failures = [line for line in run.text.splitlines() if line.startswith("FAIL")]
    return failures, [(name, case["status"], case["problem"]) for name, case in run.cases.items()]


@pytest.mark.parametrize("more", [[], ["--fail-fast"]])
def test_the_order_does_not_depend_on_the_jobs(tmp_path, more):
    adapter, options = faulty("reply", UNSUPPORTED), ["--filter", "blocks/blk-1*", *more]
    one, three = (Run(tmp_path, adapter, *options, "--jobs", jobs) for jobs in "13")
    assert findings(one) == findings(three)
    assert one.with_status("failed") and one.with_status("passed")
    assert ("because of --fail-fast" in three.text) == bool(more)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_start_either_way(tmp_path, method):
    options = ["--jobs", "2", "--random", "1", "--filter", "*/random-*", "--seed", "1"]
    run = Run(tmp_path, REFERENCE, *options, python=after(f"multiprocessing.set_start_method({method!r})"))
    assert (run.status, len(run.with_status("passed")) >= 5) == (0, True), run.text


@pytest.mark.parametrize(
    ("described", "mishap", "options", "status"),
    [
        ('{"outcome": "unsupported"}', "error", [], 0),
        ('{"outcome": "unsupported"}', "error", ["--jobs", "2"], 1),
        (OK, "error", [], 1),
        (OK, "hang", ["--jobs", "2", "--timeout", "3"], 0),
    ],
    ids=["older adapter", "asked for jobs", "newer adapter", "time-out"],
)
def test_a_failure_that_other_jobs_cause_is_tried_alone(tmp_path, described, mishap, options, status):
    two_cores = after("import runner.machine; runner.machine.default_jobs = lambda: 2")
    adapter = faulty("solitary", tmp_path, described, mishap)
    run = Run(tmp_path, adapter, *UNKNOWN_ENCODINGS, *options, python=two_cores)
    assert (run.status, len(run.cases)) == (status, 3), run.text
    assert ("is right alone" in run.text) == (status == 0)


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("group", signal.SIGINT, 130),
        ("group", signal.SIGTERM, 143),
        ("runner", signal.SIGTERM, 143),
        ("worker", signal.SIGKILL, 2),
    ],
)
def test_a_stopped_run_leaves_no_process_and_no_file(tmp_path, victim, number, status):
    log, scratch = tmp_path / "pids", tmp_path / "scratch"
    log.touch()
    scratch.mkdir()
    # A shell starts a job in the background with SIGINT ignored.
    python = after("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
    command = [sys.executable, *python, RUNNER, "--adapter", faulty("stall", log), "--jobs", "2"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*command, *UNKNOWN_ENCODINGS], env=environment, stderr=subprocess.PIPE, start_new_session=True
    ) as runner:
        wait_until(lambda: log.read_text().count("\n") == 2)
        pids = log.read_text().split()
        assert any(scratch.iterdir())
        os.kill({"group": -runner.pid, "runner": runner.pid, "worker": int(pids[0])}[victim], number)
        errors = runner.communicate(timeout=120)[1].decode()
    assert (runner.returncode, list(scratch.iterdir()), "Traceback" in errors) == (status, [], False)
    assert ("the worker that ran blocks/blk-1-" in errors) == (victim == "worker")
    wait_until(lambda: all(map(has_ended, pids)))


@pytest.mark.parametrize(
    ("large_at_once", "started"),
    [
        (1, ["a/x", "a/large-long", "a/y", None, None]),
        (2, ["a/x", "a/large-long", "a/large-short", "a/y", None]),
    ],
)
def test_long_cases_start_first_as_far_as_there_is_room(large_at_once, started):
    seconds = {"a/x": 0, "a/y": 0, "a/large-short": 0, "a/large-long": 9}
    catalog = {name: Listing(None, "a", seconds=seconds[name]) for name in seconds}
    schedule, running = Schedule(list(catalog), catalog, large_at_once), []
    for _ in started:
        running.append(schedule.next_beside(list(filter(None, running))))
    assert running == started


@pytest.mark.parametrize(
    ("disk", "memory", "count"), [(4, 99, 0), (9, 99, 1), (16, 99, 3), (99, 14, 2), (99, 2, 1)]
)
def test_disk_and_memory_limit_the_large_cases(monkeypatch, disk, memory, count):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk * GIB))
    monkeypatch.setattr(machine, "free_memory", lambda: memory * GIB)
    assert machine.large_cases_at_once(4) == count


def test_cases_without_room_are_named(tmp_path):
    no_room = after("import runner.machine; runner.machine.DISK_FOR_A_LARGE_CASE = 1 << 70")
    run = Run(tmp_path, REFERENCE, *UNKNOWN_ENCODINGS, "--filter", "chain/large-pack-*", python=no_room)
    assert (run.status, len(run.cases), "NOT RUN: 2 large cases, for lack of" in run.text) == (0, 3, True)


def test_a_containers_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert (machine.usable_cores(), machine.free_memory() > 4096) == (len(os.sched_getaffinity(0)), True)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("4096\n")
    assert (machine.usable_cores(), machine.free_memory()) == (1, 4096)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_names_the_case_that_takes_long(monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    stream, clock = io.StringIO(), iter(range(100))
    stream.isatty = lambda: is_terminal
    progress = Progress(5, stream, lambda: next(clock))
    for _ in range(25):
        progress.show(["chain/large-x"])
    progress.close()
    lines = {second: f"[{second} s] 0 of 5 cases; at chain/large-x" for second in range(1, 26)}
    redrawn = "".join(f"\r{line}\x1b[K" for line in [*lines.values(), ""])
    assert stream.getvalue() == (redrawn if is_terminal else f"{lines[10]}\n{lines[20]}\n")
