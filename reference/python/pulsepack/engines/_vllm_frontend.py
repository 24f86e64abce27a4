"""The plug-in in vLLM's API server."""

import contextlib
import dataclasses
import json
from typing import Any

from ..errors import UnavailableError, UnsupportedError
from ._driver import Target
from ._frontend import Frontend, Workers, check_awake
from ._messages import PLUGIN


class VllmFrontend(Frontend):
    def __init__(self, engine: Any) -> None:
        """`engine` is vLLM's AsyncLLM."""
        super().__init__()
        self._engine = engine

    async def ask(self, order: str, argument: object = None) -> Workers:
        return list(await self._engine.collective_rpc(PLUGIN, args=(order, json.dumps(argument))))

    async def label(self) -> str:
        return str(await self._engine.get_weight_version())

    async def set_label(self, label: str) -> None:
        await self._engine.update_weight_version(label)

    async def _is_paused(self) -> bool:
        return bool(await self._engine.is_paused())

    async def _resume(self) -> None:
        await self._engine.resume_generation()

    def _check_set_up(self, workers: Workers) -> None:
        if draft := next(filter(None, (worker["draft"] for worker in workers)), None):
            raise UnsupportedError(
                f"the server has a draft model for speculative decoding ({draft!r}), whose weights "
                "pulsepack cannot update; start it without --speculative-config, or with the method 'ngram'"
            )
        count = self._engine.vllm_config.parallel_config.world_size_across_dp
        if len(workers) < count and not all(worker["needs_no_other_server"] for worker in workers):
            raise UnsupportedError(
                f"only {len(workers)} of the server's {count} workers answer through its address, so "
                "data parallelism could mix two steps; put all ranks behind vLLM's own Python API server, "
                "without external or hybrid load balancing"
            )

    async def _write(self, target: Target, lets_finish: bool) -> Workers:
        if not any(worker["is_updating"] for worker in await self._pause(lets_finish)):
            await self._engine.start_weight_update()
        try:
            await self._engine.collective_rpc(
                "update_weights", kwargs={"update_info": dataclasses.asdict(target)}
            )
        finally:
            # vLLM ends the update by itself after an exception of its own.
            if any(worker["is_updating"] for worker in await self.ask("status")):
                await self._engine.finish_weight_update()
        if (workers := await self.ask("status"))[0]["is_paused_by_driver"]:
            return workers
        # Somebody may have ended the pause before the load, and let the cache fill.
        with contextlib.suppress(UnavailableError):
            await self._pause(lets_finish=False)
        return await self.ask("status")

    async def _pause(self, lets_finish: bool) -> Workers:
        # Somebody may resume the server while its requests finish.
        while not await self._is_paused():
            await self.ask("own_pause", "wait" if lets_finish else "keep")
        check_awake(workers := await self.ask("status"))
        # Only this mode queues new requests. It clears the prefix cache, as releasing the KV cache has done.
        if not any(worker["asleep"] for worker in workers):
            await self._engine.engine_core.pause_generation_async(mode="keep", clear_cache=True)
        return workers
