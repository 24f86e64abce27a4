"""The files that go with a model of transformers: its config, its generation config and its custom code."""

import contextlib
import copy
import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._settings import Arrangement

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


def _agrees(folder: Path, settings: Any, model: Any) -> bool:
    import transformers

    try:
        theirs = type(settings).from_pretrained(folder)
    except Exception:
        # What transformers cannot read must not go into the step either.
        return False
    # Engines choose the class by this name, so that of another head would load another model.
    named = [name for name in getattr(theirs, "architectures", None) or () if name in dir(transformers)]
    if named and {kind.__name__ for kind in type(model).__mro__}.isdisjoint(named):
        return False
    return bool(_without_incidental(theirs.to_dict()) == _without_incidental(settings.to_dict()))


def _keeps_given_file(name: str, settings: Any, model: Any, arrangement: Arrangement) -> bool:
    """A file that the user names is always kept. One from a folder is kept if it agrees with the model."""
    path = _path_of(name, arrangement)
    if name in arrangement.files or path in arrangement.file_sources:
        return True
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


def with_model_files(arrangement: Arrangement, model: Any, unties: bool) -> tuple[Arrangement, list[str]]:
    """Adds the model's files. Also returns the settings that they lack, because no file could hold them.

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

    files = saved_files(save_code) | {CONFIG_FILE: config.to_json_string().encode()}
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
    return replace(arrangement, files=files | arrangement.files), sorted(left_out)
