"""spec/blocks.md, up to `overwrite`."""

from itertools import accumulate
from typing import Any

import lz4.block
import numpy as np
import zstandard
from numpy.typing import NDArray

from .cursor import Cursor
from .errors import Refusal, require
from .residual import apply_residual

BLOCK_SIZE = 2**20
DENSE, DENSE_XOR, OVERWRITE, RESIDUAL = 1, 2, 3, 4
STORED, ZSTD, LZ4 = 0, 1, 2


def decode_block(encoding: int, payload: bytes, length: int, base: bytes) -> bytes:
    cursor = Cursor(payload, "BLK-2, BLK-3")
    if encoding == DENSE:
        result = read_dense(cursor, length)
    elif encoding == DENSE_XOR:
        result = xor(read_dense(cursor, length), base)
    elif encoding == OVERWRITE:
        result = read_overwrite(cursor, base)
    elif encoding == RESIDUAL:
        result = read_residual(cursor, base)
    else:
        raise Refusal("unsupported", f"BLK-1: unknown encoding {encoding}")
    cursor.end()
    return result


def xor(a: bytes, b: bytes) -> bytes:
    return (int.from_bytes(a) ^ int.from_bytes(b)).to_bytes(len(a))


def elements_of(block: bytes, width: int) -> NDArray[Any]:
    require(len(block) % width == 0, "BLK-4: the width does not divide the length")
    return np.frombuffer(block, f"<u{width}").copy()


def read_varint(cursor: Cursor) -> int:
    value = 0
    for index in range(3):
        byte = cursor.number(1)
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            require(byte != 0 or index == 0, "BLK-5: a varint ends in 0")
            return value
    raise Refusal("malformed", "BLK-5: a varint has more than three bytes")


def read_section(cursor: Cursor, n: int) -> bytes:
    method = cursor.number(1)
    if method == STORED:
        return cursor.take(n)
    require(method in (ZSTD, LZ4), f"BLK-6: unknown method {method}", "unsupported")
    data = cursor.take(read_varint(cursor))
    try:
        if method == ZSTD:
            require(data[:4] == b"\x28\xb5\x2f\xfd", "BLK-7: not a zstd frame")
            require(len(data) > 4 and data[4] & 0x3F == 0x20, "BLK-7: not a plain, single segment")
            require(zstandard.frame_content_size(data) == n, "BLK-9: the frame declares another size")
            content = zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)  # BLK-8
        else:
            content = lz4.block.decompress(data, uncompressed_size=n)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise Refusal("malformed", f"BLK-8 to BLK-10: {error}") from error
    require(len(content) == n, "BLK-9, BLK-10: a section decodes to another size")
    return content


def read_group_byte(cursor: Cursor) -> tuple[int, bool]:
    """The width of a plane group, and whether it is rotated."""
    byte = cursor.number(1)
    require(byte >> 3 == 0, "BLK-11: a reserved bit is set")
    return 1 << (byte & 3), bool(byte & 4)


def read_planes(cursor: Cursor, width: int, rotated: bool, count: int) -> NDArray[Any]:
    if width == 1 and not rotated:
        return np.frombuffer(read_section(cursor, count), np.uint8)
    interleaved = bytearray(count * width)
    for j in range(width):
        interleaved[j::width] = read_section(cursor, count)
    stored = elements_of(bytes(interleaved), width)
    return (stored >> 1) | (stored << (8 * width - 1)) if rotated else stored


def read_dense(cursor: Cursor, length: int) -> bytes:
    width, rotated = read_group_byte(cursor)
    require(length % width == 0, "BLK-4: the width does not divide the length")
    return read_planes(cursor, width, rotated, length // width).tobytes()


def read_overwrite(cursor: Cursor, base: bytes) -> bytes:
    count = read_varint(cursor)
    require(1 <= count <= len(base), "BLK-12: the count is out of range")
    gaps = read_planes(cursor, *read_group_byte(cursor), count)
    values = read_planes(cursor, *read_group_byte(cursor), count)
    elements = elements_of(base, values.itemsize)
    positions = list(accumulate(gaps.tolist(), lambda before, gap: before + 1 + gap))
    require(positions[-1] < len(elements), "BLK-13: a position is past the end")
    elements[positions] = values
    return elements.tobytes()


def read_residual(cursor: Cursor, base: bytes) -> bytes:
    byte = cursor.number(1)
    width, exponent_bits = 1 << (byte & 3), (byte >> 2) & 15
    require(byte >> 6 == 0, "BLK-14: a reserved bit is set")
    require(exponent_bits < 8 * width, "BLK-15: too many exponent bits")
    unary_stream = cursor.take(read_varint(cursor))
    elements = elements_of(base, width)
    apply_residual(elements, exponent_bits, unary_stream, cursor.rest())
    return elements.tobytes()


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([0x80 | value & 0x7F]) + encode_varint(value >> 7)


def encode_dense(block: bytes) -> bytes:
    """The simplest payload: one plane of width 1. It serves `dense` and `dense_xor`."""
    frame = zstandard.ZstdCompressor(level=3).compress(block)
    if len(frame) + 3 >= len(block):
        return bytes([0, STORED]) + block
    return bytes([0, ZSTD]) + encode_varint(len(frame)) + frame
