"""A callback for the Trainer of `transformers`, on which TRL's trainers build."""

import inspect
import os
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from ._models import Weights, is_module, unwrapped
from ._publisher import Publisher
from ._settings import absolute_location, origin_location, whole_number
from ._steps import Published
from ._stores import Store
from .distributed import ShardedPublisher
from .errors import _log_notice

__all__ = ["PublishCallback"]


def _absolute(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return Path(given).absolute()
    return list(map(_absolute, given)) if isinstance(given, list | tuple | set | Iterator) else given


class _PublishLogger(TrainerCallback):
    """Adds the figures of the latest publish to the Trainer's next log entry."""

    def __init__(self) -> None:
        self.unlogged: Published | None = None

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if (published := self.unlogged) is None:
            return
        self.unlogged = None
        figures = {
            "pulsepack/step": published.step,
            "pulsepack/bytes": (published.delta_size or 0) + (published.anchor_size or 0),
            "pulsepack/seconds": published.costs.seconds,
        }
        if published.changed_share is not None:
            figures["pulsepack/changed_share"] = published.changed_share
        for entry in [logs, *state.log_history[-1:]]:
            entry.update(figures)

    def go_first(self) -> None:
        """Moves ahead of TensorBoard, W&B and the like, which see only what is logged before their turn.

        The Trainer runs those before users' callbacks, and passes a callback neither itself nor its list of
        callbacks. So the list is taken from the call stack, and pyproject.toml pins transformers' version.
        """
        frame = inspect.currentframe()
        while frame is not None and not isinstance(frame.f_locals.get("self"), CallbackHandler):
            frame = frame.f_back
        if frame is None:
            _log_notice(
                "the Trainer's callbacks were not found, so its log will lack pulsepack's figures", "left_out"
            )
        elif self not in (handler := frame.f_locals["self"]).callbacks:
            handler.callbacks = [self, *handler.callbacks]


class PublishCallback(TrainerCallback):
    """Publishes the model when training begins, after every `every` optimizer steps, and at the last step.

    rewind: lets a run that resumes from an earlier checkpoint abandon the steps that came after it.
    wait: False lets training go on once the weights are captured. A failure then stops it at the next
        publish.
    select: takes the Trainer's model, and returns what to publish, such as `lambda model: model.policy`.

    When the Trainer itself counts from the start again, for a smaller batch or the next trial of a search,
    the steps of the attempt before are abandoned.

    The other arguments are those of Publisher, or with several ranks those of ShardedPublisher. The tokenizer
    is by default the Trainer's tokenizer or processor.
    """

    def __init__(
        self,
        store: Store,
        *,
        every: int = 1,
        rewind: bool = False,
        wait: bool = True,
        select: Callable[[Any], Weights] | None = None,
        **arguments: Any,
    ) -> None:
        # The store and the files are opened at each train(), perhaps after a change of directory.
        self._store = absolute_location(store) if isinstance(store, str | os.PathLike) else store
        paths = arguments.keys() & {"key", "origin_key", "base", "files"}
        self._arguments = arguments | {name: _absolute(arguments[name]) for name in paths}
        if arguments.get("origin") is not None:
            self._arguments["origin"] = origin_location(arguments["origin"])
        self._every = whole_number("every", every, least=1)
        self._rewind = rewind
        self._waits = wait
        self._select = select
        self._is_attempt = False  # The Trainer may discard the training that began last.
        self._owns_head = False  # That training has added the store's head.
        self._restarts = False  # The next publish replaces its steps.
        self._publisher: Publisher | ShardedPublisher | None = None
        self._logger = _PublishLogger()
        self._captured_step: int | None = None
        self._upload: futures.Future[Published] | None = None
        self.last: Published | None = None
        """The latest step that the store has taken."""

    def publish(self, model: Any, step: int, processing_class: Any = None) -> Published:
        """Publishes `step` now, unless it was the last one, and waits until the store has it."""
        if self._publisher is None:
            self._open(processing_class)
        self._publish(model, step)
        self._collect(wait=True)
        assert self.last is not None
        return self.last

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._open(given.get("processing_class"))
        # Only this callback's own steps are abandoned unasked.
        self._restarts = self._owns_head = self._is_attempt and self._owns_head
        self._is_attempt = state.is_hyper_param_search or getattr(args, "auto_find_batch_size", False)
        self._logger.go_first()
        self._publish(given["model"], state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step % self._every == 0 or control.should_training_stop:
            self._publish(given["model"], state.global_step)
        self._collect(wait=False)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # By on_train_end(), the Trainer may have replaced the weights with its best model.
        if control.should_training_stop:
            self._publish(given["model"], state.global_step)

    on_evaluate = on_save = on_epoch_end

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._is_attempt = state.is_hyper_param_search
        if self._publisher is None:
            return
        try:
            with self._publisher:
                is_best_loaded = args.load_best_model_at_end and state.best_model_checkpoint is not None
                if not is_best_loaded or getattr(state, "best_global_step", None) == state.global_step:
                    self._publish(given["model"], state.global_step)
                elif self._captured_step != state.global_step:
                    _log_notice(
                        f"step {state.global_step} is not published: the best model has replaced it",
                        "left_out",
                    )
            self._collect(wait=True)
        finally:
            self._publisher = None

    def _open(self, processing_class: Any) -> None:
        if self._publisher is not None:
            self._publisher.close()
            self._collect(wait=False)
        is_sharded = dist.is_initialized() and dist.get_world_size() > 1
        arguments = {"tokenizer": processing_class, **self._arguments}
        self._publisher = (ShardedPublisher if is_sharded else Publisher)(self._store, **arguments)
        self.last = self._captured_step = self._upload = None

    def _publish(self, model: Any, step: int) -> None:
        if self._publisher is None or self._captured_step == step:
            return
        self._collect(wait=True)
        if self._select is not None:
            model = self._select(unwrapped(model) if is_module(model) else model)
        rewind = self._rewind or self._restarts
        if self._waits:
            self._take(self._publisher.publish(model, step, rewind=rewind))
        else:
            self._upload = self._publisher.publish(model, step, rewind=rewind, wait=False)
        self._captured_step, self._restarts = step, False

    def _take(self, published: Published) -> None:
        self.last = self._logger.unlogged = published
        self._owns_head |= not published.was_there

    def _collect(self, wait: bool) -> None:
        """Takes the upload's result. Raises its failure only if `wait`, so that all ranks stop together."""
        upload = self._upload
        if upload is not None and (wait or (upload.done() and upload.exception() is None)):
            self._upload = None
            self._take(upload.result())
