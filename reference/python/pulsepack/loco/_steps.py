"""The two halves of a round, and their arguments. A call that raises an Error has changed nothing."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .. import _core
from .._settings import DEFAULT_OPTIONS, Options, StrPath, whole_number
from .._tensors import Tensors, View, is_torch, read_bytes, views_of
from ..errors import UsageError

Gate: TypeAlias = Literal["bf16", "f16", "f8_e4m3", "f8_e5m2", "everything"]
Trust: TypeAlias = StrPath | Iterable[StrPath] | None
Payload: TypeAlias = bytes | bytearray | memoryview


def _float_views(role: str, tensors: Tensors) -> list[View]:
    views = views_of(tensors)
    for view in views:
        if view.dtype != "F32":
            raise UsageError(f"tensor {view.name!r} of {role} is {view.dtype}; PULSELoCo works on FP32")
    return views


def _is_plain(view: View) -> bool:
    return view.access is None and view.device == "cpu" and view.address % 4 == 0


def written(role: str, tensors: Tensors) -> list[View]:
    """Views of tensors that the extension changes in place. `role` names them in errors."""
    views = _float_views(role, tensors)
    for view in views:
        if not (view.writable and _is_plain(view)):
            raise UsageError(
                f"tensor {view.name!r} of {role} is changed in place, so it must be writable, contiguous, "
                "aligned and on the CPU"
            )
    return views


def read(role: str, tensors: Tensors) -> list[View]:
    """Views of tensors that are only read. Copies those that are strided, unaligned or on a GPU."""

    def plain(view: View) -> View:
        if _is_plain(view):
            return view
        tensor = tensors[view.name]
        if is_torch(tensor):
            array = tensor.numpy(force=True)
        elif view.device == "cpu":
            array = view.owner
        else:
            array = read_bytes(view, 0, view.size).view(np.float32).reshape(view.shape)
        return views_of({view.name: np.require(array, requirements=["C", "A"])})[0]

    return [plain(view) for view in _float_views(role, tensors)]


def key_files(trust: Trust) -> list[StrPath]:
    if trust is None:
        return []
    if not (files := [trust] if isinstance(trust, str | os.PathLike) else list(trust)):
        raise UsageError("trust names no key; pass None to accept any signer")
    return files


def rank_number(rank: int) -> int:
    return whole_number("rank", rank, most=_core.MAX_TRAINERS - 1)


@dataclass(frozen=True)
class Outer:
    lr: float
    mu: float
    divisor: int | None

    def __post_init__(self) -> None:
        if not all(isinstance(value, numbers.Real) and abs(value) < 3e38 for value in (self.lr, self.mu)):
            raise UsageError(f"lr and mu must be finite FP32 numbers, not {self.lr!r} and {self.mu!r}")
        if self.divisor is not None:
            whole_number("divisor", self.divisor, least=1, most=_core.MAX_TRAINERS)


@dataclass(frozen=True)
class TrainerSettings:
    rank: int
    trainers: int
    gate: str
    outer: Outer
    key: StrPath | None
    trust: list[StrPath]
    deadline: float
    quorum: int
    state_dir: StrPath | None

    def __post_init__(self) -> None:
        rank_number(self.rank)
        whole_number("trainers", self.trainers, least=1, most=_core.MAX_TRAINERS)
        whole_number("quorum", self.quorum, least=1, most=_core.MAX_TRAINERS)
        if not (isinstance(self.deadline, numbers.Real) and 0 <= self.deadline <= 10**9):
            raise UsageError(f"deadline must be from 0 to 1e9 seconds, not {self.deadline!r}")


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
