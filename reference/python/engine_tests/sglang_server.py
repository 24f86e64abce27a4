"""A real SGLang server on loopback, which runs on the CPU."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pulsepack
from pulsepack.engines._server import Server

# It is long enough for the prefix cache to matter.
PROMPT = [7, 300, 41, 129, 88] * 8
ON_A_CPU = (
    "--device cpu --attention-backend torch_native --sampling-backend pytorch --grammar-backend none "
    "--disable-overlap-schedule --max-total-tokens 2048 --context-length 512 --skip-tokenizer-init"
)


class Sglang(Server):
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}", "user", 600, "admin")
        self.log = log

    @contextlib.contextmanager
    def running(self, model, *flags):
        command = [os.environ["PULSEPACK_SGLANG_PYTHON"], "-m", "sglang.launch_server", *ON_A_CPU.split()]
        command += ["--model-path", model, "--host", "127.0.0.1", "--port", str(self.port)]
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parent / "sglang_on_cpu"),
            "SGLANG_USE_CPU_ENGINE": "1",
            # Without these it looks for the machine's public address, and for the hub.
            "SGLANG_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
        }
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [*command, "--admin-api-key", "admin", *flags],
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        try:
            while not self.is_ready():
                assert process.poll() is None, self.log.read_text()[-6000:]
                time.sleep(0.5)
            yield self
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def is_ready(self):
        """False while it starts, and while it is paused."""
        with contextlib.suppress(pulsepack.Error):
            return self.has("ready")
        return False

    def label(self):
        return self.get("model_info")["weight_version"]

    def pauses(self):
        return self.log.read_text().count('POST /pause_generation HTTP/1.1" 200')

    def generate(self, tokens, **more):
        settings = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return self.post("generate", input_ids=PROMPT, sampling_params=settings, **more)["meta_info"]

    def answer(self):
        """The label on an answer, and the logprobs of the first 32 ids as the next token."""
        said = self.generate(1, return_logprob=True, token_ids_logprob=list(range(32)))
        return said["weight_version"], [logprob for logprob, *_ in said["output_token_ids_logprobs"][0]]
