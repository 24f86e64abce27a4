"""The `residual` encoding, with each free choice left to the caller."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from .sections import numbers_of, varint


@dataclass
class Group:
    """The fields of one class."""

    ranks: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    mode: int = 1
    skipped: int = 0
    shift: int = 0
    rice: bool = False
    order: int = 0
    # These replace what follows from the fields above.
    count: int | None = None
    large: int | None = None
    large_steps: list[int] | None = None


def gaps_of(indexes: Sequence[int]) -> list[int]:
    return [index - before - 1 for before, index in zip([-1, *indexes], indexes, strict=False)]


def packed(bits: list[str]) -> bytes:
    text = "".join(bits)
    return int(text[::-1] or "0", 2).to_bytes((len(text) + 7) // 8, "little")


class Streams:
    def __init__(self) -> None:
        self.unary_bits: list[str] = []
        self.fixed_bits: list[str] = []

    def bits(self, value: int, count: int) -> None:
        self.fixed_bits.append(f"{value % (1 << count):0{count}b}"[::-1][:count])

    def unary(self, value: int) -> None:
        self.unary_bits.append("0" * value + "1")

    def rice(self, value: int, order: int) -> None:
        self.unary(value >> order)
        self.bits(value, order)

    def golomb(self, value: int, order: int) -> None:
        biased = value + (1 << order)
        self.unary(biased.bit_length() - 1 - order)
        self.bits(biased, biased.bit_length() - 1)

    def relative(self, value: int, previous: int, order: int) -> None:
        self.golomb(2 * (value - previous) - 1 if value > previous else 2 * (previous - value), order)

    def gaps(self, indexes: list[int], order: int) -> None:
        for gap in gaps_of(indexes):
            self.rice(gap, order)

    def subset(self, members: list[int], universe: int) -> None:
        listed = members if 2 * len(members) <= universe else sorted(set(range(universe)) - set(members))
        if listed:
            self.gaps(listed, ((universe - len(listed)) // len(listed)).bit_length() - 1)

    def payload(self, width: int, exponent_bits: int) -> bytes:
        unary, format_byte = packed(self.unary_bits), width.bit_length() - 1 | exponent_bits << 2
        return bytes([format_byte]) + varint(len(unary)) + unary + packed(self.fixed_bits)


def write_steps(to: Streams, group: Group, large_before: int) -> int:
    for step in group.steps:
        to.bits(step < 0, 1)
    large = [i for i, step in enumerate(group.steps) if abs(step) > 1]
    to.golomb(group.large or len(large), (large_before // 2).bit_length())
    if large:
        to.subset(group.large_steps or large, len(group.steps))
        to.bits(group.rice, 1)
        to.unary(group.order)
        for i in large:
            (to.rice if group.rice else to.golomb)(abs(group.steps[i]) - 2, group.order)
    return len(large)


def streams_of(
    groups: Sequence[Group], exponent_bits: int = 0, lowest: int = 0, to: Streams | None = None
) -> Streams:
    to = to or Streams()
    if exponent_bits:
        to.bits(lowest, exponent_bits)
        to.bits(len(groups) - 1, 4)
    before, large_before = Group(mode=0), 0
    for group in groups:
        to.golomb(group.count or len(group.ranks), len(before.ranks).bit_length())
        if not group.ranks:
            continue
        to.relative(group.mode, before.mode, 1)
        if group.mode > 0:
            to.gaps(group.ranks, group.mode - 1)
        else:
            to.golomb(group.skipped, 3)
            to.subset(group.ranks, len(group.ranks) + group.skipped)
        to.relative(group.shift, before.shift, 0)
        before, large_before = group, write_steps(to, group, large_before)
    return to


def residual(groups: Sequence[Group], width: int = 1, exponent_bits: int = 0, lowest: int = 0) -> bytes:
    return streams_of(groups, exponent_bits, lowest).payload(width, exponent_bits)


def choose_group(members: list[tuple[int, int]], bits: int, floats: bool, room: int, rng: Random) -> Group:
    """`members` are the old and new values of a class, and `room` is the number of elements in the block."""
    ranks = [rank for rank, (old, new) in enumerate(members) if old != new]
    if not ranks:
        return Group()
    differences = [members[rank][0] ^ members[rank][1] for rank in ranks]
    most = min((difference & -difference).bit_length() - 1 for difference in differences)
    shift, half = rng.choice([most, rng.randint(0, most)]), 1 << bits - 1

    def unfold(value: int) -> int:
        return value ^ half - (1 << shift) if floats and value >= half else value

    steps = [
        (unfold(members[r][1]) - unfold(members[r][0]) + half) % (2 * half) - half >> shift for r in ranks
    ]
    order = rng.randint(0, 6)
    rice = max(map(abs, steps)) >> order < 100 and rng.random() < 0.6
    skipped = rng.choice([ranks[-1] + 1, len(members), room]) - len(ranks)
    return Group(ranks, steps, rng.choice([0, 0, 1, 2, 3, 5, 9]), skipped, shift, rice, order)


def encode_residual(base: bytes, result: bytes, width: int, exponent_bits: int, rng: Random) -> bytes:
    olds, news = numbers_of(base, width), numbers_of(result, width)
    exponents = [old >> 8 * width - 1 - exponent_bits & (1 << exponent_bits) - 1 for old in olds]
    count = rng.randint(1, 16) if exponent_bits else 1
    lowest = max(0, rng.choice(exponents) - rng.randrange(count))
    classes: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    for exponent, old, new in zip(exponents, olds, news, strict=True):
        classes[min(max(exponent - lowest, 0), count - 1)].append((old, new))
    groups = [choose_group(members, 8 * width, exponent_bits > 0, len(olds), rng) for members in classes]
    return residual(groups, width, exponent_bits, lowest)
