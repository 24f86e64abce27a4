"""The two halves of a round, for a transport of your own. A call that raises an Error has changed nothing."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from .. import _core
from .._settings import DEFAULT_OPTIONS, Options, StrPath, whole_number
from .._tensors import Tensors
from ._arguments import Gate, Outer, Trust, key_files, rank_number, read, written

Payload: TypeAlias = bytes | bytearray | memoryview


def contribute(
    theta: Tensors,
    local: Tensors,
    error: Tensors,
    rank: int = 0,
    *,
    round: int = 1,
    gate: Gate = "bf16",
    key: StrPath | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> bytes:
    """Returns the part of `error + (theta - local)` that passes the gate, and leaves the rest in `error`."""
    views = read("theta", theta), read("the local weights", local), written("the error buffer", error)
    number = whole_number("round", round, least=1)
    return _core.loco_contribute(*views, number, rank_number(rank), str(gate), key, options)


def take_back(error: Tensors, payload: Payload, *, options: Options = DEFAULT_OPTIONS) -> None:
    """Adds a payload back to the error buffer that it came from. Call it if its round left it out."""
    _core.loco_take_back(written("the error buffer", error), np.frombuffer(payload, np.uint8), options)


def outer_step(
    theta: Tensors,
    momentum: Tensors,
    payloads: Iterable[Payload],
    lr: float = 0.7,
    mu: float = 0.9,
    *,
    divisor: int | None = None,
    trust: Trust = None,
    options: Options = DEFAULT_OPTIONS,
) -> str:
    """Updates `theta` and `momentum` in place, and returns theta's new weights digest.

    The payloads are summed in order of rank, and divided by `divisor`, by default their number.
    """
    views = written("theta", theta), written("the momentum", momentum)
    bundles = [np.frombuffer(payload, np.uint8) for payload in payloads]
    return _core.loco_outer_step(*views, bundles, Outer(lr, mu, divisor), key_files(trust), options)
