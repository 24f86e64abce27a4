"""What a worker imports once it has chosen the pulsepack backend. Only such a worker is changed.

vLLM tells a weight-transfer engine nothing when it releases or replaces the weights, so this does.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import vllm

from ._vllm_plugin import check_version

check_version(vllm.__version__)

from vllm.v1.worker.gpu_worker import Worker  # noqa: E402

from ._vllm_engine import PulsepackEngine  # noqa: E402

__all__ = ["PulsepackEngine"]


def _report(kind: type, name: str, tell: Callable[..., None]) -> None:
    method = vars(kind)[name]

    @functools.wraps(method)
    def reported(worker: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(worker, *arguments, **keywords)
        if isinstance(engine := worker.weight_transfer_engine, PulsepackEngine):
            tell(worker, engine, *arguments, **keywords)
        return result

    setattr(kind, name, reported)


def _slept(_: Any, engine: PulsepackEngine, level: int = 1, *__: Any, **___: Any) -> None:
    engine.worker.on_sleep({"weights", "kv_cache"})
    if level > 1:
        engine.worker.on_weights_lost()


def _woke(worker: Any, engine: PulsepackEngine, tags: list[str] | None = None, *_: Any, **__: Any) -> None:
    # The scheduler resumes when this returns, and must not answer from discarded weights.
    if (lost := engine.worker.on_wake_up(None if tags is None else set(tags))) is not None:
        if not engine.is_updating:
            worker.start_weight_update()
        worker.update_weights(dataclasses.asdict(lost))
        worker.finish_weight_update()
        engine.worker.settle()


_REPORTS: dict[str, Callable[..., None]] = {
    "sleep": _slept,
    "wake_up": _woke,
    "discard": lambda _, engine, tags: engine.worker.on_sleep(set(tags)),
    "reset_weights": lambda _, engine: engine.worker.on_weights_lost(),
    "reload_weights": lambda _, engine, *__, **___: engine.worker.on_weights_replaced(),
}


def _watch(kind: Any) -> None:
    """Each platform has a subclass, which may not call the methods that it replaces."""
    for name in _REPORTS.keys() & vars(kind).keys():
        _report(kind, name, _REPORTS[name])
    for subclass in kind.__subclasses__():
        _watch(subclass)


_watch(Worker)
