"""How the tensors of a checkpoint come from those that a program holds, one at a time."""

import functools
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from ._access import ComputedTensor, TorchAccess
from ._tensors import Tensors

Converter: TypeAlias = Callable[[Tensors], Tensors]

# Tensors are read in the order of their names, in which the results of a few converters alternate.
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
    """Which of the results."""

    def value(self, sources: Tensors) -> Any:
        if self.convert is not None:
            return self.convert({name: sources[name] for name in self.sources})[self.key]
        source = sources[self.sources[0]]
        if self.window is None:
            return source
        strides, offset = self.window
        return source.detach().as_strided(self.like.shape, strides, source.storage_offset() + offset)


def chained(first: Mapping[str, Part], second: Mapping[str, Part]) -> dict[str, Part]:
    """The parts of `second`, whose sources are the parts of `first`, in terms of the sources of those."""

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


@dataclass
class _Conversions:
    """Runs converters for the library's threads, and remembers the last few results."""

    sources: Tensors
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.results = functools.lru_cache(_CACHED_CONVERSIONS)(self._run)

    def _run(self, convert: Converter, names: tuple[str, ...], of_places: bool) -> Tensors:
        torch = sys.modules["torch"]
        inputs, first = {name: self.sources[name] for name in names}, 0
        for name, source in inputs.items() if of_places else ():
            inputs[name] = torch.arange(first, first + source.numel(), device=source.device).view(
                source.shape
            )
            first += source.numel()
        with torch.no_grad():
            return convert(inputs)


class _ConvertedTensor(ComputedTensor):
    """It can be written if its converter only moves elements, since converting their numbers tells where."""

    def __init__(self, part: Part, conversions: _Conversions) -> None:
        self._part, self._conversions = part, conversions
        self._sources = [conversions.sources[name] for name in part.sources]
        super().__init__(part.like, self._sources[0], f"{part.key} of {part.sources}")

    def _result(self, of_places: bool) -> Any:
        part = self._part
        return self._conversions.results(part.convert, part.sources, of_places)[part.key]

    def value(self) -> Any:
        with self._conversions.lock:
            return self._result(False)

    def forget(self) -> None:
        self._conversions.results.cache_clear()

    def is_writable(self) -> bool:
        torch = sys.modules["torch"]
        value, places = self.value(), self._result(True)
        if places.dtype != torch.int64 or any(source.dtype != value.dtype for source in self._sources):
            return False
        elements = torch.cat([TorchAccess(source).bits.reshape(-1) for source in self._sources])
        if places.numel() and not (places.min() >= 0 and places.max() < len(elements)):
            return False
        return bool(torch.equal(elements[places.reshape(-1)], TorchAccess(value).bits.reshape(-1)))

    def scatter(self, positions: Any, bits: Any) -> None:
        with self._conversions.lock:
            places = self._result(True).reshape(-1)
            places, bits = places[positions.to(places.device)], bits.to(places.device)
            for source in self._sources:
                here = (places >= 0) & (places < source.numel())
                TorchAccess(source).scatter(places[here], bits[here])
                places = places - source.numel()


def tensors_of(parts: Mapping[str, Part], sources: Tensors) -> dict[str, Any]:
    """Copies nothing. What needs converting is converted when it is read."""
    conversions = _Conversions(sources)
    return {
        name: part.value(sources) if part.convert is None else _ConvertedTensor(part, conversions)
        for name, part in parts.items()
    }
