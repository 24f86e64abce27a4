"""Hooks in vLLM's engine core, which holds the label and the pause.

Anybody's request may come between two of the frontend's. The core answers nothing while it handles one, so
what must change together is changed here.
"""

import functools
import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ._driver import NO_STEP
from ._messages import PLUGIN

_WRITES = "update_weights", "reload_weights", "reset_weights"


def _ask(core: Any, order: str) -> list[dict[str, Any]]:
    return list(core.model_executor.collective_rpc(PLUGIN, args=(order, "null")))


def _labels(workers: list[dict[str, Any]]) -> set[str | None]:
    """None stands for whole weights that are no step."""
    return {NO_STEP if it["is_torn"] else it["held"] and it["held"]["label"] for it in workers}


def _write(core: Any, call: Callable[[], Any]) -> Any:
    if core.get_weight_version() in _labels(_ask(core, "status")):
        core.set_weight_version(NO_STEP)
    result = call()
    if (labels := _labels(_ask(core, "status"))) != {None}:
        core.set_weight_version(labels.pop() if len(labels) == 1 else NO_STEP)
    return result


def _own_pause(core: Any, mode: str) -> Any:
    """The claim comes with the pause. Without one, it would pass for the next pause of anybody's."""
    if core.is_scheduler_paused():
        return _ask(core, "status")
    workers = _ask(core, "own_pause")
    if (pausing := core.pause_scheduler(mode, False)) is None:
        return workers
    answer: Future[Any] = Future()

    def pass_on(_: object) -> None:
        if error := pausing.exception():
            answer.set_exception(error)
        else:
            answer.set_result(workers)

    pausing.add_done_callback(pass_on)
    return answer


def _collective_rpc(
    core: Any, call: Callable[[], Any], method: Any, timeout: Any = None, args: Any = (), *_: Any, **__: Any
) -> Any:
    if method == PLUGIN and args and args[0] == "own_pause":
        return _own_pause(core, json.loads(args[1]))
    return _write(core, call) if method in _WRITES else call()


def _wake_up(core: Any, call: Callable[[], Any], *_: Any, **__: Any) -> Any:
    """A server that wakes without its weights answers at once."""
    if (is_awake := call()) and NO_STEP in _labels(_ask(core, "status")):
        core.set_weight_version(NO_STEP)
    return is_awake


def _take_over_pause(core: Any, call: Callable[[], Any], *_: Any, **__: Any) -> Any:
    """Whoever resumes the server, or puts it to sleep, ends the plug-in's claim."""
    _ask(core, "disown_pause")
    return call()


def _hook(kind: type, name: str, around: Callable[..., Any]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def hooked(core: Any, /, *arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(method, core, *arguments, **keywords)
        transfer = getattr(core.vllm_config, "weight_transfer_config", None)
        if getattr(transfer, "backend", None) != PLUGIN:
            return call()
        return around(core, call, *arguments, **keywords)

    setattr(kind, name, hooked)


def watch_core(kind: type) -> None:
    """A core that has not chosen the pulsepack backend behaves as before."""
    _hook(kind, "collective_rpc", _collective_rpc)
    _hook(kind, "wake_up", _wake_up)
    _hook(kind, "resume_scheduler", _take_over_pause)
    _hook(kind, "sleep", _take_over_pause)
