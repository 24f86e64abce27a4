"""Watches a store, and has a server take each new head."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from .. import _core
from .._follower import Follower, poll_until
from .._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, step_name
from .._stores import Store, absolute_location
from ..errors import NotFoundError, UnavailableError, UsageError
from ._server import Server, Source, Synced
from ._sglang import SglangDriver
from ._vllm import VllmDriver


class EngineSync:
    """Drives one server. Nothing else may pause it or update its weights.

    store: a store object works with SGLang. vLLM's workers need a directory or a URL.
    engine: by default, the server is asked.
    dir: where the server's machine keeps its copy of the step. SGLang needs it, at the same path as here.
    api_key: sent as a bearer token. For SGLang it is the admin key. By default it is PULSEPACK_API_KEY or
        SGLANG_ADMIN_API_KEY, if the server speaks https or is on this machine.
    timeout: the most seconds that the server may take over one request.
    """

    def __init__(
        self,
        store: Store,
        url: str,
        *,
        engine: Literal["auto", "vllm", "sglang"] = "auto",
        trust: StrPath | None = None,
        dir: StrPath | None = None,
        api_key: str | None = None,
        verify: Literal["digest", "checksum"] = "digest",
        timeout: float = 1800.0,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        if engine not in ("auto", "vllm", "sglang"):
            raise UsageError(f"engine must be 'auto', 'vllm' or 'sglang', not {engine!r}")
        _core.check_local_path(dir or "")
        # The server has a working directory of its own.
        place = absolute_location(store) if isinstance(store, str | os.PathLike) else store
        paths = (None if path is None else os.path.abspath(path) for path in (trust, dir))
        self._source = Source(place, next(paths), next(paths), verify, options)
        self._follower = Follower(place, trust=trust, verify=verify, options=options)
        self._server = Server(url, api_key, timeout)
        self._engine = engine
        self._driver: SglangDriver | VllmDriver | None = None

    def update(self, step: StepName = None) -> Synced | None:
        """Brings the server to `step`, by default the head. None if it serves the head already.

        If a load fails, the server stays paused, and the next call reloads it in full.
        """
        if (head := self._follower.poll()) is None:
            raise NotFoundError("the store has no chain: nothing is published yet, or the chain is lost")
        if step_name(step) in ("latest", str(head.step)) and self._connect().serves(head.manifest):
            return None
        return self._connect().update(step)

    def wait_until_served(self, manifest: str, timeout: float, interval: float = 0.05) -> None:
        """For a vLLM server that another process drives."""
        deadline = time.monotonic() + timeout
        while not self._connect().serves(manifest):
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"{self._server.url} has not taken the step; is pulsepack-sync running?"
                )
            time.sleep(interval)

    def follow(
        self,
        interval: float = 0.5,
        *,
        on_sync: Callable[[Synced], object] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Keeps the server at the head until `stop` is set, through outages and restarts of either side.

        It raises the errors whose `retry_later` is false.
        """
        if not interval > 0:
            raise UsageError(f"interval must be a positive number of seconds, not {interval}")

        def catch_up() -> None:
            if (synced := self.update()) is not None and on_sync is not None:
                on_sync(synced)

        poll_until(catch_up, None, interval, stop)

    def _connect(self) -> SglangDriver | VllmDriver:
        if self._driver is None:
            is_sglang = self._server.has("model_info") if self._engine == "auto" else self._engine == "sglang"
            self._driver = (SglangDriver if is_sglang else VllmDriver)(self._server, self._source)
        return self._driver


def sync(store: Store, url: str, **arguments: Any) -> None:
    """Keeps the server at `url` at the head of `store`, for ever. The arguments are those of EngineSync."""
    EngineSync(store, url, **arguments).follow()
