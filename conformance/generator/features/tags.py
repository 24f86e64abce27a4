"""`tags`: the grammar on both sides of each boundary, for writers and for readers that select by tag."""

import string
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

from runner.cases import Case, Json
from runner.features import IfLacking

from ..casework import follow_case, restore_case, small_store, state_of
from ..edits import Edits
from ..planning import Plans, needing, plan
from ..samples import small
from ..store import Store
from ..sweeps.orders import twin_records
from ..sweeps.writers import KEYS, full_store
from ..writer_casework import publish_case

Tags = Sequence[tuple[str, int]]
LATER = string.ascii_letters + string.digits + ".-_"
GOOD_NAMES = {
    "first-letters": list(string.ascii_letters),
    "later-characters": [name for it in LATER for name in (f"a{it}", f"b{it}b")],
    "lengths": ["a" * length for length in (1, 2, 63, 64, 65, 127, 128)] + ["b" + "0" * 127],
    "near-latest": ["LATEST", "Latest", "a.latest", "lates", "latesT", "latest-1", "latest.", "latest0"],
    "like-other-things": ["a..b", "a--", "e5", "f" * 64, "head", "inf", "nan", "null", "step-10"],
}
# Libraries take the last six for letters, digits or the end of a line.
NOT_ASCII = "\u00e9\u017f\u212a\u0663\uff11\u2028"
BAD_NAMES = {
    "empty": "",
    "latest": "latest",
    "number": "10",
    **{f"of-{length}-bytes": "a" * length for length in (129, 130, 257)},
    **{f"first-{ord(it):x}": f"{it}a" for it in "09.-_@[`{ \n" + NOT_ASCII},
    **{f"last-{ord(it):x}": f"a{it}" for it in [*map(chr, range(128)), *NOT_ASCII] if it not in LATER},
    **{f"inner-{ord(it):x}": f"a{it}a" for it in "/ \n\0"},
    "128th-byte": "a" * 127 + "!",
}
# In bytewise order. Neighbours defeat the orders by case, by length, by number and without punctuation.
ORDER = ["B", "a", "a-b", "a.10", "a.9", "a0", "aB", "a_", "aa", "b", "c" * 127 + "a", "c" * 127 + "b"]


def tagging(tags: Tags) -> Edits:
    entries = [{"name": name, "serial": serial} for name, serial in tags]
    return {"chain.write_features": ["tags"], "chain.tags": entries}


def on_first_step(names: Iterable[str]) -> Tags:
    return [(name, 1) for name in names]


def published(ids: str, outcomes: str, tags: Tags) -> Case:
    return publish_case(ids, outcomes, {30: small(3)}, small_store(2, tagging(tags)), audit_only=True)


def selected(ids: str, outcomes: str, tags: Tags, name: str, serial: int = 1) -> Case:
    return restore_case(ids, outcomes, small_store(2, tagging(tags)), serial, name)


def lists() -> Iterable[tuple[str, str, str, list[str]]]:
    """A name, a description, the outcome and the list. A bad name comes first, last or alone, by turns."""
    for label, names in GOOD_NAMES.items():
        yield f"names-{label}", f"The tags have valid names: {label.replace('-', ' ')}.", "ok", sorted(names)
    for turn, (label, name) in enumerate(BAD_NAMES.items()):
        about = f"A tag has the name {name[-20:]!r}, of {len(name.encode())} bytes."
        yield f"name-{label}", about, "malformed", sorted([name, *[["m"], ["A"], []][turn % 3]])
    yield "order", "The names ascend bytewise, and in no other usual order.", "ok", ORDER
    for i, (low, high) in enumerate(pairwise(ORDER)):
        yield f"order-descends-{i}", f"{high[-9:]!r} comes before {low[-9:]!r}.", "malformed", [high, low]
    for letters in "aa", "aab", "abb", "acb", "aba":
        yield f"order-{letters}", f"The tags are {list(letters)}.", "malformed", list(letters)
    for count, outcome in (4096, "ok"), (4097, "limit"):
        yield f"scale-{count}", f"There are {count} tags.", outcome, [f"t{i:04}" for i in range(count)]


def grammar() -> Plans:
    for label, about, outcome, names in lists():
        tags = [(name, 1 + (i % 2 if label != "order-aa" else 0)) for i, name in enumerate(names)]
        yield needing("tags", plan(f"writer/{label}", about, published, "FEA-7 FEA-8", outcome, tags))
        # A reader is given a valid name, since it may refuse another before it has seen the chain.
        if outcome == "ok" or not label.startswith(("name-first", "name-last")):
            tags = [*tags, ("zz", 1)] if label.startswith("name-") else tags
            planned = plan(f"chain/select-{label}", about, selected, "FEA-7 FEA-13", outcome, tags, *tags[-1])
            yield needing("tags", planned, needs_describe=True)


def tags_of_full_store(start: int) -> Tags:
    """On a live, an abandoned and a trimmed record, on the head, and twice on one."""
    serials = {"Best": 11, "best": 4, "best.2": 11, "first": 3, "trimmed": 6, "v1": 12, "v2": 7}
    return [(name, start + serial) for name, serial in serials.items()]


def in_full_store(start: int, pages: int, name: str, outcome: str, more: Tags = ()) -> Case:
    tags = sorted([*tags_of_full_store(start), *more])
    store = full_store(start, pages, KEYS[-1] if start else None, edits=tagging(tags))
    numbers = {record["serial"]: number for number, record in store.records.items()}
    ids = "FEA-14" if more else "FEA-13"
    return restore_case(ids, outcome, store, numbers.get(dict(tags).get(name), 0), name, store.key)


def after_insert(name: str, number: int) -> Case:
    store = small_store(3, {"chain.write_features": ["tags"]})
    store.chain["tags"] = [{"name": it, "serial": serial} for serial, it in enumerate("abc", 1)]
    store.insert(15, small(4))
    return restore_case("FEA-13", "ok", store, number, name)


def with_lost_tag(serial: int, pages: int) -> Store:
    """The serials are even, so there is a gap within each page, between pages, and among the chain's own."""
    store = small_store(6, tagging([("a", 2), ("lost", serial), ("z", 12)]), serials=range(2, 14, 2))
    for field, count in [("steps", 2), ("steps", 2), ("pages", 2)][: [0, 2, 3][pages]]:
        store.fold(field, count)
    return store


def selecting_lost_tag(serial: int, pages: int) -> Case:
    return restore_case("FEA-14", "malformed", with_lost_tag(serial, pages), select="lost")


def onto_lost_tag(outcomes: str, serial: int, pages: int, step: int) -> Case:
    store, is_rewind = with_lost_tag(serial, pages), step <= 60
    return publish_case("FEA-14 FEA-8", outcomes, {step: small(9)}, store, None, is_rewind, audit_only=True)


def lost_tags() -> Plans:
    for serial, pages in product([0, 1, 3, 5, 7, 9, 11, 13, 2**8 + 2, 2**32 + 12, 2**63 + 12], range(3)):
        about = f"The tag has the serial {serial}, which no record has, with {pages} levels of pages."
        yield plan(f"chain/select-lost-{serial}-{pages}", about, selecting_lost_tag, serial, pages)
    for serial, (pages, step) in product([0, 3, 11, 13, 14, 2**32 + 2], [(0, 70), (0, 60), (2, 70), (2, 15)]):
        about = (
            f"Step {step} comes after step 60, whose serial is 12. A tag has {serial}, and no record does."
        )
        outcomes = "malformed" if serial > 12 else "ok malformed"
        yield plan(
            f"writer/lost-{serial}-{pages}-{step}", about, onto_lost_tag, outcomes, serial, pages, step
        )
    for place in range(3):
        about = "The head has the serial 2, and a tag has 3, which the new step would get."
        tags = [(name, 2 + (i == place)) for i, name in enumerate("abc")]
        yield plan(f"writer/lost-in-place-{place}", about, published, "FEA-14", "malformed", tags)


def among_twins(serial: int, is_abandoned: bool) -> Case:
    store = twin_records(
        (is_abandoned, not is_abandoned) if serial == 2 else (not is_abandoned, is_abandoned)
    )
    store.edit.edits |= tagging([("a", serial)])
    return restore_case("FEA-13", "ok", store, serial, "a")


def without_the_name(names: list[str]) -> Case:
    store = small_store(2, tagging([("a", 1)]) | {"chain.write_features": names})
    return restore_case("FEA-1 FEA-13", "not_found", store, 1, "a")


def selection() -> Plans:
    for serial, is_abandoned in product((2, 3), (False, True)):
        about = "The tagged record has the manifest of another one, and other dropped files."
        yield plan(f"chain/select-twin-{serial}-{is_abandoned}", about, among_twins, serial, is_abandoned)
    for number, names in enumerate([[], ["file-milestones"], ["Tags"], ["tag"], ["tags2"]]):
        about = f"The chain has the tag that is asked for, and its write features are {names}."
        yield plan(f"chain/select-unnamed-{number}", about, without_the_name, names)
    for number, name in enumerate(["", "latest", "10", "3", "best ", "best\n", "best\0", "be\u017ft"]):
        about = f"The reader is given {name!a}, which no tag can be named."
        yield plan(f"chain/select-no-name-{number}", about, in_full_store, 0, 0, name, "not_found usage")
    for (start, pages), (name, _) in product([(0, 0), (2**53, 2)], tags_of_full_store(0)):
        about = f"The tag {name} is selected, among serials above {start} and {pages} levels of pages."
        label = name.replace("B", "capital-b").replace(".", "-")
        yield plan(f"chain/select-{label}-{pages}", about, in_full_store, start, pages, name, "ok")
    for i, name in enumerate(["A", "BEST", "Latest", "bes", "best.", "best.20", "v", "z"]):
        about = f"The tag {name} is asked for, and the chain has only others."
        yield plan(f"chain/select-unknown-{i}", about, in_full_store, 0, 1, name, "not_found")
    about = "Another tag than the selected one has no record."
    yield plan("chain/select-beside-lost", about, in_full_store, 0, 1, "v2", "ok", [("lost", 99)])
    about = "The chain names the feature, and has no tags."
    yield plan("chain/select-among-none", about, selected, "FEA-13", "not_found", [], "a")
    for number, name in enumerate("abc", 1):
        yield plan(f"chain/select-after-insert-{name}", "A step was inserted.", after_insert, name, number)
    odd_names = sorted(GOOD_NAMES["near-latest"] + GOOD_NAMES["like-other-things"])
    for number, name in enumerate(odd_names):
        about = f"The tag {name} looks like another way to select, and is the only one on its step."
        tags = [(it, 1 if it == name else 2) for it in odd_names]
        yield plan(f"chain/select-odd-name-{number}", about, selected, "FEA-13", "ok", tags, name)


def by_number(outcomes: str, tags: Tags, select: int | None, serial: int) -> Case:
    return restore_case("VER-3 FEA-14 ERR-2", outcomes, small_store(2, tagging(tags)), serial, select)


def as_tags_change() -> Case:
    """Commits change only the tags. Then the follower misses an insert, and `commits` has forgotten it."""
    store: Store = small_store(2)
    changes: list[list[Json]] = [[], [{"name": "a", "serial": 1}], [], [{"name": "a", "serial": 2}]]
    states = []
    for tags in changes:
        store.chain |= {"tags": tags, "write_features": ["tags"] if tags else []}
        states.append(state_of(store))
    store.insert(15, small(3))
    store.commit()
    return follow_case("VER-3 RED-10", "ok", [*states, state_of(store, {"chain.commits": lambda it: it[:1]})])


def other_readers() -> Plans:
    table: dict[str, tuple[str, str, Tags]] = {
        "valid": ("are valid", "ok", [("a", 1), ("s10", 2)]),
        "lost": ("have no records", "ok", [("a", 0), ("b", 9)]),
        "invalid": ("are not valid, which this reader need not notice", "ok malformed", [("b", 1), ("1", 1)]),
    }
    for (name, (about, outcomes, tags)), (select, serial) in product(table.items(), [(None, 2), (10, 1)]):
        about = f"A step is selected without a tag, in a chain whose tags {about}."
        yield plan(f"chain/read-{name}-{serial}", about, by_number, outcomes, tags, select, serial)
    yield plan("chain/follow", "Tags come, go and follow their record through an insert.", as_tags_change)


def cases() -> Plans:
    yield from grammar()
    yield from (needing("tags", planned, needs_describe=True) for planned in [*selection(), *lost_tags()])
    yield from (needing("tags", planned, IfLacking.SAME) for planned in other_readers())
