"""The files that go with a model of transformers: its config, its generation config and its custom code."""

import contextlib
import copy
import functools
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._config_fit import as_json, config_differences
from ._settings import Arrangement
from ._stored_names import ADAPTER_CONFIG_FILE

CONFIG_FILE = "config.json"

# These differ between a model and the checkpoint that it came from, and loading needs none of them to agree.
_INCIDENTAL = {
    "_commit_hash",
    "_from_model_config",
    "_name_or_path",
    "architectures",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "use_cache",
}


# These say where an adapter came from.
_ORIGIN = {"auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision"}


def saved_files(save: Callable[[str], object]) -> dict[str, bytes]:
    """What `save` writes into a folder."""
    with tempfile.TemporaryDirectory() as folder:
        save(folder)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _path_of(name: str, arrangement: Arrangement) -> Path | None:
    """Where the step's file `name` is on disk. A source replaces earlier ones, and the base."""
    for source in reversed(arrangement.file_sources):
        if (path := source / name if source.is_dir() else source).name == name and path.is_file():
            return path
    base = arrangement.like
    return base / name if base is not None and (base / name).is_file() else None


def carried_file(name: str, arrangement: Arrangement) -> bytes | None:
    """The contents of the step's file `name`, if it has one."""
    if name in arrangement.files:
        return arrangement.files[name]
    path = _path_of(name, arrangement)
    if path is None or (name in arrangement.default_files and path.parent == arrangement.like):
        return arrangement.default_files.get(name)
    return path.read_bytes()


def _without_incidental(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {
            str(key): _without_incidental(value) for key, value in settings.items() if key not in _INCIDENTAL
        }
    return list(map(_without_incidental, settings)) if isinstance(settings, list | tuple) else settings


def _is_named(name: str, arrangement: Arrangement) -> bool:
    """Whether the user gave the file itself, and not just its folder."""
    return name in arrangement.files or _path_of(name, arrangement) in arrangement.file_sources


def _names_another_head(names: Any, model: Any) -> bool:
    """Engines choose the class by this name, so that of another head would load another model."""
    import transformers

    named = [name for name in names or () if name in dir(transformers)]
    return bool(named) and {kind.__name__ for kind in type(model).__mro__}.isdisjoint(named)


def _computes_alike(text: bytes, config: Any, model: Any) -> bool:
    try:
        given = json.loads(text)
        return not _names_another_head(given.get("architectures"), model) and not config_differences(
            given, config
        )
    except (ValueError, TypeError, AttributeError):
        return False


def _agrees(folder: Path, settings: Any, model: Any) -> bool:
    try:
        theirs = type(settings).from_pretrained(folder)
    except Exception:
        # What transformers cannot read must not go into the step either.
        return False
    if _names_another_head(getattr(theirs, "architectures", None), model):
        return False
    return bool(_without_incidental(theirs.to_dict()) == _without_incidental(settings.to_dict()))


def _keeps_given_file(name: str, settings: Any, model: Any, arrangement: Arrangement) -> bool:
    """A file from a folder must agree with the model. A config that is named need only compute alike."""
    if _is_named(name, arrangement):
        return name != CONFIG_FILE or _computes_alike(carried_file(name, arrangement) or b"", settings, model)
    path = _path_of(name, arrangement)
    return path is not None and (settings is None or _agrees(path.parent, settings, model))


def _as_json(value: Any) -> Any:
    """What json.dumps() writes for an object that it does not know."""
    for method in ("tolist", "to_dict"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, set):
        return sorted(value)
    if type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    raise TypeError


def _writable(settings: Any, left_out: list[str]) -> Any:
    """The settings without what JSON cannot hold, such as an object that a trainer has put there."""
    with contextlib.suppress(TypeError, ValueError):
        settings.to_json_string()
        return settings
    writable = copy.copy(settings)
    for name, value in vars(settings).items():
        if hasattr(value, "sub_configs"):
            vars(writable)[name] = _writable(value, left_out)
        elif not hasattr(value, "to_dict"):
            try:
                vars(writable)[name] = json.loads(json.dumps(value, default=_as_json))
            except (TypeError, ValueError):
                vars(writable)[name] = None
                left_out.append(name)
    return writable


def _loadable(generation: Any, left_out: list[str]) -> Any:
    """Leaves out the settings of a generation config that would make `from_pretrained()` raise."""

    def loads(values: dict[str, Any]) -> bool:
        try:
            type(generation)(**values)
        except Exception:
            return False
        return True

    values = json.loads(generation.to_json_string(keys_to_pop=["compile_config"]))
    if loads(values):
        return generation
    kept: dict[str, Any] = {}
    # One setting may need another that comes after it, so there are two rounds.
    for name in [*values, *values]:
        if loads(kept | {name: values[name]}):
            kept[name] = values[name]
    left_out.extend(values.keys() - kept.keys())
    return type(generation)(**kept)


def _setting_names(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and name.endswith("_config"):
            yield from _setting_names(value)
        elif value is not None:
            yield name


def _without_setting(fields: dict[str, Any], name: str, as_null: bool) -> dict[str, Any]:
    return {
        key: None if key == name else _without_setting(it, name, as_null) if isinstance(it, dict) else it
        for key, it in fields.items()
        if key != name or as_null
    }


@functools.lru_cache(maxsize=8)
def _buildable(kind: type, config_kind: Any, text: str) -> tuple[str, str | None]:
    """The config without the setting that keeps `kind` from being built, if that changes no computation.

    Also returns the setting's name. The load check refuses a config that this cannot mend.
    """
    from ._architecture import why_unbuildable

    fields = json.loads(text)
    if why_unbuildable(kind, config_kind, fields) is not None:
        for name in sorted(set(_setting_names(fields))):
            # Null comes first, because the default of a token's id would be some other token.
            for mended in (_without_setting(fields, name, as_null) for as_null in (True, False)):
                if config_differences(mended, fields) or why_unbuildable(kind, config_kind, mended):
                    continue
                # The class may fill the gap with a value that does change the computation.
                filled = config_kind.from_dict(as_json(mended)).to_json_string()
                if not config_differences(json.loads(filled), fields):
                    return filled, name
    return text, None


def _replaced(name: str, owner: str) -> str:
    return f"the given {name} describes another {owner} than the trainer's, so the step has the {owner}'s own"


def with_adapter_files(arrangement: Arrangement, config: Any) -> tuple[Arrangement, list[str]]:
    """Adds the adapter's config, unless a given one differs only in its origin. Also returns warnings."""

    def meaning(text: bytes) -> object:
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            return {
                # PEFT writes these sets in any order.
                name: sorted(it) if isinstance(it, list) and "modules" in name else it
                for name, it in json.loads(text).items()
                if name not in _ORIGIN
            }
        return None

    own = saved_files(config.save_pretrained)
    arrangement = replace(arrangement, default_files=own | arrangement.default_files)
    text = own[ADAPTER_CONFIG_FILE]
    if meaning(carried_file(ADAPTER_CONFIG_FILE, arrangement) or b"") == meaning(text):
        return arrangement, []
    warnings = (
        [_replaced(ADAPTER_CONFIG_FILE, "adapter")] if _is_named(ADAPTER_CONFIG_FILE, arrangement) else []
    )
    return replace(arrangement, files=arrangement.files | {ADAPTER_CONFIG_FILE: text}), warnings


def with_model_files(arrangement: Arrangement, model: Any, unties: bool) -> tuple[Arrangement, list[str]]:
    """Adds the model's files. Also returns warnings about what was given and is not in them.

    `save_pretrained()` of a config refuses settings that only look odd, so the text is written directly.
    """
    from transformers.dynamic_module_utils import custom_object_save

    left_out: list[str] = []
    config = copy.deepcopy(_writable(model.config, left_out))
    is_cast = arrangement.cast_to_bf16 and str(model.dtype) == "torch.float32"
    config.dtype = "bfloat16" if is_cast else str(model.dtype).removeprefix("torch.")
    config.architectures = [type(model).__name__]
    # This names the file from which the model came.
    vars(config).pop("transformers_weights", None)
    if unties:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False

    def save_code(folder: str) -> None:
        for part in (model, config):
            if part._auto_class is not None:
                custom_object_save(part, folder, config=config)

    files = saved_files(save_code)
    kinds: tuple[Any, Any] = type(model), type(config)
    text, dropped = _buildable(kinds[0], kinds[1], config.to_json_string())
    files[CONFIG_FILE] = text.encode()
    if dropped is not None:
        left_out.append(dropped)
        config = type(config).from_dict(as_json(json.loads(text)))
    settings = {CONFIG_FILE: config}
    if model.can_generate() and getattr(model, "generation_config", None) is not None:
        generation = _loadable(_writable(model.generation_config, left_out), left_out)
        settings["generation_config.json"] = generation
        files["generation_config.json"] = generation.to_json_string(keys_to_pop=["compile_config"]).encode()
    files = {
        name: data
        for name, data in files.items()
        if not _keeps_given_file(name, settings.get(name), model, arrangement)
    }
    warnings = []
    if left_out:
        warnings.append(f"left out the settings {sorted(left_out)}, with which the step would not load")
    if CONFIG_FILE in files and _is_named(CONFIG_FILE, arrangement):
        warnings.append(_replaced(CONFIG_FILE, "model"))
    return replace(arrangement, files=arrangement.files | files), warnings
