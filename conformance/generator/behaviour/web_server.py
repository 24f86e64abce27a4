"""A web server on loopback whose every reply a case chooses."""

import re
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from runner.trial import FailureError


@dataclass
class Request:
    method: str
    path: str  # without the leading slash
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class Reply:
    status: int | None  # None hangs up
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_at: int | None = None
    chunks: Iterable[bytes] | None = None  # in place of the body, without a length


Responder = Callable[[Request], Reply]


def wanted_range(request: Request, size: int) -> range | None:
    match = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
    return range(int(match[1]), min(int(match[2] or size) + 1, size)) if match else None


def part_of(content: bytes, part: range) -> Reply:
    if not part:
        return Reply(416, headers={"Content-Range": f"bytes */{len(content)}"})
    place = f"bytes {part.start}-{part.stop - 1}/{len(content)}"
    return Reply(206, content[part.start : part.stop], {"Content-Range": place})


def honest_reply(request: Request, content: bytes | None) -> Reply:
    if content is None:
        return Reply(404)
    part = wanted_range(request, len(content))
    return Reply(200, content) if part is None else part_of(content, part)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def handle(self) -> None:
        with suppress(OSError):  # A client may hang up at any time.
            super().handle()

    def do_GET(self) -> None:
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        reply = self.server.reply_to(Request(self.command, unquote(url.path)[1:], query, self.headers, body))
        self.close_connection |= reply.status is None or reply.cut_at is not None
        if reply.status is None:
            return
        self.send_response(reply.status)
        framing = (
            {"Content-Length": str(len(reply.body))}
            if reply.chunks is None
            else {"Transfer-Encoding": "chunked"}
        )
        for name, value in (framing | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.write_body(reply)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def write_body(self, reply: Reply) -> None:
        if reply.chunks is None:
            self.wfile.write(reply.body[: reply.cut_at])
            return
        for chunk in reply.chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, respond: Responder) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.lock, self.failures = respond, threading.Lock(), list[Exception]()

    def reply_to(self, request: Request) -> Reply:
        """One at a time, so that a responder sees a clear order."""
        with self.lock:
            try:
                return self.respond(request)
            except Exception as error:
                self.failures.append(error)
                return Reply(400)


@contextmanager
def serving(respond: Responder, tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Gives the server's URL. What the responder raises is raised at the end, ahead of any other failure."""
    with Server(respond) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        except FailureError:
            if not server.failures:
                raise
        finally:
            server.shutdown()
        if server.failures:
            raise server.failures[0]
