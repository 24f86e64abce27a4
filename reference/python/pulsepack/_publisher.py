"""Publishing from a trainer."""

import contextlib
from typing import Any

from . import _core
from ._base_publisher import BasePublisher, StepOptions, Upload
from ._fork import CallLock
from ._models import Weights, exporter_for
from ._settings import (
    DEFAULT_OPTIONS,
    AnchorInterval,
    Encoding,
    Files,
    Options,
    PublisherSettings,
    Retention,
    StrPath,
)
from ._steps import Published
from ._stores import Store, finish_when_dropped, location_of
from ._tensors import views_of
from .errors import CancelledError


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
    encoding, single_writer: as for `pulsepack publish`.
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
        single_writer: bool = False,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._location = location_of(store)
        settings = PublisherSettings(key, encoding, anchor_every, background_anchors, prune, single_writer)
        self._exporter = exporter_for(base, dtype, files, tokenizer, adapter)
        self._core = _core.Publisher(self._location, settings, options)
        self._mark_closed = finish_when_dropped(self, self._location, self._core.finish)
        super().__init__(CallLock("publisher"))

    def _begin(self, core: _core.Publisher, weights: Weights, step: StepOptions, wait: bool) -> Upload:
        settings = step.checked()
        export = self._exporter.export(weights)
        views = views_of(export.tensors())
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
