"""The plug-in in SGLang's HTTP process."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator
from typing import Any

from sglang.srt.managers import io_struct

from ..errors import UnavailableError, UnsupportedError
from ._driver import NO_STEP, Target
from ._frontend import Frontend, Workers, are_whole, check_awake, held_by_all
from ._messages import PLUGIN
from ._server import EngineError
from ._sglang_settings import FLUSH_WAITS


class SglangFrontend(Frontend):
    def __init__(self, manager: Any) -> None:
        """`manager` is SGLang's TokenizerManager."""
        super().__init__()
        self._manager = manager
        self.owns_pause = False

    async def ask(self, order: str, argument: object = None) -> Workers:
        self._manager.auto_create_handle_loop()
        request = io_struct.PluginWeightUpdateReqInput(
            handler=PLUGIN, payload={"order": order, "argument": argument}
        )
        replies = await self._manager.plugin_weight_update_communicator(request)
        workers = [worker for reply in replies for worker in json.loads(reply.message)]
        if failure := next((it["failure"] for it in workers if "failure" in it), None):
            raise UnsupportedError(f"the plug-in could not start in the server's workers: {failure}")
        # With data-parallel attention, several replies may tell of the same worker.
        once = {worker["process"]: worker for worker in workers}
        return [worker | {"is_paused_by_driver": self.owns_pause} for worker in once.values()]

    async def label(self) -> str:
        return str(self._manager.config_value("weight_version"))

    async def set_label(self, label: str) -> None:
        order = io_struct.UpdateWeightVersionReqInput(new_version=label, abort_all_requests=False)
        await self._manager.update_weight_version(order)

    @contextlib.asynccontextmanager
    async def giving_up_weights(self) -> AsyncIterator[None]:
        """For a write by another route, after which the weights are no step."""
        async with self.lock:
            with contextlib.suppress(UnsupportedError):
                if (held := held_by_all(await self.ask("status"))) and held["label"] == await self.label():
                    await self.set_label(NO_STEP)
                await self.ask("disown")
            yield

    async def _is_paused(self) -> bool:
        return bool(self._manager.is_pause)

    async def _resume(self) -> None:
        await self._manager.continue_generation(io_struct.ContinueGenerationReqInput(torch_empty_cache=False))

    def _check_set_up(self, workers: Workers) -> None:
        if refusal := next(filter(None, (worker["refusal"] for worker in workers)), None):
            raise UnsupportedError(f"SGLang says: {refusal}")

    async def _write(self, target: Target, lets_finish: bool) -> Workers:
        for seconds in FLUSH_WAITS:
            await self._pause(lets_finish)
            # Nobody can continue meanwhile, and fill the cache or get the old label.
            async with self._manager.is_pause_cond:
                check_awake(workers := await self.ask("status"))
                if self._manager.is_pause and (await self._manager.flush_cache()).success:
                    await self.relabel(workers := await self.ask("load", dataclasses.asdict(target)))
                    return workers
            if self._manager.is_pause:
                if not (self.owns_pause and are_whole(workers)):
                    raise UnavailableError(
                        "the server cannot flush its cache during this pause; it is updated once it continues"
                    )._with(origin="engine")
                # Only a running server finishes the grammars and copies that stand in the way.
                await self._resume()
            await asyncio.sleep(seconds)
        raise EngineError("the server is too busy to flush its cache, and goes on with its old step")

    async def _pause(self, lets_finish: bool) -> None:
        # Each request holds this lock as a reader, and new ones wait behind a writer.
        finishing = self._manager.model_update_lock.writer_lock
        async with finishing if lets_finish and not self._manager.is_pause else contextlib.nullcontext():
            is_ours = self.owns_pause or not self._manager.is_pause
            # Running requests go back to the queue, so that the cache can be flushed.
            await self._manager.pause_generation(io_struct.PauseGenerationReqInput(mode="retract"))
            self.owns_pause = is_ours
