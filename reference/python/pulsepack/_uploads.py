"""Publishing a captured step on a thread of its own, while training goes on."""

import logging
import os
from collections.abc import Callable
from concurrent import futures

from ._fork import CallLock
from ._steps import Published


def _log_failure(upload: futures.Future[Published]) -> None:
    """Logs at once, because the next publish(), which raises the error, may never come."""
    if not upload.cancelled() and (error := upload.exception()):
        logging.getLogger("pulsepack").error("a step was not published: %s", error)


class Uploader:
    """One upload at a time. Hold `lock` for every call."""

    def __init__(self, lock: CallLock) -> None:
        self._lock = lock
        self._process = os.getpid()
        self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        self._upload: futures.Future[Published] | None = None

    def start(self, publish: Callable[[], Published]) -> futures.Future[Published]:
        def upload() -> Published:
            try:
                return publish()
            finally:
                self._lock.works_in_background = False

        self._lock.works_in_background = True
        self._upload = self._thread.submit(upload)
        self._upload.add_done_callback(_log_failure)
        return self._upload

    def wait(self) -> None:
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

    def shut_down(self) -> None:
        self._thread.shutdown()
