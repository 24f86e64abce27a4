"""`xxh3` at every size of a leaf, beside steps of the other kind and with segments, and a writer's choice."""

from dataclasses import replace
from itertools import product

from runner.cases import Case
from runner.features import IfLacking
from runner.files import Tree

from ..casework import restore_case
from ..coder import Coder
from ..edits import Edits, flip, plus
from ..keys import named_key
from ..model import KIB, LEAF, MIB, digests_of, item_digests, item_hash, layout_of, xxh3_leaf_hash
from ..planning import Planned, Plans, needing, plan
from ..samples import model, patterned, small
from ..store import Store
from ..writer_casework import publish_case
from .commits import onto_small_store
from .containers import gguf
from .segmenting import Places
from .segments import CUT, PATHS, followed, mixed, mixed_store, of_files, of_mixed, restored

NAMED: Edits = {"chain.write_features": ["xxh3"]}
TWO_STEPS: Edits = {"layout1.xxh3": True, "layout2.xxh3": True}
LETTERS = "Steps are plain (p), or have segments (s), xxh3 (x) or both (b)"
# XXH3 has other code after 3, 8, 16, 128 and 240 bytes, and then stripes of 64 bytes in rounds of 1 KiB.
SIZES = {
    "short": [*range(258)],
    "rounds": [size + more for size in (320, KIB, 2 * KIB, LEAF) for more in (-1, 0, 1)],
    "one-block": [MIB - 1, MIB, MIB + 1],
    "short-last-block": [MIB + 240, MIB + 241],
    "tree": [2 * MIB, 4 * MIB + 1],
}


def colliding(first: bytes, second: bytes) -> bytes:
    """A block whose XXH3, of 64 bits and of 128, stays the same if these two words of 4 bytes trade places.

    Each is followed by the secret's bytes for its place, so its product is 0, and it enters only a sum.
    """
    stripes = first + bytes.fromhex("23a44bbe"), second + bytes.fromhex("f721ad1c")
    return b"".join(stripe.ljust(64, b"\0") for stripe in stripes).ljust(KIB, b"\0")


TRUE_BLOCK, FORGED_BLOCK = colliding(b"true", b"fake"), colliding(b"fake", b"true")


def of_sizes(sizes: list[int], version: int) -> Tree:
    return model({f"t{size}": ("U8", [size], patterned(size, version)) for size in sizes})


def reading_sizes(sizes: list[int]) -> Case:
    store = Store(TWO_STEPS | NAMED, Coder(run_blocks=3))
    for step in 1, 2:
        store.add(step, of_sizes(sizes, step))
    return restored("FEA-18 DIG-2 DIG-3", "ok", store)


def asking(kind: str | None, case: Case) -> Case:
    return replace(case, request=case.request | ({"digest": kind} if kind else {}))


def creating(kind: str, steps: dict[int, Tree], is_signed: bool = False) -> Case:
    key = named_key("first") if is_signed else None
    return asking(kind, publish_case("FEA-20 FEA-18", "ok", steps, key=key))


def writing_sizes(sizes: list[int]) -> Case:
    return creating("xxh3", {step: of_sizes(sizes, step) for step in (1, 2)})


def of_pattern(pattern: str, planned: Planned, if_lacking: IfLacking = IfLacking.SKIPPED) -> Planned:
    """`pattern` has the letters of `written_as`."""
    return needing("xxh3 segments" if set(pattern) & set("sb") else "xxh3", planned, if_lacking)


def with_choice(features: str, planned: Planned) -> Planned:
    return needing(features, planned, needs_describe=True)


def leaves() -> Plans:
    for name, sizes in SIZES.items():
        about = f"Tensors have {len(sizes)} sizes, from {sizes[0]} to {sizes[-1]} bytes."
        yield needing("xxh3", plan(f"chain/scale-{name}", about, reading_sizes, sizes))
        yield with_choice("xxh3", plan(f"writer/scale-{name}", about, writing_sizes, sizes))
    for size in 1, 240, 241, LEAF + 1, MIB, MIB + 1:
        about = f"Three pieces of a file have {size} bytes each. Its `plain_hash` has leaves of its own."
        files: list[tuple[int, Places]] = [(3 * size, [(size, size)])]
        yield of_pattern("b", plan(f"chain/scale-pieces-of-{size}", about, of_files, files, TWO_STEPS))


def with_faulty_item(size: int, edits: Edits) -> Case:
    store = Store({"layout1.xxh3": True} | edits)
    store.add(1, {"a": patterned(size), "z": b"after"})
    return restored("FEA-18 RED-4", "mismatch", store)


def wrong_items() -> Plans:
    """The digests agree with each fault."""
    for size in 0, 240, 241, MIB + 1:
        other = item_hash(patterned(size)) if size else xxh3_leaf_hash(b"")
        table: dict[str, tuple[str, Edits]] = {
            "hash": ("a wrong hash", {"items1.0.hash": flip(size % 29)}),
            "checksum": ("a wrong checksum", {"items1.0.checksum": plus(1)}),
            "formula": ("a hash by the formula for other items", {"items1.0.hash": other}),
        }
        for name, (fault, edits) in table.items():
            about = f"An item of {size} bytes has {fault}."
            yield needing("xxh3", plan(f"chain/lone-{name}-{size}", about, with_faulty_item, size, edits))
    about, edits = "A `plain_hash` is that of other bytes.", {f"layout1.files.{CUT[0]}.plain_hash": flip(31)}
    planned = plan("chain/lone-false-plain-hash", about, of_mixed, "FEA-6 DIG-3", "ok mismatch", "b", edits)
    yield of_pattern("b", planned)


def wrong_digests() -> Plans:
    layout = layout_of(mixed(1))
    unmarked = digests_of(layout, item_digests(layout | {"xxh3": True}))
    table: dict[str, tuple[str, Edits]] = {}
    for field, sha256 in unmarked.items():
        table[f"{field}-unmarked"] = f"{field} is a whole SHA-256", {f"manifest1.{field}": sha256}
        for at in 0, 3, 4, 15, 16, 31:
            table[f"{field}-{at}"] = f"{field} is wrong at byte {at}", {f"manifest1.{field}": flip(at)}
    table["sha256"] = "hashes are all SHA-256", {"layout1.xxh3": False, "manifest1.read_features": ["xxh3"]}
    for name, (fault, edits) in table.items():
        about = f"A manifest names the feature, and its {fault}."
        yield needing(
            "xxh3", plan(f"chain/lone-{name}", about, of_mixed, "FEA-18 MAN-4", "mismatch", "x", edits)
        )


def with_forged_chunk(serial: int) -> Case:
    stage = "anchor1_pack_stored" if serial == 1 else "delta2_pack_stored"
    key, forging = named_key("first"), {stage: lambda pack: pack.replace(TRUE_BLOCK, FORGED_BLOCK)}
    store = Store(TWO_STEPS | NAMED | forging, key=key)
    for step in 1, 2:
        store.add(step, small(step) | ({"z": TRUE_BLOCK} if step >= serial else {}))
    return restore_case("EDG-18", "corrupt", store, trust=key)


def plain_step(serial: int) -> Case:
    store = mixed_store("px", NAMED)
    store.add(30, mixed(3), [1])
    return restored("FEA-19 VER-3", "ok", store, serial)


def readers() -> Plans:
    for serial in 1, 2:
        about = "A block in a signed store is forged, with the same XXH3. Only the chunk's hash shows it."
        yield needing("xxh3", plan(f"chain/forged-chunk-{serial}", about, with_forged_chunk, serial))
    for pattern in "x", "px", "xx", "b", "sx", "xb":
        about = f"The chain names nothing. {LETTERS}: {pattern}."
        planned = plan(f"chain/path-{pattern}", about, of_mixed, "FEA-18 FEA-19 VER-2", "ok", pattern, {})
        yield of_pattern(pattern, planned, IfLacking.REFUSED if pattern in ("x", "px") else IfLacking.SKIPPED)
    # In the second, each letter follows each letter.
    for pattern in "pxxp", "ppspxpbssxsbxxbbp":
        about = f"A follower takes each step. {LETTERS}: {pattern}."
        yield of_pattern(pattern, plan(f"chain/follow-{pattern}", about, followed, pattern))
    for serial in 1, 3:
        about = "The chain and step 20 name the feature. This step is plain, and so is its path."
        yield needing("xxh3", plan(f"chain/plain-step-{serial}", about, plain_step, serial), IfLacking.SAME)
    for pattern, names in ("x", ["xxh3"] * 2), ("b", ["xxh3", "segments"]):
        about, edits = f"The manifest names {names}.", {"manifest1.read_features": names}
        yield of_pattern(
            pattern, plan(f"chain/named-{'-'.join(names)}", about, of_mixed, "FEA-19", "ok", pattern, edits)
        )
    about = "A file with segments and a file of tensors are dropped."
    dropped = [CUT[0], PATHS.index("model.safetensors")]
    yield of_pattern("bb", plan("chain/dropped", about, of_mixed, "FEA-18 RED-5", "ok", "bb", {}, dropped))


def onto(outcome: str, pattern: str, kind: str, steps: dict[int, int], asked: str | None = None) -> Case:
    """`kind` is the chain's, and `steps` has the version of each."""
    store = mixed_store(pattern, NAMED if kind == "xxh3" else {})
    checkpoints = {step: mixed(version) for step, version in steps.items()}
    return asking(asked, publish_case("FEA-20 FEA-19 WRI-14", outcome, checkpoints, store, audit_only=True))


def writers() -> Plans:
    kinds = {"sha256": "p", "xxh3": "x"}
    for kind, is_signed in product(kinds, (False, True)):
        about, steps = f"A user asks for a new store of the kind {kind}.", {n: mixed(n) for n in (1, 2, 3)}
        name = f"writer/create-{kind}{'-signed' * is_signed}"
        yield with_choice("xxh3", plan(name, about, creating, kind, steps, is_signed))
    about, steps = (
        "Tensors move within a GGUF file, in a new store of the kind xxh3.",
        {n: gguf(n) for n in (1, 2)},
    )
    yield with_choice("xxh3 segments", plan("writer/own-segments", about, creating, "xxh3", steps))
    for kind, asked, (label, step) in product(kinds, kinds, [("new", 20), ("repeated", 10)]):
        about = f"The store is of the kind {kind}, and a user asks for {asked} with a {label} step."
        outcome, name = "ok" if kind == asked else "usage", f"writer/ask-{kind}-for-{asked}-{label}"
        yield with_choice(
            "xxh3", plan(name, about, onto, outcome, kinds[kind], kind, {step: step // 10}, asked)
        )
    actions = {"next": ("ok", {30: 3, 40: 3}), "repeat": ("ok", {20: 2}), "old-repeat": ("ok", {10: 1})}
    actions["other-files"] = "conflict", {20: 3}
    for kind, pattern, action in product(kinds, ("px", "xp", "sb", "bs"), actions):
        about = f"The chain's kind is {kind}, and its two steps differ in theirs: {pattern} ({action})."
        outcome, versions = actions[action]
        yield of_pattern(
            pattern, plan(f"writer/{kind}-{pattern}-{action}", about, onto, outcome, pattern, kind, versions)
        )
    about, edits = "The chain names the feature after another.", {"chain.write_features": ["tags", "xxh3"]}
    yield needing("xxh3 tags", plan("writer/named-last", about, onto_small_store, "FEA-20", "ok", edits))
    about = "Only the parent names the feature. A writer without it stores an anchor, or refuses."
    planned = plan("writer/anchor-or-refusal", about, onto, "ok unsupported", "x", "sha256", {20: 2})
    yield needing("xxh3", planned, IfLacking.SAME)


def cases() -> Plans:
    for sweep in leaves, wrong_items, wrong_digests, readers, writers:
        yield from sweep()
