"""Follows the store, and samples groups of completions from each step."""

import contextlib
import json
import random
import time
from typing import Any

import pulsepack
import torch
from agreement import draw_problem, fingerprint, parse_arguments, reward
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = 2
GROUP_SIZE = 6
NEW_TOKENS = 3


def move_to(step: int, follower: pulsepack.Follower, model: Any) -> None:
    while follower.held is None or follower.held.step < step:
        with contextlib.suppress(pulsepack.NotFoundError):  # the trainer has not made the store yet
            if update := follower.prepare(model.state_dict()):
                update.commit()
                continue
        time.sleep(0.2)


def sample_group(model: Any, tokenizer: Any, problems: random.Random) -> dict[str, Any]:
    text, answer = draw_problem(problems)
    prompt = tokenizer(text).input_ids
    # The prompt is the same for the whole group, so it is run once.
    output = model(torch.tensor([prompt]), logits_to_keep=1)
    output.cache.batch_repeat_interleave(GROUP_SIZE)
    tokens = [torch.multinomial(output.logits[:, -1].float().softmax(-1).expand(GROUP_SIZE, -1), 1)]
    while len(tokens) < NEW_TOKENS:
        output = model(tokens[-1], cache=output.cache)
        tokens.append(torch.multinomial(output.logits[:, -1].float().softmax(-1), 1))
    completions = torch.cat(tokens, dim=1).tolist()
    rewards = [reward(tokenizer.decode(completion), answer) for completion in completions]
    return {"prompt": prompt, "completions": completions, "rewards": rewards}


def main() -> None:
    arguments = parse_arguments(__doc__)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    problems = random.Random(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    follower = pulsepack.Follower(arguments.store)
    arguments.rollouts.mkdir(parents=True, exist_ok=True)
    for step in range(arguments.steps + 1):
        move_to(step, follower, model)
        groups = [sample_group(model, tokenizer, problems) for _ in range(PROMPTS)]
        draft = arguments.rollouts / "draft"
        draft.write_text(json.dumps({"groups": groups, "fingerprint": fingerprint(model)}))
        draft.rename(arguments.rollouts / f"{step}.json")


if __name__ == "__main__":
    main()
