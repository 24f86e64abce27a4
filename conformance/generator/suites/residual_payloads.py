"""The `residual` encoding. The results in the tables are worked out from the specification, not encoded."""

from random import Random

from runner.cases import Case

from ..casework import Named, block_case
from ..coder import RESIDUAL
from ..edits import flip, put
from ..flat import little
from ..model import MIB
from ..residual import Group, Streams, encode_residual, residual, streams_of
from ..samples import trained, weights
from ..sections import bytes_of

ZEROS = bytes(16)
# Its fields take 7 bits of the unary stream and 4 of the fixed one, so the payload has four bytes.
ONE = Group([1], [1])
PLAIN = residual([ONE])
# In the format E4M3, exponents 1 and 2 alternate.
TWO_CLASSES = bytes([0x08, 0x10] * 8)


def complement(others: list[int]) -> bytes:
    """Steps of +1 at all ranks below 8 but those listed."""
    to = Streams()
    count = 8 - len(others)
    to.golomb(count, 0)
    to.relative(0, 0, 1)
    to.golomb(len(others), 3)
    to.gaps(others, (count // len(others)).bit_length() - 1)
    to.relative(0, 0, 0)
    to.bits(0, count)
    to.golomb(0, 0)
    return to.payload(1, 0)


def without_last_one() -> bytes:
    to = streams_of([ONE])
    to.unary_bits.pop()
    return to.payload(1, 0)


# These have ZEROS as their base.
BAD = [
    ("no-stream-size", "BLK-2", PLAIN[:1]),
    ("unary-stream-past-end", "BLK-2", put(1, b"\3")(PLAIN)),
    ("padded-stream-size", "BLK-5", PLAIN[:1] + b"\x81\0" + PLAIN[2:]),
    *((f"bit-{bit}", "BLK-14", flip(0, 1 << bit)(residual([ONE], 4))) for bit in (6, 7)),
    ("bit-6-as-exponent", "BLK-14", residual([ONE], 4, 16)),
    *((f"exponent-of-{bits}-bits", "BLK-15", residual([ONE], 1, bits)) for bits in (8, 15)),
    ("no-streams", "BLK-16", b"\0\0"),
    ("short-unary-stream", "BLK-16", without_last_one()),
    ("short-fixed-stream", "BLK-16", residual([Group([0], [1], mode=21)])[:-1]),
    ("endless-unary", "BLK-16", b"\0\x80\x20" + bytes(4096)),
    ("unary-byte", "BLK-17", b"\0\2" + PLAIN[2:3] + b"\0" + PLAIN[3:]),
    ("fixed-byte", "BLK-17", PLAIN + b"\0"),
    ("unary-padding", "BLK-17", flip(2, 0x80)(PLAIN)),
    ("fixed-padding", "BLK-17", flip(3, 0x80)(PLAIN)),
    ("order-64", "BLK-18", residual([Group([0], [2], order=64)])),
    ("count-that-wraps", "BLK-18", residual([Group([0], [1], count=2**64 + 1)])),
    ("rank", "BLK-19", residual([Group([4], [1], mode=0, skipped=3)])),
    ("unlisted-rank", "BLK-19", complement([8])),
    ("second-unlisted-rank", "BLK-19", complement([7, 8])),
    ("large-step", "BLK-19", residual([Group([0, 1, 2, 3], [1, 1, 1, 2], large_steps=[4])])),
    ("one-too-many", "BLK-20", residual([Group(list(range(17)), [1] * 17, mode=0)])),
    ("across-classes", "BLK-20", residual([Group(list(range(9)), [1] * 9)] * 2, 1, 4)),
    ("hostile-count", "BLK-20", residual([Group([0], [1], mode=0, count=2**40)])),
    ("count-of-33-bits", "BLK-20", residual([Group([0], [1], count=2**32 + 1)])),
    ("mode-22", "BLK-21", residual([Group([0], [1], mode=22)])),
    ("negative-mode", "BLK-21", residual([Group([0], [1], mode=-1)])),
    ("skips-past-block", "BLK-22", residual([Group([0], [1], mode=0, skipped=16)])),
    ("hostile-skip", "BLK-22", residual([Group([0], [1], mode=0, skipped=2**40)])),
    ("past-block", "BLK-23", residual([Group([16], [1])])),
    ("past-elements", "BLK-23", residual([Group([4], [1])], 4)),
    ("rank-of-33-bits", "BLK-23", residual([Group([2**32], [1], mode=21)])),
    ("in-empty-class", "BLK-23", residual([Group(), ONE], 1, 4)),
    ("shift-8", "BLK-24", residual([Group([0], [1], shift=8)])),
    ("shift-64", "BLK-24", residual([Group([0], [1], shift=64)], 8)),
    ("negative-shift", "BLK-24", residual([Group([0], [1], shift=-1)])),
    ("more-large-than-steps", "BLK-25", residual([Group([0], [2], large=2)])),
    ("hostile-large", "BLK-25", residual([Group([0], [2], large=2**32 + 1)])),
    ("rice-21", "BLK-26", residual([Group([0], [2], rice=True, order=21)])),
    ("step-129", "BLK-27", residual([Group([0], [129])])),
    ("step-minus-129", "BLK-27", residual([Group([0], [-129], rice=True, order=5)])),
    ("shifted-step", "BLK-27", residual([Group([0], [2], shift=7)])),
    ("step-past-63-bits", "BLK-27", residual([Group([0], [2**63 + 1])], 8)),
]

# A name, ids, the width, exponent bits, one class, and the elements before and after.
GOOD = [
    ("nothing-changes", "BLK-20", 2, 8, Group(), [1, 2], [1, 2]),
    ("everything-changes", "BLK-20", 1, 0, Group([0, 1, 2], [1, -1, 3], mode=0), [5, 5, 5], [6, 4, 8]),
    ("widest-exponent-of-a-byte", "BLK-15", 1, 7, Group([0], [1]), [0x81], [0x80]),
    ("widest-exponent", "BLK-15", 2, 15, Group([0], [-1]), [0x8001], [0x8002]),
    ("order-63", "BLK-18", 1, 0, Group([0], [2], order=63), [1], [3]),
    ("mode-21", "BLK-21", 1, 0, Group([1], [1], mode=21), [0, 0], [0, 1]),
    ("skips-to-the-end", "BLK-22", 1, 0, Group([0], [1], mode=0, skipped=3), [0] * 4, [1, 0, 0, 0]),
    ("shift-7", "BLK-24", 1, 4, Group([0, 1], [1, -1], shift=7), [0x05, 0x85], [0x85, 0x05]),
    ("shift-63", "BLK-24", 8, 0, Group([0], [1], shift=63), [7], [2**63 + 7]),
    ("bf16-as-f32", "BLK-24", 4, 8, Group([0], [1], shift=16), [0xBF810001], [0xBF800001]),
    ("all-large", "BLK-25", 1, 0, Group([0, 1], [2, -2], rice=True), [9, 9], [11, 7]),
    ("rice-20", "BLK-26", 4, 0, Group([0], [2**21], rice=True, order=20), [1], [2**21 + 1]),
    ("half-range", "BLK-27", 1, 0, Group([0, 1], [128, -128]), [1, 2], [129, 130]),
    ("half-range-of-64-bits", "BLK-27", 8, 0, Group([0], [-(2**63)]), [1], [2**63 + 1]),
    ("integers-wrap", "BLK-27", 2, 0, Group([0, 1], [1, -1]), [0xFFFF, 0], [0, 0xFFFF]),
    ("through-zero", "BLK-27", 2, 8, Group([0, 1, 2], [-1, 1, -3]), [0, 0x8000, 1], [0x8000, 0, 0x8001]),
    ("infinity-and-nan", "BLK-27", 2, 8, Group([0, 1], [1, 1]), [0x7F80, 0x7FFF], [0x7F81, 0xFFFF]),
]

FLOATS = {"e4m3": (1, 4), "e5m2": (1, 5), "f16": (2, 5), "bf16": (2, 8), "f32": (4, 8), "f64": (8, 11)}
INTEGERS = {"u8": (1, 0), "u16": (2, 0), "u32": (4, 0), "u64": (8, 0)}


def with_classes() -> Named:
    def case(ids: str, outcome: str, groups: list[Group], lowest: int, changed: int = 0) -> Case:
        payload = residual(groups, 1, 4, lowest)
        return block_case(ids, outcome, RESIDUAL, payload, TWO_CLASSES, flip(changed)(TWO_CLASSES))

    yield "last-member", case("BLK-23", "ok", [Group(), Group([7], [1])], 1, 15)
    yield "past-last-member", case("BLK-23", "malformed", [Group(), Group([8], [1])], 1)
    yield "skips-past-its-class", case("BLK-22", "ok", [Group([7], [1], mode=0, skipped=15), Group()], 1, 14)
    yield "classes-past-largest-exponent", case("BLK-23", "ok", [Group([15], [1])] + [Group()] * 15, 15, 15)
    payload = residual([Group([0], [8]), Group([0], [1])], 1, 4, 1)
    yield "classes-are-the-bases", block_case("BLK-23", "ok", RESIDUAL, payload, b"\x08\x10", b"\x10\x11")


def cases() -> Named:
    for name, ids, payload in BAD:
        yield name, block_case(ids, "malformed", RESIDUAL, payload, ZEROS)
    for name, ids, width, exponent_bits, group, old, new in GOOD:
        payload = residual([group], width, exponent_bits)
        yield name, block_case(ids, "ok", RESIDUAL, payload, bytes_of(old, width), bytes_of(new, width))
    yield "residual-of-18-bytes", block_case("BLK-4", "malformed", RESIDUAL, residual([ONE], 4), bytes(18))
    yield (
        "last-unlisted-rank",
        block_case("BLK-19", "ok", RESIDUAL, complement([7]), bytes(8), b"\1" * 7 + b"\0"),
    )
    payload = residual([Group([MIB - 1], [1], mode=21), Group()], 1, 4)
    yield (
        "largest-block",
        block_case("BLK-23 LIM-1", "ok", RESIDUAL, payload, bytes(MIB), little(1, MIB)[::-1]),
    )
    yield from with_classes()
    for name, (width, exponent_bits) in (FLOATS | INTEGERS).items():
        for density, share in ("sparse", 0.05), ("dense", 0.9):
            rng = Random(f"{name} {density}")
            base = weights(rng, 333, width)
            result = trained(rng, base, width, share)
            payload = encode_residual(base, result, width, exponent_bits, rng)
            yield f"{name}-{density}", block_case("BLK-16", "ok", RESIDUAL, payload, base, result)
