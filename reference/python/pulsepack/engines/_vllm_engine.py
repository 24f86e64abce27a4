"""The weight-transfer engine in each vLLM worker: it prepares steps on a thread, and loads them when told."""

import contextlib
import hashlib
import os
import tempfile
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.logger import init_logger

from .._follower import Follower, Update
from .._models import ADAPTER_FILE
from .._naming import names_of
from .._settings import Options
from .._steps import StepInfo, step_info
from ..errors import ConflictError, Error, IoError, UnsupportedError, UsageError
from ._vllm_loader import Loader, Staged

logger = init_logger("vllm.pulsepack")


@dataclass
class InitInfo(WeightTransferInitInfo):
    source: dict[str, Any]


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    manifest: str
    is_full: bool = False


def _local_checkpoint(model_config: Any) -> Path | None:
    if os.path.isdir(model_config.model):
        return Path(model_config.model)
    with contextlib.suppress(OSError, ValueError):
        found = huggingface_hub.try_to_load_from_cache(
            model_config.model, "config.json", revision=model_config.revision
        )
        return Path(found).parent if isinstance(found, str) else None
    return None


def _shapes_in(folder: Path | None) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for path in folder.glob("*.safetensors") if folder else ():
        with safetensors.safe_open(path, "pt") as file:
            shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
    return shapes


class _Feed:
    """One store, read through a directory that the workers of a machine share."""

    def __init__(self, source: dict[str, Any], model_config: Any) -> None:
        self.source = source
        self._checkpoint = _local_checkpoint(model_config)
        self._folder = tempfile.TemporaryDirectory()
        self._trust = None
        if source["trust"] is not None:
            self._trust = Path(self._folder.name, "trusted.pub")
            self._trust.write_bytes(bytes.fromhex(source["trust"]))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pulsepack", "mirrors")
        self._dir = Path(
            source["dir"] or cache / hashlib.sha256(os.fsencode(source["store"])).hexdigest()[:16]
        )
        self._options = Options(**source["options"])
        self._shapes: dict[str, tuple[int, ...]] = {}
        self.names: dict[str, str] = {}
        self.start_over()

    def start_over(self) -> None:
        """The next update has every tensor."""
        self._dir.parent.mkdir(parents=True, exist_ok=True)
        self.follower = Follower(
            self.source["store"],
            trust=self._trust,
            dir=self._dir,
            base=None
            if self._checkpoint and self._checkpoint.resolve() == self._dir.resolve()
            else self._checkpoint,
            verify=self.source["verify"],
            options=self._options,
        )

    def check(self, update: Update) -> None:
        """Refuses a step that the server's model cannot take, before anything is paused."""
        if update.shapes == self._shapes:
            return
        step = self.follower._open(update.step)
        if step_info(step.step()) != update.info:
            raise ConflictError(f"step {update.step} was replaced while it was prepared")
        if ADAPTER_FILE in step.files():
            raise UnsupportedError(f"step {update.step} is an adapter; publish the model merged")
        names = names_of(step).loaded
        for name, shape in _shapes_in(self._checkpoint).items():
            if name in names and update.shapes[names[name]] != shape:
                raise UnsupportedError(
                    f"step {update.step} has tensor {name!r} as {update.shapes[names[name]]}, and the "
                    f"server as {shape}; restart the server from that step"
                )
        self._shapes, self.names = update.shapes, names


class PulsepackEngine(WeightTransferEngine):
    """Failures are reported and not raised, since an exception leaves the workers out of step."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._loader = Loader(self.model, self.model_config, self.device)
        self._thread = futures.ThreadPoolExecutor(1, "pulsepack")
        self._source: dict[str, Any] | None = None
        self._feed: _Feed | None = None
        self._preparing: futures.Future[None] | None = None
        self._staged: Staged | None = None
        self._loaded: StepInfo | None = None
        self._served: StepInfo | None = None
        self._error: Exception | None = None
        self._is_updating = self._was_full = False

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self._source = init_info.source

    def answer_pulsepack_driver(self, order: str, step: int | str | None) -> dict[str, Any]:
        if order == "prepare":
            self._preparing = self._thread.submit(self._prepare, step)
        elif order == "settle":
            # Until the driver has resumed the server, it does not count as serving the step.
            self._served = self._loaded
            self._thread.submit(self._commit)
        is_preparing = self._preparing is not None and not self._preparing.done()
        update = self._staged.update if self._staged else None
        info = update.info if update else self._loaded
        error = self._error if isinstance(self._error, Error | None) else IoError(repr(self._error))
        return {
            "is_preparing": is_preparing,
            "is_updating": self._is_updating,
            "was_full": self._was_full,
            "step": info and info.step,
            "manifest": info and info.manifest,
            "fetched_bytes": update.costs.fetched_bytes if update else 0,
            "served": self._served and self._served.manifest,
            "served_step": self._served and self._served.step,
            # Without the words of its hints, which are the driver's to choose.
            "error": error and error.args[0],
            "error_details": error
            and (error.exit_code, error.object_key, error.origin, list(map(tuple, error.hints))),
        }

    def _prepare(self, step: int | str | None) -> None:
        if self._error is not None or self._staged is not None:
            self._loader.forget()
        self._error = self._staged = None
        try:
            if self._source is None:
                raise UsageError("the weight-transfer engine has no store yet")
            if self._feed is None or self._feed.source != self._source:
                self._feed = _Feed(self._source, self.model_config)
                self._loader.forget()
            if (update := self._feed.follower.prepare(step=step)) is None:
                # The driver asks for the step that this worker has only if the weights are in doubt.
                self._feed.start_over()
                self._loader.forget()
                update = self._feed.follower.prepare(step=step)
            if update is None:
                raise ConflictError("the store gave no step")
            self._feed.check(update)
            self._staged = self._loader.stage(update, self._feed.names)
        except Exception as error:
            logger.exception("A step could not be prepared")
            self._error = error

    def _commit(self) -> None:
        try:
            if self._staged is not None:
                self._staged.update.commit()
            self._staged = None
        except Error:
            logger.exception("The shared directory could not be moved, so the next load is a full one")

    def start_weight_update(self) -> None:
        self._is_updating = True

    def receive_weights(self, update_info: UpdateInfo) -> None:
        if self._preparing is not None:
            self._preparing.result()
        self._loaded = self._served = None
        try:
            if self._staged is None or self._staged.update.info.manifest != update_info.manifest:
                raise self._error or ConflictError("this worker has prepared another step")
            self._was_full = self._loader.load(self._staged, update_info.is_full)
            self._loaded = self._staged.update.info
        except Exception as error:
            logger.exception("A step could not be loaded")
            self._error = error

    def finish_weight_update(self) -> None:
        self._is_updating = False
        if self._loaded is None:
            # The driver may not hear from every worker, as under data parallelism.
            raise RuntimeError(f"this worker holds no whole step: {self._error!r}")

    def shutdown(self) -> None:
        self._feed = self._staged = None
