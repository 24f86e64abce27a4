"""Sections, plane groups, and the encodings that are made of them."""

from itertools import product
from random import Random

import xxhash

from ..casework import Named, block_case
from ..coder import DENSE, DENSE_XOR, ENCODINGS, OVERWRITE, WIDTHS, Coder, erratic_coder
from ..flat import little
from ..model import MIB
from ..samples import patterned, trained, weights
from ..scenarios import random_block
from ..sections import (
    ZSTD_MAGIC,
    bytes_of,
    lz4,
    lz4_block,
    lz4_sequence,
    planes,
    sized,
    stored,
    varint,
    zstd,
    zstd_blocks,
    zstd_frame,
    zstd_header,
)

TEXT = b"0123456789abcdef"
FRAME, RAW = zstd_frame(TEXT), zstd_blocks(TEXT)
SQUARES = b"".join(b"%d," % (i * i % 97) for i in range(400))
# What libzstd made of SQUARES at level 19: Huffman-coded literals, and sequences.
SQUARES_FRAME = bytes.fromhex(
    "28b52ffd606f035d0400a6d01e09b0eb8492a2851b73781b001b001b003779efa125867a66baa5c72c4b5d9cf21c36fbf1ce2437"
    "be790c01f5d564cfdd2d96d9787bed88698e7eb6c8a4cd2e99ba0d34efe111710fe70db44dbd64b3498b7c76749a23aedd6e5c66"
    "8bfbdc645353c7fc6e4c72e7e3ec61cf948b4b2dc72c9dee99a19678e8dee401030000ac17ab44660b0a052705"
)
SKIPPABLE = bytes.fromhex("502a4d18") + bytes(4)
# 1,000 run-length blocks of 128 KiB.
BOMB = (little(1 << 20 | 2, 3) + b"x") * 999 + little(1 << 20 | 3, 3) + b"x"

# Sections that should hold 16 bytes.
BAD_SECTIONS = [
    ("no-method", "BLK-2", b""),
    ("short-stored", "BLK-2", stored(TEXT[:-1])),
    ("no-size", "BLK-2", b"\1"),
    ("cut-varint", "BLK-2", b"\1\x80"),
    ("size-past-end", "BLK-2", b"\1" + varint(len(FRAME) + 1) + FRAME),
    ("largest-size", "BLK-2", b"\2\xff\xff\x7f" + lz4_block(TEXT)),
    ("after-stored", "BLK-3", stored(TEXT) + b"\0"),
    ("after-zstd", "BLK-3", zstd(TEXT) + b"\0"),
    ("padded-varint", "BLK-5", bytes([1, len(FRAME) | 128, 0]) + FRAME),
    ("twice-padded-varint", "BLK-5", bytes([1, len(FRAME) | 128, 128, 0]) + FRAME),
    ("varint-that-wraps", "BLK-5", bytes([1, len(FRAME) | 128, *[128] * 8, 2]) + FRAME),
    ("empty-frame", "BLK-7", sized(1, b"")),
    ("wrong-magic", "BLK-7", sized(1, b"\x27" + FRAME[1:])),
    ("legacy-frame", "BLK-7", sized(1, b"\x27" + FRAME[1:6] + b"\x40\0\x10" + TEXT + b"\xc0\0\0")),
    ("skippable-frame-first", "BLK-7", sized(1, SKIPPABLE + FRAME)),
    ("window-descriptor", "BLK-7", sized(1, ZSTD_MAGIC + b"\x80\0" + little(16, 4) + RAW)),
    ("no-content-size", "BLK-7", sized(1, ZSTD_MAGIC + b"\0\0" + RAW)),
    ("huge-window", "BLK-7", sized(1, ZSTD_MAGIC + b"\0\xa8" + RAW)),
    ("dictionary-id", "BLK-7", sized(1, ZSTD_MAGIC + b"\x21\0\x10" + RAW)),
    ("checksum", "BLK-7", sized(1, ZSTD_MAGIC + b"\x24\x10" + RAW + little(xxhash.xxh64_intdigest(TEXT), 4))),
    ("reserved-bit", "BLK-7", sized(1, ZSTD_MAGIC + b"\x28\x10" + RAW)),
    ("unused-bit", "BLK-7", sized(1, ZSTD_MAGIC + b"\x30\x10" + RAW)),
    ("cut-frame", "BLK-8", sized(1, FRAME[:-1])),
    ("byte-after-frame", "BLK-8", sized(1, FRAME + b"\0")),
    ("skippable-frame-last", "BLK-8", sized(1, FRAME + SKIPPABLE)),
    ("empty-second-frame", "BLK-8", sized(1, FRAME + zstd_header(0) + b"\1\0\0")),
    ("two-halves", "BLK-8", sized(1, zstd_frame(TEXT[:8]) + zstd_frame(TEXT[8:]))),
    ("no-last-block", "BLK-8", sized(1, zstd_header(16) + b"\x80\0\0" + TEXT)),
    ("short-frame", "BLK-9", zstd(TEXT[:-1])),
    ("long-frame", "BLK-9", zstd(TEXT + b"!")),
    ("declares-more", "BLK-9", sized(1, zstd_header(17) + RAW)),
    ("declares-less", "BLK-9", sized(1, zstd_header(15) + RAW)),
    ("decodes-to-less", "BLK-9", sized(1, zstd_header(16) + zstd_blocks(TEXT[:-1]))),
    ("decodes-to-more", "BLK-9", sized(1, zstd_header(16) + zstd_blocks(TEXT + b"!", 9))),
    ("reserved-block-type", "BLK-9", sized(1, zstd_header(16) + b"\x87\0\0" + TEXT)),
    ("bomb-declared", "BLK-9", sized(1, zstd_header(1000 << 17) + BOMB)),
    ("bomb-hidden", "BLK-9", sized(1, zstd_header(16) + BOMB)),
    ("bomb-of-a-terabyte", "BLK-9", sized(1, zstd_header(1 << 40, 8) + RAW)),
    ("empty-block", "BLK-10", sized(2, b"")),
    ("short-block", "BLK-10", lz4(TEXT[:-1])),
    ("long-block", "BLK-10", lz4(TEXT + b"!")),
    ("cut-block", "BLK-10", sized(2, lz4_block(TEXT)[:-1])),
    ("byte-after-block", "BLK-10", sized(2, lz4_block(TEXT) + b"\0")),
    ("match-before-start", "BLK-10", sized(2, lz4_sequence(b"ab", 3, 4) + lz4_sequence(TEXT[:10]))),
    ("bomb", "BLK-10", sized(2, lz4_sequence(b"x", 1, 2 * MIB) + lz4_sequence(TEXT))),
]

GOOD_SECTIONS = [
    ("one-byte", "BLK-2", stored(b"x"), b"x"),
    ("one-byte-zstd", "BLK-9", zstd(b"x"), b"x"),
    ("one-byte-lz4", "BLK-10", lz4(b"x"), b"x"),
    ("varint-127", "BLK-5", zstd(SQUARES[:118]), SQUARES[:118]),
    ("varint-128", "BLK-5", zstd(SQUARES[:119]), SQUARES[:119]),
    ("varint-16384", "BLK-5", zstd(patterned(16374)), patterned(16374)),
    ("size-in-four-bytes", "BLK-7", sized(1, zstd_header(16, 4) + RAW), TEXT),
    ("size-in-eight-bytes", "BLK-7", sized(1, zstd_header(16, 8) + RAW), TEXT),
    ("many-blocks", "BLK-8", sized(1, zstd_header(16) + bytes(3) + zstd_blocks(TEXT, 3)), TEXT),
    ("entropy-coded", "BLK-9", sized(1, SQUARES_FRAME), SQUARES),
    ("largest-block-zstd", "BLK-9 LIM-1", zstd(bytes(MIB)), bytes(MIB)),
    ("largest-block-lz4", "BLK-10 LIM-1", lz4(patterned(MIB)), patterned(MIB)),
    ("long-matches", "BLK-10", lz4(SQUARES), SQUARES),
]


def overwrite(gaps: list[int], values: bytes, gap_width: int = 1, width: int = 1) -> bytes:
    return varint(len(gaps)) + planes(bytes_of(gaps, gap_width), gap_width) + planes(values, width)


# These have TEXT as their base.
BAD_PAYLOADS = [
    *((f"empty-{name}", "BLK-2", encoding, b"") for name, encoding in ENCODINGS.items()),
    ("missing-plane", "BLK-2", DENSE, b"\1" + stored(TEXT[:8])),
    ("no-values", "BLK-2", OVERWRITE, b"\1" + planes(b"\0")),
    ("after-xor", "BLK-3", DENSE_XOR, planes(TEXT) + b"\0"),
    ("after-overwrite", "BLK-3", OVERWRITE, overwrite([0], b"x") + b"\0"),
    ("padded-count", "BLK-5", OVERWRITE, b"\x81\0" + overwrite([0], b"x")[1:]),
    *((f"bit-{bit}", "BLK-11", DENSE, bytes([1 << bit]) + stored(TEXT)) for bit in (3, 7)),
    ("in-gaps", "BLK-11", OVERWRITE, b"\1\x08\0\0" + planes(b"x")),
    ("in-values", "BLK-11", OVERWRITE, b"\1" + planes(b"\0") + b"\x10\0x"),
    ("no-changes", "BLK-12", OVERWRITE, overwrite([], b"")),
    ("more-changes-than-bytes", "BLK-12", OVERWRITE, overwrite([0] * 17, bytes(17))),
    ("bomb", "BLK-12", OVERWRITE, varint(2**21 - 1) + (b"\3" + zstd(bytes(2**21 - 1)) * 8) * 2),
    ("first-past-end", "BLK-13", OVERWRITE, overwrite([16], b"x")),
    ("last-past-end", "BLK-13", OVERWRITE, overwrite([15, 0], b"xy")),
    ("counts-elements", "BLK-13", OVERWRITE, overwrite([4], b"wxyz", width=4)),
    ("wraps-32-bits", "BLK-13", OVERWRITE, overwrite([3, 2**32 - 2], b"xy", 4)),
    ("wraps-64-bits", "BLK-13", OVERWRITE, overwrite([3, 2**64 - 2], b"xy", 8)),
    ("high-gap-bits", "BLK-13", OVERWRITE, overwrite([2**32], b"x", 8)),
]

GOOD_OVERWRITES = [
    ("every-byte", "BLK-12", overwrite([0] * 16, TEXT[::-1]), TEXT[::-1]),
    ("same-value", "BLK-12", overwrite([1], b"1"), TEXT),
    ("both-ends", "BLK-13", overwrite([0, 14], b"<>", 8), b"<123456789abcde>"),
    ("last-element", "BLK-13", overwrite([1], b"ABCDEFGH", width=8), b"01234567ABCDEFGH"),
]


def every_plane_group() -> Named:
    for (name, encoding), width, rotated in product(list(ENCODINGS.items())[:3], WIDTHS, (False, True)):
        rng = Random(f"{name} {width} {rotated}")
        base = weights(rng, 67, width)
        result = trained(rng, base, width, 0.3)
        coder = Coder(rng, methods=(stored, zstd, lz4), widths=(width,), rotations=(rotated,))
        case = block_case("BLK-4", "ok", encoding, coder.payload(encoding, base, result), base, result)
        yield f"{name}-width-{width}" + "-rotated" * rotated, case


def cases() -> Named:
    for name, ids, section in BAD_SECTIONS:
        yield name, block_case(ids, "malformed", DENSE, b"\0" + section, TEXT)
    for name, ids, section, content in GOOD_SECTIONS:
        yield name, block_case(ids, "ok", DENSE, b"\0" + section, content, content)
    for name, ids, encoding, payload in BAD_PAYLOADS:
        yield name, block_case(ids, "malformed", encoding, payload, TEXT)
    for name, ids, payload, result in GOOD_OVERWRITES:
        yield name, block_case(ids, "ok", OVERWRITE, payload, TEXT, result)
    for encoding in 0, 5, 255:
        yield f"encoding-{encoding}", block_case("BLK-1", "unsupported", encoding, planes(TEXT), TEXT)
    for method in 3, 255:
        payload = b"\0" + sized(method, lz4_block(TEXT))
        yield f"method-{method}", block_case("BLK-6", "unsupported", DENSE, payload, TEXT)
    for name, encoding in list(ENCODINGS.items())[:3]:
        payload = overwrite([0], b"wxyz", width=4) if encoding == OVERWRITE else planes(TEXT, 4)
        yield f"{name}-of-18-bytes", block_case("BLK-4", "malformed", encoding, payload, TEXT + b"!!")
    long_frame = zstd_header(16) + bytes(3) * 700_000 + RAW
    yield "four-bytes", block_case("BLK-5", "malformed", DENSE, b"\0" + sized(1, long_frame), TEXT)
    yield from every_plane_group()
    for i in range(8):
        yield f"mixed-{i}", random_block(erratic_coder(Random(f"block {i}")), damaged=False)
