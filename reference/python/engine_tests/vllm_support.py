"""A real `vllm serve` on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request

from pulsepack.engines._server import Server

PROMPT = [504, 3575, 282, 4649, 314] * 8


class Vllm(Server):
    def __init__(self, log, port=None):
        with socket.create_server(("127.0.0.1", port or 0)) as listener:
            self.port = listener.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}", None, 600)
        self.log = log

    @contextlib.contextmanager
    def running(self, model, *flags, backend="pulsepack"):
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, *flags]
        command += [
            "--host",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--enforce-eager",
            "--max-model-len",
            "256",
        ]
        command += [
            "--kv-cache-memory-bytes",
            "100000000",
            "--weight-transfer-config",
            json.dumps({"backend": backend}),
        ]
        environment = os.environ | {
            "VLLM_SERVER_DEV_MODE": "1",
            "XDG_CACHE_HOME": str(self.log.parent / "cache"),
        }
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
        try:
            while not self._is_up():
                assert process.poll() is None, self.log.read_text()[-6000:]
                time.sleep(0.5)
            yield self
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _is_up(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/health"):
            return True
        return False

    def state(self):
        """The weights' checksums, and the logprobs of a prompt that is long enough for the prefix cache."""
        reply = self.post("v1/completions", prompt=PROMPT, max_tokens=3, temperature=0, logprobs=0)
        checksums = self.post("weight_checker", action="checksum")["checksums"]
        return checksums, reply["choices"][0]["logprobs"]["token_logprobs"]

    def reload(self, folder):
        """vLLM's own full reload. Returns the seconds that it paused for."""
        start = time.perf_counter()
        self.post("pause?mode=keep")
        self.post("collective_rpc", method="reload_weights", kwargs={"weights_path": str(folder)})
        self.post("resume")
        return time.perf_counter() - start
