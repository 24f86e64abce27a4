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
from runner.files import PIECE, ZEROS, Pieces, first_difference, write_tree

OK = '{"outcome": "ok"}'
UNSUPPORTED = '{"outcome": "rejected", "class": "unsupported"}'
# Three cases whose answer is UNSUPPORTED, and one that has to decode.
UNKNOWN_ENCODINGS = ["--filter", "blocks/blk-1-*"]
GOOD_BLOCK = "blocks/blk-2-one-byte"
MIXED = [*UNKNOWN_ENCODINGS, "--filter", GOOD_BLOCK]


def test_an_adapter_that_accepts_everything_passes_nothing(tmp_path):
    run = Run(tmp_path, faulty("reply", OK), "--filter", "*/???-[12]-[a-h]*", "--judge", REFERENCE)
    assert run.status == 1
    assert len(run.with_status("failed")) == len(run.cases) > 50


def test_an_adapter_that_rejects_everything_passes_only_that_class(tmp_path):
    run = Run(
        tmp_path, faulty("reply", '{"outcome": "rejected", "class": "malformed"}'), "--filter", "blocks/blk-*"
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
        ("out", OK, GOOD_BLOCK, "'out' has 5 bytes and should have 1; the first difference is at offset 0"),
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
    run = Run(tmp_path, REFERENCE, *MIXED, python=["-S"])
    assert (run.status, "NOT RUN: the generated cases" in run.text, len(run.report["not_run"])) == (
        0,
        True,
        1,
    )
    run = Run(tmp_path, REFERENCE, *MIXED, "--random", "1", python=["-S"])
    assert (run.status, "pip install -r" in run.text) == (2, True)


def test_a_failure_has_the_case_the_rule_and_the_version(tmp_path):
    run = Run(tmp_path, faulty("reply", OK), "--filter", "blocks/blk-1-encoding-5")
    assert "case: The encoding is 5, which is not in the table." in run.text
    assert "BLK-1 (spec/blocks.md): A reader MUST refuse an encoding that is not in the table" in run.text
    assert f"suite {run.report['suite_version']}" in run.text


def test_quick_says_what_it_leaves_out(tmp_path):
    run = Run(tmp_path, REFERENCE, "--quick", "--filter", GOOD_BLOCK, "--filter", "chain/large-pack-*")
    assert (list(run.cases), run.report["not_run"]) == ([GOOD_BLOCK], ["2 large cases, because of --quick"])
    assert "not the whole suite" in run.text


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (ZEROS + b"ab", None),
        (
            ZEROS + b"ax",
            f"has {PIECE + 2} bytes and should have {PIECE + 2}; "
            f"the first difference is at offset {PIECE + 1}",
        ),
        (ZEROS, f"has {PIECE} bytes and should have {PIECE + 2}; the first difference is at offset {PIECE}"),
        (
            ZEROS + b"abc",
            f"has {PIECE + 3} bytes and should have {PIECE + 2}; "
            f"the first difference is at offset {PIECE + 2}",
        ),
    ],
    ids=["equal", "changed", "shorter", "longer"],
)
def test_the_first_difference_is_found_across_pieces(tmp_path, found, words):
    write_tree({"file": found}, tmp_path)
    assert first_difference(tmp_path / "file", Pieces([ZEROS, b"ab"])) == words


@pytest.mark.parametrize(
    ("profile", "failures"),
    [
        (
            "held",
            {"pull-there-and-back": "notes.txt", "pull-beside-puller": "busy", "pull-beside-reader": "LOC-3"},
        ),
        (
            "http",
            {
                "ranges-ignored": "got rejected",
                "stale-cache": "and should be",
                "pack-403": "got rejected as missing",
            },
        ),
        ("races", {"next-step": "STO-15", "locked-directory": "STO-7"}),
        ("pruning", {"keep-last-steps": "PRU-13", "glob-0": "PRU-14", "sweep": "PRU-12"}),
        ("mirrors", {"copy-older": "rollback", "copy-leftovers": "MIR-3", "verify-wrong-bytes": "mismatch"}),
    ],
)
def test_the_optional_profiles_catch_a_naive_implementation(tmp_path, profile, failures):
    naive = shlex.join(
        [
            sys.executable,
            str(Path(__file__).with_name("naive_adapter.py")),
            str(PROGRAMS / "pulsepack-adapter"),
        ]
    )
    run = Run(tmp_path, naive, "--profile", profile, *(f"--filter={profile}/{name}" for name in failures))
    for name, words in failures.items():
        assert words in str(run.cases[f"{profile}/{name}"]["problem"]), run.text


def test_mutation_reports_a_fault_that_the_cases_miss():
    def mutate(cases):
        options = ["--faults", "blocks.read_group_byte: require(*", "--filter", cases]
        return subprocess.run(
            [sys.executable, "-m", "mutation", *options], cwd=CONFORMANCE, capture_output=True, text=True
        )

    found, missed = mutate("blocks/blk-11-*"), mutate(GOOD_BLOCK)
    assert (found.returncode, "find 1 of 1 faults" in found.stdout) == (0, True), found.stderr
    assert (missed.returncode, "survives: blocks.read_group_byte" in missed.stdout) == (1, True)


def test_reports_keep_an_adapters_words_as_text(tmp_path):
    run = Run(
        tmp_path, faulty("crash", tmp_path / "marker"), *UNKNOWN_ENCODINGS, "--junit", tmp_path / "junit.xml"
    )
    assert r"last words \x1b[2J\x00" in run.text
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(run.cases)), "1")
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
    inputs = {"ADAPTER": REFERENCE, "PROFILE": "held", "KNOWN": "", "RANDOM": "1", "REPORTS": "my reports"}
    environment = os.environ | {f"PULSEPACK_{name}": value for name, value in inputs.items()}
    environment |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(CONFORMANCE)}
    subprocess.run(["bash", "-e", "-c", script], env=environment, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "my reports" / "report.json").read_text())["passed"]
