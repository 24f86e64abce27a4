"""Drives SGLang through its update-from-disk route."""

import time

from .._follower import Follower
from .._hints import Hint
from ..errors import UsageError, _log_notice
from ._directories import forget_run
from ._server import EngineError, Server, Source, Synced, Target


class SglangDriver:
    def __init__(self, server: Server, source: Source) -> None:
        if source.dir is None:
            raise UsageError("SGLang loads from a directory")._with(Hint("give_dir"))
        self._server, self._dir = server, source.dir
        self._follower = Follower(**vars(source))
        self._served: tuple[str, str] | None = None

    def serves(self, manifest: str) -> bool:
        # A server that has restarted has lost its version.
        version = self._server.get("model_info").get("weight_version")
        return self._served == (manifest, version)

    def start_over(self) -> None:
        forget_run(self._dir)

    def update(self, target: Target) -> Synced:
        start, self._served = time.perf_counter(), None
        # The server reads the files only when it is told to, so they can change while it serves.
        if (update := self._follower.prepare(step=target.selector)) is not None:
            update.commit()
        if (held := self._follower.held) is None:
            raise EngineError(f"{self._dir!r} holds no step")
        target.require(held.manifest)
        name = self._server.get("model_info").get("served_model_name")
        paused = time.perf_counter()
        # Running requests go back to the queue, so that the cache can be flushed.
        self._server.post("pause_generation", mode="retract")
        try:
            self._server.post(
                "update_weights_from_disk",
                model_path=self._dir,
                weight_version=target.label,
                flush_cache=True,
            )
        except EngineError as error:
            raise EngineError(
                f"the server stays paused, since it may hold part of step {held.step}: {error}"
            ) from None
        self._server.post("continue_generation")
        self._served = held.manifest, target.label
        synced = Synced(
            step=held.step,
            manifest=held.manifest,
            label=target.label,
            fetched_bytes=update.costs.fetched_bytes if update else 0,
            prepare_seconds=paused - start,
            pause_seconds=time.perf_counter() - paused,
            is_full_reload=True,
        )
        if name != (new_name := self._server.get("model_info").get("served_model_name")):
            _log_notice(f"SGLang has renamed its model from {name!r} to {new_name!r}", "changed")
        return synced
