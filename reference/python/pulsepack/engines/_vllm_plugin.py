"""The entry point that vLLM calls in each of its processes."""

import importlib
import json
from typing import Any

_BACKEND = "pulsepack"


def _answer_driver(worker: Any, order: str, step: str) -> dict[str, Any] | None:
    """The weight-transfer routes return nothing, so the driver asks by /collective_rpc."""
    engine = getattr(worker, "weight_transfer_engine", None)
    answer = getattr(engine, "answer_pulsepack_driver", None)
    return None if answer is None else dict(answer(order, json.loads(step)))


def register() -> None:
    try:
        factory = importlib.import_module("vllm.distributed.weight_transfer.factory")
    except ImportError:
        # A vLLM without weight transfer must still start where pulsepack is installed.
        return
    engines = factory.WeightTransferEngineFactory
    if _BACKEND not in engines._registry:
        engines.register_engine(_BACKEND, f"{__package__}._vllm_engine", "PulsepackEngine")
    importlib.import_module("vllm.v1.worker.worker_base").WorkerBase.pulsepack = _answer_driver
