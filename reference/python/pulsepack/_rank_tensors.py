"""Turns a rank's shards into contiguous slices of the checkpoint's tensors, which it can encode.

A block is a contiguous range of bytes. So a tensor that is split by rows stays where it is, and one that is
split in any other way, or has to be converted whole, is gathered. The least loaded rank gathers it.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch.distributed.tensor import DTensor

from ._boxes import Box, Fingerprints, Shard, box_of, shards_of
from ._models import Export
from ._parts import Part, connected_groups, tensors_of
from ._ranks import Ranks
from ._shards import Slice
from ._tensors import View, itemsize_of, read_bytes, stored_shape, tensor_from, views_of
from .errors import UsageError


@dataclass(frozen=True)
class Offer:
    """What one rank has of one tensor."""

    dtype: str
    shape: tuple[int, ...]
    boxes: tuple[Box, ...]
    fingerprints: tuple[bytes, ...]
    """One for each box. Empty for a DTensor, whose copies PyTorch keeps equal."""
    may_differ: bool
    group: tuple[str, ...]
    """The tensors that are converted together with this one, and so must be gathered on the same rank."""

    @property
    def is_whole(self) -> bool:
        return [box.sizes for box in self.boxes] == [self.shape]

    @property
    def is_rows(self) -> bool:
        return len(self.boxes) == 1 and self.boxes[0].sizes[1:] == self.shape[1:]


class Gather(NamedTuple):
    name: str
    owner: int
    pieces: list[tuple[int, int, Box]]
    """For each box: the rank that sends it, its index among that rank's boxes, and the box."""


@dataclass
class GatherPlan:
    gathers: list[Gather] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)
    """The tensors that this rank leaves to another."""


@functools.lru_cache(256)
def _cover_exactly(boxes: tuple[Box, ...], shape: tuple[int, ...]) -> bool:
    return sum(math.prod(box.sizes) for box in boxes) == math.prod(shape) and not any(
        itertools.starmap(Box.overlaps, itertools.combinations(boxes, 2))
    )


def _check_copies(name: str, holders: dict[int, Offer], plans: list[GatherPlan], way_out: str) -> None:
    if len(types := {(offer.dtype, offer.shape) for offer in holders.values()}) > 1:
        raise UsageError(
            f"the ranks disagree on the dtype and shape of tensor {name!r}: {sorted(types)}; "
            "give parts of one tensor as pulsepack.distributed.Shard"
        )
    first: dict[Box, tuple[int, bytes]] = {}
    for rank, offer in list(holders.items()):
        for box, fingerprint in zip(offer.boxes, offer.fingerprints, strict=False):
            other, expected = first.setdefault(box, (rank, fingerprint))
            if fingerprint != expected and offer.may_differ:
                plans[rank].dropped.add(name)
                del holders[rank]
            elif fingerprint != expected:
                raise UsageError(
                    f"tensor {name!r} differs between ranks {other} and {rank}, so they are not replicas; "
                    f"{way_out}"
                )


def _gather(name: str, holders: dict[int, Offer], owner: int) -> Gather:
    pieces: dict[Box, tuple[int, int, Box]] = {}
    for rank in sorted(holders, key=lambda rank: rank != owner):
        for number, box in enumerate(holders[rank].boxes):
            if math.prod(box.sizes):
                pieces.setdefault(box, (rank, number, box))
    if not _cover_exactly(tuple(sorted(pieces)), holders[owner].shape):
        raise UsageError(f"the shards of tensor {name!r} overlap or leave gaps; every rank has to take part")
    return Gather(name, owner, list(pieces.values()))


def plan_gathers(offers: Sequence[dict[str, Offer]], way_out: str) -> list[GatherPlan]:
    """`offers` and the result have an entry for each rank. All ranks have their gathers in one order.

    `way_out` ends the error for copies that differ.
    """
    holders: dict[str, dict[int, Offer]] = defaultdict(dict)
    for rank, offered in enumerate(offers):
        for name, offer in offered.items():
            holders[name][rank] = offer
    plans = [GatherPlan() for _ in offers]
    groups = []
    for name, by_rank in holders.items():
        _check_copies(name, by_rank, plans, way_out)
        if any(offer.group or not offer.is_rows for offer in by_rank.values()):
            groups.append({name}.union(*(offer.group for offer in by_rank.values())))
    loads = [0] * len(offers)
    for names in sorted(map(sorted, set(connected_groups(groups).values()))):
        if all(offer.is_whole for name in names for offer in holders[name].values()):
            continue
        able = set.intersection(*(set(holders[name]) for name in names))
        owner = min(sorted(able), key=loads.__getitem__)
        for name in names:
            gather = _gather(name, holders[name], owner)
            loads[owner] += math.prod(holders[name][owner].shape)
            for rank in {owner, *(rank for rank, _, _ in gather.pieces)}:
                plans[rank].gathers.append(gather)
            for rank in holders[name].keys() - {owner}:
                plans[rank].dropped.add(name)
    return plans


def _is_slice(part: Part, shape: tuple[int, ...], source: Any) -> bool:
    """Whether the part is consecutive elements of its source."""
    if part.like is None:
        return True
    return part.window is not None and bool(part.like.is_contiguous() and source.is_contiguous() and shape)


class RankTensors:
    def __init__(self, export: Export, fingerprints: Fingerprints | None) -> None:
        """Without `fingerprints`, copies on several ranks are not compared."""
        self._export = export
        self._shards: dict[str, list[Shard]] = {}
        self._views: dict[str, list[View]] = {}
        self._gathered: dict[str, Any] = {}
        self.offers: dict[str, Offer] = {}
        used = {source for part in export.parts.values() for source in part.sources}
        for name in sorted(used):
            given = export.sources[name]
            stated = shards_of(name, given)
            if stated == []:
                continue
            views = [
                views_of({name: it})[0] for it in ([given] if stated is None else [s.tensor for s in stated])
            ]
            if stated is None:
                shape, boxes = views[0].shape, [Box((0,) * len(views[0].shape), views[0].shape)]
            else:
                shape = tuple(stated[0].shape)
                boxes = [box_of(name, shard, view) for shard, view in zip(stated, views, strict=True)]
                self._shards[name] = stated
                if any(view.dtype != views[0].dtype for view in views) or any(
                    tuple(s.shape) != shape for s in stated
                ):
                    raise UsageError(f"the shards of tensor {name!r} differ in dtype or in the whole shape")
            is_kept_equal = isinstance(given, DTensor) or name in export.kept_equal
            prints = () if fingerprints is None or is_kept_equal else map(fingerprints.of, views)
            self._views[name] = views
            self.offers[name] = Offer(
                views[0].dtype, shape, tuple(boxes), tuple(prints), name in export.buffers, ()
            )
        for part in export.parts.values():
            first = self.offers.get(part.sources[0])
            if first is not None and not _is_slice(part, first.shape, export.sources[part.sources[0]]):
                self.offers[part.sources[0]] = replace(first, group=tuple({*first.group, *part.sources}))

    def gather(self, plan: GatherPlan, ranks: Ranks) -> None:
        """One tensor at a time, so that little is in transit."""
        for gather in plan.gathers:
            views = self._views[gather.name]
            if gather.owner == ranks.rank:
                self._gathered[gather.name] = self._receive(gather, ranks)
                continue
            for rank, number, _ in gather.pieces:
                if rank == ranks.rank:
                    ranks.exchange([(gather.owner, read_bytes(views[number], 0, views[number].size))], [])
        for name in plan.dropped:
            del self.offers[name]

    def _receive(self, gather: Gather, ranks: Ranks) -> Any:
        views, shape = self._views[gather.name], self.offers[gather.name].shape
        if gather.name not in self._shards:
            return self._export.sources[gather.name]
        width = itemsize_of(views[0].dtype)
        whole = np.empty((*shape, width), np.uint8)
        for rank, number, box in gather.pieces:
            if rank == ranks.rank:
                data = read_bytes(views[number], 0, views[number].size)
            else:
                data = np.empty(math.prod(box.sizes) * width, np.uint8)
                ranks.exchange([], [(rank, data)])
            whole[box.slices] = data.reshape(*box.sizes, width)
        return tensor_from(whole.reshape(-1), views[0].dtype, stored_shape(shape, views[0].dtype), "torch")

    def tensors(self) -> dict[str, Any]:
        """By their names in the checkpoint: whole tensors, and a Slice of each of the others."""
        whole = {name: self._export.sources[name] for name in self.offers.keys() - self._shards.keys()}
        sharded = self.offers.keys() & self._shards.keys()
        whole |= {name: self._shards[name][0].tensor for name in sharded if self.offers[name].is_whole}
        whole |= self._gathered
        for name in whole.keys() & self._shards.keys():
            whole[name] = _strided_as(self._export.sources[name], whole[name])
        parts = self._export.parts
        tensors = tensors_of(
            {name: it for name, it in parts.items() if whole.keys() >= set(it.sources)}, whole
        )
        for name, part in parts.items():
            if name not in tensors and all(source in self.offers for source in part.sources):
                tensors[name] = self._slice_of(part)
        return tensors

    def _slice_of(self, part: Part) -> Slice:
        offer, local = self.offers[part.sources[0]], self._shards[part.sources[0]][0].tensor
        first = offer.boxes[0].offset[0] * math.prod(offer.shape[1:])
        if part.window is None:
            return Slice(local, stored_shape(offer.shape, offer.dtype), math.prod(offer.shape), first)
        count, skipped = part.like.numel(), part.window.offset - first
        start, end = max(skipped, 0), max(skipped + count, 0)
        return Slice(local.reshape(-1)[start:end], tuple(part.like.shape), count, min(start - skipped, count))


def _strided_as(source: Any, whole: Any) -> Any:
    """Gives a gathered tensor the strides of its DTensor, because Part.window assumes those."""
    if not isinstance(source, DTensor) or whole.stride() == source.stride():
        return whole
    return whole.new_empty_strided(source.shape, source.stride()).copy_(whole)
