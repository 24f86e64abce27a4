"""Publishing from a trainer."""

import contextlib
import logging
import os
import threading
from collections.abc import Mapping
from concurrent import futures
from typing import Literal, Self, overload

from . import _core, _settings
from ._settings import DEFAULT_OPTIONS, Encoding, Files, Options, PublisherSettings, Retention, StrPath
from ._steps import Published
from ._tensors import Tensors, views_of
from .errors import CancelledError, UsageError


def _log_failure(upload: futures.Future[Published]) -> None:
    """The next call may be far off, or may never come."""
    if not upload.cancelled() and (error := upload.exception()):
        logging.getLogger("pulsepack").error("a step was not published: %s", error)


class Publisher:
    """Adds steps to a store, which it creates if there is none. It keeps one copy of the weights in memory.

    base: a checkpoint, such as a hub snapshot, whose tensor names, shards and other files each step keeps.
    dtype: "bfloat16" casts FP32 tensors as they are captured.
    files: config and tokenizer files, as paths of files and folders, or as a mapping from name to contents.
    prune: True applies the store's retention policy, or the default one, as the run goes.
    """

    def __init__(
        self,
        store: StrPath,
        *,
        key: StrPath | None = None,
        base: StrPath | None = None,
        dtype: object = None,
        files: Files = (),
        anchor_every: int = 50,
        background_anchors: bool = True,
        prune: bool | Retention = False,
        encoding: Encoding = "auto",
        single_writer: bool = False,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        settings = PublisherSettings(key, encoding, anchor_every, background_anchors, prune, single_writer)
        self._arrangement = _settings.arrangement(base, dtype, files)
        self._core: _core.Publisher | None = _core.Publisher(os.fspath(store), settings, options)
        self._lock = threading.Lock()
        self._uploader = futures.ThreadPoolExecutor(1, "pulsepack")
        self._upload: futures.Future[Published] | None = None

    @overload
    def publish(
        self,
        weights: Tensors,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: Literal[True] = True,
    ) -> Published: ...

    @overload
    def publish(
        self,
        weights: Tensors,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: Literal[False],
    ) -> futures.Future[Published]: ...

    def publish(
        self,
        weights: Tensors,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        wait: bool = True,
    ) -> Published | futures.Future[Published]:
        """Publishes `weights` as `step`, by default the head's plus one.

        With rewind=True, the steps from this one on are abandoned. With wait=False, it returns once the
        weights are captured; a failure is then raised by the future, and by the next publish() or close().
        """
        number = _settings.step_number(step)
        texts = _settings.metadata_texts(metadata)
        with self._lock:
            if (core := self._core) is None:
                raise UsageError("the publisher is closed")
            self._wait_for_upload()
            settings = (number, texts, bool(rewind))
            if wait:
                return Published(**core.capture_and_publish(views_of(weights), self._arrangement, *settings))
            core.capture(views_of(weights), self._arrangement)
            self._upload = self._uploader.submit(lambda: Published(**core.publish(*settings)))
            self._upload.add_done_callback(_log_failure)
            return self._upload

    def _wait_for_upload(self) -> None:
        if (upload := self._upload) is not None:
            futures.wait([upload])
            self._upload = None
            if not upload.cancelled():
                upload.result()

    def close(self) -> None:
        """Waits for what is still uploading, and frees the copy of the weights."""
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
                self._uploader.shutdown()
                core.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) and self._core is not None:
            self._core.cancel()
        with contextlib.suppress(CancelledError):
            self.close()
