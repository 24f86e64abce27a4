"""The data model. Each small(n) has config.json, and model.safetensors with the tensors a, b and c."""

from collections.abc import Iterator
from random import Random

from runner.cases import Json
from runner.files import Tree

from ..casework import Named, Row, patch_case, rows
from ..coder import erratic_coder
from ..edits import Edits, extend, pick, plus
from ..model import OPAQUE, Tensors, layout_of, safetensors
from ..samples import DTYPES, model, trained, weights


def files(*paths: str | bytes) -> Edits:
    entries = [{"path": path, "kind": OPAQUE, "own_size": 1, "data": b"x"} for path in paths]
    return {"layout": {"files": entries, "tensors": []}}


def tensors(content: Tensors) -> Edits:
    return {"layout": layout_of(model(content))}


def tensor(name: str = "w", dtype: str = "U8", shape: list[int] | None = None, size: int = 4) -> Edits:
    return tensors({name: (dtype, [size] if shape is None else shape, bytes(range(size)))})


def claimed_file(path: str, size: int) -> Json:
    """A file whose bytes are nowhere."""
    return {"path": path, "kind": OPAQUE, "own_size": size, "data": b""}


BAD_PATHS = {
    "empty": "",
    "absolute": "/dev/null/x",
    "trailing-slash": "a/",
    "double-slash": "a//b",
    "dot": "./a",
    "only-a-dot": ".",
    "parent": "../x",
    "inner-parent": "a/../b",
    "nul": "a\0b",
    "state-folder": ".pulsepack/x",
    "state-folder-in-capitals": "a/.PulsePack",
}
LONGEST_PATH = "/".join(["a" * 204] * 5)
TWINS: Tree = {f"{i}.safetensors": safetensors({"w": ("U8", [1], bytes([i]))}) for i in range(3)}

LAYOUTS: list[Row] = [
    *((name, "MOD-1", "malformed", files(path)) for name, path in BAD_PATHS.items()),
    ("unusual-names", "MOD-1", "ok", files(" a\n", "-x", "...", "..a", ".pulsepack2", "a..", "é/模型")),
    ("base-path", "MOD-1", "malformed", {"base_files.files.0.path": "../base/config.json"}),
    ("bytewise-order", "MOD-2", "ok", files("B", "a-b", "a/b", "a0", "\uff21", "\U0001f600")),
    ("no-files", "MOD-2", "ok", files()),
    ("descending", "MOD-2", "malformed", files("b", "a")),
    ("repeated", "MOD-2", "malformed", files("a", "a")),
    ("order-of-components", "MOD-2", "malformed", files("a/b", "a-b")),
    ("order-of-utf-16", "MOD-2", "malformed", files("\U0001f600", "\uff21")),
    ("base-descending", "MOD-2", "malformed", {"base_files.files": pick(1, 0)}),
    ("file-as-folder", "MOD-3", "malformed", files("a", "a/b")),
    ("not-adjacent", "MOD-3", "malformed", files("a", "a.txt", "a/b/c")),
    ("in-empty-directory", "MOD-3", "malformed", {"layout": layout_of({"a": None, "a/b": b"x"})}),
    ("kind-0", "MOD-4", "malformed", {"layout.files.0.kind": 0}),
    ("kind-4", "MOD-4", "unsupported", {"layout.files.0.kind": 4}),
    ("empty-things", "MOD-5", "ok", {"layout": layout_of({"a/b": None, "c": b"", **model({})})}),
    ("directory-with-size", "MOD-5", "malformed", {"layout.files.0.kind": 3}),
    ("opaque-file", "MOD-6", "malformed", {"layout.files.1.kind": OPAQUE}),
    ("no-such-file", "MOD-6", "malformed", tensor() | {"layout.tensors.0.file": 1}),
    ("largest-file-number", "MOD-6", "malformed", tensor() | {"layout.tensors.0.file": 2**32 - 1}),
    ("any-file-name", "MOD-6", "ok", {"layout.files.1.path": "weights.bin"}),
    ("opaque-by-kind", "MOD-6", "ok", files("broken.safetensors")),
    ("one-name-in-three-files", "MOD-7 DIG-1", "ok", {"layout": layout_of(TWINS)}),
    (
        "unusual-names",
        "MOD-7",
        "ok",
        tensors({n: ("U8", [], b"x") for n in ("\U0001f600", "\uff21", "../x", "\0", "")}),
    ),
    ("descending", "MOD-7", "malformed", {"layout.tensors": pick(0, 2, 1)}),
    ("repeated", "MOD-7", "malformed", {"layout.tensors.1.name": "a"}),
    ("files-descend", "MOD-7", "malformed", {"layout": layout_of(TWINS), "layout.tensors": pick(0, 2, 1)}),
    ("scalar", "MOD-8", "ok", tensor(dtype="F32", shape=[])),
    ("zero-after-overflow", "MOD-8", "ok", tensor(shape=[2**63, 2**63, 0], size=0)),
    ("empty-dtype", "MOD-8", "malformed", tensor(dtype="")),
    ("too-many-elements", "MOD-8", "malformed", tensor(shape=[5])),
    ("too-few-elements", "MOD-8", "malformed", tensor(dtype="BF16", shape=[1])),
    ("empty-scalar", "MOD-8", "malformed", tensor(shape=[], size=0)),
    ("half-a-byte", "MOD-8", "malformed", tensor(dtype="F4", shape=[7])),
    ("elements-wrap", "MOD-8", "malformed", tensor(shape=[2**62 + 1, 4])),
    ("bits-wrap", "MOD-8", "malformed", tensor(shape=[2**61 + 4])),
    ("unknown-dtype", "MOD-9", "ok", tensor(dtype="Q3_K", shape=[2**64 - 1, 7])),
    ("dtype-in-lower-case", "MOD-9", "ok", tensor(dtype="f32")),
    (
        "other-order",
        "MOD-10",
        "ok",
        tensors({"c": ("U8", [1], b"c"), "b": ("U8", [0], b""), "a": ("I16", [], b"aa")}),
    ),
    ("late-start", "MOD-10", "malformed", tensor() | {"layout.tensors.0.offset": 1}),
    ("hole", "MOD-10", "malformed", {"layout.tensors.2.offset": plus(1)}),
    ("overlap", "MOD-10", "malformed", {"layout.tensors.2.offset": plus(-1)}),
    ("hostile-offset", "MOD-10", "malformed", {"layout.tensors.2.offset": 2**64 - 16}),
    ("empty-file-page", "MAN-1", "malformed", {"files_cuts": extend([[]])}),
    ("empty-tensor-page", "MAN-1", "malformed", {"tensors_cuts": extend([[]])}),
    ("hostile-file-size", "EDG-13", "malformed io", {"layout.files": extend([claimed_file("z", 2**45)])}),
    ("file-size", "LIM-2", "limit", {"layout.files": extend([claimed_file("z", 2**64 - 1)])}),
    ("tensor-size", "LIM-2", "limit", {"layout.tensors.2.dtype": "X", "layout.tensors.2.size": 2**64 - 1}),
    ("sizes-wrap", "LIM-2", "limit", {"layout.files": extend([claimed_file(path, 2**63) for path in "yz"])}),
]


def limits() -> Iterator[Row]:
    for more, ids, outcome in (0, "LIM-1", "ok"), (1, "LIM-2", "limit"):
        yield "path-size", ids, outcome, files(LONGEST_PATH + "a" * more)
        yield "path-depth", ids, outcome, files("/".join("a" * (32 + more)))
        yield "component-size", ids, outcome, files("é" * 127 + "a" * (1 + more))
        yield "name-size", ids, outcome, tensor(name="é" * 512 + "a" * more)
        yield "dtype-size", ids, outcome, tensor(dtype="X" * (32 + more))
        yield "dimensions", ids, outcome, tensor(shape=[1] * (31 + more) + [4])


def every_dtype() -> tuple[Tree, Tree]:
    rng = Random("dtypes")
    old = {dtype: (dtype, [4, 6], weights(rng, 3 * bits, 1)) for dtype, bits in DTYPES.items()}
    new = {d: (d, shape, trained(rng, data, max(1, DTYPES[d] // 8), 0.2)) for d, shape, data in old.values()}
    return model(old), model(new)


def cases() -> Named:
    yield from rows([*LAYOUTS, *limits()], patch_case)
    yield "every-dtype", patch_case("MOD-8", "ok", None, *every_dtype(), erratic_coder(Random("dtypes")))
    for dtype in DTYPES:
        yield f"size-of-{dtype}", patch_case("MOD-8", "malformed", tensor(dtype=dtype, shape=[12]), old={})
