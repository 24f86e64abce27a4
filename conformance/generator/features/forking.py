"""Parents, forks and stand-ins. A case's fork is `store`, and its parent is beside it in `parent`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from runner.cases import Case, Json
from runner.files import Tree

from ..casework import restore_case, small_store, under
from ..coder import DENSE, Coder, coded_block
from ..edits import Edits
from ..keys import Signer
from ..lending import Lender, entry_for
from ..model import MIB, blocks_of, checkpoint_of, layout_of, sha256
from ..objects import flat_object
from ..samples import model, small, small_tensors
from ..store import Store

PIN, STAND_IN = "fork.store.0123456789abcdef", "origin-blocks"
PARENT_RUN = bytes(range(100, 116))
REPOSITORY, COMMIT = "lab/model", "0123456789abcdef" * 2 + "01234567"
# A fork of the small checkpoint borrows its blocks 0 to 3 from the blocks 1 to 4 here, and changes 0 and 2.
BASE: Tree = (
    small(0) | model({"0": ("U8", [5], b"first")} | small_tensors(0)) | {"optimizer.pt": bytes(range(60))}
)


def pinning(serial: int, name: str = PIN) -> Json:
    return {"write_features": ["tags"], "tags": [{"name": name, "serial": serial}]}


def parent_store(
    edits: Edits | None = None, checkpoint: Tree = BASE, key: Signer | None = None, run: bytes = PARENT_RUN
) -> Store:
    store = Store(edits, key=key, run=run)
    store.add(100, checkpoint)
    store.chain |= pinning(1) | {"last_anchor_serial": 1}
    return store


def lender_of(store: Store, serial: int = 1, folder: str = "parent", location: str = "../parent") -> Lender:
    """Commits `store`."""
    record = store.records[serial]
    step = {"run": store.run, "manifest": record["manifest"]["sha256"], "step": record["step"], "pin": PIN}
    files = under(folder, store.commit()) | store.beside()
    return Lender({"location": location, **step}, store.layouts[serial], files)


@cache
def parent() -> Lender:
    return lender_of(parent_store())


def parent_with(**fields: object) -> Lender:
    return replace(parent(), origin=parent().origin | fields)


def lost(lender: Lender) -> Lender:
    return replace(lender, files={})


def hub_lender(
    checkpoint: Tree = BASE,
    before: Sequence[Json] = (),
    lead: int = 0,
    repository: str = REPOSITORY,
    commit: str = COMMIT,
) -> Lender:
    """`before` are files that lend nothing. The hub has `lead` more bytes before each other one."""
    layout, listed, starts = layout_of(checkpoint), list(before), {}
    for path, data in reversed(checkpoint_of(layout).items()):  # They need not be in order.
        starts[path] = sum(file.get("size", 0) for file in listed) + lead
        listed.append({"path": path, "size": lead + len(data or b"")})
    positions = {}
    for block in blocks_of(layout):
        file, (name, _, part) = layout["files"][block.file], block.identity
        offsets = [file["own_size"] + it["offset"] for it in layout["tensors"] if it["name"] == name]
        assert isinstance(part, int)
        positions[block.number] = starts[file["path"]] + sum(offsets) + part * MIB
    return Lender({"location": f"hf://{repository}", "commit": commit}, layout, {}, listed, positions)


def fork_store(
    lender: Lender | None = None,
    edits: Edits | None = None,
    coder: Coder | None = None,
    key: Signer | None = None,
) -> Store:
    """Two steps, of which the second needs all that the first borrows."""
    store = small_store(2, {"lender": lender or parent()} | (edits or {}), coder, key)
    store.chain["last_anchor_serial"] = 1
    return store


def dense_fork(lender: Lender | None = None, edits: Edits | None = None) -> Store:
    """One step, whose anchor codes each block as Dense, and borrows it too. So no reader needs the origin."""
    return small_store(1, {"lender": lender or parent()} | (edits or {}), all_dense())


def all_dense() -> Coder:
    return Coder(encodings=(DENSE,), wayward=1)


def in_fork(ids: str, outcomes: str, edits: Edits) -> Case:
    return restore_case(ids, outcomes, fork_store(edits=edits))


def from_lender(ids: str, outcomes: str, lender: Lender, edits: Edits | None = None) -> Case:
    return restore_case(ids, outcomes, fork_store(lender, edits))


def in_a_row(count: int, last: Lender | None = None) -> Lender:
    """That many stores. Each is a fork of the next, which lies within it, and the last one of `last`."""
    lender = last
    for depth in range(count, 0, -1):
        store = parent_store({"lender": lender}, run=bytes([depth]) * 16)
        folder = "/".join(["parent", *["next"] * (depth - 1)])
        lender = lender_of(store, 1, folder, "./next" if depth > 1 else "../parent")
    assert lender
    return lender


def stand_in(lender: Lender | None = None, edits: Edits | None = None, coder: Coder | None = None) -> Tree:
    """The objects of one that has all of the lender's blocks, in another order. Its stage is stand_in."""
    lender, store = lender or parent(), Store(edits, coder)
    blocks = [block.data for block in blocks_of(lender.layout)][::-1]
    numbered = {i * (2**16 + 1): data for i, data in enumerate(store.edit("blocks", blocks), 1)}
    coded = [
        coded_block(number, DENSE, store.coder.payload(DENSE, b"", data), None, data)
        for number, data in numbered.items()
    ]
    packs = [coded[i :: store.coder.packs] for i in range(store.coder.packs)]
    root = {
        "read_features": ["origin"],
        "target": sha256(b"of nothing"),
        "block_count": max(numbered) + 1,
        "packs": [store.put_pack("anchors", "stand_in", part) for part in packs],
        "origin": lender.origin,
        "borrowed": [{"block": n, "position": 2**64 - 1, **entry_for(data)} for n, data in numbered.items()],
    }
    content = flat_object("Anchor", "stand_in", root, store.coder, store.edit)
    store.edit.finish()
    return store.objects | {STAND_IN: content}


def with_inputs(case: Case, files: Tree, **fields: object) -> Case:
    """`fields` are for the request."""
    return replace(case, inputs={**case.inputs, **files}, request=case.request | fields)
