"""Has SGLang read the files that from_pretrained() reads. By itself it takes any that it finds."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from .. import _core
from .._stored_names import INDEX_FILE, WEIGHTS_FILE
from ..errors import Error, IoError

_WEIGHTS_SUFFIXES = ".safetensors", ".bin", ".pt"
_TRAINERS_FILES = {"training_args.bin", "optimizer.bin", "optimizer.pt", "scheduler.pt", "scaler.pt"}


def read_by_sglang(folder: Path, load_format: str) -> set[str]:
    """The files that its loader takes. There are none if it would fail."""
    start = "consolidated" if load_format == "mistral" else "[!.]"
    by_suffix = ({it.name for it in folder.glob(f"{start}*{suffix}")} for suffix in _WEIGHTS_SUFFIXES)
    found = next(filter(None, by_suffix), set[str]())
    if not any(name.endswith(".safetensors") for name in found):
        return found - _TRAINERS_FILES
    index = folder / ("consolidated.safetensors.index.json" if load_format == "mistral" else INDEX_FILE)
    if not index.is_file():
        return {WEIGHTS_FILE} if found == {WEIGHTS_FILE, "consolidated.safetensors"} else found
    try:
        shards = set(_core.read_shard_index(index.read_bytes()).values())
    except (OSError, Error):
        return set()
    return found & shards if all((folder / it).is_file() for it in shards) else set()


def folder_with_only(files: Sequence[str], folder: Path, links: Path, load_format: str) -> Path:
    """`folder` itself where that will do, since SGLang names its model after the path. Otherwise `links`."""
    if read_by_sglang(folder, load_format) == set(files):
        return folder
    try:
        targets = {
            it.name: it
            for it in folder.glob("[!.]*")
            if not it.name.removesuffix(".index.json").endswith(_WEIGHTS_SUFFIXES)
        }
        # The loader does not look into subfolders.
        start = "consolidated" if load_format == "mistral" else "model"
        targets |= {f"{start}-{n:05}{Path(it).suffix}": folder / it for n, it in enumerate(files)}
        shutil.rmtree(links, ignore_errors=True)
        links.mkdir(parents=True)
        for name, target in targets.items():
            (links / name).symlink_to(os.path.abspath(target))
    except OSError as error:
        raise IoError(
            f"SGLang would read other files in {str(folder)!r} than the model's, and links to those cannot "
            f"be made in {str(links)!r}: {error.strerror}"
        ) from None
    return links
