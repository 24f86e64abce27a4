"""Trains a pretrained model in four ways, and measures the checkpoints in pulsepack, zstd and restic.

It needs PyTorch, transformers, PEFT, zstd and restic. The text that it trains on is this project's own.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import pulsepack
import torch
import torch.distributed.checkpoint as dcp
import transformers

ROOT = Path(__file__).resolve().parents[2]
STEPS, SAVE_EVERY, LAYERS, TOKENS = 12, 2, 2, 32
RUNS = ["Trainer, FP32", "Trainer, BF16", "LoRA", "DCP, FP32"]


def train(run: str, snapshot: str, output: Path) -> None:
    dtype = torch.bfloat16 if "BF16" in run else torch.float32
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        snapshot, dtype=dtype, num_hidden_layers=LAYERS
    )
    if run == "LoRA":
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    else:
        # In so few layers, the embedding would be most of the model.
        model.resize_token_embeddings(4096)
    text = "".join(path.read_text() for path in sorted(ROOT.glob("spec/*.md")))
    tokens = [it for it in transformers.AutoTokenizer.from_pretrained(snapshot)(text).input_ids if it < 4096]
    rows = [
        {"input_ids": row, "labels": row} for row in torch.tensor(tokens[: STEPS * TOKENS]).view(STEPS, -1)
    ]

    def save_dcp(_: Any, state: Any, *rest: Any, optimizer: Any, **others: Any) -> None:
        if run.startswith("DCP") and state.global_step % SAVE_EVERY == 0:
            contents = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            dcp.save(contents, checkpoint_id=output / f"step-{state.global_step}", no_dist=True)

    saver = transformers.TrainerCallback()
    saver.on_step_end = save_dcp
    arguments = transformers.TrainingArguments(
        output,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        learning_rate=2e-4 if run == "LoRA" else 1e-5,
        save_strategy="no" if run.startswith("DCP") else "steps",
        save_steps=SAVE_EVERY,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[saver]).train()


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(run: str, folder: Path) -> str:
    output, store = folder / "output", folder / "store"
    raw = size_of(output)
    files = [path for path in output.rglob("*") if path.is_file()]
    zstd = len(subprocess.run(["zstd", "-3", "--stdout", *files], check=True, capture_output=True).stdout)
    environment = os.environ | {"RESTIC_REPOSITORY": str(folder / "restic"), "RESTIC_PASSWORD": "benchmark"}
    for command in (["init"], ["backup", str(output)]):
        subprocess.run(
            ["restic", "--quiet", "--no-cache", *command], env=environment, check=True, capture_output=True
        )
    pulsepack.archive(store, output)
    sizes = [zstd, size_of(folder / "restic"), size_of(store)]
    weights = pulsepack.usage(store).get("weights")
    pulsepack.prune(store, pulsepack.Retention(files=[pulsepack.FileRetention("optimizer.pt", 1)]))
    shares = [f"{size / raw:.0%}" for size in sizes]
    shares += (
        [f"{weights.stored_size / weights.raw_size:.0%}", f"{size_of(store) / raw:.0%}"]
        if weights
        else ["", ""]
    )
    return f"| {run} | {raw / 1e6:.0f} MB | {' | '.join(shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", help="a folder with SmolLM2-135M-Instruct")
    snapshot = parser.parse_args().snapshot
    rows = [
        "| Run | Raw | zstd | restic | pulsepack | its weights alone | with one `optimizer.pt` |",
        "|---" + "|--:" * 6 + "|",
    ]
    for run in RUNS:
        folder = Path(tempfile.mkdtemp())
        try:
            train(run, snapshot, folder / "output")
            rows.append(measure(run, folder))
        finally:
            shutil.rmtree(folder)
    print("\n".join(rows))


if __name__ == "__main__":
    main()
