"""Gives each block to one rank, and works out which fragments the others have to send it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ._core import BLOCK_SIZE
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
        raise UsageError(f"the shards of tensor {name!r} overlap or leave gaps; call publish() on every rank")
    return parts


def _assign_blocks(
    name: str, parts: list[_Part], block_size: int, plans: list[RankPlan], loads: list[int]
) -> None:
    """A block that several ranks share goes to the one that has the most of it."""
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
        owner = min(pieces, key=lambda piece: (piece.start - piece.end, loads[piece.rank])).rank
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
    """`holdings` and the result have an entry for each rank."""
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
            block_size = BLOCK_SIZE * (2 if may_cast and whole.dtype == "F32" else 1)
            _assign_blocks(name, _parts_of(name, holders, loads), block_size, plans, loads)
        else:
            for plan in plans:
                plan.assigned[name] = plan.assigned[first]
    return plans
