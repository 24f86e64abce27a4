"""Trains with GRPO on the rollout worker's samples, publishes each step, and prints a JSON line about it."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pulsepack
import torch
from agreement import fingerprint, parse_arguments
from transformers import AutoModelForCausalLM

LEARNING_RATE = 1e-6
PATIENCE_SECONDS = 600


def wait_for_rollouts(path: Path) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            sys.exit(f"{path} did not appear; is rollout.py running?")
        time.sleep(0.1)
    return json.loads(path.read_text())


def grpo_loss(model: Any, group: dict[str, Any]) -> Any:
    """With one update for each batch the policy ratio is 1, so nothing is clipped. There is no KL term."""
    rewards = torch.tensor(group["rewards"])
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
    completions = torch.tensor(group["completions"])
    inputs = torch.cat([torch.tensor(group["prompt"]).expand(len(completions), -1), completions[:, :-1]], 1)
    logits = model(inputs, logits_to_keep=completions.shape[1], use_cache=False).logits
    log_probabilities = logits.log_softmax(-1).gather(-1, completions[..., None])[..., 0]
    return -(advantages[:, None] * log_probabilities).mean()


def cast_into(served: Any, master: Any) -> int:
    """Returns how many BF16 weights changed."""
    changed = 0
    for old, source in zip(served.parameters(), master.parameters(), strict=True):
        new = source.detach().to(torch.bfloat16)
        changed += int(torch.count_nonzero(old.data.view(torch.int16) != new.view(torch.int16)))
        old.data.copy_(new)
    return changed


def main() -> None:
    arguments = parse_arguments(__doc__)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    # Only for the comparison and the count of changes: publishing does not need it.
    served = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0, fused=True)
    with pulsepack.Publisher(arguments.store, base=arguments.model, dtype="bfloat16") as publisher:
        for step in range(arguments.steps + 1):
            published = publisher.publish(model.state_dict(), step=step)
            changed = cast_into(served, model)
            expected = fingerprint(served)
            rollouts = wait_for_rollouts(arguments.rollouts / f"{step}.json")
            if rollouts["fingerprint"] != expected:
                sys.exit(f"at step {step} the worker has {rollouts['fingerprint']}, not {expected}")
            groups = rollouts["groups"]
            report = {
                "step": step,
                "reward": torch.tensor([group["rewards"] for group in groups]).mean().item(),
                "groups_with_signal": sum(len(set(group["rewards"])) > 1 for group in groups),
                "unchanged": 1 - changed / served.num_parameters(),
                "bytes": published.delta_size or published.anchor_size,
                "checkpoint_bytes": published.size,
            }
            print(json.dumps(report), flush=True)
            if step < arguments.steps:
                optimizer.zero_grad()
                for group in groups:
                    (grpo_loss(model, group) / len(groups)).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()


if __name__ == "__main__":
    main()
