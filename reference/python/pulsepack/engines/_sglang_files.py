"""The directory that SGLang loads from."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .. import _core
from .._follower import Follower
from .._functions import digest
from ..errors import IoError, MismatchError, UnsupportedError
from ._directories import STATE_FOLDER
from ._fit import Fit
from ._server import Source, Target


class StepFiles:
    """The server reads them only when it is told to, so they can change while it serves."""

    def __init__(self, source: Source, directory: Path) -> None:
        self._source, self._dir = source, directory
        self.start_afresh()

    def start_afresh(self) -> None:
        self._follower = Follower(**vars(self._source))

    def open(self, target: Target) -> _core.StepReader:
        step = self._follower._open(target.selector)
        target.require(step.step()["manifest"])
        return step

    @contextlib.contextmanager
    def holding(self, target: Target, fit: Fit | None = None) -> Iterator[int]:
        """Keeps the directory at the step meanwhile. Gives the bytes that were fetched."""
        fetched = 0
        for _ in range(2):
            fetched += self._move_to(target, fit)
            with self._locked():
                if self._holds(target):
                    yield fetched
                    return
            # A follower does not look at a directory that it believes to be at the step.
            self.start_afresh()
        raise MismatchError(
            f"the weights in {str(self._dir)!r} are not those of step {target.step}; give each server a "
            "directory of its own, and mend this one with the command `pulsepack pull`"
        )

    def _move_to(self, target: Target, fit: Fit | None) -> int:
        if (update := self._follower.prepare(step=target.selector)) is None:
            held = self._follower.held
            target.require(held.manifest if held else None)
            return 0
        target.require(update.info.manifest)
        if fit is not None:
            fit.check_values(lambda name: update.whole(name, "numpy").view(np.uint8))
        update.commit()
        return update.costs.fetched_bytes

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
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

    def _holds(self, target: Target) -> bool:
        step = self.open(target)
        if not step.tensors():
            return True
        found = {str(path.relative_to(self._dir)) for path in self._dir.rglob("*.safetensors")}
        if digest(self._dir, options=self._source.options) == step.step()["weights_digest"]:
            return True
        if foreign := sorted(found - step.files().keys()):
            raise UnsupportedError(
                f"SGLang would load {foreign[0]!r} in {str(self._dir)!r}, which is no part of step "
                f"{target.step}; move it away"
            )
        return False
