"""Writes a step into a vLLM model: sparsely where that is shown to be safe, and through its loaders
elsewhere.

A tensor takes sparse writes only if vLLM's plan says that loading it is a plain copy, and if its bytes were
seen to come through the processing after a load unchanged. Every other tensor is loaded whole at every step,
because vLLM runs that processing again on all of them.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from vllm.distributed.weight_transfer.base import ParamMeta
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload import direct

from .._access import unravelled
from .._follower import Patch, Update
from .._tensors import torch_dtype

logger = init_logger("vllm.pulsepack")

_SAMPLED_ELEMENTS = 256


class Place(NamedTuple):
    """Where a box of a checkpoint's tensor lies in this worker's model."""

    box: tuple[slice, ...]
    tensor: Any


class Write(NamedTuple):
    tensor: Any
    positions: tuple[Any, ...]
    values: Any


@dataclass
class Staged:
    update: Update
    names: dict[str, str]
    """The step's name for each one that the model's loaders take."""
    writes: list[Write] | None = None
    """None if everything is to be loaded whole."""
    dense: set[str] = field(default_factory=set)


def _writes_of(patch: Patch, places: list[Place]) -> Iterator[Write]:
    assert patch.indices is not None
    coordinates = unravelled(patch.indices.long(), patch.shape)
    for box, tensor in places:
        inside = torch.ones(len(patch.values), dtype=torch.bool)
        flat = torch.zeros(len(patch.values), dtype=torch.int64)
        for along, part in zip(coordinates, box, strict=True):
            inside &= (along >= part.start) & (along < part.stop)
            flat = flat * (part.stop - part.start) + along - part.start
        values = patch.values[inside].to(tensor.dtype)
        if tensor.is_contiguous():
            yield Write(tensor.view(-1), (flat[inside],), values)
        else:
            yield Write(tensor, unravelled(flat[inside], tensor.shape), values)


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


class Loader:
    def __init__(self, model: Any, model_config: Any, device: Any) -> None:
        self._model, self._model_config, self._device = model, model_config, device
        self.forget()

    def forget(self) -> None:
        """The next load is a full one."""
        self._places: dict[str, list[Place]] = {}
        self._parameters: list[str] = []
        self._surveyed: object = None
        self._samples: Any = None

    def stage(self, update: Update, names: dict[str, str]) -> Staged:
        """Touches no weights, and no device."""
        if not self._places or self._surveyed != (update.shapes, update.dtypes, names):
            return Staged(update, names)
        writes: list[Write] = []
        dense = set(names) - self._places.keys()
        # A tensor may go to two places, as the embeddings do in a server with a head of its own.
        plain: dict[str, list[str]] = {}
        for name in self._places:
            plain.setdefault(names[name], []).append(name)
        for patch in update.patches("torch"):
            for name in plain.get(patch.name, ()):
                if patch.indices is None:
                    dense.add(name)
                else:
                    writes += _writes_of(patch, self._places[name])
        return Staged(update, names, writes, dense)

    def load(self, staged: Staged, is_full: bool) -> bool:
        """Returns whether it loaded every tensor whole."""
        if staged.writes is not None and self._places and not is_full:
            with self._reloading():
                # Another route may have replaced the weights.
                if not (is_full := not torch.equal(self._take_samples(), self._samples)):
                    for tensor, positions, values in staged.writes:
                        tensor[tuple(it.to(tensor.device) for it in positions)] = values.to(tensor.device)
                self._load_whole(staged, set(staged.names) if is_full else staged.dense)
                self._samples = self._take_samples()
            return is_full
        self.forget()
        with self._reloading():
            self._load_whole(staged, set(staged.names))
        if direct.reloads_directly(self._model) and self._model_config.quantization is None:
            with self._reloading():
                self._survey(staged)
                self._load_whole(staged, staged.names.keys() - self._places.keys())
                self._samples = self._take_samples()
        logger.info("%d of %d tensors take sparse updates", len(self._places), len(staged.names))
        return True

    @contextlib.contextmanager
    def _reloading(self) -> Iterator[None]:
        with torch.inference_mode():
            reload.start_reload(self._model)
            yield
            with _repacking_experts(self._model, self._device):
                reload.finish_reload(self._model, self._model_config, self._device)

    def _take_samples(self) -> Any:
        tensors = [place.tensor for places in self._places.values() for place in places]
        samples = [tensor[(0,) * (tensor.ndim - 1)][:_SAMPLED_ELEMENTS].float() for tensor in tensors]
        return torch.cat([torch.zeros(1, device=self._device), *samples]).view(torch.int32)

    def _load_whole(self, staged: Staged, names: set[str]) -> None:
        """Loads `names`, and tells vLLM that the tensors with sparse updates are loaded too."""
        if names:
            self._model.load_weights(
                (name, staged.update.whole(staged.names[name], "torch")) for name in sorted(names)
            )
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
        for name, stored in staged.names.items():
            if dtypes[name] not in ("BF16", "F16", "F32") or (pairs := plan.get_dest(name)) is None:
                continue
            places = [Place(tuple(slice(*ends) for ends in box), tensor) for box, tensor in pairs]
            whole = update.whole(stored, "torch") if places else None
            if all(_is_kept(place, whole) for place in places):
                self._places[name] = places
                writes = plan.entries[name].writes
                self._parameters += [".".join(filter(None, (it.module, it.tensor))) for it in writes]
        self._surveyed = update.shapes, update.dtypes, staged.names


def _is_kept(place: Place, whole: Any) -> bool:
    """A tensor of equal elements would look the same after any reordering, so it shows nothing."""
    tensor = place.tensor
    if (
        not tensor.ndim
        or not tensor.numel()
        or tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32)
    ):
        return False
    expected = whole[place.box].reshape(tensor.shape).to(tensor.device, tensor.dtype)
    return bool(torch.equal(tensor, expected) and expected.min() != expected.max())
