"""spec/blocks.md: the codes, classes and steps of `residual`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import require


def bit_string(data: bytes) -> str:
    """The bits as "0" and "1", in the order in which they are read."""
    return f"{int.from_bytes(data, 'little'):0{8 * len(data)}b}"[::-1] if data else ""


class Codes:
    def __init__(self, unary_stream: bytes, fixed_stream: bytes) -> None:
        self.unary_stream, self.unary_at = bit_string(unary_stream), 0
        self.fixed_stream, self.fixed_at = bit_string(fixed_stream), 0

    def bits(self, k: int) -> int:
        field = self.fixed_stream[self.fixed_at : self.fixed_at + k]
        require(len(field) == k, "BLK-16: the fixed stream ends early")
        self.fixed_at += k
        return int("0" + field[::-1], 2)

    def unary(self) -> int:
        zeros = self.unary_stream.find("1", self.unary_at) - self.unary_at
        require(zeros >= 0, "BLK-16: the unary stream ends early")
        self.unary_at += zeros + 1
        return zeros

    def rice(self, k: int) -> int:
        return (self.unary() << k) + self.bits(k)

    def golomb(self, k: int) -> int:
        q = self.unary()
        require(k + q <= 63, "BLK-18: a golomb code is too long")
        return (((1 << q) - 1) << k) + self.bits(k + q)

    def relative(self, p: int, k: int) -> int:
        z = self.golomb(k)
        return p + (z + 1) // 2 if z % 2 else p - z // 2

    def gaps(self, m: int, k: int) -> list[int]:
        indexes = [self.rice(k)]
        for _ in range(m - 1):
            indexes.append(indexes[-1] + 1 + self.rice(k))
        return indexes

    def subset(self, m: int, u: int) -> list[int]:
        t = m if 2 * m <= u else u - m
        listed = self.gaps(t, ((u - t) // t).bit_length() - 1) if t else []
        require(not listed or listed[-1] < u, "BLK-19: an index is outside its subset's range")
        return listed if 2 * m <= u else sorted(set(range(u)) - set(listed))

    def end(self) -> None:
        for rest in self.unary_stream[self.unary_at :], self.fixed_stream[self.fixed_at :]:
            require(len(rest) < 8 and "1" not in rest, "BLK-17: bits follow the last field")


def read_classes(codes: Codes, elements: NDArray[Any], exponent_bits: int) -> list[NDArray[Any]]:
    """For each class, the positions of its members in order of rank."""
    if exponent_bits == 0:
        return [np.arange(len(elements))]
    lowest = codes.bits(exponent_bits)
    classes = codes.bits(4) + 1
    exponents = (elements >> (8 * elements.itemsize - 1 - exponent_bits)) & ((1 << exponent_bits) - 1)
    class_of = np.clip(exponents.astype(np.int32) - lowest, 0, classes - 1)
    return [np.flatnonzero(class_of == number) for number in range(classes)]


def read_ranks(codes: Codes, count: int, mode: int, n: int) -> list[int]:
    require(0 <= mode <= 21, "BLK-21: the mode is out of range")
    if mode > 0:
        return codes.gaps(count, mode - 1)
    skipped = codes.golomb(3)
    require(count + skipped <= n, "BLK-22: too many elements are skipped")
    return codes.subset(count, count + skipped)


def read_sizes(codes: Codes, count: int, large: int) -> list[int]:
    require(large <= count, "BLK-25: more large steps than steps")
    sizes = [1] * count
    if large > 0:
        large_steps = codes.subset(large, count)
        rice, order = codes.bits(1), codes.unary()
        require(not rice or order <= 20, "BLK-26: the order is too high")
        for step in large_steps:
            sizes[step] = 2 + (codes.rice(order) if rice else codes.golomb(order))
    return sizes


def apply_residual(elements: NDArray[Any], exponent_bits: int, unary: bytes, fixed: bytes) -> None:
    codes = Codes(unary, fixed)
    top_bit = 8 * elements.itemsize - 1
    total = last_count = mode = shift = large = 0

    def unfold(x: int) -> int:
        return x ^ ((1 << top_bit) - (1 << shift)) if exponent_bits and x >> top_bit else x

    for members in read_classes(codes, elements, exponent_bits):
        count = codes.golomb(last_count.bit_length())
        if count == 0:
            continue
        last_count, total = count, total + count
        require(total <= len(elements), "BLK-20: more steps than elements")
        mode = codes.relative(mode, 1)
        ranks = read_ranks(codes, count, mode, len(elements))
        require(ranks[-1] < len(members), "BLK-23: a rank is outside its class")
        shift = codes.relative(shift, 0)
        require(0 <= shift <= top_bit, "BLK-24: the shift is out of range")
        signs = [codes.bits(1) for _ in range(count)]
        large = codes.golomb((large // 2).bit_length())
        sizes = read_sizes(codes, count, large)
        require(max(sizes) <= 1 << (top_bit - shift), "BLK-27: a step is too large")
        for position, sign, size in zip(members[ranks].tolist(), signs, sizes, strict=True):
            step = -size if sign else size
            elements[position] = unfold((unfold(int(elements[position])) + (step << shift)) % (2 << top_bit))
    codes.end()
