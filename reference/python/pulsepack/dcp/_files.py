"""Where a step keeps each entry of a training state. docs/reference/dcp.md describes these files."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

from .._stored_names import WEIGHTS_FILE, WRAPPERS
from ..errors import BadCheckpointError, UnsupportedError, UsageError

STATE_INDEX = "dcp.json"
_VERSION = 1
_MODEL = "model"

KeyPath: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to an entry. DCP joins them with dots to name it."""


class Entry(NamedTuple):
    """Has `tensor`, a name in the step, or else `file`, an archive of values."""

    path: KeyPath
    tensor: str | None = None
    file: str | None = None


@dataclass
class StateFiles:
    tensor_names: dict[str, str]
    """By DCP's names. A tensor that is tied to an earlier one has none."""
    tensor_files: dict[str, str]
    """By the step's names, for the tensors that are not the model's."""
    files: dict[str, bytes]


def _find_model(
    paths: Collection[KeyPath], tensors: Collection[KeyPath], given: str | None
) -> KeyPath | None:
    """The keys that lead to the model's state. None stands for no model, and () for tensors at the top."""
    holders = {path[:depth] for path in paths for depth in (1, 2) if depth < len(path)}
    if given is not None:
        if found := [path for path in holders if ".".join(map(str, path)) == given]:
            return min(found, key=len)
        raise UsageError(f"the state has no key {given!r} with entries below it, which model_key names")
    if (_MODEL,) in holders:
        return (_MODEL,)
    at_top = [str(path[0]) for path in tensors if len(path) == 1]
    if not holders or any("." in name for name in at_top):
        return ()
    wrapped = [path for path in holders if path[1:] == (_MODEL,)]
    return wrapped[0] if len(wrapped) == 1 else None


def _folder(path: KeyPath, model: KeyPath | None) -> str:
    """A key that wraps the model often wraps the optimizer too, so each key in it gets a folder."""
    depth = 2 if model and len(model) == 2 and path[0] == model[0] else 1
    # Without dots, it cannot be hidden, lead upwards, or have the name of a file.
    parts = (quote(str(key), safe="", errors="surrogatepass").replace(".", "%2E") for key in path[:depth])
    return "/".join(part or "%" for part in parts)


def _model_names(paths: Mapping[str, KeyPath], depth: int) -> dict[str, str]:
    """As the bare model calls its tensors, unless two would then have one name."""
    given = {fqn: ".".join(map(str, path[depth:])) for fqn, path in paths.items()}
    bare = {fqn: WRAPPERS.sub("", name) for fqn, name in given.items()}
    if all(name.startswith("module.") for name in bare.values()):
        bare = {fqn: name.removeprefix("module.") for fqn, name in bare.items()}
    return next((it for it in (bare, given) if len(set(it.values())) == len(it)), {fqn: fqn for fqn in paths})


def _member(fqn: str) -> str:
    return quote(fqn, safe="", errors="surrogatepass") + ".pt"


def _archive(values: Mapping[str, bytes]) -> bytes:
    """Has no times and no compression, so that values which stay cost a delta nothing."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for fqn, data in sorted(values.items()):
            archive.writestr(zipfile.ZipInfo(_member(fqn)), data)
    return out.getvalue()


def read_values(path: str, data: bytes, fqns: Collection[str]) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {fqn: archive.read(_member(fqn)) for fqn in fqns}
    except (zipfile.BadZipFile, KeyError) as error:
        raise BadCheckpointError(
            f"{path!r} does not have the values that {STATE_INDEX} lists: {error}"
        ) from error


def arrange_state(
    paths: Mapping[str, KeyPath],
    memory: Mapping[str, Hashable],
    values: Mapping[str, bytes],
    model_key: str | None,
) -> StateFiles:
    """`memory` has the tensors in the state's order, with values that are equal for tied ones."""
    model = _find_model(paths.values(), [paths[fqn] for fqn in memory], model_key)

    def is_models(path: KeyPath) -> bool:
        return model is not None and (path[: len(model)] == model if model else len(path) == 1)

    names = _model_names({fqn: paths[fqn] for fqn in memory if is_models(paths[fqn])}, len(model or ()))
    taken = set(names.values())
    arranged = StateFiles({}, {}, {})
    entries: dict[str, Entry] = {}
    # Ties stay within a file, because each file can be pruned by itself.
    first_names: dict[Hashable, str] = {}
    for fqn, place in memory.items():
        file = WEIGHTS_FILE if fqn in names else f"{_folder(paths[fqn], model)}/tensors.safetensors"
        name = names.get(fqn, fqn)
        while fqn not in names and name in taken:
            name = f"_{name}"
        taken.add(name)
        entries[fqn] = Entry(paths[fqn], tensor=first_names.setdefault((file, place), name))
        if entries[fqn].tensor == name:
            arranged.tensor_names[fqn] = name
            if file != WEIGHTS_FILE:
                arranged.tensor_files[name] = file
    archives: dict[str, dict[str, bytes]] = defaultdict(dict)
    for fqn, data in values.items():
        file = f"{_folder(paths[fqn], model)}/values.zip"
        entries[fqn] = Entry(paths[fqn], file=file)
        archives[file][fqn] = data
    arranged.files = {file: _archive(it) for file, it in archives.items()} | {STATE_INDEX: _index(entries)}
    return arranged


def _index(entries: Mapping[str, Entry]) -> bytes:
    listed = {
        fqn: {field: value for field, value in entry._asdict().items() if value is not None}
        for fqn, entry in sorted(entries.items())
    }
    return json.dumps({"version": _VERSION, "entries": listed}, separators=(",", ":")).encode()


def read_index(text: bytes, tensors: Collection[str]) -> dict[str, Entry]:
    """Leaves out the tensors that the step lacks, as it may if a part of another step was published again."""
    try:
        index = json.loads(text)
        if index["version"] != _VERSION:
            raise UnsupportedError(f"{STATE_INDEX} has the version {index['version']!r}; upgrade pulsepack")
        entries = {
            fqn: Entry(tuple(it["path"]), it.get("tensor"), it.get("file"))
            for fqn, it in index["entries"].items()
        }
        for fqn, entry in entries.items():
            is_placed = isinstance(entry.file if entry.tensor is None else entry.tensor, str)
            if not is_placed or not entry.path or not all(isinstance(key, str | int) for key in entry.path):
                raise ValueError(f"the entry {fqn!r} has no path, or names no tensor or file")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadCheckpointError(f"{STATE_INDEX} is not the index of a training state: {error!r}") from error
    return {fqn: entry for fqn, entry in entries.items() if entry.tensor is None or entry.tensor in tensors}
