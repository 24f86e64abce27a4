"""The weights in a folder that gives files to a step. The library leaves them out, as copies of the model."""

import json
import os
import re
from pathlib import Path

from ._model_files import CONFIG_FILE
from ._settings import Arrangement
from ._stored_names import INDEX_FILE
from .errors import UsageError

_WEIGHTS = re.compile(r"\.(safetensors|bin|pth?|pth\.tar|ckpt|h5|msgpack|np[yz])$")
# The library does not know these as weights, so each step would carry them, stale.
_PACKED_WEIGHTS = re.compile(r"\.(safetensors|bin|pt|ckpt)\.(tar|zip|gz|zst|xz)[.a-z]*$")
# A base keeps its safetensors files, but only those that loaders read by default get the new values.
_VARIANT = re.compile(r"model(-\d+-of-\d+)?\.[^.]+\.safetensors")
_NOT_OF_THE_MODEL = re.compile(r"tokenizer|vocab|^\._|optim|scheduler|scaler|rng_state|training_args")
# The library leaves these out whole.
_SKIPPED_FOLDER = re.compile(r"onnx|coreml|openvino|original|\.git|\.cache|consolidated.*|checkpoint-.*")
# A trainer's state, and an export for Apple's GPUs.
_COPY_FOLDER = re.compile(r"global_step\d+|metal")


def _settings_in(folder: Path) -> tuple[object, object] | None:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        return config["model_type"], config.get("architectures")
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _check_folder(root: Path, arrangement: Arrangement) -> None:
    is_base = root == arrangement.like
    way_out = (
        "give a copy of the folder without it"
        if is_base
        else "name the files that you want, not their folder"
    )
    model = _settings_in(root)
    for place, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not _SKIPPED_FOLDER.fullmatch(name))
        folder = Path(place)
        inner = folder.relative_to(root)
        has_variants = is_base and folder == root and not {"model.safetensors", INDEX_FILE}.isdisjoint(names)
        for name in sorted(names):
            is_stale = _PACKED_WEIGHTS.search(name) or (has_variants and _VARIANT.fullmatch(name))
            if is_stale and not _SKIPPED_FOLDER.fullmatch(name):
                raise UsageError(
                    f"{str(folder / name)!r} holds weights, which would go stale in every step; {way_out}"
                )
        # Another save of the same model has the same config.
        is_copy = any(map(_COPY_FOLDER.fullmatch, inner.parts)) or (model and _settings_in(folder) == model)
        # A base keeps its safetensors files, and loaders prefer those.
        is_kept = is_base and any(name.endswith(".safetensors") for name in names)
        if folder == root or is_copy or is_kept:
            continue
        for name in sorted(filter(_WEIGHTS.search, names)):
            if not _NOT_OF_THE_MODEL.search(name) and (inner / name).as_posix() not in arrangement.files:
                raise UsageError(
                    f"the step would lack the weights in {str(folder / name)!r}; if the model needs them, "
                    f"save it whole and publish that folder with pulsepack.archive(), or else {way_out}"
                )


def check_folder_weights(arrangement: Arrangement) -> None:
    """Refuses a folder with weights that are another part of the model, or that would be carried stale."""
    for root in [*arrangement.file_sources, *filter(None, [arrangement.like])]:
        _check_folder(root, arrangement)
