"""SGLang's routes in a thread, for what a real server on a CPU cannot be made to do, and for the driver's own
logic. engine_tests/test_real_sglang.py has the rest.
"""

import contextlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pulsepack


class Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, **body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        server = self.server
        said = {
            "/model_info": {"weight_version": server.version, "model_path": server.path},
            "/server_info": {"version": "1.0.1", "startup_time": server.starts} | server.settings,
            "/hicache/storage-backend": {"hicache_storage_backend": server.storage},
            "/checkpoint/status": {"state": "running", "message": ""},
        }
        if self.path in ("/ping", "/ready"):
            is_down = server.is_starting or (self.path == "/ready" and server.pause)
            return self.answer(503 if is_down else 200)
        self.answer(200 if self.path in said else 404, **said.get(self.path, {}))

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.headers["Authorization"] != "Bearer admin":
            return self.answer(401, error="Unauthorized")
        route = self.path[1:]
        server.orders.append(route)
        if refusal := server.refusals.get(route, lambda: None)():
            return self.answer(refusal[0], success=False, message=refusal[1])
        if route in ("pause_generation", "continue_generation"):
            server.pause = body.get("mode")
        elif route == "update_weight_version":
            server.version = body["new_version"]
        elif route == "update_weights_from_disk":
            assert "flush_cache" in server.orders and server.version == "none"
            server.path, server.version = body["model_path"], body["weight_version"]
            if any(Path(server.path).glob("*.safetensors")):
                server.digest = pulsepack.digest(server.path)
        self.answer(200, success=True)


class MockSglang(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Routes)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings, self.storage, self.starts, self.orders = {}, None, 0, []
        self.is_starting = False
        self.refusals = {}
        """For a route, a function that gives a status and a message, or None to let the request pass."""
        self.restart()

    def restart(self):
        self.version, self.pause, self.digest, self.path = "default", None, None, "start"
        self.starts += 1

    def refuse(self, route, *messages, status=400):
        """Once for each message. None lets a request pass."""
        left = iter(messages)
        self.refusals[route] = lambda: (message := next(left, None)) and (status, message)


@contextlib.contextmanager
def mock_sglang():
    with MockSglang() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def publish(store, value, step=None, **arguments):
    with pulsepack.Publisher(store, **arguments) as publisher:
        return publisher.publish({"w": np.full(9, value, np.float32)}, step, rewind=True)


def publish_folder(store, folder):
    programs = os.environ.get("PULSEPACK_BIN", Path(__file__).resolve().parents[3] / "build" / "bin")
    subprocess.run([f"{programs}/pulsepack", "publish", store, folder, "-q"], check=True)
