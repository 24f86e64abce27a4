"""How long a vLLM server pauses for a step, and how many bytes that takes. Run by tools/test-engines
--measure.

RUN has one folder for each step, with model.safetensors; their names sort in the order of the steps.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pulsepack
import torch
from pulsepack.engines import EngineSync
from safetensors.torch import load_file
from vllm.distributed.weight_transfer.sparse_disk_engine import SparseWeightPatch, save_sparse_patches
from vllm_support import Vllm

Figures = list[tuple[float, int]]
"""The seconds paused and the bytes moved, for each step."""


def with_pulsepack(server: Any, model: Path, steps: list[Path], folder: Path) -> Figures:
    engine, figures = EngineSync(folder / "store", server.url), []
    with pulsepack.Publisher(folder / "store", base=model) as publisher:
        for step in steps:
            publisher.publish(load_file(step))
            if (synced := engine.update()) is not None:
                figures.append((synced.pause_seconds, synced.fetched_bytes))
    return figures


def with_full_reloads(server: Any, steps: list[Path]) -> Figures:
    return [(server.reload(step.parent), step.stat().st_size) for step in steps]


def with_sparse_disk(server: Any, model: Path, steps: list[Path], folder: Path) -> Figures:
    server.post("init_weight_transfer_engine", init_info={"patch_dir": str(folder)})
    figures = []
    weights = map(load_file, [model / "model.safetensors", *steps])
    for version, (old, new) in enumerate(itertools.pairwise(weights), 1):
        patches = []
        for name, tensor in new.items():
            changed = (tensor.view(torch.int16) != old[name].view(torch.int16)).view(-1).nonzero().view(-1)
            values = tensor.view(-1)[changed]
            patches.append(
                SparseWeightPatch(name=name, indices=changed.int(), values=values, full_shape=tensor.shape)
            )
        size = save_sparse_patches(patches, folder, version).stat().st_size
        start = time.perf_counter()
        server.post("pause?mode=keep")
        server.post("start_weight_update")
        server.post("update_weights", update_info={"version": version})
        server.post("finish_weight_update", weight_version=str(version))
        server.post("resume")
        figures.append((time.perf_counter() - start, size))
    return figures


def report(method: str, figures: Figures) -> None:
    # The first step sets each method up.
    seconds, sizes = zip(*figures[1:], strict=True)
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(
        f"| {method} | {statistics.median(seconds):.2f} s ({spread}) | {statistics.median(sizes):,.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("model", type=Path, help="the snapshot that the run started from")
    given = parser.parse_args()
    forwards = sorted(given.run.glob("*/model.safetensors"))
    # A short run gives more samples if it is walked back and forth.
    steps = list(itertools.islice(itertools.cycle(forwards + forwards[-2:0:-1]), 10))
    print("| Method | Pause: median (range) | Bytes for a step |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Vllm(folder / "vllm.log").running(given.model) as server:
            report("pulsepack", with_pulsepack(server, given.model, steps, folder))
            report("full reload", with_full_reloads(server, steps))
        with Vllm(folder / "vllm.log").running(given.model, backend="sparse_disk") as server:
            report("`sparse_disk`", with_sparse_disk(server, given.model, steps, folder))


if __name__ == "__main__":
    main()
