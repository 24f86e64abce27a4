"""One server of a fleet: what it holds, and bringing it to a step."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from .. import _core
from .._follower import Head
from ..errors import CancelledError, ConflictError, Error, NotFoundError, PrunedError, _log_notice
from ._driver import Driver, Sighting, Synced, Target
from ._goal import Goal
from ._identity import Identity
from ._server import EngineError, Server, requests_until
from ._tally import Tally
from ._turns import Turns

_FIRST_ANSWER_SECONDS = 2.0
_ANSWER_SECONDS = 10.0
_WATCH_SECONDS = 1.0
_TRUSTED_SECONDS = 15.0
_SECONDS_AFTER_A_REFUSAL = 30.0


class Member:
    """Its attributes may be read from any thread."""

    def __init__(
        self,
        server: Server,
        connect: Callable[[Server], Driver],
        goal: Goal,
        turns: Turns,
        start_over: bool,
    ) -> None:
        self.name = server.name
        self._sighting: Sighting | None = None
        self._heard_at = 0.0
        self.error: Error | None = None
        self.has_looked = False
        self.is_at_work = False
        """It is updating a server that answers."""
        self.paused_since: float | None = None
        self.tally = Tally()
        self._server, self._goal, self._turns = server, goal, turns
        self._connect, self._must_start_over = connect, start_over
        self._driver: Driver | None = None
        self._identity = Identity(server.name)
        self._look_interval: Callable[[], float] | None = None
        """None unless a loop is looking at the server."""
        self._wake = threading.Event()

    @property
    def sighting(self) -> Sighting | None:
        """None while the server does not answer, or while whatever looks at it is held up."""
        return self._sighting if time.monotonic() - self._heard_at < _TRUSTED_SECONDS else None

    def start_afresh(self) -> None:
        self._sighting, self.error, self.has_looked = None, None, False

    def conclude(self) -> None:
        """Ends an earlier driver's pause, even while there is no step to go to."""
        with contextlib.suppress(Error), self._distrusting():
            self._ping(_FIRST_ANSWER_SECONDS)
            self._connected().conclude()

    def update(self, head: Head, name: str, leave: threading.Event) -> Synced | None:
        with self._noting_errors(), self._distrusting():
            self._ping(_ANSWER_SECONDS)
            self._connected().conclude()
            return self._update(self._look(), head, name, functools.partial(self._goal.find, name), leave)

    def nudge(self) -> None:
        self._wake.set()

    def watch(self, leave: threading.Event, seconds: Callable[[], float], deadline: float) -> None:
        """Looks at a server that another driver updates."""
        self._repeat(lambda: self._look(deadline), leave, seconds)

    def follow(
        self, leave: threading.Event, seconds: Callable[[], float], on_sync: Callable[[Synced], object]
    ) -> None:
        """Goes on looking between the tries of an update that fails, so that a restart is seen at once."""
        failed: tuple[Head, str, Error] | None = None
        next_try, next_look, retries = 0.0, 0.0, _core.Retries(seconds())

        def catch_up() -> None:
            nonlocal failed, next_try, next_look
            if self.error is not None or not self.has_looked:
                self.conclude()
            # A new step need not wait for a look, since each order names the process that it is for.
            if (sighting := self.sighting) is None or self.error is not None or time.monotonic() >= next_look:
                sighting, next_look = self._look(), time.monotonic() + seconds()
            if (head := self._goal.head) is None:
                return
            is_same_try = failed is not None and failed[:2] == (head, sighting.process)
            if failed and is_same_try and time.monotonic() < next_try and not sighting.has(head.manifest):
                raise failed[2].with_traceback(None)
            try:
                synced = self._update(sighting, head, self._goal.name, self._goal.poll, leave)
            except Error as error:
                retries.failed(error.exit_code, str(error), error.object_key or "")
                failed = head, sighting.process, error
                next_try = time.monotonic() + (
                    retries.pause() if error.retry_later else _SECONDS_AFTER_A_REFUSAL
                )
                raise
            retries.succeeded()
            if synced is not None:
                self.is_at_work = True
                on_sync(synced)
                self.is_at_work = False

        self._repeat(catch_up, leave, seconds)

    def _repeat(
        self, work: Callable[[], object], leave: threading.Event, seconds: Callable[[], float]
    ) -> None:
        self._look_interval = seconds
        try:
            while not leave.is_set():
                with contextlib.suppress(Error), self._noting_errors():
                    work()
                self.has_looked = True
                self._wake.wait(seconds())
                self._wake.clear()
        finally:
            self._look_interval = None

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            with self._goal.hinting():
                yield
            self.error = None
        except CancelledError:
            raise
        except Error as error:
            if error is not self.error:
                self.tally.count_error(error)
            self.error = error
            raise

    def _note(self, sighting: Sighting | None) -> None:
        self._heard_at, self._sighting = time.monotonic(), sighting

    def _connected(self) -> Driver:
        if self._driver is None:
            self._driver = self._connect(self._server)
        return self._driver

    def _ping(self, seconds: float) -> None:
        # Both engines answer this without their workers, so only a server that is down takes long.
        with requests_until(time.monotonic() + seconds):
            self._server.has("model_info")

    def _look(self, deadline: float = math.inf) -> Sighting:
        try:
            while not self._identity.confirms((sighting := self._ask(deadline)).process):
                self._sighting = None
        except Error:
            self._sighting = None
            # Another engine may come up at that address.
            if self._driver is not None and self._driver.is_stateless:
                self._driver = None
            raise
        self._note(sighting)
        return sighting

    def _ask(self, deadline: float) -> Sighting:
        # A single update waits for an engine that is busy with a load, and a loop comes back later.
        if is_watched := self._look_interval is not None:
            deadline = min(deadline, time.monotonic() + _ANSWER_SECONDS)
        with self._distrusting(), requests_until(deadline):
            return self._connected().look(is_watched and not self._identity.is_in_doubt)

    @contextlib.contextmanager
    def _distrusting(self) -> Iterator[None]:
        """Anything may listen at an address that is listed, and must not end the others' updates."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise EngineError(f"{self.name} cannot be driven; is it vLLM or SGLang? ({error!r})") from error

    def _update(
        self,
        sighting: Sighting,
        head: Head,
        name: str,
        find_again: Callable[[], Head],
        leave: threading.Event,
    ) -> Synced | None:
        synced = None
        while not sighting.has(head.manifest):
            try:
                synced = self._take(self._goal.target(head, name), sighting, leave)
                break
            except (ConflictError, NotFoundError, PrunedError):
                tried, head = head, find_again()
                if head == tried:
                    raise
                sighting = self._look()
        self._must_start_over = False
        return synced

    def _take(self, target: Target, sighting: Sighting, leave: threading.Event) -> Synced | None:
        polled = self._goal.head

        def check() -> None:
            if leave.is_set():
                raise CancelledError("the update was stopped before its turn")
            if (head := self._goal.head) != polled and head and head.step <= target.step:
                target.require(head.manifest)

        @contextlib.contextmanager
        def turn() -> Iterator[None]:
            with self._turns.taking(self, check):
                self.paused_since = time.monotonic()
                try:
                    yield
                except BaseException:
                    self._sighting = None
                    raise
                finally:
                    self.paused_since = None

        with self._turns.lock_of(sighting.process), self._watching(sighting), self._distrusting():
            synced = self._connected().update(target, sighting.process, turn, self._must_start_over)
        self._note(replace(sighting, held=target))
        if synced is not None:
            self.tally.count_update(synced)
        return synced

    @contextlib.contextmanager
    def _watching(self, before: Sighting) -> Iterator[None]:
        """A server that dies during a long update must neither pass for ready nor keep its turn."""
        driver, is_done = self._connected(), threading.Event()
        interval = max(_WATCH_SECONDS, self._look_interval() if self._look_interval else 0)

        def glance() -> Sighting | None:
            # During its pause, the server answers only the ping.
            if self.paused_since is not None or not driver.is_stateless:
                return self._sighting
            try:
                seen = self._ask(time.monotonic() + _ANSWER_SECONDS)
            except Error:
                return None
            return seen if seen.process == before.process else None

        def watch() -> None:
            while not is_done.wait(interval):
                trouble = "its pause is far longer than the others'" if self._turns.is_overdue(self) else None
                try:
                    self._ping(_ANSWER_SECONDS / 2)
                    seen, answers = glance(), True
                except Error:
                    seen, answers, trouble = None, False, "it does not answer"
                if is_done.is_set():
                    return
                self._note(seen)
                self.is_at_work = answers
                if trouble and self._turns.take_away(self):
                    _log_notice(f"{self.name} loses its turn, since {trouble}", "fallback")

        self.is_at_work = True
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()
            self.is_at_work = False
