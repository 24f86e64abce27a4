"""Writers."""

from random import Random

from runner.files import Tree

from ..casework import NEW, OLD, Named, small_store
from ..coder import Coder, erratic_coder
from ..edits import Edits
from ..flat import Style
from ..model import MIB, layout_of, safetensors
from ..samples import model, patterned, random_run, small, small_tensors, trained, weights
from ..store import Store
from ..writer_casework import diff_case, publish_case
from .layouts import TWINS, every_dtype
from .records import RETENTION
from .signatures import FIRST, SECOND, STRANGER, rotated


def training(dtype: str, width: int, share: float) -> tuple[Tree, Tree]:
    rng = Random(f"{dtype} {share}")
    old = weights(rng, 6000, width)
    return model({"w": (dtype, [6000], old)}), model({"w": (dtype, [6000], trained(rng, old, width, share))})


def pairs() -> dict[str, tuple[Tree, Tree]]:
    shards: Tree = {
        f"{name}.safetensors": safetensors({name: tensor}) for name, tensor in small_tensors(2).items()
    }
    large = [model({"w": ("F32", [n << 17], patterned(n << 19, n))}) for n in (5, 7)]
    floats = training("BF16", 2, 0.05)
    opaque: list[Tree] = [{"state.pt": tree["model.safetensors"]} for tree in floats]
    return {
        "small-change": (OLD, NEW),
        "no-change": (OLD, OLD),
        "every-dtype": every_dtype(),
        "sparse-bf16": floats,
        "dense-f32": training("F32", 4, 0.9),
        "sparse-integers": training("I32", 4, 0.02),
        "floats-in-opaque-file": (opaque[0], opaque[1]),
        "resharded": (OLD, shards),
        "one-name-in-three-files": (shards, TWINS),
        "files-come-and-go": (
            OLD | {"gone": b"x", "was": None},
            NEW | {"a/b/é.txt": b"y", "empty": b"", "is": None},
        ),
        "folder-renamed": (OLD | {"step1/state": patterned(999)}, NEW | {"step2/state": patterned(999, 1)}),
        "many-blocks": (large[0], large[1] | {"big": patterned(MIB + 1)}),
    }


def paged(steps: int, edits: Edits | None = None) -> Store:
    store = small_store(steps, edits)
    store.fold("steps", steps - 1)
    return store


def onto_stores() -> Named:
    third = {30: small(3)}
    yield "next-step", publish_case("WRI-2", "ok", third, small_store(2))
    yield "onto-pages", publish_case("WRI-2", "ok", third, paged(2, {"chain.retention": RETENTION}))
    yield (
        "onto-odd-store",
        publish_case("WRI-2", "ok", third, small_store(2, coder=erratic_coder(Random("odd")))),
    )
    yield (
        "onto-unknown-fields",
        publish_case("VER-3", "ok", third, small_store(2, coder=Coder(style=Style(unknown_fields=True)))),
    )
    yield (
        "write-feature",
        publish_case("VER-4", "unsupported", third, small_store(2, {"chain.write_features": ["x-unknown"]})),
    )
    # Without safetensors files every writer has the same layout, and so the same digest.
    plain: Tree = {"notes.txt": b"the same", "logs": None}
    store = small_store(2, {"layout2": layout_of(plain)})
    yield "same-again", publish_case("WRI-7 WRI-14", "ok", {20: plain}, store)
    yield "other-content", publish_case("WRI-7", "conflict", {20: small(9)}, small_store(2))
    yield "lower-number", publish_case("WRI-7", "conflict", {15: small(9)}, small_store(2))
    yield "rewind", publish_case("WRI-7", "ok", {20: small(9)}, small_store(3), rewind=True)
    yield "rewind-to-nothing", publish_case("WRI-7", "ok", {5: small(9)}, small_store(2), rewind=True)
    yield "rewind-into-page", publish_case("CHN-7 WRI-7", "ok", {15: small(9)}, paged(4), rewind=True)
    yield "current-key", publish_case("WRI-3", "ok", third, rotated({}, SECOND), SECOND)
    yield "retired-key", publish_case("WRI-3", "untrusted", third, rotated({}, SECOND), FIRST)
    yield "foreign-key", publish_case("WRI-3", "untrusted", third, rotated({}), STRANGER)
    yield "no-key", publish_case("WRI-3", "untrusted", third, rotated({}))
    yield "key-for-unsigned-store", publish_case("WRI-3", "untrusted", third, small_store(1), FIRST)


def cases() -> Named:
    for name, (old, new) in pairs().items():
        yield name, diff_case("DLF-12", old, new)
        yield name, publish_case("WRI-10", "ok", {1: old, 2: new})
    yield "safetensors-file", diff_case("DLF-9", safetensors(small_tensors(1)), safetensors(small_tensors(2)))
    yield "other-file", diff_case("DLF-9", b"one text", b"another text")
    yield "signed-file", diff_case("SIG-7", OLD, NEW, FIRST)
    yield "signed-store", publish_case("SIG-5", "ok", {1: OLD, 2: NEW}, key=FIRST)
    yield "first-and-last-number", publish_case("LIM-1", "ok", {0: OLD, 2**63 - 1: NEW})
    yield "changing-run", publish_case("WRI-10", "ok", dict(enumerate(random_run(Random("writer"), 8))))
    yield from onto_stores()
