"""Post-trains a small model with PULSELoCo and with dense DiLoCo, and compares rewards and bytes.

Example: tools/with-servers python examples/loco_rl/run.py --svg docs/pictures/loco.svg
"""

import argparse
import json
import multiprocessing
import os
import secrets
import statistics
from pathlib import Path
from typing import Any

import pulsepack
import task
from plot import METHODS, Run, figure
from pulsepack.loco.torch import Synchronizer
from task import torch

TRAINERS, LOCAL_STEPS = 4, 8


def train(
    start: Any, store: str, gate: str, seed: int, rank: int, options: argparse.Namespace
) -> dict[str, Any]:
    """One trainer: an ordinary loop, and a Synchronizer."""
    model = task.new_model()
    model.load_state_dict(start)
    torch.manual_seed(1 + seed * TRAINERS + rank)
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, (0.9, 0.99), weight_decay=0)
    rewards, rounds = [task.expected_reward(model)], []
    settings: dict[str, Any] = {
        "rank": rank,
        "trainers": TRAINERS,
        "gate": gate,
        "options": pulsepack.Options(threads=1),
    }
    with Synchronizer(model, store, every=LOCAL_STEPS, **settings) as synchronizer:
        while synchronizer.trainer.round < options.rounds:
            optimizer.zero_grad()
            task.grpo_loss(model).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if synced := synchronizer.step():
                rounds.append(synced)
                rewards += [task.expected_reward(model)] if rank == 0 else []
        return {"rewards": rewards, "rounds": rounds, "digest": synchronizer.trainer.digest}


def run(start: Any, gate: str, seed: int, options: argparse.Namespace) -> Run:
    path, mark, query = options.store.partition("?")
    store = f"{path}/{secrets.token_hex(4)}{mark}{query}"
    # Forking saves each trainer from importing PyTorch again.
    with multiprocessing.get_context("fork").Pool(TRAINERS) as pool:
        jobs = [(start, store, gate, seed, rank, options) for rank in range(TRAINERS)]
        trainers = pool.starmap(train, jobs, chunksize=1)
    rounds = list(zip(*(trainer["rounds"] for trainer in trainers), strict=True))
    if len({trainer["digest"] for trainer in trainers}) != 1 or not all(
        s.included for r in rounds for s in r
    ):
        raise SystemExit(f"the trainers of {gate}, seed {seed}, did not stay in step")
    sizes = [statistics.fmean(synced.size for synced in each) for each in rounds]
    entries = [statistics.fmean(synced.entries for synced in each) for each in rounds]
    return Run(gate, seed, trainers[0]["rewards"], sizes, entries)


def summary(runs: list[Run], parameters: int) -> str:
    lines = [
        f"{parameters} parameters, {4 * parameters} bytes as FP32; first reward {runs[0].rewards[0]:.3f}"
    ]
    for gate, (name, _) in METHODS.items():
        own = [each for each in runs if each.gate == gate]
        size = statistics.fmean(size for each in own for size in each.sizes)
        entries = statistics.fmean(count for each in own for count in each.entries)
        lines.append(
            f"{name}: final reward {', '.join(f'{each.rewards[-1]:.3f}' for each in own)}; "
            f"{entries / parameters:.2%} sent; {size:.0f} bytes a contribution, {size / entries:.2f} an entry"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    minio = os.environ.get("PULSEPACK_TEST_MINIO")
    store = f"s3://pulsepack-test/loco?endpoint={minio}" if minio else None
    parser.add_argument(
        "--store", default=store, required=not minio, help="default: the MinIO of with-servers"
    )
    parser.add_argument("--lr", type=float, default=2e-4, help="of the local Adam steps")
    parser.add_argument("--rounds", type=int, default=120)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--svg", type=Path, help="where to draw the curves")
    parser.add_argument("--json", type=Path, help="where to write every measurement")
    options = parser.parse_args()
    torch.set_num_threads(1)
    start = task.pretrained(reward=0.3).state_dict()
    runs = [run(start, gate, seed, options) for seed in range(options.seeds) for gate in METHODS]
    parameters = sum(tensor.numel() for tensor in start.values())
    print(summary(runs, parameters))
    if options.json:
        options.json.write_text(json.dumps([each._asdict() for each in runs]))
    if options.svg:
        options.svg.write_text(figure(runs, 4 * parameters))


if __name__ == "__main__":
    main()
