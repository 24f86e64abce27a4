"""The files that go with a model's weights: its config, generation config and custom code."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._settings import Arrangement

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


def _without_incidental(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {
            str(key): _without_incidental(value) for key, value in settings.items() if key not in _INCIDENTAL
        }
    return list(map(_without_incidental, settings)) if isinstance(settings, list | tuple) else settings


def _keeps_given_file(name: str, settings: Any, arrangement: Arrangement) -> bool:
    """A file that the user names is always kept. One from a folder is kept if it agrees with the model."""
    if name in arrangement.files or any(path.name == name for path in arrangement.file_sources):
        return True
    for folder in [*reversed(arrangement.file_sources), *filter(None, [arrangement.like])]:
        if (folder / name).is_file():
            if settings is None:
                return True
            return bool(
                _without_incidental(type(settings).from_pretrained(folder).to_dict())
                == _without_incidental(settings.to_dict())
            )
    return False


def with_model_files(arrangement: Arrangement, model: Any, is_untied: bool) -> Arrangement:
    from transformers.dynamic_module_utils import custom_object_save

    config = copy.deepcopy(model.config)
    is_cast = arrangement.cast_to_bf16 and str(model.dtype) == "torch.float32"
    config.dtype = "bfloat16" if is_cast else str(model.dtype).removeprefix("torch.")
    config.architectures = [type(model).__name__]
    if is_untied:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    settings = {"config.json": config}
    if model.can_generate():
        settings["generation_config.json"] = model.generation_config

    def save(folder: str) -> None:
        if model._auto_class is not None:
            custom_object_save(model, folder, config=config)
        for setting in settings.values():
            setting.save_pretrained(folder)

    files = {
        name: data
        for name, data in saved_files(save).items()
        if not _keeps_given_file(name, settings.get(name), arrangement)
    }
    return replace(arrangement, files=files | arrangement.files)
