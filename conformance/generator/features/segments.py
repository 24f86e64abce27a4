"""`segments` in every shape, beside other files, dropped, and along paths that mix steps with and without."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, pairwise, product
from random import Random

from runner.cases import Case, Json
from runner.features import IfLacking
from runner.files import Tree

from ..casework import State, follow_case, restore_case, state_of
from ..coder import Coder, erratic_coder
from ..edits import Edits, flip, plus
from ..keys import named_key
from ..model import (
    EMPTY_DIRECTORY,
    LEAF,
    MIB,
    OPAQUE,
    SAFETENSORS,
    checkpoint_of,
    checksum_of_blocks,
    digests_of,
    item_digests,
    item_hash,
    layout_of,
    sha256,
)
from ..planning import Plans, needing, plan
from ..samples import patterned, random_run, small
from ..store import Store
from ..suites.layouts import claimed_file
from ..writer_casework import publish_case
from .segmenting import Places, cut_files

# The files of mixed(), in the order of the layout.
PATHS = ["a.pt", "b.txt", "c.pt", "config.json", "d", "e", "model.safetensors", "z.pt"]
CUT = [number for number, path in enumerate(PATHS) if path.endswith(".pt")]


def mixed(version: int) -> Tree:
    """Three files hold a tensor that moves with each version. Between them lie all other kinds of file."""
    moving: Tree = {PATHS[n]: b"#" * version + bytes([n, version, *range(30)]) + b"end" for n in CUT}
    return moving | {"b.txt": b"%d bytes" % version, "d": None, "e": b""} | small(version)


def places_in_mixed(version: int) -> dict[str, Places]:
    return {
        "a.pt": [(version, 32)],
        "c.pt": [(0, 1), (version, 8), (version + 8, 24)],
        "z.pt": [(version, 35)],
    }


def written_as(letter: str, serial: int) -> Edits:
    """For a step of mixed(): plain (p), with segments (s), with `xxh3` (x), or with both (b)."""
    cutting: Edits = {f"layout{serial}": cut_files(places_in_mixed(serial))} if letter in "sb" else {}
    return cutting | ({f"layout{serial}.xxh3": True} if letter in "xb" else {})


def mixed_store(pattern: str, edits: Edits | None = None, dropped: Collection[int] = ()) -> Store:
    """Serial n is step 10 n, and is written as letter n of `pattern` says."""
    steps = {key: edit for n, it in enumerate(pattern, 1) for key, edit in written_as(it, n).items()}
    store = Store(steps | (edits or {}))
    for serial in range(1, len(pattern) + 1):
        store.add(10 * serial, mixed(serial), dropped=dropped)
    return store


def restored(ids: str, outcomes: str, store: Store, serial: int = 0) -> Case:
    """A reader that reports a checkpoint digest has to report that of the files, which no cut changes."""
    case = restore_case(ids, outcomes, store, serial, store.records[serial]["step"] if serial else None)
    serial, digest = serial or store.head, None
    if not store.records[serial]["dropped_files"]:
        layout = store.layouts[serial] | layout_of(checkpoint_of(store.layouts[serial]))
        digest = digests_of(layout, item_digests(layout))["checkpoint_digest"].hex()
    expect = [it | {"checkpoint_digest": digest} if it["outcome"] == "ok" else it for it in case.expect]
    return replace(case, expect=expect)


def of_mixed(ids: str, outcomes: str, pattern: str, edits: Edits, dropped: Collection[int] = ()) -> Case:
    return restored(ids, outcomes, mixed_store(pattern, edits, dropped))


def all_places(size: int, start: int = 0) -> Iterator[Places]:
    yield []
    for offset, end in combinations(range(start, size + 1), 2):
        yield from ([(offset, end - offset), *rest] for rest in all_places(size, end))


def of_files(files: list[tuple[int, Places]], edits: Edits | None = None) -> Case:
    """Files of these sizes, in two steps."""
    places = {f"{number:03}": it for number, (_, it) in enumerate(files) if it}
    store = Store(
        {"layout1": cut_files(places), "layout2": cut_files(places)} | (edits or {}), Coder(run_blocks=1)
    )
    for step in 1, 2:
        store.add(step, {f"{number:03}": patterned(size, step) for number, (size, _) in enumerate(files)})
    return restored("FEA-17 FEA-4 FEA-5 DIG-3", "ok", store)


def shapes() -> Plans:
    about = "Files of four bytes are cut in every way there is."
    yield plan("chain/order-every-cut", about, of_files, [(4, places) for places in all_places(4)])
    trees = [(count, [(i, 1) for i in range(count)]) for count in [*range(1, 20), 255, 256, 257]]
    yield plan("chain/order-trees", "Files have from 1 to 257 blocks.", of_files, [*trees])
    for size in LEAF - 1, LEAF, LEAF + 1, 3 * LEAF, MIB - 1, MIB, MIB + 1, 2 * MIB:
        about = f"The bytes before a segment, the segment and the bytes after it are {size} each."
        yield plan(f"chain/scale-pieces-of-{size}", about, of_files, [(3 * size, [(size, size)])])


def with_claimed(files: list[Json], ids: str, outcomes: str, edits: Edits | None = None) -> Case:
    """The `files` are dropped, so all that shows of their segments is the number of their blocks."""
    store = Store({"layout1.files": lambda kept: [kept[0], *files, *kept[1:]]} | (edits or {}))
    store.add(1, {"a": b"before", "z": b"after"}, dropped=range(1, 1 + len(files)))
    return restored(ids, outcomes, store)


def claimed(size: int, places: Places, blocks: int | None = None, path: str = "m", **fields: object) -> Json:
    ends = [0, *(end for offset, length in places for end in (offset, offset + length)), size]
    blocks = sum(-((start - end) // MIB) for start, end in pairwise(ends)) if blocks is None else blocks
    segments = [[offset, length, 0] for offset, length in places]
    notes = {"cuts": [], "pieces": [b"?"] * blocks}
    return claimed_file(path, size) | notes | {"segments": segments, "plain_hash": sha256(b"?")} | fields


# In a file of 100 bytes.
BAD_PLACES: dict[str, Places] = {
    "empty": [(5, 0)],
    "empty-first": [(0, 0), (5, 5)],
    "empty-between": [(0, 5), (5, 0), (5, 95)],
    "empty-last": [(5, 5), (100, 0)],
    "overlapping": [(0, 6), (5, 95)],
    "overlapping-later": [(0, 5), (5, 6), (10, 90)],
    "repeated": [(0, 100), (0, 100)],
    "nested": [(0, 100), (5, 5)],
    "descending": [(50, 50), (0, 50)],
    "past-the-end": [(5, 96)],
    "past-the-end-later": [(0, 5), (5, 96)],
    "after-the-end": [(100, 1)],
    "wrapping-to-0": [(5, 2**64 - 5)],
    "wrapping-size": [(5, 2**64 - 1)],
    "wrapping-offset": [(2**64 - 1, 6)],
    **{f"offset-past-{bits}-bits": [(2**bits + 5, 5)] for bits in (8, 16, 32, 63)},
    **{f"size-past-{bits}-bits": [(5, 2**bits + 5)] for bits in (8, 16, 32, 63)},
}


def lone_faults() -> Plans:
    """A reader that overlooks the fault counts some number of blocks, and in one case the edge agrees."""
    for name, places in BAD_PLACES.items():
        for blocks in range(1, 2 * len(places) + 2):
            about = f"A dropped file of 100 bytes and {blocks} blocks has the segments {places}."
            valid = [claimed(100, [(5, 5)], path=path) for path in ("l", "n")]
            files = [*valid[: blocks % 2], claimed(100, places, blocks), *valid[1:][: blocks // 2 % 2]]
            yield plan(f"chain/lone-{name}-{blocks}", about, with_claimed, files, "FEA-2", "malformed")
    kinds = {"safetensors": (SAFETENSORS, 100), "directory": (EMPTY_DIRECTORY, 0), "empty-file": (OPAQUE, 0)}
    for (name, (kind, size)), blocks in product(kinds.items(), (0, 1)):
        files = [claimed(size, [(0, size or 1)], blocks, kind=kind)]
        about = f"A dropped file that can have no segment has one ({name})."
        yield plan(f"chain/lone-in-dropped-{name}-{blocks}", about, with_claimed, files, "FEA-2", "malformed")
    absent = {"layout1.files.2.plain_hash": bytes(32), "files1.files.2.plain_hash": None}
    about = "A file has no `plain_hash`, and the checkpoint digest has zeros for it."
    yield plan("chain/lone-no-plain-hash", about, of_mixed, "FEA-5", "malformed", "s", absent)
    files = [claimed(100, [(5, 5)], plain_hash=None)]
    about = "A dropped file has no `plain_hash`."
    yield plan("chain/lone-no-plain-hash-dropped", about, with_claimed, files, "FEA-5", "malformed")


def with_most_segments(counts: list[int], outcome: str) -> Case:
    """The valid file has gaps everywhere, and so more pieces than segments. The other has no more."""
    stride = 2 if outcome == "ok" else 1
    files = [
        claimed(stride * n + stride - 1, [(stride * i + stride - 1, 1) for i in range(n)], path=f"m{number}")
        for number, n in enumerate(counts)
    ]
    return with_claimed(files, "FEA-3", outcome)


def wide_values() -> Plans:
    for bits in 8, 16, 31, 32, 33:
        wide = 2**bits
        places = [(1, wide), (wide + 1, 1), (wide + 3 * MIB, MIB + 1)]
        about = f"A dropped file has the segments {places}."
        files = [claimed(wide + 6 * MIB, places)]
        yield plan(f"chain/wide-{bits}", about, with_claimed, files, "FEA-17 FEA-2", "ok")
        about = f"A segment of a dropped file starts within one that ends at 2^{bits} + 1."
        files = [claimed(wide + 2, [(0, wide + 1), (1, 1)], -(-(wide + 1) // MIB) + 1 + -(-wide // MIB))]
        yield plan(f"chain/wide-overlap-{bits}", about, with_claimed, files, "FEA-2", "malformed")
    about = "The `plain_hash` of a dropped file is zeros, and so is present."
    files = [claimed(100, [(5, 5)], plain_hash=bytes(32))]
    yield plan("chain/wide-plain-hash-of-zeros", about, with_claimed, files, "FEA-5", "ok")
    about = "One dropped file has 65,536 segments, and another has more of its own."
    yield plan("chain/scale-most-segments", about, with_most_segments, [2**16, 2], "ok")
    about = "A dropped file has 65,537 segments, and all else agrees with them."
    yield plan("chain/scale-too-many-segments", about, with_most_segments, [2**16 + 1], "limit")


def wrong_hashes() -> Plans:
    """Each is planted in each file that has segments. The step has three tensors before those items."""
    for file in CUT:
        data, item = mixed(1)[PATHS[file]] or b"", f"items1.{3 + file}"
        table: dict[str, tuple[str, str, str, Edits]] = {
            "hash": ("FEA-4", "mismatch", "hash is wrong", {f"{item}.hash": flip(9 * (file % 4))}),
            "checksum": ("FEA-4", "mismatch", "checksum is wrong", {f"{item}.checksum": plus(2**40)}),
            "uncut-hash": ("FEA-4", "mismatch", "hash is the plain one", {f"{item}.hash": item_hash(data)}),
            "uncut-checksum": (
                "FEA-4",
                "mismatch",
                "checksum is that of one block",
                {f"{item}.checksum": checksum_of_blocks([data])},
            ),
            "digest-without-plain-hash": (
                "FEA-5",
                "mismatch",
                "hash is in the checkpoint digest, in place of its `plain_hash`",
                {
                    f"layout1.files.{file}.plain_hash": None,
                    f"files1.files.{file}.plain_hash": item_hash(data),
                },
            ),
            "false-plain-hash": (
                "FEA-6 DIG-3",
                "ok mismatch",
                "`plain_hash`, and so the checkpoint digest, is that of other bytes",
                {f"layout1.files.{file}.plain_hash": flip(31 - 9 * (file % 4))},
            ),
        }
        for name, (ids, outcomes, fault, edits) in table.items():
            about = f"Among other files, {PATHS[file]} has segments, and its {fault}."
            yield plan(f"chain/lone-{name}-{file}", about, of_mixed, ids, outcomes, "s", edits)


# A file's size, and its segments. In the first three, the two hashes of its item are equal.
DEGENERATE_CUTS: dict[str, tuple[int, Places]] = {
    "one-byte": (1, [(0, 1)]),
    "one-block": (100, [(0, 100)]),
    "at-a-leaf": (2 * LEAF, [(0, LEAF)]),
    "prefix": (100, [(0, 50)]),
    "one-long-piece": (MIB + 1, [(0, MIB + 1)]),
}


def among_equals(ids: str, outcomes: str, size: int, places: Places, edits: Edits) -> Case:
    store = Store({"layout1": cut_files(dict.fromkeys("abc", places))} | edits)
    store.add(1, dict.fromkeys("abc", patterned(size)))
    return restored(ids, outcomes, store)


def wrong_hashes_among_equals() -> Plans:
    """A reader may take a short cut for a simple file, or for one like the last, but not past a check."""
    for turn, (name, (size, places)) in enumerate(DEGENERATE_CUTS.items()):
        file = 1 + turn % 2
        table: list[tuple[str, str, str, Edits]] = [
            ("hash", "FEA-4", "mismatch", {f"items1.{file}.hash": flip(0)}),
            ("checksum", "FEA-4", "mismatch", {f"items1.{file}.checksum": plus(1)}),
            ("plain-hash", "FEA-6 DIG-3", "ok mismatch", {f"layout1.files.{file}.plain_hash": flip(0)}),
            ("absence", "FEA-5", "malformed", {f"files1.files.{file}.plain_hash": None}),
        ]
        for fault, ids, outcomes, edits in table:
            about = f"Three equal files of {size} bytes have the segments {places}. One has a fault: {fault}."
            yield plan(f"chain/lone-{name}-{fault}", about, among_equals, ids, outcomes, size, places, edits)


def beside_other_files() -> Plans:
    for file in sorted(set(range(len(PATHS))) - set(CUT)):
        about = f"{PATHS[file]} has a `plain_hash` and no segments, beside files that have both."
        edits = {f"layout1.files.{file}.plain_hash": sha256(b"of nothing")}
        yield plan(f"chain/stray-plain-hash-{file}", about, of_mixed, "FEA-5", "ok", "s", edits)
    about = "The manifest names the feature, and no file has segments."
    yield plan(
        "chain/named-and-unused",
        about,
        of_mixed,
        "FEA-1",
        "ok",
        "p",
        {"manifest1.read_features": ["segments"]},
    )
    about = "The manifest names the feature twice."
    yield plan(
        "chain/named-twice",
        about,
        of_mixed,
        "FEA-1",
        "ok",
        "s",
        {"manifest1.read_features": ["segments"] * 2},
    )
    everything = range(len(PATHS))
    for dropped in [*([file] for file in everything), CUT, [n for n in everything if n not in CUT]]:
        about = f"Of files with and without segments, {[PATHS[n] for n in dropped]} are dropped."
        name = f"chain/dropped-{'-'.join(map(str, dropped))}"
        yield plan(name, about, of_mixed, "FEA-17 FEA-5 RED-5 DIG-3", "ok", "ss", {}, dropped)


# Each differs from the one before in one way, in a file of 40 bytes.
RECUTS: list[Places] = [
    [(2, 4)],
    [(3, 4)],
    [(3, 5)],
    [(3, 2), (5, 3)],
    [(3, 3), (6, 2)],
    [],
    [(0, 40)],
    [(2, 4)],
]


def recut_files(step: int, changes: bool) -> Tree:
    return {"m.pt": bytes([*range(39), step * changes]), "z": b"%d" % step}


def recut(changes: bool, count: int) -> tuple[Store, list[State]]:
    """A file keeps its path and its size, and perhaps its bytes, so only its segments tell the cut."""
    store, states = Store(coder=Coder(stored_pages=True)), []
    for serial, places in enumerate(RECUTS[:count], 1):
        store.edit.edits[f"layout{serial}"] = cut_files({"m.pt": places} if places else {})
        store.add(serial, recut_files(serial, changes))
        states.append(state_of(store))
    return store, states


def following_recuts(changes: bool) -> Case:
    return follow_case("FEA-17 FEA-4", "ok", recut(changes, len(RECUTS))[1])


def onto_recuts(changes: bool, count: int) -> Case:
    steps = {step: recut_files(step, changes) for step in (20, 21)}
    return publish_case("FEA-17 WRI-10", "ok", steps, recut(changes, count)[0], audit_only=True)


def followed(pattern: str) -> Case:
    store, states = mixed_store(""), []
    for serial, letter in enumerate(pattern, 1):
        store.edit.edits |= written_as(letter, serial)
        store.add(10 * serial, mixed(serial))
        states.append(state_of(store))
    return follow_case("FEA-1 FEA-4", "ok", states)


def sharing_a_page(named: list[bool], is_followed: bool) -> Case:
    """Only the tensors change, so all steps name one stored page of files, with its segments."""
    cut = cut_files(places_in_mixed(1))

    def stated_alone(layout: Json) -> Json:
        files = [{key: it[key] for key in it if key != "cuts"} for it in cut(layout)["files"]]
        return layout | {"files": files}

    store, states = Store(coder=Coder(stored_pages=True)), []
    for serial, is_named in enumerate(named, 1):
        store.edit.edits[f"layout{serial}"] = cut if is_named else stated_alone
        store.add(serial, mixed(1) | small(serial))
        states += [state_of(store)] if is_followed else []
    if is_followed:
        return follow_case("FEA-1", "ok", states)
    return publish_case("FEA-1 FEA-12", "ok", {9: mixed(1) | small(9)}, store, audit_only=True)


def after_edit(edit: str, serial: int) -> Case:
    """Step 15 comes after the steps 10, 20 and 30, and all have segments."""
    store = mixed_store("sss", {"layout4": cut_files(places_in_mixed(4))})
    store.insert(15, mixed(4)) if edit == "insert" else store.add(15, mixed(4), [1])
    store.fold("steps", 2)
    return restore_case("FEA-4 RED-2", "ok", store, serial, store.records[serial]["manifest"]["sha256"])


def random_segments(rng: Random) -> Case:
    """Each step cuts its files in its own way, or not at all."""

    def cut(layout: Json) -> Json:
        places: dict[str, Places] = {}
        for file in layout["files"]:
            if file["kind"] == OPAQUE and file["own_size"] and rng.random() < 0.8:
                ends = sorted({0, file["own_size"], *rng.choices(range(file["own_size"]), k=4)})
                pieces = [(start, end - start) for start, end in pairwise(ends)]
                places[file["path"]] = sorted(rng.sample(pieces, rng.randint(1, len(pieces))))
        return cut_files(places)(layout)

    run, key = random_run(rng, rng.randint(1, 5)), rng.choice([None, named_key("first")])
    edits = {f"layout{serial}": cut for serial in range(1, len(run) + 1) if rng.random() < 0.8}
    store = Store(edits, erratic_coder(rng), key)
    for serial, checkpoint in enumerate(run, 1):
        store.add(serial, checkpoint | {"optimizer.pt": patterned(50 + serial, serial)})
    return restored("FEA-4 FEA-5", "ok", store)


def along_paths() -> Plans:
    for pattern in map("".join, product("sp", repeat=3)):
        if "s" in pattern:
            about = f"Three steps follow each other, with segments (s) or plain (p): {pattern}."
            yield plan(f"chain/path-{pattern}", about, of_mixed, "FEA-4 EDG-3", "ok", pattern, {})
            yield plan(f"chain/follow-{pattern}", about, followed, pattern)
    for changes in False, True:
        about = f"A file is cut anew at each step. It keeps its size{'' if changes else ' and its bytes'}."
        yield plan(f"chain/follow-recut-{changes}", about, following_recuts, changes)
        for count in 2, 5, 7:
            yield plan(f"writer/recut-{changes}-{count}", about, onto_recuts, changes, count)
    for named in [True, False, True], [False, True, False]:
        about = f"Three manifests share a page of files with segments. They name the feature: {named}."
        yield plan(f"chain/shared-page-{named[0]}", about, sharing_a_page, named, True)
        yield plan(f"writer/shared-page-{named[0]}", about, sharing_a_page, named, False)
    for edit, serial in product(("rewind", "insert"), (3, 4)):
        about = f"Steps with segments are read after this edit of the chain: {edit}."
        yield plan(f"chain/after-{edit}-{serial}", about, after_edit, edit, serial)
    for seed in range(12):
        about = "Segments, and all of a writer's free choices, are drawn from a fixed seed."
        yield plan(f"chain/erratic-{seed}", about, lambda seed: random_segments(Random(seed)), seed)


def onto_mixed(outcomes: str, pattern: str, steps: dict[int, int], dropped: Collection[int] = ()) -> Case:
    """`steps` has the version of each. A step with dropped files has a plain head above it."""
    store = mixed_store(pattern, dropped=dropped)
    if dropped:
        store.add(99, small(1), [0])
    checkpoints = {step: mixed(version) for step, version in steps.items()}
    return publish_case("FEA-4 FEA-5 WRI-10 WRI-14", outcomes, checkpoints, store, None, bool(dropped), True)


def onto_resized(size: int | None) -> Case:
    """None is an empty directory in the file's place."""
    store = Store({"layout1": cut_files({"state": [(10, 10), (30, 60)]})})
    store.add(1, {"state": patterned(100), "z": b"after"})
    resized: Tree = {"state": None if size is None else patterned(size, 1), "z": b"after"}
    return publish_case("FEA-2 FEA-17 EDG-6", "ok", {2: resized}, store, audit_only=True)


def writers() -> Plans:
    for size in None, 0, 5, 10, 15, 20, 30, 50, 90, 95, 100, 101, MIB + 100:
        about = f"A file of 100 bytes had segments from 10 to 20 and from 30 to 90. Its size is now {size}."
        yield plan(f"writer/resized-to-{size}", about, onto_resized, size)
    table: dict[str, tuple[str, str, str, dict[int, int]]] = {
        "same-files": ("The new step has the files of a parent with segments.", "ok", "s", {20: 1}),
        "moved-tensors": ("Two steps follow a parent with segments.", "ok", "ps", {30: 3, 40: 4}),
        "plain-parent": ("The parent is plain, and builds on a step with segments.", "ok", "sp", {30: 3}),
        "repeat-of-head": ("The files of a head with segments come again.", "ok", "ps", {20: 2}),
        "repeat-of-old-step": ("The files of an old step with segments come again.", "ok", "sp", {10: 1}),
        "other-files": ("Other files come at the number of a step with segments.", "conflict", "s", {10: 2}),
    }
    for name, (about, outcome, pattern, steps) in table.items():
        yield plan(f"writer/{name}", about, onto_mixed, outcome, pattern, steps)
    for file in 0, 1:
        about = f"The parent has segments, and has lost {PATHS[file]}, which the new step has."
        yield plan(f"writer/parent-without-{file}", about, onto_mixed, "ok", "s", {20: 1}, [file])


def plain_step(serial: int) -> Case:
    store = mixed_store("ps")
    store.add(30, mixed(3), [1])
    return restored("VER-2 ERR-2", "ok", store, serial)


def cases() -> Plans:
    faults = lone_faults, wide_values, wrong_hashes, wrong_hashes_among_equals
    for sweep in shapes, *faults, beside_other_files, along_paths, writers:
        yield from (needing("segments", planned) for planned in sweep())
    about = "Three files have segments, between files of every other kind."
    for pattern in "s", "ps":
        planned = plan(f"chain/mixed-{pattern}", about, of_mixed, "FEA-4 FEA-5 VER-2", "ok", pattern, {})
        yield needing("segments", planned, IfLacking.REFUSED)
    for serial in 1, 3:
        about = "Another step has segments. This one is plain, and so is its path."
        yield needing(
            "segments", plan(f"chain/plain-step-{serial}", about, plain_step, serial), IfLacking.SAME
        )
    about = "The parent has segments. A writer without them stores an anchor, or refuses."
    planned = plan("writer/anchor-or-refusal", about, onto_mixed, "ok unsupported", "s", {20: 2})
    yield needing("segments", planned, IfLacking.SAME)
