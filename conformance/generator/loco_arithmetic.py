"""The formulas of spec/loco.md, on all of a state's elements as one flat array."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

BF16, EVERYTHING = 1, 5
GATE_NAMES = {1: "bf16", 2: "f16", 3: "f8_e4m3", 4: "f8_e5m2", 5: "everything"}
# p, lowest and largest.
FORMATS = {1: (7, -126, 255 * 2.0**120), 2: (10, -14, 65504.0), 3: (3, -6, 448.0), 4: (2, -14, 57344.0)}


class Sent(NamedTuple):
    values: Floats
    mask: Mask


class Outer(NamedTuple):
    lr: float = 0.7
    mu: float = 0.9
    divisor: int = 0  # the number of contributions

    def fields(self, members: int) -> dict[str, int]:
        lr, mu = floats([self.lr, self.mu]).view(np.uint32).tolist()
        return {"lr": lr, "mu": mu, "divisor": self.divisor or members}


def floats(values: Sequence[float]) -> Floats:
    return np.array(values, np.float32)


def noise(seed: str, count: int, scale: float) -> Floats:
    """From Python's generator, whose sequence is the same in every release."""
    rng = Random(seed)
    return floats([(rng.random() - rng.random()) * scale for _ in range(count)])


def code(x: float, gate: int) -> tuple[float, float]:
    p, lowest, largest = FORMATS[gate]
    unit = 2.0 ** ((max(math.frexp(x)[1] - 1, lowest) if x else lowest) - p)
    magnitude = round(abs(x) / unit) * unit if math.isfinite(x) else math.inf
    return math.copysign(1, x), magnitude if magnitude <= largest else math.inf


def split(theta: Floats, local: Floats, error: Floats, gate: int = BF16) -> Sent:
    """All of s, and where it is sent."""
    with np.errstate(all="ignore"):
        update = error + (theta - local)
        pairs = zip(theta.tolist(), (theta - update).tolist(), strict=True)
    passes = [gate == EVERYTHING or (a.hex() != b.hex() and code(a, gate) != code(b, gate)) for a, b in pairs]
    return Sent(update, np.array(passes, np.bool_))


def stepped(theta: Floats, momentum: Floats, by_rank: Sequence[Sent], outer: Outer) -> tuple[Floats, Floats]:
    lr, mu, divisor = floats([outer.lr, outer.mu, outer.divisor or len(by_rank)])
    total = np.zeros_like(theta)
    with np.errstate(all="ignore"):
        for values, mask in by_rank:
            total[mask] += values[mask]
        gradient = total / divisor
        momentum = mu * momentum + gradient
        return theta - lr * (gradient + mu * momentum), momentum
