"""spec/delta-file.md: reading. The writer is in encoding.py."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from . import files, signatures
from .cursor import Cursor, u32
from .digests import digests_of, item_hash, list_checksum, sha256
from .edges import Edge, Payloads, build_block, check_coded_blocks, take_payloads
from .errors import MIB, limit, require
from .flatbuffers import Table, parse, unpack
from .manifest import join_pages
from .model import EMPTY_DIRECTORY, Checkpoint, Layout, cut
from .objects import DELTA_FILE, FILE_PAGE, TENSOR_PAGE, Kind, check_header, parse_object

BEGIN, BASE_FILES, FILES, TENSORS, SPANS, RUN, END = range(1, 8)
UNSIGNED = bytes(32)


def read_frames(data: bytes, trust: bytes | None) -> dict[int, list[bytes]]:
    """The payloads of the frames, by type."""
    cursor = Cursor(data, "DLF-1", "corrupt")
    preamble = cursor.take(48)
    check_header(preamble, DELTA_FILE)
    key = preamble[16:]
    require(trust is None or key == trust != UNSIGNED, "SIG-8: the key is not the trusted one", "untrusted")

    frames = defaultdict(list)
    previous_hash, previous_type, described = sha256(preamble), 0, 0
    while previous_type != END:
        type, size = cursor.number(4), cursor.number(4)
        limit(size, 8 * MIB, "the size of a frame")
        payload, hash = cursor.take(size), cursor.take(32)
        require(hash == sha256(previous_hash, u32(type), u32(size), payload), "DLF-2: bad frame", "corrupt")
        if key != UNSIGNED:
            signatures.verify(key, cursor.take(64), signatures.FRAME_LABEL + hash)  # SIG-7
        require(type <= END, f"DLF-3: unknown frame type {type}", "unsupported")
        in_order = type >= max(previous_type, BASE_FILES) if previous_type else type == BEGIN
        require(in_order, "DLF-4: the frames are out of order")
        described += size if BASE_FILES <= type <= SPANS else 0
        limit(described, 512 * MIB, "the size of the lists")
        frames[type].append(payload)
        previous_hash, previous_type = hash, type
    cursor.end()
    return frames


def read_list(kind: Kind, frames: list[bytes], features: Collection[str] = ()) -> list[Table]:
    return join_pages(kind, (parse_object(kind, frame, features) for frame in frames))


def read_spans(frames: list[bytes]) -> list[Table]:
    require(all(frame and len(frame) % 24 == 0 for frame in frames), "DLF-5: no whole spans")
    return [unpack("Span", span) for frame in frames for span in cut(frame, 24)]


def read_runs(frames: list[bytes]) -> tuple[list[Table], Payloads]:
    blocks: list[Table] = []
    payloads = {}
    for frame in frames:
        cursor = Cursor(frame, "DLF-6")
        run = [unpack("CodedBlock", coded) for coded in cut(cursor.take(32 * cursor.number(8)), 32)]
        check_coded_blocks(blocks[-1:] + run if run else [])  # The order holds across frames too.
        payloads.update(take_payloads(cursor, run))
        cursor.end()
        blocks += run
    return blocks, payloads


def read_base(path: Path, listed: list[Table], block_count: int) -> Checkpoint:
    Layout(listed, [])  # A fault of the list is not the base's.
    require(path.exists(), f"{path} does not exist", "not_found")
    kinds, segments = {it.path: it.kind for it in listed}, {it.path: it.segments for it in listed}
    base = files.load(path, kinds, "wrong_base", segments)  # FEA-23
    sizes = [[(file.path, file.kind, file.own_size) for file in it] for it in (base.layout.files, listed)]
    require(sizes[0] == sizes[1], "DLF-10: a file of the base has another size", "wrong_base")
    require(base.layout.block_count == block_count, "DLF-10: the base has other blocks", "wrong_base")
    return base


def patch(base_path: Path, delta: bytes, trust: bytes | None, out: Path) -> None:
    frames = read_frames(delta, trust)
    begin, end = parse("DeltaBegin", frames[BEGIN][0]), parse("DeltaEnd", frames[END][0])
    listed = read_list(FILE_PAGE, frames[BASE_FILES], begin.read_features)
    base = read_base(base_path, listed, begin.base_block_count)

    require(not (begin.same_tensors and frames[TENSORS]), "DLF-8: a tensors frame with same_tensors")
    tensors = base.layout.tensors if begin.same_tensors else read_list(TENSOR_PAGE, frames[TENSORS])
    layout = Layout(read_list(FILE_PAGE, frames[FILES], begin.read_features), tensors)
    is_one_file = len(layout.files) == 1 and layout.files[0].kind != EMPTY_DIRECTORY
    require(is_one_file or not begin.single_file, "DLF-9: the target is not one file")

    coded_blocks, payloads = read_runs(frames[RUN])
    require(all(block < layout.block_count for block in payloads), "DLF-7: a block is outside the target")
    coded = {coded.block: (coded, lambda: payloads) for coded in coded_blocks}
    edge = Edge(layout.block_count, begin.base_block_count, read_spans(frames[SPANS]), coded)

    held = base.blocks()
    items, kept = [], []
    for item in range(len(layout.item_sizes)):
        blocks = {n: build_block([edge], n, length, held) for n, length in layout.blocks_of(item)}
        kept += [block for number, block in blocks.items() if number not in coded]
        items.append(list(blocks.values()))
    require(list_checksum(kept) == end.kept_checksum, "DLF-11: the kept blocks are others", "wrong_base")
    layout.plain_hashes = {item: item_hash(b"".join(items[item])) for item in layout.plain_hashes}  # FEA-24
    target, stated = Checkpoint(layout, items), (end.weights_digest, end.checkpoint_digest)
    require(digests_of(target) == stated, "DLF-12: a digest is wrong", "mismatch")
    files.save(target, out, begin.single_file)
