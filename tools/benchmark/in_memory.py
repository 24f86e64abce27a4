"""Measures commit time and extra memory of the Python package, on simulated BF16 weights.

PYTHONPATH=build/python build/venv/bin/python tools/benchmark/in_memory.py [--gib 1] [--changed 0.01]
"""

import argparse
import ctypes
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pulsepack

MIB = 2**20
TENSOR_ELEMENTS = 16 * MIB
STEPS = 10


def memory_status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def start_watching_memory() -> Callable[[], float]:
    """The result tells how many MiB the peak of resident memory is above what is resident now."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    start = memory_status("VmRSS")
    return lambda: memory_status("VmHWM") - start


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def publish(store: str, gib: float, changed: float, options: pulsepack.Options) -> None:
    random = np.random.default_rng(0)
    tile = random.normal(0, 0.02, TENSOR_ELEMENTS).astype(ml_dtypes.bfloat16)
    weights = {f"layers.{i}.weight": np.roll(tile, i) for i in range(max(1, round(32 * gib)))}
    model = sum(array.nbytes for array in weights.values()) / MIB
    extra = start_watching_memory()
    captures, uploads = [], []
    with pulsepack.Publisher(store, options=options) as publisher:
        publisher.publish(weights)
        for _ in range(STEPS):
            places = np.cumsum(random.geometric(changed, int(1.1 * changed * TENSOR_ELEMENTS) + 99))
            for array in weights.values():
                array.view(np.uint16)[places[places < TENSOR_ELEMENTS]] ^= 1
            start = time.perf_counter()
            upload = publisher.publish(weights, wait=False)
            captures.append(time.perf_counter() - start)
            uploads.append(seconds_of(upload.result))
    print(f"model {model:.0f} MiB, {changed:.1%} changed, {options.threads} threads; medians")
    print(f"capture {statistics.median(captures):.3f} s, then upload {statistics.median(uploads):.3f} s")
    print(f"publisher's extra memory: {extra():.0f} MiB (bar: {1.1 * model + 256:.0f})", flush=True)


def copy_model(weights: dict[str, Any], spare: dict[str, Any], threads: int) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda name: np.copyto(spare[name], weights[name].view(np.uint16)), weights))


def follow(store: str, options: pulsepack.Options) -> None:
    follower = pulsepack.Follower(store, options=options)
    weights = follower.load(step=0)
    model = sum(array.nbytes for array in weights.values()) / MIB
    spare = {name: array.view(np.uint16).copy() for name, array in weights.items()}
    extra = start_watching_memory()
    times: dict[str, list[float]] = {}
    for step in range(1, STEPS + 1):
        start = time.perf_counter()
        update = follower.prepare(weights, step)
        times.setdefault("prepare", []).append(time.perf_counter() - start)
        assert update is not None
        check = step % 2 == 1
        times.setdefault(f"commit(check={check})", []).append(seconds_of(partial(update.commit, check=check)))
        copy = seconds_of(partial(copy_model, weights, spare, options.threads))
        times.setdefault("copy into resident memory", []).append(copy)
    for name, samples in times.items():
        print(f"{name} {statistics.median(samples):.3f} s ({min(samples):.3f} to {max(samples):.3f})")
    print(f"follower's extra memory: {extra():.0f} MiB (bar: {0.1 * model + 256:.0f})", flush=True)
    if pulsepack.digest(weights) != pulsepack.log(store, last=1)[0].weights_digest:
        raise SystemExit("the follower's weights are wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=1, help="the size of the model")
    parser.add_argument("--changed", type=float, default=0.01, help="the share of elements in each step")
    parser.add_argument("--threads", type=int, default=2, help="for the copy too")
    arguments = parser.parse_args()
    options = pulsepack.Options(threads=arguments.threads)
    # A process for each side keeps their memory apart.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as store, processes:
        processes.submit(publish, store, arguments.gib, arguments.changed, options).result()
        processes.submit(follow, store, options).result()


if __name__ == "__main__":
    main()
