"""The step that a fleet is to have, from one follower of the store."""

import contextlib
import threading
import time
from collections.abc import Iterator

from .._follower import Follower, Head
from .._hints import Hint
from ..errors import NotFoundError, PrunedError, RollbackError, UnavailableError, UntrustedError
from ._background import in_background
from ._driver import Source, Target
from ._labels import Labels


class Goal:
    """Thread-safe. Whatever asks the store waits for a poll that is under way."""

    def __init__(self, source: Source, tag: str | None) -> None:
        self.name = tag or "latest"
        self.head: Head | None = None
        """The step of that name, as the last poll found it."""
        self._follower = Follower(
            source.store, trust=source.trust, tag=tag, verify=source.verify, options=source.options
        )
        self._labels, self._has_key = Labels(source), source.trust is not None
        self._lock = threading.RLock()
        self._start = time.monotonic()
        self._unsure_since: float | None = self._start
        self._left_at: dict[str, float] = {}
        """When each manifest stopped being the goal."""

    @contextlib.contextmanager
    def hinting(self) -> Iterator[None]:
        """A follower's way out of another run is not a server's."""
        try:
            yield
        except (RollbackError, UntrustedError) as error:
            is_pinned = not self._has_key and error.origin != "store"
            hints = [hint for hint in error.hints if hint.advice not in ("start_over", "start_server_over")]
            if isinstance(error, RollbackError) or is_pinned:
                hints.append(Hint("start_server_over"))
            error.hints = tuple(hints)
            raise

    def find(self, name: str) -> Head:
        with self._lock, self.hinting():
            if (head := self._follower._find(name)) is None:
                raise NotFoundError("the store has no chain: nothing is published yet, or the chain is lost")
            return head

    def poll(self) -> Head:
        with self._lock:
            self._unsure_since = self._unsure_since or time.monotonic()
            head = self.find(self.name)
            self._labels.of(head)
            if self.head is not None and head != self.head:
                self._left_at[self.head.manifest] = self._unsure_since
            self.head, self._unsure_since = head, None
            return head

    def target(self, head: Head, name: str) -> Target:
        # The label of a step that was polled is known, so a store that is down holds up no server here.
        if (label := self._labels.given(head)) is None:
            with self._lock:
                label = self._labels.of(head)
        return Target(head.step, head.manifest, label, str(head.step) if name == "latest" else name)

    def knows(self, held: Target) -> bool:
        """Whether it is a step of this store's run, and not one that a server has from another."""
        return self._labels.knows(held.manifest)

    def is_on_the_line(self, held: Target, seconds: float) -> bool:
        """Whether the store has that step now, and no rewind has abandoned it. It has that long to say."""
        silence = UnavailableError(f"the store has not said whether step {held.step} still counts")

        def find() -> Head:
            if not self._lock.acquire(timeout=seconds):
                raise silence
            try:
                return self.find(str(held.step))
            finally:
                self._lock.release()

        try:
            return in_background(find).result(seconds).manifest == held.manifest
        except TimeoutError:
            raise silence from None
        except (NotFoundError, PrunedError):
            return False

    def seconds_behind(self, held: Target | None) -> float:
        """The time since it was last known to be the goal, as far as this process has watched."""
        head, since, now = self.head, self._unsure_since, time.monotonic()
        if held is None or head is None or held.manifest != head.manifest:
            since = self._left_at.get(held.manifest, self._start) if held else self._start
        return now - (since or now)
