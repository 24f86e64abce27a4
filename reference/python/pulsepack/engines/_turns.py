"""How the servers of a fleet keep out of each other's way."""

import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator

_SHORTEST_TURN_SECONDS = 10.0
_TIMES_THE_LONGEST_PAUSE = 4


class Turns:
    def __init__(self, most_paused: int | None) -> None:
        self._free = None if most_paused is None else threading.Semaphore(most_paused)
        self._lock = threading.Lock()
        self._holders: dict[object, float] = {}
        """When each has got its turn."""
        self._pauses = collections.deque[float](maxlen=32)
        self._processes = weakref.WeakValueDictionary[str, threading.Semaphore]()

    def lock_of(self, process: str) -> threading.Semaphore:
        """One server may be listed under two addresses."""
        with self._lock:
            return self._processes.setdefault(process, threading.Semaphore())

    @contextlib.contextmanager
    def taking(self, holder: object, check: Callable[[], None]) -> Iterator[None]:
        """`check` raises if the turn is no longer wanted."""
        if self._free is None:
            yield
            return
        while not self._free.acquire(timeout=1):
            check()
        with self._lock:
            self._holders[holder] = start = time.monotonic()
        try:
            check()
            yield
            with self._lock:
                self._pauses.append(time.monotonic() - start)
        finally:
            self.take_away(holder)

    def is_overdue(self, holder: object) -> bool:
        """Whether its pause is far longer than those of the others. The first one has no measure."""
        with self._lock:
            if holder not in self._holders or not self._pauses:
                return False
            limit = max(_SHORTEST_TURN_SECONDS, _TIMES_THE_LONGEST_PAUSE * max(self._pauses))
            return time.monotonic() - self._holders[holder] > limit

    def take_away(self, holder: object) -> bool:
        """Whether it had a turn."""
        with self._lock:
            if self._holders.pop(holder, None) is None or self._free is None:
                return False
            self._free.release()
            return True
