"""Drives a vLLM server that runs the plug-in. The workers keep all state, so a driver can start at any
time.
"""

import dataclasses
import json
import os
import time
from pathlib import Path
from typing import Any

from ..errors import UsageError, _from_core, _log_notice
from ._server import EngineError, Server, Source, Synced

_POLL_SECONDS = 0.02
_HOW_TO_START = (
    "install pulsepack beside vLLM, and start it with VLLM_SERVER_DEV_MODE=1 and "
    """--weight-transfer-config '{"backend":"pulsepack"}'"""
)


class VllmDriver:
    def __init__(self, server: Server, source: Source) -> None:
        if not isinstance(source.store, str | os.PathLike):
            raise UsageError(
                "vLLM's workers read the store themselves, and cannot reach the object "
                f"{source.store.location!r} in this process; give its directory or URL"
            )
        self._server = server
        # The workers may be on other machines, so they get the key itself.
        trust = None if source.trust is None else Path(source.trust).read_bytes().hex()
        self._source = json.loads(json.dumps({**dataclasses.asdict(source), "trust": trust}, default=str))

    def serves(self, manifest: str) -> bool:
        workers = self._ask("status")
        return all(worker["served"] == manifest for worker in workers) and self._has_version_of(workers)

    def update(self, step: int | str | None) -> Synced:
        start = time.perf_counter()
        is_ours = self._has_version_of(self._ask("status"))
        self._server.post("init_weight_transfer_engine", init_info={"source": self._source})
        workers = self._prepare(step)
        step, fetched = workers[0]["step"], sum(worker["fetched_bytes"] for worker in workers)
        paused = time.perf_counter()
        # Only this mode queues new requests. Pausing clears the prefix cache.
        self._server.post("pause?mode=keep&clear_cache=true")
        if not any(worker["is_updating"] for worker in workers):
            self._server.post("start_weight_update")
        workers = self._load(workers[0]["manifest"], is_full=not is_ours)
        if failure := _failure(workers):
            _log_notice(f"step {step} was not loaded ({failure}); reloading it in full", "fallback")
            workers = self._load(self._prepare(step)[0]["manifest"], is_full=True)
        if failure := _failure(workers):
            raise EngineError(f"the server stays paused, since it may hold part of step {step}: {failure}")
        self._server.post("finish_weight_update", weight_version=str(step))
        self._server.post("resume")
        resumed = time.perf_counter()
        self._ask("settle")
        return Synced(
            step=workers[0]["step"],
            manifest=workers[0]["manifest"],
            fetched_bytes=fetched,
            prepare_seconds=paused - start,
            pause_seconds=resumed - paused,
            is_full_reload=any(worker["was_full"] for worker in workers),
        )

    def _has_version_of(self, workers: list[dict[str, Any]]) -> bool:
        """Whoever else loads weights is expected to change the version."""
        return bool(self._server.get("weight_info")["weight_version"] == str(workers[0]["served_step"]))

    def _ask(self, order: str, step: int | str | None = None) -> list[dict[str, Any]]:
        try:
            reply = self._server.post("collective_rpc", method="pulsepack", args=[order, json.dumps(step)])
        except EngineError as error:
            if self._server.has("health") and error.status in (404, 500):
                raise UsageError(f"{error}; {_HOW_TO_START}") from None
            raise
        workers: list[dict[str, Any]] = reply["results"]
        if None in workers:
            raise UsageError(f"{self._server.url} has another weight-transfer backend; {_HOW_TO_START}")
        return workers

    def _prepare(self, step: int | str | None) -> list[dict[str, Any]]:
        """The server goes on serving meanwhile."""
        while True:
            workers = self._ask("prepare", step)
            while any(worker["is_preparing"] for worker in workers):
                time.sleep(_POLL_SECONDS)
                workers = self._ask("status")
            for rank, worker in enumerate(workers):
                if worker["error"]:
                    code, *details = worker["error_details"]
                    raise _from_core(code, f"worker {rank}: {worker['error']}", *details)
            # The head may have moved between one worker's look and another's.
            if len({worker["manifest"] for worker in workers}) == 1:
                return workers

    def _load(self, manifest: str, is_full: bool) -> list[dict[str, Any]]:
        self._server.post("update_weights", update_info={"manifest": manifest, "is_full": is_full})
        return self._ask("status")


def _failure(workers: list[dict[str, Any]]) -> str | None:
    return next((f"worker {rank}: {it['error']}" for rank, it in enumerate(workers) if it["error"]), None)
