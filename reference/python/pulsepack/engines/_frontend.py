"""The plug-in in an engine's HTTP process: it takes the driver's orders, and leads the workers through them.

A whole pause is one order, and runs to its end whatever becomes of the driver. So no driver can leave a
server paused, and no network lies within the pause. All state is the workers', since a server may have
several of these processes.
"""

import abc
import asyncio
import contextlib
import hashlib
import time
import uuid
from dataclasses import replace
from typing import Any, TypeAlias

from ..errors import Error, UnavailableError
from ._driver import NO_STEP, Target
from ._messages import PROTOCOL, error_fields, error_from
from ._server import EngineError

Workers: TypeAlias = list[dict[str, Any]]

_POLL_SECONDS = 0.01
# After this the driver asks again, so that a proxy does not cut the request off.
_LONGEST_ANSWER_SECONDS = 5.0


class Frontend(abc.ABC):
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held while the weights and the label may disagree."""
        self._running: set[asyncio.Task[dict[str, Any]]] = set()

    async def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        task = asyncio.create_task(self._answer(request))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    @abc.abstractmethod
    async def ask(self, order: str, argument: object = None) -> Workers:
        """Has every worker answer, between two of the engine's own steps."""

    @abc.abstractmethod
    async def label(self) -> str: ...

    @abc.abstractmethod
    async def set_label(self, label: str) -> None: ...

    @abc.abstractmethod
    async def _is_paused(self) -> bool: ...

    @abc.abstractmethod
    def _check_set_up(self, workers: Workers) -> None:
        """Refuses a server that cannot be kept right."""

    @abc.abstractmethod
    async def _write(self, target: Target, lets_finish: bool) -> Workers:
        """Pauses, clears the cache and loads. A pause that somebody else has begun stays theirs to end."""

    @abc.abstractmethod
    async def _resume(self) -> None: ...

    async def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any] = {"protocol": PROTOCOL, "notices": []}
        try:
            async with self.lock:
                workers = await self.ask("status")
                reply |= await self._sighting(workers)
                # After a restart, or through a load balancer, the order was meant for another process.
                if request.get("protocol") != PROTOCOL or request.get("process") != reply["process"]:
                    return reply
                self._check_set_up(workers)
                target = Target(**request["target"])
                if reply["held"] and reply["held"]["manifest"] == target.manifest:
                    return reply
                check_awake(workers)
                if request["order"] == "load":
                    return reply | await self._load(request, target, workers, reply["notices"])
                # Whoever else loads weights is expected to change the label.
                if (held := held_by_all(workers)) and held["label"] != await self.label():
                    await self.ask("disown")
            workers = await self._prepare(request, target, _LONGEST_ANSWER_SECONDS)
            return reply | {"is_prepared": bool(workers), "fetched_bytes": _fetched(workers)}
        except Error as error:
            return reply | {"error": error_fields(error)}

    async def _sighting(self, workers: Workers) -> dict[str, Any]:
        held = held_by_all(workers)
        is_settled = all(it["is_settled"] and not it["is_paused_by_driver"] for it in workers)
        processes = " ".join(sorted(it["process"] for it in workers))
        return {
            "process": hashlib.sha256(processes.encode()).hexdigest()[:16],
            "held": held if held and is_settled and held["label"] == await self.label() else None,
            "is_paused": any(it["asleep"] for it in workers) or await self._is_paused(),
        }

    async def _prepare(self, request: dict[str, Any], target: Target, seconds: float) -> Workers:
        """Empty if the workers are not done in time. The same request then goes on waiting for them."""
        order = {name: request[name] for name in ("id", "source", "start_over")} | {"step": target.selector}
        deadline, workers = time.monotonic() + seconds, await self.ask("status")
        while (is_busy := any(it["is_busy"] for it in workers)) or _lack(workers, order["id"]):
            if not is_busy:
                # Only when all are idle, since one may still have to commit in the copy that they share.
                workers = await self.ask("prepare", order)
            elif time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                workers = await self.ask("status")
            else:
                return []
        for rank, worker in enumerate(workers):
            if worker["error"]:
                raise error_from(worker["error"], f"worker {rank}: ")
            target.require(worker["prepared"])
        return workers

    async def _load(
        self, request: dict[str, Any], target: Target, workers: Workers, notices: list[str]
    ) -> dict[str, Any]:
        async def load_anew(step: Target) -> Workers:
            anew = request | {"id": uuid.uuid4().hex, "start_over": False}
            if not await self._prepare(anew, step, request["timeout"]):
                raise EngineError(f"step {step.step} could not be prepared again in time")
            return await self._write(step, lets_finish=False)

        for worker in workers:
            target.require(worker["prepared"])
        before = held_by_all(workers)
        try:
            workers = await self._write(target, request["in_flight"] == "finish")
            if failure := _failure(workers):
                check_awake(workers)
                notices.append(f"step {target.step} was not loaded ({failure}); reloading it in full")
                with contextlib.suppress(Error):
                    failure = _failure(workers := await load_anew(target))
            if not failure:
                return {"is_loaded": True, "was_full": any(it["was_full"] for it in workers)}
            # The store may no longer have the step before, and its tag may have moved on.
            with contextlib.suppress(Error):
                if before is not None:
                    await load_anew(replace(Target(**before), selector=str(before["step"])))
            if are_whole(workers := await self.ask("status")):
                raise EngineError(
                    f"the server keeps its model, since step {target.step} did not load: {failure}"
                )
            raise EngineError(
                f"the server stays paused, since it may hold part of step {target.step}: {failure}"
            )
        finally:
            await self._conclude()

    async def _conclude(self) -> None:
        """Labels the weights as what they are, and ends the plug-in's own pause if they are whole."""
        await self.relabel(workers := await self.ask("status"))
        if are_whole(workers):
            if all(it["is_paused_by_driver"] for it in workers):
                await self._resume()
            await self.ask("settle")

    async def relabel(self, workers: Workers) -> None:
        """Weights that are asleep keep their label, since they are loaded again before they answer."""
        held, label = held_by_all(workers), await self.label()
        if not are_whole(workers) and not any("weights" in it["asleep"] for it in workers):
            await self.set_label(NO_STEP)
        elif held and held["label"] != label and not all(it["is_settled"] for it in workers):
            await self.set_label(held["label"])


def held_by_all(workers: Workers) -> dict[str, Any] | None:
    return workers[0]["held"] if all(it["held"] == workers[0]["held"] for it in workers) else None


def are_whole(workers: Workers) -> bool:
    return all(it["held"] == workers[0]["held"] and not it["is_torn"] for it in workers)


def check_awake(workers: Workers) -> None:
    if any("weights" in it["asleep"] for it in workers):
        raise UnavailableError("the server is asleep; it is updated once it wakes")._with(origin="engine")


def _lack(workers: Workers, order: str) -> bool:
    return any(it["order"] != order for it in workers)


def _fetched(workers: Workers) -> int:
    return sum(it["fetched_bytes"] for it in workers)


def _failure(workers: Workers) -> str | None:
    failed = ((rank, it["error"]) for rank, it in enumerate(workers) if it["error"])
    return next((f"worker {rank}: {error['text']}" for rank, error in failed), None)
