"""Watches a store, and has a server take each new head."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

from .. import _core
from .._follower import Follower, Head, poll_until
from .._hints import Hint
from .._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, absolute_location, step_name
from .._stores import Store
from ..errors import (
    ConflictError,
    Error,
    NotFoundError,
    PrunedError,
    RollbackError,
    UnavailableError,
    UntrustedError,
    UsageError,
)
from ._directories import check_dir
from ._labels import Labels
from ._server import LONGEST_WAIT, Driver, Server, Source, Synced, Target, requests_until
from ._sglang import SglangDriver
from ._vllm import VllmDriver

_FIRST_ANSWER_SECONDS = 2.0


@contextlib.contextmanager
def _without_notices(kind: str) -> Iterator[None]:
    thread, logger = threading.get_ident(), logging.getLogger("pulsepack")

    def passes(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread or getattr(record, "kind", None) != kind

    logger.addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)


class EngineSync:
    """Drives one server. Nothing else may pause it or update its weights.

    store: a store object works with SGLang. vLLM's workers need a directory or a URL.
    engine: by default, the server is asked.
    dir: where the server's machine keeps its copy of the step, which vLLM otherwise has in memory. SGLang
        needs it, at the same path as here.
    api_key, admin_key: the server's --api-key and SGLang's --admin-api-key. By default they are
        PULSEPACK_API_KEY and SGLANG_ADMIN_API_KEY, if the server speaks https or is on this machine.
    start_over: the first update forgets the run, the key and the chain that the server followed before.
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
        admin_key: str | None = None,
        start_over: bool = False,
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
        self._labels = Labels(self._source)
        self._server = Server(url, api_key, timeout, admin_key)
        if dir is not None and (self._server.is_local or engine == "sglang"):
            check_dir(dir)
        self._engine = engine
        self._must_start_over = start_over
        self._driver: Driver | None = None
        self._has_ended_well = False

    def update(self, step: StepName = None) -> Synced | None:
        """Brings the server to `step`, by default the head. None if it serves that step already.

        A step that does not fit the server is an UnsupportedError, and the server goes on as it was.
        After a failed load the server goes back to the step before. Only if it cannot does it stay paused,
        until a call succeeds. A pause that an earlier driver has left is ended, whatever the store says.
        """
        name = step_name(step)
        if not (self._has_ended_well and self._server.is_polled):
            self._conclude()
        self._has_ended_well = False
        try:
            synced = self._update(name)
        except (RollbackError, UntrustedError) as error:
            is_pinned = self._source.trust is None and error.origin != "store"
            hints = [hint for hint in error.hints if hint.advice != "start_over"]
            if isinstance(error, RollbackError) or is_pinned:
                hints.append(Hint("start_server_over"))
            error.hints = tuple(hints)
            raise
        self._must_start_over, self._has_ended_well = False, True
        return synced

    def wait_until_served(self, manifest: str, timeout: float, interval: float = 0.05) -> None:
        """For a server that another process drives. It waits through restarts, for `timeout` seconds."""
        with self._polling(), requests_until(time.monotonic() + timeout):
            if not poll_until(lambda: self._connect().serves(manifest) or None, timeout, interval):
                raise UnavailableError(
                    f"{self._server.url} has not taken the step; is pulsepack-sync running?"
                )._with(origin="engine")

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
        if not 0 < interval < LONGEST_WAIT:
            raise UsageError(f"interval must be a positive number of seconds, not {interval}")

        def catch_up() -> None:
            if (synced := self.update()) is not None and on_sync is not None:
                on_sync(synced)

        with self._polling():
            poll_until(catch_up, None, interval, stop)

    @contextlib.contextmanager
    def _polling(self) -> Iterator[None]:
        self._server.is_polled = True
        try:
            yield
        finally:
            self._server.is_polled = False

    def _conclude(self) -> None:
        """What is wrong with the server shows again in the update, after what is wrong with the arguments."""
        with contextlib.suppress(Error):
            # Both engines answer this without their workers, so only a server that is down takes long.
            with requests_until(time.monotonic() + _FIRST_ANSWER_SECONDS):
                self._server.has("model_info")
            self._connect().conclude()

    def _update(self, name: str) -> Synced | None:
        wanted = self._resolve(name)
        while not self._connect().serves(wanted.manifest):
            if self._must_start_over:
                self._connect().start_over()
            try:
                selector = str(wanted.step) if name == "latest" else name
                target = Target(wanted.step, wanted.manifest, self._labels.of(wanted), selector)
                # The follower that resolved the step has told of the key, and it vouches for the manifest.
                with _without_notices("key_pinned"):
                    return self._connect().update(target)
            except (ConflictError, NotFoundError, PrunedError):
                tried, wanted = wanted, self._resolve(name)
                if wanted == tried:
                    raise
        return None

    def _resolve(self, name: str) -> Head:
        if (head := self._follower.poll()) is None:
            raise NotFoundError("the store has no chain: nothing is published yet, or the chain is lost")
        if name in ("latest", str(head.step)):
            return head
        fields = self._follower._open(name).step()
        return Head(fields["step"], fields["manifest"])

    def _connect(self) -> Driver:
        if self._driver is None:
            is_sglang = self._server.has("model_info") if self._engine == "auto" else self._engine == "sglang"
            self._driver = (SglangDriver if is_sglang else VllmDriver)(self._server, self._source)
        return self._driver


def sync(store: Store, url: str, **arguments: Any) -> None:
    """Keeps the server at `url` at the head of `store`, for ever. The arguments are those of EngineSync."""
    EngineSync(store, url, **arguments).follow()
