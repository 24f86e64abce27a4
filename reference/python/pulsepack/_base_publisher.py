"""What Publisher and ShardedPublisher share: publish(), and uploading while training goes on."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import replace
from typing import Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar, overload

from . import _core
from ._fork import CallLock
from ._models import Weights
from ._settings import step_number
from ._steps import Costs, Published
from .errors import UsageError

Upload: TypeAlias = Callable[[], Published]
_Core = TypeVar("_Core", _core.Publisher, _core.Rank)


class StepOptions(NamedTuple):
    step: int | None
    metadata: Mapping[str, object] | None
    rewind: bool

    def checked(self) -> tuple[int | None, dict[str, str], bool]:
        texts = {str(name): str(value) for name, value in (self.metadata or {}).items()}
        return step_number(self.step), texts, self.rewind


def _log_failure(upload: futures.Future[Published]) -> None:
    """Logs at once, because the next publish(), which raises the error, may never come."""
    if not upload.cancelled() and (error := upload.exception()):
        logging.getLogger("pulsepack").error("a step was not published: %s", error)


class BasePublisher(ABC, Generic[_Core]):
    _core: _Core | None = None
    _survives_interrupt = True

    def __init__(self, lock: CallLock) -> None:
        self._lock = lock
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
            self._upload.add_done_callback(_log_failure)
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
