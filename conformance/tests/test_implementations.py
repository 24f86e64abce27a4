"""Both implementations conform. Each one's output is read by the other, and by itself."""

import pytest
from conformance_support import MINIMAL, REFERENCE, Run

IMPLEMENTATIONS = {"reference": (REFERENCE, MINIMAL), "minimal": (MINIMAL, REFERENCE)}


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_it_passes_every_case(tmp_path, name):
    adapter, other = IMPLEMENTATIONS[name]
    run = Run(tmp_path, adapter, "--judge", other, "--random", "10", "--seed", "1")
    assert run.status == 0, run.text


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_it_reads_what_it_writes(tmp_path, name):
    adapter = IMPLEMENTATIONS[name][0]
    run = Run(tmp_path, adapter, "--judge", adapter, "--filter", "writer/*")
    assert run.status == 0, run.text


def test_the_reference_passes_the_loco_profile(tmp_path):
    run = Run(tmp_path, REFERENCE, "--judge", REFERENCE, "--profile", "loco")
    assert run.status == 0, run.text
