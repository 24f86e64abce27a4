"""What the trainer and the rollout worker agree on: the task, their arguments, and how to compare models."""

import argparse
import hashlib
import random
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("store", help="where the weights go: a new folder or an s3:// URL")
    parser.add_argument("rollouts", type=Path, help="a new folder, through which the samples come back")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    if not Path(arguments.model).is_dir():
        patterns = ["*.json", "*.txt", "model*.safetensors"]
        arguments.model = huggingface_hub.snapshot_download(arguments.model, allow_patterns=patterns)
    return arguments


def draw_problem(source: random.Random) -> tuple[str, int]:
    a, b = source.randint(1, 9), source.randint(1, 9)
    return f"What is {a} + {b}? It is", a + b


def reward(completion: str, answer: int) -> float:
    """1 for the right number, less the further off it is, and 0 for none."""
    number = re.search(r"[0-9]+", completion)
    return 1 / (1 + abs(int(number[0]) - answer)) if number else 0.0


def _sha256(tensors: list[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def fingerprint(model: Any) -> dict[str, str]:
    """Hashes the weights, and the logits for a fixed input, without any help from pulsepack."""
    with torch.no_grad():
        logits = model(torch.arange(100, 108)[None]).logits
        return {"weights": _sha256(list(model.parameters())), "logits": _sha256([logits])}
