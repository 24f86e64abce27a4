"""The free choices of a writer, and blocks and edges coded by them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

import numpy as np
from runner.cases import Json

from .flat import Style
from .model import Block, blocks_of, checksum
from .residual import encode_residual, gaps_of
from .sections import Method, bytes_of, lz4, planes, stored, varint, zstd

DENSE, DENSE_XOR, OVERWRITE, RESIDUAL = 1, 2, 3, 4
ENCODINGS = {"dense": DENSE, "dense-xor": DENSE_XOR, "overwrite": OVERWRITE, "residual": RESIDUAL}
WIDTHS = (1, 2, 4, 8)
ALL = 1 << 30
T = TypeVar("T")


def chunks(elements: list[T], size: int) -> list[list[T]]:
    return [elements[start : start + size] for start in range(0, len(elements), size)]


def xor(a: bytes, b: bytes) -> bytes:
    return bytes((np.frombuffer(a, np.uint8) ^ np.frombuffer(b, np.uint8)).data)


def coded_block(block: int, encoding: int, payload: bytes, base: bytes | None, result: bytes) -> Json:
    base_checksum = checksum(base) if base and encoding != DENSE else 0
    checksums = {"base_checksum": base_checksum, "result_checksum": checksum(result)}
    return {"block": block, "encoding": encoding, "payload": payload, **checksums}


def with_sizes(blocks: list[Json]) -> list[Json]:
    return [{"payload_size": len(block["payload"]), **block} for block in blocks]


@dataclass
class Coder:
    """The defaults give the plainest objects, in which a defect stands out."""

    rng: Random = field(default_factory=lambda: Random(0))
    encodings: Sequence[int] = (OVERWRITE,)  # where there is a base block
    methods: Sequence[Method] = (stored,)
    widths: Sequence[int] = (1,)
    rotations: Sequence[bool] = (False,)
    wayward: float = 0  # how often to pair unrelated blocks, and to code unchanged ones
    style: Style = field(default_factory=Style)
    page_entries: int = ALL
    stored_pages: bool = False
    packs: int = 1
    run_blocks: int = ALL

    def planes(self, data: bytes, width: int) -> bytes:
        methods = [self.rng.choice(self.methods) for _ in range(width)]
        return planes(data, width, self.rng.choice(self.rotations), methods)

    def overwrite(self, base: bytes, result: bytes, width: int) -> bytes:
        changed = re.finditer(rb"[^\0]", xor(base, result))
        positions = sorted({match.start() // width for match in changed}) or [0]
        gaps = gaps_of(positions)
        fitting = [size for size in WIDTHS if max(gaps) < 256**size]
        gap_width = max(fitting[0], self.rng.choice(self.widths))
        values = b"".join(result[at * width : (at + 1) * width] for at in positions)
        return (
            varint(len(gaps)) + self.planes(bytes_of(gaps, gap_width), gap_width) + self.planes(values, width)
        )

    def payload(self, encoding: int, base: bytes, result: bytes) -> bytes:
        width = self.rng.choice([width for width in self.widths if len(result) % width == 0] or [1])
        if encoding == OVERWRITE:
            return self.overwrite(base, result, width)
        if encoding == RESIDUAL:
            exponent_bits = self.rng.choice([0, min(8, 4 * width), self.rng.randrange(min(16, 8 * width))])
            return encode_residual(base, result, width, exponent_bits, self.rng)
        return self.planes(xor(base, result) if encoding == DENSE_XOR else result, width)

    def plan(self, base: Json | None, target: Json, dropped: Collection[int] = ()) -> Json:
        """The spans and coded blocks from one layout to another, but for the `dropped` files."""
        olds: dict[object, list[Block]] = defaultdict(list)
        for block in (block for block in blocks_of(base) if block.file not in dropped) if base else ():
            for trait in len(block.data), (len(block.data), block.identity), block.data:
                olds[trait].append(block)
        spans: list[list[int]] = []
        coded = []
        for new in (block for block in blocks_of(target) if block.file not in dropped):
            related = olds[len(new.data), new.identity] or olds[new.data]
            candidates = olds[len(new.data)] if self.rng.random() < self.wayward else related
            old = self.rng.choice(candidates) if candidates else None
            if old and spans and new.number - spans[-1][0] == old.number - spans[-1][2] == spans[-1][1]:
                spans[-1][1] += 1
            elif old:
                spans.append([new.number, 1, old.number])
            if not old or old.data != new.data or self.rng.random() < self.wayward:
                encoding, before = (self.rng.choice(self.encodings), old.data) if old else (DENSE, b"")
                payload = self.payload(encoding, before, new.data)
                coded.append(coded_block(new.number, encoding, payload, before, new.data))
        return {"spans": spans, "blocks": coded}


def erratic_coder(rng: Random, methods: Sequence[Method] = (stored, zstd, lz4)) -> Coder:
    def toss() -> bool:
        return rng.random() < 0.5

    style = Style(toss(), toss(), toss(), toss(), toss(), gap=rng.choice([0, 0, 3, 8]))
    cuts = [rng.choice([1, 2, 3, ALL]) for _ in range(2)]
    encodings = [*ENCODINGS.values(), RESIDUAL]
    return Coder(
        rng,
        encodings,
        methods,
        WIDTHS,
        (False, True),
        0.2,
        style,
        cuts[0],
        toss(),
        rng.randint(1, 3),
        cuts[1],
    )
