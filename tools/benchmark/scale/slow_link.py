"""A TCP proxy on loopback. In each direction, all of its connections share one rate."""

import contextlib
import socket
import threading
import time

PIECE = 64 * 1024
# A late wake-up is made up for, within this many seconds.
BURST = 0.01


class Direction:
    def __init__(self, bytes_per_second: float) -> None:
        self._rate = bytes_per_second
        self._lock = threading.Lock()
        self._free_at = 0.0

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while piece := source.recv(PIECE):
                with self._lock:
                    now = time.monotonic()
                    self._free_at = max(self._free_at, now - BURST) + len(piece) / self._rate
                    wait = self._free_at - now
                if wait > 0:
                    time.sleep(wait)
                sink.sendall(piece)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def open_link(server_port: int, bytes_per_second: float) -> int:
    """Returns the port of a proxy that lasts as long as the process."""
    listener = socket.create_server(("127.0.0.1", 0))
    up, down = Direction(bytes_per_second), Direction(bytes_per_second)

    def serve(client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upload = threading.Thread(target=up.carry, args=(client, server), daemon=True)
            upload.start()
            down.carry(server, client)
            upload.join()

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])
