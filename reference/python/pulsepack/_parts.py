"""How the tensors of a checkpoint come from those that a program holds, one at a time."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._access import ByteArray, TorchAccess

Tensors: TypeAlias = Mapping[str, Any]
Converter: TypeAlias = Callable[[Tensors], Tensors]

# Tensors are read in name order, which interleaves the results of a few converters.
_CACHED_CONVERSIONS = 4


class Window(NamedTuple):
    """A view of a source. The offset is from the source's first element."""

    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Part:
    """One tensor of the checkpoint: its source as it is, a window on it, or one result of `convert`."""

    sources: tuple[str, ...]
    like: Any = None
    """A tensor with the part's shape and dtype, unless the part is its source as it is."""
    window: Window | None = None
    convert: Converter | None = None
    key: str = ""
    """The name of this part among the results of `convert`."""

    def value(self, sources: Tensors) -> Any:
        if self.convert is not None:
            return self.convert({name: sources[name] for name in self.sources})[self.key]
        source = sources[self.sources[0]]
        if self.window is None:
            return source
        strides, offset = self.window
        return source.detach().as_strided(self.like.shape, strides, source.storage_offset() + offset)


def chained(first: Mapping[str, Part], second: Mapping[str, Part]) -> dict[str, Part]:
    """Composes two conversions: `first` makes the tensors that `second` takes as its sources."""

    @functools.cache
    def converter(middle: tuple[str, ...], convert: Converter | None) -> Converter:
        def run(sources: Tensors) -> Tensors:
            values = {name: first[name].value(sources) for name in middle}
            if convert is not None:
                return convert(values)
            return {name: part.value(values) for name, part in second.items() if part.sources == middle}

        return run

    parts = {}
    for name, part in second.items():
        inner = [first[source] for source in part.sources]
        sources = tuple(dict.fromkeys(source for it in inner for source in it.sources))
        if part.like is None:
            parts[name] = inner[0]
        elif part.window is not None and inner[0].like is None:
            parts[name] = replace(part, sources=sources)
        else:
            parts[name] = Part(sources, part.like, None, converter(part.sources, part.convert), name)
    return parts


def connected_groups(groups: Iterable[Iterable[str]]) -> dict[str, frozenset[str]]:
    """Merges the groups that share a name. Returns the merged group of each name."""
    merged: dict[str, frozenset[str]] = {}
    for names in map(frozenset, groups):
        group = names.union(*(merged.get(name, ()) for name in names))
        merged.update(dict.fromkeys(group, group))
    return merged


def _converted(sources: Tensors, convert: Converter, names: tuple[str, ...], of_indices: bool) -> Tensors:
    torch = sys.modules["torch"]
    inputs, first = {name: sources[name] for name in names}, 0
    for name, source in inputs.items() if of_indices else ():
        inputs[name] = torch.arange(first, first + source.numel(), device=source.device).view(source.shape)
        first += source.numel()
    with torch.no_grad():
        return convert(inputs)


class _Conversions:
    """Runs converters for the library's threads, and remembers the last few results."""

    def __init__(self, sources: Tensors) -> None:
        self.sources = sources
        self.lock = threading.Lock()
        # A bound method would make a cycle, which keeps the sources alive until a garbage collection.
        self.results = functools.lru_cache(_CACHED_CONVERSIONS)(functools.partial(_converted, sources))


class ConvertedTensor:
    """A PyTorch tensor that is computed from others on demand, and never stored."""

    def __init__(self, part: Part, conversions: _Conversions) -> None:
        self._part, self._conversions = part, conversions
        self.sources = [conversions.sources[name] for name in part.sources]
        self.like = part.like
        self.recipe = f"{part.key} of {part.sources}"

    def _result(self, of_indices: bool) -> Any:
        part = self._part
        return self._conversions.results(part.convert, part.sources, of_indices)[part.key]

    def value(self) -> Any:
        with self._conversions.lock:
            return self._result(False)

    def drop_cache(self) -> None:
        self._conversions.results.cache_clear()

    def is_writable(self) -> bool:
        """True if the converter is a permutation; converting indices reveals it."""
        torch = sys.modules["torch"]
        value, indices = self.value(), self._result(True)
        if indices.dtype != torch.int64 or any(source.dtype != value.dtype for source in self.sources):
            return False
        elements = torch.cat([TorchAccess(source).bits.reshape(-1) for source in self.sources])
        if indices.numel() and not (indices.min() >= 0 and indices.max() < len(elements)):
            return False
        return bool(torch.equal(elements[indices.reshape(-1)], TorchAccess(value).bits.reshape(-1)))

    def read(self, offset: int, size: int) -> ByteArray:
        return TorchAccess(self.value().detach()).read(offset, size)

    def write(self, offset: int, positions: ByteArray, values: ByteArray) -> None:
        torch, width = sys.modules["torch"], self.like.itemsize
        bits = torch.from_numpy(values.view(f"i{width}"))
        within = (
            torch.from_numpy(positions.view(np.int32)).long() if positions.size else torch.arange(len(bits))
        )
        with torch.inference_mode(), self._conversions.lock:
            indices = self._result(True).reshape(-1)
            indices, bits = indices[(within + offset // width).to(indices.device)], bits.to(indices.device)
            for source in self.sources:
                here = (indices >= 0) & (indices < source.numel())
                TorchAccess(source).scatter(indices[here], bits[here])
                indices = indices - source.numel()


def tensors_of(parts: Mapping[str, Part], sources: Tensors) -> dict[str, Any]:
    """Copies nothing. What needs converting is converted when it is read."""
    conversions = _Conversions(sources)
    return {
        name: part.value(sources) if part.convert is None else ConvertedTensor(part, conversions)
        for name, part in parts.items()
    }
