"""The entry point that vLLM calls in each of its processes, whether or not it uses pulsepack."""

import importlib
import json
import logging
import re
from typing import Any

from ..errors import UnsupportedError
from ._vllm_core import BACKEND, watch_core

_OLDEST = 0, 35


def check_version(version: str) -> None:
    """A build from source without tags calls itself 0.1.dev or the like, which tells nothing."""
    found = re.match(r"(\d+)\.(\d+)\.\d", version)
    if found and (0, 1) < (int(found[1]), int(found[2])) < _OLDEST:
        raise UnsupportedError(
            f"vLLM {version!r} is too old: pulsepack's plug-in needs vLLM {_OLDEST[0]}.{_OLDEST[1]} or "
            "later; upgrade it, or reload it from `pulsepack pull --on-update`"
        )


def _answer_driver(worker: Any, order: str, step: str) -> dict[str, Any] | None:
    """The weight-transfer routes return nothing, so the driver asks by /collective_rpc."""
    engine = getattr(worker, "weight_transfer_engine", None)
    answer = getattr(engine, "answer_pulsepack_driver", None)
    return None if answer is None else dict(answer(order, json.loads(step)))


def _add_backend() -> None:
    engines = importlib.import_module("vllm.distributed.weight_transfer.factory").WeightTransferEngineFactory
    if BACKEND not in engines._registry:
        engines.register_engine(BACKEND, f"{__package__}._vllm_worker", "PulsepackEngine")
    importlib.import_module("vllm.v1.worker.worker_base").WorkerBase.pulsepack = _answer_driver


def _pass_on_every_answer() -> None:
    """Under data parallelism vLLM asks every engine, and gives the answers of the first alone."""
    kind = importlib.import_module("vllm.v1.engine.core_client").DPLBAsyncMPClient
    ask_first = kind.call_utility_async

    async def call_utility_async(client: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        if method != "collective_rpc" or arguments[:1] != (BACKEND,):
            return await ask_first(client, method, *arguments, **keywords)
        engines = await client.call_utility_all_async(method, *arguments, **keywords)
        return [answer for workers in engines for answer in workers]

    kind.call_utility_async = call_utility_async


def register() -> None:
    """Never raises, since that would stop any vLLM beside which pulsepack is installed."""
    try:
        _add_backend()
        _pass_on_every_answer()
        watch_core(importlib.import_module("vllm.v1.engine.core").EngineCore)
    except Exception as error:
        # The driver refuses a server whose workers it cannot all hear.
        logging.getLogger("vllm.pulsepack").info("pulsepack cannot update this vLLM: %r", error)
