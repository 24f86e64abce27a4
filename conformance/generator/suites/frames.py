"""Delta files: frames, the base, and the checks at the end.

The frames from small(1) to small(2) are begin, base files, files, tensors, spans, run and end.
"""

from random import Random

from runner.files import Tree

from ..casework import NEW, OLD, Named, Row, patch_case, rows
from ..coder import ENCODINGS, Coder, erratic_coder
from ..delta_file import RUN, SPANS
from ..edits import Edits, cut, extend, flip, pad_to, pick, plus, put
from ..flat import Style, flatten
from ..model import KIB, MIB, layout_of, u64, with_header
from ..samples import model, patterned, small_tensors
from ..scenarios import random_patch
from ..sections import sized, zstd_blocks, zstd_header
from .plans import DENSE_A, SHUFFLE, SHUFFLED, header_rows, plan_rows, staged


def insert(position: int, kind: int, payload: bytes) -> Edits:
    return {"frames": lambda old: [*old[:position], {"type": kind, "payload": payload}, *old[position:]]}


def base_with(path: str, content: bytes | None) -> Edits:
    return {"base": OLD | {path: content}}


MODEL = OLD["model.safetensors"] or b""

FRAMES: list[Row] = [
    ("plain", "DLF-12 DIG-1 DIG-2", "ok", {}),
    ("empty", "DLF-1 OBJ-1", "corrupt malformed", {"delta": b""}),
    ("cut-key", "DLF-1", "corrupt", {"delta": cut(47)}),
    ("no-frames", "DLF-1", "corrupt", {"delta": cut(48)}),
    ("cut-payload", "DLF-1", "corrupt", {"delta": cut(-40)}),
    ("cut-last-hash", "DLF-1 ERR-1", "corrupt", {"delta": cut(-1)}),
    ("no-end-frame", "DLF-1", "corrupt", {"frames": cut(-1)}),
    ("byte-after-end", "DLF-1", "corrupt", {"delta": extend(b"\0")}),
    ("frame-after-end", "DLF-1", "corrupt", {"frames": pick(0, 1, 2, 3, 4, 5, 6, 6)}),
    *((f"hash-of-frame-{i}", "DLF-2", "corrupt", {f"frames.{i}.hash": bytes(32)}) for i in (0, 3, 5, 6)),
    ("damaged-type", "DLF-2", "corrupt", {"delta": flip(49)}),
    ("damaged-payload", "DLF-2", "corrupt", {"delta": flip(57)}),
    ("type-8", "DLF-3 DLF-4", "unsupported malformed", insert(6, 8, b"")),
    ("type-with-high-bits", "DLF-3 DLF-4", "unsupported malformed", {"frames.5.type": 2**31 + RUN}),
    ("type-0", "DLF-4", "malformed", {"frames.0.type": 0}),
    ("no-begin", "DLF-4", "malformed", {"frames": lambda frames: frames[1:]}),
    ("begin-of-type-2", "DLF-4", "malformed", {"frames.0.type": 2}),
    ("two-begins", "DLF-4", "malformed", {"frames": pick(0, 0, 1, 2, 3, 4, 5, 6)}),
    ("tensors-before-files", "DLF-4", "malformed", {"frames": pick(0, 1, 3, 2, 4, 5, 6)}),
    ("spans-after-run", "DLF-4", "malformed", {"frames": pick(0, 1, 2, 3, 5, 4, 6)}),
    ("no-span", "DLF-5", "malformed", insert(4, SPANS, b"")),
    ("part-of-a-span", "DLF-5", "malformed", {"frames.4.payload": extend(bytes(8))}),
    ("empty-frame", "DLF-6", "malformed", insert(5, RUN, b"")),
    ("no-block", "DLF-6 EDG-10", "malformed", insert(5, RUN, u64(0))),
    ("short-run", "DLF-6", "malformed", {"frames.5.payload": cut(-1)}),
    ("long-run", "DLF-6", "malformed", {"frames.5.payload": extend(b"\0")}),
    ("hostile-count", "DLF-6", "malformed", {"frames.5.payload": put(0, u64(2**40))}),
    ("count-that-wraps", "DLF-6", "malformed", {"frames.5.payload": put(0, u64(2**59 + 2))}),
    ("run-twice", "EDG-10", "malformed", {"frames": pick(0, 1, 2, 3, 4, 5, 5, 6)}),
    ("block-after-last", "DLF-7", "malformed", {"plan.blocks": extend([DENSE_A | {"block": 5}])}),
    ("largest-block-number", "DLF-7", "malformed", {"plan.blocks": extend([DENSE_A | {"block": 2**64 - 1}])}),
    ("same-tensors", "DLF-8", "ok", {"begin.same_tensors": True}),
    ("any-byte-is-true", "DLF-8 FLT-9", "ok", {"begin.same_tensors": 128}),
    ("two-files", "DLF-9", "malformed", {"begin.single_file": True}),
    ("no-file", "DLF-9", "malformed", {"begin.single_file": True, "layout": layout_of({})}),
    ("a-directory", "DLF-9", "malformed", {"begin.single_file": True, "layout": layout_of({"d": None})}),
    ("unlisted-files", "DLF-10 DLF-14", "ok", base_with("other.safetensors", b"not one")),
    ("file-absent", "DLF-10", "wrong_base", {"base": model(small_tensors(1))}),
    ("file-is-a-directory", "DLF-10", "wrong_base", base_with("config.json", None)),
    ("file-is-longer", "DLF-10", "wrong_base", base_with("config.json", bytes(15))),
    ("header-is-longer", "DLF-10", "wrong_base", {"base_files.files.1.own_size": plus(-1)}),
    ("header-is-no-json", "DLF-10", "wrong_base", base_with("model.safetensors", put(8, b"[")(MODEL))),
    ("hostile-header-size", "DLF-10", "wrong_base", base_with("model.safetensors", put(7, b"\x7f")(MODEL))),
    ("data-is-cut", "DLF-10", "wrong_base", base_with("model.safetensors", MODEL[:-1])),
    ("data-is-longer", "DLF-10", "wrong_base", base_with("model.safetensors", MODEL + b"\0")),
    ("one-file-for-two", "DLF-10", "wrong_base", {"base": MODEL}),
    ("block-count", "DLF-10", "wrong_base", {"begin.base_block_count": 6}),
    ("block-length", "DLF-10 EDG-6", "wrong_base", {"plan.spans": [[0, 1, 0], [1, 1, 3], [2, 3, 2]]}),
    ("base-checksum", "EDG-11", "wrong_base", {"plan.blocks.0.base_checksum": plus(1)}),
    ("applied-twice", "EDG-11", "wrong_base", {"base": NEW}),
    ("kept-checksum", "DLF-11 ERR-1", "wrong_base", {"end.kept_checksum": plus(1)}),
    ("kept-tensor-differs", "DLF-11", "wrong_base", base_with("model.safetensors", flip(-20)(MODEL))),
    ("kept-file-differs", "DLF-11", "wrong_base", base_with("config.json", bytes(14))),
    ("weights-digest", "DLF-12 ERR-1", "mismatch", {"end.weights_digest": flip(0)}),
    ("checkpoint-digest", "DLF-12 ERR-1", "mismatch", {"end.checkpoint_digest": flip(31)}),
    ("renamed-tensor", "DLF-12", "mismatch", {"tensors.tensors.2.name": "d"}),
    ("read-feature", "VER-2", "unsupported", {"begin.read_features": ["x-unknown"]}),
    ("version-0", "VER-1", "unsupported", {"preamble": put(10, b"\0")}),
    ("cut-page-header", "OBJ-1", "malformed", {"files_bytes": cut(15)}),
    ("largest-frame", "LIM-1", "ok", {"frames.0.payload": pad_to(8 * MIB)}),
    ("frame-size", "LIM-2", "limit", {"frames.0.payload": pad_to(8 * MIB + 1)}),
    ("hostile-frame-size", "LIM-2", "limit", {"frames.5.size": 2**32 - 1}),
    *header_rows("file", "preamble", 8),
    *header_rows("page", "tensors_bytes", 4),
    *plan_rows("plan"),
]

ENTRY = b'{"dtype":"U8","shape":[4],"data_offsets":[0,4]}'
HEADERS = {
    "byte-order-mark": b'\xef\xbb\xbf{"w":%s}' % ENTRY,
    "spaces": b'{ "w" : %s }   ' % ENTRY,
    "nuls": b'{"w":%s}\0\0' % ENTRY,
    "metadata": b'{"__metadata__":{"format":"pt"},"w":%s}' % ENTRY,
    "other-members": b'{"w":{"note":[1,{}],%s}' % ENTRY[1:],
    "array-entry": b'{"w":["U8",[4],[0,4]]}',
    "repeated-name": b'{"w":["I8",[2,2],[0,4]],"w":%s}' % ENTRY,
    "escaped-name": b'{"\\u00e9\\ud83d\\ude00\\n":%s}' % ENTRY,
}


def bases() -> Named:
    for name, header in HEADERS.items():
        old: Tree = {"m.safetensors": with_header(header, b"1234")}
        new: Tree = {"m.safetensors": with_header(header, b"1235")}
        yield f"header-with-{name}", patch_case("DLF-10", "ok", {"begin.same_tensors": True}, old, new)
    old, new = model(small_tensors(1)), model(small_tensors(2))
    yield "file-to-file", patch_case("DLF-9", "ok", {"begin.single_file": True, "base": MODEL}, old, new)
    yield "file-to-directory", patch_case("DLF-9", "ok", {"base": MODEL}, old, NEW)
    yield "directory-to-file", patch_case("DLF-9", "ok", {"begin.single_file": True}, OLD, {"a/b": b""})
    yield "directory-absent", patch_case("DLF-10", "ok", {"base": OLD}, OLD | {"logs": None})
    yield "from-nothing", patch_case("DLF-11", "ok", old={})
    yield "nothing-changes", patch_case("DLF-11", "ok", new=OLD)
    begin = flatten("DeltaBegin", {"same_tensors": True, "base_block_count": 5}, Style())
    yield "and-a-tensors-frame", patch_case("DLF-8", "malformed", {"frames.0.payload": begin})


def payload_of_size(name: str, ids: str, outcome: str, length: int) -> Named:
    """Empty zstd blocks make the payload 4,097 bytes longer than the block."""
    frame = zstd_header(length) + bytes(3) * 1353 + zstd_blocks(patterned(length))
    payload = b"\0" + sized(1, frame)
    assert len(payload) == length + 4 * KIB + 1
    yield name, patch_case(ids, outcome, {"plan.blocks.0.payload": payload}, new={"big": patterned(length)})


def large_items() -> Named:
    sizes = {"leaf": 64 * KIB, "leaf-and-a-byte": 64 * KIB + 1, "five-leaves": 320 * KIB, "block": MIB}
    for name, size in (sizes | {"block-and-a-byte": MIB + 1}).items():
        yield name, patch_case("DIG-1 DIG-2", "ok", new={"big": patterned(size)})
    for name, before, after in ("three-blocks", 5, 5), ("grown", 3, 6), ("shrunk", 5, 2):
        old, new = (
            model({"w": ("F32", [n << 17], patterned(n << 19, n + i))}) for i, n in enumerate((before, after))
        )
        yield name, patch_case("DIG-1 DIG-2", "ok", None, old, new, Coder(widths=(4,)))
    yield from payload_of_size("largest-payload", "LIM-1", "ok", MIB - 1)
    yield from payload_of_size("payload-size", "LIM-2", "limit", MIB)


def cases() -> Named:
    yield from rows(FRAMES, patch_case)
    yield from bases()
    yield from large_items()
    yield "permuted-spans", patch_case("EDG-5", "ok", staged("plan", SHUFFLE), new=SHUFFLED)
    yield "one-entry-a-frame", patch_case("DLF-4", "ok", coder=Coder(page_entries=1, run_blocks=1))
    yield (
        "runs-descend",
        patch_case("EDG-10", "malformed", {"plan.blocks": pick(1, 0)}, coder=Coder(run_blocks=1)),
    )
    for name, encoding in ENCODINGS.items():
        yield name, patch_case("EDG-7", "ok", coder=Coder(encodings=(encoding,), widths=(2,)))
    for i in range(8):
        yield f"mixed-{i}", random_patch(erratic_coder(Random(f"patch {i}")), damaged=False, signed=False)
