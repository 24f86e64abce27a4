"""Writes a release's sample stores and delta files: make_release_samples.py PROGRAM OUT

OUT is compatibility/releases/VERSION.tar.xz. The hashes of files in it are taken from the inputs, not from
pulsepack. PULSELoCo's rounds are written by the Python package.
"""

import hashlib
import json
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from cli_support import Cli, hashes, safetensors_bytes, write_run
from pulsepack import loco

ENCODINGS = [
    ("--encoding", "residual"),
    ("--encoding", "overwrite", "--compress", "zstd"),
    ("--encoding", "overwrite", "--compress", "lz4"),
    ("--encoding", "overwrite", "--compress", "none"),
    ("--encoding", "dense", "--compress", "zstd"),
    ("--encoding", "dense", "--compress", "lz4"),
    ("--encoding", "auto"),
]


def varied_run(folder, steps, seed):
    """Enough tensors for a stored page, several dtypes, a tensor of two blocks, and files of each kind."""
    checkpoints = write_run(folder, steps, elements=200, tensors=20, seed=seed)
    random = np.random.default_rng(seed)
    moments = random.normal(0, 1, 512).astype("<f4")
    for step, checkpoint in zip(steps, checkpoints, strict=True):
        large = np.zeros(2**19 + 100, "<u2")
        large[[step, -step]] = step
        others = {
            "large": ("F16", large),
            "count": ("I64", np.array(step, "<i8")),
            "empty": ("F32", np.zeros((0, 3), "<f4")),
            "scales": ("F8_E4M3", np.arange(step, step + 64, dtype="u1")),
        }
        (checkpoint / "extra" / "empty").mkdir(parents=True)
        (checkpoint / "extra" / "other.safetensors").write_bytes(safetensors_bytes(others))
        moments.view("<u4")[:] ^= random.integers(0, 256, moments.size, "<u4")
        (checkpoint / "optimizer.pt").write_bytes(moments.tobytes())
    return checkpoints


class SampleStore:
    def __init__(self, cli, name):
        self.cli, self.name, self.inputs = cli, name, {}

    def publish(self, checkpoint, *options):
        published = self.cli.json("publish", self.name, checkpoint, *options)
        self.inputs[published["manifest"]] = hashes(checkpoint)

    def describe(self, **facts):
        steps = []
        for step in self.cli.json("log", self.name)["steps"]:
            files = self.inputs[step["manifest"]]
            if step["pruned_files"]:
                del files["optimizer.pt"]
            kept = ("step", "manifest", "abandoned", "metadata", "weights_digest", "checkpoint_digest")
            steps.append({field: step[field] for field in kept} | {"files": files})
        return {"path": self.name, "steps": steps, "pruned_steps": [], "trust": None, "key": None} | facts


def signed_store(cli, inputs):
    store = SampleStore(cli, "signed")
    key = ("--key", "first.key")
    for index, checkpoint in enumerate(varied_run(inputs / "first", range(1, 15), seed=1)):
        if index == 6:
            cli("rotate-key", store.name, *key, "--new-key", "second.key")
            key = ("--key", "second.key")
        encoding = ENCODINGS[index % len(ENCODINGS)]
        store.publish(checkpoint, *key, *encoding, "--anchor-every", 9, "--meta", f"index={index}")
    for checkpoint in varied_run(inputs / "restarted", range(13, 16), seed=2):
        store.publish(checkpoint, *key, "--rewind")
    policy = ("--keep-steps", 10, "--keep-every", 2, "--keep-files", "optimizer.pt=7")
    pruned = cli.json("prune", store.name, *key, *policy)
    assert pruned["dropped_steps"] and pruned["trimmed_steps"] and pruned["new_deltas"]
    return store.describe(trust="first.pub", key="second.key", pruned_steps=pruned["dropped_steps"])


def paged_store(cli, inputs):
    store = SampleStore(cli, "paged")
    for checkpoint in write_run(inputs / "long", range(0, 520, 10), elements=4000, tensors=1):
        store.publish(checkpoint)
    assert cli.json("compact", store.name)["merged_deltas"]
    return store.describe()


def store_with_features(cli, inputs):
    """A zip file laid out as torch.save does it, whose tensor moves; a tag; and a stored policy."""
    store = SampleStore(cli, "features")
    state = np.zeros(2**15, "<f4")
    policy = ("--prune", "--keep-every", 1, "--keep-files", "optimizer.pt=1,every=3")
    for step, checkpoint in enumerate(write_run(inputs / "features", range(1, 6), elements=200), start=1):
        state[step] = step
        with zipfile.ZipFile(checkpoint / "optimizer.pt", "w") as saved:
            saved.writestr("optimizer/data.pkl", bytes(7 * step))
            saved.writestr("optimizer/data/0", state.tobytes())
        store.publish(checkpoint, *policy)
        if step == 2:
            cli("tag", store.name, "best")
    cli("prune", store.name)
    return store.describe(tags={"best": 2})


def delta_files(cli, inputs):
    old, new = varied_run(inputs / "pair", (1, 2), seed=3)
    shutil.copytree(old, cli.cwd / "base")
    (other,) = write_run(inputs / "other", [1], elements=200)
    samples = [("base", new, options) for options in ENCODINGS]
    samples += [("base", other, ("--key", "first.key"))]
    samples += [("base/model.safetensors", new / "model.safetensors", ())]
    for index, (base, target, options) in enumerate(samples):
        cli("diff", base, target, "-o", f"{index}.delta", *options)
        trust = "first.pub" if "--key" in options else None
        yield {"path": f"{index}.delta", "base": base, "trust": trust, "files": hashes(target)}


def rounds(folder):
    """Ranks take turns, with a gate each. Rank 0 keeps its state, and the snapshot is of round 2."""
    random = np.random.default_rng(4)
    start = {
        "bias": random.normal(0, 0.02, 7).astype("f4"),
        "w": random.normal(0, 0.02, (8, 50)).astype("f4"),
    }
    np.savez(folder / "start.npz", **start)
    for rank, gate in enumerate(("bf16", "everything", "f16", "f8_e4m3", "f8_e5m2")):
        theta = {name: values.copy() for name, values in start.items()}
        settings = {"key": folder / "first.key", "state_dir": None if rank else folder / "trainer-state"}
        with loco.Trainer(folder / "loco", theta, rank=rank, gate=gate, deadline=0, **settings) as trainer:
            local = {name: x + random.normal(0, 1e-4, x.shape).astype("f4") for name, x in theta.items()}
            assert trainer.sync(local).entries
            if trainer.round == 2:
                trainer.snapshot()
    return {
        "path": "loco",
        "key": "first.key",
        "start": "start.npz",
        "state_dir": "trainer-state",
        "round": trainer.round,
        "theta": {name: hashlib.sha256(values).hexdigest() for name, values in theta.items()},
    }


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(program, out):
    with tempfile.TemporaryDirectory() as samples, tempfile.TemporaryDirectory() as inputs:
        cli = Cli(Path(program).resolve(), Path(samples))
        cli("keygen", "first")
        cli("keygen", "second")
        expected = {
            "stores": [make(cli, Path(inputs)) for make in (signed_store, paged_store, store_with_features)],
            "delta_files": list(delta_files(cli, Path(inputs))),
            "loco": rounds(cli.cwd),
        }
        (cli.cwd / "expected.json").write_text(json.dumps(expected, indent=1))
        # Mode "x" refuses to replace the samples of a release.
        with tarfile.open(out, "x:xz") as archive:
            archive.add(samples, ".", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
