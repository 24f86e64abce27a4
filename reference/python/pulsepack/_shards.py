"""What each rank has of each tensor, which blocks it is assigned, and how it reads them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from . import _core
from ._access import Access, ByteArray
from ._tensors import Tensors, View, itemsize_of, read_bytes, views_of
from .errors import UsageError


@dataclass(frozen=True)
class Holding:
    """A whole tensor, of which a rank has the bytes from `start` to `end`."""

    dtype: str
    shape: tuple[int, ...]
    size: int
    start: int
    end: int
    memory: str
    """Identifies tied weights: the first of the names that share this memory."""


class Fragment(NamedTuple):
    name: str
    start: int
    end: int


class _Part(NamedTuple):
    rank: int
    start: int
    end: int


@dataclass
class RankPlan:
    tensors: dict[str, Holding]
    assigned: dict[str, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    """The ranges that this rank encodes, which are whole blocks."""
    sends: dict[int, list[Fragment]] = field(default_factory=lambda: defaultdict(list))
    receives: dict[int, list[Fragment]] = field(default_factory=lambda: defaultdict(list))


def _parts_of(name: str, holders: dict[int, Holding], loads: list[int]) -> list[_Part]:
    """Picks a rank for each byte range of the tensor: the least loaded of those that have it."""
    copies = defaultdict(list)
    for rank, holding in holders.items():
        if holding.start < holding.end:
            copies[holding.start, holding.end].append(rank)
    parts = [_Part(min(ranks, key=loads.__getitem__), *span) for span, ranks in sorted(copies.items())]
    size = next(iter(holders.values())).size
    if [0, *(part.end for part in parts)] != [*(part.start for part in parts), size]:
        raise UsageError(f"the shards of tensor {name!r} overlap or leave gaps; every rank has to take part")
    return parts


def _assign_blocks(
    name: str, parts: list[_Part], block_size: int, plans: list[RankPlan], loads: list[int]
) -> None:
    """A block that several ranks share goes to the least loaded of those that have much of it."""
    shared = defaultdict(list)
    ranges = []
    for rank, start, end in parts:
        inner_start = min(-(-start // block_size) * block_size, end)
        inner_end = max(end // block_size * block_size, inner_start)
        ranges.append(_Part(rank, inner_start, inner_end))
        for piece in (_Part(rank, start, inner_start), _Part(rank, inner_end, end)):
            if piece.start < piece.end:
                shared[piece.start // block_size].append(piece)
    for pieces in shared.values():
        # Going by size alone would give rank 0 every small tensor whose rows do not divide evenly.
        enough = max(piece.end - piece.start for piece in pieces) * 2 // 3
        owner = min((it.rank for it in pieces if it.end - it.start >= enough), key=loads.__getitem__)
        ranges.append(_Part(owner, pieces[0].start, pieces[-1].end))
        for rank, start, end in pieces:
            if rank != owner:
                plans[rank].sends[owner].append(Fragment(name, start, end))
                plans[owner].receives[rank].append(Fragment(name, start, end))
    for rank, start, end in sorted(ranges):
        if start < end:
            plans[rank].assigned[name].append((start, end))
            loads[rank] += end - start


def plan_ranks(holdings: Sequence[dict[str, Holding]], may_cast: bool) -> list[RankPlan]:
    """Gives each block to one rank. `holdings` and the result have an entry for each rank."""
    tensors: dict[str, Holding] = {}
    plans = [RankPlan(tensors) for _ in holdings]
    loads = [0] * len(holdings)
    first_names: dict[Hashable, str] = {}
    for name in sorted(set().union(*holdings)):
        holders = {rank: own[name] for rank, own in enumerate(holdings) if name in own}
        if len(types := {(holding.dtype, holding.shape) for holding in holders.values()}) > 1:
            raise UsageError(f"the ranks disagree on the dtype and shape of tensor {name!r}: {sorted(types)}")
        # Weights are tied if they share their memory on every rank that has some of them.
        places = tuple((rank, it.start, it.memory) for rank, it in holders.items() if it.start < it.end)
        first = first_names.setdefault((*types, places), name)
        tensors[name] = whole = replace(next(iter(holders.values())), memory=first)
        if first == name:
            # After the cast, one block of BF16 comes from two blocks of F32.
            block_size = _core.BLOCK_SIZE * (2 if may_cast and whole.dtype == "F32" else 1)
            _assign_blocks(name, _parts_of(name, holders, loads), block_size, plans, loads)
        else:
            for plan in plans:
                plan.assigned[name] = plan.assigned[first]
    return plans


class Slice(NamedTuple):
    """Consecutive elements of a tensor of `total` elements, starting at the flat index `first`."""

    elements: Any
    shape: tuple[int, ...]
    total: int
    first: int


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
                width = itemsize_of(view.dtype)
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
        return [self._whole_view(name, whole, readers[whole.memory]) for name, whole in plan.tensors.items()]

    def _whole_view(self, name: str, whole: Holding, reader: _RankBytes) -> View:
        view = View(
            name, whole.dtype, whole.shape, whole.size, 0, (), "cpu", False, cast(Access, reader), self
        )
        shard = self._views.get(whole.memory)
        if shard is None or shard.cuda_device is None or not shard.size:
            return view
        own = self.holdings[whole.memory]
        return replace(view, device_range=(shard.cuda_device, shard.address, own.start, own.end))
