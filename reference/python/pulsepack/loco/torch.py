"""PULSELoCo for an ordinary PyTorch training loop."""

from typing import Any, Self

import torch

from .._publisher import Publisher
from .._settings import whole_number
from .._tensors import views_of
from ..errors import UsageError
from ._trainer import Synced, Trainer

__all__ = ["Synchronizer", "all_gather"]


class Synchronizer:
    """Keeps a model's trainable FP32 parameters in step with those of the other trainers.

    On return from the constructor and from each round, the parameters are theta. The optimizer's state,
    buffers and frozen parameters stay each trainer's own.

    every: H, the number of calls of step() in a round.
    publisher: gets the BF16 view at the start and after each round, with the round as its step.

    Other keywords, `rank` among them, are those of pulsepack.loco.Trainer.
    """

    def __init__(
        self, model: Any, store: Any, *, every: int = 8, publisher: Publisher | None = None, **settings: Any
    ) -> None:
        self._model = model
        self._every = whole_number("every", every, least=1)
        self._publisher = publisher
        self._steps = 0
        # Tied weights come once.
        self._parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        for name, value in self._parameters.items():
            if value.dtype != torch.float32:
                raise UsageError(f"parameter {name!r} is {value.dtype}; keep it in FP32, and use autocast")
        # The copies below would wait only for the current stream.
        views_of(self._parameters)
        plain = {"device": "cpu", "memory_format": torch.contiguous_format, "copy": True}
        theta = {name: value.detach().to(**plain) for name, value in self._parameters.items()}
        self.trainer = Trainer(store, theta, **settings)
        try:
            self._adopt_theta()
        except BaseException:
            self.close()
            raise

    def step(self) -> Synced | None:
        """Call it after each optimizer.step(). It ends the round if one is due."""
        self._steps += 1
        return self.sync() if self._steps >= self._every else None

    def sync(self) -> Synced:
        """Ends the round now."""
        synced = self.trainer.sync(self._parameters)
        self._steps = 0
        self._adopt_theta()
        return synced

    def bf16_view(self) -> dict[str, Any]:
        """The model's state dict, with theta for what is trained, and all parameters rounded to BF16."""
        theta = {id(value): self.trainer.theta[name] for name, value in self._parameters.items()}
        rounded = {
            id(value): theta.get(id(value), value).detach().to(torch.bfloat16)
            for value in self._model.parameters()
            if value.dtype == torch.float32
        }
        return {
            name: rounded.get(id(value), value)
            for name, value in self._model.state_dict(keep_vars=True).items()
        }

    def _adopt_theta(self) -> None:
        with torch.no_grad():
            for name, value in self._parameters.items():
                value.copy_(self.trainer.theta[name])
        if self._publisher is not None:
            self._publisher.publish(
                self.bf16_view(), self.trainer.round, metadata={"theta": self.trainer.digest}
            )

    def close(self) -> None:
        """Closes the trainer. The publisher stays open."""
        self.trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def all_gather(payload: bytes, group: Any = None) -> list[memoryview]:
    """The payloads of all ranks of a process group, for outer_step(). It waits for every rank."""
    distributed = torch.distributed
    device = "cpu" if "gloo" in distributed.get_backend(group) else torch.accelerator.current_accelerator()
    sizes = [
        torch.zeros(1, dtype=torch.int64, device=device) for _ in range(distributed.get_world_size(group))
    ]
    distributed.all_gather(sizes, torch.tensor([len(payload)], device=device), group)
    padded = bytearray(payload.ljust(max(1, *map(int, sizes)), b"\0"))
    own = torch.frombuffer(padded, dtype=torch.uint8).to(device)
    gathered = [torch.empty_like(own) for _ in sizes]
    distributed.all_gather(gathered, own, group)
    return [memoryview(data[: int(size)].cpu().numpy()) for data, size in zip(gathered, sizes, strict=True)]
