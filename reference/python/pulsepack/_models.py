"""From what a program gives, a model or a mapping of tensors, to the tensors and files of a checkpoint."""

import contextlib
import sys
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from . import _core, _settings
from ._model_files import saved_files, with_adapter_files, with_model_files
from ._parts import Part, chained, tensors_of
from ._settings import Arrangement, Files, StrPath
from ._stored_names import ADAPTER_FILE, INDEX_FILE, WRAPPERS, StoredNames, without_wrappers
from ._tensors import Tensors, is_torch
from .errors import UsageError, _log_notice

Weights: TypeAlias = Any
"""A mapping from names to tensors, or a torch.nn.Module."""


def is_module(weights: Weights) -> bool:
    return "torch" in sys.modules and isinstance(weights, sys.modules["torch"].nn.Module)


def is_pretrained(model: Any) -> bool:
    modeling = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(model, modeling.PreTrainedModel)


def unwrapped(model: Any) -> Any:
    """Sees through torch.compile, DDP and DeepSpeed's engine. FSDP2 adds no layer."""
    parallel = sys.modules["torch"].nn.parallel
    while True:
        if "_orig_mod" in model._modules:
            model = model._orig_mod
        elif isinstance(model, parallel.DistributedDataParallel | parallel.DataParallel) or (
            type(model).__name__ == "DeepSpeedEngine"
        ):
            model = model.module
        else:
            return model


def inner_models(module: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost models of transformers in `module`, each with the path by which a program gets it."""
    if is_pretrained(module):
        yield path, module
        return
    peft = sys.modules.get("peft")
    is_adapted = peft is not None and isinstance(module, peft.PeftModel)
    for name, child in module.named_children():
        for inner, model in inner_models(child, f"{path}[{name}]" if name.isdigit() else f"{path}.{name}"):
            yield path if is_adapted else inner, model


def as_defined(module: Any) -> Any:
    """A shallow copy with the same tensors, without wrappers, adapters and the classes that FSDP2 swaps in.

    transformers finds conversions by class and module path, and mistakes FSDP2's classes for custom code.
    """
    while wrappers := [name for name in module._modules if WRAPPERS.fullmatch(f"{name}.")]:
        module = module._modules[wrappers[0]]
    if "base_layer" in module._modules and hasattr(module, "get_base_layer"):
        return as_defined(module.get_base_layer())
    fsdp = sys.modules.get("torch.distributed.fsdp")
    is_swapped = fsdp is not None and isinstance(module, fsdp.FSDPModule)
    bare: Any = object.__new__(type(module).__bases__[-1] if is_swapped else type(module))
    children = {name: None if child is None else as_defined(child) for name, child in module._modules.items()}
    vars(bare).update(vars(module), _modules=children)
    return bare


def _refuse_hidden_shards(model: Any) -> None:
    """ZeRO-3 and FSDP1 keep shards in plain tensors, which would be mistaken for whole weights."""
    for name, parameter in model.named_parameters():
        full_size = getattr(parameter, "ds_numel", -1)
        is_ungathered = hasattr(parameter, "ds_id") and parameter.numel() != full_size
        if is_ungathered or getattr(parameter, "_fsdp_flattened", False):
            raise UsageError(
                f"tensor {name!r} is sharded by DeepSpeed ZeRO-3 or FSDP1; gather parameters, or use FSDP2"
            )


def _memory_of(tensor: Any) -> Hashable:
    torch = sys.modules["torch"]
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta and tensor.numel():
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return id(tensor)


def _ties_of(model: Any) -> dict[str, str]:
    """For each tensor that the model's config ties, the one whose values a loader gives it."""
    ties: dict[str, str] = {}
    if getattr(model.config, "tie_word_embeddings", False):
        ties.update(getattr(model, "all_tied_weights_keys", None) or {})
    # The patterns of some classes do not match a layer that has an adapter.
    with contextlib.suppress(ValueError):
        ties.update(model.get_expanded_tied_weights_keys(all_submodels=True))
    return ties


def tokenizer_files(tokenizer: Any) -> dict[str, bytes]:
    try:
        return {} if tokenizer is None else saved_files(tokenizer.save_pretrained)
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"the {type(tokenizer).__name__} cannot be saved ({error}); give tokenizer=None, and its files"
        ) from error


@dataclass
class Export:
    sources: Tensors
    parts: dict[str, Part]
    arrangement: Arrangement
    buffers: set[str] = field(default_factory=set)
    """The sources that are not parameters. DDP lets these differ between ranks."""
    model: Any = None
    """The module that the tensors are of, unless they are a mapping or an adapter."""
    kept_equal: set[str] = field(default_factory=set)
    """The sources that are parts of DTensors, whose copies need not be compared between ranks."""

    def tensors(self) -> dict[str, Any]:
        return tensors_of(self.parts, self.sources)


class Exporter:
    """Turns weights into a step. It caches the last model's names, and gives each warning once."""

    def __init__(
        self,
        base: StrPath | None,
        dtype: object = None,
        files: Files = (),
        tokenizer: Any = None,
        adapter: bool = False,
    ) -> None:
        carried = tokenizer_files(tokenizer)
        self._arrangement = replace(_settings.arrangement(base, dtype, files), default_files=carried)
        self._adapter = bool(adapter)
        self._reported: set[str] = set()
        self._names: dict[str, str] = {}
        self._not_in_base: list[str] = []
        self._base_buffers: dict[str, tuple[object, int]] = {}
        self._traced: tuple[object, dict[str, Part]] = (None, {})

    def export(self, weights: Weights) -> Export:
        if is_module(weights):
            export = self._export_model(unwrapped(weights))
        elif self._adapter:
            raise UsageError("adapter=True needs the PEFT model itself, not a mapping of tensors")
        else:
            export = Export(*self.parts_of(weights), self._arrangement)
        if export.parts.keys() != self._names.keys():
            self._names = self._names_in_step(list(export.parts), export.model)
        if self._adapter or is_pretrained(export.model):
            self._check_base_has(export.parts)
        keep_f32 = {self._names[name] for name in export.arrangement.keep_f32}
        export.parts = {self._names[name]: part for name, part in export.parts.items()}
        export.arrangement = replace(export.arrangement, keep_f32=keep_f32)
        return export

    def _names_in_step(self, names: list[str], model: Any) -> dict[str, str]:
        if (base := self._arrangement.like) is not None:
            index = (base / INDEX_FILE).read_bytes() if (base / INDEX_FILE).is_file() else None
            stored = StoredNames(_core.tensors_of_base(base), index)
            matched = stored.match(names)
            if is_pretrained(model) and stored.all.isdisjoint(matched.values()):
                # A model without a head may come from the checkpoint of one with a head.
                prefix = f"{model.base_model_prefix}."
                longer = stored.match([prefix + name for name in names], guess=False)
                if not stored.all.isdisjoint(longer.values()):
                    matched = dict(zip(names, longer.values(), strict=True))
            self._not_in_base = [name for name in names if matched[name] not in stored.all]
            return matched
        if wrapped := next((name for name in map(str, names) if without_wrappers(name) != name), None):
            _log_notice(
                f"names such as {wrapped!r} have a wrapper's prefix, so no loader will find them; give the "
                f"model itself, or a base, to get {without_wrappers(wrapped)!r}",
                "assumed",
            )
        return {name: name for name in names}

    def _check_base_has(self, parts: dict[str, Part]) -> None:
        """The library refuses these too, but its way out is for tensors that the user has named."""
        if not (absent := set(self._not_in_base)):
            return
        placed = {part.sources for name, part in parts.items() if name not in absent}
        if lacking := [name for name in absent if parts[name].sources not in placed]:
            raise UsageError(
                f"the base has no tensor {min(lacking)!r}, and a step with base= has no others; "
                "give that folder as files= instead"
            )

    def _warn_once(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._reported:
                self._reported.add(warning)
                _log_notice(warning, "left_out")

    def parts_of(self, weights: Weights) -> tuple[Tensors, dict[str, Part]]:
        """The sources, and a part for each name that the weights have in memory, with adapters merged."""
        if not is_module(weights):
            if not isinstance(weights, Mapping):
                kind = type(weights).__name__
                raise UsageError(f"expected a model or a mapping from names to tensors, not a {kind}")
            extras = [name for name in weights if str(name).endswith("_extra_state")]
            weights = self._without(weights, [name for name in extras if not hasattr(weights[name], "shape")])
            return weights, {name: Part((name,)) for name in weights}
        model = unwrapped(weights)
        state, first_names = self._state_of(model), dict[Hashable, str]()
        parts = {name: Part((first_names.setdefault(_memory_of(it), name),)) for name, it in state.items()}
        sources = {name: state[name] for name in first_names.values()}
        if "peft" in sys.modules:
            from ._adapters import adapted_layers, with_layers_merged

            if layers := {WRAPPERS.sub("", path): layer for path, layer in adapted_layers(model)}:
                parts = with_layers_merged(parts, layers, sources)
        return sources, parts

    def adapter_parts(self, model: Any) -> tuple[Tensors, dict[str, Part], Any]:
        """Like parts_of() for a PEFT model's adapter alone. Also returns the adapter's config."""
        if "peft" not in sys.modules or not getattr(model, "peft_config", None):
            raise UsageError(f"adapter=True needs a PEFT model, not a {type(model).__name__}")
        from ._adapters import adapter_of

        sources, config = adapter_of(model, self._state_of(model))
        return sources, {name: Part((name,)) for name in sources}, config

    def as_checkpoint(self, model: Any, sources: Tensors, parts: dict[str, Part]) -> dict[str, Part]:
        """Gives `parts` the names and shapes that they have in a checkpoint of `model`."""
        from ._checkpoint_names import checkpoint_parts

        likes = {name: sources[it.sources[0]] if it.like is None else it.like for name, it in parts.items()}
        signature = model, [(name, it.shape, it.stride(), it.dtype) for name, it in likes.items()]
        if signature != self._traced[0]:
            self._traced = signature, checkpoint_parts(as_defined(model), likes)
        return chained(parts, self._traced[1])

    def _without(self, entries: Tensors, names: list[str]) -> dict[str, Any]:
        if names and not self._reported.issuperset(names):
            self._reported.update(names)
            _log_notice(
                f"left out {len(names)} of the entries, which are not tensors, such as {names[0]!r}",
                "left_out",
            )
        left_out = set(names)
        return {name: value for name, value in entries.items() if name not in left_out}

    def _state_of(self, model: Any) -> dict[str, Any]:
        _refuse_hidden_shards(model)
        state = None
        if (quantizer := getattr(model, "hf_quantizer", None)) is not None:
            state, _ = quantizer.get_state_dict_and_metadata(model)
        state = {
            WRAPPERS.sub("", name): it for name, it in (state or model.state_dict(keep_vars=True)).items()
        }
        return self._without(state, [name for name, value in state.items() if not is_torch(value)])

    def _export_model(self, model: Any) -> Export:
        arrangement = self._arrangement
        if self._adapter:
            sources, parts, config = self.adapter_parts(model)
            from ._adapter_check import check_adapter_is_all

            check_adapter_is_all(model, sources, self._base_buffers)
            arrangement, warnings = with_adapter_files(arrangement, config)
            self._warn_once(warnings)
            return Export(sources, parts, replace(arrangement, weights_file=ADAPTER_FILE))
        if "peft" in sys.modules:
            from ._adapters import model_to_merge

            model = unwrapped(model_to_merge(model))
        sources, parts = self.parts_of(model)
        buffers = {WRAPPERS.sub("", name) for name, _ in model.named_buffers()}
        if not is_pretrained(model):
            return Export(sources, parts, arrangement, buffers, model)
        from ._checkpoint_names import matching

        defined = as_defined(model)
        ties = {a: b for a, b in _ties_of(defined).items() if a in parts and b in parts}
        # An adapter that is tied too makes both weights from the same tensors.
        held = {a for a, b in ties.items() if set(parts[a].sources) == set(parts[b].sources)}
        parts |= {name: parts[ties[name]] for name in held}
        # transformers unties weights that differ, but engines go by the config. In T5's family the setting
        # also scales the logits, so there it stays.
        unties = len(held) < len(ties) and not getattr(model.config, "is_encoder_decoder", False)
        # A base decides for itself under which names it keeps tied weights.
        left_out = set() if arrangement.like or unties else held
        left_out.update(model._keys_to_ignore_on_save or ())
        parts = {name: part for name, part in parts.items() if name not in left_out}
        strict = [
            pattern.replace("*", ".*")
            for inner in filter(is_pretrained, model.modules())
            for pattern in getattr(inner, "_keep_in_fp32_modules_strict", None) or ()
        ]
        spared = {source for name in matching(strict, parts) for source in parts[name].sources}
        parts = self.as_checkpoint(model, sources, parts)
        keep_f32 = {name for name, part in parts.items() if not spared.isdisjoint(part.sources)}
        arrangement, warnings = with_model_files(replace(arrangement, keep_f32=keep_f32), defined, unties)
        self._warn_once(warnings)
        return Export(sources, parts, arrangement, buffers, model)
