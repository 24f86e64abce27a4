"""The reference conforms, and each writer suits each reader. minimal/tests has the other's cases."""

import re

import pytest
from conformance_support import MINIMAL, REFERENCE, Run
from runner.cases import CONFORMANCE, PROFILES
from runner.rules import ID, rules

FRESH = ["--random", "10", "--seed", "1"]
WHOLE_SUITE = {
    "writer": FRESH,
    "loco": [*FRESH, "--judge", REFERENCE],
    **{
        name: ["--filter", f"{name}/*"]
        for name in ("segments", "held", "http", "races", "pruning", "mirrors")
    },
}
PAIRS = {
    "reference-reads-itself": (REFERENCE, REFERENCE, ["--filter", "writer/*"]),
    "minimal-fresh": (MINIMAL, REFERENCE, [*FRESH, "--filter", "*/random-*"]),
    "minimal-fresh-loco": (MINIMAL, REFERENCE, [*FRESH, "--profile", "loco", "--filter", "*/random-*"]),
    "minimal-reads-itself": (MINIMAL, MINIMAL, ["--filter", "writer/*"]),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        name: Run(folder, REFERENCE, "--quick", "--profile", name, *more)
        for name, more in WHOLE_SUITE.items()
    }


@pytest.mark.parametrize("profile", WHOLE_SUITE)
def test_the_reference_passes(runs, profile):
    assert runs[profile].status == 0, runs[profile].text


def test_each_id_has_a_case_or_a_reason(runs):
    cases = [case for run in runs.values() for case in run.cases.values()]
    assert {case["name"].partition("/")[0] for case in cases} == PROFILES.keys()
    assert all(case["description"].endswith(".") for case in cases)
    tested = {name for case in cases for name in case["requirements"]}
    assert sorted(tested - rules().keys()) == [], "the specification lacks these ids"
    assert rules().keys() - tested == set(re.findall(ID, (CONFORMANCE / "untested.md").read_text()))


@pytest.mark.parametrize("name", PAIRS)
def test_every_case_passes(tmp_path, name):
    adapter, judge, options = PAIRS[name]
    run = Run(tmp_path, adapter, "--quick", "--judge", judge, *options)
    assert run.status == 0, run.text
