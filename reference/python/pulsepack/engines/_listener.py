"""The driver's own HTTP routes. They only read."""

import contextlib
import dataclasses
import http.server
import json
import socket
import socketserver
import sys
import threading
import urllib.parse
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from .. import _core
from ..errors import Error, IoError, NotFoundError, UsageError
from ._metrics import FleetCollector
from ._report import Report
from ._waiting import are_enough, count_of, having_reached, lacking

_TEXT = "text/plain; charset=utf-8"
_WAITING_CONNECTIONS = 64
_STORE_SECONDS = 3.0


def _number(query: dict[str, str], name: str, least: int) -> int | None:
    if (text := query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) >= least):
        raise UsageError(f"{name} must be a whole number, and at least {least}")
    return int(text)


def _readiness(report: Report, query_text: str) -> tuple[bool, str]:
    """Also a line for each server that is not ready."""
    pairs = urllib.parse.parse_qsl(query_text, keep_blank_values=True)
    # A probe with a mistake in it must not pass.
    if len(query := dict(pairs)) < len(pairs) or query.keys() - {"server", "step", "count"}:
        raise UsageError("/ready takes server, step and count, each at most once")
    step, count, members = _number(query, "step", 0), _number(query, "count", 1), report.fleet.members
    if "server" in query and not (
        members := [it for it in members if it.name == query["server"].rstrip("/")]
    ):
        raise NotFoundError("no such server is listed; /status has their names")
    reasons = {member: report.status_of(member).reason for member in members}
    ready = [member for member in members if reasons[member] is None]
    if step is not None:
        ready = having_reached(ready, _STORE_SECONDS, goal=report.goal, step=step)
    lines = [f"{count_of(ready)} of {count_of(members)} ready" + (f", and {count} needed" if count else "")]
    lines += [
        f"{it.name}: {reasons[it] or f'its step is before {step}, or was abandoned'}"
        for it in lacking(ready, members)
    ]
    return are_enough(ready, members, count), "\n".join([*lines, ""])


class _Routes(http.server.BaseHTTPRequestHandler):
    server: "_Listener"
    timeout = 10
    server_version, sys_version = f"pulsepack-sync/{_core.VERSION}", ""

    def log_message(self, *_: Any) -> None:
        """Probes come every few seconds."""

    def do_GET(self) -> None:
        route, _, query = self.path.partition("?")
        try:
            status, kind, body = self._answer(route, query)
        except Error as error:
            by_class = {UsageError: HTTPStatus.BAD_REQUEST, NotFoundError: HTTPStatus.NOT_FOUND}
            status, kind = by_class.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE), _TEXT
            body = f"{error}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, route: str, query: str) -> tuple[HTTPStatus, str, bytes]:
        if route == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            return HTTPStatus.OK, kind, encode(self.server.registry)
        if route == "/status":
            fields = dataclasses.asdict(self.server.report.status())
            return HTTPStatus.OK, "application/json", f"{json.dumps(fields)}\n".encode()
        if route == "/ready":
            is_ready, text = _readiness(self.server.report, query)
            return HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, text.encode()
        raise NotFoundError("the routes are /metrics, /ready and /status")


class _Listener(socketserver.ThreadingTCPServer):
    """HTTPServer would look up its own name."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _WAITING_CONNECTIONS

    def __init__(self, host: str, port: int, report: Report) -> None:
        self.report, self.registry = report, CollectorRegistry()
        self.registry.register(FleetCollector(report))
        ProcessCollector(registry=self.registry)
        self.address_family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__(place, _Routes)  # type: ignore[arg-type]

    def handle_error(self, *request: Any) -> None:
        # A client that has gone is no news.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*request)


@contextlib.contextmanager
def listening(address: str, report: Report) -> Iterator[None]:
    try:
        parts = urllib.parse.urlsplit(f"//{address}")
        if not parts.hostname or not parts.port or parts.netloc != address or "@" in address:
            raise ValueError
        listener = _Listener(parts.hostname, parts.port, report)
    except ValueError:
        raise UsageError(
            f"the address to listen on must be like 127.0.0.1:9400, or 0.0.0.0:9400 for every interface, "
            f"unlike {address!r}"
        ) from None
    except OSError as error:
        raise IoError(f"cannot listen on {address!r}: {error.strerror}") from None
    with listener:
        threading.Thread(target=listener.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown()
