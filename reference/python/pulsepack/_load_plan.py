"""Which tensor of a live model `from_pretrained()` would fill from each tensor of a checkpoint."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

# This import comes first, because it refuses a transformers that is too old.
from ._checkpoint_names import matching

# isort: split
from transformers import core_model_loading as loader
from transformers.conversion_mapping import get_model_conversion_mapping

from ._architecture import architectures_of
from ._config_fit import as_json
from ._model_fit import misfit
from ._models import Exporter, as_defined
from ._parts import Part, Tensors


def _conversions(model: Any) -> list[Any]:
    """The architecture's conversions, after the renamings that the model's own `key_mapping` added."""
    usual = get_model_conversion_mapping(model)
    known = {tuple(it.source_patterns) for it in usual}
    added = [
        copy.deepcopy(it)
        for it in getattr(model, "_weight_conversions", None) or ()
        if isinstance(it, loader.WeightRenaming) and tuple(it.source_patterns) not in known
    ]
    return [*added, *usual]


class LoadPlan:
    """`stored` has the names in the files that a loader reads, and `members` the names in memory."""

    def __init__(self, model: Any, stored: Collection[str], members: Collection[str]) -> None:
        self._model = model = as_defined(model)
        conversions = _conversions(model)
        renamings = [it for it in conversions if isinstance(it, loader.WeightRenaming)]
        converters = [it for it in conversions if isinstance(it, loader.WeightConverter)]
        known, prefix = dict.fromkeys(members, True), model.base_model_prefix
        self._direct: dict[str, str] = {}
        """The stored name of each member that is loaded as it is."""
        self._others: set[str] = set()
        self.ignored: dict[str, str] = {}
        """The stored names that fill no member, each with the name that it would have in memory."""
        for name in sorted(stored, key=loader.dot_natural_key):
            member, pattern = loader.rename_source_key(name, renamings, converters, prefix, known)
            if member not in known and name in known:
                member, pattern = loader.rename_source_key(name, [], [], prefix, known)
            if member in known and pattern is None and member not in self._direct:
                self._direct[member] = name
                continue
            self._others.add(name)
            if member not in known or pattern is None:
                self.ignored[name] = member
        # As after from_pretrained(), saving then gives the names that were read. A quantiser has its own.
        if getattr(model, "hf_quantizer", None) is None:
            model._weight_conversions = [it for it in conversions if it.was_used()]

        # The step need not have these, unless a tie was to fill them.
        unsaved = matching(model._keys_to_ignore_on_load_missing, members)
        unsaved -= matching(model._tied_weights_keys, unsaved)
        self._optional = unsaved.union(model._keys_to_ignore_on_save or ())

    def outdated(self) -> set[str]:
        """Those of `ignored` that the architecture drops without a word, such as old buffers."""
        patterns = [
            *(self._model._keys_to_ignore_on_load_unexpected or ()),
            r"rotary_emb\.inv_freq",
            r"(^|\.)position_ids$",
        ]
        known = matching(patterns, self.ignored.values())
        return {name for name, member in self.ignored.items() if member in known}

    def is_foreign(self, names: Collection[str]) -> bool:
        """Whether the model's class ignores all of `names` too. The model itself may have lost a layer."""
        kind = type(self._model)
        config = as_json(self._model.config) | {"architectures": [kind.__name__]}
        blanks = (it.model for it in architectures_of(config, [kind]))
        return any(LoadPlan(it, names, it.state_dict()).ignored.keys() == set(names) for it in blanks)

    def parts(self, exporter: Exporter, sources: Tensors, parts: Mapping[str, Part]) -> dict[str, Part]:
        """Gives `parts` the stored names. One that the step needs and lacks keeps its checkpoint name."""
        placed = {self._direct[name]: part for name, part in parts.items() if name in self._direct}
        filled = {part.sources for part in placed.values()}
        rest = {
            name: part
            for name, part in parts.items()
            if name not in self._direct and name not in self._optional and part.sources not in filled
        }
        prefix = f"{self._model.base_model_prefix}."
        for name, part in exporter.as_checkpoint(self._model, sources, rest).items() if rest else ():
            spellings = name, prefix + name, name.removeprefix(prefix)
            found = next((it for it in spellings if it in self._others), name)
            if placed.setdefault(found, part) is not part:
                raise misfit(f"the step has no tensor for the model's {part.sources[0]!r}")
        return placed
