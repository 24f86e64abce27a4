"""Following a store from an inference worker."""

import math
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._settings import DEFAULT_OPTIONS, Options, StrPath, step_number
from ._steps import StepInfo
from ._tensors import (
    Framework,
    Tensors,
    View,
    check_framework,
    framework_of,
    tensor_from,
    views_of,
    wait_for_devices,
)
from .errors import UsageError, WrongBaseError


class Patch(NamedTuple):
    """New values for one tensor, by its name and shape in the checkpoint."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    values: Any
    """Flat and absolute."""
    indices: Any | None
    """Flat and ascending: int32, or int64 for a larger tensor. None if `values` is the whole tensor."""


def _step_of(fields: dict[str, Any]) -> StepInfo:
    return StepInfo(**{name: value for name, value in fields.items() if name != "metadata"})


class Update:
    """A step that is fetched and verified, and not yet written."""

    def __init__(self, core: _core.Update, lock: threading.Lock, weights: Tensors, views: list[View]) -> None:
        self._core, self._lock, self._weights, self._views = core, lock, weights, views
        self._is_committed = False
        fields = core.step()
        self.info = _step_of(fields)
        self.step = self.info.step
        self.metadata: dict[str, str] = fields["metadata"]

    def patches(self, framework: Framework | None = None) -> Iterator[Patch]:
        """A patch for each tensor that changes, in the framework of the weights unless one is given."""
        framework = framework or framework_of(self._weights)
        check_framework(framework)
        for tensor in range(self._core.tensor_count()):
            with self._lock:
                found = self._core.patch(tensor)
            if found is None:
                continue
            name, dtype, shape, index_bytes, value_bytes = found
            indices = None
            if count := index_bytes.size // 8:
                bits = 32 if math.prod(shape) < 2**31 else 64
                narrowed = index_bytes.view(np.int64).astype(f"int{bits}", copy=False)
                indices = tensor_from(narrowed.view(np.uint8), f"I{bits}", [count], framework)
            values = tensor_from(value_bytes, dtype, [count or math.prod(shape)], framework)
            yield Patch(name, tuple(shape), values.dtype, values, indices)

    def commit(self, *, check: bool = True) -> None:
        """Writes the changes in place.

        If the weights changed since prepare(), it raises WrongBaseError and leaves them as they are.
        With check=False their contents are not read for that.
        """
        with self._lock:
            if self._is_committed:
                return
            prepared = set(self._views)
            if moved := prepared.symmetric_difference(views_of(self._weights)):
                name = min(view.name for view in moved)
                raise WrongBaseError(f"tensor {name!r} was replaced after prepare(); prepare again")
            self._core.commit(bool(check))
            wait_for_devices(self._views)
            self._is_committed = True


class Follower:
    """Keeps weights at the head of a store.

    trust: the publisher's public key. Without it, the first key that is seen is pinned.
    dir: a mirror on disk, which the ranks of a machine share, for engines whose tensors cannot be a base.
    base: local weights, such as a hub snapshot, that save the mirror's first download where they match.
    partial: follow just the names that both the step and the weights have.
    """

    def __init__(
        self,
        store: StrPath,
        *,
        trust: StrPath | None = None,
        dir: StrPath | None = None,
        base: StrPath | None = None,
        partial: bool = False,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._core: _core.Follower | _core.Mirror
        if dir is None and base is None:
            self._core = _core.Follower(os.fspath(store), trust, bool(partial), options)
        elif dir is not None and not partial:
            self._core = _core.Mirror(os.fspath(store), dir, trust, base, options)
        else:
            raise UsageError("base= needs dir=, and partial= cannot go with dir=")
        self._lock = threading.Lock()

    @property
    def held(self) -> StepInfo | None:
        """The step that was last loaded, committed or recognised."""
        with self._lock:
            fields = self._core.held()
        return None if fields is None else _step_of(fields)

    def load(self, step: int | None = None, *, framework: Framework = "numpy") -> dict[str, Any]:
        """New tensors that hold `step`, by default the head."""
        check_framework(framework)
        if isinstance(self._core, _core.Mirror):
            raise UsageError("with dir=, the patches of the first prepare() bring every tensor")
        with self._lock:
            tensors = self._core.load(step_number(step))
        return {name: tensor_from(data, dtype, shape, framework) for name, dtype, shape, data in tensors}

    def prepare(self, weights: Tensors | None = None, step: int | None = None) -> Update | None:
        """Fetches and verifies the way to `step`, by default the head. None if the weights are there already.

        It only reads the weights, so they can go on serving.
        """
        if (weights is None) != isinstance(self._core, _core.Mirror):
            raise UsageError("prepare() takes the weights, unless the follower has a dir=")
        weights = {} if weights is None else weights
        views = views_of(weights)
        with self._lock:
            if isinstance(self._core, _core.Mirror):
                update = self._core.prepare(step_number(step))
            else:
                update = self._core.prepare(views, step_number(step))
        return None if update is None else Update(update, self._lock, weights, views)
