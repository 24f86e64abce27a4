"""A thread for each server of a list that changes, so that none waits for another."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import NamedTuple, TypeAlias, TypeVar

from ..errors import Error, _log_notice
from ._member import Member
from ._server_list import Entry, ServerList

_T = TypeVar("_T")
_Work: TypeAlias = Callable[[Member, threading.Event], None]

_CHECK_SECONDS = 0.05
_LIST_SECONDS = 0.5
_FIRST_LOOKUP_SECONDS = 5.0
# At all servers together. No engine restarts within the longest interval.
_LOOKS_PER_SECOND = 200
_USUAL_LOOK_INTERVAL, _LONGEST_LOOK_INTERVAL = 1.0, 5.0


class _Running(NamedTuple):
    thread: threading.Thread
    leave: threading.Event


class Fleet:
    def __init__(self, servers: ServerList, make_member: Callable[[Entry], Member]) -> None:
        self._servers, self._make_member = servers, make_member
        self._members: dict[Entry, Member] = {}
        self._lock = threading.Lock()
        self._running: dict[Member, _Running] = {}
        self._told: dict[Member, str] = {}
        self._failure: BaseException | None = None
        self._ends_on_refusal = False

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    def refresh(self, patience: float = _FIRST_LOOKUP_SECONDS) -> list[Member]:
        with self._lock:
            entries = self._servers.entries(patience)
            self._members = {it: self._members.get(it) or self._make_member(it) for it in entries}
        return self.members

    def look_interval(self, wanted: float) -> float:
        """However seldom the store is polled, a restart has to be seen before the server answers again."""
        affordable = min(len(self._members) / _LOOKS_PER_SECOND, _LONGEST_LOOK_INTERVAL)
        return max(min(wanted, _USUAL_LOOK_INTERVAL), affordable)

    def about(self, member: Member, error: Error) -> str:
        is_plain = member.name in str(error) or all(it.is_alone for it in self._members)
        return str(error) if is_plain else f"{member.name}: {error}"

    def run_once(
        self, members: list[Member], work: Callable[[Member, threading.Event], _T], take: Callable[[_T], None]
    ) -> None:
        """Gives each result to `take` as it comes. Raises the first error at the end, and logs the others."""
        leave, failures = threading.Event(), list[tuple[Member, Error]]()
        if len(members) == 1:
            # On this thread, Ctrl-C reaches it.
            return take(work(members[0], leave))
        with futures.ThreadPoolExecutor(len(members)) as threads:
            try:
                started = {threads.submit(work, member, leave): member for member in members}
                for ended in futures.as_completed(started):
                    if isinstance(error := ended.exception(), Error):
                        failures.append((started[ended], error))
                    else:
                        take(ended.result())
            finally:
                leave.set()
        for member, error in failures[1:]:
            _log_notice(self.about(member, error), "left_out")
        if failures:
            raise self._naming(*failures[0])

    def _naming(self, member: Member, error: Error) -> Error:
        if self.about(member, error) != str(error):
            error.args = (f"{member.name}: {error.args[0]}",)
        return error

    @contextlib.contextmanager
    def running(
        self, work: _Work, stop: threading.Event | None, *, ends_on_refusal: bool
    ) -> Iterator[threading.Event]:
        """Runs `work` for each server until the event that it gets is set.

        The event that this gives is set after `stop`, or after a failure, which is then raised: that of
        `work`, or with `ends_on_refusal` a refusal by every server of a list that cannot change.
        """
        halt, self._failure, self._ends_on_refusal = threading.Event(), None, ends_on_refusal
        self._start_and_end(self.refresh(_LIST_SECONDS), work)
        supervisor = threading.Thread(
            target=self._guarded, args=[self._supervise, work, stop, halt], daemon=True
        )
        supervisor.start()
        try:
            yield halt
        finally:
            halt.set()
            supervisor.join()
            self._end_all()
        if self._failure is not None:
            raise self._failure

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except BaseException as failure:
            self._failure = self._failure or failure

    def _supervise(
        self,
        work: _Work,
        stop: threading.Event | None,
        halt: threading.Event,
    ) -> None:
        next_list = time.monotonic() + _LIST_SECONDS
        try:
            while self._failure is None and not (stop and stop.is_set()):
                if time.monotonic() >= next_list:
                    self._start_and_end(self.refresh(0), work)
                    next_list = time.monotonic() + _LIST_SECONDS
                self._report_errors()
                if halt.wait(_CHECK_SECONDS):
                    return
        finally:
            halt.set()

    def _start_and_end(self, members: list[Member], work: _Work) -> None:
        for member in self._running.keys() - members:
            self._running[member].leave.set()
            member.nudge()
            if not self._running[member].thread.is_alive():
                del self._running[member]
        for member in members:
            if member not in self._running:
                member.start_afresh()
                leave = threading.Event()
                thread = threading.Thread(target=self._guarded, args=[work, member, leave], daemon=True)
                self._running[member] = _Running(thread, leave)
                thread.start()

    def _report_errors(self) -> None:
        """Each cause once."""
        errors = {member: member.error for member in self.members}
        refusals = {member: it for member, it in errors.items() if it is not None and not it.retry_later}
        if errors and len(refusals) == len(errors) and self._ends_on_refusal and self._servers.is_fixed:
            member, refusal = refusals.popitem()
            self._failure = self._naming(member, refusal)
            del errors[member]
        told = {member: self.about(member, error) for member, error in errors.items() if error is not None}
        for member, text in told.items():
            if text != self._told.get(member):
                _log_notice(f"{text} (still following)", "retry")
        self._told = told

    def _end_all(self) -> None:
        """Waits for the updates that have begun, unless their servers are silent."""
        running, self._running = self._running, {}
        for member, (_, leave) in running.items():
            leave.set()
            member.nudge()
        deadline = time.monotonic() + _LIST_SECONDS
        for member, (thread, _) in running.items():
            while thread.is_alive() and (time.monotonic() < deadline or member.is_at_work):
                thread.join(_CHECK_SECONDS)
