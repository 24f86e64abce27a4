"""Turns a rank's shards into contiguous slices of the checkpoint's tensors, which it can encode."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from torch.distributed.tensor import DTensor

from ._boxes import Box, Fingerprints, Shard, box_of, shards_of
from ._gather_plan import Gather, GatherPlan, Offer
from ._models import Export
from ._parts import Part, tensors_of
from ._ranks import Ranks
from ._shards import Slice, read_bytes
from ._tensors import View, stored_shape, tensor_from, views_of
from .errors import UsageError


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
                shape, boxes = tuple(stated[0].shape), [box_of(name, shard) for shard in stated]
                self._shards[name] = stated
                if any(view.dtype != views[0].dtype for view in views) or any(
                    tuple(s.shape) != shape for s in stated
                ):
                    raise UsageError(f"the shards of tensor {name!r} differ in dtype or in the whole shape")
            prints = () if fingerprints is None or isinstance(given, DTensor) else map(fingerprints.of, views)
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
                    ranks.exchange({gather.owner: read_bytes(views[number], 0, views[number].size)}, {})
        for name in plan.dropped:
            del self.offers[name]

    def _receive(self, gather: Gather, ranks: Ranks) -> Any:
        views, shape = self._views[gather.name], self.offers[gather.name].shape
        if gather.name not in self._shards:
            return self._export.sources[gather.name]
        width = self._shards[gather.name][0].tensor.itemsize
        whole = np.empty((*shape, width), np.uint8)
        for rank, number, box in gather.pieces:
            if rank == ranks.rank:
                data = read_bytes(views[number], 0, views[number].size)
            else:
                data = np.empty(math.prod(box.sizes) * width, np.uint8)
                ranks.exchange({}, {rank: data})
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
