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
from pathlib import Path

import pulsepack
import torch
import transformers
from pulsepack.engines._server import Server

PROMPT = [504, 357, 282, 464, 314] * 32
GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens_as_token_ids": True}
TINY = ["--skip-tokenizer-init", "--worker-extension-cls", "vllm_faults.Faults"]
"""The flags for a tiny model."""


def tiny_model(kind="llama", **settings):
    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64, "initializer_range": 0.08}
    config = transformers.AutoConfig.for_model(kind, **sizes | {"tie_word_embeddings": True} | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").eval()


def train(model):
    """Changes few weights, and by enough that the answers tell the steps apart."""
    for tensor in model.parameters():
        tensor.data.view(-1)[torch.randperm(tensor.numel())[: tensor.numel() // 50]] *= -1
    return model


def publish(store, weights):
    with pulsepack.Publisher(store) as publisher:
        return publisher.publish(weights)


def written_bytes(session):
    """What the processes of a session, and their ended children, have sent on its way to a disk."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            if os.getsid(int(process.name)) == session:
                total += int((process / "io").read_text().split("\nwrite_bytes:")[1].split()[0])
    return total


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
        command += ["--kv-cache-memory-bytes", "100000000"]
        # Some models would call a compiled kernel for it, which the set-up without a GPU lacks.
        command += ["--compilation-config", json.dumps({"custom_ops": ["all", "-rotary_embedding"]})]
        if backend:
            command += ["--weight-transfer-config", json.dumps({"backend": backend})]
        environment = os.environ | {
            "VLLM_SERVER_DEV_MODE": "1",
            "XDG_CACHE_HOME": str(self.log.parent / "cache"),
        }
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
        self.session = process.pid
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
        # The second answer comes from the cache in any case, which rounds differently.
        for _ in range(2):
            reply = self.post("v1/completions", prompt=PROMPT, max_tokens=3, logprobs=0, **GREEDY)
        checksums = self.post("weight_checker", action="checksum")["checksums"]
        return checksums, reply["choices"][0]["logprobs"]["token_logprobs"]

    def label(self):
        return self.get("weight_info")["weight_version"]

    def is_paused(self):
        return self.get("is_paused")["is_paused"]

    def call(self, method, *arguments):
        self.post("collective_rpc", method=method, args=list(map(str, arguments)))

    def answers_as(self, model):
        """Whether its logprobs are those that transformers computes, within the noise of BF16."""
        assert not self.is_paused()
        reply = self.post("v1/completions", prompt=PROMPT, max_tokens=4, logprobs=10, **GREEDY)["choices"][0][
            "logprobs"
        ]
        tokens = PROMPT + [int(token.split(":")[1]) for token in reply["tokens"]]
        with torch.no_grad():
            expected = model(torch.tensor([tokens])).logits[0, len(PROMPT) - 1 : -1].float().log_softmax(-1)
        errors = [
            abs(row[int(token.split(":")[1])] - logprob)
            for row, top in zip(expected, reply["top_logprobs"], strict=True)
            for token, logprob in top.items()
        ]
        return sum(errors) / len(errors) < 0.05

    def reload(self, folder):
        """vLLM's own full reload. Returns the seconds that it paused for."""
        start = time.perf_counter()
        self.post("pause?mode=keep")
        self.post("collective_rpc", method="reload_weights", kwargs={"weights_path": str(folder)})
        self.post("resume")
        return time.perf_counter() - start
