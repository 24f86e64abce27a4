"""The weight-transfer engine in each vLLM worker: it prepares steps on a thread, and loads them when told."""

import traceback
from collections.abc import Callable
from concurrent import futures
from dataclasses import asdict, dataclass
from typing import Any

from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.logger import init_logger

from ..errors import ConflictError, Error, IoError, UnavailableError, UsageError
from ._vllm_feed import Feed
from ._vllm_fit import ServedModel
from ._vllm_loader import Loader, Staged

logger = init_logger("vllm.pulsepack")

_DRAFTS_WITHOUT_WEIGHTS = "ngram", "ngram_gpu", "suffix"


@dataclass
class InitInfo(WeightTransferInitInfo):
    source: dict[str, Any]
    server: str = ""
    """Only the plug-in of release 0.2.0 reads it, and drivers and servers are upgraded apart."""


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    step: int
    manifest: str
    label: str


def _set_up_of(config: Any) -> dict[str, Any]:
    """What the driver needs in order to refuse a server that it cannot keep right."""
    method = getattr(getattr(config, "speculative_config", None), "method", None)
    parallel = getattr(config, "parallel_config", None)
    return {
        "draft": None if method in _DRAFTS_WITHOUT_WEIGHTS else method,
        # vLLM resets the size in the engines of a dense model, which share nothing.
        "needs_no_other_server": parallel is not None
        and parallel.data_parallel_size == 1
        and (parallel.data_parallel_external_lb or parallel.data_parallel_hybrid_lb),
    }


class PulsepackEngine(WeightTransferEngine):
    """Failures are reported and not raised, since an exception leaves the workers out of step."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._served_model = ServedModel(self.model, self.model_config)
        self._loader = Loader(self.model, self.model_config, self.device)
        self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        self._last_job: futures.Future[None] | None = None
        self._source: dict[str, Any] | None = None
        self._feed: Feed | None = None
        self._followed: Feed | None = None
        """The feed of the last load. A driver may since have named a store that was refused."""
        self._staged: Staged | None = None
        self._error: Exception | None = None
        self._held: UpdateInfo | None = None
        """The step that the weights are. None if they are torn, or came from elsewhere."""
        self._lost: UpdateInfo | None = None
        """The step that the weights were before they were discarded."""
        self._asleep: set[str] = set()
        self._is_torn = self._is_updating = self._was_full = False
        self._is_settled = self._is_paused_by_driver = False

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self._source = init_info.source

    def answer_pulsepack_driver(self, order: str, step: str | None) -> dict[str, Any]:
        if order == "prepare":
            self._submit(lambda: self._prepare(str(step)))
        elif order == "start_over":
            self._submit(self._start_over)
        elif order == "disown":
            self._held = None
        elif order == "own_pause":
            self._is_paused_by_driver = not self._asleep
        elif order == "disown_pause":
            self._is_paused_by_driver = False
        elif order == "settle":
            self.settle()
        is_busy = self._last_job is not None and not self._last_job.done()
        staged = None if is_busy else self._staged
        error = self._error if isinstance(self._error, Error | None) else IoError(repr(self._error))
        return _set_up_of(getattr(self, "vllm_config", None)) | {
            "is_busy": is_busy,
            "prepared": staged and staged.update.info.manifest,
            "fetched_bytes": staged.update.costs.fetched_bytes if staged else 0,
            "held": self._held and asdict(self._held),
            "is_settled": self._is_settled,
            "is_torn": self._is_torn,
            "is_updating": self._is_updating,
            "is_paused_by_driver": self._is_paused_by_driver,
            "asleep": sorted(self._asleep),
            "was_full": self._was_full,
            # Without the words of its hints, which are the driver's to choose.
            "error": error and error.args[0],
            "error_details": error
            and (error.exit_code, error.object_key, error.origin, list(map(tuple, error.hints))),
        }

    def settle(self) -> None:
        """Ends an update, made or not. Until then, the server does not count as serving its step."""
        self._is_settled, self._is_paused_by_driver = True, False
        self._submit(self._commit)

    def start_weight_update(self) -> None:
        self._is_updating = True

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self._run(lambda: self._load(update_info))

    def finish_weight_update(self) -> None:
        self._is_updating = False

    def shutdown(self) -> None:
        self._feed = self._followed = self._staged = None

    def on_sleep(self, released: set[str]) -> None:
        """The pause is now that of whoever will wake the server."""
        self._asleep |= released
        self._is_paused_by_driver = False

    def on_wake_up(self, tags: list[str] | None) -> dict[str, Any] | None:
        """Prepares the step that has to be loaded before the server answers again, if there is one."""
        self._asleep -= self._asleep if tags is None else set(tags)
        if self._asleep or (lost := self._lost) is None or self._is_updating:
            return None
        assert self._followed is not None
        self._lost, self._source = None, self._followed.source
        self._submit(lambda: self._prepare(str(lost.step)))
        return asdict(lost)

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
            logger.exception("pulsepack could not update this worker")
            # The frames may hold an update, and that holds a lock on the shared directory.
            traceback.clear_frames(error.__traceback__)
            self._error = error

    def _fresh_feed(self) -> Feed:
        """Drops what an unfinished update has left."""
        if self._staged is not None:
            self._loader.forget()
        self._error = self._staged = None
        if self._source is None:
            raise UsageError("the weight-transfer engine has no store yet")
        if self._followed is not None and self._followed.source == self._source:
            self._feed = self._followed
        elif self._feed is None or self._feed.source != self._source:
            self._feed = Feed(self._source, self._served_model, self._followed)
        return self._feed

    def _start_over(self) -> None:
        self._fresh_feed().start_over()

    def _prepare(self, step: str) -> None:
        update, names = self._fresh_feed().prepare(step)
        if self._held is None:
            self._loader.forget()
        self._staged = self._loader.stage(update, names)

    def _load(self, info: UpdateInfo) -> None:
        if self._last_job is not None:
            self._last_job.result()
        if "weights" in self._asleep:
            raise UnavailableError("the server has gone to sleep")
        if self._staged is None or self._staged.update.info.manifest != info.manifest:
            raise self._error or ConflictError("this worker has prepared another step")
        self._followed = self._feed
        is_full = self._held is None
        self._held, self._is_torn, self._is_settled = None, True, False
        self._was_full = self._loader.load(self._staged, is_full)
        self._held, self._lost, self._is_torn = info, None, False

    def _commit(self) -> None:
        staged, self._staged, held = self._staged, None, self._held
        if staged is None:
            return
        try:
            if held is not None and held.manifest == staged.update.info.manifest:
                return staged.update.commit()
        except Error:
            logger.exception("The shared directory could not be moved, so the next load is a full one")
        self._loader.forget()
