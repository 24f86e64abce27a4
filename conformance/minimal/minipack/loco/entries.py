"""Entry payloads and their packs."""

from collections.abc import Callable

import numpy as np

from ..blocks import STORED, encode_varint, read_group_byte, read_planes, read_varint
from ..cursor import Cursor
from ..digests import list_checksum, sha256
from ..errors import KIB, MIB, limit, require
from ..flatbuffers import Table
from ..objects import PACK, check_header, header
from ..residual import Codes
from .arithmetic import Entries, Floats, Shapes

ReadPack = Callable[[Table], bytes]


def entries_checksum(entries: Entries) -> bytes:
    positions = b"" if entries.present.all() else np.flatnonzero(entries.present).astype("<u4").tobytes()
    values = entries.values[entries.present].astype("<f4").tobytes()
    return list_checksum([positions, values]).to_bytes(8, "little")


def decode_entries(payload: bytes, n: int) -> Entries:
    entries = Entries(np.full(n, False), np.zeros(n, np.float32))
    if payload:
        cursor = Cursor(payload, "BLK-2")
        checksum, count = cursor.take(8), read_varint(cursor)
        require(1 <= count <= n, "LOCO-9: the count is out of range")
        width, rotated = read_group_byte(cursor)
        require(width == 4, "LOCO-10: the values are not 4 bytes wide")
        values: Floats = read_planes(cursor, width, rotated, count).view("<f4")
        require(np.isfinite(values).all(), "LOCO-11: a value is not finite")
        codes = Codes(cursor.take(read_varint(cursor)), cursor.rest())
        positions = codes.subset(count, n)
        codes.end()
        entries.present[positions], entries.values[positions] = True, values
        require(entries_checksum(entries) == checksum, "LOCO-35: the entries are others", "mismatch")
    return entries


def encode_entries(entries: Entries) -> bytes:
    n, count = len(entries.present), int(entries.present.sum())
    if count == 0:
        return b""
    values = entries.values[entries.present].astype("<f4").tobytes()
    planes = bytes([2]) + b"".join(bytes([STORED]) + values[j::4] for j in range(4))

    listed = np.flatnonzero(entries.present if 2 * count <= n else ~entries.present)
    unary, fixed = [], []
    for gap in (np.diff(listed, prepend=-1) - 1).tolist():
        k = ((n - len(listed)) // len(listed)).bit_length() - 1
        unary += [0] * (gap >> k) + [1]
        fixed += [gap >> bit & 1 for bit in range(k)]
    streams = [np.packbits(np.array(bits, np.uint8), bitorder="little").tobytes() for bits in (unary, fixed)]
    subset = encode_varint(len(streams[0])) + b"".join(streams)
    return entries_checksum(entries) + encode_varint(count) + planes + subset


def pack_size(pack: Table) -> int:
    require(pack.payload_sizes, "LOCO-12: a pack has no payloads")
    limit(max(pack.payload_sizes), MIB + 4 * KIB, "the size of a payload")
    size: int = 16 + sum(pack.payload_sizes)
    limit(size, 128 * MIB, "the size of a pack")
    return size


def read_entries(shapes: Shapes, packs: list[Table], read_pack: ReadPack, miscounted: str) -> Entries:
    blocks = list(shapes.blocks())
    count = sum(len(pack.payload_sizes) for pack in packs)
    require(count == len(blocks), "LOCO-13, LOCO-30: not one payload for each block", miscounted)
    payloads = []
    for pack in packs:
        size, data = pack_size(pack), read_pack(pack)
        require((len(data), sha256(data)) == (size, pack.sha256), "LOCO-14: a pack is damaged", "corrupt")
        cursor = Cursor(data, "LOCO-14")
        check_header(cursor.take(16), PACK)
        payloads += [cursor.take(size) for size in pack.payload_sizes]
    n = blocks[-1].stop if blocks else 0
    entries = Entries(np.full(n, False), np.zeros(n, np.float32))
    for block, payload in zip(blocks, payloads, strict=True):
        entries.present[block], entries.values[block] = decode_entries(payload, block.stop - block.start)
    return entries


def build_packs(shapes: Shapes, entries: Entries) -> list[tuple[Table, bytes]]:
    """One pack for each block, with the table that describes it."""
    packs = []
    for block in shapes.blocks():
        payload = encode_entries(Entries(entries.present[block], entries.values[block]))
        data = header(PACK) + payload
        packs.append((Table(sha256=sha256(data), payload_sizes=[len(payload)]), data))
    return packs
