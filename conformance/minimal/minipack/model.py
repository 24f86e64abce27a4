"""spec/model.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from math import prod

from .blocks import BLOCK_SIZE
from .cursor import ascends
from .errors import limit, require
from .features.segments import piece_sizes
from .flatbuffers import Table

OPAQUE, SAFETENSORS, EMPTY_DIRECTORY = 1, 2, 3
ZEROS = bytes(BLOCK_SIZE)

DTYPES_OF_BITS = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E4M3FNUZ F8_E5M2FNUZ F8_E8M0",
    16: "U16 I16 F16 BF16",
    32: "U32 I32 F32",
    64: "U64 I64 F64 C64",
}
BITS = {dtype: bits for bits, dtypes in DTYPES_OF_BITS.items() for dtype in dtypes.split()}


def check_path(path: str) -> None:
    components = path.encode().split(b"/")
    limit(len(path.encode()), 1024, "the size of a path")
    limit(len(components), 32, "the depth of a path")
    for component in components:
        limit(len(component), 255, "the size of a path's component")
        forbidden = component.lower() in (b"", b".", b"..", b".pulsepack") or b"\0" in component
        require(not forbidden, f"MOD-1: {path!r} is no valid path")


def check_files(files: list[Table]) -> None:
    limit(len(files), 2**20, "the number of files")
    require(ascends(file.path for file in files), "MOD-2: paths do not ascend")
    paths = {file.path.encode() for file in files}
    for file in files:
        components = file.path.encode().split(b"/")
        check_path(file.path)
        for depth in range(len(components)):
            require(b"/".join(components[:depth]) not in paths, f"MOD-3: {file.path!r} is inside a file")
        require(file.kind != 0, f"MOD-4: {file.path!r} has no kind")
        require(file.kind <= EMPTY_DIRECTORY, f"MOD-4: {file.path!r} has an unknown kind", "unsupported")
        require(file.kind != EMPTY_DIRECTORY or file.own_size == 0, f"MOD-5: {file.path!r} has a size")
        limit(file.own_size, 2**46, "the size of a file")


def check_tensors(files: list[Table], tensors: list[Table]) -> None:
    limit(len(tensors), 2**22, "the number of tensors")
    require(ascends((tensor.name, tensor.file) for tensor in tensors), "MOD-7: tensors do not ascend")
    ends = [0] * len(files)
    for tensor in sorted(tensors, key=lambda tensor: (tensor.offset, tensor.size)):
        name = tensor.name
        limit(len(tensor.name.encode()), 1024, "the size of a tensor's name")
        limit(len(tensor.dtype.encode()), 32, "the size of a dtype")
        limit(len(tensor.shape), 32, "the number of dimensions")
        limit(tensor.size, 2**46, "the size of a tensor")
        require(tensor.file < len(files), f"MOD-6: {name!r} is in no file")
        require(files[tensor.file].kind == SAFETENSORS, f"MOD-6: {name!r} is not in a safetensors file")
        require(tensor.dtype, f"MOD-8: {name!r} has no dtype")
        if tensor.dtype in BITS:  # MOD-9
            require(
                BITS[tensor.dtype] * prod(tensor.shape) == 8 * tensor.size, f"MOD-8: {name!r} is missized"
            )
        require(tensor.offset == ends[tensor.file], f"MOD-10: a gap or an overlap comes before {name!r}")
        ends[tensor.file] += tensor.size


def cut(data: bytes, size: int = BLOCK_SIZE) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def shared(block: bytes) -> bytes:
    """One object for all full blocks of zeros, so that gigabytes of them take no memory."""
    return ZEROS if block.startswith(ZEROS) else block


class Layout:
    """A valid layout, with lists that have an entry for each item."""

    def __init__(self, files: list[Table], tensors: list[Table]) -> None:
        check_files(files)
        check_tensors(files, tensors)
        self.files, self.tensors = files, tensors
        self.item_files: list[int] = [tensor.file for tensor in tensors] + list(range(len(files)))
        self.item_sizes: list[int] = [tensor.size for tensor in tensors] + [file.own_size for file in files]
        limit(sum(self.item_sizes), 2**46, "the size of a checkpoint")
        cut_files = {i: file for i, file in enumerate(files, len(tensors)) if file.segments}
        self.plain_hashes: dict[int, bytes] = {item: file.plain_hash for item, file in cut_files.items()}
        self.pieces = [
            piece_sizes(cut_files[i], cut_files[i].kind == OPAQUE) if i in cut_files else [size]
            for i, size in enumerate(self.item_sizes)
        ]
        counts = (sum(-(-size // BLOCK_SIZE) for size in sizes) for sizes in self.pieces)
        *self.first_blocks, self.block_count = accumulate(counts, initial=0)

    def blocks_of(self, item: int) -> Iterator[tuple[int, int]]:
        """The number and the length of each block."""
        lengths = (
            min(BLOCK_SIZE, size - at) for size in self.pieces[item] for at in range(0, size, BLOCK_SIZE)
        )
        return enumerate(lengths, self.first_blocks[item])


@dataclass
class Checkpoint:
    """A layout and the blocks of each item, all in memory. The items of dropped files have none."""

    layout: Layout
    items: list[list[bytes]]
    dropped_files: frozenset[int] = frozenset()

    def blocks(self) -> dict[int, bytes]:
        """By number."""
        numbered = map(enumerate, self.items, self.layout.first_blocks)
        return dict(chain.from_iterable(numbered))
