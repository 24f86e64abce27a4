"""The worker's part of the plug-in, as a weight-transfer engine of vLLM's."""

from dataclasses import asdict, dataclass
from typing import Any

from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)

from ._driver import Target
from ._vllm_fit import VllmModel
from ._vllm_loader import VllmLoader, logger
from ._worker import Worker

_DRAFTS_WITHOUT_WEIGHTS = "ngram", "ngram_gpu", "suffix"


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    step: int
    manifest: str
    label: str
    selector: str


def _set_up_of(config: Any) -> dict[str, Any]:
    """What the frontend needs in order to refuse a server that it cannot keep right."""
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
    init_info_cls = WeightTransferInitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        loader = VllmLoader(self.model, self.model_config, self.device)
        self.worker = Worker(VllmModel(self.model, self.model_config), loader, logger)
        self.is_updating = False

    def answer_pulsepack(self, order: str, argument: Any) -> dict[str, Any]:
        set_up = _set_up_of(getattr(self, "vllm_config", None))
        return self.worker.answer(order, argument) | set_up | {"is_updating": self.is_updating}

    def init_transfer_engine(self, init_info: Any) -> None:
        """Each order to prepare names its store."""

    def start_weight_update(self) -> None:
        self.is_updating = True

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self.worker.load(Target(**asdict(update_info)))

    def finish_weight_update(self) -> None:
        self.is_updating = False

    def reset_weight_update_target(self) -> None:
        super().reset_weight_update_target()
        self.is_updating = False

    def shutdown(self) -> None:
        self.worker.close()
