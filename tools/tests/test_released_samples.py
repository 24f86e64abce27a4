"""This build must read what every release wrote, and write on from it. See compatibility/README.md."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_support import hashes

RELEASES = sorted((Path(__file__).parents[2] / "compatibility" / "releases").glob("*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name)
def samples(request, tmp_path):
    """Unpacks a copy into the test's folder."""
    subprocess.run(["tar", "-xJf", request.param, "-C", tmp_path], check=True)
    return json.loads((tmp_path / "expected.json").read_text())


def option(sample, name):
    return (f"--{name}", sample[name]) if sample[name] else ()


def restored(cli, store, *selector):
    out = cli.cwd / "out"
    shutil.rmtree(out, ignore_errors=True)
    cli("restore", store["path"], out, *selector, "--skip-pruned", *option(store, "trust"))
    return hashes(out)


def test_the_first_release_is_kept():
    assert "0.1.0.tar.xz" in [archive.name for archive in RELEASES]


def test_every_step_is_restored(cli, samples):
    for store in samples["stores"]:
        cli("verify", store["path"], "--deep", *option(store, "trust"))
        for step, listed in zip(store["steps"], cli.json("log", store["path"])["steps"], strict=True):
            selector = ("--manifest", step["manifest"]) if step["abandoned"] else ("--step", step["step"])
            listed["files"] = restored(cli, store, *selector)
            assert {field: listed[field] for field in step} == step
        for tag, step in store.get("tags", {}).items():
            assert restored(cli, store, "--step", tag) == restored(cli, store, "--step", step)
        for step in store["pruned_steps"]:
            cli("restore", store["path"], "gone", "--step", step, fails="pruned")


def test_every_delta_file_applies(cli, samples, tmp_path):
    for delta in samples["delta_files"]:
        out = tmp_path / f"{delta['path']}.out"
        cli("patch", delta["base"], delta["path"], "-o", out, *option(delta, "trust"))
        assert hashes(out) == delta["files"]


def test_publishing_goes_on(cli, samples, tmp_path):
    for store in samples["stores"]:
        head, following = store["steps"][-1], tmp_path / f"after-{store['path']}"
        cli("restore", store["path"], following)
        model = following / "model.safetensors"
        model.write_bytes(model.read_bytes()[:-4] + b"next")
        published = cli.json("publish", store["path"], following, *option(store, "key"))
        assert (published["step"], published["anchor_size"]) == (head["step"] + 1, None)
        assert restored(cli, store) == hashes(following)
        assert restored(cli, store, "--step", head["step"]) == head["files"]
        cli("verify", store["path"], "--deep", *option(store, "trust"))


@pytest.mark.parametrize("start", ["round 0", "snapshot", "saved state"])
def test_rounds_are_replayed_and_go_on(samples, tmp_path, start):
    loco, run = pytest.importorskip("pulsepack.loco"), samples["loco"]
    theta = {name: x if start == "round 0" else 0 * x for name, x in np.load(tmp_path / run["start"]).items()}
    if start != "snapshot":
        shutil.rmtree(tmp_path / run["path"] / "snapshots")
    state_dir = tmp_path / run["state_dir"] if start == "saved state" else None
    settings = {"rank": 0, "key": tmp_path / run["key"], "deadline": 0, "state_dir": state_dir}
    with loco.Trainer(tmp_path / run["path"], theta, **settings) as trainer:
        assert {name: hashlib.sha256(values).hexdigest() for name, values in theta.items()} == run["theta"]
        assert trainer.sync({name: 2 * values for name, values in theta.items()}).round == run["round"] + 1


def test_the_samples_use_the_whole_format(cli, samples, tmp_path):
    def shown(paths):
        return "".join(json.dumps(cli.json("inspect", path)) for path in paths)

    signed = shown(tmp_path.glob("signed/*/*"))
    deltas = shown(delta["path"] for delta in samples["delta_files"])
    for encoding in ("dense", "dense_xor", "overwrite", "residual"):
        assert f'"encoding": "{encoding}"' in signed
        assert f'"encoding": "{encoding}"' in deltas
    assert '"kind": "tensor_page"' in signed
    history = cli.json("log", "signed")
    assert len(history["keys"]) == 2
    assert any(step["abandoned"] for step in history["steps"])
    assert any(step["pruned_files"] for step in history["steps"])
    if (tmp_path / "features").exists():
        assert all(b"segments" in path.read_bytes() for path in tmp_path.glob("features/manifests/*"))
        assert [step["pruned_files"] for step in cli.json("log", "features")["steps"]] == [1, 0, 0, 1, 0]
    assert cli.json("inspect", "paged/chain")["pages"]
    assert any(len(step["deltas"]) > 1 for step in cli.json("log", "paged")["steps"])
