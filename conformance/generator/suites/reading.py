"""Selecting a step, dropped files, and paths through the graph."""

from random import Random

from ..casework import OLD, Named, Row, restore_case, rows, small_store
from ..coder import DENSE_XOR, Coder, erratic_coder
from ..edits import Edits, flip, pick, plus
from ..flat import little
from ..samples import small
from ..scenarios import random_restore
from ..store import Store


def numbered(*steps: int, edits: Edits | None = None) -> Store:
    """Each step builds on the last live one below it, so a number that does not rise is a rewind."""
    store = Store(edits)
    for serial, step in enumerate(steps, 1):
        below = [r["serial"] for r in store.chain["steps"] if r["step"] < step and not r.get("abandoned")]
        store.add(step, small(serial), [max(below, default=0)])
    return store


def selection() -> Named:
    yield "older-step", restore_case("RED-2", "ok", numbered(10, 20, 30), 2, 20)
    yield "step-0", restore_case("RED-2", "ok", numbered(0, 1), 1, 0)
    yield (
        "step-past-53-bits",
        restore_case("RED-2", "ok", numbered(2**53, 2**53 + 1, 2**53 + 2), 2, 2**53 + 1),
    )
    yield "live-twin", restore_case("RED-2 CHN-6", "ok", numbered(10, 20, 30, 20), 4, 20)
    yield "head-below-abandoned", restore_case("RED-2", "ok", numbered(10, 30, 20))
    for name, serial in ("manifest", 1), ("abandoned-manifest", 2):
        store = numbered(10, 20, 20)
        yield name, restore_case("RED-2", "ok", store, serial, store.records[serial]["manifest"]["sha256"])
    store = numbered(10, 30, 40, 20, 50)
    for count in 2, 2:
        store.fold("steps", count)
    yield "pages-with-overlapping-steps", restore_case("RED-2 CHN-13", "ok", store, 4, 20)
    store = numbered(10, 20)
    store.chain["steps"][0]["abandoned"] = True
    yield "builds-on-abandoned", restore_case("RED-2", "ok", store)
    store = numbered(10, 20)
    store.add(10, small(1), [1])
    yield "restated-step", restore_case("RED-2", "ok", store)
    yield "abandoned", restore_case("RED-3", "not_found", numbered(10, 30, 20), select=30)
    yield "step-0-with-nothing-pruned", restore_case("RED-3", "not_found", numbered(10), select=0)
    yield "unknown-manifest", restore_case("RED-3", "not_found", numbered(10), select=bytes(32))
    for name, step in ("below", 9), ("between", 15), ("above", 21):
        yield f"step-{name}", restore_case("RED-3", "not_found", numbered(10, 20), select=step)
    for step, outcome in (4, "not_found"), (5, "pruned"), (10, "ok"), (15, "pruned"), (16, "not_found"):
        store = numbered(10, edits={"chain.pruned": [5, 15]})
        yield f"step-{step}-with-5-to-15-pruned", restore_case("RED-3", outcome, store, select=step)


def dropped_files() -> Named:
    for name, files in ("opaque-file", [0]), ("tensors", [1]), ("everything", [0, 1]):
        store = Store()
        for step in 1, 2:
            store.add(step, small(step), dropped=files)
        yield name, restore_case("RED-5 EDG-13", "ok", store)
    store = Store()
    store.add(1, OLD | {"a/only.pt": b"x", "b/one.pt": b"y", "b/two.pt": b"z"})
    store.records[1]["dropped_files"] = [[0, 2]]
    yield "bytes-still-there", restore_case("RED-5 CHN-8", "ok", store)
    store = Store()
    store.add(1, OLD, dropped=[0])
    store.add(2, small(2))
    yield "builds-on-dropped-file", restore_case("EDG-13", "malformed", store)


# Step 3 has a delta from step 2, and a dearer one from step 1. Readers may take either.
DETOURS: list[Row] = [
    ("two-paths", "RED-6", "ok", {}),
    ("delta-absent", "RED-6", "ok missing", {"delta3_stored": None}),
    ("earlier-pack-damaged", "RED-6", "ok corrupt", {"delta2_pack_stored": flip(-1)}),
    ("delta-invalid", "RED-6", "ok malformed", {"delta3.block_count": 6}),
    ("delta-too-new", "RED-6", "ok unsupported", {"delta3.read_features": ["x-unknown"]}),
    ("checksum-wrong", "RED-6", "ok mismatch", {"delta3_plan.blocks.0.result_checksum": plus(1)}),
    ("delta-gives-other-bytes", "RED-6 RED-4", "ok mismatch", {"delta3_plan.blocks": pick(0)}),
    ("manifest-on-the-way-absent", "RED-6", "ok missing", {"manifest2_stored": None}),
    ("both-paths-broken", "RED-6", "missing corrupt", {"delta3_stored": None, "delta1to3_stored": flip(0)}),
    ("shared-anchor-broken", "RED-6", "corrupt", {"anchor1_pack_stored": flip(-1)}),
]


def two_paths(edits: Edits) -> Store:
    store = small_store(2, edits | {"record3.edges.1.total_size": 10**6})
    store.add(30, small(3), bases=[2, 1])
    return store


def long_chain() -> Store:
    store = Store(coder=Coder(encodings=(DENSE_XOR,)))
    for step in range(1001):
        store.add(step, {"counter": little(step, 2)})
    for _ in range(10):
        store.fold("steps", 100)
    store.fold("pages", 10)
    return store


def cases() -> Named:
    yield from selection()
    yield from dropped_files()
    yield from rows(DETOURS, lambda ids, outcomes, edits: restore_case(ids, outcomes, two_paths(edits)))
    yield "later-step-damaged", restore_case("RED-6", "ok", small_store(2, {"delta2_stored": None}), 1, 10)
    yield "1000-hops", restore_case("LIM-1 CHN-12", "ok", long_chain())
    for i in range(8):
        yield f"mixed-{i}", random_restore(erratic_coder(Random(f"store {i}")), damaged=False, signed=False)
