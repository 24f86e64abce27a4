"""Checks the ranks' shards, and picks one rank to gather each tensor that cannot be encoded where it lies.

A block is a contiguous range of bytes. So a tensor that is split by rows stays where it is, and one that is
split in any other way, or has to be converted whole, is gathered. The least loaded rank gathers it.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ._boxes import Box
from ._parts import connected_groups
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


def _check_copies(name: str, holders: dict[int, Offer], plans: list[GatherPlan]) -> None:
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
                    "give each rank's part as pulsepack.distributed.Shard(tensor, offset, shape)"
                )


def _gather(name: str, holders: dict[int, Offer], owner: int) -> Gather:
    pieces: dict[Box, tuple[int, int, Box]] = {}
    for rank in sorted(holders, key=lambda rank: rank != owner):
        for number, box in enumerate(holders[rank].boxes):
            if math.prod(box.sizes):
                pieces.setdefault(box, (rank, number, box))
    if not _cover_exactly(tuple(sorted(pieces)), holders[owner].shape):
        raise UsageError(f"the shards of tensor {name!r} overlap or leave gaps; call publish() on every rank")
    return Gather(name, owner, list(pieces.values()))


def plan_gathers(offers: Sequence[dict[str, Offer]]) -> list[GatherPlan]:
    """`offers` and the result have an entry for each rank. All ranks have their gathers in one order."""
    holders: dict[str, dict[int, Offer]] = defaultdict(dict)
    for rank, offered in enumerate(offers):
        for name, offer in offered.items():
            holders[name][rank] = offer
    plans = [GatherPlan() for _ in offers]
    groups = []
    for name, by_rank in holders.items():
        _check_copies(name, by_rank, plans)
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
