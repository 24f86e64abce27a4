"""The entry point that SGLang calls in each of its processes. Nothing changes until a driver gives an order.

SGLang's own hook for weight updates runs only once no request is in flight, or during a pause. A step is to
be fetched while the server serves, so these hooks take over that route for the handler `pulsepack`.
"""

import contextlib
import functools
import importlib
import json
import logging
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any

from ._messages import PLUGIN, PROTOCOL

logger = logging.getLogger("sglang.pulsepack")

_FRONTEND = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
_SCHEDULER = "sglang.srt.managers.scheduler_components.weight_updater.SchedulerWeightUpdaterManager"
_WRITES = [f"update_weights_from_{it}" for it in ("disk", "distributed", "ipc", "tensor")]

Route = Callable[..., Awaitable[Any]]


def _reply(content: object) -> Any:
    kind = importlib.import_module("sglang.srt.managers.io_struct").PluginWeightUpdateReqOutput
    return kind(success=True, message=json.dumps(content))


async def _announce(route: Route, *arguments: Any, **keywords: Any) -> Any:
    return [state | {PLUGIN: PROTOCOL} for state in await route(*arguments, **keywords)]


async def _take_order(route: Route, manager: Any, order: Any, *arguments: Any, **keywords: Any) -> Any:
    if order.handler != PLUGIN:
        return await _write_for_another(route, manager, order, *arguments, **keywords)
    if not hasattr(manager, PLUGIN):
        manager.pulsepack = importlib.import_module("._sglang_frontend", __package__).SglangFrontend(manager)
    return _reply(await manager.pulsepack.answer(order.payload))


async def _write_for_another(route: Route, manager: Any, *arguments: Any, **keywords: Any) -> Any:
    frontend = getattr(manager, PLUGIN, None)
    async with frontend.giving_up_weights() if frontend else contextlib.nullcontext():
        return await route(manager, *arguments, **keywords)


async def _check_weights(route: Route, manager: Any, order: Any, *arguments: Any, **keywords: Any) -> Any:
    call = functools.partial(_write_for_another, route) if order.action == "reset_tensors" else route
    return await call(manager, order, *arguments, **keywords)


async def _take_over_pause(route: Route, manager: Any, *arguments: Any, **keywords: Any) -> Any:
    """Whoever pauses or continues the server ends the plug-in's claim."""
    if frontend := getattr(manager, PLUGIN, None):
        frontend.owns_pause = False
    return await route(manager, *arguments, **keywords)


async def _wake(route: Route, manager: Any, *arguments: Any, **keywords: Any) -> Any:
    """A server that wakes without its weights answers at once."""
    result = await route(manager, *arguments, **keywords)
    if frontend := getattr(manager, PLUGIN, None):
        await frontend.relabel(await frontend.ask("status"))
    return result


def _start_worker(method: Callable[[Any], None], updater: Any) -> None:
    method(updater)
    try:
        worker = importlib.import_module("._sglang_worker", __package__).SglangWorker(updater)
    except Exception as error:
        # This must not stop a server that has no use for pulsepack.
        worker = repr(error)
    updater._plugin_state[PLUGIN] = worker


def _answer_frontend(method: Callable[[Any, Any], Any], updater: Any, order: Any) -> Any:
    if order.handler != PLUGIN:
        return method(updater, order)
    worker = updater._plugin_state[PLUGIN]
    answer = {"failure": worker} if isinstance(worker, str) else worker.answer(**order.payload)
    gather = importlib.import_module("sglang.srt.distributed.communication_op")
    return _reply(gather.control_request_all_gather_object(answer))


def _move_memory(method: Callable[[Any, Any], Any], updater: Any, order: Any) -> Any:
    before = set(updater.offload_tags)
    result = method(updater, order)
    if not isinstance(worker := updater._plugin_state[PLUGIN], str):
        worker.on_memory_moved(updater.offload_tags - before, before - updater.offload_tags)
    return result


_HOOKS: dict[str, Callable[..., Any]] = {
    f"{_SCHEDULER}.__post_init__": _start_worker,
    f"{_SCHEDULER}.plugin_weight_update": _answer_frontend,
    f"{_SCHEDULER}.release_memory_occupation": _move_memory,
    f"{_SCHEDULER}.resume_memory_occupation": _move_memory,
    **{f"{_FRONTEND}.{name}": _write_for_another for name in (*_WRITES, "begin_weight_update")},
    f"{_FRONTEND}.check_weights": _check_weights,
    f"{_FRONTEND}.pause_generation": _take_over_pause,
    f"{_FRONTEND}.continue_generation": _take_over_pause,
    f"{_FRONTEND}.resume_memory_occupation": _wake,
    f"{_FRONTEND}.plugin_weight_update": _take_order,
    f"{_FRONTEND}.get_internal_state": _announce,
}


def register() -> None:
    """Adds all hooks or none. Never raises, since pulsepack may be installed beside any SGLang."""
    try:
        hooks = importlib.import_module("sglang.srt.plugins.hook_registry")
        for target in _HOOKS:
            pkgutil.resolve_name(target)
        for target, hook in _HOOKS.items():
            hooks.HookRegistry.register(target, hook, hooks.HookType.AROUND)
    except Exception as error:
        logger.info("pulsepack cannot update this SGLang: %r", error)
