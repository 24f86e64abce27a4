"""The entry point that vLLM calls in each of its processes, whether or not it uses pulsepack."""

import importlib
import json
import logging
import re
from typing import Any

from ..errors import UnsupportedError
from ._messages import PLUGIN
from ._vllm_core import watch_core
from ._vllm_frontend import VllmFrontend

FRONTEND_ORDER = "frontend"
"""A call with this order ends in the API server."""
_OLDEST = 0, 35


def check_version(version: str) -> None:
    """A build from source without tags calls itself 0.1.dev or the like, which tells nothing."""
    found = re.match(r"(\d+)\.(\d+)\.\d", version)
    if found and (0, 1) < (int(found[1]), int(found[2])) < _OLDEST:
        raise UnsupportedError(
            f"vLLM {version!r} is too old: pulsepack's plug-in needs vLLM {_OLDEST[0]}.{_OLDEST[1]} or "
            "later; upgrade it, or reload it from `pulsepack pull --on-update`"
        )


def _answer_frontend(worker: Any, order: str, argument: str) -> dict[str, Any] | None:
    engine = getattr(worker, "weight_transfer_engine", None)
    answer = getattr(engine, "answer_pulsepack", None)
    return None if answer is None else dict(answer(order, json.loads(argument)))


def _add_backend() -> None:
    engines = importlib.import_module("vllm.distributed.weight_transfer.factory").WeightTransferEngineFactory
    if PLUGIN not in engines._registry:
        engines.register_engine(PLUGIN, f"{__package__}._vllm_worker", "PulsepackEngine")
    importlib.import_module("vllm.v1.worker.worker_base").WorkerBase.pulsepack = _answer_frontend


def _pass_on_every_answer() -> None:
    """Under data parallelism vLLM asks every engine, and gives the answers of the first alone."""
    kind = importlib.import_module("vllm.v1.engine.core_client").DPLBAsyncMPClient
    ask_first = kind.call_utility_async

    async def call_utility_async(client: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        if method != "collective_rpc" or arguments[:1] != (PLUGIN,):
            return await ask_first(client, method, *arguments, **keywords)
        engines = await client.call_utility_all_async(method, *arguments, **keywords)
        return [answer for workers in engines for answer in workers]

    kind.call_utility_async = call_utility_async


def _add_frontend() -> None:
    kind = importlib.import_module("vllm.v1.engine.async_llm").AsyncLLM
    ask_workers = kind.collective_rpc

    async def collective_rpc(
        engine: Any, method: str, timeout: Any = None, args: Any = (), kwargs: Any = None
    ) -> Any:
        if method != PLUGIN or tuple(args[:1]) != (FRONTEND_ORDER,):
            return await ask_workers(engine, method, timeout, args, kwargs)
        if getattr(engine.vllm_config.weight_transfer_config, "backend", None) != PLUGIN:
            return [None]
        if not hasattr(engine, "pulsepack"):
            engine.pulsepack = VllmFrontend(engine)
        return [await engine.pulsepack.answer(json.loads(args[1]))]

    kind.collective_rpc = collective_rpc


def register() -> None:
    """Never raises, since that would stop any vLLM beside which pulsepack is installed."""
    try:
        _add_backend()
        _pass_on_every_answer()
        watch_core(importlib.import_module("vllm.v1.engine.core").EngineCore)
        _add_frontend()
    except Exception as error:
        # The driver refuses a server without the frontend, which comes last.
        logging.getLogger("vllm.pulsepack").info("pulsepack cannot update this vLLM: %r", error)
