"""Measures the time and extra memory of the Python package, on simulated BF16 weights.

PYTHONPATH=build/python build/venv/bin/python tools/benchmark/in_memory.py [--gib 1] [--device cuda]
"""

import argparse
import ctypes
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import pulsepack
from simulated_models import equal_shapes, memory_of, shapes_of_7b

MIB = 2**20
Result = TypeVar("Result")


def memory_status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def start_watching_memory() -> Callable[[], float]:
    """The result tells how many MiB the peak of resident memory is above what is resident now."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    start = memory_status("VmRSS")
    return lambda: memory_status("VmHWM") - start


class Stopwatch:
    def __init__(self, wait_for_device: Callable[[], None]) -> None:
        self._wait_for_device = wait_for_device
        self._times: dict[str, list[float]] = {}

    def time(self, name: str, work: Callable[[], Result]) -> Result:
        self._wait_for_device()
        start = time.perf_counter()
        result = work()
        self._wait_for_device()
        self._times.setdefault(name, []).append(time.perf_counter() - start)
        return result

    def report(self) -> None:
        for name, samples in self._times.items():
            print(f"{name} {statistics.median(samples):.3f} s ({min(samples):.3f} to {max(samples):.3f})")


def publish(store: str, arguments: argparse.Namespace) -> None:
    memory = memory_of(arguments.device)
    weights = memory.make(shapes_of_7b() if arguments.like_7b else equal_shapes(arguments.gib))
    model = sum(tensor.nbytes for tensor in weights.values()) / MIB
    extra = start_watching_memory()
    watch = Stopwatch(memory.wait)
    with pulsepack.Publisher(store, options=pulsepack.Options(threads=arguments.threads)) as publisher:
        watch.time("first publish", partial(publisher.publish, weights))
        for _ in range(arguments.steps):
            memory.change(weights, arguments.changed)
            upload = watch.time("capture", lambda: publisher.publish(weights, wait=False))
            published = watch.time("then encode and upload", upload.result)
    print(f"model {model:.0f} MiB, {arguments.changed:.1%} changed, {arguments.threads} threads; medians")
    print(f"last delta {published.delta_size} bytes")
    watch.report()
    print(f"publisher's extra memory: {extra():.0f} MiB (bar: {1.1 * model + 256:.0f})", flush=True)


def follow(store: str, arguments: argparse.Namespace) -> None:
    memory = memory_of(arguments.device)
    follower = pulsepack.Follower(store, options=pulsepack.Options(threads=arguments.threads))
    weights = memory.load(follower)
    follower.prepare(weights, 0)  # tensors that have moved to a device are hashed once
    model = sum(tensor.nbytes for tensor in weights.values()) / MIB
    copies = memory.whole_copies(weights, arguments.threads)
    extra = start_watching_memory()
    watch = Stopwatch(memory.wait)
    for step in range(1, arguments.steps + 1):
        update = watch.time("prepare", partial(follower.prepare, weights, step))
        assert update is not None
        check = step % 2 == 1
        watch.time(f"commit(check={check})", partial(update.commit, check=check))
        for name, copy in copies.items():
            watch.time(name, copy)
    watch.report()
    print(f"follower's extra memory: {extra():.0f} MiB (bar: {0.1 * model + 256:.0f})", flush=True)
    if pulsepack.digest(weights) != pulsepack.log(store, last=1)[0].weights_digest:
        raise SystemExit("the follower's weights are wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--gib", type=float, default=1, help="the size of the model")
    size.add_argument("--like-7b", action="store_true", help="the tensors of a 7B model: 15 GB")
    parser.add_argument("--device", default="cpu", help="where the weights lie, such as cuda (needs PyTorch)")
    parser.add_argument("--changed", type=float, default=0.01, help="the share of elements in each step")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2, help="for a copy in host memory too")
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be at least 2, one for each kind of commit")
    # A process for each side keeps their memory apart.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as store, processes:
        processes.submit(publish, store, arguments).result()
        processes.submit(follow, store, arguments).result()


if __name__ == "__main__":
    main()
