"""Writes a simulated run, and the stores that jobs start from. About 1% of the weights change at a step."""

import json
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pulsepack

from .shapes import Shape

Weights: TypeAlias = dict[str, Any]


def _drifting(size: int, seed: int) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    values = (random.standard_normal(size // 2, np.float32) / 50).astype(np.float16)
    while True:
        yield values
        values.view(np.uint16)[random.integers(len(values), size=len(values) // 100 + 1)] += 1


def _write_weights(path: Path, values: Any, count: int) -> None:
    size = len(values) // count
    header = {
        f"layers.{i:05}.weight": {
            "dtype": "F16",
            "shape": [size],
            "data_offsets": [2 * size * i, 2 * size * (i + 1)],
        }
        for i in range(count)
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + values[: size * count].tobytes())


def read_weights(checkpoint: Path) -> Weights:
    data = np.fromfile(checkpoint / "model.safetensors", np.uint8)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    return {name: data[start:][slice(*it["data_offsets"])].view(np.float16) for name, it in header.items()}


def read_theta(checkpoint: Path) -> Weights:
    """Half of each tensor in FP32, which makes as many bytes."""
    return {name: it[::2].astype(np.float32) for name, it in read_weights(checkpoint).items()}


def _write_optimizer(path: Path, values: Any, step: int) -> None:
    """Laid out as by torch.save. The pickle grows at each step, which moves the tensors."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("optimizer/data.pkl"), b"\x80\x02" + b"N0" * step + b"N.")
        for i, part in enumerate(np.array_split(values, 4)):
            archive.writestr(zipfile.ZipInfo(f"optimizer/data/{i}"), part.tobytes())
        archive.writestr(zipfile.ZipInfo("optimizer/version"), "3\n")


def checkpoint_of(root: Path, shape: Shape, step: int) -> Path:
    """The step after the last is in a folder of its own, and not in the store."""
    return root / ("run" if step <= shape.steps else "next") / f"checkpoint-{step}"


def write_run(root: Path, shape: Shape, program: Path) -> None:
    weights, moments = _drifting(shape.bytes, 0), _drifting(shape.bytes // 2, 1)
    for step in range(1, shape.steps + 2):
        folder = checkpoint_of(root, shape, step)
        folder.mkdir(parents=True)
        _write_weights(folder / "model.safetensors", next(weights), shape.tensors)
        _write_optimizer(folder / "optimizer.pt", next(moments), step)
        for i in range(shape.files):
            (folder / f"notes-{i}.txt").write_text(f"{i} {step if i % 4 == 0 else 0}\n" * 32)
    for name in ("first", "second"):
        pulsepack.keygen(root / name)
    publish = [program, "-q", "publish", root / "stores" / "run", root / "run", "--key", root / "first.key"]
    subprocess.run(list(map(str, publish)), check=True)


def write_rounds(root: Path, shape: Shape) -> None:
    """A run of PULSELoCo with one trainer, and a round for each step."""
    theta = read_theta(checkpoint_of(root, shape, 1))
    with pulsepack.loco.Trainer(root / "stores" / "loco", theta, rank=0, state_dir=root / "trainer") as it:
        for step in range(2, shape.steps + 2):
            it.sync(read_theta(checkpoint_of(root, shape, step)))
