"""Which of a follower's tensors each tensor of a step stands for."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._models import (
    ADAPTER_FILE,
    INDEX_FILE,
    Exporter,
    Weights,
    is_module,
    is_pretrained,
    shard_index,
    unwrapped,
)
from ._parts import Part, tensors_of
from ._settings import arrangement
from ._stored_step import StoredStep
from ._tensors import Tensors, is_torch
from .errors import UsageError


def loader_names(step: StoredStep) -> dict[str, str]:
    """The step's own name for each tensor that a loader reads. With a shard index, it reads no others."""
    plain = {name: name.removeprefix(f"{it.file}:") for name, it in step.tensors.items()}
    if INDEX_FILE not in step.files:
        return {name: name for name in plain}
    files = shard_index(step.read_file(INDEX_FILE))
    shards = set(files.values())
    return {
        plain[name]: name
        for name, it in step.tensors.items()
        if it.file in shards and files.get(plain[name], it.file) == it.file
    }


def _model_in_config(step: StoredStep) -> Any | None:
    if "transformers" not in sys.modules or "config.json" not in step.files:
        return None
    from ._checkpoint_names import blank_model

    try:
        return blank_model(json.loads(step.read_file("config.json")))
    except (ValueError, TypeError, AttributeError, ImportError):
        # Then the names stay as they are, and prepare() reports those that the step lacks.
        return None


@dataclass
class Naming:
    """By default, the tensors have the step's names already."""

    exporter: Exporter = field(default_factory=lambda: Exporter(arrangement()))
    is_adapter: bool = False
    convert_as: Callable[[Weights], Any] | None = None
    """Gives the model whose checkpoint names the step has."""
    stored_names: dict[str, str] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    """Tensors of the step that the weights do without."""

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
            unsaved -= self.stored_names.keys()
            parts = {name: part for name, part in parts.items() if name not in unsaved}
        return sources, parts

    def names(self, weights: Weights) -> set[str]:
        return {self.stored_names.get(name, name) for name in self._parts(weights)[1]}

    def tensors(self, weights: Weights) -> dict[str, Any]:
        sources, parts = self._parts(weights)
        return tensors_of({self.stored_names.get(name, name): part for name, part in parts.items()}, sources)


def naming_for(weights: Weights, step: StoredStep) -> Naming:
    """Of the ways in which the step may name the weights, the first that covers the most of it."""
    stored = loader_names(step)
    model = unwrapped(weights) if is_module(weights) else None
    naming = Naming(
        is_adapter=ADAPTER_FILE in step.files and hasattr(model, "peft_config"), stored_names=stored
    )

    def lacking() -> set[str]:
        return set(stored.values()) - naming.names(weights)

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
    naming.left_out = set(step.tensors) - set(stored.values()) - naming.names(weights)
    if is_pretrained(model):
        from ._checkpoint_names import matching

        ignored = [
            *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()),
            r"rotary_emb\.inv_freq$",
        ]
        naming.left_out |= matching(ignored, missing)
    return naming
