"""Whether a live model's modules are those that its config builds.

A constructor copies fields into its modules, so a later edit of the config does not reach them.
"""

import contextlib
import copy
import math
import re
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ._config_fit import as_json, config_differences, fields_read_while_running, is_inert
from ._models import as_defined

# What a module changes as it runs, what only training reads, and the sizes and ties that the tensors tell.
_IDLE = re.compile(
    r"training|.*cached?(_.*)?|p|vocab_size|num_embeddings|(in|out)_features|tie_word_embeddings"
)
# A larger buffer is a table or a mask, which is not worth its memory.
_MAX_BUFFER_SIZE = 2**22

_fitting: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()

_Place = tuple[str, str]
"""A module's path, and the name of an attribute, a buffer or an activation in it."""


class _Edit(NamedTuple):
    field: tuple[str, ...]
    value: Any


def unbuilt_setting(model: Any, config: Mapping[str, Any] | None = None) -> str | None:
    """Words that say where a transformers model is not what `config` builds, by default its own config.

    None if it is, or if the class cannot be built here. No weights are allocated, and a model that fits
    is not looked at again until the config changes. Only what a field of the config decides counts.
    """
    fields = as_json(model.config if config is None else config)
    if _fitting.get(model) == repr(fields):
        return None
    live = as_defined(model)
    with warnings.catch_warnings(action="ignore"), sys.modules["torch"].random.fork_rng(devices=[]):
        built = _build(type(live), fields)
        found = None if built is None else _traced(live, built, fields)
    if found is None:
        _fitting[model] = repr(fields)
    return found


def _build(kind: Any, config: Mapping[str, Any]) -> Any | None:
    from ._architecture import Architecture

    try:
        return Architecture(kind, config).model
    except Exception:
        # Constructors raise anything, for a library that is absent or a value that they reject.
        return None


def _settings(model: Any, is_blank: bool) -> dict[_Place, Any]:
    """What the modules hold besides their weights."""
    torch, settings = sys.modules["torch"], dict[_Place, Any]()
    known = sys.modules.get("transformers.activations")
    activations = {it[0] if isinstance(it, tuple) else it for it in getattr(known, "ACT2CLS", {}).values()}
    owners: dict[str, Any] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        parent, _, own_name = path.rpartition(".")
        owners[path] = module if hasattr(module, "_init_weights") else owners[parent]
        if type(module) in activations:
            # Several classes compute one function.
            with contextlib.suppress(Exception):
                probe = torch.linspace(-3, 3, 8, dtype=torch.float32, device="cpu")
                settings[parent, own_name] = type(module).forward(module, probe).detach()
            continue
        settings |= {(path, name): it for name, it in _scalars(vars(module)).items()}
        # A module goes on with the config that it was given, if the model gets another.
        if path and hasattr(config := vars(module).get("config"), "model_type"):
            kind: Any = type(config)
            read = fields_read_while_running(kind) - {"tie_word_embeddings"}
            kept = _scalars({name: it for name, it in vars(config).items() if name in read})
            settings |= {(f"{path}.config", name): it for name, it in kept.items()}
        buffers = {
            name: it
            for name in module._non_persistent_buffers_set
            if (it := module._buffers.get(name)) is not None
            # Dynamic RoPE changes its frequencies, and keeps the first ones beside them.
            and f"original_{name}" not in module._buffers
            and not _IDLE.fullmatch(name)
            and it.is_floating_point()
            and it.numel() <= _MAX_BUFFER_SIZE
        }
        if is_blank and buffers:
            buffers = _computed(module, buffers, owners[path])
        settings |= {(path, name): it for name, it in buffers.items() if not it.is_meta}
    return settings


def _scalars(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: it
        for name, it in attributes.items()
        if isinstance(it, int | float | str | None) and not is_inert(name) and not _IDLE.fullmatch(name)
    }


def _computed(module: Any, buffers: dict[str, Any], owner: Any) -> dict[str, Any]:
    """Fills the buffers of a module on the meta device, as `from_pretrained()` does."""
    torch = sys.modules["torch"]
    for name, it in buffers.items():
        if it.is_meta:
            module._buffers[name] = torch.full(it.shape, math.nan, dtype=it.dtype, device="cpu")
    with contextlib.suppress(Exception), torch.no_grad():
        owner._init_weights(module)
    return {
        name: it for name in buffers if not (it := module._buffers[name]).is_meta and not it.isnan().any()
    }


def _same(held: Any, built: Any) -> bool:
    torch = sys.modules["torch"]
    if torch.is_tensor(held) != torch.is_tensor(built):
        return True
    if not torch.is_tensor(held):
        both_floats = isinstance(held, float) and isinstance(built, float)
        return bool(held == built or (both_floats and math.isclose(held, built, rel_tol=1e-6)))
    if held.shape != built.shape:
        # A table grows with the longest input so far.
        return bool(held.ndim > 1)
    held, built = held.detach().cpu().float(), built.float()
    # The model may be cast, or may have been cast and cast back.
    halves = (it for it in (torch.bfloat16, torch.float16) if torch.equal(held.to(it).float(), held))
    rounding = max((torch.finfo(it).eps for it in halves), default=1e-5)
    return bool(torch.allclose(held, built, rtol=rounding, atol=1e-3 if held.ndim > 1 else 1e-7))


def _leaves(config: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[_Edit]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, name))
        else:
            yield _Edit((*path, name), value)


def _edited(config: dict[str, Any], edit: _Edit) -> dict[str, Any]:
    inner = config = copy.deepcopy(config)
    for name in edit.field[:-1]:
        inner = inner[name]
    inner[edit.field[-1]] = edit.value
    return config


def _edits(config: dict[str, Any], stale: Mapping[_Place, tuple[Any, Any]]) -> Iterator[_Edit]:
    """Changes of one field that may reach the stale places, the likeliest first."""
    torch, leaves = sys.modules["torch"], list(_leaves(config))
    copied = {(name, *pair) for (_, name), pair in stale.items() if not torch.is_tensor(pair[0])}
    for name, held, built in sorted(copied, key=repr):
        for field, value in leaves:
            if field[-1] == name or (built is not None and type(value) is type(built) and value == built):
                yield _Edit(field, held)
    for field, value in sorted(leaves, key=lambda it: not isinstance(it.value, float)):
        if isinstance(value, bool):
            yield _Edit(field, not value)
        elif isinstance(value, int | float):
            yield _Edit(field, 2 * value or 1)
        elif isinstance(value, str) and re.search("act|proj", field[-1]):
            yield _Edit(field, "tanh" if value == "relu" else "relu")
        elif isinstance(value, list) and field[-1] == "layer_types":
            full, sliding = "full_attention", "sliding_attention"
            yield _Edit(field, [sliding if it == full else full for it in value])


def _shapes(model: Any) -> dict[str, Any]:
    return {name: it.shape for name, it in model.state_dict().items()}


def _traced(live: Any, built: Any, config: dict[str, Any]) -> str | None:
    """Finds a difference that some field decides, by building the model again with that field changed."""
    held, wanted = _settings(live, False), _settings(built, True)
    stale = {at: (held[at], it) for at, it in wanted.items() if at in held and not _same(held[at], it)}
    for edit in _edits(config, stale) if stale else ():
        edited = _edited(config, edit)
        other = _build(type(built), edited) if config_differences(edited, config) else None
        # A field that decides sizes shows in the tensors. Resizing and sharding leave copies of it behind.
        if other is None or _shapes(other) != _shapes(built):
            continue
        changed = _settings(other, True)
        for at, (has, should) in stale.items():
            if at in changed and not _same(changed[at], should):
                where, field = ".".join(filter(None, at)), ".".join(edit.field)
                how = "is not what" if hasattr(has, "shape") else f"is {has!r}, and not the {should!r} that"
                return f"the model's {where!r} {how} its config gives (see {field!r})"
    return None
