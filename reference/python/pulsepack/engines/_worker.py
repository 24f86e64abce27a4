"""The plug-in in each of an engine's workers: it prepares steps on a thread, and loads them when told."""

import logging
import os
import socket
import traceback
import uuid
from collections.abc import Callable
from concurrent import futures
from dataclasses import asdict
from typing import Any

from ..errors import ConflictError, Error, UnavailableError
from ._driver import Target
from ._feed import Feed
from ._loader import Loader, Staged
from ._messages import error_fields
from ._served_model import ServedModel


class Worker:
    """Failures are reported and not raised, since an exception leaves the workers out of step."""

    def __init__(self, served_model: ServedModel, loader: Loader, logger: logging.Logger) -> None:
        self._served_model, self._loader, self._logger = served_model, loader, logger
        self._start = uuid.uuid4().hex
        self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        self._last_job: futures.Future[None] | None = None
        self._order: str | None = None
        """What the frontend has called the last order to prepare."""
        self._feed: Feed | None = None
        self._followed: Feed | None = None
        """The feed of the last load. A driver may since have named a store that was refused."""
        self._staged: Staged | None = None
        self._error: Exception | None = None
        self._held: Target | None = None
        """The step that the weights are. None if they are torn, or came from elsewhere."""
        self._lost: Target | None = None
        """The step that the weights were before they were discarded."""
        self._asleep: set[str] = set()
        self._is_torn = self._was_full = self._is_settled = self._is_paused_by_driver = False

    def answer(self, order: str, argument: Any = None) -> dict[str, Any]:
        """Any other order only asks for the state."""
        if order == "prepare":
            self._order = argument["id"]
            self._submit(lambda: self._prepare(argument["source"], argument["step"], argument["start_over"]))
        elif order == "load":
            self.load(Target(**argument))
        elif order == "disown":
            self.on_weights_replaced()
        elif order == "own_pause":
            self._is_paused_by_driver = not self._asleep
        elif order == "disown_pause":
            self._is_paused_by_driver = False
        elif order == "settle":
            self.settle()
        is_busy = self._last_job is not None and not self._last_job.done()
        staged = None if is_busy else self._staged
        return {
            # Replicas may be restored from one snapshot of a process.
            "process": f"{self._start}:{socket.gethostname()}:{os.getpid()}",
            "is_busy": is_busy,
            "order": self._order,
            "prepared": staged and staged.update.info.manifest,
            "fetched_bytes": staged.update.costs.fetched_bytes if staged else 0,
            "held": self._held and asdict(self._held),
            "is_settled": self._is_settled,
            "is_torn": self._is_torn,
            "is_paused_by_driver": self._is_paused_by_driver,
            "asleep": sorted(self._asleep),
            "was_full": self._was_full,
            "error": self._error and error_fields(self._error),
        }

    def load(self, target: Target) -> None:
        self._run(lambda: self._load(target))

    def settle(self) -> None:
        """Ends an update, made or not. Until then, the server does not count as serving its step."""
        self._is_settled, self._is_paused_by_driver = True, False
        self._submit(self._commit)

    def close(self) -> None:
        self._feed = self._followed = self._staged = None

    def on_sleep(self, released: set[str]) -> None:
        """The pause is now that of whoever will wake the server."""
        self._asleep |= released
        self._is_paused_by_driver = False

    def on_wake_up(self, tags: set[str] | None) -> Target | None:
        """Prepares the step that has to be loaded before the server answers again, if there is one."""
        self._asleep -= self._asleep if tags is None else tags
        if self._asleep or self._lost is None or self._followed is None:
            return None
        lost, source, self._lost = self._lost, self._followed.source, None
        self._order = None
        self._submit(lambda: self._prepare(source, str(lost.step)))
        return lost

    def on_weights_lost(self) -> None:
        self._lost, self._held, self._is_torn = self._held or self._lost, None, True

    def on_weights_replaced(self) -> None:
        self._lost, self._held, self._is_torn = None, None, False

    def _submit(self, job: Callable[[], None]) -> None:
        self._last_job = self._thread.submit(self._run, job)

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self._logger.exception("pulsepack could not update this worker")
            # The frames may hold an update, and that holds a lock on the shared directory.
            traceback.clear_frames(error.__traceback__)
            self._error = error

    def _fresh_feed(self, source: dict[str, Any]) -> Feed:
        """Drops a step that was not loaded. The next patches still start from the last one that was."""
        self._error = self._staged = None
        if self._followed is not None and self._followed.source == source:
            self._feed = self._followed
        elif self._feed is None or self._feed.source != source:
            self._feed = Feed(source, self._served_model, self._followed)
        return self._feed

    def _prepare(self, source: dict[str, Any], step: str, start_over: bool = False) -> None:
        feed = self._fresh_feed(source)
        if start_over:
            feed.start_over()
        update, names = feed.prepare(step)
        if self._held is None:
            self._loader.forget()
        self._staged = self._loader.stage(update, names)

    def _load(self, target: Target) -> None:
        if self._last_job is not None:
            self._last_job.result()
        if "weights" in self._asleep:
            raise UnavailableError("the server has gone to sleep")
        if self._staged is None or self._staged.update.info.manifest != target.manifest:
            raise self._error or ConflictError("this worker has prepared another step")
        self._followed = self._feed
        is_full = self._held is None
        self._held, self._is_torn, self._is_settled = None, True, False
        self._was_full = self._loader.load(self._staged, is_full)
        self._held, self._lost, self._is_torn = target, None, False

    def _commit(self) -> None:
        staged, self._staged, held = self._staged, None, self._held
        if staged is None or held is None or held.manifest != staged.update.info.manifest:
            return
        try:
            staged.update.commit()
        except Error:
            self._logger.exception("The shared directory could not be moved, so the next load is a full one")
            self._loader.forget()
