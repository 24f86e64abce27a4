"""Drives an SGLang server without the plug-in, through its update-from-disk route."""

import contextlib
import math
import time
from dataclasses import replace
from pathlib import Path

from ..errors import Error, IoError, UnavailableError, _log_notice
from ._directories import STATE_FOLDER, check_dir
from ._driver import NO_STEP, Sighting, Source, Synced, Target, Turn
from ._fit import Fit, outline_of_folder, outline_of_step
from ._server import EngineError, Server
from ._sglang_files import StepFiles, check_shards
from ._sglang_links import folder_with_only
from ._sglang_memory import can_lose_weights, checksum_of, choose_sample, is_asleep
from ._sglang_record import Load, Record
from ._sglang_settings import FLUSH_WAITS
from ._sglang_setup import Setup, json_object

# In seconds. A server neither restarts, nor sleeps and wakes, between two polls that are this close.
_UNBROKEN_WATCH = 2.0
# How SGLang says that it gave up before it wrote a weight.
_UNTOUCHED = "Failed to get weights iterator", "Failed to get model loader", "not supported"
_TOUCHED = "Failed to update weights", "Succeeded"


class SglangReloadDriver:
    is_stateless = False

    def __init__(self, server: Server, source: Source) -> None:
        assert source.dir is not None
        check_dir(source.dir)
        self._server, self._dir = server, Path(source.dir)
        self._files = StepFiles(source, self._dir)
        self._look_at_server()
        self._seen_serving = -math.inf

    def look(self, is_watched: bool) -> Sighting:
        is_watched = is_watched and time.monotonic() - self._seen_serving < _UNBROKEN_WATCH
        self._seen_serving = -math.inf
        if not is_watched:
            self._look_at_server()
        state, process = self._record.state(), self._setup.process
        if (
            state.loaded is None
            or state.is_paused
            or self._model_info("weight_version") != state.loaded.label
        ):
            return Sighting(process, None, state.is_paused)
        if is_asleep(self._server, self._setup):
            return Sighting(process, None if can_lose_weights(self._setup) else state.loaded, True)
        # The weights are read as seldom as can be where they may be released at any moment.
        must_read = not (is_watched and self._setup.settings.get("enable_memory_saver"))
        if must_read and checksum_of(self._server, state.sample) != state.checksum:
            return Sighting(process, None, False)
        self._seen_serving = time.monotonic()
        return Sighting(process, state.loaded, self._status("ready") != 200)

    def conclude(self) -> None:
        self._look_at_server()
        self._take_over()
        state = self._record.state()
        is_left = state.is_paused or state.old_label is not None or state.pending is not None
        if not is_left or is_asleep(self._server, self._setup):
            return
        if (load := state.pending) is not None:
            if self._model_info("weight_version") == load.target.label:
                # Only the load gives that label.
                self._note_loaded(load.target)
            else:
                with self._files.locked():
                    if self._files.holds(load):
                        self._load_step(load)
        self._resume_if_whole()

    def update(self, target: Target, process: str, turn: Turn, start_over: bool) -> Synced:
        start = time.perf_counter()
        if start_over:
            self._files.start_afresh(start_over=True)
        self._look_at_server()
        if self._setup.process != process:
            raise UnavailableError(f"{self._server.name} has restarted, or is a load balancer")._with(
                origin="engine"
            )
        self._setup.check()
        self._require_awake()
        # An earlier driver may have been cut off.
        earlier = self._take_over()
        self._resume_if_whole()
        if earlier is not None and not start_over:
            self._files.check_run_of(earlier)
        state = self._record.state()
        is_ours = state.loaded is not None and state.loaded.label == self._model_info("weight_version")
        if is_ours and checksum_of(self._server, state.sample) != state.checksum:
            self._take_label_away()
        fit, name = self._check_step(target), self._model_info("served_model_name")
        pausing = contextlib.ExitStack()
        try:
            with self._files.holding(target, fit) as (load, fetched):
                prepared = time.perf_counter()
                pausing.enter_context(turn())
                self._require_awake()
                paused = time.perf_counter()
                self._load_step(load)
                resumed = time.perf_counter()
        except EngineError as error:
            if self._record.state().is_torn:
                raise EngineError(f"{self._go_back(target)}: {error}") from None
            raise
        except UnavailableError as error:
            if error.origin == "engine" and self._record.state().is_torn:
                error.args = (f"{error.args[0]}; if it still runs, it stays paused until an update succeeds",)
            raise
        finally:
            pausing.close()
        if self._is_paused():
            _log_notice(
                "SGLang stays paused, as it was; /continue_generation ends that",
                "changed",
            )
        if name != (new_name := self._model_info("served_model_name")):
            _log_notice(f"SGLang has renamed its model from {name!r} to {new_name!r}", "changed")
        return Synced(
            server=self._server.name,
            step=target.step,
            manifest=target.manifest,
            label=target.label,
            fetched_bytes=fetched,
            prepare_seconds=prepared - start,
            pause_seconds=resumed - paused,
            is_full_reload=True,
        )

    def _look_at_server(self) -> None:
        self._setup = Setup(self._server)
        self._record = Record(self._dir, self._setup.process)

    def _take_over(self) -> Path | None:
        """The other directory from which the server was last loaded, if any. Its pause becomes ours."""
        path = Path(str(self._model_info("model_path")))
        earlier = next((it.parent for it in path.parents if it.name == STATE_FOLDER), path)
        if not earlier.is_absolute() or earlier.resolve() == self._dir.resolve():
            return None
        record = Record(earlier, self._setup.process)
        try:
            state = record.state()
        except IoError:
            return None
        if state.is_paused:
            self._record.change(is_paused=True, is_torn=state.is_torn, old_label=state.old_label)
            record.change(is_paused=False, old_label=None, pending=None)
        return earlier if state.loaded else None

    def _model_info(self, name: str) -> object:
        return json_object(self._server, "model_info").get(name)

    def _require_awake(self) -> None:
        if not is_asleep(self._server, self._setup):
            return
        if can_lose_weights(self._setup):
            if self._record.state().old_label is not None:
                self._record.change(old_label=None)
            self._take_label_away()
        raise UnavailableError(
            f"{self._server.name} is asleep, with its memory released; it is updated once it wakes"
        )._with(origin="engine")

    def _take_label_away(self) -> None:
        """What the server answers until it is loaded again is no step's answer."""
        if self._model_info("weight_version") != NO_STEP:
            self._set_label(NO_STEP)

    def _set_label(self, label: str) -> None:
        self._server.post("update_weight_version", new_version=label, abort_all_requests=False)

    def _check_step(self, target: Target) -> Fit:
        if (started := self._record.started_from()) is None:
            started = self._setup.started_from(
                self._dir, lambda name: checksum_of(self._server, [name]) is not None
            )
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
        reader = self._files.open(target)
        fit = self._setup.check_step(target.step, step := outline_of_step(reader), started)
        self._setup.check_files(target.step, step)
        check_shards(reader, step)
        return fit

    def _load_step(self, load: Load) -> None:
        folder = folder_with_only(load.files, self._dir, self._record.step_links, self._setup.load_format)
        self._pause_and_load(str(folder), load.target.label, load)

    def _pause_and_load(self, path: str, label: str, load: Load | None) -> None:
        try:
            self._pause()
            self._load(path, label, load)
        except BaseException:
            with contextlib.suppress(Error):
                self._resume_if_whole()
            raise
        self._resume_if_whole()

    def _status(self, route: str) -> int | None:
        try:
            self._server.get(route)
        except EngineError as error:
            return error.status
        return 200

    def _is_paused(self) -> bool:
        """A server that starts or is unhealthy is not ready either, but it also fails the ping."""
        return self._status("ping") == 200 and self._status("ready") == 503 and self._status("ping") == 200

    def _pause(self) -> None:
        """Leaves the server paused, with an empty cache."""
        state = self._record.state()
        is_ours = state.is_paused or not self._is_paused()
        # A torn server was flushed before. Its cache is still empty, unless somebody has let it continue.
        is_flushed = state.is_torn and self._status("ready") != 200
        for seconds in FLUSH_WAITS:
            self._record.change(is_paused=is_ours)
            # Running requests go back to the queue, so that the cache can be flushed.
            self._server.post("pause_generation", mode="retract")
            if self._flush() or is_flushed:
                return
            if not is_ours:
                raise UnavailableError(
                    f"{self._server.name} cannot flush its cache during the pause that somebody else has "
                    "begun; it is updated once it continues"
                )._with(origin="engine")
            # Only a running server finishes the grammars and copies that stand in the way.
            self._continue()
            time.sleep(seconds)
        raise EngineError(
            f"{self._server.name} is too busy to flush its cache, and goes on with its old step"
        )

    def _flush(self) -> bool:
        try:
            self._server.post("flush_cache")
        except EngineError as error:
            if error.status != 400:
                raise
            return False
        return True

    def _load(self, path: str, label: str, load: Load | None) -> None:
        before = self._record.state()
        if not before.is_torn:
            info = json_object(self._server, "model_info")
            self._record.change(
                old_label=str(info.get("weight_version")), old_path=str(info.get("model_path"))
            )
        # Anybody can let the server continue, whatever it holds by then.
        self._take_label_away()
        self._record.change(is_torn=True, pending=load)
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
            is_untouched = any(it in said for it in _UNTOUCHED) and not any(it in said for it in _TOUCHED)
            self._record.change(is_torn=before.is_torn or not is_untouched, pending=None)
            raise
        self._note_loaded(load.target if load else None)
        if self._status("ready") == 200:
            # Somebody has let it continue, so the old weights may have filled the cache again.
            self._record.change(is_torn=True)
            self._take_label_away()
            self._pause()
            self._set_label(label)
            self._record.change(is_torn=False)
        # The cache is still empty, so a refusal does no harm. This frees the memory that the load took.
        self._flush()
        self._record.change(checksum=checksum_of(self._server, before.sample))

    def _note_loaded(self, target: Target | None) -> None:
        self._record.change(loaded=target, checksum=None, is_torn=False, pending=None, old_label=None)

    def _resume_if_whole(self) -> None:
        """Gives back the label and ends the pause, if a driver took the one or began the other."""
        if (state := self._record.state()).is_torn:
            return
        if state.old_label is not None:
            self._set_label(state.old_label)
            self._record.change(old_label=None)
        if state.is_paused:
            self._continue()

    def _continue(self) -> None:
        self._server.post("continue_generation")
        self._record.change(is_paused=False)

    def _go_back(self, failed: Target) -> str:
        """SGLang's own rollback reads the same directory again. Returns what has become of the server."""
        state = self._record.state()
        old = state.loaded
        with contextlib.suppress(Error):
            if old is not None and old.manifest != failed.manifest:
                # A tag may have moved on.
                with self._files.holding(Target(old.step, old.manifest, old.label, str(old.step))) as (
                    load,
                    _,
                ):
                    self._load_step(replace(load, target=old))
                return f"the server is back at step {old.step}, since it could not load step {failed.step}"
            path = state.old_path
            folder = self._setup.find_model(path, self._dir) if path else None
            moving = self._dir.resolve(), self._record.step_links.resolve()
            if old is None and folder is not None and folder.resolve() not in moving:
                files, links = outline_of_folder(folder).files, self._record.start_links
                # Weights that from_pretrained() does not know are left to SGLang.
                only = folder_with_only(files, folder, links, self._setup.load_format) if files else folder
                self._pause_and_load(path if only == folder else str(only), state.old_label or NO_STEP, None)
                return f"the server is back at {path!r}, since it could not load step {failed.step}"
        return f"the server stays paused, since it may hold part of step {failed.step}"
