"""Which part of each tensor a rank has, as boxes."""

import hashlib
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from ._access import TorchAccess
from ._tensors import View, is_torch, read_bytes
from .errors import UsageError

_FINGERPRINT_WORDS = 1 << 20


@dataclass(frozen=True)
class Shard:
    """A rank's part of a tensor of `shape`, which begins at `offset` in each dimension."""

    tensor: Any
    offset: Sequence[int]
    shape: Sequence[int]


class Box(NamedTuple):
    offset: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(*self, strict=True))

    def overlaps(self, other: "Box") -> bool:
        return all(
            a.start < b.stop and b.start < a.stop for a, b in zip(self.slices, other.slices, strict=True)
        )


def _ranges(indices: Any) -> list[tuple[int, int, int]]:
    """For each range of consecutive values: its position in `indices`, its first value and its length."""
    starts = [0, *((indices.diff() != 1).nonzero().flatten() + 1).tolist(), len(indices)]
    return [
        (start, int(indices[start]), end - start) for start, end in itertools.pairwise(starts) if start < end
    ]


def _shards_of_dtensor(name: str, tensor: Any) -> list[Shard]:
    """Finds the local part's global indices, by splitting index ranges as each placement split the tensor."""
    mesh, local = tensor.device_mesh, tensor.detach().to_local()
    if (coordinate := mesh.get_coordinate()) is None:
        return []
    indices = [torch.arange(size) for size in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if placement.is_partial():
            raise UsageError(
                f"tensor {name!r} is placed as {tensor.placements}; redistribute() it to sum its parts"
            )
        if not placement.is_replicate():
            along = indices[placement.dim].view(*[1] * placement.dim, -1)
            pieces, _ = placement._split_tensor(along, mesh.size(axis), with_padding=False, contiguous=False)
            indices[placement.dim] = pieces[coordinate[axis]].flatten()
    if local.numel() != math.prod(map(len, indices)) or (
        local.numel() and local.shape != tuple(map(len, indices))
    ):
        raise UsageError(f"the shard of tensor {name!r} is not the one that its placements would give")
    return [
        Shard(
            local[tuple(slice(at, at + size) for at, _, size in ranges)],
            [first for _, first, _ in ranges],
            tensor.shape,
        )
        for ranges in itertools.product(*map(_ranges, indices))
    ] or [Shard(local.new_empty((0, *tensor.shape[1:])), [0] * tensor.ndim, tensor.shape)]


def shards_of(name: str, given: Any) -> list[Shard] | None:
    """None for a plain tensor."""
    if isinstance(given, DTensor):
        return _shards_of_dtensor(name, given)
    shards = list(given) if isinstance(given, list | tuple) else [given]
    return shards if shards and all(isinstance(shard, Shard) for shard in shards) else None


def box_of(name: str, shard: Shard, view: View) -> Box:
    # The view's shape counts F4 values singly, and the offset counts them as the framework does.
    sizes = getattr(shard.tensor, "shape", view.shape)
    box = Box(tuple(map(operator.index, shard.offset)), tuple(sizes))
    if not len(box.offset) == len(box.sizes) == len(shard.shape) or not all(
        0 <= part.start <= part.stop <= size for part, size in zip(box.slices, shard.shape, strict=True)
    ):
        raise UsageError(
            f"a shard of tensor {name!r} with the shape {box.sizes} at {box.offset} is not inside "
            f"{tuple(shard.shape)}"
        )
    return box


class Fingerprints:
    """Tells whether ranks have the same bytes. A tensor on a GPU is summed there, without a copy."""

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(0)
        weights = torch.randint(-(2**63), 2**63 - 1, (_FINGERPRINT_WORDS,), generator=generator) | 1
        self._weights = {weights.device: weights}

    def of(self, view: View) -> bytes:
        on_device = None
        if view.device != "cpu" and is_torch(view.owner) and view.owner.is_contiguous():  # type: ignore[attr-defined]
            on_device = TorchAccess(view.owner).bits.view(torch.uint8)
        sums = []
        for start in range(0, view.size, 4 * _FINGERPRINT_WORDS):
            size = min(4 * _FINGERPRINT_WORDS, view.size - start)
            data = (
                torch.from_numpy(read_bytes(view, start, size))
                if on_device is None
                else on_device[start:][:size]
            )
            words = torch.cat([data, data.new_zeros(-size % 4)]).view(torch.int32)
            if words.device not in self._weights:
                self._weights[words.device] = self._weights[torch.device("cpu")].to(words.device)
            sums.append((words * self._weights[words.device][: len(words)]).sum())
        return hashlib.sha256(torch.stack(sums).cpu().numpy() if sums else b"").digest()
