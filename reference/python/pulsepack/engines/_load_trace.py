"""Learns where a model's loaders copy each tensor, by giving them tensors that note what is done to them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from ._loader import Place


def storage_of(tensor: Any) -> Any:
    """It does not keep the memory alive, and is never equal to that of a later tensor."""
    return StorageWeakRef(tensor.untyped_storage())


class _Copy(NamedTuple):
    box: tuple[slice, ...]
    storage: Any
    dtype: Any
    layout: tuple[tuple[int, ...], tuple[int, ...], int]
    """The sizes, strides and offset under which the storage has the box's elements in order."""


def _copy_of(whole: Any, source: Any, destination: Any) -> _Copy | None:
    """None unless `source` is a box of `whole`, in any order of its dimensions."""
    if source.dtype != whole.dtype or source.shape != destination.shape:
        return None
    axes = {stride: axis for axis, stride in enumerate(whole.stride()) if whole.shape[axis] > 1}
    dims = sorted(
        (dim for dim in range(source.ndim) if source.shape[dim] > 1), key=source.stride, reverse=True
    )
    sizes = {axes.get(source.stride(dim)): source.shape[dim] for dim in dims}
    box, offset = [], source.storage_offset() - whole.storage_offset()
    for axis, stride in enumerate(whole.stride()):
        start, offset = divmod(offset, stride)
        box.append(slice(start, start + sizes.get(axis, 1)))
    if (
        None in sizes
        or len(sizes) < len(dims)
        or any(it.stop > n for it, n in zip(box, whole.shape, strict=True))
    ):
        return None
    shape, strides = (tuple(it[dim] for dim in dims) for it in (destination.shape, destination.stride()))
    return _Copy(
        tuple(box), storage_of(destination), destination.dtype, (shape, strides, destination.storage_offset())
    )


@dataclass
class Trace:
    """What the loaders did with one tensor."""

    copies: list[_Copy | None] = field(default_factory=list)
    """None stands for any use but a plain copy of a box."""

    def watch(self, whole: Any) -> Any:
        return _Watched(whole, whole, self)

    def places(self, tensors: dict[Any, Any]) -> list[Place] | None:
        """`tensors` has the model's, by storage_of(). None unless the loaders only copied it into those."""
        places = []
        for it in self.copies:
            if it is None or (tensor := tensors.get(it.storage)) is None or tensor.dtype != it.dtype:
                return None
            places.append(Place(it.box, tensor.data.as_strided(*it.layout)))
        return places


class _Watched(torch.Tensor):
    """Loaders may run on threads of their own, where a dispatch mode would not see them."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, view: Any, *_: Any) -> Any:
        return torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device=view.device
        )

    def __init__(self, view: Any, whole: Any, trace: Trace) -> None:
        self._view, self._whole, self._trace = view, whole, trace

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        watched = [it for it in pytree.tree_leaves((given, named)) if isinstance(it, cls)]
        arguments, keywords = pytree.tree_map_only(cls, lambda it: it._view, (given, named or {}))
        result, first = operation(*arguments, **keywords), watched[0]
        if operation is torch.ops.aten.copy_.default and not isinstance(given[0], cls):
            first._trace.copies.append(_copy_of(first._whole, first._view, arguments[0]))
            return result
        views = [it for it in pytree.tree_leaves(result) if isinstance(it, torch.Tensor)]
        if operation.is_view and views and all(storage_of(it) == storage_of(first._whole) for it in views):
            return pytree.tree_map_only(torch.Tensor, lambda it: cls(it, first._whole, first._trace), result)
        for it in watched:
            it._trace.copies.append(None)
        return result
