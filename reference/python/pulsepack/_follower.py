"""Following a store from an inference worker."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _core
from ._access import ComputedTensor
from ._fork import CallLock
from ._models import Weights, is_module
from ._naming import Naming, naming_for
from ._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, step_name, step_number
from ._steps import Costs, StepInfo, step_info
from ._stored_step import StoredStep
from ._stores import Store, location_of
from ._tensors import (
    Framework,
    Places,
    Tensors,
    View,
    check_framework,
    framework_of,
    places_of,
    tensor_from,
    views_of,
    wait_for_devices,
)
from .errors import BusyError, NotFoundError, UnavailableError, UsageError, WrongBaseError, _log_notice


class Patch(NamedTuple):
    """New values for one tensor, by its name and shape in the checkpoint."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    values: Any
    """Flat and absolute."""
    indices: Any | None
    """Flat and ascending: int32, or int64 for a larger tensor. None if `values` is the whole tensor."""


class Head(NamedTuple):
    """The newest step's number, and the hash of its manifest."""

    step: int
    manifest: str


def _places(weights: Weights | None) -> Places | None:
    if is_module(weights):
        model: Any = weights
        members = model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False)
        return places_of(dict(chain(*members)))
    return places_of(weights) if isinstance(weights, Mapping) else None


class Update:
    """A step that is fetched and verified, and not yet written."""

    def __init__(
        self,
        core: _core.Update,
        lock: CallLock,
        tensors: Callable[[], Tensors],
        views: list[View],
        costs: Costs,
        are_unmoved: Callable[[], bool],
    ) -> None:
        self._are_unmoved = are_unmoved
        self._core, self._lock, self._tensors, self._views = core, lock, tensors, views
        self._is_committed = False
        fields = core.step()
        self.info = step_info(fields)
        self.step = self.info.step
        self.metadata: dict[str, str] = fields["metadata"]
        self.costs = costs
        """Of prepare(), and of commit() once that is done."""

    @functools.cached_property
    def _listing(self) -> dict[str, tuple[int, str, tuple[int, ...]]]:
        described = map(self._core.describe, range(self._core.tensor_count()))
        return {name: (number, dtype, tuple(shape)) for number, (name, dtype, shape) in enumerate(described)}

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every tensor of the step."""
        return {name: shape for name, (_, _, shape) in self._listing.items()}

    @functools.cached_property
    def dtypes(self) -> dict[str, str]:
        """Of every tensor of the step, as safetensors spells them."""
        return {name: dtype for name, (_, dtype, _) in self._listing.items()}

    def whole(self, name: str, framework: Framework | None = None) -> Any:
        """A new tensor with the step's values, whether or not they change."""
        framework = framework or framework_of(self._tensors())
        check_framework(framework)
        with self._lock:
            found = self._core.patch(self._listing[name][0], True) if name in self._listing else None
        if found is None:
            raise NotFoundError(f"the update has no tensor {name!r}")
        return tensor_from(found[4], found[1], found[2], framework)

    def patches(self, framework: Framework | None = None, *, dense: bool = False) -> Iterator[Patch]:
        """A patch for each tensor that changes, in the framework of the weights unless one is given.

        With dense=True, each is a whole tensor.
        """
        framework = framework or framework_of(self._tensors())
        check_framework(framework)
        for tensor in range(self._core.tensor_count()):
            with self._lock:
                found = self._core.patch(tensor, False)
                if dense and found is not None and found[3].size:
                    found = self._core.patch(tensor, True)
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
            start = time.perf_counter()
            if not self._are_unmoved() and (moved := set(self._views) ^ set(views_of(self._tensors()))):
                name = min(view.name for view in moved)
                raise WrongBaseError(f"tensor {name!r} was replaced after prepare(); prepare again")
            for view in self._views:
                if isinstance(view.access, ComputedTensor):
                    view.access.forget()
            self._core.commit(bool(check))
            wait_for_devices(self._views)
            self._is_committed = True
            seconds = time.perf_counter() - start
            self.costs = replace(self.costs, seconds=self.costs.seconds + seconds, commit_seconds=seconds)


class Follower:
    """Keeps weights at the head of a store.

    trust: the publisher's public key. Without it, the first key that is seen is pinned.
    dir: a directory that the ranks of a machine share, for engines whose tensors cannot be a base.
    base: local weights, such as a hub snapshot, that save that directory's first download where they match.
    partial: follow just the names that both the step and the weights have. A notice says what stays stale.
    verify: "checksum" skips the SHA-256 digests, as `--verify checksum` does.
    """

    def __init__(
        self,
        store: Store,
        *,
        trust: StrPath | None = None,
        dir: StrPath | None = None,
        base: StrPath | None = None,
        partial: bool = False,
        verify: Literal["digest", "checksum"] = "digest",
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        if verify not in ("digest", "checksum"):
            raise UsageError(f"verify must be 'digest' or 'checksum', not {verify!r}")
        self._location = location_of(store)
        self._core: _core.Follower | _core.Mirror
        if dir is None and base is None:
            self._core = _core.Follower(self._location, trust, bool(partial), verify == "digest", options)
        elif dir is not None and not partial:
            self._core = _core.Mirror(self._location, dir, trust, base, verify == "digest", options)
        else:
            raise UsageError("base= needs dir=, and partial= cannot go with dir=")
        self._lock = CallLock("follower")
        self._open = functools.partial(StoredStep, store, trust=trust, options=options)
        self._is_partial = partial
        self._naming = Naming()
        self._named_kind: type | None = None
        self._names_in_use: set[str] = set()
        self._held_places: Places | None = None

    @property
    def held(self) -> StepInfo | None:
        """The step that was last loaded, committed or recognised."""
        with self._lock:
            fields = self._core.held()
        return None if fields is None else step_info(fields)

    def load(self, step: StepName = None, *, framework: Framework = "numpy") -> dict[str, Any]:
        """New tensors that hold `step`, by default the head."""
        check_framework(framework)
        if isinstance(self._core, _core.Mirror):
            raise UsageError("with dir=, the patches of the first prepare() bring every tensor")
        with self._lock:
            loaded = self._core.load(step_name(step))
            tensors = {
                name: tensor_from(data, dtype, shape, framework) for name, dtype, shape, data in loaded
            }
            self._held_places = _places(tensors)
        return tensors

    def prepare(self, weights: Weights | None = None, step: StepName = None) -> Update | None:
        """Fetches and verifies the way to `step`, by default the head. None if the weights are there already.

        `weights` is a model, or a mapping from names to tensors. It only reads them, so they can go on
        serving.
        """
        if (weights is None) != isinstance(self._core, _core.Mirror):
            raise UsageError("prepare() takes the weights, unless the follower has a dir=")
        with self._lock:
            places = _places(weights)
            if step is None and places is not None and places == self._held_places and self._is_at_head():
                return None
            self._held_places = None
            if type(weights) is not self._named_kind:
                self._naming, self._named_kind = Naming(), type(weights)
                # With partial=True, wrong names would raise no error.
                if is_module(weights) or self._is_partial:
                    self._named_kind = None
                    self._learn_names(weights, step)
            try:
                return self._prepare(weights, step, places)
            except WrongBaseError:
                if weights is None or not self._learn_names(weights, step):
                    raise
            return self._prepare(weights, step, places)

    def poll(self) -> Head | None:
        """Asks for the head, with one conditional request. None while the store has no steps."""
        with self._lock:
            head = self._core.poll()
        return None if head is None else Head(*head)

    def wait(
        self, step: int | None = None, *, timeout: float | None = None, interval: float = 0.25
    ) -> int | None:
        """Waits until the head is `step` or later, by default until it is not the held step. Returns the
        head.

        It returns None after `timeout` seconds. The store need not exist yet, and outages
        are waited out with a notice.
        """
        wanted, is_down = step_number(step), False
        if not interval > 0 or not (timeout is None or timeout >= 0):
            raise UsageError(
                f"interval must be positive and timeout not negative, not {interval} and {timeout}"
            )
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            try:
                head, is_down = self.poll(), False
            except UnavailableError as error:
                if not is_down:
                    _log_notice(f"{error} (still waiting)")
                head, is_down = None, True
            is_held = (held := self.held) is not None and head is not None and head.manifest == held.manifest
            if head is not None and (not is_held if wanted is None else head.step >= wanted):
                return head.step
            if (left := deadline - time.monotonic()) <= 0:
                return None
            time.sleep(min(interval, left))

    def updates(
        self, weights: Weights | None = None, *, timeout: float | None = None, interval: float = 0.25
    ) -> Iterator[Update]:
        """Yields a prepared update whenever the head moves, for the caller to commit.

        It ends when no step has come for `timeout` seconds.
        """
        while self.wait(timeout=timeout, interval=interval) is not None:
            try:
                update = self.prepare(weights)
            except (BusyError, UnavailableError) as error:
                _log_notice(f"{error} (still following)")
                time.sleep(interval)
                continue
            if update is not None:
                yield update

    def _learn_names(self, weights: Weights, step: StepName) -> bool:
        """Whether the step's files tell other names than those in use."""
        old, new = self._naming, naming_for(weights, self._open(step))
        self._naming, self._named_kind = new, type(weights)
        return old.left_out != new.left_out or self._names_in_use != new.names(weights)

    def _is_at_head(self) -> bool:
        held, head = self._core.held(), self._core.poll()
        return held is not None and head is not None and Head(*head).manifest == step_info(held).manifest

    def _prepare(self, weights: Weights | None, step: StepName, places: Places | None) -> Update | None:
        start, naming = time.perf_counter(), self._naming

        def tensors() -> Tensors:
            return {} if weights is None else naming.tensors(weights)

        views = views_of(tensors(), to_write=True)
        self._names_in_use = {view.name for view in views}
        self._core.take_costs()
        if isinstance(self._core, _core.Mirror):
            update = self._core.prepare(step_name(step))
        else:
            self._core.leave_out(naming.left_out)
            update = self._core.prepare(views, step_name(step))
        costs = Costs(seconds=time.perf_counter() - start, **self._core.take_costs())
        self._held_places = places
        if update is None:
            return None
        return Update(
            update,
            self._lock,
            tensors,
            views,
            costs,
            lambda: places is not None and places == _places(weights),
        )
