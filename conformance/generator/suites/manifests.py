"""Keys, references, manifests and their pages."""

from collections.abc import Iterator

from runner.cases import Json

from ..casework import Named, Row, restore_case, small_store, store_rows
from ..coder import Coder
from ..edits import Edits, cut, extend, flip, pad_to, pick, plus
from ..flat import Style
from ..model import MIB, layout_of
from .flatbuffers import STYLES
from .plans import header_rows

BAD_KEYS = {
    "unknown-folder": "other/0-a",
    "no-folder": "0-a",
    "subfolder": "manifests/0-a/b",
    "no-generation": "manifests/-a",
    "no-hyphen": "manifests/0",
    "signed-generation": "manifests/+0-a",
    "generation-of-65-bits": f"manifests/{2**64}-a",
    "capital": "manifests/0-A",
    "two-dots": "manifests/0-a..b",
    "201-bytes": "manifests/0-".ljust(201, "a"),
}
GOOD_KEYS = {
    "no-rest": "manifests/0-",
    "other-folder": "pages/007-a_b.c-d",
    "largest-generation": f"manifests/{2**64 - 1}-a",
    "200-bytes": "manifests/0-".ljust(200, "a"),
}


def metadata(*keys: str, value: str | bytes | None = "") -> Edits:
    return {"manifest1.metadata": [{"key": key, "value": value} for key in keys]}


def reference_rows(name: str, stage: str) -> Iterator[Row]:
    yield f"{name}-absent", "OBJ-5", "missing", {f"{stage}_stored": None}
    yield f"{name}-damaged", "OBJ-6", "corrupt", {f"{stage}_stored": flip(0)}
    yield f"{name}-hash", "OBJ-6", "corrupt", {f"{stage}_ref.sha256": flip(31)}


def claimed_page(number: int) -> Json:
    return {"stored": {"key": f"manifests/0-{number}", "size": 4 * MIB, "sha256": bytes([number]) * 32}}


MANIFESTS: list[Row] = [
    *((name, "OBJ-4", "malformed", {"manifest1_key": key}) for name, key in BAD_KEYS.items()),
    *((name, "OBJ-4", "ok", {"manifest1_key": key}) for name, key in GOOD_KEYS.items()),
    ("leaves-the-store", "OBJ-4", "malformed", {"manifest1_ref.key": lambda key: f"../store/{key}"}),
    ("newline", "OBJ-4", "malformed", {"manifest1_key": "manifests/0-a\n"}),
    ("of-a-pack", "OBJ-4", "malformed", {"anchor1_pack_key": "packs/0-a"}),
    *reference_rows("manifest", "manifest1"),
    ("cut", "OBJ-6", "corrupt", {"manifest1_stored": cut(-1)}),
    ("longer", "OBJ-6", "corrupt", {"manifest1_stored": extend(b"\0")}),
    ("stated-size-larger", "OBJ-6", "corrupt", {"manifest1_ref.size": plus(1)}),
    ("stated-size-smaller", "OBJ-6", "corrupt", {"manifest1_ref.size": plus(-1)}),
    ("neither", "OBJ-7", "malformed", {"manifest1.file_pages.0": {}}),
    *header_rows("manifest", "manifest1_bytes", 2),
    ("digest-page-kind", "OBJ-3", "malformed", {"digests1_bytes": flip(8)}),
    ("manifest-feature", "VER-2", "unsupported", {"manifest1.read_features": ["x-unknown"]}),
    *(
        (f"no-{field}", "FLT-7", "malformed", {f"manifest1.{field}": None})
        for field in ("run", "weights_digest", "checkpoint_digest")
    ),
    *((f"no-{field}", "FLT-7", "malformed", {f"manifest1_ref.{field}": None}) for field in ("key", "sha256")),
    ("no-metadata-value", "FLT-7", "malformed", metadata("a", value=None)),
    ("metadata", "FLT-6", "malformed", metadata("a", value=b"\xff")),
    ("misaligned-digests", "FLT-5", "malformed", {"digests1.style": Style(misalign="root.items")}),
    (
        "shared-metadata",
        "FLT-8",
        "limit",
        metadata(*map(chr, range(33, 127)), value="x" * 2000) | {"manifest1.style": Style(share=True)},
    ),
    ("no-pages", "MAN-1", "ok", {"layout1": layout_of({})}),
    ("empty-digest-page", "MAN-1", "malformed", {"digests1_cuts": extend([[]])}),
    ("digest-too-few", "MAN-2", "malformed", {"digests1.items": cut(-1)}),
    ("digest-too-many", "MAN-2", "malformed", {"digests1.items": pick(0, 1, 2, 3, 4, 4)}),
    ("size", "MAN-3", "malformed", {"manifest1.size": plus(1)}),
    ("weights-digest", "MAN-4", "mismatch", {"manifest1.weights_digest": flip(0)}),
    ("checkpoint-digest", "MAN-4", "mismatch", {"manifest1.checkpoint_digest": flip(31)}),
    ("notes", "MAN-5", "ok", metadata("", "B", "a", "\uff21", "\U0001f600") | {"manifest1.published_at": -1}),
    ("unknown-parent", "MAN-6", "ok", {"manifest1.parent": b"\1" * 32}),
    ("keys-descend", "MAN-5 ERR-2", "malformed ok", metadata("b", "a")),
    ("key-twice", "MAN-5 ERR-2", "malformed ok", metadata("a", "a")),
    ("other-run", "MAN-6", "malformed", {"manifest1.run": flip(15)}),
    ("other-step", "MAN-6", "malformed", {"manifest1.step": plus(1)}),
    ("item-hash", "RED-4 ERR-1", "mismatch", {"items1.1.hash": flip(0)}),
    ("item-checksum", "RED-4 DIG-2", "mismatch", {"items1.4.checksum": plus(1)}),
    ("hash-of-empty-item", "RED-4", "mismatch", {"layout1": layout_of({"a": b""}), "items1.0.hash": flip(0)}),
    ("path", "MOD-1", "malformed", {"layout1.files.0.path": "../x"}),
    ("hole", "MOD-10", "malformed", {"layout1.tensors.2.offset": plus(1)}),
    ("manifest-size", "LIM-1", "ok", {"manifest1_bytes": pad_to(64 * MIB)}),
    ("manifest-size", "LIM-2", "limit", {"manifest1_ref.size": 64 * MIB + 1}),
    ("hostile-manifest-size", "LIM-2", "limit", {"manifest1_ref.size": 2**64 - 1}),
    ("pages-together", "LIM-2", "limit", {"manifest1.digest_pages": [claimed_page(i) for i in range(128)]}),
]

STORED_PAGES: list[Row] = [
    ("stored-pages", "OBJ-7", "ok", {}),
    ("both", "OBJ-7", "malformed", {"manifest1.file_pages.0.inlined": b""}),
    ("page-twice", "MOD-7", "malformed", {"manifest1.tensor_pages": pick(0, 0)}),
    *reference_rows("page", "tensors1"),
    *reference_rows("index", "anchor1_index"),
]


def limits() -> Named:
    for more, ids, outcome in (0, "LIM-1", "ok"), (1, "LIM-2", "limit"):
        page = {"files1_bytes": pad_to(4 * MIB + more)}
        yield from store_rows([("stored-page-size", ids, outcome, page)], 1, Coder(stored_pages=True))
        table: list[Row] = [
            ("inlined-page-size", ids, outcome, page),
            ("metadata-entries", ids, outcome, metadata(*(f"{i:04}" for i in range(1024 + more)))),
            ("metadata-size", ids, outcome, metadata("a", "b" * (1 + more), value="x" * (MIB // 2 - 1))),
        ]
        yield from store_rows(table, 1)


def cases() -> Named:
    yield from store_rows(MANIFESTS, 1)
    yield from store_rows(STORED_PAGES, 1, Coder(stored_pages=True))
    yield from limits()
    for name, stored in ("inlined", False), ("stored", True):
        coder = Coder(page_entries=1, stored_pages=stored)
        yield f"one-entry-a-page-{name}", restore_case("MAN-1", "ok", small_store(2, coder=coder))
    twins = {"layout1": layout_of({"a": b"x", "b": b"x"})}
    coder = Coder(page_entries=1, stored_pages=True)
    yield "digest-page-twice", restore_case("MAN-2", "ok", small_store(1, twins, coder))
    for name in "vtables-last", "defaults", "shared":
        yield name, restore_case("FLT-9", "ok", small_store(2, coder=Coder(style=STYLES[name])))
    yield (
        "unknown-fields",
        restore_case("VER-3", "ok", small_store(2, coder=Coder(style=Style(unknown_fields=True)))),
    )
