"""The publisher's check that an adapter alone holds all that training has changed."""

import zlib
from collections.abc import Iterator
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from ._adapters import adapted_layers
from ._model_fit import is_rescaled
from ._stored_names import WRAPPERS
from ._tensors import Tensors
from .errors import UsageError

_WAY_OUT = "add its module to modules_to_save, or publish the merged model, without adapter=True"


def _ids_in(module: Any) -> set[int]:
    return {*map(id, module.parameters()), *map(id, module.buffers())}


def _stored_buffers(base: Any) -> Iterator[tuple[str, Any, Any]]:
    """The floating-point buffers that a checkpoint has, each with its name and its module."""
    for path, module in base.named_modules():
        for name, buffer in module.named_buffers(recurse=False):
            is_plain = type(buffer) is torch.Tensor and buffer.is_floating_point() and not buffer.is_meta
            if is_plain and name not in module._non_persistent_buffers_set:
                yield WRAPPERS.sub("", f"{path}.{name}".lstrip(".")), module, buffer


def _keeps_statistics(module: Any, base: Any) -> bool:
    """Whether training moves them. A layer that alone is in eval mode has been frozen on purpose."""
    is_frozen = getattr(module, "momentum", None) == 0 or (base.training and not module.training)
    return getattr(module, "track_running_stats", False) and not is_frozen


def check_adapter_is_all(model: Any, adapter: Tensors, seen: dict[str, tuple[object, int]]) -> None:
    """`seen` gains the dtype and the checksum of each buffer of the base model."""
    saved = {id(tensor) for tensor in adapter.values()}
    base = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    for prefix, layer in adapted_layers(base):
        tuned = [it for it in layer.modules() if isinstance(it, BaseTunerLayer)]
        if any(map(is_rescaled, tuned)):
            raise UsageError(
                f"the adapter of {prefix[:-1]!r} has another scale than its config, and an adapter's step "
                "cannot hold that; undo set_scale(), or publish the merged model, without adapter=True"
            )
        # PEFT saves some of an adapter's own tensors in another form, so only the base's are looked for.
        saved |= _ids_in(layer).difference(*(_ids_in(it.get_base_layer()) for it in tuned))
    for name, parameter in base.named_parameters():
        if parameter.requires_grad and id(parameter) not in saved:
            raise UsageError(
                f"tensor {name!r} is trained, and is no part of the adapter; freeze it, {_WAY_OUT}"
            )
    for name, module, buffer in _stored_buffers(base):
        if id(buffer) in saved:
            continue
        # Nothing says whether these have moved before the first step.
        if name not in seen and _keeps_statistics(module, base):
            raise UsageError(
                f"training moves the statistics in {name!r}, which are no part of the adapter; set the "
                f"layer's momentum to 0 before you train, {_WAY_OUT}"
            )
        checksum = zlib.crc32(buffer.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        dtype, last = seen.get(name, (None, 0))
        if dtype == buffer.dtype and last != checksum:
            raise UsageError(
                f"buffer {name!r} has changed since the last step, and is no part of the adapter; {_WAY_OUT}"
            )
        seen[name] = buffer.dtype, checksum
