"""The benchmark round-trips every method, and counts what the checkpoints really hold."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCH = Path(
    os.environ.get("PULSEPACK_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"), "pulsepack-bench"
)
COUNT = 100_000


def save(folder, tensors):
    header, data = {}, b""
    for name, bits in tensors.items():
        span = [len(data), len(data) + bits.nbytes]
        header[name] = {"dtype": "BF16", "shape": [1, bits.size], "data_offsets": span}
        data += bits.tobytes()
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def bench(folder, *options):
    output = subprocess.check_output([BENCH, folder, "--json", "--repeats", "1", *options])
    return json.loads(output)


@pytest.fixture
def weights(tmp_path):
    """Steps 9, 10 and 11. Each doubles two weights, further apart than a 16-bit gap reaches."""
    floats = np.random.default_rng(1).normal(0, 0.02, COUNT).astype("<f4")
    bits = (floats.view("<u4") >> 16).astype("<u2")
    for step in (9, 10, 11):
        bits[[step, COUNT - step]] += 0x80
        save(tmp_path / f"step-{step}", {"w": bits})
    return bits


@pytest.mark.usefixtures("weights")
@pytest.mark.parametrize(
    ("options", "width"),
    [
        ([], 2),
        (["--threads", "2", "--isa", "portable"], 2),
        (["--cast", "F32"], 4),
        (["--cast", "F8_E4M3"], 1),
    ],
)
def test_takes_steps_in_numeric_order(tmp_path, options, width):
    results = bench(tmp_path, *options)
    assert (results["steps"], results["changed_elements"]) == (2, 4)
    assert results["anchor_bytes"] // COUNT == width
    assert min(results["deltas"], key=lambda row: row["payload_bytes"])["method"].startswith("pulsepack")


def test_tiles_matrices_and_replays(tmp_path, weights):
    save(tmp_path / "step-12", {"w": weights + 1})
    results = bench(tmp_path, "--replay", "--tile", "3")
    assert (results["steps"], results["checkpoint_bytes"] // COUNT) == (3, 6)
    assert results["digest"]["at_once_seconds"] > 0


def test_follows_a_layout_that_changes(tmp_path, weights):
    save(tmp_path / "step-12", {"a": np.ones(5, "<u2"), "w": weights})
    assert 5 <= bench(tmp_path, "--last", "2")["changed_elements"] < 200


def test_refuses_a_folder_without_two_checkpoints(tmp_path):
    result = subprocess.run([BENCH, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "fewer than two checkpoints" in result.stderr


@pytest.mark.usefixtures("weights")
def test_the_race_from_python_checks_every_method(tmp_path):
    pytest.importorskip("safetensors")
    script = Path(__file__).resolve().parents[1] / "benchmark" / "end_to_end.py"
    rows = subprocess.check_output([sys.executable, script, tmp_path], text=True).splitlines()[2:]
    assert [row.split("|")[1].strip() for row in rows[1:]] == [
        "pulsepack",
        "pulsepack xxh3",
        "pulsepack xxh3, fast",
    ]
    assert rows[0].endswith("| 1.00 |")
