"""Every sort, tie and choice among equals, with inputs on which another choice gives another answer."""

from itertools import pairwise, permutations, product
from random import Random

from runner.cases import Case, Json
from runner.files import Tree

from ..casework import follow_case, history, patch_case, restore_case, small_store, state_of
from ..coder import DENSE_XOR, RESIDUAL, Coder, erratic_coder
from ..edits import Edits, flip, pick
from ..keys import named_key
from ..loco_arithmetic import noise
from ..loco_casework import step_case, update_of
from ..model import OPAQUE, Tensors, safetensors
from ..planning import Plans, in_delta_file, in_store, plan
from ..samples import model, small
from ..store import Store
from ..suites.signatures import FIRST, STRANGER, continued

# In bytewise order. Between them, neighbours defeat the orders by length, case, number, locale, component,
# signed byte, UTF-16 and normal form, and a comparison that stops at a NUL or after 255 bytes.
NAMES = ["", "10", "9", "B", "_", "a", "a\0a", "a\0b", "a b", "a-b", "a.10", "a.9", "a/b", "a0", "aa", "b"]
NAMES += ["e\u0301", "f", "x" * 300 + "a", "x" * 300 + "b", "z", "\x7f", "\u00e9", "\uff21", "\U0001f600"]
# These also stay apart on file systems that fold case or normal forms.
PATHS = [
    "10",
    "9",
    "C",
    "_",
    "a b",
    "a-b",
    "a.10",
    "a.9",
    "a/b",
    "a/b-c",
    "a/c/d",
    "a0",
    "aa",
    "b",
    "z",
    "\u00fe",
]
PATHS += ["\uff21", "\U0001f600"]


def named_tensors(version: int) -> Tensors:
    """Stored in another order than that of their names."""
    return {
        name: ("U8", [2], bytes([NAMES.index(name), version])) for name in Random(1).sample(NAMES, len(NAMES))
    }


def named_files(version: int) -> Tree:
    return {path: bytes([i, version]) for i, path in enumerate(PATHS)} | model(named_tensors(version))


def in_pair(
    profile: str, ids: str, outcomes: str, old: Tree, new: Tree, layout: Edits, entries: int = 100
) -> Case:
    """`layout` are edits within the target's layout."""
    coder = Coder(page_entries=entries)
    if profile == "delta-file":
        return patch_case(
            ids, outcomes, {f"layout.{path}": edit for path, edit in layout.items()}, old, new, coder
        )
    store = Store({f"layout2.{path}": edit for path, edit in layout.items()}, coder)
    store.add(1, old)
    store.add(2, new)
    return restore_case(ids, outcomes, store)


def sorted_lists(profile: str) -> Plans:
    about = "Names and paths ascend bytewise, and in no other usual order."
    yield plan(
        f"{profile}/order-of-names",
        about,
        in_pair,
        profile,
        "MOD-2 MOD-7",
        "ok",
        named_files(1),
        named_files(2),
        {},
    )
    for entries in 1, 100:
        where = "across two pages" if entries == 1 else "within a page"
        for i, pair in enumerate(pairwise(NAMES)):
            new = model({name: ("U8", [], b"x") for name in pair})
            about = f"The names {pair[1][-9:]!r} and {pair[0][-9:]!r} descend bytewise, {where}."
            name = f"{profile}/order-names-descend-{i}-{entries}"
            yield plan(
                name, about, in_pair, profile, "MOD-7", "malformed", {}, new, {"tensors": pick(1, 0)}, entries
            )
        for i, pair in enumerate(pairwise(PATHS)):
            about = f"The paths {pair[1]!r} and {pair[0]!r} descend bytewise, {where}."
            files: Tree = dict.fromkeys(pair, b"x")
            name = f"{profile}/order-paths-descend-{i}-{entries}"
            yield plan(
                name, about, in_pair, profile, "MOD-2", "malformed", {}, files, {"files": pick(1, 0)}, entries
            )
    for i, paths in enumerate(
        [("a", "a b", "a-b/c", "a.b", "a/b"), ("a/b", "a/b-c", "a/b/c/d"), ("0", "a/b/c", "a/b/c/d", "z")]
    ):
        entries_of = [{"path": path, "kind": OPAQUE, "own_size": 1, "data": b"x"} for path in paths]
        about = f"Of {paths}, one is both a file and a folder."
        yield plan(
            f"{profile}/order-file-as-folder-{i}",
            about,
            in_pair,
            profile,
            "MOD-3",
            "malformed",
            {},
            {},
            {"files": entries_of},
        )
    prefixes: Tree = dict.fromkeys(["a", "a.b/c", "ab", "ab0/c", "b/a", "b/ab/a"], b"x")
    about = "Paths start with other paths, but never before a slash."
    yield plan(f"{profile}/order-prefixes", about, in_pair, profile, "MOD-3", "ok", {}, prefixes, {})


def twins(contents: list[tuple[str, list[int], bytes]]) -> Tree:
    return {f"{i}.safetensors": safetensors({"w": twin, f"x{-i}": twin}) for i, twin in enumerate(contents)}


def ties(profile: str) -> Plans:
    kinds: dict[str, list[tuple[str, list[int], bytes]]] = {
        "bytes": [("U8", [2], bytes([n, 9])) for n in range(3)],
        "dtypes": [(dtype, [2], b"xy") for dtype in ("BOOL", "I8", "U8")],
        "shapes": [("U8", shape, b"xy") for shape in ([1, 2], [2], [2, 1])],
    }
    for kind, contents in kinds.items():
        for i, order in enumerate(permutations(contents)):
            about = f"Three tensors share a name and differ in {kind}, so their record hashes order them."
            new = twins(list(order))
            yield plan(
                f"{profile}/order-twins-by-{kind}-{i}",
                about,
                in_pair,
                profile,
                "DIG-1",
                "ok",
                twins(contents),
                new,
                {},
            )
    contents = [("U8", [1], bytes([n % 20])) for n in range(40)]
    about = "Forty tensors share a name, and are equal in pairs. The weights digest has each."
    yield plan(
        f"{profile}/order-equal-twins", about, in_pair, profile, "DIG-1", "ok", {}, twins(contents), {}
    )
    for names in permutations("abcd"):
        sizes = dict(zip(names, (0, 256, 0, 65536), strict=True)) | {"e": 0}
        new = model({name: ("U8", [size], name.encode() * size) for name, size in sizes.items()})
        about = "Empty tensors share their offsets with others, and so come first whatever their names."
        yield plan(
            f"{profile}/order-empty-tensors-{''.join(names)}",
            about,
            in_pair,
            profile,
            "MOD-10",
            "ok",
            new,
            new,
            {},
        )
    new = model({"a": ("U8", [4], b"1234"), "b": ("U8", [0], b"")})
    for offset in 1, 3, 5:
        about = f"An empty tensor lies at offset {offset}, where no other starts or ends."
        name = f"{profile}/order-empty-tensor-at-{offset}"
        yield plan(
            name, about, in_pair, profile, "MOD-10", "malformed", {}, new, {"tensors.1.offset": offset}
        )


def twin_records(abandoned: tuple[bool, bool]) -> Store:
    """Two records have one manifest, and each lacks another file."""
    store = Store()
    store.add(10, small(1))
    store.add(20, small(2), [0])
    store.records[3], store.layouts[3] = store.records[2] | {"serial": 3}, store.layouts[2]
    store.head = 3
    store.chain["steps"].append(store.records[3])
    store.add(30, small(3), [1])
    for record, is_abandoned in zip((2, 3), abandoned, strict=True):
        store.records[record] |= {"abandoned": is_abandoned, "dropped_files": [[record - 2, 1]]}
    return store


def twice_in_chain(abandoned: tuple[bool, bool], pages: int, by_number: bool) -> Case:
    store = twin_records(abandoned)
    for count in [[], [3], [2, 1], [2]][pages]:
        store.fold("steps", count)
    wanted = 2 + abandoned.index(False) if by_number else 3
    return restore_case(
        "RED-2", "ok", store, wanted, 20 if by_number else store.records[2]["manifest"]["sha256"]
    )


def absent_step(step: int, outcome: str, pruned: list[int], by_hash: bool = False) -> Case:
    store = small_store(3, {"chain.pruned": pruned})
    store.records[2]["abandoned"] = True
    return restore_case("RED-3", outcome, store, select=bytes(32) if by_hash else step)


def selections() -> Plans:
    for abandoned, pages in product([(True, False), (False, True), (True, True)], range(4)):
        name = f"{''.join('al'[not gone] for gone in abandoned)}-{pages}"
        about = "Two records have one manifest. Its hash selects the last, live or not."
        yield plan(f"chain/order-last-with-hash-{name}", about, twice_in_chain, abandoned, pages, False)
        if not all(abandoned):
            about = "Two records have one number. It selects the live one, first or last."
            yield plan(f"chain/order-live-with-number-{name}", about, twice_in_chain, abandoned, pages, True)
    yield plan(
        "chain/order-abandoned-in-pruned",
        "The pruned range has an abandoned step's number.",
        absent_step,
        20,
        "pruned",
        [15, 25],
    )
    yield plan(
        "chain/order-step-0-pruned",
        "The pruned range is present, and is 0 to 0.",
        absent_step,
        0,
        "pruned",
        [0, 0],
    )
    yield plan(
        "chain/order-hash-never-pruned",
        "The pruned range says nothing of hashes.",
        absent_step,
        0,
        "not_found",
        [0, 99],
        True,
    )


def shuffled_parts(seed: int) -> Case:
    """Packs, edges and the spans' sources come in any order, and one base block serves several."""
    rng = Random(seed)
    coder = Coder(rng, (DENSE_XOR, RESIDUAL), wayward=0.7, packs=4, run_blocks=2)

    def shuffle(entries: list[Json]) -> list[Json]:
        return rng.sample(entries, len(entries))

    store = Store(
        {f"{edge}.packs": shuffle for edge in ("anchor1", "delta2", "delta3")} | {"record4.edges": shuffle},
        coder,
    )
    for step in 1, 2, 3, 4:
        store.add(step, model(named_tensors(step)), [1, 2, 3] if step == 4 else [])
    return restore_case("EDG-19 EDG-17", "ok", store)


def interleaved_twice(first: tuple[int, ...], second: tuple[int, ...]) -> Case:
    edits = {"anchor1_packs": lambda packs: [pick(*first)(packs[0]), [packs[0][4]], pick(*second)(packs[0])]}
    return restore_case("EDG-17", "malformed", small_store(1, edits))


def precedence(second_run: bool, older: bool, outcome: str) -> Case:
    """The second chain is signed by a stranger, and is also foreign, older or forked."""
    start = history(1, 2, key=FIRST)[1][1]
    edits: Edits = {"envelope.run": flip(0)} if second_run else {}
    edits |= {"chain.commits": pick(0), "chain.generation": 1 if older else 3, "chain.commits.0.1": flip(0)}
    return follow_case("RED-7 RED-8 RED-9", outcome, [start, continued(STRANGER, edits)])


def first_key_is_pinned() -> Case:
    store, states = history(1)
    for version, key in (2, FIRST), (3, STRANGER):
        store.key, store.grants = key, Store(key=key).grants
        store.add(10 * version, small(version))
        states.append(state_of(store))
    return follow_case("RED-9", "untrusted", states)


def memory_moves_on(epoch: int) -> Case:
    """The third chain continues the first, and not the second."""
    first, second = history(1, 2)[1]
    store = history(1)[0]
    store.add(20, small(7))
    return follow_case("RED-10", "rollback", [first, state_of(store, {"chain.epoch": epoch}), second])


def unparsable_and_forged(outcome: str, edits: Edits) -> Case:
    return restore_case("SIG-5 CHN-1", outcome, small_store(1, edits, key=named_key("first")))


def first_checks() -> Plans:
    for name, other_run, older, outcome in (
        ("run", True, False, "rollback"),
        ("generation", False, True, "rollback"),
        ("key", False, False, "untrusted"),
    ):
        about = f"A follower's checks have an order, and that of the {name} is the first to fail."
        yield plan(f"signatures/order-{name}-first", about, precedence, other_run, older, outcome)
    yield plan(
        "signatures/order-first-key-pinned",
        "After an unsigned chain, the first key is remembered.",
        first_key_is_pinned,
    )
    about = "The signature is checked before the body, which is no FlatBuffer."
    yield plan(
        "signatures/order-signature-first",
        about,
        unparsable_and_forged,
        "untrusted",
        {"body": b"\xff" * 64, "signature": flip(40)},
    )
    about = "The closing hash is checked before all else, and the signature is wrong too."
    yield plan(
        "signatures/order-hash-first", about, unparsable_and_forged, "corrupt", {"chain_stored": flip(-40)}
    )
    for epoch in 0, 1:
        about = "A follower remembers the newest chain that it accepted, and no earlier one."
        yield plan(f"chain/order-newest-memory-{epoch}", about, memory_moves_on, epoch)
    for stage in "page1", "manifest3", "digests3", "anchor1", "delta3_index", "delta3_pack":
        about = "An object's hash is checked before its header, whose version is damaged."
        yield plan(
            f"chain/order-hash-first-{stage}",
            about,
            in_store,
            "OBJ-6 EDG-18",
            "corrupt",
            {f"{stage}_stored": flip(10, 2)},
        )
    edits = {"end.kept_checksum": 1, "end.weights_digest": flip(0)}
    about = "The kept checksum is checked before the digests, which are wrong too."
    yield plan("delta-file/order-kept-checksum-first", about, in_delta_file, "DLF-11", "wrong_base", edits)
    for i in range(5):
        order = [*range(i + 1), i + 2, i + 1, *range(i + 3, 7)]
        about = f"The frames of the types {i + 2} and {i + 3} have changed places."
        outcome = "malformed corrupt" if i == 4 else "malformed"
        yield plan(
            f"delta-file/order-frames-swapped-{i}",
            about,
            in_delta_file,
            "DLF-4",
            outcome,
            {"frames": pick(*order)},
        )


def loco_names() -> Case:
    shapes = {name: [3] for name in Random(2).sample(NAMES, len(NAMES))}
    theta = noise("names", 3 * len(NAMES), 0.05)
    return step_case("LOCO-13", "ok", sent={0: update_of(theta, "")}, state=(theta, theta), shapes=shapes)


def cases() -> Plans:
    for profile in "delta-file", "chain":
        yield from sorted_lists(profile)
        yield from ties(profile)
    about = "The reader has to put the base's tensors in bytewise order, and those of one name by file."
    old, new = (named_files(n) | twins([("U8", [1], bytes([n * i])) for i in range(12)]) for n in (1, 2))
    yield plan(
        "delta-file/order-of-base",
        about,
        patch_case,
        "MOD-7 DLF-10",
        "ok",
        {"begin.same_tensors": True},
        old,
        new,
    )
    notes = {"manifest3.metadata": [{"key": name, "value": ""} for name in NAMES]}
    yield plan("chain/order-of-metadata", "Metadata keys ascend bytewise.", in_store, "MAN-5", "ok", notes)
    yield from selections()
    yield from first_checks()
    for seed in range(6):
        about = "Packs and edges are listed in any order, and spans take blocks from anywhere."
        yield plan(f"chain/order-shuffled-parts-{seed}", about, shuffled_parts, seed)
        coder = erratic_coder(Random(seed))
        coder.wayward = 0.9
        about = "Spans take blocks from anywhere in the base, some of them twice."
        yield plan(
            f"delta-file/order-shuffled-spans-{seed}",
            about,
            patch_case,
            "EDG-19",
            "ok",
            None,
            named_files(1),
            named_files(2),
            coder,
        )
    for i, (first, second) in enumerate([((0, 2), (1, 2, 3)), ((0, 1, 3), (1, 2)), ((1, 3), (0, 1, 2))]):
        about = "Two packs that are not neighbours in the list code one block."
        yield plan(f"chain/order-block-in-two-packs-{i}", about, interleaved_twice, first, second)
    yield plan("loco/order-of-names", "Blocks follow the names in bytewise order.", loco_names)
