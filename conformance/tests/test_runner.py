"""The runner has to catch each kind of bad adapter."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conformance_support import (
    GOOD_BLOCK,
    OK,
    PROGRAMS,
    REFERENCE,
    UNKNOWN_ENCODINGS,
    UNSUPPORTED,
    Run,
    faulty,
    has_ended,
    wait_until,
)
from runner.cases import CASES, CONFORMANCE
from runner.files import PIECE, ZEROS, Pieces, first_difference, write_tree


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
    run = Run(
        tmp_path, faulty(fault, tmp_path / "marker"), *UNKNOWN_ENCODINGS, "--timeout", "3", "--jobs", "1"
    )
    assert run.status == 1
    assert [case["outcome"] for case in run.cases.values()] == [outcome, "rejected", "rejected"]
    assert len(run.with_status("passed")) == 2
    if fault == "hang":
        wait_until(lambda: has_ended((tmp_path / "marker").read_text()))


def test_an_adapter_that_exits_at_once_fails_each_case(tmp_path):
    run = Run(tmp_path, "true", *UNKNOWN_ENCODINGS)
    assert [case["outcome"] for case in run.cases.values()] == ["crash"] * 3
    assert len(Run(tmp_path, "true", *UNKNOWN_ENCODINGS, "--fail-fast").cases) == 1


def test_the_outcome_unsupported_is_not_the_class(tmp_path):
    assert Run(tmp_path, faulty("reply", UNSUPPORTED), *UNKNOWN_ENCODINGS).status == 0
    lacking = faulty("reply", '{"outcome": "unsupported", "class": "unsupported"}')
    run = Run(tmp_path, lacking, *UNKNOWN_ENCODINGS)
    assert run.status == 1
    assert (
        'expected rejected as unsupported, got the outcome "unsupported", which is no rejection' in run.text
    )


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
    ("found", "words"),
    [
        (ZEROS + b"ab", None),
        (
            ZEROS + b"ax",
            f"has the right size, {PIECE + 2} bytes, but a wrong byte at offset {PIECE + 1}",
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
    ("found", "words"),
    [
        ([ZEROS] * 3, None),
        ([ZEROS, ZEROS[1:], b"x", ZEROS], f"a wrong byte at offset {2 * PIECE - 1}"),
        ([ZEROS, ZEROS, b"x", ZEROS[1:]], f"a wrong byte at offset {2 * PIECE}"),
        ([ZEROS] * 2, f"the first difference is at offset {2 * PIECE}"),
        ([ZEROS] * 4, f"the first difference is at offset {3 * PIECE}"),
    ],
)
def test_holes_hide_no_difference(tmp_path, found, words):
    write_tree({"file": Pieces(found)}, tmp_path)
    assert str(first_difference(tmp_path / "file", Pieces([ZEROS] * 3))).endswith(str(words))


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
