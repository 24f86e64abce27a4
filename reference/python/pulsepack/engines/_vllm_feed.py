"""How a vLLM worker reads a store: through a directory that the workers of its server share."""

import hashlib
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from .._follower import Follower, Update
from .._settings import Options
from .._steps import step_info
from ..errors import BusyError, ConflictError
from ._directories import check_dir, forget_run
from ._fit import outline_of_step
from ._vllm_directories import claim_directory
from ._vllm_fit import ServedModel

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
    def __init__(
        self, source: dict[str, Any], server: str, model: ServedModel, before: "Feed | None"
    ) -> None:
        """The store must hold the run that `before` has followed, until `start_over()`."""
        self.source, self._model, self._before = source, model, before
        self._folder = tempfile.TemporaryDirectory()
        self._trust = None
        if source["trust"] is not None:
            self._trust = Path(self._folder.name, "trusted.pub")
            self._trust.write_bytes(bytes.fromhex(source["trust"]))
        if source["dir"]:
            check_dir(source["dir"])
            self._dir = Path(source["dir"])
        else:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pulsepack", "mirrors")
            name = hashlib.sha256(os.fsencode(source["store"])).hexdigest()[:16]
            self._dir, self._claim = claim_directory(cache / name, server)
        self._follow_anew()

    def start_over(self) -> None:
        self._before = None
        forget_run(self._dir)
        self._follow_anew()

    def prepare(self, step: str) -> tuple[Update, dict[str, str]]:
        """The update, and the step's name for each one that the model's loaders take.

        A step that does not fit the server is refused before its tensors are fetched.
        """
        reader = self._follower._open(step)
        info = step_info(reader.step())
        fit = self._model.check(info.step, outline_of_step(reader))
        if self._before is not None and self._before._dir != self._dir and self._before._dir.exists():
            # That directory remembers the run, the key and the chain. Within a run this costs a delta.
            _update_to(self._follower_in(self._before._dir), step)
        self._before = None
        if (update := _update_to(self._follower, step)) is None:
            # A worker is asked for the step that it has only if its weights are in doubt.
            self._follow_anew()
            update = _update_to(self._follower, step)
        if update is None or update.info != info:
            raise ConflictError(f"step {info.step} was replaced while it was prepared")
        fit.check_values(lambda name: update.whole(name, "torch").reshape(-1).view(torch.uint8).numpy())
        return update, fit.names

    def _follow_anew(self) -> None:
        """The next update has every tensor."""
        self._dir.parent.mkdir(parents=True, exist_ok=True)
        self._follower = self._follower_in(self._dir)

    def _follower_in(self, directory: Path) -> Follower:
        base = self._model.checkpoint
        return Follower(
            self.source["store"],
            trust=self._trust,
            dir=directory,
            base=None if base and base.resolve() == directory.resolve() else base,
            verify=self.source["verify"],
            options=Options(**self.source["options"]),
        )
