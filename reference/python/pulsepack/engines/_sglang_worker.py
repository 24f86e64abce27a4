"""The worker's part of the plug-in, in each of SGLang's schedulers."""

import contextlib
import copy
from typing import Any

from sglang.srt.runtime_context import get_server_args

from ..errors import BadCheckpointError
from ._fit import Fit, Outline
from ._served_model import local_checkpoint, tensors_by
from ._sglang_loader import SglangLoader, logger
from ._sglang_memory import can_lose_weights
from ._sglang_settings import Settings
from ._worker import Worker

_FLAGS = (
    "download_dir",
    "enable_memory_saver",
    "enable_weights_cpu_backup",
    "json_model_override_args",
    "load_format",
    "quantization",
)
_MEMORY_OF_A_MODEL = {"weights", "kv_cache"}


class SglangModel:
    def __init__(self, runner: Any, settings: Settings) -> None:
        config, self._settings = runner.model_config, settings
        self.checkpoint = local_checkpoint(
            config.model_path, config.revision, settings.settings["download_dir"]
        )
        outline = Outline({}, None)
        with contextlib.suppress(BadCheckpointError):
            if self.checkpoint is not None:
                outline = settings.as_loaded(
                    self.checkpoint, dict(runner.model.named_parameters()).__contains__
                )
        self._started = Outline(outline.tensors, outline.config or copy.deepcopy(config.hf_config.to_dict()))

    def check(self, number: int, step: Outline) -> Fit:
        self._settings.check_quantisation(self._started)
        if not self._started.tensors:
            self._started = Outline(tensors_by(self._started.config or {}), self._started.config)
        return self._settings.check_step(number, step, self._started)


class SglangWorker(Worker):
    def __init__(self, updater: Any) -> None:
        """`updater` is the scheduler's SchedulerWeightUpdaterManager."""
        self._runner = updater.tp_worker.model_runner
        self._settings = Settings({name: getattr(get_server_args(), name) for name in _FLAGS})
        loader = SglangLoader(self._runner, updater.scheduler)
        super().__init__(SglangModel(self._runner, self._settings), loader, logger)
        self._refusal = self._runner.weight_updater.load_rejection("a weight update")

    def answer(self, order: str, argument: Any = None) -> dict[str, Any]:
        return super().answer(order, argument) | {"refusal": self._refusal}

    def on_memory_moved(self, released: set[str], resumed: set[str]) -> None:
        self.on_sleep(released & _MEMORY_OF_A_MODEL)
        if "weights" in released and can_lose_weights(self._settings):
            self.on_weights_lost()
        # The scheduler goes on when this returns, and must not answer from discarded weights.
        if resumed and (lost := self.on_wake_up(resumed)) is not None:
            self.load(lost)
            self.settle()
