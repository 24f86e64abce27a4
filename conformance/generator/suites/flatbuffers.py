"""The structure of FlatBuffers, mostly in the tensor page of a delta file."""

from collections.abc import Callable

from runner.files import Tree

from ..casework import Named, Row, patch_case, rows
from ..coder import Coder
from ..edits import Edits, cut, extend, pad_to
from ..flat import Buffer, Style, little
from ..model import safetensors
from ..samples import model

TENSOR = "root.tensors.2"


def misaligned(mark: str) -> Edits:
    return {"tensors.style": Style(misalign=mark)}


def damaged(damage: Callable[[Buffer], None]) -> Edits:
    return {"tensors.style": Style(damage=damage)}


def patched(mark: str, value: int, size: int = 4) -> Edits:
    return damaged(lambda buffer: buffer.set(mark, value, size))


def features_pointer(value: int) -> Edits:
    return {
        "begin.style": Style(defaults=True, damage=lambda buffer: buffer.set("root.read_features@", value))
    }


def point_at_end(buffer: Buffer) -> None:
    buffer.set(f"{TENSOR}.shape@", len(buffer.data) - buffer.marks[f"{TENSOR}.shape@"])


def cut_table(buffer: Buffer) -> None:
    buffer.set("root@", len(buffer.data))
    buffer.data += bytes(3)


def unterminate(buffer: Buffer) -> None:
    buffer.data[buffer.marks[f"{TENSOR}.name"] + 5] = ord("!")


def lengthen_vtable(buffer: Buffer) -> None:
    buffer.data[buffer.marks["root^"]] += 1


NOT_UTF8 = {
    "continuation": b"c\x80",
    "overlong": b"c\xc0\xaf",
    "surrogate": b"c\xed\xa0\x80",
    "cut": b"c\xe2\x82",
}
NOT_UTF8["past-unicode"] = b"c\xf4\x90\x80\x80"

BUFFERS: list[Row] = [
    ("empty-buffer", "FLT-1", "malformed", {"tensors_bytes": cut(16)}),
    ("cut-root-pointer", "FLT-1", "malformed", {"tensors_bytes": cut(19)}),
    ("empty-begin", "FLT-1", "malformed", {"frames.0.payload": b""}),
    ("empty-end", "FLT-1", "malformed", {"frames.6.payload": b""}),
    ("misaligned-pointer", "FLT-1", "malformed", misaligned(f"{TENSOR}.name@")),
    ("zero-pointer", "FLT-1", "malformed", features_pointer(0)),
    ("backward-pointer", "FLT-1", "malformed", features_pointer(-4)),
    ("zero-element", "FLT-1", "malformed", patched(f"{TENSOR}@", 0)),
    ("root-outside", "FLT-1", "malformed", patched("root@", 2**31 - 4)),
    ("target-at-end", "FLT-1", "malformed", damaged(point_at_end)),
    ("misaligned-root", "FLT-2", "malformed", misaligned("root")),
    ("misaligned-table", "FLT-2", "malformed", misaligned(TENSOR)),
    ("cut-table", "FLT-2", "malformed", damaged(cut_table)),
    ("misaligned-vtable", "FLT-3", "malformed", misaligned(f"{TENSOR}^")),
    ("odd-vtable-size", "FLT-3", "malformed", damaged(lengthen_vtable)),
    ("vtable-before-start", "FLT-3", "malformed", patched("root", 16)),
    ("vtable-after-end", "FLT-3", "malformed", patched("root", -(2**31))),
    ("vtable-too-long", "FLT-3", "malformed", patched(f"{TENSOR}^", 0xFFFE, 2)),
    ("misaligned-number", "FLT-4", "malformed", misaligned(f"{TENSOR}.size@")),
    ("misaligned-struct", "FLT-4", "malformed", {"end.style": Style(misalign="root.weights_digest@")}),
    ("field-outside", "FLT-4", "malformed", patched(f"{TENSOR}.size#", 0xFFF8, 2)),
    ("cut-field", "FLT-4", "malformed", {"frames.6.payload": cut(-1)}),
    ("misaligned-count", "FLT-5", "malformed", misaligned(f"{TENSOR}.name")),
    ("misaligned-elements", "FLT-5", "malformed", misaligned(f"{TENSOR}.shape")),
    ("cut-vector", "FLT-5", "malformed", {"tensors_bytes": cut(-1)}),
    ("hostile-count", "FLT-5", "malformed limit", patched("root.tensors", 2**32 - 1)),
    ("count-that-wraps", "FLT-5", "malformed limit", patched(f"{TENSOR}.shape", 2**29 + 1)),
    ("unterminated", "FLT-6", "malformed", damaged(unterminate)),
    ("terminator-outside", "FLT-6", "malformed", {"files_bytes": cut(-1)}),
    *((name, "FLT-6", "malformed", {"layout.tensors.2.name": text}) for name, text in NOT_UTF8.items()),
    ("path", "FLT-6", "malformed", {"layout.files.0.path": b"a\xff"}),
    ("no-name", "FLT-7", "malformed", {"layout.tensors.0.name": None}),
    ("no-dtype", "FLT-7", "malformed", {"tensors.tensors.0.dtype": None}),
    ("no-path", "FLT-7", "malformed", {"files.files.0.path": None}),
    ("no-weights-digest", "FLT-7", "malformed", {"end.weights_digest": None}),
    ("no-checkpoint-digest", "FLT-7", "malformed", {"end.checkpoint_digest": None}),
    ("unused-tail", "FLT-9", "ok", {"tensors_bytes": extend(b"unused!")}),
]

STYLES = {
    "vtables-last": Style(vtables_last=True),
    "defaults": Style(defaults=True),
    "reversed": Style(reverse=True),
    "shared": Style(vtables_last=True, share=True, defaults=True),
    "gaps": Style(gap=5),
    "table-size-0": Style(table_size=0),
    "table-size-65535": Style(table_size=65535),
}


def expansion() -> Named:
    """Many tensors share one long name."""
    new: Tree = {f"{i:02}.safetensors": safetensors({"w" * 1024: ("U8", [0], b"")}) for i in range(48)}
    expanded = 64 + 48 * (4 + 64 + 1024 + 2 + 8)
    for name, outcome, size in ("16-times", "ok", expanded // 16), ("more", "limit", expanded // 16 - 1):
        edits = {"tensors.style": STYLES["shared"], "tensors_bytes": pad_to(16 + size)}
        yield name, patch_case("FLT-8", outcome, edits, new=new)


def cases() -> Named:
    yield from rows(BUFFERS, patch_case)
    edits = {"tensors.style": Style(defaults=True, misalign="root.tensors.0.shape")}
    yield "unaligned-empty-vector", patch_case("FLT-5", "ok", edits, new=model({"w": ("U8", [], b"x")}))
    yield from expansion()
    for name, style in STYLES.items():
        yield name, patch_case("FLT-9", "ok", coder=Coder(style=style))
    yield "unknown-fields", patch_case("VER-3", "ok", coder=Coder(style=Style(unknown_fields=True)))
    # The root is its own vtable, of size 0.
    for size, outcome in (11, "malformed"), (12, "ok"):
        yield f"{size}-bytes", patch_case("FLT-1", outcome, {"frames.0.payload": little(4, size)}, old={})
