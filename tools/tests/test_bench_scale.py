"""Every case of the benchmark of large models runs, at a tiny size, and its checks can fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCALE = Path(__file__).resolve().parents[1] / "benchmark" / "scale"
PROGRAMS = Path(os.environ.get("PULSEPACK_BIN", SCALE.parents[2] / "build" / "bin")).resolve()

sys.path.insert(0, str(SCALE))
from large_models import ShardedCheckpoint, one_huge_tensor, size_of, transformer  # noqa: E402
from scale_tables import tables  # noqa: E402


def test_every_case_runs(tmp_path):
    if "PULSEPACK_TEST_MINIO" not in os.environ:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("it needs tools/with-servers")
    subprocess.run([PROGRAMS / "pulsepack-simulate", tmp_path, "1"], check=True)
    options = ["--shrink=32", "--layers=28", "--threads=2", f"--programs={PROGRAMS}", "--json"]
    printed = subprocess.check_output([sys.executable, SCALE / "bench_scale.py", tmp_path, *options])
    files, link, huge, many = map(json.loads, printed.splitlines())

    anchor, _, streamed, delta, _ = (row["stored_bytes"] for row in files["on_disk"])
    # The second is a rewind, whose manifest also has the time of that.
    assert 0 < streamed == delta - 8 < anchor < files["size"]
    ours, xxh3, fast, *baselines, full_copy = link["in_memory"]
    assert max(row["send"]["bytes"] for row in (ours, xxh3, fast)) < min(
        row["send"]["bytes"] for row in baselines
    )
    assert full_copy["receive"]["bytes"] == link["size"]
    assert "400 Mbit/s" in tables(link, 400)[0]
    assert huge["size"] / 4 < huge["in_memory"][1]["highest_index"] < huge["size"] / 2
    assert len(tables(many, 400)) == 2


def test_the_full_sizes_are_as_promised():
    assert size_of(transformer(28, 1)) == 2 * 7_615_616_512  # the parameters of Qwen2.5-7B
    assert size_of(one_huge_tensor(1)) > 2 * 2**32


def test_a_wrong_last_byte_is_found(tmp_path):
    checkpoint, elements = ShardedCheckpoint({"a": (700,), "b": (900,)}, 2000), bytes(range(1, 251))
    checkpoint.write(tmp_path, elements)
    checkpoint.check(tmp_path, elements)
    shard = tmp_path / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\0")
    with pytest.raises(ValueError, match="differs"):
        checkpoint.check(tmp_path, elements)
