"""The chain: its envelope, records, pages and generations."""

from collections.abc import Iterator
from functools import partial

from runner.cases import Case

from ..casework import Named, Row, restore_case, rows, small_store, store_rows
from ..edits import Editor, Edits, cut, extend, flip, pad_to, pick, plus
from ..flat import Style
from ..model import MIB, sha256
from ..samples import small
from ..store import Store
from .manifests import reference_rows
from .plans import header_rows

RETENTION = {
    "keep_steps": 100,
    "keep_anchors": 10,
    "keep_every": 5,
    "files": [{"glob": "*.pt", "keep_steps": 1}],
}

ONE_STEP: list[Row] = [
    ("empty", "CHN-1", "corrupt", {"chain_stored": b""}),
    ("hash-of-nothing", "CHN-1", "corrupt", {"chain_stored": sha256(b"")}),
    ("71-bytes", "CHN-1", "corrupt", {"chain_bytes": cut(39)}),
    ("cut", "CHN-1", "corrupt", {"chain_stored": cut(-1)}),
    ("longer", "CHN-1", "corrupt", {"chain_stored": extend(b"\n")}),
    ("hash", "CHN-1", "corrupt", {"chain_stored": flip(-1)}),
    ("damaged-version", "CHN-1", "corrupt", {"chain_stored": flip(10, 3)}),
    ("web-page", "CHN-1", "corrupt", {"chain_stored": b"<html>" + b"Not here. " * 10 + b"</html>"}),
    ("byte-after-body", "CHN-2", "malformed", {"chain_bytes": extend(b"\0")}),
    ("signature-without-keys", "CHN-2", "malformed", {"chain_bytes": extend(bytes(64))}),
    ("body-size", "CHN-2", "malformed", {"envelope.size": plus(1)}),
    ("hostile-body-size", "CHN-2", "malformed", {"envelope.size": 2**32 - 1}),
    ("key-count", "CHN-2", "malformed", {"envelope.count": 1}),
    ("hostile-key-count", "CHN-2 LIM-2", "malformed limit", {"envelope.count": 2**32 - 1}),
    *header_rows("chain", "envelope.header", 2),
    ("empty-body", "FLT-1", "malformed", {"body": b""}),
    ("misaligned-commits", "FLT-5", "malformed", {"chain.style": Style(misalign="root.commits")}),
    ("no-steps", "CHN-3", "malformed", {"chain.steps": []}),
    ("abandoned-head", "CHN-3", "malformed", {"record1.abandoned": True}),
    ("no-edges", "CHN-4", "malformed", {"record1.edges": []}),
    ("builds-on-itself", "CHN-4", "malformed", {"record1.edges": lambda e: [*e, e[0] | {"base_serial": 1}]}),
    ("empty-range", "CHN-8", "malformed", {"record1.dropped_files": [[0, 0]]}),
    ("ranges-overlap", "CHN-8", "malformed", {"record1.dropped_files": [[0, 2], [1, 1]]}),
    ("ranges-descend", "CHN-8", "malformed", {"record1.dropped_files": [[1, 1], [0, 1]]}),
    ("past-last-file", "CHN-8", "malformed", {"record1.dropped_files": [[2, 1]]}),
    ("range-wraps", "CHN-8", "malformed", {"record1.dropped_files": [[2**32 - 1, 2]]}),
    ("serial-0", "CHN-9", "malformed", {"record1.serial": 0}),
    ("no-commits", "CHN-14", "malformed", {"chain.commits": []}),
    ("too-many-commits", "CHN-14", "malformed", {"chain.commits": pick(0, 0)}),
    ("generation-0", "CHN-14", "malformed", {"chain.generation": 0}),
    ("floor-at-generation", "CHN-15", "ok", {"chain.sweep_floor": 1}),
    ("floor-above-generation", "CHN-15 ERR-2", "malformed ok", {"chain.sweep_floor": 2}),
    ("chain-feature", "VER-2", "unsupported", {"chain.read_features": ["x-unknown"]}),
    ("write-feature", "VER-3", "ok", {"chain.write_features": ["x-unknown"]}),
    ("notes-for-writers", "VER-3", "ok", {"chain.retention": RETENTION, "chain.last_anchor_serial": 1}),
    ("write-feature", "FLT-6", "malformed", {"chain.write_features": [b"x-\xff"]}),
    ("no-glob", "FLT-7", "malformed", {"chain.retention": {"files": [{"keep_steps": 1}]}}),
    ("no-manifest", "FLT-7", "malformed", {"record1.manifest": None}),
    ("no-root", "FLT-7", "malformed", {"record1.edges.0.root": None}),
    ("no-chain", "RED-1", "not_found", {"chain_stored": None}),
]

TWO_STEPS: list[Row] = [
    ("builds-on-later", "CHN-4", "malformed", {"record1.edges": lambda e: [*e, e[0] | {"base_serial": 2}]}),
    ("base-not-kept", "CHN-5", "malformed", {"chain.steps": pick(1)}),
    ("step-twice", "CHN-6", "malformed", {"record2.step": 10, "manifest2.step": 10}),
    ("steps-descend", "CHN-6", "malformed", {"record2.step": 5, "manifest2.step": 5}),
    ("serials-skip", "CHN-9", "ok", {"record2.serial": 7}),
    ("serial-twice", "CHN-9", "malformed", {"chain.steps": lambda s: [s[0] | {"abandoned": True}, *s]}),
    ("serials-descend", "CHN-9", "malformed", {"chain.steps": lambda s: [s[1] | {"abandoned": True}, s[0]]}),
    ("hostile-total-size", "RED-6", "ok", {f"record{i}.edges.0.total_size": 2**64 - 1 for i in (1, 2)}),
]

# The serials 1 and 2 are in page1, and the head builds on them.
ONE_PAGE: list[Row] = [
    ("page", "CHN-12", "ok", {}),
    ("head-in-page", "CHN-3", "malformed", {"chain.steps": []}),
    (
        "steps-descend-in-page",
        "CHN-6",
        "malformed",
        {
            "page1.steps.0.step": 25,
            "manifest1.step": 25,
            "chain.pages.0.lowest_step": 20,
            "chain.pages.0.highest_step": 25,
        },
    ),
    ("page-twice", "CHN-9", "malformed", {"chain.pages": pick(0, 0)}),
    ("page-overlaps-head", "CHN-9", "malformed", {"chain.pages.0.last_serial": 3}),
    ("serials-reversed", "CHN-10", "malformed", {"chain.pages": lambda p: [*p, p[0] | {"first_serial": 3}]}),
    ("steps-reversed", "CHN-10", "malformed", {"chain.pages.0.lowest_step": 21}),
    ("empty-page", "CHN-11", "malformed", {"page1": {}}),
    ("steps-at-level-1", "CHN-12", "malformed", {"chain.pages.0.level": 1}),
    ("last-serial", "CHN-13", "malformed", {"record3.serial": 9, "chain.pages.0.last_serial": 3}),
    ("first-serial", "CHN-13", "malformed", {"chain.pages.0.first_serial": 2}),
    ("lowest-step", "CHN-13", "malformed", {"chain.pages.0.lowest_step": 9}),
    ("highest-step", "CHN-13", "malformed", {"chain.pages.0.highest_step": 21}),
    ("no-page", "FLT-7", "malformed", {"chain.pages.0.page": None}),
    ("chain-page-kind", "OBJ-3", "malformed", {"page1_bytes": flip(8)}),
    ("chain-page-size", "LIM-2", "limit", {"page1_ref.size": 4 * MIB + 1}),
    *reference_rows("chain-page", "page1"),
]

# There, page2 refers to page1.
TWO_LEVELS: list[Row] = [
    ("level-skips", "CHN-12", "ok", {"chain.pages.0.level": 5}),
    ("pages-at-level-0", "CHN-12", "malformed", {"chain.pages.0.level": 0}),
    ("bounds-of-references", "CHN-13", "malformed", {"chain.pages.0.highest_step": 21}),
    ("level", "LIM-2", "limit", {"chain.pages.0.level": 9}),
]


def paged_case(levels: int, ids: str, outcomes: str, edits: Edits) -> Case:
    store = small_store(3, edits)
    store.fold("steps", 2)
    for _ in range(levels):
        store.fold("pages", 1)
    return restore_case(ids, outcomes, store)


def steps_and_pages() -> Store:
    store = small_store(3)
    store.fold("steps", 1)
    store.edit = Editor({"page2.steps": [store.chain["steps"].pop(0)]})
    store.fold("pages", 1)
    store.chain["pages"][0] |= {"last_serial": 2, "highest_step": 20}
    return store


def unread_page_with_reversed_steps() -> Store:
    store = small_store(1, {"chain.pages.0.lowest_step": 11})
    store.add(20, small(2), bases=[0])
    store.fold("steps", 1)
    return store


def limits() -> Iterator[Row]:
    for more, ids, outcome in (0, "LIM-1", "ok"), (1, "LIM-2", "limit"):
        number = 2**63 - 1 + more
        yield "chain-size", ids, outcome, {"body": pad_to(MIB - 72 + more)}
        yield "features", ids, outcome, {"chain.write_features": [f"x-{i}" for i in range(64 + more)]}
        yield "step", ids, outcome, {"record1.step": number, "manifest1.step": number}
        yield "serial", ids, outcome, {"record1.serial": number}
        yield "epoch", ids, outcome, {"chain.epoch": number}
        yield "generation", ids, outcome, {"chain.generation": number}


def cases() -> Named:
    yield from store_rows([*ONE_STEP, *limits()], 1)
    yield from store_rows(TWO_STEPS, 2)
    yield from rows(ONE_PAGE, partial(paged_case, 0))
    yield from rows(TWO_LEVELS, partial(paged_case, 1))
    yield "level", paged_case(8, "LIM-1", "ok", {})
    yield "steps-and-pages", restore_case("CHN-11", "malformed", steps_and_pages())
    yield "page-not-needed", restore_case("CHN-10 ERR-2", "malformed ok", unread_page_with_reversed_steps())
