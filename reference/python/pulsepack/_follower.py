"""Following a store from an inference worker."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from . import _core
from ._fork import CallLock
from ._models import Weights, is_module
from ._naming import Naming, fitted_naming, naming_for
from ._parts import ConvertedTensor
from ._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, step_name, step_number
from ._steps import Costs, StepInfo, step_info
from ._stores import Store, location_of
from ._tensors import (
    Framework,
    Places,
    Tensors,
    View,
    checked_framework,
    framework_of,
    places_of,
    tensor_from,
    views_of,
    wait_for_devices,
)
from .errors import (
    Error,
    NotFoundError,
    PrunedError,
    UnavailableError,
    UsageError,
    WrongBaseError,
    _log_notice,
)

_T = TypeVar("_T")


class Patch(NamedTuple):
    """New values for one tensor, by its name and shape in the checkpoint."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    values: Any
    """The new values, flat. They replace the old ones, and are not added to them."""
    indices: Any | None
    """Flat and ascending: int32, or int64 for a larger tensor. None if `values` is the whole tensor."""


class Head(NamedTuple):
    """The number of the newest step or of a tag's, and the hash of its manifest."""

    step: int
    manifest: str


def poll_until(
    attempt: Callable[[], _T | None],
    timeout: float | None,
    interval: float,
    stop: threading.Event | None = None,
) -> _T | None:
    """Calls `attempt` until it returns something or `stop` is set, and waits out the errors that may pass.

    After `timeout` seconds it returns None, or raises the last call's error if that call failed.
    The rules are those of `pull --follow`.
    """
    if not interval > 0 or not (timeout is None or timeout >= 0):
        raise UsageError(f"interval must be positive and timeout not negative, not {interval} and {timeout}")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    retries = _core.Retries(interval)
    while stop is None or not stop.is_set():
        try:
            if (result := attempt()) is not None or time.monotonic() >= deadline:
                return result
            retries.succeeded()
        except Error as error:
            if not error.retry_later or time.monotonic() >= deadline:
                raise
            if notice := retries.failed(error.exit_code, str(error), error.object_key or ""):
                _log_notice(notice, "retry")
        sleep = time.sleep if stop is None else stop.wait
        sleep(max(0, min(retries.pause(), deadline - time.monotonic())))
    return None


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
        writing: Callable[[], contextlib.AbstractContextManager[None]],
        log_notices: Callable[[], None],
    ) -> None:
        self._are_unmoved, self._writing, self._log_notices = are_unmoved, writing, log_notices
        self._core, self._lock, self._tensors, self._views = core, lock, tensors, views
        self._is_committed = False
        fields = core.step()
        self.info = step_info(fields)
        self.step = self.info.step
        self.metadata: dict[str, str] = fields["metadata"]
        self.costs = costs
        """What prepare() took, and commit() too once that is done."""

    @functools.cached_property
    def _listing(self) -> dict[str, tuple[int, str, tuple[int, ...]]]:
        described = map(self._core.describe, range(self._core.tensor_count()))
        return {name: (number, dtype, tuple(shape)) for number, (name, dtype, shape) in enumerate(described)}

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every tensor of the step."""
        return {name: shape for name, (_, _, shape) in self._listing.items()}

    @functools.cached_property
    def dtypes(self) -> dict[str, str]:
        """The dtype of every tensor of the step, as safetensors spells it."""
        return {name: dtype for name, (_, dtype, _) in self._listing.items()}

    @functools.cached_property
    def _framework(self) -> Framework:
        return framework_of(self._tensors())

    def whole(self, name: str, framework: Framework | None = None) -> Any:
        """A new tensor with the step's values, whether or not they change."""
        framework = checked_framework(framework or self._framework)
        with self._lock:
            found = self._core.patch(self._listing[name][0], True) if name in self._listing else None
        if found is None:
            raise NotFoundError(f"the update has no tensor {name!r}")
        return tensor_from(found[4], found[1], found[2], framework)

    def patches(self, framework: Framework | None = None, *, dense: bool = False) -> Iterator[Patch]:
        """A patch for each tensor that changes, in the framework of the weights unless one is given.

        With dense=True, each is a whole tensor.
        """
        framework = checked_framework(framework or self._framework)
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
        check=False skips reading their contents for that check.
        """
        with self._lock:
            if self._is_committed:
                return
            start = time.perf_counter()
            if not self._are_unmoved() and (moved := set(self._views) ^ set(views_of(self._tensors()))):
                name = min(view.name for view in moved)
                raise WrongBaseError(f"tensor {name!r} was replaced after prepare(); prepare again")
            wait_for_devices(self._views)
            for view in self._views:
                if isinstance(view.access, ConvertedTensor):
                    view.access.drop_cache()
            with self._writing():
                self._core.commit(bool(check))
            wait_for_devices(self._views)
            self._is_committed = True
            seconds = time.perf_counter() - start
            self.costs = replace(self.costs, seconds=self.costs.seconds + seconds, commit_seconds=seconds)
            self._log_notices()


class Follower:
    """Keeps weights at the head of a store.

    trust: the publisher's public key. Without it, the first key that is seen is pinned.
    tag: follow this tag as it moves, backwards too. Its step then counts as the head in every call.
    dir: a directory that the ranks of a machine share, for engines whose tensors cannot be a base.
    base: local weights for `dir`, such as a hub snapshot. What matches them is not downloaded.
    in_memory: the ranks of `dir` keep their copy in shared memory, which ends with the last of them.
    start_over: `dir` forgets the run, the key and the chain that it has followed.
    partial: follow just the names that both the step and the weights have. A notice says what stays stale.
    verify: "checksum" skips the digests, as `--verify checksum` does.
    """

    def __init__(
        self,
        store: Store,
        *,
        trust: StrPath | None = None,
        tag: str | None = None,
        dir: StrPath | None = None,
        base: StrPath | None = None,
        in_memory: bool = False,
        start_over: bool = False,
        partial: bool = False,
        verify: Literal["digest", "checksum"] = "digest",
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        if verify not in ("digest", "checksum"):
            raise UsageError(f"verify must be 'digest' or 'checksum', not {verify!r}")
        if tag is not None:
            _core.check_tag_name(str(tag))
        self._tag = tag
        self._location = location_of(store)
        self._core: _core.Follower | _core.Mirror
        if dir is None and base is None and not in_memory and not start_over:
            self._core = _core.Follower(self._location, trust, bool(partial), verify == "digest", options)
        elif dir is not None and not partial:
            self._core = _core.Mirror(
                self._location,
                dir,
                trust,
                base,
                verify == "digest",
                bool(in_memory),
                bool(start_over),
                options,
            )
        else:
            raise UsageError("base=, in_memory= and start_over= need dir=, and partial= cannot go with dir=")
        self._lock = CallLock("follower")
        self._is_partial = partial
        self._naming = Naming()
        self._named_kind: type | None = None
        self._held_places: Places | None = None
        self._read_places: Places | None = None

    @property
    def held(self) -> StepInfo | None:
        """The step that was last loaded, committed or recognised."""
        with self._lock:
            fields = self._core.held()
        return None if fields is None else step_info(fields)

    def load(self, step: StepName = None, *, framework: Framework = "numpy") -> dict[str, Any]:
        """New tensors that hold `step`, by default the head."""
        framework = checked_framework(framework)
        if isinstance(self._core, _core.Mirror):
            raise UsageError("with dir=, the patches of the first prepare() bring every tensor")
        with self._lock:
            loaded = self._core.load(self._name(step))
            tensors = {
                name: tensor_from(data, dtype, shape, framework) for name, dtype, shape, data in loaded
            }
            self._held_places = _places(tensors)
        return tensors

    def prepare(self, weights: Weights | None = None, step: StepName = None) -> Update | None:
        """Fetches and verifies the update to `step`, by default the head. None if there is none to make.

        `weights` is a model, or a mapping from names to tensors. It only reads them, so they can go on
        serving.
        """
        if (weights is None) != isinstance(self._core, _core.Mirror):
            raise UsageError(
                "prepare() needs the weights if the follower has no dir=, and takes none if it has"
            )
        with self._lock:
            places = _places(weights)
            if step is None and places is not None and places == self._held_places and self._poll()[1]:
                return None
            self._held_places = None
            if is_module(weights):
                return self._prepare_model(weights, step, places)
            if type(weights) is not self._named_kind:
                # With partial=True, wrong names would raise no error.
                self._naming = naming_for(weights, self._open(step)) if self._is_partial else Naming()
                self._named_kind = type(weights)
            try:
                update = self._prepare(weights, step, places)
                has_new_names = (
                    self._is_partial and update and update.shapes.keys() != self._naming.stored.all
                )
                if not has_new_names or not self._learn_names(weights, step):
                    return update
            except WrongBaseError:
                if weights is None or not self._learn_names(weights, step):
                    raise
            return self._prepare(weights, step, places)

    def poll(self) -> Head | None:
        """Asks for the head, with one conditional request. None while the store has no steps.

        A tag that is not set is a NotFoundError, which wait() and updates() wait out.
        """
        return self._find(None)

    def wait(
        self, step: int | None = None, *, timeout: float | None = None, interval: float = 0.25
    ) -> int | None:
        """Returns the head once it is `step` or later, by default once it is not the held step.

        It returns None after `timeout` seconds. The store need not exist yet, and errors that may pass are
        waited out with a notice. One that lasts until the timeout is raised, unless it is an outage.
        """
        wanted = step_number(step)

        def reached() -> int | None:
            with self._lock:
                head, is_held = self._poll()
            return head.step if head and (not is_held if wanted is None else head.step >= wanted) else None

        with contextlib.suppress(UnavailableError):
            return poll_until(reached, timeout, interval)
        return None

    def updates(
        self, weights: Weights | None = None, *, timeout: float | None = None, interval: float = 0.25
    ) -> Iterator[Update]:
        """Yields a prepared update whenever the head moves, for the caller to commit.

        It ends when no step has come for `timeout` seconds. An error whose `retry_later` is true is waited
        out with a notice, and raised only if it lasts until the timeout.
        """

        def next_update() -> Update | None:
            with self._lock:
                head, is_held = self._poll()
            # A held step without a head means that the store has lost its chain, which prepare() reports.
            return None if is_held or not (head or self.held) else self.prepare(weights)

        while (update := poll_until(next_update, timeout, interval)) is not None:
            yield update

    def _name(self, step: StepName) -> str:
        return step_name(self._tag if step is None else step)

    def _find(self, step: StepName) -> Head | None:
        """As poll(), for any step."""
        with self._lock:
            return self._poll(step)[0]

    def _open(self, step: StepName) -> _core.StepReader:
        """Reads a step through this follower's own store, pinned key and last-seen chain."""
        return self._core.open(self._name(step))

    def _check_chain(self) -> None:
        """Raises as prepare() would if `dir` has followed another run, key or chain. Fetches no step."""
        assert isinstance(self._core, _core.Mirror)
        with self._lock:
            self._core.check_chain()

    def _prepare_model(self, model: Any, step: StepName, places: Places | None) -> Update | None:
        """Checks a step against the model before fetching it, and prepares that very step."""
        while True:
            start, info = time.perf_counter(), None
            self._core.take_costs()
            try:
                opened = self._open(step)
                info = step_info(opened.step())
                self._naming = fitted_naming(model, opened, self._naming, self._is_partial)
                self._named_kind = type(model)
                # A tag may name an abandoned step, which its number does not.
                is_head = step is None and self._tag is None
                update = self._prepare(model, info.step if is_head else step, places, start)
            except (NotFoundError, PrunedError):
                # The trainer may have moved on, and pruned the step, in the meantime.
                head = self._poll()[0] if info and step is None else None
                if head is None or info is None or head.manifest == info.manifest:
                    raise
                continue
            held = self._core.held() or {}
            if info.manifest == (update.info.manifest if update else held.get("manifest", info.manifest)):
                return update

    def _learn_names(self, weights: Weights, step: StepName) -> bool:
        """Matches the weights to the step's names again. Returns whether the result changed."""
        old, new = self._naming, naming_for(weights, self._open(step))
        self._naming = new
        return old.left_out != new.left_out or old.names(weights) != new.names(weights)

    def _poll(self, step: StepName = None) -> tuple[Head | None, bool]:
        """The head, and whether it is the held step. The caller holds the lock."""
        if (head := self._core.poll(self._name(step))) is None:
            return None, False
        held = self._core.held()
        return Head(*head), held is not None and Head(*head).manifest == held["manifest"]

    def _prepare(
        self, weights: Weights | None, step: StepName, places: Places | None, start: float | None = None
    ) -> Update | None:
        """`start` is given if work that counts towards the costs has begun."""
        naming = self._naming
        if start is None:
            start = time.perf_counter()
            self._core.take_costs()

        def tensors() -> Tensors:
            return {} if weights is None else naming.tensors(weights)

        # Only commits write to weights whose step is known, and commit() checks that. So other streams are
        # left alone, and an engine can capture graphs meanwhile.
        are_known = places is not None and places == self._read_places and self._core.held() is not None
        views = views_of(tensors(), to_write=True, every_stream=not are_known)
        if isinstance(self._core, _core.Mirror):
            update = self._core.prepare(self._name(step))
        else:
            self._core.leave_out(naming.left_out)
            update = self._core.prepare(views, self._name(step))
        costs = Costs(seconds=time.perf_counter() - start, **self._core.take_costs())
        self._held_places = self._read_places = places
        if update is None:
            return None
        return Update(
            update,
            self._lock,
            tensors,
            views,
            costs,
            lambda: places is not None and places == _places(weights),
            functools.partial(naming.writing, weights),
            self._core.log_notices,
        )
