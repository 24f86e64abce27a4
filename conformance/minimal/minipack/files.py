"""Checkpoints on disk: "Files" in spec/model.md, and "The base" in spec/delta-file.md."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from .cursor import Cursor
from .errors import Refusal, require
from .flatbuffers import Table
from .model import EMPTY_DIRECTORY, OPAQUE, SAFETENSORS, Checkpoint, Layout, shared


def read_blocks(file: BinaryIO, offset: int, blocks: Iterable[tuple[int, int]]) -> list[bytes]:
    file.seek(offset)
    return [shared(file.read(length)) for _, length in blocks]


def read_items(layout: Layout, sources: list[Path]) -> list[list[bytes]]:
    items: list[list[bytes]] = [[] for _ in layout.item_sizes]
    offsets, by_file = item_offsets(layout), defaultdict(list)
    for item, size in enumerate(layout.item_sizes):
        if size:
            by_file[layout.item_files[item]].append(item)
    for number, in_file in by_file.items():
        with sources[number].open("rb") as file:
            for item in in_file:
                items[item] = read_blocks(file, offsets[item], layout.blocks_of(item))
    return items


def parse_safetensors(path: Path, file: int) -> tuple[int, list[Table]]:
    """The size of the header, and the tensors. `Layout` checks that they leave no gap."""
    with path.open("rb") as source:
        header_size = Cursor(source.read(8), "DLF-10").number(8)
        require(header_size <= 100_000_000, "a safetensors header is too long")
        text = source.read(header_size)
    tensors = []
    try:
        for name, member in json.loads(text.rstrip(b" \t\r\n\0").decode("utf-8-sig")).items():
            if name == "__metadata__":
                continue
            if isinstance(member, dict):
                member = [member["dtype"], member["shape"], member["data_offsets"]]
            dtype, shape, (start, end) = member
            numbers_fit = all(type(number) is int and 0 <= number < 2**64 for number in [*shape, start, end])
            require(numbers_fit and isinstance(shape, list) and start <= end, f"{name!r} has a bad number")
            (name + dtype).encode()  # Fails on what is no text, such as half of a surrogate pair.
            tensor = Table(name=name, dtype=dtype, shape=shape, file=file, offset=start, size=end - start)
            tensors.append(tensor)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refusal("malformed", f"a safetensors header is not valid: {error!r}") from error
    own_size = 8 + header_size
    require(own_size + sum(t.size for t in tensors) == path.stat().st_size, "tensors do not fill their file")
    return own_size, tensors


def load(
    root: Path, kinds: dict[str, int], error_class: str, segments: dict[str, list[Table]] | None = None
) -> Checkpoint:
    """Reads the files with these paths and kinds. A `root` that is a file stands for the only one."""
    files, sources, tensors = [], [], []
    try:
        is_one_file = list(kinds.values()) in ([OPAQUE], [SAFETENSORS])
        require(root.is_dir() or is_one_file, "one file stands for a directory")
        for number, (path, kind) in enumerate(sorted(kinds.items())):
            source, own_size = root / path if root.is_dir() else root, 0
            if kind != EMPTY_DIRECTORY:
                require(source.is_file(), f"{path!r} is absent")
                own_size = source.stat().st_size
            if kind == SAFETENSORS:
                own_size, described = parse_safetensors(source, number)  # MOD-11
                tensors += described
            files.append(Table(path=path, kind=kind, own_size=own_size, segments=None))
            if segments and segments[path]:
                files[-1].segments, files[-1].plain_hash = segments[path], None
            sources.append(source)
        layout = Layout(files, sorted(tensors, key=lambda tensor: (tensor.name, tensor.file)))
    except Refusal as refusal:
        raise Refusal(error_class, f"{root}: {refusal}") from refusal
    return Checkpoint(layout, read_items(layout, sources))


def item_offsets(layout: Layout) -> list[int]:
    """Where each item starts in its file (MOD-12)."""
    return [layout.files[t.file].own_size + t.offset for t in layout.tensors] + [0] * len(layout.files)


def scan(root: Path, is_excluded: Callable[[str], bool] = lambda path: False) -> Checkpoint:
    """Reads a checkpoint for a writer: one file, or all that is in a directory."""
    require(root.exists(), f"{root} does not exist", "not_found")

    def list_files() -> dict[Path, tuple[int, int]]:
        paths = root.rglob("*") if root.is_dir() else [root]
        leaves = (path for path in paths if not path.is_dir() or not any(path.iterdir()))
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in leaves}

    before, kinds = list_files(), {}
    for path in before:
        kind = EMPTY_DIRECTORY if path.is_dir() else SAFETENSORS if path.suffix == ".safetensors" else OPAQUE
        name = path.relative_to(root).as_posix() if root.is_dir() else root.name
        if not is_excluded(name):
            kinds[name] = kind
    checkpoint = load(root, kinds, "bad_checkpoint")
    require(list_files() == before, f"WRI-9: {root} changed while it was read", "bad_checkpoint")
    return checkpoint


def save(checkpoint: Checkpoint, out: Path, single_file: bool = False) -> None:
    """ERR-1: nothing is at `out` until all of it is."""
    layout = checkpoint.layout
    pieces = defaultdict(list)
    for file_number, offset, blocks in zip(
        layout.item_files, item_offsets(layout), checkpoint.items, strict=True
    ):
        if blocks:
            pieces[file_number].append((offset, blocks))

    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        root = Path(scratch) / "result"
        root.mkdir()
        for number, file in enumerate(layout.files):
            if number in checkpoint.dropped_files:
                continue
            path = root / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.kind == EMPTY_DIRECTORY:
                path.mkdir()
            else:
                with path.open("wb") as output:
                    for offset, blocks in pieces[number]:
                        output.seek(offset)
                        output.writelines(blocks)
        (root / layout.files[0].path if single_file else root).rename(out)
