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


class Feed:
    def __init__(self, source: dict[str, Any], server: str, model: ServedModel) -> None:
        self.source, self._model = source, model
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
        forget_run(self._dir)
        self._follow_anew()

    def prepare(self, step: str) -> tuple[Update, dict[str, str]]:
        """The update, and the step's name for each one that the model's loaders take.

        A step that does not fit the server is refused before its tensors are fetched.
        """
        reader = self._follower._open(step)
        info = step_info(reader.step())
        fit = self._model.check(info.step, outline_of_step(reader))
        if (update := self._update_to(step)) is None:
            # A worker is asked for the step that it has only if its weights are in doubt.
            self._follow_anew()
            update = self._update_to(step)
        if update is None or update.info != info:
            raise ConflictError(f"step {info.step} was replaced while it was prepared")
        fit.check_values(lambda name: update.whole(name, "torch").reshape(-1).view(torch.uint8).numpy())
        return update, fit.names

    def _update_to(self, step: str) -> Update | None:
        """Another worker may be about to commit or drop the step before."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return self._follower.prepare(step=step)
            except BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _follow_anew(self) -> None:
        """The next update has every tensor."""
        self._dir.parent.mkdir(parents=True, exist_ok=True)
        base = self._model.checkpoint
        self._follower = Follower(
            self.source["store"],
            trust=self._trust,
            dir=self._dir,
            base=None if base and base.resolve() == self._dir.resolve() else base,
            verify=self.source["verify"],
            options=Options(**self.source["options"]),
        )
