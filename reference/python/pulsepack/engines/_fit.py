"""Whether a running server, given a step's tensors, becomes the model that the step is."""

import json
import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._config_fit import config_differences, described, read_when_served
from .._stored_names import ADAPTER_FILE, INDEX_FILE, WEIGHTS_FILE
from ..errors import BadCheckpointError, UnsupportedError

# Loaders convert among these. Any other dtype belongs to a way of quantising.
_PLAIN_FLOATS = {"BF16", "F16", "F32", "F64"}
HEAD = re.compile(r"(^|\.)lm_head\.weight$")
_EMBEDDINGS = re.compile(r"(embed_tokens|embeddings?|embed_in|wte|shared)\.weight$")
_OLD_BUFFERS = re.compile(r"rotary_emb\.(inv_freq|..._cached)$|\.(attn|attention)\.(masked_)?bias$")
_LAYER = re.compile(r"^model\.layers\.(\d+)\.")
_CONFIG_FILES = "config.json", "hf_quant_config.json"
# In the order in which from_pretrained() looks for them.
_WEIGHTS_FILES = WEIGHTS_FILE, INDEX_FILE, "pytorch_model.bin", "pytorch_model.bin.index.json"


class Tensor(NamedTuple):
    dtype: str
    """As safetensors spells it."""
    shape: tuple[int, ...]
    stored: str
    """Its name in the step, which has the file's path in front if several files have that name."""


@dataclass(frozen=True)
class Outline:
    """A checkpoint without its values: the tensors that a loader reads, and the config if it has one."""

    tensors: dict[str, Tensor]
    config: dict[str, Any] | None
    files: tuple[str, ...] = ()
    """The weights files that a loader reads. The tensors are known only of safetensors files."""


Place: TypeAlias = frozenset[Hashable]
"""The parts of a server's model that a tensor fills. There are none if the server does not use it."""


def _config_in(files: Mapping[str, bytes], holder: str) -> dict[str, Any] | None:
    parsed = {}
    for name, data in files.items():
        try:
            parsed[name] = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise BadCheckpointError(f"{name} of {holder} is not JSON: {error}") from None
        if not isinstance(parsed[name], dict):
            raise BadCheckpointError(f"{name} of {holder} is not a JSON object")
    config: dict[str, Any] | None = parsed.get("config.json")
    if config is not None and "hf_quant_config.json" in parsed:
        config.setdefault("quantization_config", parsed["hf_quant_config.json"])
    return config


def _weights_files(
    paths: Collection[str], read: Callable[[str], bytes], config: Mapping[str, Any] | None
) -> tuple[str, ...]:
    """Those that from_pretrained() reads. Where it would find none, any safetensors file counts."""
    named = (config or {}).get("transformers_weights")
    first = next((it for it in (str(named), *_WEIGHTS_FILES) if it in paths), None)
    if first is None:
        return tuple(sorted(it for it in paths if it.endswith(".safetensors")))
    if not first.endswith(".index.json"):
        return (first,)
    return tuple(sorted(set(_core.read_shard_index(read(first)).values()).intersection(paths)))


def outline_of_step(step: _core.StepReader) -> Outline:
    """Reads the manifest and the config, and no tensor."""
    holder, paths = f"step {step.step()['step']}", step.files()
    if ADAPTER_FILE in paths:
        raise UnsupportedError(f"{holder} is an adapter; publish the model merged")
    config = _config_in({name: step.read_file(name) for name in _CONFIG_FILES if name in paths}, holder)
    files = _weights_files(paths, step.read_file, config)
    # A later shard wins over an earlier one. Files that no index joins may be rival models.
    is_one_model = len(files) == 1 or any(it.endswith(".index.json") for it in paths)
    tensors = {
        name.removeprefix(f"{file}:") if is_one_model else name: Tensor(dtype, tuple(shape), name)
        for name, file, dtype, shape, _ in sorted(step.tensors(), key=lambda it: it[1])
        if file in files
    }
    return Outline(tensors, config, files)


def outline_of_folder(folder: Path, files: Iterable[str] | None = None) -> Outline:
    """`files` are the weights files, if they are not those that from_pretrained() reads."""

    def read(name: str) -> bytes:
        return (folder / name).read_bytes()

    try:
        paths = {it.name for it in folder.glob("[!.]*")}
        config = _config_in({it: read(it) for it in _CONFIG_FILES if it in paths}, repr(str(folder)))
        files = _weights_files(paths, read, config) if files is None else tuple(sorted(files))
        tensors = {
            name: Tensor(dtype, shape, name)
            for file in files
            if file.endswith(".safetensors")
            for name, (dtype, shape) in _core.tensors_in_file(folder / file).items()
        }
    except OSError as error:
        raise BadCheckpointError(f"the checkpoint in {str(folder)!r} cannot be read: {error!r}") from None
    return Outline(tensors, config, files)


def usual_place(name: str, config: Mapping[str, Any] | None) -> Place:
    """What the loaders of both engines do. Layers past the last one predict tokens for a draft model."""
    layer, layers = _LAYER.match(name), (config or {}).get("num_hidden_layers")
    is_for_drafts = name.startswith("mtp.") or (layer and isinstance(layers, int) and int(layer[1]) >= layers)
    return frozenset(
        () if is_for_drafts or _OLD_BUFFERS.search(name) else [name.removeprefix("transformer.")]
    )


def misfit(number: int, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"step {number} does not fit the server: {reason}; the server keeps the model that it has, "
        "so restart it from that step"
    )


def listed(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"tensor {first!r}" + (f" and {len(others)} more" if others else "")


def _embeddings_of(head: Tensor, outline: Outline) -> list[Tensor]:
    return [it for name, it in outline.tensors.items() if _EMBEDDINGS.search(name) and it.shape == head.shape]


def _kind_of(tensor: Tensor) -> str:
    return "float" if tensor.dtype in _PLAIN_FLOATS else tensor.dtype


def _contents(places: Mapping[str, Place], tensors: Mapping[str, Tensor]) -> object:
    """What some tensors come to, however they are fused or split."""
    kinds = {_kind_of(tensors[name]) for name in places}
    return set().union(*places.values()), kinds, sum(math.prod(tensors[name].shape) for name in places)


def _says_tied(config: Mapping[str, Any] | None) -> bool:
    levels = config or {}, (config or {}).get("text_config") or {}
    return next((bool(it["tie_word_embeddings"]) for it in levels if "tie_word_embeddings" in it), False)


@dataclass(frozen=True)
class Fit:
    """How a step goes into a server."""

    number: int
    names: dict[str, str]
    """The stored tensor for each name that the server's loader is to get."""
    shared: list[tuple[str, str]]
    """Pairs of stored tensors that are one tensor in the server."""

    def check_values(self, read: Callable[[str], Any]) -> None:
        """`read` gives the bytes of a stored tensor, as an array. Few steps make it read any."""
        for copy, original in self.shared:
            if not np.array_equal(read(copy), read(original)):
                raise misfit(
                    self.number,
                    f"its tensor {copy!r} differs from {original!r}, and the server has the two tied "
                    "('tie_word_embeddings')",
                )


def check_config(number: int, step: Outline, server: Outline, holder: str = "the server") -> None:
    """A side without a config is judged by its tensors alone."""
    if step.config is None or server.config is None:
        return
    read = read_when_served(step.config, server.config)
    if differences := config_differences(step.config, server.config, read=read):
        raise misfit(number, described(differences, holder))


def check_fit(
    number: int,
    step: Outline,
    server: Outline,
    *,
    place_of: Callable[[str, Tensor], Place] | None = None,
    is_tied: bool | None = None,
) -> Fit:
    """Raises UnsupportedError, naming what differs. The caller goes on to Fit.check_values().

    server: the checkpoint that the server was started from.
    place_of: is asked about the names that only one side has.
    is_tied: whether the server's head is its embeddings. By default, its checkpoint tells.
    """
    if not step.tensors and (server.tensors or not step.files):
        found = f", only {step.files[0]!r}" if step.files else ""
        raise UnsupportedError(
            f"step {number} has no weights in the safetensors format{found}; "
            "save the model as safetensors and publish it again"
        )
    check_config(number, step, server)
    place_of = place_of or (lambda name, _: usual_place(name, server.config))
    given, wanted = dict(step.tensors), dict(server.tensors)
    heads = {name: it for name, it in (wanted | given).items() if HEAD.search(name)}
    says_tied = _says_tied(server.config)
    shared = []
    for name, head in heads.items():
        # A checkpoint may have a copy of a tied head, or not.
        if not (embeddings := _embeddings_of(head, step)):
            continue
        if is_tied or (is_tied is None and (says_tied or not any(map(HEAD.search, server.tensors)))):
            wanted.pop(name, None)
            if given.pop(name, None):
                shared.append((head.stored, embeddings[0].stored))
        elif says_tied:
            given.setdefault(name, embeddings[0])

    pairs = {name: wanted[name] for name in given.keys() & wanted.keys()}
    lacking = {name: place for name in wanted.keys() - pairs if (place := place_of(name, wanted[name]))}
    unknown = {name: place for name in given.keys() - pairs if (place := place_of(name, given[name]))}
    free = {place: name for name, place in sorted(lacking.items())}
    for name in sorted(unknown):
        if other := free.pop(unknown[name], None):
            pairs[name] = wanted[other]
            del lacking[other], unknown[name]
    if _contents(unknown, given) != _contents(lacking, wanted):
        reasons = [f"it lacks {listed(lacking)}"] if lacking else []
        reasons += [f"the server has no {listed(unknown)}"] if unknown else []
        raise misfit(number, ", and ".join(reasons))

    for name, theirs in sorted(pairs.items()):
        ours = given[name]
        if (ours.shape, _kind_of(ours)) != (theirs.shape, _kind_of(theirs)) and place_of(name, theirs):
            shown = [f"{it.dtype} {list(it.shape)}" for it in (ours, theirs)]
            raise misfit(number, f"tensor {name!r} is {shown[0]} in the step and {shown[1]} in the server")
    return Fit(number, {name: given[name].stored for name in (*pairs, *unknown)}, shared)
