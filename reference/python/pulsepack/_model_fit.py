"""Whether a live model answers as a step does, once the step's tensors are written into it."""

import contextlib
import json
import math
import re
import sys
import warnings
from collections.abc import Mapping
from itertools import chain
from typing import Any

from . import _core
from ._built_fit import unbuilt_setting
from ._config_fit import Difference, as_json, built_in_class, config_differences, described, tokens_read_by
from ._model_files import CONFIG_FILE
from ._models import as_defined, inner_models, is_pretrained, unwrapped
from ._stored_names import ADAPTER_CONFIG_FILE, WRAPPERS
from .errors import BadCheckpointError, UsageError, WrongBaseError

_INERT_IN_ADAPTER = re.compile(
    r"""
    auto_mapping | base_model_name_or_path | revision | peft_version | task_type | inference_mode
    | runtime_config | megatron_.* | (.*_)?dropout | eva_config | prompt_tuning_init.* | tokenizer_.*
    # These choose the layers, in many spellings. The names of the tensors say which were chosen.
    | (target|exclude)_modules | modules_to_(save|tie) | target_modules_to_tie | layers_(to_transform|pattern)
    """,
    re.VERBOSE,
)

# Other starts, such as PiSSA, also change the base weights or the adapter's form.
_RANDOM_STARTS = None, True, False, "gaussian", "eva", "orthogonal", "nora", "lycoris", "zero"


def misfit(message: str) -> WrongBaseError:
    return WrongBaseError(message)._with(origin="tensors")


def json_file(step: _core.StepReader, path: str) -> dict[str, Any]:
    """Empty if the step has no such file."""
    if path not in step.files():
        return {}
    try:
        fields = json.loads(step.read_file(path))
    except (ValueError, RecursionError) as error:
        raise BadCheckpointError(
            f"the {path} of step {step.step()['step']} is not JSON, so no model can be checked against it; "
            "publish the step again"
        ) from error
    return fields if isinstance(fields, dict) else {}


def check_config(model: Any, config: Mapping[str, Any], step: int, is_partial: bool) -> None:
    """The config may be that of any one model in a wrapper."""
    if "model_type" not in config:
        return
    # The tensors show which layers a model has, and partial=True lets that differ.
    ignore = ("num_hidden_layers", "layer_types") if is_partial else ()
    found = [_differences(inner, config, ignore) for _, inner in inner_models(model)]
    if found and not is_pretrained(model) and built_in_class(config["model_type"]) is None:
        # It may be the wrapper's own config.
        found = [it for it in found if not it or it[0].field != "model_type"]
    if found and all(found):
        raise misfit(
            f"step {step} is another model than the given one: in its {CONFIG_FILE}, "
            f"{described(min(found, key=len))}; restore the step, and load the model from it"
        )
    for _, inner in inner_models(model):
        if unbuilt := unbuilt_setting(inner):
            raise misfit(
                f"the model would not answer as step {step}: {unbuilt}, as happens when a config is edited "
                "after the model is built; restore the step, and load the model from it"
            )


def _differences(model: Any, config: Mapping[str, Any], ignore: tuple[str, ...]) -> list[Difference]:
    kind: Any = type(model)
    read = tokens_read_by(kind)
    differences = config_differences(config, model.config, ignore=ignore, read=read)
    if differences and config["model_type"] == model.config.model_type:
        from ._architecture import Architecture

        # A constructor may change its config, as BartForCausalLM does. It may also raise anything.
        with contextlib.suppress(Exception):
            built = Architecture(type(as_defined(model)), config).model.config
            return config_differences(built, model.config, ignore=ignore, read=read)
    return differences


def check_adapter_config(live: Any, config: Mapping[str, Any], step: int) -> None:
    if not config:
        return
    ours, theirs = dict(config), as_json(live)
    # PEFT fills in the defaults. A config that it rejects, with any error, is compared as it is.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        parsed = as_json(sys.modules["peft"].PeftConfig.from_peft_type(**config))
        ours |= {name: value for name, value in parsed.items() if value is not None}
    names = ["peft_type"] if ours.get("peft_type") != theirs["peft_type"] else sorted({*ours, *theirs})
    differences = [
        Difference(name, ours.get(name), theirs.get(name))
        for name in names
        if not _INERT_IN_ADAPTER.fullmatch(name)
        and _meaning(name, ours.get(name)) != _meaning(name, theirs.get(name))
    ]
    if differences:
        raise misfit(
            f"step {step} is another adapter than the model's: in its {ADAPTER_CONFIG_FILE}, "
            f"{described(differences)}; restore the step, and load its adapter into a fresh base model"
        )


def _meaning(name: str, value: Any) -> Any:
    if re.fullmatch(r"init_\w*weights", name):
        return None if value in _RANDOM_STARTS or str(value).endswith("_uniform") else value
    if name.endswith(("_modules", "_parameters")) and isinstance(value, list):
        return {str(it).rpartition(".")[2] for it in value} or None
    return value or None


def check_weights_are_used(model: Any) -> None:
    """Refuses a model whose forward pass would go on with the old values."""
    modules = list(model.modules())
    inductor = sys.modules.get("torch._inductor.config")
    if getattr(inductor, "freezing", False) and any(
        "_orig_mod" in it._modules or getattr(it, "_compiled_call_impl", None) for it in modules
    ):
        raise UsageError("the model is compiled with freezing, which copies its weights; compile it without")
    if (tuners := sys.modules.get("peft.tuners.tuners_utils")) is None:
        return
    for layer in modules:
        if not isinstance(layer, tuners.BaseTunerLayer):
            continue
        if layer.merged:
            raise UsageError(
                "the model's adapter is merged, so it would go on answering with the old one; call "
                "unmerge_adapter() first, or publish the model merged and follow with a plain one"
            )
        if layer.disable_adapters:
            raise UsageError("the model's adapter is disabled, so it would not answer as the step; enable it")
        if is_rescaled(layer):
            raise UsageError("the model's adapter has another scale than its config; undo set_scale() first")


def is_rescaled(layer: Any) -> bool:
    for name, is_stabilised in getattr(layer, "use_rslora", {}).items():
        if name in layer.active_adapters:
            rank = math.sqrt(layer.r[name]) if is_stabilised else layer.r[name]
            if not math.isclose(layer.scaling[name], layer.lora_alpha[name] / rank, rel_tol=1e-6):
                return True
    return False


def _memory(tensor: Any) -> object:
    torch = sys.modules["torch"]
    if (
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or tensor.layout != torch.strided
    ):
        return id(tensor)
    return tensor.device, tensor.untyped_storage().data_ptr()


def members_of(model: Any) -> dict[str, Any]:
    """The parameters and buffers, by the names that state_dict() gives them unless a hook steps in."""
    model = unwrapped(model)
    named = chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))
    return {WRAPPERS.sub("", name): tensor for name, tensor in named}


def check_own_memory(model: Any, written: Mapping[str, Any]) -> None:
    """Refuses tensors that are not the model's own, because writing into them would not change it."""
    tensor_type, members = sys.modules["torch"].Tensor, members_of(model)
    # Parameters and buffers lie in dicts of their module. Other state may be a plain attribute.
    attributes = (it for module in model.modules() for it in vars(module).values())
    held = chain.from_iterable(it.values() if isinstance(it, dict) else (it,) for it in attributes)
    own = {_memory(it) for it in held if isinstance(it, tensor_type)}
    reached = set(map(_memory, written.values()))
    for name, tensor in written.items():
        if tensor.is_meta:
            raise UsageError(
                f"tensor {name!r} is offloaded or not loaded, so it cannot be changed in place; keep the "
                "whole model in memory, or follow with dir= and load the patches yourself"
            )
        is_stand_in = name in members and _memory(members[name]) not in reached
        if tensor.numel() and (_memory(tensor) not in own or is_stand_in):
            raise UsageError(
                f"the model's state_dict() gives a copy of tensor {name!r}, so writing it would not change "
                "the model; remove the hook or wrapper that copies it, or give "
                "dict(model.named_parameters()), or load an adapter with PeftModel.from_pretrained()"
            )
