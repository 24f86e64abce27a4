"""The writer's choices, and the writing of delta files."""

from collections.abc import Iterator
from pathlib import Path

from . import files
from .blocks import DENSE, DENSE_XOR, encode_dense, xor
from .cursor import u32, u64
from .delta_file import BASE_FILES, BEGIN, END, FILES, RUN, SPANS, TENSORS, UNSIGNED
from .digests import checksum, digests_of, list_checksum, sha256
from .errors import MIB
from .flatbuffers import Table, build, pack
from .manifest import build_pages
from .model import Checkpoint, Layout, cut
from .objects import DELTA_FILE, FILE_PAGE, TENSOR_PAGE, header
from .signatures import FRAME_LABEL, Signer


def item_names(layout: Layout) -> list[tuple[str, str]]:
    return [("tensor", t.name) for t in layout.tensors] + [("file", file.path) for file in layout.files]


class Changes:
    """An edge's spans and coded blocks. An item builds on one of the same name and block sizes (EDG-6)."""

    def __init__(self, base: Checkpoint | None, target: Checkpoint) -> None:
        self.spans: list[Table] = []
        self.coded: list[Table] = []  # Each is a CodedBlock, and also has its `payload`.
        self.kept: list[bytes] = []
        partners = {}
        if base:
            for name, first, old in zip(
                item_names(base.layout), base.layout.first_blocks, base.items, strict=True
            ):
                partners[name, *map(len, old)] = (
                    first,
                    old,
                )  # Dropped items have no blocks, and match nothing.
        for name, first, new in zip(
            item_names(target.layout), target.layout.first_blocks, target.items, strict=True
        ):
            base_first, old_blocks = partners.get((name, *map(len, new)), (0, []))
            if old_blocks:
                self.spans.append(Table(first=first, count=len(old_blocks), base_first=base_first))
            for i, block in enumerate(new):
                self.add_block(first + i, block, old_blocks[i] if old_blocks else None)

    def add_block(self, number: int, block: bytes, base: bytes | None) -> None:
        if block == base:
            return self.kept.append(block)
        coded = Table(block=number, result_checksum=checksum(block))
        if base is None:
            coded.encoding, coded.payload = DENSE, encode_dense(block)
        else:
            coded.encoding, coded.payload = DENSE_XOR, encode_dense(xor(block, base))
            coded.base_checksum = checksum(base)
        coded.payload_size = len(coded.payload)
        self.coded.append(coded)

    def runs(self) -> Iterator[list[Table]]:
        run, size = [], 0
        for coded in self.coded:
            run.append(coded)
            size += 32 + coded.payload_size
            if size >= MIB or coded is self.coded[-1]:
                yield run
                run, size = [], 0


def diff(base_path: Path, target_path: Path, signer: Signer | None) -> bytes:
    base, target = files.scan(base_path), files.scan(target_path)
    changes = Changes(base, target)
    same_tensors = base.layout.tensors == target.layout.tensors
    begin = Table(
        single_file=target_path.is_file(), same_tensors=same_tensors, base_block_count=base.layout.block_count
    )
    end = Table(kept_checksum=list_checksum(changes.kept))
    end.weights_digest, end.checkpoint_digest = digests_of(target)

    def run_frame(run: list[Table]) -> bytes:
        return b"".join([u64(len(run)), *(pack("CodedBlock", c) for c in run), *(c.payload for c in run)])

    frames = {
        BEGIN: [build("DeltaBegin", begin)],
        BASE_FILES: build_pages(FILE_PAGE, base.layout.files),
        FILES: build_pages(FILE_PAGE, target.layout.files),
        TENSORS: [] if same_tensors else build_pages(TENSOR_PAGE, target.layout.tensors),
        SPANS: cut(b"".join(pack("Span", span) for span in changes.spans), 24 * 65536),
        RUN: [run_frame(run) for run in changes.runs()],
        END: [build("DeltaEnd", end)],
    }
    parts = [header(DELTA_FILE) + (signer.key if signer else UNSIGNED)]
    hash = sha256(parts[0])
    for type, payloads in frames.items():
        for payload in payloads:
            frame = u32(type) + u32(len(payload)) + payload
            hash = sha256(hash, frame)
            parts += [frame, hash, signer.sign(FRAME_LABEL + hash) if signer else b""]
    return b"".join(parts)
