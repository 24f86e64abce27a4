"""What each rank has of each tensor, and how it reads the blocks that fall to it."""

import ctypes
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from . import _core
from ._access import Access, ByteArray
from ._shard_plan import Fragment, Holding, RankPlan
from ._tensors import Tensors, View, views_of


class Run(NamedTuple):
    """Consecutive elements of a tensor that has `total`, from the one numbered `first`."""

    elements: Any
    shape: tuple[int, ...]
    total: int
    first: int


def read_bytes(view: View, start: int, size: int) -> ByteArray:
    if view.cuda_device is not None:
        return _core.read_cuda(view.cuda_device, view.address + start, size)
    if view.access is not None:
        return view.access.read(start, size)
    return np.asarray((ctypes.c_uint8 * size).from_address(view.address + start), np.uint8)


class _HeldBytes:
    """Reads a whole tensor where this rank holds it: from its own shard, and from the fragments it got."""

    def __init__(self, shard: View | None, start: int) -> None:
        self._shard = shard
        self._start = start
        self.fragments: list[tuple[int, ByteArray]] = []

    def read(self, offset: int, size: int) -> ByteArray:
        end = offset + size
        pieces = [
            (max(start, offset), data[max(offset - start, 0) : end - start])
            for start, data in self.fragments
            if offset - len(data) < start < end
        ]
        if self._shard is not None and sum(len(data) for _, data in pieces) < size:
            first, last = max(offset, self._start), min(end, self._start + self._shard.size)
            pieces.append((first, read_bytes(self._shard, first - self._start, last - first)))
        pieces.sort(key=lambda piece: piece[0])
        return pieces[0][1] if len(pieces) == 1 else np.concatenate([data for _, data in pieces])


class Shards:
    """This rank's part of a checkpoint's tensors. Copies nothing but fragments."""

    def __init__(self, weights: Tensors) -> None:
        runs = {name: it for name, it in weights.items() if isinstance(it, Run)}
        local = {**weights, **{name: run.elements for name, run in runs.items()}}
        self._views = {view.name: view for view in views_of(local)}
        self.holdings: dict[str, Holding] = {}
        first_names: dict[Hashable, str] = {}
        for name, view in sorted(self._views.items()):
            shape, size, start = view.shape, view.size, 0
            if (run := runs.get(name)) is not None:
                width = run.elements.itemsize
                shape, size, start = run.shape, run.total * width, run.first * width
            memory = first_names.setdefault(
                (view.device, view.address, view.shape, view.strides, view.recipe), name
            )
            self.holdings[name] = Holding(view.dtype, shape, size, start, start + view.size, memory)

    def pack(self, fragments: list[Fragment]) -> ByteArray:
        return np.concatenate(
            [
                read_bytes(self._views[name], start - self.holdings[name].start, end - start)
                for name, start, end in fragments
            ]
        )

    def whole_views(self, plan: RankPlan, received: dict[int, ByteArray]) -> list[View]:
        """One for each tensor of the model. Only the ranges that the plan gives this rank can be read."""
        readers = {
            name: _HeldBytes(self._views.get(name), self.holdings.get(name, whole).start)
            for name, whole in plan.tensors.items()
        }
        for peer, fragments in plan.receives.items():
            rest = received[peer]
            for name, start, end in fragments:
                readers[name].fragments.append((start, rest[: end - start]))
                rest = rest[end - start :]
        blank = View("", "", (), 0, 0, (), "cpu", False, None, self)
        return [
            replace(
                blank,
                name=name,
                dtype=whole.dtype,
                shape=whole.shape,
                size=whole.size,
                access=cast(Access, readers[whole.memory]),
            )
            for name, whole in plan.tensors.items()
        ]
