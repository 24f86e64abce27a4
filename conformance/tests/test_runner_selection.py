"""Profiles, declared features and filters decide which cases run."""

import shlex
import subprocess
import sys

import pytest
from conformance_support import MIXED, OK, PROGRAMS, REFERENCE, UNSUPPORTED, Run, faulty, without_adapter
from runner.cases import PROFILES, Listing, UsageError
from runner.declaring import with_description
from runner.features import Demand, IfLacking
from runner.options import parse_options
from runner.selection import select
from runner.suite import Suite

ANSWER, REFUSAL, EITHER = Demand
READER = ["blocks", "delta-file", "chain", "signatures"]
SEGMENTED = "segments/fea-2-adjacent"
CATALOG = {f"{profile}/plain": Listing(None, profile) for profile in PROFILES} | {
    "chain/large-plain": Listing(None, "chain"),
    "segments/skipped": Listing(None, "chain", frozenset(["segments"])),
    "segments/refused": Listing(None, "chain", frozenset(["segments"]), IfLacking.REFUSED),
    "segments/writer-tagged": Listing(None, "writer", frozenset(["segments", "tags"])),
    "tags/same": Listing(None, "chain", frozenset(["tags"]), IfLacking.SAME),
    "tags/by-name": Listing(None, "chain", frozenset(["tags"]), needs_describe=True),
}
SEGMENTS = {"segments/skipped": ANSWER, "segments/refused": ANSWER, "tags/same": ANSWER}
TAGS = {"segments/refused": REFUSAL, "tags/same": ANSWER, "tags/by-name": ANSWER}
NO_FEATURES = {"segments/refused": REFUSAL, "tags/same": ANSWER}


class Replying:
    def __init__(self, reply):
        self.ask = lambda _: reply


@pytest.fixture
def selected(monkeypatch):
    def selection_for(options, reply=None, catalog=CATALOG):
        monkeypatch.setattr(sys, "argv", ["runner", "--list", *shlex.split(options)])
        parsed = parse_options()
        claims = with_description(parsed.claims, Replying(reply)) if reply else parsed.claims
        selection = select(Suite(catalog, None), parsed, claims)
        left_out = [name for omission in selection.omissions for name in omission.names or ()]
        assert sorted(selection.names + left_out) == sorted(catalog), "each case runs once, or is named"
        return selection

    return selection_for


@pytest.mark.parametrize(
    ("options", "profiles"),
    [
        ("", [*READER, "writer"]),
        ("--profile reader", READER),
        ("--profile all", list(PROFILES)),
        ("--profile signatures --profile segments", READER),
        ("--profile segments", READER[:3]),
        ("--profile 'LOCO, blocks' --profile delta-file,loco", ["blocks", "delta-file", "loco"]),
    ],
)
def test_profiles_add_up(selected, options, profiles):
    assert [name.removesuffix("/plain") for name in selected(options).names if "/plain" in name] == profiles


@pytest.mark.parametrize(
    ("options", "reply", "demands"),
    [
        ("", None, {"segments/refused": EITHER}),
        ("", {"outcome": "ok"}, {"segments/refused": EITHER}),
        ("", {"outcome": "error", "features": ["tags"]}, {"segments/refused": EITHER}),
        ("--features none", None, NO_FEATURES),
        ("--features ''", None, NO_FEATURES),
        ("", {"outcome": "ok", "features": []}, NO_FEATURES),
        ("", {"outcome": "ok", "features": ["x-private", "Segments"]}, NO_FEATURES),
        ("--features ' Segments, '", None, SEGMENTS),
        ("--profile segments", None, {"segments/skipped": ANSWER, "segments/refused": ANSWER}),
        ("--features none", {"outcome": "ok", "features": ["tags"]}, TAGS),
        ("--features tags", {"outcome": "ok"}, TAGS),
        ("--features tags", {"outcome": "unsupported"}, NO_FEATURES),
        ("--features tags --features segments --profile reader", None, TAGS | SEGMENTS),
        ("--features all", None, TAGS | SEGMENTS | {"segments/writer-tagged": ANSWER}),
        (
            "--features tags",
            {"outcome": "ok", "features": ["segments"]},
            TAGS | SEGMENTS | {"segments/writer-tagged": ANSWER},
        ),
    ],
)
def test_the_option_and_the_adapter_declare_together(selected, options, reply, demands):
    selection = selected(options, reply)
    assert {name: selection.demand(name) for name in selection.names if CATALOG[name].features} == demands


def test_only_what_was_selected_and_left_out_spoils_a_run(selected):
    options = "--features tags --quick --filter 'chain/*' --filter 'tags/*' --filter 'segments/*'"
    omissions = selected(f"--profile chain {options}", {"outcome": "crash"}).omissions
    assert {it.cause: it.names for it in omissions if it.is_selected} == {
        "filter": ["blocks/plain", "delta-file/plain"],
        "quick": ["chain/large-plain"],
        "describe": ["tags/by-name"],
    }
    assert 'reply "ok" to describe' in omissions[-1].text
    assert not any(it.is_selected for it in selected("--profile blocks --filter '*' --quick").omissions)


def test_a_profile_without_cases_is_never_passed(selected):
    catalog = {name: listing for name, listing in CATALOG.items() if listing.profile != "held"}
    assert [it.cause for it in selected("--profile all", None, catalog).omissions if it.is_selected] == [
        "absent"
    ]
    with pytest.raises(UsageError, match="the profile held, which has no cases"):
        selected("--profile blocks,held", None, catalog)


@pytest.mark.parametrize("features", ["segments", {"segments": True}, [1], False])
def test_malformed_features_are_an_error(selected, features):
    with pytest.raises(UsageError, match="have to be a list of names"):
        selected("", {"outcome": "ok", "features": features})


@pytest.mark.parametrize(
    "reply", ["crash", UNSUPPORTED, '{"outcome": "unsupported"}', '{"outcome": "error"}']
)
def test_an_adapter_from_before_describe_keeps_working(tmp_path, reply):
    adapter = faulty("describe", reply, PROGRAMS / "pulsepack-adapter")
    run = Run(tmp_path, adapter, "--profile", "segments", "--filter", SEGMENTED)
    assert (run.status, run.report["features_declared_by"]) == (0, {"segments": ["--profile"]}), run.text


@pytest.mark.parametrize(
    ("reply", "result"), [("crash", "partial"), ('{"outcome": "unsupported"}', "passed")]
)
def test_a_fault_in_describe_does_not_pass_for_a_lack_of_features(tmp_path, reply, result):
    run = Run(tmp_path, faulty("describe", reply, PROGRAMS / "pulsepack-adapter"), "--profile", "held")
    assert (run.status, run.report["result"]) == (0, result), run.text


def test_a_list_has_the_cases_of_the_adapters_features():
    declaring = faulty("reply", '{"outcome": "ok", "features": ["segments"]}')
    assert SEGMENTED in without_adapter("--list", "--adapter", declaring).stdout.split()
    assert SEGMENTED not in without_adapter("--list", "--features", "none").stdout.split()


@pytest.mark.parametrize(
    ("adapter", "options", "words"),
    [
        (faulty("reply", UNSUPPORTED), ["--features", "segments"], "got rejected as unsupported"),
        (faulty("reply", UNSUPPORTED), ["--profile", "segments"], "got rejected as unsupported"),
        (faulty("describe", OK, PROGRAMS / "pulsepack-adapter"), ["--features", ""], "is not declared"),
    ],
    ids=["declared", "profile", "undeclared"],
)
def test_a_feature_has_to_be_as_declared_and_the_rerun_agrees(tmp_path, adapter, options, words):
    run = Run(tmp_path, adapter, *options, "--filter", "segments/*", "--quick", "--fail-fast")
    (case,) = (run.cases[name] for name in run.with_status("failed"))
    again = subprocess.run(shlex.split(case["rerun"]), capture_output=True, text=True)
    assert words in case["problem"]
    assert (case["problem"] in again.stdout, "FAIL: 1 of 1 case" in again.stdout) == (True, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--filter", "nothing"], "matches 'nothing'"),
        (["--profile", "blocks", "--filter", "chain/*"], "matches 'chain/*'"),
        (["--profile", "block"], "invalid choice"),
        (["--profile", ","], "names no profile"),
        (["--features", "tag"], "'tag' (choose from segments, tags, file-milestones, settings, xxh3, "),
        (["--features", "none,tags"], "also names a feature"),
        (["--profile", "blocks", "--filter", "loco/*"], "needs --profile loco"),
        (["--quick", "--filter", "chain/large-pack-*"], "no case is left, after leaving out 2 large cases"),
        (["--jobs", "0"], "at least 1"),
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
    assert (run.status, "NOT RUN: the generated cases" in run.text, run.report["whole"]) == (0, True, False)
    run = Run(tmp_path, REFERENCE, *MIXED, "--random", "1", python=["-S"])
    assert (run.status, "pip install -r" in run.text) == (2, True)
