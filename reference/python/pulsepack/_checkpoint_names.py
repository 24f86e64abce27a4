"""The names and shapes that `save_pretrained` gives a model's tensors, found by running its own code."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ._parts import Part, Window, connected_groups
from ._tensors import Tensors
from .errors import UsageError

try:
    from transformers.core_model_loading import revert_weight_conversion
except ImportError as error:
    raise UsageError(
        f"a model needs transformers 5, not {transformers.__version__}; install 'pulsepack[transformers]', "
        "or give the model's state_dict()"
    ) from error


class _Tracer(TorchFunctionMode):
    """Records which sources each result comes from. Skips contiguous(), so that views stay views."""

    def __init__(self, sources: Tensors) -> None:
        super().__init__()
        # Holding the tensors keeps their ids from being used again.
        self.origins = {id(tensor): (tensor, frozenset([name])) for name, tensor in sources.items()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.contiguous:
            return args[0]
        if func is torch.Tensor.view and not isinstance(args[-1], torch.dtype):
            func = torch.Tensor.reshape
        result = func(*args, **(kwargs or {}))
        inputs = [self.origins[id(it)][1] for it in tree_leaves((args, kwargs)) if id(it) in self.origins]
        for tensor in tree_leaves(args[0] if func is torch.Tensor.__setitem__ else result):
            if isinstance(tensor, torch.Tensor):
                self.origins[id(tensor)] = tensor, frozenset().union(*inputs)
        return result


def _blank(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def checkpoint_parts(model: Any, tensors: Tensors) -> dict[str, Part]:
    """How each checkpoint tensor comes from `tensors`, which have in-memory names. Reads only shapes."""
    blanks = {name: _blank(tensor) for name, tensor in tensors.items()}

    def convert(sources: Tensors) -> Any:
        return revert_weight_conversion(model, dict(sources))

    try:
        with _Tracer(blanks) as tracer:
            results = convert(blanks)
    except RuntimeError as error:
        raise UsageError(
            f"this {type(model).__name__} cannot be converted a tensor at a time ({error}); "
            "save it with save_pretrained(), and publish that folder"
        ) from error
    parts = {}
    for name, result in results.items():
        sources = tuple(sorted(tracer.origins[id(result)][1]))
        source = blanks[sources[0]]
        if result is source:
            parts[name] = Part(sources)
        elif result._base is source and result.dtype == source.dtype:
            parts[name] = Part(sources, result, Window(result.stride(), result.storage_offset()))
        else:
            parts[name] = Part(sources, result, None, convert, name)
    return _with_whole_groups(parts)


def _with_whole_groups(parts: dict[str, Part]) -> dict[str, Part]:
    """Gives each converter all sources of its group, since it may need one that a result does not use."""
    groups = connected_groups(part.sources for part in parts.values())
    return {
        name: Part(tuple(sorted(groups[part.sources[0]])), part.like, None, part.convert, name)
        if part.convert
        else part
        for name, part in parts.items()
    }


def matching(patterns: Any, names: Any) -> set[str]:
    return {name for name in names if any(re.search(pattern, name) for pattern in patterns or ())}


def blank_model(config: Mapping[str, Any]) -> Any | None:
    """A model without weights, if `config` names a class of transformers itself. No other code is run."""
    kind = getattr(transformers, next(iter(config.get("architectures") or ()), ""), None)
    if not isinstance(kind, type) or not issubclass(kind, transformers.PreTrainedModel):
        return None
    with torch.device("meta"):
        return kind(cast(Any, kind).config_class.from_dict(dict(config)))
