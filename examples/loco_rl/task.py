"""A very small transformer that adds two-digit numbers, and GRPO with a right answer as the reward."""

import importlib
from typing import Any

torch = importlib.import_module("torch")
functional = torch.nn.functional

WIDTH, LAYERS, HEADS = 64, 2, 4
QUESTION, ANSWER = 4, 3  # digits
QUESTIONS, GROUP = 16, 8  # of one step, and the answers sampled for each
SHUFFLED = torch.randperm(10_000, generator=torch.Generator().manual_seed(0))
HELD_OUT = 1000


def new_model() -> Any:
    shapes = {"digits": (10, WIDTH), "places": (QUESTION + ANSWER - 1, WIDTH), "head": (10, WIDTH)}
    for layer in range(LAYERS):
        sizes = {"qkv": (3, 1), "mix": (1, 1), "up": (4, 1), "down": (1, 4)}
        shapes |= {
            f"{name}{layer}": (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in sizes.items()
        }
    return torch.nn.ParameterDict(
        {name: torch.randn(shape) * shape[1] ** -0.5 for name, shape in shapes.items()}
    )


def in_bf16(model: Any) -> dict[str, Any]:
    """The weights as a BF16 forward pass sees them. Gradients pass to the FP32 parameters."""
    return {name: w.detach().bfloat16().float() + (w - w.detach()) for name, w in model.items()}


def logits(weights: Any, digits: Any) -> Any:
    def project(x: Any, name: str) -> Any:
        return functional.layer_norm(x, (WIDTH,)) @ weights[name].T

    x = functional.embedding(digits, weights["digits"]) + weights["places"][: digits.shape[1]]
    for layer in range(LAYERS):
        q, k, v = project(x, f"qkv{layer}").unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2) @ weights[f"mix{layer}"].T
        x = x + functional.relu(project(x, f"up{layer}")) @ weights[f"down{layer}"].T
    return project(x[:, QUESTION - 1 :], "head")


def solved(numbers: Any) -> Any:
    """Question 1234 is 12 + 34. Its answer follows it, lowest digit first."""
    total = numbers // 100 + numbers % 100
    question = [numbers // 10**place % 10 for place in (3, 2, 1, 0)]
    return torch.stack(question + [total // 10**place % 10 for place in range(ANSWER)], 1)


def held_out() -> Any:
    return solved(SHUFFLED[:HELD_OUT])


def training_rows(count: int) -> Any:
    return solved(SHUFFLED[torch.randint(HELD_OUT, len(SHUFFLED), (count,))])


def log_likelihood(weights: Any, rows: Any) -> Any:
    """Of each row's answer."""
    chances = logits(weights, rows[:, :-1]).log_softmax(-1)
    return chances.gather(2, rows[:, QUESTION:, None]).sum((1, 2))


def expected_reward(model: Any) -> float:
    """The chance that a sampled answer to a held-out question is right. It is exact, so it adds no noise."""
    with torch.no_grad():
        return float(log_likelihood(in_bf16(model), held_out()).exp().mean())


def pretrained(reward: float) -> Any:
    """Trains on worked examples only until the model has that reward, so that RL has something to do."""
    torch.manual_seed(0)
    model = new_model()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    while expected_reward(model) < reward:
        for _ in range(10):
            optimizer.zero_grad()
            (-log_likelihood(model, training_rows(64)).mean()).backward()
            optimizer.step()
    return model


def grpo_loss(model: Any) -> Any:
    """On policy, with one update for each batch, so the ratio is 1 and nothing is clipped."""
    weights = in_bf16(model)
    truth = training_rows(QUESTIONS).repeat_interleave(GROUP, 0)
    rows = truth[:, :QUESTION]
    with torch.no_grad():
        for _ in range(ANSWER):
            rows = torch.cat([rows, logits(weights, rows)[:, -1].softmax(-1).multinomial(1)], 1)
    rewards = (rows == truth).all(1).float().view(QUESTIONS, GROUP)
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    return -(advantages.flatten() * log_likelihood(weights, rows)).mean()
