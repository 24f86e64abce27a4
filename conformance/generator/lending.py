"""What a fork borrows from. The edit "lender" makes any store a fork, all of whose anchors borrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.cases import Json
from runner.files import Tree

from .model import blocks_of, checksum, sha256


@dataclass(frozen=True)
class Lender:
    origin: Json
    layout: Json
    # The other stores, by their paths in the case's directory.
    files: Tree = field(default_factory=dict)
    # On the hub: its files, and the position of each block by its number.
    origin_files: list[Json] = field(default_factory=list)
    positions: Mapping[int, int] = field(default_factory=dict)

    def fields_for(self, spans: list[list[int]]) -> Json:
        """Those of an anchor that borrows where a delta from the layout would have these spans."""
        blocks = {block.number: block.data for block in blocks_of(self.layout)}
        pairs = [(first + i, base_first + i) for first, count, base_first in spans for i in range(count)]
        borrowed = [
            {"block": number, "position": self.positions.get(base, base), **entry_for(blocks[base])}
            for number, base in pairs
        ]
        fields = {"origin": self.origin, "borrowed": borrowed, "origin_files": self.origin_files}
        return {"read_features": ["origin"], "spans": [], **fields}


def entry_for(block: bytes) -> Json:
    return {"size": len(block), "checksum": checksum(block), "sha256": sha256(block)}
