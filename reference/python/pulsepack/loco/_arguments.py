"""Tensors and settings, checked and in the form that the extension reads."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._core import MAX_TRAINERS
from .._settings import StrPath, whole_number
from .._tensors import Tensors, View, views_of
from ..errors import UsageError

Gate: TypeAlias = Literal["bf16", "f16", "f8_e4m3", "f8_e5m2", "everything"]
Trust: TypeAlias = StrPath | Iterable[StrPath] | None


def _float_views(role: str, tensors: Tensors) -> list[View]:
    views = views_of(tensors)
    for view in views:
        if view.dtype != "F32":
            raise UsageError(f"tensor {view.name!r} of {role} is {view.dtype}; PULSELoCo works on FP32")
    return views


def _is_plain(view: View) -> bool:
    return view.access is None and view.address % 4 == 0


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
        array = tensor if isinstance(tensor, np.ndarray) else tensor.numpy(force=True)
        return views_of({view.name: np.require(array, requirements=["C", "A"])})[0]

    return [plain(view) for view in _float_views(role, tensors)]


def key_files(trust: Trust) -> list[StrPath]:
    if trust is None:
        return []
    if not (files := [trust] if isinstance(trust, str | os.PathLike) else list(trust)):
        raise UsageError("trust names no key; pass None to accept any signer")
    return files


def rank_number(rank: int) -> int:
    return whole_number("rank", rank, most=MAX_TRAINERS - 1)


@dataclass(frozen=True)
class Outer:
    lr: float
    mu: float
    divisor: int | None

    def __post_init__(self) -> None:
        if not all(isinstance(value, numbers.Real) and abs(value) < 3e38 for value in (self.lr, self.mu)):
            raise UsageError(f"lr and mu must be finite FP32 numbers, not {self.lr!r} and {self.mu!r}")
        if self.divisor is not None:
            whole_number("divisor", self.divisor, least=1, most=MAX_TRAINERS)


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
        whole_number("trainers", self.trainers, least=1, most=MAX_TRAINERS)
        whole_number("quorum", self.quorum, least=1, most=MAX_TRAINERS)
        if not (isinstance(self.deadline, numbers.Real) and 0 <= self.deadline <= 10**9):
            raise UsageError(f"deadline must be from 0 to 1e9 seconds, not {self.deadline!r}")
