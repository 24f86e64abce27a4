"""What has been counted of one server, or of the store."""

import bisect
import collections
from dataclasses import dataclass, field

from .. import _core
from ..errors import Error
from ._driver import Synced

PAUSE_BOUNDS = 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0
"""In seconds."""


@dataclass
class Tally:
    """One thread counts, and any may read."""

    last: Synced | None = None
    fetched_bytes: int = 0
    full_reloads: int = 0
    pause_seconds: float = 0.0
    pauses: list[int] = field(default_factory=lambda: [0] * (len(PAUSE_BOUNDS) + 1))
    """How many lay up to each bound, and beyond the last."""
    errors: collections.Counter[str] = field(default_factory=collections.Counter)
    """By the names of their classes."""

    def count_update(self, synced: Synced) -> None:
        self.last = synced
        self.fetched_bytes += synced.fetched_bytes
        self.full_reloads += synced.is_full_reload
        self.pause_seconds += synced.pause_seconds
        self.pauses[bisect.bisect_left(PAUSE_BOUNDS, synced.pause_seconds)] += 1

    def count_error(self, error: Error) -> None:
        self.errors[_core.error_class_name(error.exit_code)] += 1
