"""The reference conforms, and each writer suits each reader. minimal/tests has the other's cases."""

import re

import pytest
from conformance_support import MINIMAL, REFERENCE, Run
from runner.cases import CONFORMANCE, PROFILES
from runner.features import FEATURES
from runner.rules import ID, rules

FRESH = ["--random", "10", "--seed", "1"]
PAIRS = {
    "reference-reads-itself": (REFERENCE, REFERENCE, ["--filter", "writer/*"]),
    "reference-reads-its-bundles": (REFERENCE, REFERENCE, [*FRESH, "--profile", "loco"]),
    "minimal-fresh": (MINIMAL, REFERENCE, [*FRESH, "--profile", "writer,loco", "--filter", "*/random-*"]),
    "minimal-reads-itself": (MINIMAL, MINIMAL, ["--filter", "writer/*"]),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("run"), REFERENCE, "--quick", "--profile", "all", *FRESH)


def test_the_reference_passes_every_profile_with_every_feature(run):
    assert run.status == 0, run.text
    assert run.report["features_declared_by"] == {name: ["adapter"] for name in FEATURES}
    assert [omission["cause"] for omission in run.report["left_out"]] == ["quick"]
    assert run.report["counts_by_profile"].keys() == PROFILES.keys()
    assert run.report["counts_by_feature"].keys() == set(FEATURES)


def test_each_id_has_a_case_or_a_reason(run):
    assert [name for name, case in run.cases.items() if not case["description"].endswith(".")] == []
    tested = {name for case in run.cases.values() for name in case["requirements"]}
    assert sorted(tested - rules().keys()) == [], "the specification lacks these ids"
    assert rules().keys() - tested == set(re.findall(ID, (CONFORMANCE / "untested.md").read_text()))


@pytest.mark.parametrize("name", PAIRS)
def test_every_case_passes(tmp_path, name):
    adapter, judge, options = PAIRS[name]
    run = Run(tmp_path, adapter, "--quick", "--judge", judge, *options)
    assert run.status == 0, run.text
