"""The reference conforms, and each writer suits each reader. minimal/tests has the other's stored cases."""

import pytest
from conformance_support import MINIMAL, REFERENCE, Run

FRESH = ["--random", "10", "--seed", "1"]
RUNS = {
    "reference": (REFERENCE, MINIMAL, FRESH),
    "reference-loco": (REFERENCE, REFERENCE, ["--profile", "loco", "--filter", "loco/*"]),
    "reference-reads-itself": (REFERENCE, REFERENCE, ["--filter", "writer/*"]),
    "minimal-fresh": (MINIMAL, REFERENCE, [*FRESH, "--filter", "*/random-*"]),
    "minimal-reads-itself": (MINIMAL, MINIMAL, ["--filter", "writer/*"]),
}


@pytest.mark.parametrize("name", RUNS)
def test_every_case_passes(tmp_path, name):
    adapter, judge, options = RUNS[name]
    run = Run(tmp_path, adapter, "--judge", judge, *options)
    assert run.status == 0, run.text
