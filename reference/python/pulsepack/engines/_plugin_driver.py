"""Drives a server that runs the plug-in. The server keeps all state, so a driver can start at any time."""

import abc
import dataclasses
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

from ..errors import UnavailableError, UnsupportedError, UsageError, _log_notice
from ._driver import InFlight, Sighting, Source, Synced, Target, Turn
from ._messages import PROTOCOL, error_from
from ._server import Server


class PluginDriver(abc.ABC):
    is_stateless = True

    def __init__(self, server: Server, source: Source, in_flight: InFlight) -> None:
        if not isinstance(source.store, str | os.PathLike):
            raise UsageError(
                "the server's workers read the store themselves, and cannot reach the object "
                f"{source.store.location!r} in this process; give its directory or URL"
            )
        self._server, self._in_flight = server, in_flight
        # The workers may be on other machines, so they get the key itself.
        trust = None if source.trust is None else Path(source.trust).read_bytes().hex()
        self._source = json.loads(json.dumps({**dataclasses.asdict(source), "trust": trust}, default=str))

    @abc.abstractmethod
    def _send(self, request: dict[str, Any]) -> Any:
        """The frontend's reply, by the engine's own route."""

    def look(self, is_watched: bool) -> Sighting:
        reply = self._ask({"order": "status"})
        return Sighting(reply["process"], reply["held"] and Target(**reply["held"]), reply["is_paused"])

    def conclude(self) -> None:  # noqa: B027
        """The plug-in ends each pause by itself."""

    def update(self, target: Target, process: str, turn: Turn, start_over: bool) -> Synced | None:
        request = {
            "id": uuid.uuid4().hex,
            "process": process,
            "source": self._source,
            "target": dataclasses.asdict(target),
            "start_over": start_over,
            "in_flight": self._in_flight,
            "timeout": self._server.timeout,
        }
        start = time.perf_counter()
        while (prepared := self._ask(request | {"order": "prepare"})).get("is_prepared") is False:
            if time.perf_counter() - start > self._server.timeout:
                raise UnavailableError(
                    f"{self._server.name} is still fetching the step after {self._server.timeout:g} s"
                )._with(origin="engine")
        prepare_seconds = time.perf_counter() - start
        # The plug-in does neither if it has the step by now.
        if "is_prepared" not in prepared:
            return None
        with turn():
            start = time.perf_counter()
            loaded = self._ask(request | {"order": "load"})
            pause_seconds = time.perf_counter() - start
        if "is_loaded" not in loaded:
            return None
        return Synced(
            server=self._server.name,
            step=target.step,
            manifest=target.manifest,
            label=target.label,
            fetched_bytes=prepared["fetched_bytes"],
            prepare_seconds=prepare_seconds,
            pause_seconds=pause_seconds,
            is_full_reload=loaded["was_full"],
        )

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        reply = self._send(request | {"protocol": PROTOCOL})
        if not isinstance(reply, dict) or reply.get("protocol") != PROTOCOL:
            raise UnsupportedError(
                f"{self._server.name} has the plug-in of another pulsepack; install this release beside it, "
                "and restart it with its Python HTTP server"
            )
        for notice in reply["notices"]:
            _log_notice(f"{self._server.name}: {notice}", "fallback")
        if "error" in reply:
            raise error_from(reply["error"])
        if request.get("process", reply["process"]) != reply["process"]:
            raise UnavailableError(
                f"{self._server.name} has restarted during the update, or is a load balancer"
            )._with(origin="engine")
        return reply
