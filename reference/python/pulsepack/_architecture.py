"""Which tensors the architecture of a config loads. It runs transformers' own loader, without any weights."""

import contextlib
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

# This import comes first, because it refuses a transformers that is too old.
from ._checkpoint_names import checkpoint_parts
from ._config_fit import as_json

# isort: split
import torch
import transformers
from transformers import core_model_loading as loader
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.modeling_utils import LoadStateDictConfig
from transformers.utils import logging
from transformers.utils.loading_report import LoadStateDictInfo

Shapes: TypeAlias = Mapping[str, Sequence[int]]


@dataclass
class Loading:
    """What `from_pretrained()` would make of a checkpoint's tensors."""

    missing: set[str] = field(default_factory=set)
    """The model's tensors that would be random, by their names in memory."""
    misshapen: dict[str, str] = field(default_factory=dict)
    """The model's tensors that would not fit, each with words that say how."""
    ignored: set[str] = field(default_factory=set)
    """The checkpoint's tensors that would not be read."""
    unexpected: set[str] = field(default_factory=set)
    """Those of `ignored` that the architecture does not know. The others are old buffers and the like."""


class _Stored:
    """Stands for a tensor in a file, and records whether the loader reads it."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.is_read = tuple(shape), False

    def __getitem__(self, _: object) -> "_Stored":
        return self

    def to(self, device: object, dtype: Any) -> Any:
        self.is_read = True
        return torch.empty(self.shape, dtype=dtype, device="meta")


@contextlib.contextmanager
def _without_progress_bar() -> Iterator[None]:
    before = logging.set_tqdm_hook(lambda _, given, named: logging.EmptyTqdm(*given, **named))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)


def _report(missing: Iterable[str] = (), unexpected: Iterable[str] = ()) -> Any:
    return LoadStateDictInfo(
        missing_keys=set(missing),
        unexpected_keys=set(unexpected),
        mismatched_keys=set(),
        error_msgs=[],
        conversion_errors={},
        skipped_pp_keys=set(),
    )


class Architecture:
    """A model class with the contents of a config.json. `switches` are arguments of its constructor."""

    def __init__(self, kind: Any, config: Mapping[str, Any], **switches: bool) -> None:
        self.name: str = kind.__name__
        parsed = kind.config_class.from_dict(as_json(config), attn_implementation="eager")
        # A constructor may draw random numbers, which would change the course of a seeded run.
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            self.model = kind(parsed, **switches)
        self.ties: dict[str, str] = dict(self.model.all_tied_weights_keys)
        """For each tied tensor, the one whose values it takes. Both are names in memory."""
        self.is_quantised = any(
            getattr(it, "quantization_config", None) for it in (parsed, parsed.get_text_config(decoder=True))
        )

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors of a checkpoint that is not quantised, as it is saved: tied ones count once."""
        state = {name: it for name, it in self.model.state_dict().items() if name not in self.ties}
        return {
            name: tuple((state[part.sources[0]] if part.like is None else part.like).shape)
            for name, part in checkpoint_parts(self.model, state).items()
        }

    def load(self, shapes: Shapes) -> Loading:
        """`shapes` has a checkpoint's tensors, under any names that `from_pretrained()` accepts."""
        model = copy.deepcopy(self.model)
        conversions = get_model_conversion_mapping(model)
        renamings = [it for it in conversions if isinstance(it, loader.WeightRenaming)]
        converters = [it for it in conversions if isinstance(it, loader.WeightConverter)]
        state = model.state_dict()

        targets = {pattern: it.target_patterns for it in converters for pattern in it.source_patterns}

        def in_memory(name: str) -> list[str]:
            """Several names, if the tensor is split."""
            first, pattern = loader.rename_source_key(
                name, renamings, converters, model.base_model_prefix, state
            )
            return [first, *(first.replace(targets[pattern][0], it) for it in targets.get(pattern, [])[1:])]

        if self.is_quantised:
            loading = self._load_by_module({name: in_memory(name) for name in shapes}, state)
        else:
            loading = self._load_by_tensor(model, shapes, conversions)
        groups: dict[str, set[str]] = {}
        for tied, source in self.ties.items():
            groups.setdefault(source, {source}).add(tied)
        for group in groups.values():
            if not group <= loading.missing:
                loading.missing -= group
        renamed = {name: in_memory(name)[0] for name in loading.ignored}
        report = _report(loading.missing, renamed.values())
        model._adjust_missing_and_unexpected_keys(report)
        loading.missing = report.missing_keys - set(model._keys_to_ignore_on_save or ())
        loading.unexpected = {name for name in renamed if renamed[name] in report.unexpected_keys}
        return loading

    @staticmethod
    def _load_by_tensor(model: Any, shapes: Shapes, conversions: list[Any]) -> Loading:
        stored = {name: _Stored(shape) for name, shape in shapes.items()}
        settings = LoadStateDictConfig(device_map={"": "meta"}, weight_mapping=conversions)
        with _without_progress_bar():
            report, _ = loader.convert_and_load_state_dict_in_model(model, stored, settings)
        misshapen = dict.fromkeys(report.conversion_errors, "cannot be put together from its parts")
        for name, given, wanted in report.mismatched_keys:
            misshapen[name] = f"has the shape {list(given)}, and not {list(wanted)}"
        ignored = {name for name, tensor in stored.items() if not tensor.is_read}
        return Loading(report.missing_keys - misshapen.keys(), misshapen, ignored)

    def _load_by_module(self, in_memory: dict[str, list[str]], state: Mapping[str, Any]) -> Loading:
        """A quantiser has its own names and shapes, and needs its hardware. So only modules are matched."""
        modules = {name for name, _ in self.model.named_modules(remove_duplicate=False)}

        def module_of(name: str) -> str:
            paths = list(itertools.accumulate(name.split(".")[:-1], "{}.{}".format))
            found = (path for path in reversed(paths) if path in modules)
            return next(found, "")

        def owner(name: str) -> str:
            """Empty if the name has no place in the model. A checkpoint may lack the model's prefix."""
            prefix = self.model.base_model_prefix
            found = module_of(name) or module_of(f"{prefix}.{name}")
            return name if name in state and found in ("", prefix) else "" if found == prefix else found

        filled = {owner(name) for names in in_memory.values() for name in names}
        return Loading(
            missing={name for name in state if owner(name) not in filled},
            ignored={name for name, names in in_memory.items() if not owner(names[0])},
        )


def why_unbuildable(kind: Any, config_kind: type, config: Mapping[str, Any]) -> Exception | None:
    """What `from_pretrained()` of a live model's class would raise for `config`.

    None also for a class that is never built from its config alone.
    """
    try:
        inspect.signature(kind).bind(config)
    except TypeError:
        return None
    try:
        if kind.config_class is config_kind:
            Architecture(kind, config)
    except Exception as error:
        return error
    return None


def _is_model_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)


def _classes_for(config: Mapping[str, Any], own: Sequence[type]) -> list[Any]:
    names = config.get("architectures")
    names = [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
    # A checkpoint's own code may differ from the class of transformers that has the same name.
    known = [] if "auto_map" in config else [getattr(transformers, name, None) for name in names]
    if named := [*filter(_is_model_class, known)] or [kind for kind in own if kind.__name__ in names]:
        return named
    model_type = config.get("model_type")
    if names or "auto_map" in config or str(model_type) not in transformers.CONFIG_MAPPING:
        return []
    settings = transformers.CONFIG_MAPPING[model_type]
    package = sys.modules[settings.__module__.rpartition(".")[0]]
    kinds = (getattr(package, name) for name in dir(package) if "Model" in name or "For" in name)
    return [
        kind
        for kind in kinds
        if _is_model_class(kind) and kind.config_class is settings and "PreTrained" not in kind.__name__
    ]


def architectures_of(config: Mapping[str, Any], own: Sequence[type] = ()) -> Iterator[Architecture]:
    """The models that a config.json may stand for, the likeliest first. No code of a checkpoint is run.

    That is the class which it names, in transformers or among `own`, or else each class of its model type.
    Then come the same classes with one switch flipped, such as `add_pooling_layer`, which no config records.
    What cannot be built here is passed over.
    """
    kinds = _classes_for(config, own)
    flipped = (
        (kind, {name: not parameter.default})
        for kind in kinds
        for name, parameter in inspect.signature(kind.__init__).parameters.items()
        if isinstance(parameter.default, bool)
    )
    for kind, switches in itertools.chain(((kind, {}) for kind in kinds), flipped):
        try:
            architecture = Architecture(kind, config, **switches)
        except Exception:
            # Constructors raise anything, for a library that is absent or an argument that they need.
            continue
        yield architecture
