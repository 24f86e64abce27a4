"""`origin`, in directories. The cases that need a server are in behaviour/features/."""

import string
import struct
from collections.abc import Callable
from dataclasses import replace
from random import Random

from runner.cases import Case, Json, Scenario
from runner.features import IfLacking
from runner.files import Entry, Link, Tree
from runner.trial import Trial
from runner.verdict import play

from ..casework import follow_case, restore_case, small_store, state_of, under
from ..coder import ENCODINGS, Coder, erratic_coder
from ..edits import Edits, cut, flip, pick, plus
from ..keys import named_key
from ..lending import Lender
from ..model import MIB, sha256
from ..planning import Planned, Plans, lasting, needing, plan
from ..samples import patterned, random_run, small
from ..store import Store
from ..suites.layouts import claimed_file
from ..writer_casework import publish_case
from .commits import onto_small_store
from .forking import (
    BASE,
    PARENT_RUN,
    PIN,
    all_dense,
    dense_fork,
    fork_store,
    from_lender,
    in_a_row,
    in_fork,
    lender_of,
    lost,
    parent,
    parent_store,
    parent_with,
    pinning,
    stand_in,
    with_inputs,
)
from .segmenting import cut_files
from .xxh3 import FORGED_BLOCK, TRUE_BLOCK

# The bytes of one block are nowhere in it, so that no search can find them.
OTHER: Tree = BASE | {"config.json": b'{"layers": 2}\n'}
DAMAGE = "corrupt missing"
TOO_FAR = "limit malformed"


def in_dense_fork(ids: str, outcomes: str, edits: Edits) -> Case:
    """The anchor codes each block as Dense, so no check of the bytes can refuse in place of another."""
    return restore_case(ids, outcomes, dense_fork(edits=edits))


def of_checkpoints(
    ids: str, outcomes: str, base: Tree, steps: list[Tree], coder: Coder | None = None
) -> Case:
    store = Store({"lender": lender_of(parent_store(checkpoint=base))}, coder)
    for step, checkpoint in enumerate(steps):
        store.add(step, checkpoint)
    return restore_case(ids, outcomes, store)


def erratic(seed: int) -> Case:
    base, *steps = random_run(Random(seed), 3)
    return of_checkpoints("ORG-1", "ok", base, steps, erratic_coder(Random(seed)))


def after_dropped_blocks(count: int, edits: Edits | None = None, outcomes: str = "ok") -> Case:
    """In both stores, a dropped file with that many blocks comes before the block that is lent."""
    padding: Edits = {"layout1.files": lambda files: [claimed_file("a", count * MIB), *files]}
    other = Store(padding, run=PARENT_RUN)
    other.add(1, {"z": b"lent"}, dropped=[0])
    store = Store(padding | {"lender": lender_of(other)} | (edits or {}))
    store.add(1, {"z": b"lent"}, dropped=[0])
    return restore_case("LIM-1 LIM-2" if edits else "ORG-1 ORG-7", outcomes, store)


def with_many_borrowed(count: int, outcomes: str) -> Case:
    def entries(needed: list[Json]) -> list[object]:
        return [*(struct.pack("<IIQ40x", number, MIB, number) for number in range(count - 1)), *needed]

    edits = {"anchor1.borrowed": entries, "record1.edges.0.borrowed_size": plus((count - 1) * MIB)}
    return after_dropped_blocks(count - 1, edits, outcomes)


def borrowing() -> Plans:
    about = "An anchor keeps some borrowed blocks and changes others, and a delta builds on it."
    for name, make in ("fork", in_fork), ("dense-fork", in_dense_fork):
        yield plan(f"chain/borrow-{name}", about, make, "ORG-1 FEA-25", "ok", {})
        about = "An anchor codes each of its borrowed blocks as Dense."
    for name, encoding in list(ENCODINGS.items())[1:]:
        about, coder = f"The encoding {name} builds on a borrowed block.", Coder(encodings=(encoding,))
        yield plan(f"chain/borrow-{name}", about, of_checkpoints, "ORG-1", "ok", BASE, [small(1)], coder)
    shapes: dict[str, tuple[Tree, Tree]] = {
        "every-block": (BASE, BASE),
        "no-block": ({"a": b"1"}, {"a": b"22"}),
        "one-byte": ({"a": b"1"}, {"a": b"1"}),
        "one-block-thrice": ({"a": b"same"}, dict.fromkeys("bcd", b"same")),
        "in-reverse": ({"a": b"1", "b": b"22", "c": b"333"}, {"x": b"333", "y": b"22", "z": b"1"}),
        "full-blocks": ({"a": patterned(2 * MIB + 1)}, {"a": patterned(2 * MIB + 1, 1)}),
    }
    for name, (base, first) in shapes.items():
        about = f"An anchor borrows {name.replace('-', ' ')}."
        yield plan(f"chain/borrow-{name}", about, of_checkpoints, "ORG-1 ORG-2", "ok", base, [first])
    for seed in range(6):
        yield plan(f"chain/borrow-erratic-{seed}", "A fork is coded with unusual choices.", erratic, seed)
    for bits in 8, 16, 24:
        about = f"A borrowed block's number and position are above 2^{bits}."
        yield plan(f"chain/wide-borrowed-{bits}", about, after_dropped_blocks, 2**bits + 1)
    for count, outcome in (2**20, "ok"), (2**20 + 1, "limit"):
        about = f"An anchor borrows {count} blocks."
        yield lasting(2, plan(f"chain/large-borrowed-{outcome}", about, with_many_borrowed, count, outcome))
    for names in ["origin"], ["origin", "origin"]:
        about = f"An anchor names {names}, and has none of the fields."
        yield plan(
            f"chain/named-without-fields-{len(names)}", about, in_plain, {"anchor1.read_features": names}
        )


def in_plain(edits: Edits) -> Case:
    return restore_case("FEA-25 ORG-2", "ok", small_store(2, edits))


def at_block(number: int) -> Callable[[list[Json]], list[Json]]:
    return lambda entries: [*entries, entries[-1] | {"block": number}]


# The anchor has five blocks. Its entries are wrong where no reader needs them.
UNNEEDED_FAULTS: dict[str, Edits] = {
    "without-origin": {"anchor1.origin": None},
    "repeated": {"anchor1.borrowed": pick(0, 1, 1, 2)},
    "repeated-last": {"anchor1.borrowed": pick(0, 1, 2, 2)},
    "descending": {"anchor1.borrowed": pick(1, 0, 2)},
    **{f"at-block-{n}": {"anchor1.borrowed": at_block(n)} for n in (5, 2**8 + 4, 2**16 + 4, 2**32 - 1)},
    **{f"of-{n}-bytes": {"anchor1.borrowed.1.size": n} for n in (0, MIB + 1, 2**24 + 16, 2**32 - 1)},
}


def with_other_size(size: int) -> Case:
    """The entry is true to the parent's block, which a short read would cut to the right bytes."""
    edits: Edits = {"anchor1_plan": {"spans": [[0, 1, 0]], "blocks": []}}
    store = Store(edits | {"lender": lender_of(parent_store(checkpoint={"a": b"abcde"[:size]}))})
    store.add(1, {"a": b"abcd"})
    return restore_case("ORG-2", "malformed", store)


def entries() -> Plans:
    for name, edits in UNNEEDED_FAULTS.items():
        about = f"The borrowed blocks break a rule: {name.replace('-', ' ')}."
        yield plan(f"chain/entry-{name}", about, in_dense_fork, "ORG-2", "malformed", edits)
    for size in 3, 5:
        about = f"A block of four bytes borrows one of {size}."
        yield plan(f"chain/entry-for-other-size-{size}", about, with_other_size, size)
    for offset in range(0, 32, 8):
        about, edits = (
            f"A block's hash is wrong at byte {offset}.",
            {"anchor1.borrowed.1.sha256": flip(offset)},
        )
        yield plan(f"chain/entry-hash-{offset}", about, in_fork, "ORG-3", "corrupt", edits)
    table: list[tuple[str, str, str, str, Edits]] = [
        (
            "absent-kept",
            "ORG-1 EDG-13",
            "malformed",
            "A block is neither coded nor borrowed.",
            {"anchor1.borrowed": pick(0, 2, 3)},
        ),
        (
            "absent-base",
            "ORG-1 EDG-13",
            "malformed",
            "A changed block is not borrowed.",
            {"anchor1.borrowed": pick(1, 2, 3)},
        ),
        ("with-span", "EDG-5", "malformed", "A borrowing anchor has a span.", {"anchor1.spans": [[1, 1, 0]]}),
        (
            "with-base-blocks",
            "EDG-1",
            "malformed",
            "A borrowing anchor counts base blocks.",
            {"anchor1.base_block_count": 7},
        ),
        (
            "other-block",
            "RED-4",
            "mismatch",
            "An anchor borrows an intact block that is not the step's.",
            {"anchor1_plan.spans": [[0, 1, 1], [1, 1, 1], [2, 2, 3]]},
        ),
        (
            "false-size",
            "ORG-11",
            "ok",
            "The record's `borrowed_size`, which is for planning, is 0.",
            {"record1.edges.0.borrowed_size": 0},
        ),
    ]
    for name, ids, outcomes, about, edits in table:
        yield plan(f"chain/entry-{name}", about, in_fork, ids, outcomes, edits)


def forged() -> Case:
    true = lender_of(parent_store({"layout1.xxh3": True}, {"a": TRUE_BLOCK}))
    false = lender_of(parent_store({"layout1.xxh3": True}, {"a": FORGED_BLOCK}))
    store = Store({"lender": replace(true, files=false.files), "layout1.xxh3": True})
    store.add(1, {"a": TRUE_BLOCK})
    return restore_case("ORG-3", "corrupt", store)


def needing_only(outcomes: str, history: str) -> Case:
    """The origin is lost. Only optimizer.pt is borrowed."""
    lender = lost(lender_of(parent_store(checkpoint={"optimizer.pt": b"lent"})))
    store = Store({"lender": lender}, all_dense() if history == "dense" else None)
    store.add(1, small(1) | {"optimizer.pt": b"lent"})
    store.coder = Coder()
    store.add(2, small(2) | {"optimizer.pt": b"replaced" if history == "replaced" else b"lent"})
    store.records[2]["dropped_files"] = [[2, 1]] * (history == "dropped")
    return restore_case("ORG-4", outcomes, store)


def with_plain_anchor(serial: int, outcomes: str) -> Case:
    """The origin is lost, and that record has a plain anchor: the first as a dear spare, the second alone."""
    store = fork_store(lost(parent()))
    store.edit.edits["lender"] = None
    anchor = store.put_edge(0, serial, ())
    store.records[serial]["edges"] = [anchor] if serial == 2 else [*store.records[1]["edges"], anchor]
    store.edit.edits["lender"] = lost(parent())
    return restore_case("ORG-4 RED-6", outcomes, store)


NEEDS = {
    "kept": ("missing", "the step has a borrowed block"),
    "dense": ("ok", "the anchor codes the borrowed block as Dense"),
    "dropped": ("ok", "the borrowed block is of a dropped file"),
    "replaced": ("ok missing", "a delta replaces the borrowed block"),
}


def needs() -> Plans:
    for history, (outcomes, about) in NEEDS.items():
        yield plan(
            f"chain/lost-{history}", f"The origin is lost, and {about}.", needing_only, outcomes, history
        )
    about = "The origin is lost, and the first step also has a plain anchor."
    yield plan("chain/lost-with-spare-anchor", about, with_plain_anchor, 1, "ok missing")


# The outcome for a reader whose user gives the place, and what the origin's fields become.
FIELDS: dict[str, tuple[str, Json]] = {
    "location-absent": ("malformed", {"location": None}),
    "location-empty": ("malformed", {"location": ""}),
    "location-of-1-byte": ("ok", {"location": "x"}),
    "location-of-1024-bytes": ("ok", {"location": "\u00e9" * 512}),
    "location-of-1025-bytes": ("malformed", {"location": "\u00e9" * 512 + "x"}),
    "location-with-controls": ("ok", {"location": "\ufeffa\0b\n\ufffd"}),
    "run-absent": ("malformed", {"run": None}),
    "manifest-absent": ("malformed", {"manifest": None}),
    "step-absent": ("ok", {"step": None}),
    "step-of-64-bits": ("ok", {"step": 2**64 - 1}),
    "pin-absent": ("ok", {"pin": None}),
    "pin-of-1-byte": ("ok", {"pin": "a"}),
    "pin-of-128-bytes": ("ok", {"pin": (string.ascii_letters + string.digits + ".-_").ljust(128, "x")}),
    "pin-of-129-bytes": ("malformed", {"pin": "a" * 129}),
    "pin-empty": ("malformed", {"pin": ""}),
    "pin-latest": ("malformed", {"pin": "latest"}),
    "pin-with-digit-first": ("malformed", {"pin": "7up"}),
    "pin-with-slash": ("malformed", {"pin": "fork.a/b.0123456789abcdef"}),
    "pin-with-line-feed": ("malformed", {"pin": f"{PIN}\n"}),
}


def with_fields(outcomes: str, fields: Json) -> Case:
    """A fault is only in the anchor, since a reader need not look at the chain's origin."""
    origin = parent().origin | fields
    edits = {"anchor1.origin": origin} | ({"chain.origin": origin} if outcomes == "ok" else {})
    return with_inputs(in_fork("ORG-5", outcomes, edits), {}, origins=["parent"])


def onto_fields(outcomes: str, fields: Json) -> Case:
    """No anchor borrows, so that only the chain has the fields."""
    edits = {"chain.write_features": ["origin"], "chain.origin": parent().origin | fields}
    return onto_small_store("ORG-5 ORG-11", outcomes, edits)


def fields() -> Plans:
    for name, (outcomes, changed) in FIELDS.items():
        about = f"is on one side of a rule: {name.replace('-', ' ')}."
        yield asking(
            plan(f"chain/field-{name}", f"An anchor's origin {about}", with_fields, outcomes, changed)
        )
        yield plan(f"writer/field-{name}", f"The chain's origin {about}", onto_fields, outcomes, changed)
    about = "An anchor borrows nothing, and its origin has no run."
    edits: Edits = {"anchor1.borrowed": [], "anchor1.origin.run": None}
    yield plan("chain/field-of-unused-origin", about, in_dense_fork, "ORG-5", "malformed", edits)
    about, edits = (
        "An origin in a store has invalid files.",
        {"anchor1.origin_files": [{"path": "../a", "size": 2**63}] * 2},
    )
    yield plan("chain/field-files-ignored", about, in_fork, "ORG-9", "ok", edits)


def asking(planned: Planned) -> Planned:
    """Its request has a field of the feature."""
    return planned._replace(listing=replace(planned.listing, needs_describe=True))


# The location, and where the parent is. The fork is at lab/sweep/7.
PATHS = {
    "beside": ("../6", "lab/sweep/6"),
    "two-up": ("../../sft", "lab/sft"),
    "three-up": ("../../../a/b/c", "a/b/c"),
    "above": ("..", "lab/sweep"),
    "two-above": ("../..", "lab"),
    "within": ("./base", "lab/sweep/7/base"),
    **{
        name: (f"../{part}", f"lab/sweep/{part}")
        for name, part in {
            "with-space": " a b ",
            "with-escapes": "%2e%2e%2fa%41",
            "with-signs": "a?b=c#d@e:f;*",
            "with-backslash": "..\\a",
            "with-dots": ".../..a/.a/a..",
            "with-delete": "a\x7f\x85",
            "with-sharp-s": "\u00df",
        }.items()
    },
}
# The parent is where a careless reader would look.
NO_PATHS = {
    "bare-name": ("base", "lab/sweep/7/base"),
    "from-the-case": ("lab/sft", "lab/sft"),
    "hidden-name": (".base", "lab/sweep/7/.base"),
    "three-dots": (".../base", "lab/sweep/7/.../base"),
    "dots-and-name": ("..6", "lab/sweep/7/..6"),
    "slash-last": ("../6/", "lab/sweep/6"),
    "slash-after-dots": ("../", "lab/sweep"),
    "two-slashes": ("..//6", "lab/sweep/6"),
    "dot-twice": ("././base", "lab/sweep/7/base"),
    "dot-then-dots": ("./../6", "lab/sweep/6"),
    "dots-then-dot": (".././6", "lab/sweep/6"),
    "dot-last": ("../6/.", "lab/sweep/6"),
    "dots-later": ("../7/../6", "lab/sweep/6"),
    "space-first": (" ../6", "lab/sweep/6"),
    "backslash": ("..\\6", "lab/sweep/6"),
    "nul": ("../6\0", "lab/sweep/6"),
    **{f"byte-{byte}": (f"../a{chr(byte)}b", f"lab/sweep/a{chr(byte)}b") for byte in (1, 10, 31)},
}


def at_location(outcomes: str, location: str, folder: str, is_linked: bool = False) -> Case:
    case = from_lender("ORG-6", outcomes, lender_of(parent_store(), 1, folder, location))
    inputs: dict[str, Entry] = {
        f"lab/sweep/7{path[5:]}" if path.startswith("store/") else path: it
        for path, it in case.inputs.items()
    }
    inputs |= {"link": Link("lab/sweep/7")} if is_linked else {}
    return replace(
        case, inputs=inputs, request=case.request | {"store": "link" if is_linked else "lab/sweep/7"}
    )


def located(outcomes: str, spell: Callable[[tuple[str, ...]], str]) -> Scenario:
    """`spell` makes the location from the parts of the parent's real path."""

    def run(trial: Trial) -> None:
        lender = parent_with(location=spell((trial.directory / "parent").parts[1:]))
        play(from_lender("ORG-6", outcomes, lender), trial, None)

    return Scenario(["ORG-6"], run)


FROM_THE_ROOT: dict[str, tuple[str, Callable[[tuple[str, ...]], str]]] = {
    "up-to-below-the-root": ("ok", lambda parts: "../" * (len(parts) - 1) + "/".join(parts[1:])),
    "up-to-the-root": ("missing", lambda parts: "../" * len(parts) + "/".join(parts)),
    "up-past-the-root": ("missing", lambda parts: "../" * (len(parts) + 1) + "/".join(parts)),
    "absolute": ("missing", lambda parts: "/" + "/".join(parts)),
    "file-url": ("missing", lambda parts: "file:///" + "/".join(parts)),
}


def given(outcomes: str, location: str, origins: list[str]) -> Case:
    """The parent is in `moved`, and another run in `other`."""
    other = under("other", parent_store(checkpoint=OTHER, run=bytes(16)).commit())
    case = from_lender("ORG-6 ORG-7", outcomes, lender_of(parent_store(), 1, "moved", location))
    return with_inputs(case, other, origins=origins)


def in_own_store() -> Case:
    store = small_store(1)
    step = {"run": store.run, "manifest": store.records[1]["manifest"]["sha256"]}
    store.edit.edits["lender"] = Lender({"location": ".", **step}, store.layouts[1])
    store.add(20, small(2), [0])
    return restore_case("ORG-6", "ok", store)


def locations() -> Plans:
    for outcome, kind, table in ("ok", "path", PATHS), ("missing", "no-path", NO_PATHS):
        for name, (location, folder) in table.items():
            about = f"The fork is at lab/sweep/7, its parent at {folder!r}, and the location is {location!r}."
            yield plan(f"chain/{kind}-{name}", about, at_location, outcome, location, folder)
    about = "The reader is given a symbolic link to the fork, and the parent is"
    for outcome, place, folder in ("ok", "fork", "lab/sweep/6"), ("missing", "link", "6"):
        yield plan(
            f"chain/link-beside-{place}",
            f"{about} beside the {place}.",
            at_location,
            outcome,
            "../6",
            folder,
            True,
        )
    yield plan("chain/path-to-itself", "A step borrows from an earlier one of its own store.", in_own_store)
    for name, (outcome, spell) in FROM_THE_ROOT.items():
        about = f"The location leads to the parent in this way: {name.replace('-', ' ')}."
        yield plan(f"chain/location-{name}", about, located, outcome, spell)
    for name, outcomes, location, origins in [
        ("for-description", "ok", "the run of last week", ["moved"]),
        ("for-dead-path", "ok", "../parent", ["moved"]),
        ("for-other-run", "ok", "../other", ["moved"]),
        ("among-others", "ok", "../parent", ["other", "moved", "other"]),
        ("needlessly", "ok", "../moved", ["other"]),
        ("other-run", "missing", "../parent", ["other"]),
        ("none", "missing", "the run of last week", []),
    ]:
        about = f"The parent is in `moved`. The location is {location!r}, and the user gives {origins}."
        yield asking(plan(f"chain/given-{name}", about, given, outcomes, location, origins))


def from_history(history: str) -> Case:
    """The parent's second record lends, and no step around it has all of its bytes."""
    store = Store(coder=Coder(stored_pages=True), run=PARENT_RUN)
    store.add(90, OTHER | {"a": b"shifts the blocks"})
    store.add(100, BASE)
    store.add(100 if history == "abandoned" else 110, OTHER)
    if history == "paged":
        store.fold("steps", 2)
        store.fold("pages", 1)
    if history == "twice":
        store.chain["steps"].append(store.records[2] | {"serial": 4})
        store.records[3]["abandoned"] = True
        store.records[2] |= {"abandoned": True, "edges": [broken(store)]}
    store.chain |= pinning(3) if history == "pin-moved" else {}
    return from_lender("ORG-7", "ok", lender_of(store, 2))


def broken(store: Store) -> Json:
    return {"root": store.records[1]["edges"][0]["root"] | {"key": "anchors/0-absent"}}


HISTORIES = {
    "delta": "is between two others, and has only a delta",
    "abandoned": "is abandoned, and another has its number",
    "paged": "is two pages down",
    "twice": "has two records, of which the first has lost its edge",
    "pin-moved": "is there, and the pin is on another",
}


def from_other(outcomes: str, edits: Edits, checkpoint: Tree = BASE, origin: Json | None = None) -> Case:
    """The fork was made from the usual parent, and finds this one in its place."""
    files = under("parent", parent_store(edits, checkpoint).commit())
    return from_lender("ORG-7 ORG-3", outcomes, replace(parent_with(**origin or {}), files=files))


RESTATED: Edits = {"manifest1.published_at": 1}
AMONG_TAGS: Edits = {"chain.tags": [{"name": name, "serial": 1} for name in ("best", PIN, "last")]}
# A name, the outcomes, what is special about the parent, and the arguments of from_other.
PARENTS: list[tuple[str, str, str, Edits, Tree, Json]] = [
    ("restated", "ok", "has the step under another manifest, with the pin", RESTATED, BASE, {}),
    (
        "restated-among-tags",
        "ok",
        "has the restated step, with the pin between two other tags",
        RESTATED | AMONG_TAGS,
        BASE,
        {},
    ),
    ("restated-with-other-bytes", "corrupt", "has the pin on a step with other bytes", {}, OTHER, {}),
    (
        "restated-with-fewer-blocks",
        f"{DAMAGE} malformed",
        "has the pin on a step of one block",
        {},
        {"a": b"1"},
        {},
    ),
    ("without-step", "missing", "has neither the step nor a tag", {"chain.tags": []}, OTHER, {}),
    ("without-pin", "missing", "lacks the step, and the fork names no pin", {}, OTHER, {"pin": None}),
    (
        "with-other-pin",
        "missing",
        "lacks the step, and has a longer tag",
        {"chain.tags.0.name": f"{PIN}0"},
        OTHER,
        {},
    ),
    (
        "with-folded-pin",
        "missing",
        "lacks the step, and has the pin in capitals",
        {"chain.tags.0.name": PIN.upper()},
        OTHER,
        {},
    ),
    (
        "with-unnamed-pin",
        "missing",
        "lacks the step, and does not name its tags",
        {"chain.write_features": []},
        OTHER,
        {},
    ),
    (
        "with-dangling-pin",
        f"{DAMAGE} malformed",
        "lacks the step, and has the pin on no record",
        {"chain.tags.0.serial": 9},
        OTHER,
        {},
    ),
    *(
        (
            f"of-other-run-{at}",
            "missing",
            "has the pin, in another run",
            {"envelope.run": flip(at)},
            OTHER,
            {},
        )
        for at in (0, 15)
    ),
    *(
        (
            f"with-other-manifest-{at}",
            "missing",
            "has a step whose hash is nearly the same",
            {"record1.manifest.sha256": flip(at)(parent().origin["manifest"]), "chain.tags": []},
            OTHER,
            {},
        )
        for at in (0, 31)
    ),
    ("without-chain", "missing", "has lost its chain", {"chain_stored": None}, OTHER, {}),
    ("with-damaged-chain", DAMAGE, "has a damaged chain", {"chain_stored": flip(-1)}, OTHER, {}),
    ("without-manifest", "ok missing", "has lost the step's manifest", {"manifest1_stored": None}, BASE, {}),
    ("without-anchor", DAMAGE, "has lost its anchor", {"anchor1_stored": None}, BASE, {}),
    ("without-pack", DAMAGE, "has lost a pack", {"anchor1_pack_stored": None}, BASE, {}),
    ("with-damaged-pack", DAMAGE, "has a damaged pack", {"anchor1_pack_stored": flip(30)}, BASE, {}),
    (
        "without-block",
        f"{DAMAGE} malformed",
        "has an anchor that lacks a block",
        {"anchor1_plan.blocks": cut(4)},
        BASE,
        {},
    ),
    (
        "with-write-feature",
        "ok",
        "names an unknown write feature",
        {"chain.write_features": ["x-new"]},
        BASE,
        {},
    ),
    (
        "with-read-feature",
        f"{DAMAGE} unsupported",
        "needs an unknown feature",
        {"anchor1.read_features": ["x-new"]},
        BASE,
        {},
    ),
]


def in_circle(is_endless: bool) -> Case:
    """Two stores lend to each other. Unless it is endless, each block is coded in one of them."""
    files: Tree = {"a": b"1", "b": b"1"}
    runs = {"parent": PARENT_RUN, "other": bytes(16)}
    plain = {
        name: lost(lender_of(parent_store(checkpoint=files, run=run), 1, name, f"../{name}"))
        for name, run in runs.items()
    }
    to_second_block: Edits = {"anchor1_plan.spans": [[0, 1, 1]]}
    coding_it: Edits = {
        "anchor1_plan": {
            "spans": [[0, 1, 0]],
            "blocks": Coder().plan(None, plain["other"].layout)["blocks"][1:],
        }
    }
    first = parent_store({"lender": plain["other"]} | ({} if is_endless else coding_it), files)
    second = parent_store(
        {"lender": plain["parent"]} | ({} if is_endless else coding_it | to_second_block),
        files,
        run=runs["other"],
    )
    lender = replace(plain["parent"], files=under("parent", first.commit()) | under("other", second.commit()))
    store = Store({"lender": lender})
    store.add(1, {"a": b"1"})
    return restore_case("ORG-8", TOO_FAR, store)


def from_itself() -> Case:
    store = fork_store(lost(lender_of(small_store(1), location=".")))
    return restore_case("ORG-8", TOO_FAR, store)


def parents() -> Plans:
    for history, about in HISTORIES.items():
        yield plan(f"chain/step-{history}", f"The parent's step {about}.", from_history, history)
    for name, outcomes, about, edits, checkpoint, origin in PARENTS:
        yield plan(
            f"chain/parent-{name}", f"The parent {about}.", from_other, outcomes, edits, checkpoint, origin
        )
    for count, outcomes in (2, "ok"), (8, "ok"), (9, TOO_FAR):
        about = f"A block is {count} origins away."
        yield plan(
            f"chain/row-of-{count}",
            about,
            lambda n, it: from_lender("ORG-8", it, in_a_row(n)),
            count,
            outcomes,
        )
    yield plan("chain/row-to-itself", "A step borrows from itself.", from_itself)
    about = "The parent borrows from a store that borrows from the parent"
    yield plan("chain/row-in-circle", f"{about}.", in_circle, True)
    yield plan("chain/row-in-circle-that-ends", f"{about}, which codes that block.", in_circle, False)


def in_mirror(outcomes: str, edits: Edits, origin: str = "lost", coder: Coder | None = None) -> Case:
    damaged = lender_of(parent_store({"anchor1_pack_stored": flip(30)}))
    lender = {"lost": lost(parent()), "intact": parent(), "damaged": damaged}[origin]
    return with_inputs(
        from_lender("ORG-14 ORG-3", outcomes, lender), under("store", stand_in(None, edits, coder))
    )


def with_full_blocks() -> Case:
    files: Tree = {"a": patterned(2 * MIB)}
    lender = lost(lender_of(parent_store(checkpoint=files)))
    store = Store({"lender": lender})
    store.add(1, files)
    return with_inputs(restore_case("ORG-14", "ok", store), under("store", stand_in(lender)))


def from_mirror(count: int) -> Case:
    """The last of that many stores is a mirror, and its origin is lost."""
    folder = "/".join(["parent", *["next"] * (count - 1)])
    lender = in_a_row(count, lost(parent_with(location="./next")))
    return with_inputs(from_lender("ORG-14 ORG-8", "ok", lender), under(folder, stand_in()))


# The stand-in has the parent's seven blocks in reverse, so config.json is its third.
FALSE_BLOCK: Edits = {
    "blocks.2": OTHER["config.json"],
    "stand_in.borrowed.2.sha256": sha256(BASE["config.json"] or b""),
}
STAND_INS: list[tuple[str, str, str, Edits]] = [
    ("whole", "ok", "has every block", {}),
    (
        "of-other-origin",
        "ok",
        "names another step, and invalid files",
        {"stand_in.origin.manifest": flip(0), "stand_in.origin_files": [{"path": ".."}]},
    ),
    ("with-twins", "ok", "has a block twice", {"blocks": pick(2, 2, 3, 4, 5)}),
    ("lacking-block", "missing", "lacks a block", {"blocks": pick(0, 1, 3, 4, 5, 6)}),
    ("with-false-block", DAMAGE, "has other bytes than its entry says", FALSE_BLOCK),
    ("without-pack", DAMAGE, "has lost its pack", {"stand_in_pack_stored": None}),
    ("with-damaged-pack", DAMAGE, "has a damaged pack", {"stand_in_pack_stored": flip(-1)}),
    ("cut-short", f"{DAMAGE} malformed", "is cut short", {"stand_in_bytes": cut(40)}),
    (
        "with-uncoded-block",
        f"{DAMAGE} malformed",
        "lists a block that it does not code",
        {"stand_in.packs": []},
    ),
]


def stand_ins() -> Plans:
    for name, outcomes, about, edits in STAND_INS:
        yield plan(
            f"chain/stand-in-{name}",
            f"The origin is lost, and the stand-in {about}.",
            in_mirror,
            outcomes,
            edits,
        )
        if outcomes != "ok":
            allowed = "ok" if outcomes == "missing" else f"ok {outcomes}"
            yield plan(
                f"chain/stand-in-{name}-and-origin",
                f"The origin is intact, and the stand-in {about}.",
                in_mirror,
                allowed,
                edits,
                "intact",
            )
    yield plan(
        "chain/stand-in-for-damage",
        "The origin is damaged, and the stand-in has every block.",
        in_mirror,
        "ok",
        {},
        "damaged",
    )
    about, coder = (
        "A stand-in has interleaved packs with stored indexes.",
        Coder(stored_pages=True, packs=3, run_blocks=1),
    )
    yield plan("chain/stand-in-with-three-packs", about, in_mirror, "ok", {}, "lost", coder)
    yield plan("chain/stand-in-with-full-blocks", "A stand-in has blocks of 1 MiB.", with_full_blocks)
    for count in 1, 8:
        yield plan(
            f"chain/stand-in-of-origin-{count}",
            f"The store that is {count} origins away is a mirror.",
            from_mirror,
            count,
        )


def signed(parent_key: str | None, checkpoint: Tree, outcomes: str) -> Case:
    key, other = (
        named_key("first"),
        parent_store(None, checkpoint, named_key(parent_key) if parent_key else None),
    )
    store = fork_store(replace(parent(), files=under("parent", other.commit())), key=key)
    return restore_case("ORG-3 SIG-6", outcomes, store, trust=key)


def followed() -> Case:
    store = fork_store()
    states = [state_of(store)]
    store.add(30, small(3), [0])
    return with_inputs(follow_case("ORG-1 RED-10", "ok", [*states, state_of(store)]), store.beside())


def published(outcomes: str, lender: Lender, origins: list[str] | None = None) -> Case:
    case = publish_case(
        "ORG-11 WRI-8",
        outcomes,
        {30: small(3)},
        fork_store(lender),
        audit_only=not lender.files or bool(origins),
    )
    return with_inputs(case, {}, origins=origins) if origins else case


def with_wide_size() -> Case:
    store = fork_store()
    store.records[1]["edges"][0]["borrowed_size"] = 2**40 + 2**16 + 2**8 + 1
    return publish_case("ORG-11", "ok", {30: small(3)}, store, audit_only=True)


def other_uses() -> Plans:
    yield plan("writer/wide-borrowed-size", "A record's `borrowed_size` is above 2^40.", with_wide_size)
    for name, key, checkpoint, outcomes in [
        ("unsigned", None, BASE, "ok"),
        ("of-other-key", "second", BASE, "ok"),
        ("forged", "first", OTHER, "corrupt"),
    ]:
        about = f"The reader trusts the fork's key, and the parent is {name.replace('-', ' ')}."
        yield plan(f"signatures/parent-{name}", about, signed, key, checkpoint, outcomes)
    yield plan("chain/follow", "A follower meets two borrowing anchors.", followed)
    yield plan(
        "writer/onto-fork",
        "A step is added to a fork, and every step is read back.",
        published,
        "ok",
        parent(),
    )
    about = "A step is added to a fork whose origin is lost. It needs an anchor, or is refused."
    yield plan("writer/onto-lost-origin", about, published, "ok missing", lost(parent()))
    about, moved = (
        "A step is added to a fork whose parent the user gives.",
        lender_of(parent_store(), 1, "moved"),
    )
    yield asking(plan("writer/onto-given-origin", about, published, "ok", moved, ["moved"]))


def from_cut_parent() -> Case:
    cutting: Edits = {"layout1": cut_files({"config.json": [(2, 5)]})}
    return from_lender("ORG-7 FEA-17", "ok", lender_of(parent_store(cutting)), cutting)


def cases() -> Plans:
    for sweep in borrowing, entries, needs, fields, locations, parents, stand_ins, other_uses:
        for planned in sweep():
            if_lacking = IfLacking.REFUSED if planned.name == "chain/borrow-fork" else IfLacking.SKIPPED
            yield needing("origin", planned, if_lacking, planned.listing.needs_describe)
    about = "The origin is lost, and the head has a plain anchor as its only edge."
    yield needing(
        "origin", plan("chain/lost-before-plain-anchor", about, with_plain_anchor, 2, "ok"), IfLacking.SAME
    )
    about = "The parent has a forged block with the right XXH3 hashes, under the true manifest."
    yield needing("origin xxh3", plan("chain/forged-block", about, forged))
    yield needing(
        "origin segments",
        plan("chain/parent-with-segments", "The blocks of a segment are borrowed.", from_cut_parent),
    )
