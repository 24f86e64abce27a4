"""A signed store with all that a run can go through, for the commits that have to keep it all.

Its records count in the order of publishing. The chain has them in this order:

    record   1    2    3    8    4    5    6    7    9    10
    step     5    10   20   30   40   50   60   50   70   WIDE

1 and 2 have lost a file, 8 was inserted, and 5 and 6 are abandoned. 1, 3 and 4 have anchors.
The records up to 5 are in two pages below a third. The serials pass 2^32.
"""

from runner.files import Tree

from ..coder import Coder
from ..edits import Edits
from ..keys import named_key
from ..samples import small
from ..store import Store
from .dressing import new_store

WIDE = 2**40 + 1
RETIRED_KEY, KEY = named_key("first"), named_key("second")
OPTIMIZER = 2  # its place among the files
# Keeps a store's own edits for its last chain.
UNEDITED: Edits = {"chain": lambda chain: chain}


def checkpoint(version: int) -> Tree:
    return small(version) | {"optimizer.pt": bytes([version, *range(1, 59), version])}


def eventful_run(edits: Edits | None = None) -> tuple[Store, Tree]:
    """The store before its last commit, and its objects just after the insert."""
    store = new_store(edits, Coder(stored_pages=True), RETIRED_KEY, range(2**32 - 4, 2**32 + 3))
    store.chain |= {"epoch": 2**40, "pruned": [1, 3], "retention": {"keep_steps": 2, "keep_every": 2**41}}

    def publish(step: int, *bases: int) -> None:
        number = len(store.records) + 1
        store.serials.setdefault(number, store.serials.get(store.head, 0) + 1)
        store.add(step, checkpoint(number), bases, [OPTIMIZER] if step < 20 else [])
        if 0 in bases:
            store.chain["last_anchor_serial"] = store.serials[number]
        store.commit(UNEDITED)

    for step, *bases in (5, 0), (10,), (20, 0), (40, 3, 0), (50,), (60,):
        publish(step, *bases)
    store.rotate(KEY)
    store.head = 4
    publish(50)
    store.insert(30, checkpoint(8))
    after_insert = store.commit(UNEDITED)
    publish(70, 7, 4)
    publish(WIDE)
    for field, count in ("steps", 2), ("steps", 4), ("pages", 2):
        store.fold(field, count)
    return store, after_insert
