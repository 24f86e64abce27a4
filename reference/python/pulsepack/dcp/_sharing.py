"""Shares out a load, so that the ranks together fetch each byte about once.

A block of a small tensor holds the rows of many ranks, and every block of a replica is needed by all. So
tensors are cut into pieces, each of which one rank fetches, and passes on to the others that need it.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._boxes import Box
from .._tensors import itemsize_of

# Both neighbours fetch the block at a cut, so a piece has several blocks.
SMALLEST_PIECE = 8 << 20
LARGEST_PIECE = 64 << 20
ROUND_SIZE = 128 << 20


class TensorType(NamedTuple):
    """A scalar has the shape (1,) here, so that every tensor has rows."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:]) * itemsize_of(self.dtype)


class Need(NamedTuple):
    """What one of a rank's read items wants of a tensor."""

    rank: int
    item: int
    box: Box

    def within(self, start: int, end: int) -> "Need":
        rows = self.box.slices[0]
        first, last = max(rows.start, start), min(rows.stop, end)
        return self._replace(box=Box((first, *self.box.offset[1:]), (last - first, *self.box.sizes[1:])))


@dataclass
class Piece:
    name: str
    start: int
    end: int
    """The rows from `start` to `end`."""
    size: int
    needs: list[Need] = field(default_factory=list)


@dataclass
class Round:
    """What one rank does between two meetings of all."""

    fetches: list[Piece] = field(default_factory=list)
    receives: list[tuple[int, str, Need]] = field(default_factory=list)
    """The sender, the tensor and the part, in the order of that sender's pieces."""


def _copies(kind: TensorType, needs: Sequence[Need]) -> float:
    return max(sum(math.prod(need.box.sizes) for need in needs) / math.prod(kind.shape), 1)


def _cuts(kind: TensorType, needs: Sequence[Need], copies: float) -> Iterator[int]:
    """The first row of each piece. Pieces end where shards do, if those are large enough."""
    rows, fewest = kind.shape[0], -(-SMALLEST_PIECE // kind.row_size)
    most = max(int(LARGEST_PIECE / copies) // kind.row_size, fewest)
    edges = {edge for need in needs for edge in (need.box.slices[0].start, need.box.slices[0].stop)}
    start = 0
    for end in sorted(edges | {rows}):
        if end == rows or min(end - start, rows - end) >= fewest:
            count = -(-(end - start) // most)
            yield from (start + (end - start) * i // count for i in range(count))
            start = end


def _pieces(name: str, kind: TensorType, needs: Sequence[Need], copies: float) -> list[Piece]:
    """They cover the tensor, even where nobody needs it, because only a whole tensor can be verified."""
    starts = list(_cuts(kind, needs, copies))
    ends = [*starts[1:], kind.shape[0]]
    pieces = [Piece(name, a, b, (b - a) * kind.row_size) for a, b in zip(starts, ends, strict=True)]
    for need in needs:
        rows = need.box.slices[0]
        for piece in pieces[
            bisect.bisect_right(starts, rows.start) - 1 : bisect.bisect_left(starts, rows.stop)
        ]:
            piece.needs.append(need.within(piece.start, piece.end))
    return pieces


def _owners(pieces: Sequence[Piece], count: int) -> list[int]:
    """A rank takes runs of neighbours, since small blocks are stored and fetched together. It takes several
    runs, since some keys of a state cost more to fetch than others.
    """
    candidates = [{need.rank for need in piece.needs} or range(count) for piece in pieces]
    share = sum(piece.size for piece in pieces) / count
    loads = [0] * count
    owners: dict[int, int] = {}
    owner = run = 0
    # The pieces that leave no choice come first, and the small ones, which even out the rest, last.
    for i in sorted(range(len(pieces)), key=lambda i: (len(candidates[i]) > 1, pieces[i].size <= share / 8)):
        if owner not in candidates[i] or run + pieces[i].size > min(share / 8, ROUND_SIZE):
            owner, run = min(sorted(candidates[i]), key=loads.__getitem__), 0
        owners[i] = owner
        run += pieces[i].size
        loads[owner] += pieces[i].size
    return [owners[i] for i in range(len(pieces))]


def share_out(
    types: Mapping[str, TensorType], wanted: Sequence[Sequence[tuple[str, Box]]]
) -> list[list[Round]]:
    """`wanted` has each rank's read items. The result has each rank's rounds, equally many for all."""
    needs: dict[str, list[Need]] = defaultdict(list)
    for rank, items in enumerate(wanted):
        for item, (name, box) in enumerate(items):
            if math.prod(box.sizes):
                needs[name].append(Need(rank, item, box))
    copies = {name: _copies(types[name], it) for name, it in needs.items()}
    # A step's blocks are in the order of the tensors' names.
    pieces = [
        piece for name in sorted(needs) for piece in _pieces(name, types[name], needs[name], copies[name])
    ]
    rounds: dict[int, list[Round]] = defaultdict(lambda: [Round() for _ in wanted])
    traffic = [0.0] * len(wanted)
    for piece, owner in zip(pieces, _owners(pieces, len(wanted)), strict=True):
        current = rounds[int(traffic[owner] // ROUND_SIZE)]
        traffic[owner] += piece.size * copies[piece.name]
        current[owner].fetches.append(piece)
        for need in piece.needs:
            if need.rank != owner:
                current[need.rank].receives.append((owner, piece.name, need))
    return [[rounds[number][rank] for number in sorted(rounds)] for rank in range(len(wanted))]
