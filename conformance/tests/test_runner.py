"""The runner has to catch each kind of bad adapter."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conformance_support import PROGRAMS, REFERENCE, Run, faulty
from runner.cases import CASES, CONFORMANCE

OK = '{"outcome": "ok"}'
UNSUPPORTED = '{"outcome": "rejected", "class": "unsupported"}'
# Three cases whose answer is UNSUPPORTED, and one that has to decode.
UNKNOWN_ENCODINGS = ["--filter", "blocks/blk-1-*"]
GOOD_BLOCK = "blocks/blk-2-one-byte"
MIXED = [*UNKNOWN_ENCODINGS, "--filter", GOOD_BLOCK]


def test_an_adapter_that_accepts_everything_passes_nothing(tmp_path):
    run = Run(tmp_path, faulty("reply", OK), "--filter", "*/*-[12]-[a-h]*", "--judge", REFERENCE)
    assert run.status == 1
    assert len(run.with_status("failed")) == len(run.cases) > 50


def test_an_adapter_that_rejects_everything_passes_only_that_class(tmp_path):
    run = Run(
        tmp_path, faulty("reply", '{"outcome": "rejected", "class": "malformed"}'), "--profile", "blocks"
    )
    assert run.status == 1
    for name, case in run.cases.items():
        expect = json.loads((CASES / name / "case.json").read_text())["expect"]
        assert (case["status"] == "passed") == (expect[0].get("class") == "malformed")


def test_an_adapter_that_skips_signatures_fails_that_profile(tmp_path):
    run = Run(
        tmp_path, faulty("skip-signatures"), "--filter", "signatures/sig-*", "--filter", "chain/red-2-*"
    )
    assert run.status == 1
    assert {name.split("-")[1] for name in run.with_status("failed")} == {"1", "3", "5", "7"}
    assert all(name.startswith("signatures/") for name in run.with_status("failed"))


@pytest.mark.parametrize(
    ("fault", "outcome"), [("crash", "crash"), ("hang", "time-out"), ("babble", "bad reply")]
)
def test_no_reply_is_no_rejection_and_the_adapter_starts_again(tmp_path, fault, outcome):
    run = Run(tmp_path, faulty(fault, tmp_path / "marker"), *UNKNOWN_ENCODINGS, "--timeout", "3")
    assert run.status == 1
    assert [case["outcome"] for case in run.cases.values()] == [outcome, "rejected", "rejected"]
    assert len(run.with_status("passed")) == 2
    if fault == "hang":
        child = Path("/proc", (tmp_path / "marker").read_text(), "stat")
        assert not child.exists() or ") Z " in child.read_text()


def test_an_adapter_that_exits_at_once_fails_each_case(tmp_path):
    run = Run(tmp_path, "true", *UNKNOWN_ENCODINGS)
    assert [case["outcome"] for case in run.cases.values()] == ["crash"] * 3
    assert len(Run(tmp_path, "true", *UNKNOWN_ENCODINGS, "--fail-fast").cases) == 1


def test_the_outcome_unsupported_is_not_the_class(tmp_path):
    assert Run(tmp_path, faulty("reply", UNSUPPORTED), *UNKNOWN_ENCODINGS).status == 0
    lacking = faulty("reply", '{"outcome": "unsupported", "class": "unsupported"}')
    assert Run(tmp_path, lacking, *UNKNOWN_ENCODINGS).status == 1


@pytest.mark.parametrize(
    ("field", "reply", "cases", "words"),
    [
        ("out", OK, GOOD_BLOCK, "ok, but 'out' is"),
        ("out", UNSUPPORTED, "blocks/blk-1-*", "should be absent"),
        ("base", UNSUPPORTED, "blocks/blk-1-*", "the input 'base' was changed"),
    ],
)
def test_files_are_judged_and_not_only_replies(tmp_path, field, reply, cases, words):
    run = Run(tmp_path, faulty("write", field, reply), "--filter", cases, "--keep", tmp_path / "kept")
    assert run.status == 1
    assert words in run.text
    assert (tmp_path / "kept" / next(iter(run.cases)) / field).read_bytes() == b"wrong"


def test_a_writer_is_judged_by_what_its_output_decodes_to(tmp_path):
    run = Run(
        tmp_path, faulty("wrong-target", PROGRAMS / "pulsepack-adapter"), "--filter", "writer/dlf-*-change"
    )
    assert run.with_status("passed") == {"writer/dlf-12-no-change"}
    assert "reading back" in run.cases["writer/dlf-12-small-change"]["problem"]


def test_the_adapter_sees_neither_the_answer_nor_the_name(tmp_path):
    Run(tmp_path, faulty("spy", tmp_path / "seen"), "--filter", "delta-file/dlf-11-kept-checksum")
    seen = (tmp_path / "seen").read_text()
    assert "base/model.safetensors" in seen
    assert not re.search("case.json|expect|wrong_base|kept|dlf-11|DLF|cases/", seen)


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (f"{GOOD_BLOCK}\n", 0, "1 known to fail"),
        (f"\ufeff{GOOD_BLOCK}  # é\r\n\r\n# More\r\n\tchain/*", 0, "1 known to fail"),
        ("", 1, f"FAIL {GOOD_BLOCK}"),
        (f"{GOOD_BLOCK}\nblocks/blk-1-encoding-5\n", 1, "take it off the list"),
        (f"{GOOD_BLOCK}\nblocks/typo\n", 2, "line 2: no case matches 'blocks/typo'"),
        ("# caf\udce9\n", 2, "save it as UTF-8"),
    ],
)
def test_known_failures_are_strict(tmp_path, content, status, words):
    (tmp_path / "known").write_bytes(content.encode(errors="surrogateescape"))
    run = Run(tmp_path, faulty("reply", UNSUPPORTED), *MIXED, "--known-failures", tmp_path / "known")
    assert (run.status, words in run.text) == (status, True), run.text


def test_a_run_in_which_nothing_passes_is_no_pass(tmp_path):
    (tmp_path / "known").write_text("*")
    assert Run(tmp_path, "true", *MIXED, "--known-failures", tmp_path / "known").status == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--filter", "nothing"], "matches 'nothing'"),
        (["--profile", "blocks", "--filter", "chain/*"], "matches 'chain/*'"),
        (["--profile", "block"], "invalid choice"),
        (["--seed", "1"], "--seed needs --random"),
        (["--adapter", "./absent"], "cannot start the adapter"),
        (["--adapter", ""], "cannot start the adapter"),
        (["--judge", "false"], "check --judge"),
    ],
)
def test_a_run_that_cannot_start_says_why(tmp_path, options, words):
    run = Run(tmp_path, REFERENCE, *options)
    assert (run.status, words in run.text) == (2, True), run.text


def test_stored_cases_need_only_the_standard_library(tmp_path):
    assert Run(tmp_path, REFERENCE, *MIXED, python=["-S"]).status == 0
    run = Run(tmp_path, REFERENCE, *MIXED, "--random", "1", python=["-S"])
    assert (run.status, "pip install -r" in run.text) == (2, True)


def test_reports_keep_an_adapters_words_as_text(tmp_path):
    run = Run(
        tmp_path, faulty("crash", tmp_path / "marker"), *UNKNOWN_ENCODINGS, "--junit", tmp_path / "junit.xml"
    )
    assert r"last words \x1b[2J\x00" in run.text
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "last words" in suite.findtext("testcase/failure")
    assert "status -9" in suite.find("testcase/failure").get("message")


def test_the_rerun_command_repeats_a_random_failure(tmp_path):
    options = ["--random", "2", "--filter", "chain/random-*-1"]
    first, second = (Run(tmp_path, faulty("reply", OK), *options) for _ in range(2))
    assert first.cases.keys() != second.cases.keys()
    (case,) = first.cases.values()
    again = subprocess.run(shlex.split(case["rerun"]), capture_output=True, text=True)
    assert case["problem"] in again.stdout
    assert "0 of 1 cases" in again.stdout


def test_the_actions_last_step_runs_the_suite(tmp_path):
    script = textwrap.dedent((CONFORMANCE / "action.yml").read_text().rpartition("run: |\n")[2])
    python = tmp_path / "pulsepack-venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    inputs = {"ADAPTER": REFERENCE, "PROFILE": "blocks", "KNOWN": "", "RANDOM": "1", "REPORTS": "my reports"}
    environment = os.environ | {f"PULSEPACK_{name}": value for name, value in inputs.items()}
    environment |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(CONFORMANCE)}
    subprocess.run(["bash", "-e", "-c", script], env=environment, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "my reports" / "report.json").read_text())["passed"]
