"""Drives a vLLM server that runs the plug-in. The workers keep all state, so a driver can start at any
time.
"""

import contextlib
import dataclasses
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import Error, UnavailableError, UnsupportedError, UsageError, _from_core, _log_notice
from ._server import NO_STEP, EngineError, Server, Source, Synced, Target
from ._vllm_plugin import check_version

Workers: TypeAlias = list[dict[str, Any]]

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
        held = _held_by_all(workers)
        is_settled = all(it["is_settled"] and not it["is_paused_by_driver"] for it in workers)
        return bool(held and held["manifest"] == manifest and is_settled and held["label"] == self._label())

    def conclude(self) -> None:
        if _is_unfinished(workers := self._ask("status")):
            self._check_awake(workers)
            self._conclude(workers)

    def start_over(self) -> None:
        self._attach()
        self._work("start_over")

    def update(self, target: Target) -> Synced:
        start = time.perf_counter()
        before = _held_by_all(self._attach())
        try:
            fetched = sum(worker["fetched_bytes"] for worker in self._prepare(target))
            paused = time.perf_counter()
            workers = self._load(target)
            if failure := _failure(workers):
                self._check_awake(workers)
                _log_notice(
                    f"step {target.step} was not loaded ({failure}); reloading it in full", "fallback"
                )
                self._prepare(target)
                workers = self._load(target)
            if failure := _failure(workers):
                raise self._give_up(target, failure, before)
            self._conclude(workers)
        except BaseException:
            # If the server cannot be reached now, the next update concludes this one.
            with contextlib.suppress(Error):
                self._conclude(self._ask("status"))
            raise
        return Synced(
            step=target.step,
            manifest=target.manifest,
            label=target.label,
            fetched_bytes=fetched,
            prepare_seconds=paused - start,
            pause_seconds=time.perf_counter() - paused,
            is_full_reload=any(worker["was_full"] for worker in workers),
        )

    def _attach(self) -> Workers:
        """Refuses a server that cannot be updated, and concludes what an earlier driver has left."""
        self._check_set_up(workers := self._ask("status"))
        self._check_awake(workers)
        if _is_unfinished(workers):
            self._conclude(workers)
        # Whoever else loads weights is expected to change the label.
        elif (held := _held_by_all(workers)) and held["label"] != self._label():
            workers = self._ask("disown")
        init_info = {"source": self._source, "server": uuid.uuid4().hex}
        self._server.post("init_weight_transfer_engine", init_info=init_info)
        return workers

    def _check_set_up(self, workers: Workers) -> None:
        self._check_version()
        if draft := next(filter(None, (worker["draft"] for worker in workers)), None):
            raise UnsupportedError(
                f"{self._server.url} has a draft model for speculative decoding ({draft!r}), whose weights "
                "pulsepack cannot update; start it without --speculative-config, or with the method 'ngram'"
            )
        count = self._optional("get_world_size").get("world_size", 0)
        if len(workers) < count and not all(worker["needs_no_other_server"] for worker in workers):
            raise UnsupportedError(
                f"only {len(workers)} of the {count} workers of {self._server.url} answer through it, so "
                "data parallelism could mix two steps; put all ranks behind vLLM's own Python API server, "
                "without external or hybrid load balancing"
            )

    def _check_version(self) -> None:
        check_version(str(self._optional("version").get("version")))

    def _check_awake(self, workers: Workers) -> None:
        if any("weights" in worker["asleep"] for worker in workers):
            raise UnavailableError(f"{self._server.url} is asleep; it is updated once it wakes")._with(
                origin="engine"
            )

    def _optional(self, route: str) -> dict[str, Any]:
        try:
            return dict(self._server.get(route))
        except EngineError as error:
            if error.status != 404:
                raise
            return {}

    def _label(self) -> str:
        return str(self._server.get("weight_info")["weight_version"])

    def _ask(self, order: str, step: str | None = None) -> Workers:
        try:
            reply = self._server.post("collective_rpc", method="pulsepack", args=[order, json.dumps(step)])
        except EngineError as error:
            if error.status in (404, 500) and self._server.has("health"):
                self._check_version()
                raise UsageError(f"{error}; {_HOW_TO_START}") from None
            raise
        workers: Workers = reply["results"]
        if None in workers:
            self._check_version()
            raise UsageError(f"{self._server.url} has another weight-transfer backend; {_HOW_TO_START}")
        if not all("is_busy" in worker for worker in workers):
            raise UnsupportedError(
                f"{self._server.url} has the plug-in of an older pulsepack; upgrade it, and restart vLLM"
            )
        return workers

    def _work(self, order: str, step: str | None = None) -> Workers:
        """Gives the workers' threads a job when all are idle, and waits. The server goes on serving."""
        deadline = time.monotonic() + self._server.timeout
        for asked in "status", order:
            workers = self._ask(asked, step)
            while any(worker["is_busy"] for worker in workers):
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{self._server.url} is still fetching the step after {self._server.timeout:g} s"
                    )._with(origin="engine")
                time.sleep(_POLL_SECONDS)
                workers = self._ask("status")
        for rank, worker in enumerate(workers):
            if worker["error"]:
                code, *details = worker["error_details"]
                raise _from_core(code, f"worker {rank}: {worker['error']}", *details)
        return workers

    def _prepare(self, target: Target) -> Workers:
        for worker in (workers := self._work("prepare", target.selector)):
            target.require(worker["prepared"])
        return workers

    def _pause(self) -> Workers:
        """A pause that somebody else has begun stays theirs to end."""
        workers = self._ask("status" if self._server.get("is_paused")["is_paused"] else "own_pause")
        self._check_awake(workers)
        # Only this mode queues new requests. It clears the prefix cache, as releasing the KV cache has done.
        if not any(worker["asleep"] for worker in workers):
            self._server.post("pause?mode=keep&clear_cache=true")
        return workers

    def _load(self, target: Target) -> Workers:
        workers = self._pause()
        if not any(worker["is_updating"] for worker in workers):
            self._server.post("start_weight_update")
        info = {"step": target.step, "manifest": target.manifest, "label": target.label}
        self._server.post("update_weights", update_info=info)
        if (workers := self._ask("status"))[0]["is_paused_by_driver"]:
            return workers
        # Somebody may have ended the pause before the load, and let the cache fill.
        with contextlib.suppress(UnavailableError):
            self._pause()
        return self._ask("status")

    def _give_up(self, target: Target, failure: str, before: dict[str, Any] | None) -> EngineError:
        """Goes back to the step before, if the store still has it."""
        if before is not None:
            with contextlib.suppress(Error):
                self._prepare(back := Target(**before, selector=str(before["step"])))
                self._load(back)
        if _are_whole(self._ask("status")):
            return EngineError(
                f"the server keeps its model, since step {target.step} did not load: {failure}"
            )
        return EngineError(
            f"the server stays paused, since it may hold part of step {target.step}: {failure}"
        )

    def _conclude(self, workers: Workers) -> None:
        """Labels the weights as what they are, and ends the driver's own pause if they are whole."""
        held, is_whole = _held_by_all(workers), _are_whole(workers)
        if not is_whole and not any("weights" in worker["asleep"] for worker in workers):
            self._server.post("update_weight_version", new_version=NO_STEP)
        if any(worker["is_updating"] for worker in workers):
            self._server.post("finish_weight_update", weight_version=held["label"] if held else self._label())
        elif held and not all(worker["is_settled"] for worker in workers):
            self._server.post("update_weight_version", new_version=held["label"])
        if is_whole:
            if all(worker["is_paused_by_driver"] for worker in self._ask("status")):
                self._server.post("resume")
            self._ask("settle")


def _held_by_all(workers: Workers) -> dict[str, Any] | None:
    return workers[0]["held"] if all(worker["held"] == workers[0]["held"] for worker in workers) else None


def _are_whole(workers: Workers) -> bool:
    return all(worker["held"] == workers[0]["held"] and not worker["is_torn"] for worker in workers)


def _is_unfinished(workers: Workers) -> bool:
    return any(
        it["is_torn"]
        or it["is_updating"]
        or it["is_paused_by_driver"]
        or (it["held"] and not it["is_settled"])
        for it in workers
    )


def _failure(workers: Workers) -> str | None:
    return next((f"worker {rank}: {it['error']}" for rank, it in enumerate(workers) if it["error"]), None)
