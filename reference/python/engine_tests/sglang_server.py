"""A real SGLang server on loopback, which runs on the CPU."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pulsepack
import pytest
import torch
import transformers
from pulsepack.engines._server import Server

# It is long enough for the prefix cache to matter.
PROMPT = [7, 300, 41, 129, 88] * 8
ON_A_CPU = (
    "--device cpu --attention-backend torch_native --sampling-backend pytorch --grammar-backend none "
    "--disable-overlap-schedule --max-total-tokens 2048 --context-length 512 --skip-tokenizer-init "
    "--sleep-on-idle"
)
KEYS = {"api_key": "user", "admin_key": "admin"}
OTHER_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}


def model_of(seed, **changes):
    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    settings = {"num_attention_heads": 2, "tie_word_embeddings": True, "initializer_range": 0.08}
    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **sizes | settings | changes)
    torch.manual_seed(seed)
    return transformers.LlamaForCausalLM(config).bfloat16().eval()


def publish(store, model, step, **arguments):
    with pulsepack.Publisher(store, **arguments) as publisher:
        return publisher.publish(model, step, rewind=True)


def assert_serves(server, model, label):
    assert server.is_ready()
    with torch.no_grad():
        expected = model(torch.tensor([PROMPT])).logits[0, -1].float().log_softmax(0)[:32]
    # Another seed moves these by about 1, and so does a cache of another model's prefix.
    assert server.answer() == (label, pytest.approx(expected.tolist(), abs=0.1))


class Sglang(Server):
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}", "user", 600, "admin")
        self.log = log

    @contextlib.contextmanager
    def running(self, model, *flags, has_plugin=True):
        command = [os.environ["PULSEPACK_SGLANG_PYTHON"], "-m", "sglang.launch_server", *ON_A_CPU.split()]
        command += ["--model-path", model, "--host", "127.0.0.1", "--port", str(self.port)]
        paths = [str(Path(__file__).parent / "sglang_on_cpu")]
        paths += [os.environ["PULSEPACK_SGLANG_PLUGIN"]] * has_plugin
        environment = os.environ | {
            "PYTHONPATH": ":".join(paths),
            "XDG_CACHE_HOME": str(self.log.parent / "cache"),
            # Several servers and their ranks share the machine's cores.
            "OMP_NUM_THREADS": "1",
            # With NCCL at hand, tensor parallelism would try it on a CPU.
            "SGLANG_NCCL_SO_PATH": os.devnull,
            "SGLANG_CPU_OMP_THREADS_BIND": "0|0",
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
        self.session = process.pid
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

    def state(self):
        """The logprobs, and a checksum of every rank's parameters."""
        # The second answer comes from the cache in any case, which rounds differently.
        self.answer()
        return self.answer()[1], self.post("weights_checker", action="checksum")["per_engine_checksum"]

    def reload(self, folder):
        """SGLang's own full reload. Returns the seconds that it paused for."""
        start = time.perf_counter()
        self.post("pause_generation", mode="retract")
        self.post("update_weights_from_disk", model_path=str(folder))
        self.post("continue_generation")
        return time.perf_counter() - start
