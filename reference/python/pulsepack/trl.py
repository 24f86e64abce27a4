"""Lets pulsepack carry a TRL trainer's weights to its vLLM server, in place of NCCL."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback
from trl.generation.vllm_client import VLLMClient

from ._settings import DEFAULT_OPTIONS, StrPath
from ._steps import Published
from .engines import EngineSync
from .errors import Error, UsageError
from .transformers import PublishCallback

__all__ = ["with_pulsepack"]


class _ServeLastStep(TrainerCallback):
    """TRL syncs before it generates, and generates nothing after its last step."""

    def __init__(self, publishing: PublishCallback, serve: Callable[[Published], None]) -> None:
        self._publishing, self._serve = publishing, serve

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if self._publishing.last is not None:
            self._serve(self._publishing.last)


def with_pulsepack(
    trainer_class: type,
    store: StrPath,
    *,
    drives_server: bool = True,
    sync: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> type:
    """A subclass of GRPOTrainer, RLOOTrainer or the like, for `use_vllm=True` and `vllm_mode="server"`.

    Before it generates, it publishes the step and waits until the server has that. So it does when
    training ends.

    drives_server: False if pulsepack-sync does that.
    sync: arguments for EngineSync, such as `trust`, or `url` for the servers behind the trainer's load
        balancer. The other arguments are those of PublishCallback.
    """

    def __init__(trainer: Any, *given: Any, **named: Any) -> None:
        # TRL's constructor creates the client and opens its NCCL group, with no setting or hook in between.
        # So the method is replaced meanwhile, and pyproject.toml pins TRL's version.
        open_group, VLLMClient.init_communicator = VLLMClient.init_communicator, lambda *_, **__: None
        try:
            trainer_class.__init__(trainer, *given, **named)  # type: ignore[misc]
        finally:
            VLLMClient.init_communicator = open_group
        generation = getattr(trainer, "vllm_generation", None)
        if generation is None or generation.mode != "server":
            raise UsageError(
                "set use_vllm=True and vllm_mode='server', or use PublishCallback to publish only"
            )
        callback = PublishCallback(store, **arguments)
        trainer.add_callback(callback)
        engine = None
        if trainer.accelerator.is_main_process:
            settings = {
                "engine": "vllm",
                "url": () if "servers_file" in (sync or {}) else generation.vllm_client.base_url,
                "options": arguments.get("options", DEFAULT_OPTIONS),
                **(sync or {}),
            }
            places = [*settings["options"].origin, arguments.get("origin")]
            settings["options"] = dataclasses.replace(settings["options"], origin=places)
            engine = EngineSync(store, **settings)

        def serve(published: Published) -> None:
            failures: list[Error | None] = [None]
            try:
                if engine is not None and drives_server:
                    engine.update(published.step)
                elif engine is not None:
                    engine.wait_until_served(published.manifest, trainer.args.vllm_server_timeout)
            except Error as error:
                failures = [error]
            if (failure := broadcast_object_list(failures)[0]) is not None:
                raise failure

        def sync_weights() -> None:
            serve(callback.publish(trainer.model, trainer.state.global_step, trainer.processing_class))

        generation.sync_weights = sync_weights
        trainer.add_callback(_ServeLastStep(callback, serve))

    return type(trainer_class.__name__, (trainer_class,), {"__init__": __init__})
