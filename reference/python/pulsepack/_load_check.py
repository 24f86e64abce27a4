"""The publisher's check that a step loads as the model that was trained."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._built_fit import unbuilt_setting
from ._config_fit import config_differences, described
from ._model_files import CONFIG_FILE, carried_file
from ._models import Export, as_defined, inner_models, is_pretrained
from ._stored_names import ADAPTER_CONFIG_FILE, INDEX_FILE, WEIGHTS_FILE
from .errors import UsageError

if TYPE_CHECKING:
    from ._architecture import Architecture, Loading

Listing: TypeAlias = Mapping[str, tuple[str, tuple[int, ...]]]
"""The dtype and the shape of each tensor."""


def _object_in(text: bytes | None) -> dict[str, Any]:
    try:
        value = json.loads(text or b"{}")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _shapes_with_base(base: Path, given: Listing) -> dict[str, tuple[int, ...]]:
    """The tensors in the files of the step that a loader reads. The library has checked those files."""
    if not base.is_dir():
        files = [base]
    elif (base / WEIGHTS_FILE).is_file():
        files = [base / WEIGHTS_FILE]
    else:
        index = _object_in((base / INDEX_FILE).read_bytes() if (base / INDEX_FILE).is_file() else None)
        shards = set(index.get("weight_map", {}).values())
        files = [it for it in base.glob("[!.]*.safetensors") if not shards or it.name in shards]
    return {
        name: given.get(f"{file.name}:{name}", given.get(name, ("", shape)))[1]
        for file in files
        for name, (_, shape) in _core.tensors_in_file(file).items()
    }


def _lost(export: Export, given: Listing, shapes: Collection[str], loading: "Loading") -> set[str]:
    """The tensors that would be ignored, and that training may have changed."""
    torch = sys.modules["torch"]
    is_training = export.model is not None and any(it.requires_grad for it in export.model.parameters())
    loaded = [name for name in shapes if name not in loading.ignored]
    loaded_roots = {name.split(".")[0] for name in loaded}
    # A tensor may have a second name, under which it is loaded.
    loaded_whole = {part.sources for part in map(export.parts.get, loaded) if part and part.like is None}

    def is_lost(name: str) -> bool:
        part = export.parts.get(name)
        if part and part.like is None and part.sources in loaded_whole:
            return False
        sources = [export.sources[source] for source in part.sources] if part else []
        if any(getattr(source, "requires_grad", False) for source in sources):
            return True
        # A base's checkpoint may always have had tensors for other heads.
        if name not in loading.unexpected or export.arrangement.like or "F" not in given[name][0]:
            return False
        if export.model is None or not sources:
            return True
        # A frozen teacher beside the model does no harm. A frozen weight inside it changes what it computes.
        is_frozen_beside = is_training and name.split(".")[0] not in loaded_roots
        return not is_frozen_beside and any(isinstance(source, torch.nn.Parameter) for source in sources)

    return set(filter(is_lost, loading.ignored & given.keys()))


def _some(names: Collection[str]) -> str:
    return repr(min(names)) + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _architectures(config: dict[str, Any], models: list[Any]) -> Iterator["Architecture"]:
    if "model_type" not in config and "architectures" not in config:
        return
    try:
        from ._architecture import architectures_of
    except (ImportError, UsageError):
        # Plain tensors can be published without transformers 5.
        return
    kinds = [type(model) for model in models]
    is_known = False
    for architecture in architectures_of(config, kinds):
        is_known = True
        yield architecture
    if not is_known:
        # Old checkpoints name classes that have been renamed since.
        names = [type(it).__name__ for it in models if it.config.model_type == config.get("model_type")]
        yield from architectures_of(config | {"architectures": names}, kinds) if names else ()


def _way_out(export: Export, inner: Mapping[str, Any], lost: Collection[str] = ()) -> str:
    if any(re.search(r"\.parametrizations\.|\.(weight|bias)_(g|v|orig)$", name) for name in lost):
        return (
            "a parametrisation or pruning computes these weights, and no config records that; make them "
            "plain with torch's remove_parametrizations(), remove_weight_norm() or prune.remove(), or "
            f"publish state_dict() without a {CONFIG_FILE}, for followers that have the same model"
        )
    if not inner or is_pretrained(export.model):
        return (
            "give the config.json that fits these tensors, or leave out what is not this model's; "
            "for tensors that only your own code loads, give no config.json"
        )
    paths = " or ".join(f"model{path}" for path in inner)
    return (
        f"publish the model inside the {type(export.model).__name__} ({paths}), "
        "or save it whole and publish that folder with pulsepack.archive(); for followers that have the same "
        "wrapper, publish its state_dict() without a config.json. PublishCallback takes the choice as select="
    )


def _check_can_be_built(model: Any, config: dict[str, Any]) -> None:
    from ._architecture import why_unbuildable

    if (error := why_unbuildable(type(model), type(model.config), config)) is not None:
        raise UsageError(
            f"the step would not load, because no {type(model).__name__} can be built from its {CONFIG_FILE} "
            f"({' '.join(str(error).split()) or repr(error)}); correct that setting in model.config, or in "
            f"the given {CONFIG_FILE}"
        ) from error


def _check_wrapped_config(inner: Mapping[str, Any], config: Any) -> None:
    """A wrapper's config comes from the user, and may be that of any one model in it."""
    found = [config_differences(config, it.config) for it in inner.values()]
    found = [it for it in found if not it or it[0].field != "model_type"]
    if found and all(found):
        raise UsageError(
            f"the step would be another model: in its {CONFIG_FILE}, {described(min(found, key=len))}; "
            "give the config of the model inside the wrapper"
        )


def _check(export: Export, given: Listing, text: bytes | None) -> None:
    arrangement, config = export.arrangement, _object_in(text)
    inner = {} if export.model is None else dict(inner_models(as_defined(export.model)))
    is_wrapper = bool(inner) and not is_pretrained(export.model)
    if carried_file(ADAPTER_CONFIG_FILE, arrangement) is not None:
        if not inner:
            return
        raise UsageError(
            f"the step would be a whole model with an {ADAPTER_CONFIG_FILE}, for which loaders apply an "
            "adapter; give adapter=True, or name the files that you want, not their folder"
        )
    faults: list[tuple[int, str, set[str]]] = []
    for architecture in _architectures(config, list(inner.values())):
        shapes = {name: shape for name, (_, shape) in given.items()}
        if arrangement.like is not None:
            # The library refuses a tensor that the base lacks, but cannot tell a wrapper the way out.
            placed = _core.tensors_of_base(arrangement.like) if is_wrapper else given
            unplaced = {name: shape for name, shape in shapes.items() if name not in placed}
            shapes = _shapes_with_base(arrangement.like, given) | unplaced
        loading = architecture.load(shapes)
        lost = _lost(export, given, shapes, loading)
        found = [
            *([f"{_some(loading.missing)} would be random"] if loading.missing else []),
            *([f"{_some(lost)} would be ignored"] if lost else []),
            *(f"{name!r} {how}" for name, how in sorted(loading.misshapen.items())[:1]),
        ]
        if not found:
            if is_wrapper:
                _check_wrapped_config(inner, architecture.model.config)
            return
        count = len(loading.missing) + len(lost) + len(loading.misshapen)
        faults.append((count, f"the {architecture.name} of its {CONFIG_FILE}: {', and '.join(found)}", lost))
    if faults:
        _, fault, lost = min(faults)
        raise UsageError(f"the step would not load as {fault}; {_way_out(export, inner, lost)}")
    if is_pretrained(export.model):
        _check_can_be_built(inner[""], config)
    # A config that is not of transformers is the wrapper's own.
    if is_wrapper and (text is None or "model_type" in config):
        raise UsageError(
            f"no loader would find the tensors of a wrapped model under names such as {next(iter(given))!r}; "
            f"{_way_out(export, inner)}"
        )


def _check_is_as_built(module: Any, config: dict[str, Any]) -> None:
    """Passes are remembered for each model and config, so this builds nothing at later steps."""
    for _, model in inner_models(module) if "model_type" in config else ():
        is_its_own = model is module and config["model_type"] == model.config.model_type
        if stale := unbuilt_setting(model, config if is_its_own else None):
            raise UsageError(
                f"the step would be another model than the trainer runs: {stale}; editing a config does not "
                "change a model that is built, so undo the edit, or give the setting to from_pretrained()"
            )


class LoadCheck:
    """Raises UsageError for a step that would load as another model. Each layout is checked once."""

    def __init__(self) -> None:
        self._passed: object = None

    def __call__(self, export: Export, given: Listing) -> None:
        config = carried_file(CONFIG_FILE, export.arrangement)
        if (layout := (config, given, type(export.model))) != self._passed:
            # An adapter loads by its own config, into a model that the step does not hold.
            if export.arrangement.weights_file is None:
                _check(export, given, config)
            self._passed = layout
        if export.model is not None:
            _check_is_as_built(export.model, _object_in(config))
