"""Watches a store, and has servers take each new head."""

import contextlib
import functools
import os
import threading
import urllib.parse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from .. import _core
from .._follower import poll_until
from .._settings import (
    DEFAULT_OPTIONS,
    Options,
    StepName,
    StrPath,
    absolute_location,
    step_name,
    whole_number,
)
from .._stores import Store
from ..errors import Error, UnavailableError, UsageError
from ._background import in_background
from ._directories import check_dir
from ._driver import Driver, InFlight, Source, Synced
from ._fleet import Fleet
from ._goal import Goal
from ._member import Member
from ._report import LagLimit, Report
from ._server import LONGEST_WAIT, Server, is_on_this_machine
from ._server_list import Entry, ServerList
from ._sglang import SglangDriver
from ._sglang_reload import SglangReloadDriver
from ._status import Status
from ._turns import Turns
from ._vllm import VllmDriver
from ._waiting import Selection, having_reached, wait_for

_SILENCE_CHECK_SECONDS = 0.5


class EngineSync:
    """Drives one server or many. Nothing else may update their weights.

    store: the servers read it themselves, so a store object works only with SGLang and `dir`.
    url: a server, or a list of them. A host name with several addresses stands for a server at each.
    servers_file: more servers, a URL on each line. It may change at any time.
    engine: by default, each server is asked.
    tag: follow this tag as it moves, and not the head.
    dir: where the server's machine keeps its copy of the step, which the plug-in otherwise has in memory.
        SGLang then reloads from it, at the same path as here. Of many servers, each gets a folder in it.
    api_key, admin_key: the servers' --api-key and SGLang's --admin-api-key. By default they are
        PULSEPACK_API_KEY and SGLANG_ADMIN_API_KEY, if the server speaks https or is on this machine.
    start_over: each server's first update forgets the run, the key and the chain that it followed before.
    in_flight: whether running requests "continue" with the new step, or "finish" before it.
    max_paused: the most servers that are paused at one time.
    max_lag_steps, max_lag_seconds: a server that is further from the head does not count as ready.
    timeout: the most seconds that a server may take to fetch a step, and to load it.
    """

    def __init__(
        self,
        store: Store,
        url: str | Sequence[str] = (),
        *,
        servers_file: StrPath | None = None,
        engine: Literal["auto", "vllm", "sglang"] = "auto",
        trust: StrPath | None = None,
        tag: str | None = None,
        dir: StrPath | None = None,
        api_key: str | None = None,
        admin_key: str | None = None,
        start_over: bool = False,
        in_flight: Literal["continue", "finish"] = "continue",
        max_paused: int | None = None,
        max_lag_steps: int | None = None,
        max_lag_seconds: float | None = None,
        verify: Literal["digest", "checksum"] = "digest",
        timeout: float = 1800.0,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        if engine not in ("auto", "vllm", "sglang"):
            raise UsageError(f"engine must be 'auto', 'vllm' or 'sglang', not {engine!r}")
        if in_flight not in ("continue", "finish"):
            raise UsageError(f"in_flight must be 'continue' or 'finish', not {in_flight!r}")
        _core.check_local_path(dir or "")
        # A server has a working directory of its own.
        place = absolute_location(store) if isinstance(store, str | os.PathLike) else store
        trust, dir, bundle = map(_absolute, (trust, dir, options.ca_bundle))
        self._source = Source(place, trust, dir, verify, replace(options, ca_bundle=bundle))
        self._goal = Goal(self._source, tag)
        self._turns = Turns(None if max_paused is None else whole_number("max_paused", max_paused, least=1))
        self._engine, self._start_over = engine, start_over
        self._in_flight: InFlight = in_flight
        self._make_server = functools.partial(Server, api_key=api_key, timeout=timeout, admin_key=admin_key)
        urls = [url] if isinstance(url, str) else list(url)
        self._make_list = functools.partial(ServerList, urls, _absolute(servers_file))
        self._fleet = Fleet(self._make_list(), self._make_member)
        # So that a wrong key or timeout shows now.
        self._make_server(urls[0] if urls else "http://localhost")
        if dir is not None and (engine == "sglang" or any(map(is_on_this_machine, urls))):
            check_dir(dir)
        steps = None if max_lag_steps is None else whole_number("max_lag_steps", max_lag_steps)
        self._report = Report(self._fleet, self._goal, LagLimit(steps, max_lag_seconds))

    def update(
        self, step: StepName = None, *, on_sync: Callable[[Synced], object] | None = None
    ) -> Synced | None:
        """Brings all servers to `step`, by default the head. None if they serve that step already.

        `on_sync` is told of each server that takes it, and the result is that of the last one. If some fail,
        the others are updated all the same, and then the first error is raised.

        A step that does not fit a server is an UnsupportedError, and the server goes on as it was.
        After a failed load the server goes back to the step before. Only if it cannot does it stay paused,
        until a call succeeds. A pause that an earlier driver has left is ended, whatever the store says.
        """
        name = self._goal.name if step is None else step_name(step)
        members, taken = self._fleet.refresh(), list[Synced]()
        if not members:
            raise UnavailableError("the file of servers lists none")._with(origin="engine")

        def tell(synced: Synced | None) -> None:
            if synced is not None:
                taken.append(synced)
                if on_sync is not None:
                    on_sync(synced)

        try:
            head = self._goal.find(name)
        except Error:
            self._fleet.run_once(members, lambda member, _: member.conclude(), tell)
            raise
        self._fleet.run_once(members, lambda member, leave: member.update(head, name, leave), tell)
        return taken[-1] if taken else None

    def follow(
        self,
        interval: float = 0.5,
        *,
        on_sync: Callable[[Synced], object] | None = None,
        stop: threading.Event | None = None,
        listen: str | None = None,
    ) -> None:
        """Keeps the servers at the head until `stop` is set, through outages and restarts of either side.

        It raises the store's errors whose `retry_later` is false. Such an error of a server is only a notice,
        unless all servers have one, no others can come, and `listen` is not given.

        on_sync: is called on the server's own thread, one call at a time.
        listen: HOST:PORT, at which /metrics, /ready and /status are served meanwhile.
        """
        _check_interval(interval)
        telling, nudged = threading.Lock(), None

        def tell(synced: Synced) -> None:
            if on_sync is not None:
                with telling:
                    on_sync(synced)

        def follow_one(member: Member, leave: threading.Event) -> None:
            member.follow(leave, lambda: self._fleet.look_interval(interval), tell)

        def poll() -> None:
            nonlocal nudged
            if (head := self._report.poll()) != nudged:
                nudged = head
                for member in self._fleet.members:
                    member.nudge()

        with contextlib.ExitStack() as stack:
            if listen is not None:
                # Prometheus's library is imported only here.
                from ._listener import listening

                stack.enter_context(listening(listen, self._report))
            # A driver that ended would take /ready with it, for servers that go on with a sound step.
            halt = stack.enter_context(self._fleet.running(follow_one, stop, ends_on_refusal=listen is None))
            polling = in_background(lambda: poll_until(poll, None, interval, halt))
            polling.add_done_callback(lambda _: halt.set())
            while not halt.wait(_SILENCE_CHECK_SECONDS):
                self._report.note_silence()
            if polling.done():
                polling.result()

    def status(self) -> Status:
        """What follow() has last seen, as /status has it. It may be called from any thread."""
        return self._report.status()

    def wait(
        self, step: int, *, count: int | None = None, timeout: float | None = None, interval: float = 0.05
    ) -> list[str]:
        """Waits until all servers, or `count` of them, have `step` or a later one, and returns those that do.

        It changes nothing, so another process or thread must drive them. A step that a rewind has abandoned
        does not count, so it asks the store too. A server that is paused counts.
        After `timeout` seconds it raises UnavailableError.
        """
        number = whole_number("step", step)
        count = None if count is None else whole_number("count", count, least=1)
        return self._wait(
            functools.partial(having_reached, goal=self._goal, step=number), count, timeout, interval
        )

    def wait_until_served(self, manifest: str, timeout: float, interval: float = 0.05) -> None:
        """As wait(), until all servers have the very step with this manifest."""

        def having_it(members: list[Member], _: float) -> list[Member]:
            return [it for it in members if (sighting := it.sighting) and sighting.has(manifest)]

        self._wait(having_it, None, timeout, interval)

    def _wait(
        self, select: Selection, count: int | None, timeout: float | None, interval: float
    ) -> list[str]:
        _check_interval(interval)
        # Members of its own, so that follow() can run on another thread meanwhile.
        return wait_for(Fleet(self._make_list(), self._make_member), select, count, timeout, interval)

    def _make_member(self, entry: Entry) -> Member:
        source = self._source
        if source.dir is not None and not entry.is_alone:
            folder = urllib.parse.quote(entry.name.partition("://")[2].replace(":", "-"), safe="")
            source = replace(source, dir=os.path.join(source.dir, folder))
        server = self._make_server(entry.url, addresses=entry.addresses, name=entry.name)
        return Member(
            server, functools.partial(self._connect, source), self._goal, self._turns, self._start_over
        )

    def _connect(self, source: Source, server: Server) -> Driver:
        if not (server.has("model_info") if self._engine == "auto" else self._engine == "sglang"):
            return VllmDriver(server, source, self._in_flight)
        if source.dir is None:
            return SglangDriver(server, source, self._in_flight)
        if self._in_flight == "finish":
            raise UsageError("SGLang lets requests finish only through the plug-in, so give it no directory")
        return SglangReloadDriver(server, source)


def _absolute(path: StrPath | None) -> str | None:
    return None if path is None else os.path.abspath(path)


def _check_interval(interval: float) -> None:
    if not 0 < interval < LONGEST_WAIT:
        raise UsageError(f"interval must be a positive number of seconds, not {interval}")


def sync(store: Store, url: str | Sequence[str] = (), **arguments: Any) -> None:
    """Keeps the servers at the head of `store`, for ever. The arguments are those of EngineSync."""
    EngineSync(store, url, **arguments).follow()
