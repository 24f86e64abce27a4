"""Matching a follower's model or tensors to the tensors of a step."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._models import ADAPTER_FILE, Exporter, Weights, is_module, is_pretrained, unwrapped
from ._parts import Part, tensors_of
from ._stored_names import INDEX_FILE, StoredNames
from ._tensors import Tensors, is_torch
from .errors import UsageError


def names_of(step: _core.StepReader) -> StoredNames:
    index = step.read_file(INDEX_FILE) if INDEX_FILE in step.files() else None
    return StoredNames({name: file for name, file, *_ in step.tensors()}, index)


def _model_in_config(step: _core.StepReader) -> Any | None:
    if "transformers" not in sys.modules or "config.json" not in step.files():
        return None
    try:
        from ._checkpoint_names import blank_model

        return blank_model(json.loads(step.read_file("config.json")))
    except (ValueError, TypeError, AttributeError, ImportError):
        # Then the names stay as they are, and prepare() reports those that the step lacks.
        return None


@dataclass
class Naming:
    """How weights get a step's tensor names. By default they have those names already."""

    exporter: Exporter = field(default_factory=lambda: Exporter(None))
    is_adapter: bool = False
    convert_as: Callable[[Weights], Any] | None = None
    """Returns the model whose conversion to checkpoint names applies to the weights."""
    stored: StoredNames = field(default_factory=lambda: StoredNames({}))
    left_out: set[str] = field(default_factory=set)
    """Tensors of the step that the weights need not have."""

    def _parts(self, weights: Weights) -> tuple[Tensors, dict[str, Part]]:
        if self.is_adapter:
            return self.exporter.adapter_parts(unwrapped(weights))[:2]
        sources, parts = self.exporter.parts_of(weights)
        if merged := [name for name, part in parts.items() if part.convert]:
            raise UsageError(
                f"tensor {merged[0]!r} has an adapter, and the step has none; follow with a plain model"
            )
        if self.convert_as is not None:
            parts = self.exporter.as_checkpoint(self.convert_as(weights), sources, parts)
        if is_module(weights):
            unsaved = set(getattr(unwrapped(weights), "_keys_to_ignore_on_save", None) or ())
            unsaved -= self.stored.loaded.keys()
            parts = {name: part for name, part in parts.items() if name not in unsaved}
        return sources, parts

    def names(self, weights: Weights, *, guess: bool = True) -> set[str]:
        return set(self.stored.match(self._parts(weights)[1], guess=guess).values())

    def tensors(self, weights: Weights) -> dict[str, Any]:
        sources, parts = self._parts(weights)
        return tensors_of({stored: parts[name] for name, stored in self.stored.match(parts).items()}, sources)


def naming_for(weights: Weights, step: _core.StepReader) -> Naming:
    """Tries the weights' own names, then checkpoint names, and keeps the first that matches most tensors."""
    model = unwrapped(weights) if is_module(weights) else None
    is_adapter = ADAPTER_FILE in step.files() and hasattr(model, "peft_config")
    naming = Naming(is_adapter=is_adapter, stored=names_of(step))
    loaded = set(naming.stored.loaded.values())

    def lacking() -> set[str]:
        # A guess could hide that the tensors need converting.
        return loaded - naming.names(weights, guess=False)

    missing = lacking()

    def try_names_of(convert_as: Callable[[Weights], Any]) -> None:
        nonlocal missing
        before, naming.convert_as = naming.convert_as, convert_as
        if len(now := lacking()) < len(missing):
            missing = now
        else:
            naming.convert_as = before

    if missing and is_pretrained(model):
        try_names_of(unwrapped)
    is_torch_state = model is not None or all(map(is_torch, naming.exporter.parts_of(weights)[0].values()))
    if missing and is_torch_state and (blank := _model_in_config(step)) is not None:
        try_names_of(lambda _: blank)
    naming.left_out = naming.stored.all - loaded - naming.names(weights)
    if is_pretrained(model):
        from ._checkpoint_names import matching

        ignored = [
            *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()),
            r"rotary_emb\.inv_freq$",
        ]
        naming.left_out |= matching(ignored, missing)
    return naming
