"""One trainer of a run whose rounds go through a store."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import _core
from .._fork import CallLock
from .._settings import DEFAULT_OPTIONS, Options, StrPath, whole_number
from .._stores import location_of
from .._tensors import Tensors, wait_for_devices
from ..errors import UsageError
from ._key_values import KeyValueStore
from ._steps import Gate, Outer, TrainerSettings, Trust, key_files, read, written


@dataclass(frozen=True, kw_only=True)
class Synced:
    """How a round went for this trainer."""

    round: int
    """The round contributed to. A straggler may have caught up past it."""
    included: bool
    """If not, the whole update is back in the error buffer."""
    members: list[int]
    entries: int
    size: int
    """The bytes of this trainer's contribution."""


class Trainer:
    """Resumes from `state_dir`, or else joins the store's run, or else starts one from `theta`.

    It changes `theta` in place from then on, and nothing else may.

    store: a directory, a bucket's URL, a pulsepack.ObjectStore or a torch.distributed.Store.
    trainers: round 1 waits for the ranks below this. Later rounds wait for whoever is there.
    deadline: the seconds to wait for the others, from when this trainer's contribution is stored.
    quorum: the fewest members with which this trainer seals a round, even past the deadline.
    key, trust: this trainer's key file, and the public keys of the others.
    state_dir: where the error buffer, theta and the momentum survive a crash.
    """

    def __init__(
        self,
        store: Any,
        theta: Tensors,
        *,
        rank: int,
        trainers: int = 1,
        gate: Gate = "bf16",
        lr: float = 0.7,
        mu: float = 0.9,
        divisor: int | None = None,
        deadline: float = 600,
        quorum: int = 1,
        key: StrPath | None = None,
        trust: Trust = None,
        state_dir: StrPath | None = None,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        outer = Outer(lr, mu, divisor)
        settings = TrainerSettings(
            rank, trainers, str(gate), outer, key, key_files(trust), deadline, quorum, state_dir
        )
        views = written("theta", theta)
        self.theta = theta
        self.momentum = {view.name: np.zeros(view.shape, np.float32) for view in views}
        self.error = {view.name: np.zeros(view.shape, np.float32) for view in views}
        # The extension uses these without owning them, so they are kept alive here.
        self._store = location_of(KeyValueStore(store) if hasattr(store, "compare_set") else store)
        self._views = views, written("the momentum", self.momentum), written("the error buffer", self.error)
        self._lock = CallLock("trainer")
        self._core: _core.LocoTrainer | None = _core.LocoTrainer(self._store, *self._views, settings, options)
        self._head = self._core.head()

    def _open(self) -> _core.LocoTrainer:
        if self._core is None:
            raise UsageError("the trainer is closed")
        return self._core

    def _with_theta(self) -> _core.LocoTrainer:
        """Theta may be pinned, and still on its way to a GPU."""
        wait_for_devices(self._views[0])
        return self._open()

    @property
    def round(self) -> int:
        """The last round that was applied to theta."""
        return self._head[0]

    @property
    def digest(self) -> str:
        """The weights digest of theta."""
        return self._head[1]

    def sync(self, local: Tensors) -> Synced:
        """Contributes, waits until the round is sealed, and updates theta. Then copy theta to `local`.

        After an Error it can be called again with the same weights, and the update still counts only once.
        """
        views = read("the local weights", local)
        with self._lock:
            try:
                return Synced(**self._with_theta().sync(views))
            finally:
                self._head = self._open().head()

    def snapshot(self) -> None:
        """Stores theta and the momentum, so that a new trainer needs no first weights and no replay."""
        with self._lock:
            self._with_theta().snapshot()

    def clean(self, keep_rounds: int = 2) -> int:
        """Takes a snapshot, and removes older ones and the contributions of all but the last rounds.

        Returns the number of bytes freed.
        """
        with self._lock:
            return self._with_theta().clean(whole_number("keep_rounds", keep_rounds))

    def close(self) -> None:
        """Releases `state_dir`. The others wait for this rank until one more deadline."""
        if self._lock.is_lost:
            return
        with self._lock:
            self._core = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
