"""Matching a follower's model or tensors to the tensors of a step."""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _core
from ._casts import Casts
from ._model_files import CONFIG_FILE
from ._model_fit import (
    check_adapter_config,
    check_config,
    check_own_memory,
    check_weights_are_used,
    json_file,
    members_of,
    misfit,
)
from ._models import Exporter, Weights, inner_models, is_module, is_pretrained, unwrapped
from ._parts import Part, tensors_of
from ._stored_names import ADAPTER_CONFIG_FILE, ADAPTER_FILE, INDEX_FILE, WEIGHTS_FILE, StoredNames
from ._tensors import Tensors, is_torch
from .errors import BadCheckpointError, UsageError, _log_notice

if TYPE_CHECKING:
    from ._load_plan import LoadPlan


def names_of(
    step: _core.StepReader, weights_file: str = WEIGHTS_FILE, extra_files: tuple[str, ...] = ()
) -> StoredNames:
    """`weights_file` may be a shard index."""
    index_file = weights_file if weights_file.endswith(".index.json") else INDEX_FILE
    index = step.read_file(index_file) if index_file in step.files() else None
    return StoredNames({name: file for name, file, *_ in step.tensors()}, index, weights_file, extra_files)


def _model_in_config(step: _core.StepReader) -> Any | None:
    if "transformers" not in sys.modules:
        return None
    try:
        from ._checkpoint_names import blank_model

        return blank_model(json_file(step, CONFIG_FILE))
    except (ValueError, TypeError, AttributeError, ImportError, BadCheckpointError):
        # Then the names stay as they are, and prepare() reports those that the step lacks.
        return None


def _active_adapters(model: Any) -> list[str]:
    model = unwrapped(model)
    if getattr(model, "_hf_peft_config_loaded", False):
        return list(model.active_adapters())
    if not isinstance(model, sys.modules["peft"].PeftModel):
        raise UsageError(
            f"an adapter cannot be followed in a {type(model).__name__}; give the PeftModel itself, or a "
            "model that has called load_adapter()"
        )
    return list(model.active_adapters)


@dataclass
class Naming:
    """How weights get a step's tensor names. By default they have those names already."""

    exporter: Exporter = field(default_factory=lambda: Exporter(None))
    adapters: list[str] = field(default_factory=list)
    """The model's active adapters, if the step is an adapter."""
    plan: "LoadPlan | None" = None
    casts: Casts | None = None
    stored: StoredNames = field(default_factory=lambda: StoredNames({}))
    left_out: set[str] = field(default_factory=set)
    """Tensors of the step that the weights need not have."""
    made_for: Callable[[], object] = lambda: None
    """The model, which this does not keep alive."""
    layout: object = None
    """Stays equal while steps and the model match in the same way."""

    def _parts(self, weights: Weights) -> tuple[Tensors, dict[str, Part]]:
        if self.adapters:
            return self.exporter.adapter_parts(unwrapped(weights))[:2]
        sources, parts = self.exporter.parts_of(weights)
        if merged := [name for name, part in parts.items() if part.convert]:
            raise UsageError(
                f"tensor {merged[0]!r} has an adapter, and the step has none; follow with a plain model"
            )
        return sources, parts if self.plan is None else self.plan.parts(self.exporter, sources, parts)

    def names(self, weights: Weights, *, guess: bool = True) -> set[str]:
        return set(self.stored.match(self._parts(weights)[1], guess=guess).values())

    def tensors(self, weights: Weights) -> dict[str, Any]:
        sources, parts = self._parts(weights)
        parts = {stored: parts[name] for name, stored in self.stored.match(parts).items()}
        if is_module(weights):
            written = (name for it in parts.keys() & self.stored.all for name in parts[it].sources)
            check_own_memory(weights, {name: sources[name] for name in sorted(written)})
        tensors = tensors_of(parts, sources)
        return tensors if self.casts is None else self.casts.with_twins(tensors)

    @contextlib.contextmanager
    def writing(self, weights: Weights) -> Iterator[None]:
        """Goes around a commit. The model may have been merged or switched since it was checked."""
        if is_module(weights):
            check_weights_are_used(weights)
            if self.adapters and self.adapters != _active_adapters(weights):
                raise misfit("another adapter became active after prepare(); prepare again")
        yield
        if self.casts is not None:
            self.casts.write_back()
        _clear_caches(weights)


def _clear_caches(weights: Weights) -> None:
    """Drops what earlier forward passes computed from the old weights, and later ones would use."""
    if "torch" in sys.modules:
        sys.modules["torch"].clear_autocast_cache()
    if (dora := sys.modules.get("peft.tuners.lora.dora")) is not None and is_module(weights):
        for module in weights.modules():
            if isinstance(module, dora.DoraLinearLayer):
                getattr(module, "_dora_cache", {}).clear()


def naming_for(weights: Weights, step: _core.StepReader) -> Naming:
    """For a mapping. Keeps its own names or those of the step's architecture, whichever match more."""
    naming = Naming(stored=names_of(step))
    loaded, outdated = set(naming.stored.loaded.values()), set()
    # A guess could hide that the tensors need converting.
    missing = loaded - naming.names(weights, guess=False)
    sources = naming.exporter.parts_of(weights)[0]
    if missing and all(map(is_torch, sources.values())) and (blank := _model_in_config(step)) is not None:
        from ._load_plan import LoadPlan

        naming.plan = LoadPlan(blank, naming.stored.loaded, {*sources, *blank.state_dict()})
        outdated = {naming.stored.loaded[name] for name in naming.plan.outdated()}
        if len(loaded - naming.names(weights, guess=False)) >= len(missing):
            naming.plan = None
    naming.left_out = ((naming.stored.all - loaded) | outdated) - naming.names(weights)
    return naming


def fitted_naming(weights: Any, step: _core.StepReader, last: Naming, is_partial: bool) -> Naming:
    """For a model. Raises unless it would answer as the step does. Returns `last` if that still applies."""
    model, number = unwrapped(weights), step.step()["step"]
    check_weights_are_used(weights)
    config = json_file(step, CONFIG_FILE) if any(inner_models(model)) else {}
    check_config(model, config, number, is_partial)
    files, adapters = step.files(), []
    if ADAPTER_FILE in files and getattr(model, "peft_config", None):
        adapters = _active_adapters(model)
        live = last.exporter.adapter_parts(model)[2]
        check_adapter_config(live, json_file(step, ADAPTER_CONFIG_FILE), number)
    elif ADAPTER_FILE in files and is_pretrained(model):
        raise misfit(
            f"step {number} has an adapter, and the model has none; load the adapter from the restored step, "
            "or publish the model merged"
        )
    members = [(name, tensor.dtype) for name, tensor in members_of(model).items()]
    layout = step.tensors(), files.get(INDEX_FILE), config, adapters, members
    if last.made_for() is model and last.layout == layout:
        return last
    naming = Naming(adapters=adapters, made_for=weakref.ref(model), layout=layout)
    if is_pretrained(model) and not adapters:
        _plan_loading(naming, model, step, config)
    else:
        naming.stored = names_of(step)
    if adapters:
        # PEFT loads an adapter into the dtypes that its layers have, by default FP32.
        naming.casts = _casts_of(step)
    naming.left_out |= naming.stored.all - set(naming.stored.loaded.values())
    naming.left_out -= naming.names(weights)
    return naming


def _plan_loading(naming: Naming, model: Any, step: _core.StepReader, config: Mapping[str, Any]) -> None:
    """Makes `naming` do what `from_pretrained()` would."""
    from ._load_plan import LoadPlan

    weights_file = str(config.get("transformers_weights") or WEIGHTS_FILE)
    # Early releases of transformers 5 load no such files.
    extra_files = getattr(type(model.config), "extra_files", ())
    naming.stored = stored = names_of(step, weights_file, extra_files)
    # A hook may hide a parameter from state_dict(). The step's tensor for it is then not one to pass over.
    members = {*naming.exporter.parts_of(model)[1], *dict(model.named_parameters(remove_duplicate=False))}
    naming.plan = plan = LoadPlan(model, stored.loaded, members)
    naming.left_out = {stored.loaded[name] for name in plan.outdated()}
    if "model_type" not in config:
        return
    # The config fits, so the model is what its class makes of this step, whatever else the step holds.
    settled = naming.left_out | naming.names(model)
    others = {name for name in plan.ignored if stored.loaded[name] not in settled}
    is_other_code = "auto_map" in config and type(model).__module__.startswith("transformers.")
    if others and not is_other_code and plan.is_foreign(others):
        naming.left_out |= {stored.loaded[name] for name in others}
        _log_notice(
            f"a {type(model).__name__} has no place for {len(others)} of the step's tensors, such as "
            f"{min(others)!r}; they are passed over, as from_pretrained() does",
            "left_out",
        )
    if (config.get("dtype") or config.get("torch_dtype")) == str(model.dtype).removeprefix("torch."):
        naming.casts = _casts_of(step)


def _casts_of(step: _core.StepReader) -> Casts:
    return Casts({name: dtype for name, _, dtype, *_ in step.tensors()})
