"""How long a server pauses for a step, how many bytes that takes, and what following writes to disk.
Run by tools/test-engines --measure.

RUN has one folder for each step, with model.safetensors; their names sort in the order of the steps.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pulsepack
import torch
from safetensors.torch import load_file
from sglang_server import Sglang
from vllm.distributed.weight_transfer.sparse_disk_engine import SparseWeightPatch, save_sparse_patches
from vllm_support import Vllm, written_bytes

Figures = list[tuple[float, int]]
"""The seconds paused and the bytes moved, for each step."""


def shared_memory() -> int:
    """All of the machine's, /dev/shm included."""
    return 1024 * int(Path("/proc/meminfo").read_text().split("Shmem:")[1].split()[0])


def with_pulsepack(server: Any, model: Path, steps: list[Path], folder: Path) -> tuple[Figures, str]:
    """Runs the command with its defaults. Also says what it and the server wrote, the first step included."""
    written, memory, taken = written_bytes(server.session), shared_memory(), []
    with pulsepack.Publisher(folder / "store", base=model) as publisher:
        publisher.publish(load_file(steps[0]))
        command = [sys.executable, "-m", "pulsepack.engines", str(folder / "store"), server.url, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as driver:
            assert driver.stdout is not None
            try:
                taken.append(json.loads(driver.stdout.readline()))
                for step in steps[1:]:
                    publisher.publish(load_file(step))
                    taken.append(json.loads(driver.stdout.readline()))
                # The workers commit after the server has resumed.
                time.sleep(2)
                written = written_bytes(server.session) - written + written_bytes(driver.pid)
            finally:
                driver.terminate()
    deltas = sum(sum(step.delta_sizes.values()) for step in pulsepack.log(folder / "store"))
    preparing = statistics.median(step["prepare_seconds"] for step in taken[1:])
    costs = (
        f"Over the first step and {len(steps) - 1} more, the server and pulsepack-sync wrote {written:,} "
        f"bytes to disk: {written / deltas:.2f} times the deltas' {deltas:,}. The machine's shared memory "
        f"grew by {shared_memory() - memory:,} bytes. A step was ready in {preparing:.2f} s (median)."
    )
    return [(step["pause_seconds"], step["fetched_bytes"]) for step in taken], costs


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
    spread = f"{1000 * min(seconds):.0f} to {1000 * max(seconds):.0f}"
    pause = f"{1000 * statistics.median(seconds):.0f} ms ({spread})"
    print(f"| {method} | {pause} | {statistics.median(sizes):,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("model", type=Path, help="the snapshot that the run started from")
    parser.add_argument("--only-pulsepack", action="store_true", help="leave out the engine's own methods")
    parser.add_argument("--engine", choices=["vllm", "sglang"], default="vllm")
    given = parser.parse_args()
    os.environ["SGLANG_ADMIN_API_KEY"] = "admin"
    forwards = sorted(given.run.glob("*/model.safetensors"))
    # A short run gives more samples if it is walked back and forth.
    steps = list(itertools.islice(itertools.cycle(forwards + forwards[-2:0:-1]), 21))
    print("| Method | Pause: median (range) | Bytes for a step |\n|---|--:|--:|")
    # Writes to a tmpfs are not counted, and /tmp may be one.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        with (Vllm if given.engine == "vllm" else Sglang)(folder / "log").running(given.model) as server:
            figures, costs = with_pulsepack(server, given.model, steps, folder)
            report("pulsepack", figures)
            if not given.only_pulsepack:
                report("full reload", with_full_reloads(server, steps))
        if not given.only_pulsepack and given.engine == "vllm":
            with Vllm(folder / "vllm.log").running(given.model, backend="sparse_disk") as server:
                report("`sparse_disk`", with_sparse_disk(server, given.model, steps, folder))
    print(f"\n{costs}")


if __name__ == "__main__":
    main()
