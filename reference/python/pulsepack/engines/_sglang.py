"""Drives SGLang through its update-from-disk route."""

import contextlib
import math
import time
from pathlib import Path

from .._hints import Hint
from ..errors import Error, UnavailableError, UsageError, _log_notice
from ._directories import check_dir, forget_run
from ._fit import Fit, Outline, check_fit, outline_of_step
from ._server import EngineError, Server, Source, Synced, Target
from ._sglang_files import StepFiles
from ._sglang_memory import can_lose_weights, checksum_of, choose_sample, is_asleep
from ._sglang_record import Record
from ._sglang_setup import Setup, json_object

_NO_STEP = "none"
_FLUSH_WAITS = 0.05, 0.1, 0.2, 0.4, 0.8, 1.6
# In seconds. A server neither restarts, nor sleeps and wakes, between two polls that are this close.
_UNBROKEN_WATCH = 2.0
# How SGLang says that it gave up before it wrote a weight.
_UNTOUCHED = "Failed to get weights iterator", "Failed to get model loader", "not supported"
_TOUCHED = "Failed to update weights", "Succeeded"


class SglangDriver:
    def __init__(self, server: Server, source: Source) -> None:
        if source.dir is None:
            raise UsageError("SGLang loads from a directory")._with(Hint("give_dir"))
        check_dir(source.dir)
        self._server, self._dir = server, Path(source.dir)
        self._files = StepFiles(source, self._dir)
        self._look_at_server()
        self._seen_serving = -math.inf

    def serves(self, manifest: str) -> bool:
        is_watched = self._server.is_polled and time.monotonic() - self._seen_serving < _UNBROKEN_WATCH
        self._seen_serving = -math.inf
        if not is_watched:
            self._look_at_server()
        state = self._record.state()
        if state.loaded is None or state.loaded.manifest != manifest or state.is_paused:
            return False
        if self._model_info("weight_version") != state.loaded.label:
            return False
        if is_asleep(self._server, self._setup):
            return not can_lose_weights(self._setup)
        # The weights are read as seldom as can be where they may be released at any moment.
        must_read = not (is_watched and self._setup.settings.get("enable_memory_saver"))
        if must_read and checksum_of(self._server, state.sample) != state.checksum:
            return False
        self._seen_serving = time.monotonic()
        return True

    def conclude(self) -> None:
        self._look_at_server()
        state = self._record.state()
        if state.is_paused and not state.is_torn and not is_asleep(self._server, self._setup):
            self._continue()

    def start_over(self) -> None:
        forget_run(self._dir)
        self._files.start_afresh()

    def update(self, target: Target) -> Synced:
        start = time.perf_counter()
        self._look_at_server()
        self._setup.check()
        self._require_awake()
        state = self._record.state()
        is_ours = state.loaded is not None and state.loaded.label == self._model_info("weight_version")
        if is_ours and checksum_of(self._server, state.sample) != state.checksum:
            self._take_label_away()
        if state.is_paused and not state.is_torn:
            # An earlier driver was cut off.
            self._continue()
        fit, name = self._check_step(target), self._model_info("served_model_name")
        try:
            with self._files.holding(target, fit) as fetched:
                self._require_awake()
                paused = time.perf_counter()
                self._pause_and_load(str(self._dir), target.label, target)
        except EngineError as error:
            if self._record.state().is_torn:
                raise EngineError(f"{self._go_back(target)}: {error}") from None
            raise
        except UnavailableError as error:
            if error.origin == "engine" and self._record.state().is_torn:
                error.args = (f"{error.args[0]}; if it still runs, it stays paused until an update succeeds",)
            raise
        resumed = time.perf_counter()
        if name != (new_name := self._model_info("served_model_name")):
            _log_notice(f"SGLang has renamed its model from {name!r} to {new_name!r}", "changed")
        return Synced(
            step=target.step,
            manifest=target.manifest,
            label=target.label,
            fetched_bytes=fetched,
            prepare_seconds=paused - start,
            pause_seconds=resumed - paused,
            is_full_reload=True,
        )

    def _look_at_server(self) -> None:
        self._setup = Setup(self._server)
        self._record = Record(self._dir, self._server.url, self._setup.process)

    def _model_info(self, name: str) -> object:
        return json_object(self._server, "model_info").get(name)

    def _require_awake(self) -> None:
        if not is_asleep(self._server, self._setup):
            return
        if can_lose_weights(self._setup):
            self._take_label_away()
        raise UnavailableError(
            f"{self._server.url} is asleep, with its memory released; it is updated once it wakes"
        )._with(origin="engine")

    def _take_label_away(self) -> None:
        """What the server answers until it is loaded again is no step's answer."""
        if self._model_info("weight_version") != _NO_STEP:
            self._server.post("update_weight_version", new_version=_NO_STEP, abort_all_requests=False)

    def _check_step(self, target: Target) -> Fit:
        if (started := self._record.started_from()) is None:
            started = self._setup.started_from(self._dir)
            self._setup.check_quantisation(started)
            sample = choose_sample(self._server, self._setup, started)
            if not sample and can_lose_weights(self._setup):
                raise self._setup.refusal(
                    "enable_memory_saver",
                    "nothing shows when this model has lost its weights "
                    "(--enable-weights-cpu-backup keeps them)",
                )
            self._record.change(sample=sample)
            self._record.set_started_from(started)
        step = self._setup.as_served(outline_of_step(self._files.open(target)))
        # A checkpoint in another format shows only its config.
        server = Outline(started.tensors or step.tensors, started.config)
        return check_fit(target.step, step, self._setup.as_served(server))

    def _pause_and_load(self, path: str, label: str, target: Target | None) -> None:
        try:
            self._pause()
            self._load(path, label, target)
        except BaseException:
            with contextlib.suppress(Error):
                if not self._record.state().is_torn:
                    self._continue()
            raise
        self._continue()

    def _pause(self) -> None:
        """Leaves the server paused, with an empty cache."""
        for seconds in _FLUSH_WAITS:
            self._record.change(is_paused=True)
            # Running requests go back to the queue, so that the cache can be flushed.
            self._server.post("pause_generation", mode="retract")
            # A torn server was flushed before, and has not run since.
            if self._flush() or self._record.state().is_torn:
                return
            # Only a running server finishes the grammars and copies that stand in the way.
            self._continue()
            time.sleep(seconds)
        raise EngineError(f"{self._server.url} is too busy to flush its cache, and goes on with its old step")

    def _flush(self) -> bool:
        try:
            self._server.post("flush_cache")
        except EngineError as error:
            if error.status != 400:
                raise
            return False
        return True

    def _load(self, path: str, label: str, target: Target | None) -> None:
        before = self._record.state()
        self._record.change(is_torn=True)
        try:
            # With a flush in the same request, a refusal would not tell whether the weights are in.
            self._server.post(
                "update_weights_from_disk",
                model_path=path,
                load_format=self._setup.load_format,
                weight_version=label,
                flush_cache=False,
            )
        except EngineError as error:
            said = error.body.decode(errors="replace")
            if any(it in said for it in _UNTOUCHED) and not any(it in said for it in _TOUCHED):
                self._record.change(is_torn=before.is_torn)
            raise
        self._record.change(loaded=target, checksum=None, is_torn=False)
        # The cache is still empty, so a refusal does no harm. This frees the memory that the load took.
        self._flush()
        self._record.change(checksum=checksum_of(self._server, before.sample))

    def _continue(self) -> None:
        self._server.post("continue_generation")
        self._record.change(is_paused=False)

    def _go_back(self, failed: Target) -> str:
        """SGLang's own rollback reads the same directory again. Returns what has become of the server."""
        old = self._record.state().loaded
        with contextlib.suppress(Error):
            if old is not None and old.manifest != failed.manifest:
                # A tag may have moved on.
                with self._files.holding(Target(old.step, old.manifest, old.label, str(old.step))):
                    self._pause_and_load(str(self._dir), old.label, old)
                return f"the server is back at step {old.step}, since it could not load step {failed.step}"
            path = str(self._model_info("model_path"))
            folder = self._setup.find_model(path, self._dir)
            if old is None and folder is not None and folder.resolve() != self._dir.resolve():
                self._pause_and_load(path, str(self._model_info("weight_version")), None)
                return f"the server is back at {path!r}, since it could not load step {failed.step}"
        return f"the server stays paused, since it may hold part of step {failed.step}"
