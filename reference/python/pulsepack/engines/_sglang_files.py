"""The directory that SGLang loads from."""

import contextlib
import fcntl
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import _core
from .._follower import Follower
from .._functions import digest
from .._settings import DigestScheme
from ..errors import IoError, MismatchError, UnsupportedError
from ._directories import STATE_FOLDER
from ._driver import Source, Target
from ._fit import Fit, Outline, outline_of_step
from ._sglang_record import Load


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


def check_shards(step: _core.StepReader, outline: Outline) -> None:
    """SGLang reads shards in any order, so a tensor that is in several must be the same in each."""
    for stored, file, *_ in step.tensors():
        name = stored.removeprefix(f"{file}:")
        if file not in outline.files or name not in outline.tensors:
            continue
        last = outline.tensors[name].stored
        if last != stored and not np.array_equal(step.read_tensor(stored), step.read_tensor(last)):
            raise UnsupportedError(
                f"the shards of step {step.step()['step']} differ in the tensor {name!r}, and SGLang may "
                "take either; save the model to an empty folder and publish it again"
            )


class StepFiles:
    """The server reads them only when it is told to, so they can change while it serves."""

    def __init__(self, source: Source, directory: Path) -> None:
        self._source, self._dir = source, directory
        self.start_afresh()

    def start_afresh(self, start_over: bool = False) -> None:
        self._follower = Follower(**vars(self._source), start_over=start_over)
        self._opened: tuple[Target, _core.StepReader] | None = None

    def check_run_of(self, earlier: Path) -> None:
        """Raises as a follower in that directory would, if the store holds another run."""
        Follower(**vars(replace(self._source, dir=str(earlier))))._check_chain()

    def open(self, target: Target) -> _core.StepReader:
        if self._opened is None or self._opened[0] != target:
            step = self._follower._open(target.selector)
            target.require(step.step()["manifest"])
            self._opened = target, step
        return self._opened[1]

    @contextlib.contextmanager
    def holding(self, target: Target, fit: Fit | None = None) -> Iterator[tuple[Load, int]]:
        """Keeps the directory at the step meanwhile. Also gives the bytes that were fetched."""
        fetched = 0
        for _ in range(2):
            fetched += self._move_to(target, fit)
            with self.locked():
                step = self.open(target)
                weights_digest = step.step()["weights_digest"] if step.tensors() else None
                load = Load(target, list(outline_of_step(step).files), weights_digest)
                if weights_digest is None or self.holds(load):
                    yield load, fetched
                    return
                self._refuse_foreign_files(step)
            # A follower does not look at a directory that it believes to be at the step.
            self.start_afresh()
        raise MismatchError(
            f"the weights in {str(self._dir)!r} are not those of step {target.step}; give each server a "
            "directory of its own, and mend this one with the command `pulsepack pull`"
        )

    def _move_to(self, target: Target, fit: Fit | None) -> int:
        # The follower that found the step has told of the key, and it vouches for the manifest.
        with _without_notices("key_pinned"):
            update = self._follower.prepare(step=target.selector)
        if update is None:
            held = self._follower.held
            target.require(held.manifest if held else None)
            return 0
        target.require(update.info.manifest)
        if fit is not None:
            fit.check_values(lambda name: update.whole(name, "numpy").view(np.uint8))
        update.commit()
        return update.costs.fetched_bytes

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """A puller waits for this lock before it writes, which SGLang itself does not take."""
        try:
            lock = (self._dir / STATE_FOLDER / "commit.lock").open("a+b")
        except OSError as error:
            raise IoError(f"cannot lock {str(self._dir)!r}: {error.strerror}") from None
        with lock:
            # Some file systems have no locks.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def holds(self, load: Load) -> bool:
        scheme: DigestScheme = "xxh3" if (load.weights_digest or "").startswith("xxh3:") else "sha256"
        return digest(self._dir, digest=scheme, options=self._source.options) == load.weights_digest

    def _refuse_foreign_files(self, step: _core.StepReader) -> None:
        paths = (path.relative_to(self._dir) for path in self._dir.rglob("*.safetensors"))
        found = {str(path) for path in paths if path.parts[0] != STATE_FOLDER}
        if foreign := sorted(found - step.files().keys()):
            raise UnsupportedError(
                f"SGLang would load {foreign[0]!r} in {str(self._dir)!r}, which is no part of step "
                f"{step.step()['step']}; move it away"
            )
