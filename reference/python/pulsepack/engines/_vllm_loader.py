"""Writes a step into a vLLM model, whose own plan of a load says which tensors are plain copies."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from vllm.distributed.weight_transfer.base import ParamMeta
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload import direct

from .._tensors import torch_dtype
from ._loader import PLAIN_DTYPES, Loader, Place, Staged

logger = init_logger("vllm.pulsepack")


@contextlib.contextmanager
def _repacking_experts(model: Any, device: Any) -> Iterator[None]:
    """On a CPU, vLLM 0.35 reorders MoE weights for its kernel only at the start, and not after a reload."""
    waiting = {}
    for layer in model.modules() if device.type == "cpu" else ():
        method: Any = getattr(layer, "quant_method", None)
        if hasattr(method, "unquantized_backend") and hasattr(layer, "w13_weight") and method.moe_kernel:
            waiting[layer] = method.moe_kernel

    def repack(layer: Any) -> None:
        experts = waiting.pop(layer).fused_experts
        del experts.process_weights_after_loading
        experts.process_weights_after_loading(layer)

    # Whatever vLLM does repack, or gives a new kernel, must not be repacked again.
    for kernel in waiting.values():
        kernel.fused_experts.process_weights_after_loading = repack
    try:
        yield
        for layer, kernel in list(waiting.items()):
            if layer.quant_method.moe_kernel is kernel:
                repack(layer)
    finally:
        for kernel in waiting.values():
            del kernel.fused_experts.process_weights_after_loading


class VllmLoader(Loader):
    def __init__(self, model: Any, model_config: Any, device: Any) -> None:
        super().__init__(model, device, logger)
        self._model_config = model_config
        self._parameters: list[str] = []
        """Those that sparse writes go to."""

    def _load_and_survey(self, staged: Staged) -> None:
        self._parameters = []
        with self._reloading():
            self._load_whole(staged, set(staged.names))
        if direct.reloads_directly(self._model) and self._model_config.quantization is None:
            with self._reloading():
                self._survey(staged)
                self._load_whole(staged, staged.names.keys() - self._places.keys())
                self._samples = self._take_samples()

    @contextlib.contextmanager
    def _reloading(self) -> Iterator[None]:
        with torch.inference_mode():
            reload.start_reload(self._model)
            yield
            with _repacking_experts(self._model, self._device):
                reload.finish_reload(self._model, self._model_config, self._device)

    def _load_whole(self, staged: Staged, names: set[str]) -> None:
        """Loads `names`, and tells vLLM that the tensors with sparse updates are loaded too."""
        if names:
            self._model.load_weights(staged.whole(names))
        for parameter in self._parameters:
            direct.mark_loaded(self._model, parameter)

    def _survey(self, staged: Staged) -> None:
        """Finds the tensors that take sparse writes. The model must hold the step already."""
        update = staged.update
        dtypes = {name: update.dtypes[stored] for name, stored in staged.names.items()}
        metadata = [
            ParamMeta(name, torch_dtype(dtypes[name]), update.shapes[it]) for name, it in staged.names.items()
        ]
        try:
            plan = reload.plan_loads(self._model, metadata)
        except RuntimeError as error:
            logger.warning("Every step will be loaded in full: %s", error)
            return
        for name in staged.names:
            if dtypes[name] not in PLAIN_DTYPES or (pairs := plan.get_dest(name)) is None:
                continue
            places = [Place(tuple(slice(*ends) for ends in box), tensor) for box, tensor in pairs]
            if self._adopt(staged, name, places):
                writes = plan.entries[name].writes
                self._parameters += [".".join(filter(None, (it.module, it.tensor))) for it in writes]
