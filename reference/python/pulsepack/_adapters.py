"""PEFT models: merged a layer at a time by PEFT's own code, on copies, or as the adapter alone."""

import contextlib
import copy
import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch.utils._pytree import tree_leaves

from ._parts import Part
from ._tensors import Tensors
from .errors import UsageError


def adapted_layers(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost layers that have an adapter, each with the prefix of its tensors' names."""
    for name, child in module._modules.items():
        if isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
            yield f"{prefix}{name}.", child
        elif child is not None:
            yield from adapted_layers(child, f"{prefix}{name}.")


def _own_tensors(layer: Any) -> dict[str, Any]:
    return dict([*layer.named_parameters(), *layer.named_buffers()])


def _unmergeable(what: str, why: object) -> UsageError:
    return UsageError(f"PEFT cannot merge {what} ({why}); give adapter=True")


def _merge_from_inside(layer: Any) -> None:
    """In a mixed model, each method's layer wraps that of the method before."""
    if isinstance(inner := layer.base_layer, BaseTunerLayer):
        _merge_from_inside(inner)
        layer.base_layer = inner.get_base_layer()
    if not layer.merged:
        layer.merge()


def _unloaded(prefix: str, layer: Any, replacements: dict[int, Any], merge: bool) -> Tensors:
    """The layer's tensors without its adapter. Works on a copy that uses `replacements`, by tensor id."""
    # With ensure_weight_tying, a layer keeps views among its old arguments, and torch cannot copy those.
    unused = {id(it): it for it in tree_leaves(vars(layer).get("kwargs")) if isinstance(it, torch.Tensor)}
    try:
        layer = copy.deepcopy(layer, unused | replacements)
        if hasattr(layer, "unload_and_optionally_merge_module"):
            plain = layer.unload_and_optionally_merge_module(
                merge=merge, safe_merge=False, adapter_names=None
            )
        else:
            if merge:
                _merge_from_inside(layer)
            plain = layer.get_base_layer()
        return dict(plain.state_dict(keep_vars=True))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        # Each method has its own way to say no.
        raise _unmergeable(f"the adapter of {prefix[:-1]!r}", repr(error)) from error


def _merged(prefix: str, layer: Any, names: dict[int, str], likes: Tensors, sources: Tensors) -> Tensors:
    replacements = {}
    for tensor in _own_tensors(layer).values():
        clone = sources[names[id(tensor)]].detach().clone()
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        replacements[id(tensor)] = torch.nn.Parameter(clone, requires_grad=False) if is_parameter else clone
    merged = _unloaded(prefix, layer, replacements, merge=True)
    shapes = [{(name, it.shape) for name, it in tensors.items()} for tensors in (merged, likes)]
    if differing := shapes[0] ^ shapes[1]:
        raise _unmergeable(f"into {prefix + min(differing)[0]!r}", "the plain layer has no such tensor")
    return {name: tensor.to(likes[name].dtype) for name, tensor in merged.items()}


def _merged_parts(prefix: str, layer: Any, sources: dict[str, Any], known: dict[int, str]) -> dict[str, Part]:
    """The tensors of the plain layer. `known` has the name in `sources` for each tensor's id."""
    own = _own_tensors(layer)
    names = {id(tensor): known.setdefault(id(tensor), prefix + name) for name, tensor in own.items()}
    sources.update({names[id(tensor)]: tensor for tensor in own.values()})
    same = {id(tensor): tensor for tensor in own.values()}
    if not any(isinstance(inner, BaseTunerLayer) for inner in layer.modules()):
        # A module that is trained whole has nothing to merge.
        whole = _unloaded(prefix, layer, same, merge=True)
        return {prefix + name: Part((names[id(it)],)) for name, it in whole.items()}
    likes = {
        name: torch.empty(it.shape, dtype=it.dtype, device="meta")
        for name, it in _unloaded(prefix, layer, same, merge=False).items()
    }
    convert = functools.partial(_merged, prefix, layer, names, likes)
    return {prefix + name: Part(tuple(names.values()), it, None, convert, name) for name, it in likes.items()}


def with_layers_merged(
    parts: dict[str, Part], layers: dict[str, Any], sources: dict[str, Any]
) -> dict[str, Part]:
    """Replaces the parts under each prefix of `layers`, and adds what the new ones need to `sources`."""
    # A MoE model may have tens of thousands of adapted layers, so avoid a scan of all tensors for each.
    merged = {
        name: part
        for name, part in parts.items()
        if layers.keys().isdisjoint(itertools.accumulate(f"{word}." for word in name.split(".")[:-1]))
    }
    known = {id(tensor): name for name, tensor in sources.items()}
    for prefix, layer in layers.items():
        merged |= _merged_parts(prefix, layer, sources, known)
    return merged


def _refuse_xlora(config: Any) -> None:
    """It weighs several adapters by the input, which PEFT's merge does not heed."""
    if config.peft_type == peft.PeftType.XLORA:
        raise UsageError(
            "X-LoRA is neither one adapter nor can it be merged; save it with save_pretrained(), "
            "and publish that folder with pulsepack.archive()"
        )


def _check_can_merge(model: Any) -> None:
    config = model.active_peft_config
    _refuse_xlora(config)
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise UsageError(f"an adapter of the kind {config.peft_type} cannot be merged; give adapter=True")
    try:
        # Its warning is about tied weights, which are untied here.
        with warnings.catch_warnings(action="ignore"):
            model.base_model._check_merge_allowed()
    except Exception as error:
        raise _unmergeable(f"an adapter of the kind {config.peft_type}", error) from error


def model_to_merge(model: Any) -> Any:
    """The model inside one or several PeftModels, whose layers have the adapters."""
    while isinstance(model, peft.PeftModel | peft.PeftMixedModel):
        if isinstance(model, peft.PeftModel):
            _check_can_merge(model)
        model = model.base_model.model
    if getattr(model, "hf_quantizer", None) is not None and (layer := next(adapted_layers(model), None)):
        raise UsageError(f"merging would quantise {layer[0] + 'weight'!r} again; give adapter=True")
    return model


@contextlib.contextmanager
def _prompt_encoder_at_rest(model: Any) -> Iterator[None]:
    """PEFT runs the encoder to save a prompt. That must apply no dropout, and CPT's replaces its weight."""
    encoder = model._modules.get("prompt_encoder", torch.nn.Module())
    modes = [(it, it.training) for it in encoder.modules()]
    weights = [(it, it.data) for it in encoder.parameters() if type(it) is torch.nn.Parameter]
    try:
        encoder.eval()
        yield
    finally:
        for module, is_training in modes:
            module.training = is_training
        for parameter, data in weights:
            parameter.data = data


def adapter_of(model: Any, state: Tensors) -> tuple[Tensors, Any]:
    """The active adapter's tensors among `state`, by their names in a checkpoint, and its config."""
    is_wrapped = isinstance(model, peft.PeftModel)
    if isinstance(model, peft.PeftMixedModel) or (
        is_wrapped and isinstance(model.get_base_model(), peft.PeftModel)
    ):
        raise UsageError("PEFT cannot save mixed or nested adapters as one; publish the merged model")
    for config in model.peft_config.values():
        _refuse_xlora(config)
    name, *others = model.active_adapters if is_wrapped else model.active_adapters()
    if others:
        raise UsageError(f"the adapters {[name, *others]} are all active; a step holds one, or all merged")
    config = copy.deepcopy(model.peft_config[name])
    config.inference_mode = True
    try:
        with _prompt_encoder_at_rest(model):
            tensors = peft.get_peft_model_state_dict(model, dict(state), name)
    except (NotImplementedError, KeyError, ValueError) as error:
        raise UsageError(f"PEFT cannot save this adapter ({error!r}); publish the merged model") from error
    prefix = "" if is_wrapped else "base_model.model."
    return {prefix + key: tensor for key, tensor in tensors.items()}, config
