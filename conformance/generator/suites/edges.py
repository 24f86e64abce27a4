"""Anchors, deltas and packs. The anchor of a small store codes the blocks 0 to 4."""

from runner.cases import Json

from ..casework import OLD, Named, Row, restore_case, small_store, store_rows
from ..coder import DENSE, ENCODINGS, Coder
from ..edits import Edits, cut, extend, flip, pick, plus
from ..flat import Style
from ..model import MIB, layout_of, sha256
from ..samples import model, patterned
from ..store import Store
from .layouts import claimed_file
from .manifests import reference_rows
from .plans import DENSE_A, SHUFFLE, SHUFFLED, header_rows, plan_rows, staged

EMPTY_RUN = {"sha256": sha256(b""), "block_count": 0}

ANCHORS: list[Row] = [
    ("anchor", "EDG-1 RED-2", "ok", {}),
    ("anchor-with-base", "EDG-1", "malformed", {"anchor1.base": bytes(32)}),
    ("anchor-with-base-blocks", "EDG-1", "malformed", {"anchor1.base_block_count": 1}),
    ("anchor-target", "EDG-2", "malformed", {"anchor1.target": flip(0)}),
    ("anchor-block-count", "EDG-3", "malformed", {"anchor1.block_count": 6}),
    ("span-in-anchor", "EDG-5", "malformed", {"anchor1.spans": [[0, 1, 0]]}),
    ("empty-index", "EDG-10", "malformed", {"anchor1_index": {}}),
    ("middle-blocks-descend", "EDG-10", "malformed", {"anchor1_plan.blocks": pick(0, 2, 1, 3, 4)}),
    ("anchor-lacks-block", "EDG-13", "malformed", {"anchor1_plan.blocks": pick(0, 1, 3, 4)}),
    ("xor-in-anchor", "EDG-13", "malformed", {"anchor1_plan.blocks.0.encoding": 2}),
    ("no-packs", "EDG-13", "malformed", {"anchor1.packs": []}),
    ("hostile-file-size", "EDG-13", "malformed io", {"layout1.files": extend([claimed_file("z", 2**45)])}),
    (
        "range-reversed",
        "EDG-14",
        "malformed",
        {"anchor1.packs": lambda p: [*p, p[0] | {"first_block": 4, "last_block": 3}]},
    ),
    ("block-after-last", "EDG-14", "malformed", {"anchor1_plan.blocks": extend([DENSE_A | {"block": 5}])}),
    ("empty-run", "EDG-15", "malformed", {"anchor1_index.runs": extend([EMPTY_RUN])}),
    ("no-runs", "EDG-15", "malformed", {"anchor1_index.runs": []}),
    ("run-too-long", "EDG-15", "malformed", {"anchor1_index.runs.0.block_count": 6}),
    (
        "counts-wrap",
        "EDG-15",
        "malformed",
        {"anchor1_index.runs": extend([EMPTY_RUN | {"block_count": 2**63}] * 2)},
    ),
    (
        "pack-size",
        "EDG-16",
        "malformed",
        {"anchor1.packs.0.size": plus(1), "anchor1_pack_stored": extend(b"\0")},
    ),
    ("in-two-packs", "EDG-17", "malformed", {"anchor1_packs": lambda packs: [packs[0], packs[0][2:3]]}),
    ("pack-twice", "EDG-17", "malformed", {"anchor1.packs": pick(0, 0)}),
    ("pack-absent", "EDG-18", "missing", {"anchor1_pack_stored": None}),
    ("pack-cut", "EDG-18", "corrupt", {"anchor1_pack_stored": cut(-1)}),
    ("pack-empty", "EDG-18", "corrupt", {"anchor1_pack_stored": b""}),
    ("payload-damaged", "EDG-18", "corrupt", {"anchor1_pack_stored": flip(16, 0x80)}),
    ("header-damaged", "EDG-18", "corrupt", {"anchor1_pack_stored": flip(0)}),
    ("run-hash", "EDG-18", "corrupt", {"anchor1_index.runs.0.sha256": flip(31)}),
    ("bytes-after-last-run", "EDG-18", "ok corrupt", {"anchor1_pack_stored": extend(b"more")}),
    *reference_rows("anchor", "anchor1"),
    *header_rows("anchor", "anchor1_bytes", 8),
    *header_rows("pack", "anchor1_header", 9),
    ("index-kind", "OBJ-3", "malformed", {"anchor1_index_bytes": flip(8, 3)}),
    ("edge-feature", "VER-2", "unsupported", {"anchor1.read_features": ["x-unknown"]}),
    ("no-target", "FLT-7", "malformed", {"anchor1.target": None}),
    ("no-pack-key", "FLT-7", "malformed", {"anchor1.packs.0.key": None}),
    ("no-index", "FLT-7", "malformed", {"anchor1.packs.0.index": None}),
    ("misaligned-blocks", "FLT-5", "malformed", {"anchor1_index.style": Style(misalign="root.blocks")}),
    ("anchor-size", "LIM-2", "limit", {"anchor1_ref.size": 64 * MIB + 1}),
    ("hostile-payload-size", "LIM-2", "limit malformed", {"anchor1_plan.blocks.4.payload_size": 2**32 - 1}),
]


def blocks_between(count: int) -> Edits:
    return {"anchor1.block_count": count, "delta2.base_block_count": count}


# The reader needs the anchor's index, but not its block 0.
SUPERSEDED: Edits = {"delta2_plan.blocks.0": DENSE_A}

DELTAS: list[Row] = [
    ("delta", "EDG-1 EDG-19 MOD-12 MOD-14", "ok", {}),
    ("delta-without-base", "EDG-1", "malformed", {"delta2.base": None}),
    ("delta-target", "EDG-2", "malformed", {"delta2.target": flip(0)}),
    ("delta-base", "EDG-2", "malformed", {"delta2.base": flip(31)}),
    ("delta-block-count", "EDG-3", "malformed", {"delta2.block_count": 6}),
    ("base-block-count", "EDG-3", "malformed", {"delta2.base_block_count": 6}),
    ("unequal-sizes", "EDG-6", "malformed mismatch", {"delta2.spans": [[0, 1, 0], [1, 1, 3], [2, 3, 2]]}),
    ("base-checksum", "EDG-11", "mismatch", {"delta2_plan.blocks.0.base_checksum": plus(1)}),
    ("checksum-on-the-way", "EDG-12", "mismatch", {"anchor1_plan.blocks.1.result_checksum": plus(1)}),
    ("absent-on-the-way", "EDG-13", "malformed", {"anchor1_plan.blocks": pick(0, 2, 3, 4)}),
    (
        "block-in-no-run",
        "EDG-15",
        "malformed",
        {"delta2_index.blocks": lambda b: [*b, b[1] | {"block": 3}], "delta2.packs.0.last_block": 3},
    ),
    ("first-block", "EDG-16", "malformed", {"delta2.packs.0.first_block": 1}),
    ("last-block", "EDG-16", "malformed", {"delta2.packs.0.last_block": 3}),
    (
        "unneeded-encoding-5",
        "EDG-7 ERR-2",
        "unsupported ok",
        SUPERSEDED | {"anchor1_plan.blocks.0.encoding": 5},
    ),
    (
        "unneeded-empty-payload",
        "EDG-9 ERR-2",
        "malformed ok",
        SUPERSEDED | {"anchor1_plan.blocks.0.payload": b""},
    ),
    ("wrong-block-kept", "RED-4", "mismatch", {"delta2.spans": [[0, 1, 0], [1, 1, 0], [2, 3, 2]]}),
    ("delta-kind", "OBJ-3", "malformed", {"delta2_bytes": flip(8, 15)}),
    ("block-count", "LIM-2", "limit malformed", blocks_between(2**27 + 1)),
    ("hostile-block-count", "LIM-2", "limit malformed", blocks_between(2**64 - 1)),
    *plan_rows("delta2_plan"),
]


def oversized_pack() -> Store:
    """All but its first run would belong to a dropped file."""
    claimed: list[Json] = [
        {"block": 1 + i, "encoding": DENSE, "payload": b"", "payload_size": MIB} for i in range(128)
    ]
    edits = {"layout1.files": extend([claimed_file("z", 128 * MIB)]), "anchor1_plan.blocks": extend(claimed)}
    store = Store(edits | {"anchor1.packs.0.size": plus(128 * MIB)}, Coder(run_blocks=1))
    store.add(10, {"a": b"x"}, dropped=[1])
    return store


def limits() -> Named:
    for more, ids, outcome in (0, "LIM-1", "ok"), (1, "LIM-2", "limit"):
        # The run has the pack's header, and two bytes before each of four blocks.
        edits = {"layout1": layout_of({"big": patterned(4 * MIB - 24 + more)})}
        yield "run-size", restore_case(ids, outcome, small_store(1, edits))
        store = Store({"layout1.files": extend([claimed_file("z", 2**46 - 1 + more)])})
        store.add(10, {"a": b"x"}, dropped=[1])
        yield "checkpoint-size", restore_case(ids, outcome, store)
    yield "pack-size", restore_case("LIM-2", "limit", oversized_pack())


def cases() -> Named:
    yield from store_rows(ANCHORS, 1)
    yield from store_rows(DELTAS, 2)
    yield from limits()
    for name, encoding in ENCODINGS.items():
        yield (
            name,
            restore_case("EDG-7", "ok", small_store(3, coder=Coder(encodings=(encoding,), widths=(2,)))),
        )
    yield "interleaved-packs", restore_case("EDG-17", "ok", small_store(2, coder=Coder(packs=2)))
    yield "one-block-a-run", restore_case("EDG-15", "ok", small_store(2, coder=Coder(run_blocks=1)))
    damage = {"anchor1_pack_stored": flip(-1)}
    yield "last-run-damaged", restore_case("EDG-18", "corrupt", small_store(1, damage, Coder(run_blocks=2)))
    yield "no-packs", restore_case("EDG-4", "ok", small_store(2, {"layout2": layout_of(OLD)}))
    edits = {"layout2": layout_of(SHUFFLED), **staged("delta2_plan", SHUFFLE)}
    yield "permuted-spans", restore_case("EDG-5", "ok", small_store(3, edits))
    store = Store(coder=Coder(widths=(4,), packs=2, run_blocks=1))
    for step, halves in enumerate((5, 5, 7, 3)):
        store.add(step, model({"w": ("F32", [halves << 17], patterned(halves << 19, step))}))
    yield "tensor-of-many-blocks", restore_case("EDG-3 DIG-1 DIG-2", "ok", store)
