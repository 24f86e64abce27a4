"""The feature "segments"."""

from collections.abc import Callable

from runner.cases import Case, Json

from ..casework import Named, restore_case
from ..edits import Edits
from ..features.segmenting import Places, cut_file
from ..model import MIB, item_hash
from ..store import Store

TENSOR = bytes(range(251)) * 4


def cut_at(places: Places, stated: Places | None = None, **fields: object) -> Callable[[Json], Json]:
    """Cuts the first file at `places`, and says in the layout that it is cut at `stated`."""

    def edit(layout: Json) -> Json:
        file = cut_file(layout["files"][0], places) | fields
        file["segments"] = cut_file(file, places if stated is None else stated)["segments"]
        return layout | {"files": [file, *layout["files"][1:]]}

    return edit


def one_file(ids: str, outcomes: str, data: bytes, edits: Edits) -> Case:
    store = Store(edits)
    store.add(1, {"model.pt": data, "notes": b"after"})
    return restore_case(ids, outcomes, store)


def shifted() -> Case:
    store = Store({"layout1": cut_at([(3, len(TENSOR))]), "layout2": cut_at([(8, len(TENSOR))])})
    store.add(1, {"model.pt": b"old" + TENSOR + b"end"})
    store.add(2, {"model.pt": b"a longer" + TENSOR.replace(b"\7", b"\6") + b"end"})
    return restore_case("FEA-4 FEA-5 FEA-6", "ok", store)


def cases() -> Named:
    yield "shifted", shifted()
    size = len(TENSOR)
    valid: dict[str, Places] = {
        "whole-file": [(0, size)],
        "adjacent": [(1, 10), (11, 1), (12, size - 12)],
        "five-blocks": [(7, 100), (200, 3)],
    }
    for name, places in valid.items():
        yield name, one_file("FEA-2 FEA-4", "ok", TENSOR, {"layout1": cut_at(places)})
    yield "long-pieces", one_file("FEA-4", "ok", bytes(3 * MIB), {"layout1": cut_at([(100, 3 * MIB // 2)])})
    invalid: dict[str, Places] = {
        "empty": [(5, 0)],
        "overlapping": [(0, 6), (5, 5)],
        "descending": [(20, 5), (5, 5)],
        "past-the-end": [(5, size - 4)],
        "wrapping": [(5, 2**64 - 1)],
        "offset-of-33-bits": [(2**32 + 5, 5)],
        "size-of-33-bits": [(5, 2**32 + 5)],
    }
    for name, places in invalid.items():
        yield name, one_file("FEA-2", "malformed", TENSOR, {"layout1": cut_at([(5, 5)], places)})
    many = [(offset, 1) for offset in range(2**16 + 1)]
    yield "too-many", one_file("FEA-3", "limit", bytes(len(many)), {"layout1": cut_at([(5, 5)], many)})
    yield (
        "no-plain-hash",
        one_file("FEA-5", "malformed", TENSOR, {"layout1": cut_at([(5, 5)], plain_hash=None)}),
    )
    other_hash: Edits = {"layout1": cut_at([(5, 5)]), "files1.files.0.plain_hash": bytes(32)}
    yield "other-plain-hash", one_file("FEA-5", "mismatch", TENSOR, other_hash)
    uncut_hash: Edits = {"layout1": cut_at([(5, 5)]), "items1.0.hash": item_hash(TENSOR)}
    yield "item-with-plain-hash", one_file("FEA-4", "mismatch", TENSOR, uncut_hash)
    unnamed: Edits = {"files1.files.0.segments": [[5, 5, 0], [0, 0, 0]]}
    yield "feature-not-named", one_file("FEA-1", "ok", TENSOR, unnamed)
