"""A mock of SGLang's routes, written from the source of SGLang 1.0.1."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pulsepack


class Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, **body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer(200 if self.path == "/model_info" else 404, weight_version=self.server.version)

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.headers["Authorization"] != "Bearer admin":
            return self.answer(401, error="Unauthorized")
        if self.path != "/update_weights_from_disk":
            server.pause = {"/pause_generation": body.get("mode"), "/continue_generation": None}[self.path]
        elif server.refusal or server.pause != "retract" or not body["flush_cache"]:
            return self.answer(400, success=False, message=server.refusal)
        else:
            server.digest, server.version = pulsepack.digest(body["model_path"]), body["weight_version"]
        self.answer(200, success=True)


@contextlib.contextmanager
def mock_sglang():
    with ThreadingHTTPServer(("127.0.0.1", 0), Routes) as server:
        server.version, server.pause, server.digest, server.refusal = "default", None, None, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
