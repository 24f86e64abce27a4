"""Publishing from a trainer."""

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar, overload

from . import _core
from ._fork import CallLock
from ._load_check import LoadCheck
from ._models import Exporter, Weights
from ._settings import (
    DEFAULT_OPTIONS,
    AnchorInterval,
    CopyPlace,
    DigestScheme,
    Encoding,
    Files,
    Options,
    PublisherSettings,
    Retention,
    StepName,
    StrPath,
    is_gpu,
    origin_settings,
    step_number,
)
from ._steps import Costs, Published
from ._stores import Store, finish_when_dropped, location_of
from ._tensors import views_of
from .errors import CancelledError, UsageError, _log_failure

Upload: TypeAlias = Callable[[], Published]
_Core = TypeVar("_Core", _core.Publisher, _core.Rank)


class StepOptions(NamedTuple):
    step: int | None
    metadata: Mapping[str, object] | None
    rewind: bool

    def checked(self) -> tuple[int | None, dict[str, str], bool]:
        texts = {str(name): str(value) for name, value in (self.metadata or {}).items()}
        return step_number(self.step), texts, self.rewind


def _log_if_failed(upload: futures.Future[Published]) -> None:
    """Logs at once, because the next publish(), which raises the error, may never come."""
    if not upload.cancelled() and (error := upload.exception()):
        _log_failure("a step was not published", error)


class BasePublisher(ABC, Generic[_Core]):
    _core: _Core | None = None
    _survives_interrupt = True

    def __init__(self, lock: CallLock) -> None:
        self._lock = lock
        self._check_loads = LoadCheck()
        self._process = os.getpid()
        self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        self._upload: futures.Future[Published] | None = None

    @overload
    def publish(
        self,
        weights: Weights,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: Literal[True] = True,
    ) -> Published: ...

    @overload
    def publish(
        self,
        weights: Weights,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: Literal[False],
    ) -> futures.Future[Published]: ...

    def publish(
        self,
        weights: Weights,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: bool = True,
    ) -> Published | futures.Future[Published]:
        """Publishes a model, or a mapping from names to tensors, as `step`, by default the head's plus one.

        With rewind=True, it becomes the head even if there are later steps. With wait=False, it returns once
        the weights are captured; the future then raises any failure, as does the next publish() or close().
        """
        with self._lock:
            if (core := self._core) is None:
                raise UsageError("the publisher is closed")

            try:
                self._wait_for_upload()
                start = time.perf_counter()
                finish = self._begin(core, weights, StepOptions(step, metadata, bool(rewind)), wait)

                def upload() -> Published:
                    try:
                        published = finish()
                    finally:
                        self._lock.works_in_background = False
                    costs = Costs(seconds=time.perf_counter() - start, **core.take_costs())
                    return replace(published, costs=costs)

                if wait:
                    return upload()
            except KeyboardInterrupt:
                if not self._survives_interrupt:
                    self._core = None
                raise
            self._lock.works_in_background = True
            self._upload = self._thread.submit(upload)
            self._upload.add_done_callback(_log_if_failed)
            return self._upload

    @abstractmethod
    def _begin(self, core: _Core, weights: Weights, step: StepOptions, wait: bool) -> Upload:
        """Returns the function that publishes. Unless `wait`, that no longer reads the weights."""

    def _wait_for_upload(self) -> None:
        """Raises the failure of the last upload, once."""
        if self._process != os.getpid():
            # After a fork, the thread and its result belong to the parent.
            self._process, self._upload = os.getpid(), None
            self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        if (upload := self._upload) is not None:
            futures.wait([upload])
            self._upload = None
            if not upload.cancelled():
                upload.result()

    def __enter__(self) -> Self:
        return self


class Publisher(BasePublisher[_core.Publisher]):
    """Adds steps to a store, which it creates if there is none. It keeps one copy of the weights in memory.

    key: the file of the private key that signs the chain.
    base: a checkpoint, such as a hub snapshot, whose tensor names, shards and other files each step keeps.
    dtype: "bfloat16" casts FP32 tensors as they are captured, but for scales and what a model keeps in FP32.
    files: config and tokenizer files, as paths of files and folders, or as a mapping from name to contents.
    tokenizer: a tokenizer or processor of `transformers`, whose files each step carries.
    adapter: a PEFT model goes out as its adapter, and not merged.
    anchor_every: publishes between anchors, or "auto" for one whenever a restore would fetch too much.
        The store remembers it, and a new store has "auto".
    background_anchors: anchors are uploaded, and deltas merged, while later steps go out.
    prune: a Retention to apply as the run goes. True applies the store's own, or the default one.
        What it drops is logged.
    encoding: "fast" takes less CPU time at both ends, for larger deltas.
    digest: for a new store, which keeps it. "xxh3" is much faster than the default, "sha256", but does not
        resist a deliberate collision.
    origin: for a new store, another store or "hf://OWNER/NAME" that the run starts from. It then stores only
        how it differs from that.
    origin_step, origin_key, origin_unprotected, single_writer: as for `pulsepack publish`.
    copy_on: where the copy of weights that are on a GPU lives. "gpu" is faster than pinned host memory, and
        takes as much of the GPU as the published weights do.
    """

    def __init__(
        self,
        store: Store,
        *,
        key: StrPath | None = None,
        base: StrPath | None = None,
        dtype: object = None,
        files: Files = (),
        tokenizer: Any = None,
        adapter: bool = False,
        anchor_every: AnchorInterval = None,
        background_anchors: bool = True,
        prune: bool | Retention = False,
        encoding: Encoding = "auto",
        digest: DigestScheme | None = None,
        origin: StrPath | None = None,
        origin_step: StepName = None,
        origin_key: StrPath | None = None,
        origin_unprotected: bool = False,
        single_writer: bool = False,
        copy_on: CopyPlace = "host",
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        is_copy_on_gpu = is_gpu(copy_on)
        self._location = location_of(store)
        self._exporter = Exporter(base, dtype, files, tokenizer, adapter)
        fork = origin_settings(origin, origin_step, origin_key, origin_unprotected, base)
        settings = PublisherSettings(
            key, encoding, digest, anchor_every, background_anchors, prune, single_writer, fork
        )
        self._core = _core.Publisher(self._location, settings, options)
        if is_copy_on_gpu:
            self._core.keep_copy_on_gpu()
        core, lock = self._core, CallLock("publisher")
        self._mark_closed = finish_when_dropped(
            self, self._location, lambda: None if lock.is_lost else core.finish()
        )
        super().__init__(lock)

    def _begin(self, core: _core.Publisher, weights: Weights, step: StepOptions, wait: bool) -> Upload:
        settings = step.checked()
        export = self._exporter.export(weights)
        views = views_of(export.tensors())
        self._check_loads(export, {view.name: (view.dtype, view.shape) for view in views})
        if wait:
            return lambda: Published(**core.capture_and_publish(views, export.arrangement, *settings))
        core.capture(views, export.arrangement)
        return lambda: Published(**core.publish(*settings))

    def close(self) -> None:
        """Waits for what is still uploading, and frees the copy of the weights."""
        if self._lock.is_lost:
            return
        with self._lock:
            if (core := self._core) is None:
                return
            try:
                self._wait_for_upload()
            except KeyboardInterrupt:
                core.cancel()
                raise
            finally:
                self._core = None
                self._mark_closed()
                self._thread.shutdown()
                core.finish()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) and self._core is not None:
            self._core.cancel()
        with contextlib.suppress(CancelledError):
            self.close()
