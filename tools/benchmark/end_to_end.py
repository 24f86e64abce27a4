"""Times the steps of a BF16 run from a trainer's memory to a follower's, through Python, on one thread.

pulsepack has its default checks, and a store in /dev/shm. Beside it runs the recipe of slime, its fastest
peer: XOR, zstd at level 1 and XXH3-128 of each tensor, in NumPy, with no store. Each step counts with the
least CPU time of its repeats. It needs safetensors, xxhash and zstandard.
"""

import argparse
import ctypes
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pulsepack
import xxhash
import zstandard
from safetensors.numpy import load_file

Bits: TypeAlias = np.typing.NDArray[np.uint16]
Weights: TypeAlias = dict[str, Any]
SETTINGS: dict[str, dict[str, Any]] = {
    "pulsepack": {},
    "pulsepack xxh3": {"digest": "xxh3"},
    "pulsepack xxh3, fast": {"digest": "xxh3", "encoding": "fast"},
}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Fresh pages for the temporary of each tensor would cost the recipe a quarter of its time."""
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(M_TRIM_THRESHOLD, -1) and libc.mallopt(M_MMAP_MAX, 0)):
        raise SystemExit("the allocator cannot be told to keep freed memory")


def bits_of(tensor: Any) -> Bits:
    bits: Bits = tensor.reshape(-1).view(np.uint16)
    return bits


class Method(Protocol):
    received: Weights

    def send(self, weights: Weights) -> int:
        """Returns the size of the delta."""

    def receive(self) -> None: ...


class XorRecipe:
    def __init__(self, first: Weights) -> None:
        self.received = {name: tensor.copy() for name, tensor in first.items()}
        self._sent = first
        self._delta: list[tuple[str, bytes, int]] = []

    def send(self, weights: Weights) -> int:
        self._delta = []
        for name, tensor in weights.items():
            flipped = bits_of(self._sent[name]) ^ bits_of(tensor)
            if flipped.any():
                self._delta.append(
                    (
                        name,
                        zstandard.compress(flipped.data, 1),
                        xxhash.xxh3_128_intdigest(bits_of(tensor).data),
                    )
                )
        self._sent = weights
        return sum(len(payload) for _, payload, _ in self._delta)

    def receive(self) -> None:
        for name, payload, checksum in self._delta:
            bits = bits_of(self.received[name])
            bits ^= np.frombuffer(zstandard.decompress(payload), np.uint16)
            if xxhash.xxh3_128_intdigest(bits.data) != checksum:
                raise SystemExit(f"{name} does not have its checksum")


class Pulsepack:
    def __init__(self, first: Weights, settings: dict[str, Any], cleanup: ExitStack) -> None:
        store = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        options = pulsepack.Options(threads=1)
        self._publisher = cleanup.enter_context(
            pulsepack.Publisher(store, anchor_every=0, options=options, **settings)
        )
        self._publisher.publish(first)
        self._follower = pulsepack.Follower(store, options=options)
        self.received = self._follower.load()

    def send(self, weights: Weights) -> int:
        return self._publisher.publish(weights).delta_size or 0

    def receive(self) -> None:
        if update := self._follower.prepare(self.received):
            update.commit()


@dataclass
class Totals:
    size: int = 0
    send_seconds: list[float] = field(default_factory=list)
    receive_seconds: list[float] = field(default_factory=list)

    def seconds(self) -> float:
        return sum(self.send_seconds) + sum(self.receive_seconds)


def take_step(method: Method, weights: Weights) -> tuple[int, float, float]:
    start = time.process_time()
    size = method.send(weights)
    sent = time.process_time()
    method.receive()
    received = time.process_time()
    if not all(np.array_equal(bits_of(method.received[name]), bits_of(weights[name])) for name in weights):
        raise SystemExit("the received weights are wrong")
    return size, sent - start, received - sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder of checkpoints, each with a model.safetensors")
    parser.add_argument("--last", type=int, default=4, help="how many checkpoints to use")
    parser.add_argument("--rounds", type=int, default=2, help="how often to go back and forth at each step")
    arguments = parser.parse_args()
    paths = sorted(arguments.run.glob("*/model.safetensors"))[-arguments.last :]
    if len(paths) < 2:
        parser.error(f"{arguments.run} has fewer than two checkpoints")
    keep_freed_memory()
    steps = [load_file(path) for path in paths]
    changes = size = 0
    with ExitStack() as cleanup:
        methods: dict[str, Method] = {"XOR + zstd-1 + XXH3": XorRecipe(steps[0])}
        methods |= {name: Pulsepack(steps[0], settings, cleanup) for name, settings in SETTINGS.items()}
        totals = {name: Totals() for name in methods}
        for old, new in pairwise(steps):
            changes += sum(int(np.count_nonzero(bits_of(old[name]) != bits_of(new[name]))) for name in new)
            size += sum(tensor.nbytes for tensor in new.values())
            # The methods take turns, so that a busy moment on the machine does not fall on one of them alone.
            tries = [
                {name: take_step(method, weights) for name, method in methods.items()}
                for weights in [new, old] * arguments.rounds + [new]
            ]
            for name, total in totals.items():
                total.size += tries[0][name][0]
                total.send_seconds.append(min(tried[name][1] for tried in tries))
                total.receive_seconds.append(min(tried[name][2] for tried in tries))
    print("| Method | Bits for each change | Send | Receive | Times as fast |\n|---|--:|--:|--:|--:|")
    recipe = next(iter(totals.values()))
    for name, total in totals.items():
        send, receive = (size / sum(seconds) / 1e9 for seconds in (total.send_seconds, total.receive_seconds))
        bits, lead = 8 * total.size / changes, recipe.seconds() / total.seconds()
        print(f"| {name} | {bits:.1f} | {send:.1f} | {receive:.1f} | {lead:.2f} |")


if __name__ == "__main__":
    main()
