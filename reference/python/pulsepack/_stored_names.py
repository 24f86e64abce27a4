"""Matching a program's tensor names to a checkpoint's. The library itself matches names only exactly."""

import re
from collections.abc import Iterable, Mapping

from . import _core

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_FILE = "adapter_model.safetensors"

WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
"""What torch.compile, activation checkpointing and FSDP add to names."""


def without_wrappers(name: str) -> str:
    """Also removes DDP's prefix, which in a model may be the name of a real submodule."""
    return re.sub(r"^(module\.)+", "", WRAPPERS.sub("", name))


def _without_first_part(name: str) -> str:
    """Hub checkpoints often lack the model's prefix, such as `transformer.`."""
    return name.split(".", 1)[-1]


_GUESSES = without_wrappers, _without_first_part, lambda name: _without_first_part(without_wrappers(name))


class StoredNames:
    """The tensor names of a checkpoint, in which one that several files have is spelled PATH:NAME."""

    def __init__(
        self,
        file_of_tensor: Mapping[str, str],
        shard_index: bytes | None = None,
        weights_file: str = WEIGHTS_FILE,
        extra_files: Iterable[str] = (),
    ) -> None:
        self.all = set(file_of_tensor)
        files = set(file_of_tensor.values())
        shards = set() if shard_index is None else set(_core.read_shard_index(shard_index).values())
        # As in from_pretrained(), the single file wins over an index, and a later shard over an earlier one.
        read = (files & {weights_file} or shards) | (files & {ADAPTER_FILE})
        self.loaded = {name: name for name in file_of_tensor}
        """The stored name for each name that a loader reads. It passes over variants and other files."""
        if read:
            read.update(extra_files)
            in_order = sorted(file_of_tensor.items(), key=lambda item: item[1])
            self.loaded = {name.removeprefix(f"{file}:"): name for name, file in in_order if file in read}
        self._known = {name: name for name in file_of_tensor} | self.loaded

    def match(self, names: Iterable[str], *, guess: bool = True) -> dict[str, str]:
        """The stored name for each of `names`. One without a match maps to itself."""
        matched = {name: self._known.get(name, name) for name in names}
        free = self.all.difference(matched.values())
        for shorten in _GUESSES if guess and free else ():
            for name, stored in matched.items():
                if stored not in self.all and (found := self._known.get(shorten(str(name)), "")) in free:
                    matched[name] = found
                    free.remove(found)
        return matched
