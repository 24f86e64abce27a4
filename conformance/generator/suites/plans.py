"""Defects in spans and coded blocks, which delta files and stores share.

The plan from small(1) to small(2) has the span (0, 5, 0), and overwrites the blocks 0 and 2.
"""

from collections.abc import Iterator

from ..casework import NEW, OLD, Row
from ..coder import DENSE, coded_block
from ..edits import Edits, extend, pick, plus, put
from ..model import layout_of
from ..samples import model, small_tensors
from ..sections import planes

TENSOR_A = layout_of(NEW)["tensors"][0]["data"]
DENSE_A = coded_block(0, DENSE, planes(TENSOR_A), None, TENSOR_A)

PLANS: list[Row] = [
    ("split-spans", "EDG-4", "ok", {"spans": [[0, 2, 0], [2, 1, 2], [3, 2, 3]]}),
    ("empty-span", "EDG-4", "malformed", {"spans": extend([[5, 0, 5]])}),
    ("spans-overlap", "EDG-4", "malformed", {"spans": [[0, 3, 0], [2, 3, 2]]}),
    ("spans-descend", "EDG-4", "malformed", {"spans": [[2, 3, 2], [0, 2, 0]]}),
    ("span-past-target", "EDG-5", "malformed", {"spans": extend([[5, 1, 0]])}),
    ("span-past-base", "EDG-5", "malformed", {"blocks.0": DENSE_A, "spans": [[0, 1, 5], [1, 4, 1]]}),
    ("first-wraps", "EDG-5", "malformed", {"spans": extend([[2**64 - 1, 2, 0]])}),
    (
        "base-first-wraps",
        "EDG-5",
        "malformed",
        {"blocks.0": DENSE_A, "spans": [[0, 1, 2**64 - 1], [1, 4, 1]]},
    ),
    ("count-wraps", "EDG-5", "malformed", {"spans": [[0, 1, 0], [1, 2**64 - 1, 1]]}),
    ("encoding-0", "EDG-7", "malformed", {"blocks.0.encoding": 0}),
    ("encoding-5", "EDG-7", "unsupported", {"blocks.0.encoding": 5}),
    ("reserved-byte", "EDG-8", "malformed", {"blocks.0.reserved_byte": 1}),
    ("reserved-short", "EDG-8", "malformed", {"blocks.1.reserved_short": 256}),
    ("dense-with-base-checksum", "EDG-8", "malformed", {"blocks.0": DENSE_A | {"base_checksum": 1}}),
    ("dense-within-a-span", "EDG-8", "ok", {"blocks.0": DENSE_A}),
    ("empty-payload", "EDG-9", "malformed", {"blocks.0.payload": b""}),
    ("blocks-descend", "EDG-10", "malformed", {"blocks": pick(1, 0)}),
    ("block-twice", "EDG-10", "malformed", {"blocks": pick(0, 0, 1)}),
    ("result-checksum", "EDG-12", "mismatch", {"blocks.1.result_checksum": plus(1)}),
    ("other-value", "EDG-12", "mismatch", {"blocks.0.payload": put(-1, b"x")}),
    ("kept-block-absent", "EDG-13", "malformed", {"spans": [[0, 1, 0], [2, 3, 2]]}),
    ("base-of-coded-block-absent", "EDG-13", "malformed", {"spans": [[1, 4, 1]]}),
    ("bad-payload", "BLK-3", "malformed", {"blocks.0.payload": extend(b"\0")}),
]


def staged(stage: str, edits: Edits) -> Edits:
    return {f"{stage}.{path}": change for path, change in edits.items()}


def plan_rows(stage: str) -> Iterator[Row]:
    return ((name, ids, outcomes, staged(stage, edits)) for name, ids, outcomes, edits in PLANS)


def header_rows(name: str, stage: str, other_kind: int) -> Iterator[Row]:
    yield f"{name}-magic", "OBJ-1", "malformed", {stage: put(4, b"\n")}
    yield f"{name}-reserved", "OBJ-2", "malformed", {stage: put(15, b"\1")}
    yield f"{name}-kind", "OBJ-3", "malformed", {stage: put(8, bytes([other_kind]))}
    yield f"{name}-version-2", "VER-1", "unsupported", {stage: put(10, b"\2")}


# Spans alone lead here from OLD: the tensors a and c trade contents, and b becomes a copy of a.
SHUFFLED = OLD | model(
    {name: (*small_tensors(1)[name][:2], small_tensors(1)[source][2]) for name, source in ("ac", "ba", "ca")}
)
SHUFFLE: Edits = {"spans": [[0, 1, 2], [1, 1, 0], [2, 1, 0], [3, 2, 3]], "blocks": []}
