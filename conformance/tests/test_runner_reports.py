"""A report says what ran, what did not, and no more than the run has shown."""

import shlex
import subprocess
from xml.etree import ElementTree

import pytest
from conformance_support import (
    GOOD_BLOCK,
    MIXED,
    OK,
    PROGRAMS,
    REFERENCE,
    UNKNOWN_ENCODINGS,
    UNSUPPORTED,
    Run,
    faulty,
    without_adapter,
)
from runner.cases import PROFILES, VERSION


def test_a_whole_run_passes_and_names_the_other_profiles(tmp_path):
    run = Run(tmp_path, REFERENCE, "--profile", "held", "--random", "1")
    assert [run.report[field] for field in ("passed", "succeeded", "whole", "not_run")] == [True] * 3 + [[]]
    assert f"PASS: {len(run.cases)} of {len(run.cases)} cases passed" in run.text
    for profile in PROFILES.keys() - {"held"}:
        assert f"cases of the profile {profile}\n" in run.text
    left_out = [name for omission in run.report["left_out"] for name in omission["cases"]]
    everything = without_adapter("--list", "--profile", "all", "--features", "all").stdout.split()
    assert sorted(name for name in [*run.cases, *left_out] if "/random-" not in name) == sorted(everything)


def test_a_partial_run_succeeds_but_does_not_pass(tmp_path):
    reply = '{"outcome": "ok", "features": ["segments", "x-\\u001b"]}'
    filters = [GOOD_BLOCK, "chain/large-pack-*", "segments/fea-2-adjacent"]
    options = [
        "--profile",
        "reader",
        "--features",
        "tags,segments",
        "--quick",
        "--random",
        "1",
        "--seed",
        "7",
    ]
    options += ["--junit", tmp_path / "junit.xml", *(f"--filter={pattern}" for pattern in filters)]
    run = Run(tmp_path, faulty("describe", reply, PROGRAMS / "pulsepack-adapter"), *options)
    assert (run.status, "pass" in run.text.lower().replace(str(PROGRAMS).lower(), "")) == (0, False), run.text
    wanted = {
        "passed": False,
        "succeeded": True,
        "result": "partial",
        "suite_version": VERSION,
        "profiles": ["blocks", "delta-file", "chain", "signatures"],
        "features": ["segments", "tags"],
        "features_declared_by": {"segments": ["--features", "adapter"], "tags": ["--features"]},
        "unknown_features": ["x-\x1b"],
        "filters": filters,
        "quick": True,
        "seed": 7,
        "notes": [
            "none of the cases that ran is a random one",
            "none of the cases that ran tests the feature tags",
        ],
        "counts_by_profile": {"blocks": {"passed": 1}, "chain": {"passed": 1}},
        "counts_by_feature": {"segments": {"passed": 1}},
    }
    assert {field: run.report[field] for field in wanted} == wanted
    by_filter, by_quick = run.report["not_run"]
    assert (by_filter.endswith("because of --filter"), by_quick) == (
        True,
        "2 large cases, because of --quick",
    )
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert [it.get("message") for it in junit.iter("skipped")] == [by_filter, by_quick]
    properties = "\n".join(it.get("value") for it in junit.iter("property"))
    stated = [VERSION, "segments (--features, adapter), tags (--features)", r"x-\x1b", "--seed 7", *filters]
    for words in [*stated, "chain, signatures", *run.report["not_run"], *run.report["not_selected"]]:
        assert (words in run.text, words in properties) == (True, True), words


def test_a_whole_run_with_a_known_failure_does_not_pass(tmp_path):
    (tmp_path / "known").write_text("held/pull-*\n*/held-pull-*\nsegments/fea-*")
    options = ["--profile", "held", "--known-failures", tmp_path / "known"]
    run = Run(tmp_path, faulty("without", "pull", PROGRAMS / "pulsepack-adapter"), *options)
    assert (run.status, run.report["whole"], run.report["passed"]) == (0, True, False), run.text
    assert set(run.report["known_failures"]) == {name for name in run.cases if "pull-" in name}
    assert ("NOT CONFORMING" in run.text, "PASS" in run.text) == (True, False)


def test_a_refusal_of_valid_input_does_not_blame_the_rule(tmp_path):
    adapter = faulty("reply", '{"outcome": "rejected", "class": "corrupt"}')
    failures = Run(tmp_path, adapter, *MIXED).text.split("FAIL ")[1:]
    assert [text.split()[0] for text in failures if "The input is valid" in text] == [GOOD_BLOCK]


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


def test_a_failure_has_the_case_the_rule_and_the_version(tmp_path):
    run = Run(tmp_path, faulty("reply", OK), "--filter", "blocks/blk-1-encoding-5")
    assert "case: The encoding is 5, which is not in the table." in run.text
    assert "BLK-1 (spec/blocks.md): A reader MUST refuse an encoding that is not in the table" in run.text
    assert f"suite {run.report['suite_version']}" in run.text


def test_reports_keep_an_adapters_words_as_text(tmp_path):
    run = Run(
        tmp_path,
        faulty("crash", tmp_path / "marker"),
        *UNKNOWN_ENCODINGS,
        "--jobs",
        "1",
        "--junit",
        tmp_path / "junit.xml",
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
    assert "1 of 1 case failed" in again.stdout


def test_a_run_that_cannot_start_leaves_no_earlier_report(tmp_path):
    (tmp_path / "junit.xml").write_text("of an earlier run")
    run = Run(tmp_path, "./no-such-adapter", "--junit", tmp_path / "junit.xml")
    assert (run.status, (tmp_path / "junit.xml").exists()) == (2, False)


def test_the_rerun_of_an_unexpected_pass_fails_too(tmp_path):
    (tmp_path / "known").write_text("blocks/blk-6-method-3\nsegments/random-*\n")
    run = Run(tmp_path, REFERENCE, "--filter", "blocks/blk-6-*", "--known-failures", tmp_path / "known")
    (name,) = run.with_status("unexpected pass")
    again = subprocess.run(shlex.split(run.cases[name]["rerun"]), capture_output=True, text=True)
    assert (again.returncode, "take it off the list" in again.stdout) == (1, True)
