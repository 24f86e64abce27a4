"""One rank's part in loading tensors: it fetches its pieces, passes them on, and writes what it needs."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import LoadPlanner, ReadItem

from .. import _core
from .._access import ByteArray
from .._boxes import Box
from .._ranks import Ranks
from .._tensors import itemsize_of, stored_shape, tensor_from
from ..errors import UsageError
from ._sharing import Need, Round, TensorType


def box_of_item(item: ReadItem) -> Box:
    return Box(tuple(item.storage_offsets) or (0,), tuple(item.lengths) or (1,))


class TensorLoad:
    def __init__(
        self,
        step: _core.StepReader,
        types: Mapping[str, TensorType],
        items: Sequence[ReadItem],
        planner: LoadPlanner,
        ranks: Ranks,
    ) -> None:
        self._step, self._types, self._items, self._planner, self._ranks = step, types, items, planner, ranks
        self._receipts: list[bytes] = []
        self._outgoing: list[tuple[int, ByteArray]] = []
        self._incoming: list[tuple[int, ByteArray]] = []
        self._parts: list[tuple[str, Need, Any]] = []

    def run(self, rounds: Sequence[Round]) -> None:
        for current in rounds:
            self._ranks.agree(functools.partial(self._write_and_fetch, current))
            self._ranks.exchange(self._outgoing, self._incoming)
        self._ranks.agree(self._finish, self._verify)

    def _write_and_fetch(self, current: Round) -> None:
        self._write()
        buffers = [np.empty(piece.size, np.uint8) for piece in current.fetches]
        ranges = [
            (piece.name, piece.start * self._types[piece.name].row_size, data)
            for piece, data in zip(current.fetches, buffers, strict=True)
        ]
        self._receipts.append(self._step.read_ranges(ranges))
        for piece, data in zip(current.fetches, buffers, strict=True):
            rows = data.reshape(piece.end - piece.start, *self._types[piece.name].shape[1:], -1)
            for need in piece.needs:
                part = rows[
                    Box((need.box.offset[0] - piece.start, *need.box.offset[1:]), need.box.sizes).slices
                ]
                if need.rank == self._ranks.rank:
                    self._parts.append((piece.name, need, part))
                else:
                    self._outgoing.append((need.rank, part.ravel()))
        for sender, name, need in current.receives:
            data = np.empty(math.prod(need.box.sizes) * itemsize_of(self._types[name].dtype), np.uint8)
            self._incoming.append((sender, data))
            self._parts.append((name, need, data))

    def _write(self) -> None:
        self._ranks.check_all_live()
        parts, self._parts, self._outgoing, self._incoming = self._parts, [], [], []
        for name, need, data in parts:
            item, dtype = self._items[need.item], self._types[name].dtype
            sizes = need.box.sizes if item.lengths else ()
            values = tensor_from(data.ravel(), dtype, stored_shape(sizes, dtype), "torch")
            self._write_item(_narrowed(item, need.box), values)

    def _write_item(self, item: ReadItem, values: Any) -> None:
        target = self._planner.resolve_tensor(item).detach()
        if target.shape != values.shape:
            raise UsageError(
                f"the planner gives the shape {tuple(target.shape)} for a part of {item.dest_index.fqn!r} "
                f"that has {tuple(values.shape)}"
            )
        target.copy_(values)
        self._planner.commit_tensor(item, target)

    def _finish(self) -> list[bytes]:
        self._write()
        return self._receipts

    def _verify(self, receipts: list[list[bytes]]) -> list[None]:
        self._step.check_receipts([receipt for own in receipts for receipt in own])
        return [None] * len(receipts)


def _narrowed(item: ReadItem, box: Box) -> ReadItem:
    """The item for those of its rows that `box` has."""
    if box == box_of_item(item):
        return item
    first = item.dest_offsets[0] + box.offset[0] - item.storage_offsets[0]
    dest_offsets = torch.Size((first, *item.dest_offsets[1:]))
    return ReadItem(
        item.type,
        item.dest_index,
        dest_offsets,
        item.storage_index,
        torch.Size(box.offset),
        torch.Size(box.sizes),
    )
