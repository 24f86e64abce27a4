"""The state and the arithmetic. NumPy does each operation on binary32 by itself, as LOCO-1 asks.

No function changes its arguments, which keeps LOCO-8.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import BLOCK_SIZE
from ..digests import item_hash, weights_digest
from ..errors import require
from ..flatbuffers import Table

Floats = NDArray[np.floating[Any]]  # Always binary32.

# By gate: p, lowest and largest.
FORMATS = {1: (7, -126, 255 * 2.0**120), 2: (10, -14, 65504.0), 3: (3, -6, 448.0), 4: (2, -14, 57344.0)}
EVERYTHING = 5


class Shapes:
    """The tensors of a state, in order of name. Their elements, joined, make one array of `Floats`."""

    def __init__(self, tensors: list[Table]) -> None:
        self.tensors = tensors
        self.ranges = list(pairwise(accumulate((tensor.size // 4 for tensor in tensors), initial=0)))

    def split(self, values: Floats) -> list[bytes]:
        return [values[start:end].astype("<f4").tobytes() for start, end in self.ranges]

    def digest(self, values: Floats) -> bytes:
        return weights_digest(self.tensors, [item_hash(item) for item in self.split(values)])

    def blocks(self) -> Iterator[slice]:
        for start, end in self.ranges:
            for first in range(start, end, BLOCK_SIZE // 4):
                yield slice(first, min(first + BLOCK_SIZE // 4, end))


class Entries(NamedTuple):
    present: NDArray[np.bool_]
    values: Floats  # +0 where there is no entry.


def code(x: Floats, gate: int) -> NDArray[np.uint64]:
    """The bits of the rounded value as a binary64, in which all of this is exact. Overflow is infinity."""
    p, lowest, largest = FORMATS[gate]
    magnitude = np.abs(x.astype(np.float64))
    floor_log2 = np.frexp(magnitude)[1] - 1
    q = np.ldexp(1.0, np.maximum(floor_log2, lowest) - p)
    rounded = np.rint(magnitude / q) * q
    return np.copysign(np.where(rounded > largest, np.inf, rounded), x).view(np.uint64)


@np.errstate(all="ignore")
def contribute(theta: Floats, w: Floats, e: Floats, gate: int) -> tuple[Entries, Floats]:
    """The entries, and the new error buffer."""
    s = e + (theta - w)
    require(np.isfinite(s).all(), "LOCO-2: an update is not finite", "bad_checkpoint")
    sent = np.full(len(s), True) if gate == EVERYTHING else code(theta, gate) != code(theta - s, gate)
    return Entries(sent, np.where(sent, s, np.float32(0))), np.where(sent, np.float32(0), s)  # LOCO-3


def take_back(entries: Entries, e: Floats) -> Floats:
    """LOCO-4: the error buffer, if the round is sealed without these entries."""
    return np.where(entries.present, entries.values, e)


def float_of(bits: int) -> np.float32:
    return np.uint32(bits).view(np.float32)


@np.errstate(all="ignore")
def outer_step(theta: Floats, m: Floats, by_rank: list[Entries], settings: Table) -> tuple[Floats, Floats]:
    """The new theta and momentum. `settings` has `lr`, `mu` and `divisor` as a round does."""
    lr, mu = float_of(settings.lr), float_of(settings.mu)
    t = np.zeros_like(theta)
    for entries in by_rank:
        t = t + entries.values
    g = t / np.float32(settings.divisor)
    m = (mu * m) + g
    theta = theta - (lr * (g + (mu * m)))
    require(np.isfinite(theta).all() and np.isfinite(m).all(), "LOCO-5: the step overflows", "bad_checkpoint")
    return theta, m
