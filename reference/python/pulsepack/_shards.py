"""What each rank has of each tensor, and how it reads the blocks that it is assigned."""

import ctypes
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from . import _core
from ._access import Access, ByteArray
from ._shard_plan import Fragment, Holding, RankPlan
from ._tensors import Tensors, View, views_of


class Slice(NamedTuple):
    """Consecutive elements of a tensor of `total` elements, starting at the flat index `first`."""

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


class _RankBytes:
    """Reads this rank's ranges of a tensor, from its own shard and from the fragments that it received."""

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
        slices = {name: it for name, it in weights.items() if isinstance(it, Slice)}
        local = {**weights, **{name: part.elements for name, part in slices.items()}}
        self._views = {view.name: view for view in views_of(local)}
        self.holdings: dict[str, Holding] = {}
        first_names: dict[Hashable, str] = {}
        for name, view in sorted(self._views.items()):
            shape, size, start = view.shape, view.size, 0
            if (part := slices.get(name)) is not None:
                width = part.elements.itemsize
                shape, size, start = part.shape, part.total * width, part.first * width
            memory = first_names.setdefault(view.place, name)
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
            name: _RankBytes(self._views.get(name), self.holdings.get(name, whole).start)
            for name, whole in plan.tensors.items()
        }
        for peer, fragments in plan.receives.items():
            rest = received[peer]
            for name, start, end in fragments:
                readers[name].fragments.append((start, rest[: end - start]))
                rest = rest[end - start :]
        accesses = {name: cast(Access, readers[whole.memory]) for name, whole in plan.tensors.items()}
        return [
            View(name, whole.dtype, whole.shape, whole.size, 0, (), "cpu", False, accesses[name], self)
            for name, whole in plan.tensors.items()
        ]
