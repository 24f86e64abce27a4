"""How an engine's worker reads a store: through a copy of the step that the workers of its machine share."""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from .._follower import Follower, Update
from .._settings import Options
from .._steps import step_info
from ..errors import BusyError, ConflictError
from ._directories import check_dir
from ._feed_directories import default_directory, remove_copies_on_disk
from ._fit import outline_of_step
from ._served_model import ServedModel

_BUSY_SECONDS = 5.0


def _update_to(follower: Follower, step: str) -> Update | None:
    """Another worker may be about to commit or drop the step before."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return follower.prepare(step=step)
        except BusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Feed:
    def __init__(self, source: dict[str, Any], model: ServedModel, before: "Feed | None") -> None:
        """The store must hold the run that `before` has followed, until `start_over()`."""
        self.source, self._model, self._before = source, model, before
        self._trust = None
        if source["trust"] is not None:
            # It has no name, so a kill leaves nothing behind.
            self._key = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._key.write(bytes.fromhex(source["trust"]))
            self._trust = f"/proc/self/fd/{self._key.fileno()}"
        self._dir = Path(source["dir"]) if source["dir"] else default_directory(source["store"])
        check_dir(self._dir)
        self._follower = self._follower_in(self._dir)
        self._replaced: Follower | None = None
        """Keeps the copy in memory alive until the follower that replaces it has joined."""

    def start_over(self) -> None:
        self._before = None
        self._follow_anew(start_over=True)

    def prepare(self, step: str) -> tuple[Update, dict[str, str]]:
        """The update, and the step's name for each one that the model's loaders take.

        A step that does not fit the server is refused before its tensors are fetched.
        """
        reader = self._follower._open(step)
        info = step_info(reader.step())
        fit = self._model.check(info.step, outline_of_step(reader))
        if self._before is not None and self._before._dir != self._dir:
            self._follower_in(self._before._dir)._check_chain()
        self._before = None
        if (update := _update_to(self._follower, step)) is None:
            # A worker is asked for the step that it has only if its weights are in doubt.
            self._follow_anew()
            update = _update_to(self._follower, step)
        self._replaced = None
        if update is None or update.info != info:
            raise ConflictError(f"step {info.step} was replaced while it was prepared")
        if not self.source["dir"]:
            remove_copies_on_disk(self._dir)
        fit.check_values(lambda name: update.whole(name, "torch").reshape(-1).view(torch.uint8).numpy())
        return update, fit.names

    def _follow_anew(self, start_over: bool = False) -> None:
        """The next update has every tensor."""
        self._replaced = self._replaced or self._follower
        self._follower = self._follower_in(self._dir, start_over)

    def _follower_in(self, directory: Path, start_over: bool = False) -> Follower:
        base = self._model.checkpoint
        return Follower(
            self.source["store"],
            trust=self._trust,
            dir=directory,
            base=None if base and base.resolve() == directory.resolve() else base,
            in_memory=not self.source["dir"],
            start_over=start_over,
            verify=self.source["verify"],
            options=Options(**self.source["options"]),
        )
