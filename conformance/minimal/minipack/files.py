"""Checkpoints on disk: "Files" in spec/model.md, and "The base" in spec/delta-file.md."""

import json
import tempfile
from pathlib import Path

from .cursor import Cursor
from .errors import Refusal, require
from .flatbuffers import Table
from .model import EMPTY_DIRECTORY, OPAQUE, SAFETENSORS, Checkpoint, Layout


def parse_safetensors(content: bytes, file: int) -> list[tuple[Table, bytes]]:
    """Each tensor with its bytes. `Layout` checks that they leave no gap."""
    cursor = Cursor(content, "DLF-10")
    text, data = cursor.take(cursor.number(8)), cursor.rest()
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
            tensors.append((tensor, data[start:end]))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refusal("malformed", f"a safetensors header is not valid: {error!r}") from error
    require(sum(tensor.size for tensor, _ in tensors) == len(data), "tensors do not fill their file")
    return tensors


def load(root: Path, kinds: dict[str, int], error_class: str) -> Checkpoint:
    """Reads the files with these paths and kinds. A `root` that is a file stands for the only one."""
    files, own_bytes, tensors = [], [], []
    try:
        is_one_file = list(kinds.values()) in ([OPAQUE], [SAFETENSORS])
        require(root.is_dir() or is_one_file, "one file stands for a directory")
        for number, (path, kind) in enumerate(sorted(kinds.items())):
            content = b""
            if kind != EMPTY_DIRECTORY:
                source = root / path if root.is_dir() else root
                require(source.is_file(), f"{path!r} is absent")
                content = source.read_bytes()
            if kind == SAFETENSORS:
                tensors += parse_safetensors(content, number)  # MOD-11
                content = content[: 8 + int.from_bytes(content[:8], "little")]
            files.append(Table(path=path, kind=kind, own_size=len(content)))
            own_bytes.append(content)
        tensors.sort(key=lambda pair: (pair[0].name, pair[0].file))
        layout = Layout(files, [tensor for tensor, _ in tensors])
    except Refusal as refusal:
        raise Refusal(error_class, f"{root}: {refusal}") from refusal
    return Checkpoint(layout, [data for _, data in tensors] + own_bytes)


def scan(root: Path) -> Checkpoint:
    """Reads a checkpoint for a writer: one file, or all that is in a directory."""
    require(root.exists(), f"{root} does not exist", "not_found")

    def list_files() -> dict[Path, tuple[int, int]]:
        paths = root.rglob("*") if root.is_dir() else [root]
        leaves = (path for path in paths if not path.is_dir() or not any(path.iterdir()))
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in leaves}

    before, kinds = list_files(), {}
    for path in before:
        kind = EMPTY_DIRECTORY if path.is_dir() else SAFETENSORS if path.suffix == ".safetensors" else OPAQUE
        kinds[path.relative_to(root).as_posix() if root.is_dir() else root.name] = kind
    checkpoint = load(root, kinds, "bad_checkpoint")
    require(list_files() == before, f"WRI-9: {root} changed while it was read", "bad_checkpoint")
    return checkpoint


def save(checkpoint: Checkpoint, out: Path, single_file: bool = False) -> None:
    """ERR-1: nothing is at `out` until all of it is."""
    layout = checkpoint.layout
    pieces = [[(0, own_bytes)] for own_bytes in checkpoint.items[len(layout.tensors) :]]
    for tensor, data in zip(layout.tensors, checkpoint.items, strict=False):
        pieces[tensor.file].append((layout.files[tensor.file].own_size + tensor.offset, data))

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
                path.write_bytes(b"".join(data for _, data in sorted(pieces[number])))
        (root / layout.files[0].path if single_file else root).rename(out)
