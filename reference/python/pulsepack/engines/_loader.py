"""Writes a step into an engine's model: sparsely where that is shown to be safe, and through its loaders
elsewhere.

A tensor takes sparse writes only if loading it is a plain copy, and if its bytes were seen to come through
the processing after a load unchanged. Every other tensor is loaded whole at every step, because the engine
runs that processing again on all of them.
"""

import abc
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .._access import unravelled
from .._follower import Patch, Update
from ._fit import listed

PLAIN_DTYPES = "BF16", "F16", "F32"
_SAMPLED_ELEMENTS = 256


class Place(NamedTuple):
    """Where a box of a checkpoint's tensor lies in this worker's model."""

    box: tuple[slice, ...]
    tensor: Any


class Write(NamedTuple):
    tensor: Any
    positions: tuple[Any, ...]
    values: Any

    def apply(self) -> None:
        *positions, values = (it.to(self.tensor.device) for it in (*self.positions, self.values))
        if len(positions) == 1:
            # On a CPU, this is three times as fast as indexing.
            self.tensor.index_copy_(0, positions[0], values)
        else:
            self.tensor[tuple(positions)] = values


@dataclass
class Staged:
    update: Update
    names: dict[str, str]
    """The step's name for each one that the model's loaders take."""
    writes: list[Write] | None = None
    """None if everything is to be loaded whole."""
    dense: set[str] = field(default_factory=set)

    def whole(self, names: set[str]) -> Iterator[tuple[str, Any]]:
        """One at a time, since each is a copy."""
        return ((name, self.update.whole(self.names[name], "torch")) for name in sorted(names))


def _writes_of(patch: Patch, places: list[Place]) -> Iterator[Write]:
    assert patch.indices is not None
    coordinates = unravelled(patch.indices.long(), patch.shape)
    for box, tensor in places:
        inside = torch.ones(len(patch.values), dtype=torch.bool)
        flat = torch.zeros(len(patch.values), dtype=torch.int64)
        for along, part in zip(coordinates, box, strict=True):
            inside &= (along >= part.start) & (along < part.stop)
            flat = flat * (part.stop - part.start) + along - part.start
        values = patch.values[inside].to(tensor.dtype)
        if tensor.is_contiguous():
            yield Write(tensor.view(-1), (flat[inside],), values)
        else:
            yield Write(tensor, unravelled(flat[inside], tensor.shape), values)


class Loader(abc.ABC):
    def __init__(self, model: Any, device: Any, logger: logging.Logger) -> None:
        self._model, self._device, self._logger = model, device, logger
        self.forget()

    def forget(self) -> None:
        """The next load is a full one."""
        self._places: dict[str, list[Place]] = {}
        self._surveyed: object = None
        self._samples: Any = None

    def stage(self, update: Update, names: dict[str, str]) -> Staged:
        """Touches no weights, and no device."""
        if not self._places or self._surveyed != (update.shapes, update.dtypes, names):
            return Staged(update, names)
        writes: list[Write] = []
        dense = set(names) - self._places.keys()
        # A tensor may go to two places, as the embeddings do in a server with a head of its own.
        plain: dict[str, list[str]] = {}
        for name in self._places:
            plain.setdefault(names[name], []).append(name)
        for patch in update.patches("torch"):
            for name in plain.get(patch.name, ()):
                if not self._takes_sparse(patch):
                    dense.add(name)
                else:
                    writes += _writes_of(patch, self._places[name])
        return Staged(update, names, writes, dense)

    def load(self, staged: Staged, is_full: bool) -> bool:
        """Returns whether it loaded every tensor whole."""
        if staged.writes is not None and self._places and not is_full:
            with self._reloading():
                # Another route may have replaced the weights.
                if not (is_full := not torch.equal(self._take_samples(), self._samples)):
                    for write in staged.writes:
                        write.apply()
                self._load_whole(staged, set(staged.names) if is_full else staged.dense)
                self._samples = self._take_samples()
            return is_full
        self.forget()
        self._load_and_survey(staged)
        self._surveyed = staged.update.shapes, staged.update.dtypes, staged.names
        dense = staged.names.keys() - self._places.keys()
        others = f", but not {listed(dense)}" if dense and self._places else ""
        self._logger.info(
            "%d of %d tensors take sparse updates%s", len(self._places), len(staged.names), others
        )
        return True

    @abc.abstractmethod
    def _reloading(self) -> contextlib.AbstractContextManager[None]:
        """Undoes the engine's processing after a load, and does it again."""

    @abc.abstractmethod
    def _load_whole(self, staged: Staged, names: set[str]) -> None:
        """Gives these tensors to the model's loaders."""

    @abc.abstractmethod
    def _load_and_survey(self, staged: Staged) -> None:
        """Loads every tensor, calls _adopt() for those that are plain copies, and takes the samples."""

    def _takes_sparse(self, patch: Patch) -> bool:
        return patch.indices is not None

    def _adopt(self, staged: Staged, name: str, places: list[Place]) -> bool:
        """Whether the tensor takes sparse writes from now on. The model must hold the step already."""
        whole = staged.update.whole(staged.names[name], "torch") if places else None
        if all(_is_kept(place, whole) for place in places):
            self._places[name] = places
        return name in self._places

    def _take_samples(self) -> Any:
        tensors = [place.tensor for places in self._places.values() for place in places]
        samples = [tensor[(0,) * (tensor.ndim - 1)][:_SAMPLED_ELEMENTS].float() for tensor in tensors]
        return torch.cat([torch.zeros(1, device=self._device), *samples]).view(torch.int32)


def _is_kept(place: Place, whole: Any) -> bool:
    """A tensor of equal elements would look the same after any reordering, so it shows nothing."""
    tensor = place.tensor
    if (
        not tensor.ndim
        or not tensor.numel()
        or tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32)
    ):
        return False
    expected = whole[place.box].reshape(tensor.shape).to(tensor.device, tensor.dtype)
    return bool(torch.equal(tensor, expected) and expected.min() != expected.max())
