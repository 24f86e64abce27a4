"""A lab with a parent run and its forks. The weights are simulated."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import numpy as np
from cli_support import safetensors_bytes, server, tree

PARENT, FORK = "lab/sft", "lab/sweep/1"


def weights_of(checkpoint):
    data = (checkpoint / "model.safetensors").read_bytes()
    return np.frombuffer(data, "<u2", offset=8 + int.from_bytes(data[:8], "little")).reshape(3, -1).copy()


def save(checkpoint, weights, shards=None):
    """`shards` maps a file's name to the layers in it."""
    checkpoint.mkdir(parents=True)
    for name, layers in (shards or {"model.safetensors": range(len(weights))}).items():
        tensors = {f"layers.{i}.weight": ("BF16", weights[i]) for i in layers}
        (checkpoint / name).write_bytes(safetensors_bytes(tensors))
    (checkpoint / "config.json").write_text('{"torch_dtype": "bfloat16"}\n')
    return checkpoint


def train(start, folder, steps=(1, 2, 3), seed=1, share=0.01):
    """Goes on from a checkpoint of `write_run`."""
    random, weights, checkpoints = np.random.default_rng(seed), weights_of(start), []
    for step in steps:
        weights += random.random(weights.shape) < share
        checkpoints.append(save(folder / f"step-{step}", weights))
    return checkpoints


def make_fork(cli, run, *options, parent=PARENT, fork=FORK):
    """Publishes the run, and three steps that go on from its step 3. Returns those."""
    cli("publish", parent, *run)
    steps = train(run[2], cli.cwd / "tuned")
    cli("publish", fork, *steps, "--origin", parent, "--origin-step", 3, *options)
    return steps


def restored(cli, store, *options, **how):
    shutil.rmtree(cli.cwd / "back", ignore_errors=True)
    cli("restore", store, "back", *options, **how)
    return tree(cli.cwd / "back")


def pins(cli, store=PARENT):
    """The step of each pin, by name."""
    steps = cli.json("log", store)["steps"]
    return {tag: step["step"] for step in steps for tag in step["tags"] if tag.startswith("fork.")}


def minio_prefix(monkeypatch, new_bucket=False):
    endpoint, name = server("PULSEPACK_TEST_MINIO"), uuid.uuid4().hex
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    if new_bucket:
        user = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
        request = ["curl", "-sSf", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", user]
        subprocess.run([*request, f"{endpoint}/{name}"], check=True)
    return f"s3://{name if new_bucket else 'pulsepack-test'}/{name}"


def served_folder():
    """A new folder, and its URL on nginx."""
    name = uuid.uuid4().hex
    return Path(server("PULSEPACK_TEST_NGINX_ROOT")) / name, f"{server('PULSEPACK_TEST_NGINX_HTTP')}/{name}"
