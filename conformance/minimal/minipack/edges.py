"""spec/edges.md."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from .blocks import DENSE, RESIDUAL, decode_block
from .cursor import Cursor, ascends
from .digests import checksum, sha256
from .errors import KIB, MIB, Refusal, limit, require
from .flatbuffers import Table
from .model import shared
from .objects import ANCHOR, DELTA, PACK, PACK_INDEX, check_header, check_key, fetch, fetch_page, read_range

Payloads = dict[int, bytes]  # Those of one run, by block number.


@dataclass
class Edge:
    """An anchor, a delta or a delta file."""

    block_count: int
    base_block_count: int
    spans: list[Table]
    # By block number: the coded block, and a function that reads its run.
    coded: dict[int, tuple[Table, Callable[[], Payloads]]]
    root: Table | None = None
    # With `origin`, by block number: a function that takes the block's length, and gets its base block.
    borrowed: dict[int, Callable[[int], bytes]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        end = 0
        for span in self.spans:
            require(span.count > 0 and span.first >= end, "EDG-4: a span is empty or out of order")
            end = span.first + span.count
            require(end <= self.block_count, "EDG-5: a span is outside the target")
            require(
                span.base_first + span.count <= self.base_block_count, "EDG-5: a span is outside the base"
            )

    def base_of(self, block: int) -> int:
        before = bisect_right(self.spans, block, key=lambda span: span.first)
        if before and block < (span := self.spans[before - 1]).first + span.count:
            return int(span.base_first + block - span.first)
        raise Refusal("malformed", f"EDG-13: block {block} is absent")


def check_coded_blocks(blocks: list[Table]) -> None:
    require(blocks and ascends(coded.block for coded in blocks), "EDG-10: blocks are none or out of order")
    for coded in blocks:
        require(coded.encoding != 0, "EDG-7: a block has no encoding")
        require(coded.encoding <= RESIDUAL, f"EDG-7: unknown encoding {coded.encoding}", "unsupported")
        require(coded.reserved_byte == coded.reserved_short == 0, "EDG-8: a reserved field is not 0")
        require(coded.encoding != DENSE or coded.base_checksum == 0, "EDG-8: a dense block has a base")
        require(coded.payload_size > 0, "EDG-9: a payload is empty")
        limit(coded.payload_size, MIB + 4 * KIB, "the size of a payload")


def build_block(path: list[Edge], number: int, length: int, held: dict[int, bytes]) -> bytes:
    """Builds a block of the path's target. `held` are the blocks of its first base, if it has one."""
    to_apply: list[tuple[Table, bytes]] = []
    for edge in reversed(path):
        if number in edge.coded:
            coded, read_run = edge.coded[number]
            to_apply.append((coded, read_run()[number]))
            if coded.encoding == DENSE:
                block, blame = b"", "mismatch"
                break
        if number in edge.borrowed:
            block, blame = edge.borrowed[number](length), "mismatch"
            break
        number = edge.base_of(number)
    else:
        require(number in held, f"EDG-13: block {number} of the base is absent")
        block, blame = held[number], "wrong_base"
        require(len(block) == length, f"DLF-10: base block {number} has another length", blame)

    for coded, payload in reversed(to_apply):
        name = f"block {coded.block}"
        if coded.encoding != DENSE:
            require(checksum(block) == coded.base_checksum, f"EDG-11: {name} has another base", blame)
        block, blame = decode_block(coded.encoding, payload, length, block), "mismatch"
        require(checksum(block) == coded.result_checksum, f"EDG-12: {name} decodes wrongly", blame)
    return shared(block)


def take_payloads(cursor: Cursor, blocks: list[Table]) -> Payloads:
    return {coded.block: cursor.take(coded.payload_size) for coded in blocks}


def read_run(store: Path, key: str, offset: int, size: int, run: Table, blocks: list[Table]) -> Payloads:
    data = read_range(store, key, offset, size)
    require((len(data), sha256(data)) == (size, run.sha256), f"EDG-18: a run of {key} is damaged", "corrupt")
    cursor = Cursor(data, "EDG-18")
    if offset == 0:
        check_header(cursor.take(16), PACK)
    return take_payloads(cursor, blocks)


def add_pack(store: Path, pack: Table, edge: Edge) -> None:
    check_key(pack.key)
    limit(pack.size, 128 * MIB, "the size of a pack")
    require(pack.first_block <= pack.last_block < edge.block_count, "EDG-14: a pack is out of range")
    index = fetch_page(store, PACK_INDEX, pack.index)
    check_coded_blocks(index.blocks)
    counts = [run.block_count for run in index.runs]
    require(all(counts) and sum(counts) == len(index.blocks), "EDG-15: the runs do not cover the blocks")
    ends = index.blocks[0].block, index.blocks[-1].block
    require(ends == (pack.first_block, pack.last_block), "EDG-16: the index has other blocks than its pack")

    offset = first = 0
    for run in index.runs:
        blocks = index.blocks[first : first + run.block_count]
        size = (16 if first == 0 else 0) + sum(coded.payload_size for coded in blocks)
        limit(size, 4 * MIB, "the size of a run")
        read_when_needed = cache(partial(read_run, store, pack.key, offset, size, run, blocks))
        for coded in blocks:
            require(coded.block not in edge.coded, f"EDG-17: block {coded.block} is in two packs")
            edge.coded[coded.block] = coded, read_when_needed
        offset, first = offset + size, first + run.block_count
    require(offset == pack.size, "EDG-16: the runs do not have the pack's size")


def edge_of(store: Path, root: Table) -> Edge:
    edge = Edge(root.block_count, root.base_block_count, root.spans, {}, root)
    for pack in root.packs:
        add_pack(store, pack, edge)
    return edge


def read_edge(store: Path, ref: Table, target: bytes, base: bytes | None) -> Edge:
    """`target` and `base` are the manifest hashes at the two ends, as the chain has them."""
    root = fetch(store, DELTA if base else ANCHOR, ref)
    require(not (base and root.read_features), "FEA-11: a delta names an anchor's feature", "unsupported")
    limit(max(root.block_count, root.base_block_count), 2**27, "the number of blocks")
    require((root.target, root.base) == (target, base), f"EDG-1, EDG-2: {ref.key} joins other steps")
    require(base or root.base_block_count == 0, "EDG-1: an anchor has base blocks")
    return edge_of(store, root)
