"""The demo's simulator writes real safetensors files, and tells the truth about them."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

BIN = Path(os.environ.get("PULSEPACK_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"))


def simulate(*arguments):
    command = [BIN / "pulsepack-simulate", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def weights_of(checkpoint):
    data = (checkpoint / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = [entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"]
    weights = np.frombuffer(data, "<u2", offset=start)
    assert sum(np.prod(tensor["shape"]) for tensor in tensors) == weights.size
    return weights


def test_reports_the_changes_that_its_files_hold(tmp_path):
    report = simulate(tmp_path, "2").stdout
    steps = [weights_of(tmp_path / f"step-00{step}") for step in range(3)]
    changed = [np.count_nonzero(steps[step] != steps[step + 1]) for step in range(2)]
    assert [int(count) for count in re.findall(r"(\d+) weights changed", report)] == changed
    assert all(0.01 < count / steps[0].size < 0.03 for count in changed)
    assert json.loads((tmp_path / "step-002" / "config.json").read_text())["torch_dtype"] == "bfloat16"


def test_gives_the_same_run_each_time(tmp_path):
    for run in "ab":
        assert simulate(tmp_path / run, "1").returncode == 0
    assert np.array_equal(weights_of(tmp_path / "a" / "step-001"), weights_of(tmp_path / "b" / "step-001"))


@pytest.mark.parametrize("steps", ["", "-1", "2x", "1000"])
def test_refuses_a_bad_count_of_steps(tmp_path, steps):
    assert simulate(tmp_path, steps).returncode == 2
    assert not list(tmp_path.iterdir())


def test_writes_over_nothing(tmp_path):
    (tmp_path / "step-000").mkdir()
    (tmp_path / "step-000" / "model.safetensors").write_text("mine")
    assert "model.safetensors" in simulate(tmp_path, "1").stderr
    assert (tmp_path / "step-000" / "model.safetensors").read_text() == "mine"
