"""What the drivers of all engines have in common."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from .._settings import Options
from .._stores import Store
from ..errors import ConflictError

NO_STEP = "none"
"""The label of weights that are discarded, half written, or put in a step's place by somebody else."""

InFlight: TypeAlias = Literal["continue", "finish"]
Turn: TypeAlias = Callable[[], AbstractContextManager[None]]
"""Waits until the server may be paused. The pause lies within its context."""


@dataclass(frozen=True, kw_only=True)
class Synced:
    """A step that a server has taken."""

    server: str
    step: int
    manifest: str
    label: str
    """The weight version that the server reports for it."""
    fetched_bytes: int
    prepare_seconds: float
    """Fetching and verifying, while the server went on serving."""
    pause_seconds: float
    is_full_reload: bool


@dataclass(frozen=True)
class Source:
    """Where the steps come from, as arguments of Follower."""

    store: Store
    trust: str | None
    dir: str | None
    verify: Literal["digest", "checksum"]
    options: Options


@dataclass(frozen=True)
class Target:
    """The step that a server is to take."""

    step: int
    manifest: str
    label: str
    selector: str
    """The number or the tag by which a follower asks for it."""

    def require(self, manifest: str | None) -> None:
        """The label belongs to one manifest, and the store may have moved since it was chosen."""
        if manifest != self.manifest:
            raise ConflictError(f"step {self.step} was replaced while it was prepared")


@dataclass(frozen=True)
class Sighting:
    """What a server says of itself."""

    process: str
    """It differs between any two servers, and after a restart."""
    held: Target | None
    """The step that it would answer from, under that step's label."""
    is_paused: bool

    def has(self, manifest: str) -> bool:
        return self.held is not None and self.held.manifest == manifest


class Driver(Protocol):
    is_stateless: bool
    """It may be dropped at any time, and may look while it updates."""

    def look(self, is_watched: bool) -> Sighting:
        """Changes nothing.

        is_watched: a loop is looking, and not a caller who knows what else is done to the server.
        """

    def conclude(self) -> None:
        """Ends what an earlier driver has left, such as its pause. It needs no store, and is cheap."""

    def update(self, target: Target, process: str, turn: Turn, start_over: bool) -> Synced | None:
        """Raises UnsupportedError before it pauses, if the step or the server's set-up does not fit.

        start_over: forget the run that was followed.
        """
