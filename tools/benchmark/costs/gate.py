"""An HTTP proxy on loopback that counts a process's requests, and how many of them are in series.

It holds all requests until every thread of the process sleeps, and then answers them as one round. A thread
that only waits for a core does not sleep, so the number of rounds does not depend on the machine's load.
"""

import contextlib
import http.client
import os
import re
import select
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit


def _sleeping_threads(pid: int) -> list[bytes] | None:
    """How often each thread has gone to sleep. None unless all sleep now."""
    counts = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            status = Path(f"/proc/{pid}/task/{thread}/status").read_bytes()
            if b"State:\tS" not in status:
                return None
            counts.append(status[status.index(b"voluntary_ctxt_switches") :])
    except (FileNotFoundError, ProcessLookupError):
        return None
    return counts


class _Connection:
    def __init__(self, client: socket.socket) -> None:
        self.client = client
        self.server: socket.socket | None = None
        self.received = bytearray()
        self.unsent = memoryview(b"")
        self._request_size: int | None = None

    def has_request(self) -> bool:
        if self._request_size is None and (end := self.received.find(b"\r\n\r\n")) >= 0:
            length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", self.received[:end])
            self._request_size = end + 4 + (int(length[1]) if length else 0)
        return self._request_size is not None and len(self.received) >= self._request_size

    def forward(self, address: tuple[str, int]) -> tuple[str, str]:
        """Returns the method and the target."""
        request, self.received, self._request_size = self.received, bytearray(), None
        self.server = self.server or socket.create_connection(address)
        # A server may refuse a write before it has read the body.
        with contextlib.suppress(ConnectionError):
            self.server.sendall(request)
        method, target, _ = request[: request.index(b"\r\n")].decode().split()
        return method, target

    def take_reply(self, method: str) -> None:
        assert self.server
        reply = http.client.HTTPResponse(self.server, method=method)
        reply.begin()
        body = reply.read()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        headers.pop("connection", None)
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = str(len(body))
        lines = [f"HTTP/1.1 {reply.status} {reply.reason}", *map(": ".join, headers.items()), "\r\n"]
        self.unsent = memoryview("\r\n".join(lines).encode("latin-1") + body)
        if reply.will_close or reply.status >= 400:
            self.server.close()
            self.server = None

    def close(self) -> None:
        self.client.close()
        if self.server:
            self.server.close()


class Gate:
    def __init__(self, server_url: str) -> None:
        server = urlsplit(server_url)
        self._server = server.hostname or "", server.port or 80
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connections: list[_Connection] = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.written: set[str] = set()  # the paths of what was stored or deleted

    def close(self) -> None:
        self._listener.close()
        for connection in self._connections:
            connection.close()

    def serve(self, until_readable: int, pid: int | None = None) -> list[list[str]]:
        """Returns the requests of each round. Without `pid`, none is held."""
        rounds: list[list[str]] = []
        while True:
            held = [it for it in self._connections if it.has_request()]
            # Looking twice shows that no thread woke another while they were looked at one by one.
            before = _sleeping_threads(pid) if held and pid else None
            may_answer = held and (before or not pid)
            ready = self._transfer(until_readable, 0 if may_answer else 0.0002 if held else None)
            if until_readable in ready:
                return rounds
            if may_answer and not ready and (not pid or before == _sleeping_threads(pid)):
                rounds.append(self._answer(held))

    def _answer(self, held: list[_Connection]) -> list[str]:
        requests = [connection.forward(self._server) for connection in held]
        for connection, (method, target) in zip(held, requests, strict=True):
            connection.take_reply(method)
            if method not in ("GET", "HEAD"):
                self.written.add(unquote(urlsplit(target).path))
        return [" ".join(request) for request in requests]

    def _transfer(self, also: int, timeout: float | None) -> list[object]:
        """Moves the bytes that can move. Returns what was ready."""
        readers: list[socket.socket | int] = [also, self._listener, *(it.client for it in self._connections)]
        writers = [it.client for it in self._connections if it.unsent]
        readable, writable, _ = select.select(readers, writers, [], timeout)
        for connection in list(self._connections):
            try:
                if connection.client in writable:
                    connection.unsent = connection.unsent[connection.client.send(connection.unsent) :]
                if connection.client in readable:
                    if not (piece := connection.client.recv(1 << 18)):
                        raise ConnectionResetError
                    connection.received += piece
            except ConnectionError:
                connection.close()
                self._connections.remove(connection)
        if self._listener in readable:
            client = self._listener.accept()[0]
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections.append(_Connection(client))
        return [*readable, *writable]
