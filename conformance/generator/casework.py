"""Turns objects into cases.

`outcomes` are the answers that pass, between spaces: "ok" or error classes. `ids` are requirements, likewise.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from runner.cases import Case, Json
from runner.files import Tree, fingerprint

from .coder import DENSE, Coder
from .delta_file import delta_file
from .edits import Editor, Edits
from .keys import Signer
from .model import checkpoint_of, layout_of
from .samples import small
from .store import Store

Named = Iterator[tuple[str, Case]]
# A name, ids, outcomes and edits.
Row = tuple[str, str, str, Edits]
T = TypeVar("T")
OLD, NEW = small(1), small(2)


def under(folder: str, content: Mapping[str, T] | bytes) -> dict[str, T | bytes | None]:
    if isinstance(content, bytes):
        return {folder: content}
    return {f"{folder}/{path}": data for path, data in content.items()} or {folder: None}


def fingerprints(tree: Tree) -> Json:
    return {path: fingerprint(content) for path, content in tree.items()}


def answers(outcomes: str, result: Callable[[], Tree], dropped: Sequence[str] = ()) -> list[Json]:
    def success() -> Json:
        return {"outcome": "ok", "files": fingerprints(result())} | (
            {"dropped_files": list(dropped)} if dropped else {}
        )

    return [
        success() if word == "ok" else {"outcome": "rejected", "class": word} for word in outcomes.split()
    ]


def public(key: Signer | None) -> str | None:
    return key.public.hex() if key else None


def rows(table: Iterable[Row], make: Callable[[str, str, Edits], Case]) -> Named:
    return ((name, make(ids, outcomes, edits)) for name, ids, outcomes, edits in table)


def block_case(
    ids: str, outcomes: str, encoding: int, payload: bytes, base: bytes, result: bytes = b""
) -> Case:
    """`base` gives the length, also where the encoding needs no base."""
    inputs: Tree = {"payload": payload} if encoding == DENSE else {"payload": payload, "base": base}
    request = {"operation": "decode_block", "encoding": encoding, "length": len(base), "payload": "payload"}
    request |= {"base": None if encoding == DENSE else "base", "out": "out"}
    return Case(ids.split(), request, answers(outcomes, lambda: {"out": result}), inputs)


def patch_request(delta: str, trust: Signer | None, out: str = "out") -> Json:
    return {"operation": "patch", "base": "base", "delta": delta, "trust": public(trust), "out": out}


def patch_case(
    ids: str,
    outcomes: str,
    edits: Edits | None = None,
    old: Tree = OLD,
    new: Tree = NEW,
    coder: Coder | None = None,
    key: Signer | None = None,
    trust: Signer | None = None,
) -> Case:
    """Stages: those of delta_file, base_layout, layout, and base for what the reader is given."""
    edit = Editor(edits)
    target = edit("layout", layout_of(new))
    delta = delta_file(edit("base_layout", layout_of(old)), target, coder or Coder(), edit, key)
    inputs = {"delta": delta, **under("base", edit("base", old))}
    edit.finish()

    def result() -> Tree:
        files = checkpoint_of(target)
        return (
            {"out": next(iter(files.values()))}
            if edit.edits.get("begin.single_file")
            else under("out", files)
        )

    return Case(ids.split(), patch_request("delta", trust), answers(outcomes, result), inputs)


def restore_request(select: int | bytes | str | None, trust: Signer | None, out: str = "out") -> Json:
    step = str(select) if isinstance(select, int) else None
    manifest = select.hex() if isinstance(select, bytes) else None
    return {
        "operation": "restore",
        "store": "store",
        "step": step,
        "manifest": manifest,
        "trust": public(trust),
        "out": out,
    } | ({"tag": select} if isinstance(select, str) else {})


def restore_case(
    ids: str,
    outcomes: str,
    store: Store,
    serial: int = 0,
    select: int | bytes | str | None = None,
    trust: Signer | None = None,
) -> Case:
    """Commits `store`. `select` (a step, manifest hash or tag) should lead to `serial`, or to the head."""
    serial = serial or store.head
    inputs = under("store", store.commit()) | store.beside()
    layout = store.layouts[serial]
    ranges = store.records[serial]["dropped_files"]
    dropped = [file["path"] for first, count in ranges for file in layout["files"][first : first + count]]

    def result() -> Tree:
        return under(
            "out", {path: data for path, data in checkpoint_of(layout).items() if path not in dropped}
        )

    return Case(ids.split(), restore_request(select, trust), answers(outcomes, result, dropped), inputs)


def small_store(
    steps: int,
    edits: Edits | None = None,
    coder: Coder | None = None,
    key: Signer | None = None,
    serials: Sequence[int] = (),
) -> Store:
    """Serial n is step 10 n, with the checkpoint small(n). The first has an anchor, and the others deltas."""
    store = Store(edits, coder, key, serials=serials)
    for serial in range(1, steps + 1):
        store.add(10 * serial, small(serial))
    return store


def follow_request(stores: Sequence[str], trust: Signer | None) -> Json:
    reads = [{"store": store, "out": f"out-{i}"} for i, store in enumerate(stores)]
    return {"operation": "follow", "reads": reads, "trust": public(trust)}


def follow_answers(outcome: str, heads: Sequence[Tree]) -> list[Json]:
    files = {path: data for i, head in enumerate(heads) for path, data in under(f"out-{i}", head).items()}
    return [answer | {"files": fingerprints(files)} for answer in answers(outcome, dict)]


# The objects of a store, and the checkpoint at its head.
State = tuple[Tree, Tree]


def state_of(store: Store, edits: Edits | None = None) -> State:
    """Commits `store`."""
    return store.commit(edits), checkpoint_of(store.layouts[store.head])


def follow_case(ids: str, outcome: str, states: Sequence[State], trust: Signer | None = None) -> Case:
    """All states but the last are to be accepted."""
    stores = {f"store-{i}": objects for i, (objects, _) in enumerate(states)}
    inputs = {path: data for name in stores for path, data in under(name, stores[name]).items()}
    heads = [head for _, head in (states if outcome == "ok" else states[:-1])]
    return Case(ids.split(), follow_request(list(stores), trust), follow_answers(outcome, heads), inputs)


def store_rows(table: Iterable[Row], steps: int, coder: Coder | None = None) -> Named:
    """Restores the head of a small store."""
    return rows(
        table, lambda ids, outcomes, edits: restore_case(ids, outcomes, small_store(steps, edits, coder))
    )


def history(*versions: int, key: Signer | None = None) -> tuple[Store, list[State]]:
    """A store with one commit for each version of the small checkpoint, and its state after each."""
    store, states = Store(key=key), []
    for serial, version in enumerate(versions, 1):
        store.add(10 * serial, small(version))
        states.append(state_of(store))
    return store, states
