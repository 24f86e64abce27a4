"""A callback for the Trainer of `transformers`, on which TRL's trainers build. See docs/training.md."""

from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback

from ._publisher import Publisher
from ._settings import StrPath, whole_number
from ._steps import Published
from .distributed import ShardedPublisher
from .errors import UsageError

__all__ = ["PublishCallback"]


def _config_files(model: Any, is_cast: bool) -> dict[str, str]:
    if not hasattr(model, "save_pretrained"):
        return {}
    config = type(model.config).from_dict(model.config.to_dict())
    config.architectures = config.architectures or [type(model).__name__.removeprefix("FSDP")]
    config.dtype = "bfloat16" if is_cast else model.dtype
    return {"config.json": config.to_json_string()}


class PublishCallback(TrainerCallback):
    """Publishes the model when training begins, after every `every` optimizer steps, and when it ends.

    rewind: lets a run that resumes from an earlier checkpoint abandon the steps that came after it.
    The other arguments are those of Publisher, or with several ranks those of ShardedPublisher.
    """

    def __init__(self, store: StrPath, *, every: int = 1, rewind: bool = False, **arguments: Any) -> None:
        self._store = store
        self._every = whole_number("every", every, least=1)
        self._rewind = rewind
        self._arguments = arguments
        self._publisher: Publisher | ShardedPublisher | None = None
        self.last: Published | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        model = given["model"]
        _refuse_hidden_shards(model)
        arguments = dict(self._arguments)
        if arguments.get("base") is None and "files" not in arguments:
            arguments["files"] = _config_files(model, arguments.get("dtype") is not None)
        is_sharded = dist.is_initialized() and dist.get_world_size() > 1
        self._publisher = (ShardedPublisher if is_sharded else Publisher)(self._store, **arguments)
        self.last = None
        self._publish(model, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step % self._every == 0:
            self._publish(given["model"], state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._publisher is not None:
            with self._publisher:
                self._publish(given["model"], state.global_step)
            self._publisher = None

    def _publish(self, model: Any, step: int) -> None:
        if self._publisher is not None and (self.last is None or self.last.step != step):
            self.last = self._publisher.publish(model.state_dict(), step, rewind=self._rewind)


def _refuse_hidden_shards(model: Any) -> None:
    """These keep pieces of the weights in plain tensors, which would be taken for the whole."""
    for parameter in model.parameters():
        if hasattr(parameter, "ds_id") or getattr(parameter, "_fsdp_flattened", False):
            raise UsageError("DeepSpeed ZeRO-3 and FSDP1 are not supported; use FSDP2, DDP or one process")
