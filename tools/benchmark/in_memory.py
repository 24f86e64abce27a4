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
from simulated_models import InHostMemory, OnDevice, equal_shapes, memory_of, shapes_of_7b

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
    """Takes the seconds of named pieces of work, and the bytes that they move over a GPU's bus."""

    def __init__(self, memory: InHostMemory | OnDevice) -> None:
        self._memory = memory
        self._samples: dict[str, list[tuple[float, int]]] = {}

    def time(self, name: str, work: Callable[[], Result], *, overlaps: bool = False) -> Result:
        """`overlaps` is for work beside an upload, whose kernels a wait for the device would include."""
        if not overlaps:
            self._memory.wait()
        moved, start = self._memory.bus_bytes(), time.perf_counter()
        result = work()
        if not overlaps:
            self._memory.wait()
        sample = time.perf_counter() - start, self._memory.bus_bytes() - moved
        self._samples.setdefault(name, []).append(sample)
        return result

    def add_up(self, *names: str) -> None:
        """Records the sum of the last samples of those names."""
        seconds, moved = zip(*(self._samples[name][-1] for name in names), strict=True)
        self._samples.setdefault(" + ".join(names), []).append((sum(seconds), sum(moved)))

    def report(self) -> None:
        for name, samples in self._samples.items():
            seconds, moved = zip(*samples, strict=True)
            bus = f", {statistics.median(moved) / MIB:.0f} MiB over the bus" if any(moved) else ""
            print(
                f"{name} {statistics.median(seconds):.3f} s ({min(seconds):.3f} to {max(seconds):.3f}){bus}"
            )


def publish(store: str, arguments: argparse.Namespace) -> None:
    memory = memory_of(arguments.device)
    weights = memory.make(shapes_of_7b() if arguments.like_7b else equal_shapes(arguments.gib))
    model = sum(tensor.nbytes for tensor in weights.values()) / MIB
    extra = start_watching_memory()
    watch = Stopwatch(memory)
    options = pulsepack.Options(threads=arguments.threads)
    settings = {name: getattr(arguments, name) for name in ("copy_on", "digest", "encoding")}
    with pulsepack.Publisher(store, options=options, **settings) as publisher:
        watch.time("first publish", partial(publisher.publish, weights))
        memory.change(weights, arguments.changed)
        # This one may pin the publisher's copy, so it stays out of the medians.
        watch.time("second publish", partial(publisher.publish, weights))
        for step in range(2, arguments.steps + 1):
            memory.change(weights, arguments.changed)
            if step % 2 == 0:
                published = watch.time("publish", lambda: publisher.publish(weights))
                continue
            memory.wait()
            upload = watch.time("capture", lambda: publisher.publish(weights, wait=False), overlaps=True)
            published = watch.time("then encode and upload", upload.result, overlaps=True)
    print(f"model {model:.0f} MiB, {arguments.changed:.1%} changed, {arguments.threads} threads; medians")
    if arguments.device != "cpu":
        print(f"copy_on={arguments.copy_on}")
    print(f"last delta {published.delta_size} bytes, for {published.changed_elements} changed elements")
    watch.report()
    print(f"publisher's extra memory: {extra():.0f} MiB (bar: {1.1 * model + 256:.0f})", flush=True)


def follow(store: str, arguments: argparse.Namespace) -> None:
    memory = memory_of(arguments.device)
    follower = pulsepack.Follower(store, options=pulsepack.Options(threads=arguments.threads))
    weights = memory.load(follower)
    follower.prepare(weights, 0)  # tensors that have moved to a device are hashed once
    model = sum(tensor.nbytes for tensor in weights.values()) / MIB
    copies = memory.whole_copies(weights, arguments.threads) if arguments.copies else {}
    extra = start_watching_memory()
    watch = Stopwatch(memory)
    for step in range(1, arguments.steps + 1):
        update = watch.time("prepare", partial(follower.prepare, weights, step))
        assert update is not None
        check = step % 2 == 1
        watch.time(f"commit(check={check})", partial(update.commit, check=check))
        watch.add_up("prepare", f"commit(check={check})")
        for name, copy in copies.items():
            watch.time(name, copy)
    watch.report()
    print(f"follower's extra memory: {extra():.0f} MiB (bar: {0.1 * model + 256:.0f})", flush=True)
    if pulsepack.digest(weights, digest=arguments.digest) != pulsepack.log(store, last=1)[0].weights_digest:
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
    parser.add_argument("--copy-on", choices=["host", "gpu"], default="host", help="as for Publisher")
    parser.add_argument("--digest", choices=["sha256", "xxh3"], default="sha256", help="likewise")
    parser.add_argument("--encoding", choices=["auto", "fast"], default="auto", help="likewise")
    parser.add_argument(
        "--copies", action="store_true", help="also time whole copies of the model, to compare"
    )
    arguments = parser.parse_args()
    if arguments.steps < 3:
        parser.error("--steps must be at least 3: one to pin the copy, and one for each kind of publish")
    # A process for each side keeps their memory apart.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as store, processes:
        processes.submit(publish, store, arguments).result()
        processes.submit(follow, store, arguments).result()


if __name__ == "__main__":
    main()
