"""Writers on stores that have every field set. The audit compares the chain before and after."""

from collections.abc import Callable
from functools import partial
from itertools import product
from random import Random

from audit.writers import audit_publish, store_as_given
from runner.cases import Case, Scenario
from runner.files import Tree
from runner.trial import Trial, demand

from ..casework import NEW, OLD, small_store, under
from ..coder import Coder
from ..edits import Edits, flip, pick
from ..flat import Style
from ..keys import Signer, named_key
from ..model import MIB, Tensors, safetensors, sha256, u64, with_header
from ..planning import Plans, plan
from ..samples import model, small
from ..store import Store
from ..writer_casework import diff_case, publish_case, publish_request
from .bases import HEADERS
from .orders import named_files, twins
from .scale import marked

KEYS = [named_key(name) for name in ("first", "second", "third")]
OK = [{"outcome": "ok"}]
SAMPLES = 8


def full_store(
    start: int,
    pages: int,
    key: Signer | None,
    style: Style | None = None,
    commits: int = 32,
    edits: Edits | None = None,
) -> Store:
    """Every number lies above `start`, and no two of them are equal. The policy would drop nothing.

    The steps are 10, 20, 30, 20, 30, 40 and 50 above it, of which the second and third are abandoned.
    """
    coder = Coder(style=style or Style(), stored_pages=True)
    store = Store(
        edits, coder, key=KEYS[0] if key else None, serials=[start + n for n in (3, 4, 6, 7, 8, 11, 12)]
    )
    history = [(10, [0]), (20, [1]), (30, [2]), (20, [1]), (30, [4, 0]), (40, [5, 1]), (50, [6, 4])]
    for version, (step, bases) in enumerate(history, 1):
        store.add(start + step, small(version) | {"state.bin": b"state", "z": b"last"}, bases)
    store.records[3]["dropped_files"] = [[0, 1], [2, 2]]
    store.records[3]["abandoned"] = 2  # any value but 0 is true
    for generation, successor in zip((5, start + 60), KEYS[1:] if key else [], strict=False):
        store.chain["generation"] = generation - 1
        store.rotate(successor)
    rules = [
        {"glob": glob, "keep_steps": start + n} for n, glob in enumerate(["z", "*.bin", "\u00e9/?"], 900)
    ]
    policy = {"keep_steps": start + 700, "keep_anchors": start + 800, "keep_every": start + 9, "files": rules}
    store.chain |= {
        "epoch": start + 17,
        "generation": start + 99,
        "commits": [[sha256(u64(n))[:16], sha256(u64(-n))] for n in range(1, commits)],
        "sweep_floor": start + 61,
        "last_anchor_serial": start + 8,
        "pruned": [start + 1, start + 25] if start else [0, 0],
        "retention": policy,
    }
    store.chain_hash = sha256(b"an earlier chain")
    for count in [2, 3, 1][: 3 * bool(pages)]:
        store.fold("steps", count)
    if pages > 1:
        store.fold("pages", 3)
    store.objects[f"deltas/{start + 100}-orphan"] = b"of an attempt that is still running"
    return store


def onto_full_store(
    start: int, pages: int, signed: bool, steps: list[int], style: Style | None = None, commits: int = 32
) -> Case:
    key = KEYS[-1] if signed else None
    store = full_store(start, pages, key, style, commits)
    checkpoints = {start + step: small(step) | {"state.bin": b"other"} for step in steps}
    return publish_case("WRI-11 WRI-1 WRI-14", "ok", checkpoints, store, key, rewind=steps[0] <= 50)


ACTIONS = {
    "next-step": [60],
    "three-steps": [51, 52, 300],
    "rewind-head": [50],
    "rewind-between": [35],
    "rewind-to-twice-used-number": [20],
    "rewind-to-nothing": [5],
    "rewind-and-go-on": [30, 31],
}


def full_stores() -> Plans:
    for (name, steps), pages, (start, signed) in product(
        ACTIONS.items(), range(3), [(0, False), (2**53, True)]
    ):
        about = f"Every field of the chain is set, above {start}, with {pages} levels of pages ({name})."
        label = f"{name}-{pages}-{'signed' if signed else 'unsigned'}"
        yield plan(f"writer/keep-{label}", about, onto_full_store, start, pages, signed, steps)
    for start in 2**8 - 13, 2**8 - 101, 2**16 - 13, 2**32 - 13, 2**32 - 101, 2**62:
        about = f"Every field of the chain is set, with numbers near {start}."
        yield plan(f"writer/keep-numbers-near-{start}", about, onto_full_store, start, 1, False, [60, 70])
    for commits in 1, 31, 33, 100:
        yield plan(
            f"writer/keep-{commits}-commits",
            f"The chain has {commits} commits.",
            onto_full_store,
            0,
            0,
            False,
            [60],
            commits=commits,
        )
    style = Style(defaults=True, share=True, vtables_last=True, unknown_fields=True)
    about = "The chain has defaults written out, shared parts and unknown fields."
    yield plan("writer/keep-from-odd-buffers", about, onto_full_store, 0, 1, True, [35], style)


def with_lone_field(name: str, value: object) -> Case:
    return publish_case("WRI-11", "ok", {30: small(3)}, small_store(2, {f"chain.{name}": value}))


LONE_FIELDS: dict[str, tuple[str, object]] = {
    "keep-steps": ("retention", {"keep_steps": 1000}),
    "keep-anchors": ("retention", {"keep_anchors": 1000, "keep_steps": 2**64 - 1}),
    "keep-every": ("retention", {"keep_every": 1}),
    "file-rule": ("retention", {"files": [{"glob": "*.pt"}]}),
    "pruned-to-the-end": ("pruned", [2**63, 2**64 - 1]),
    "pruned-from-0": ("pruned", [0, 5]),
}


def onto_dropped_files(dropped: list[int]) -> Case:
    store = Store()
    for step in 1, 2:
        store.add(step, small(step), dropped=dropped)
    store.add(3, small(3), [0])
    return publish_case("WRI-10", "ok", {3: small(2)}, store, rewind=True)


def onto_long_ranges() -> Case:
    store = Store()
    store.add(1, {f"{i:03}": b"" for i in range(600)})
    store.records[1]["dropped_files"] = [[1, 257], [300, 290]]
    store.add(2, OLD, [0])
    return publish_case("WRI-11", "ok", {3: NEW}, store)


def onto_most_keys() -> Case:
    store = small_store(1, key=KEYS[0])
    for number in range(1, 256):
        store.chain["generation"] = number
        store.rotate(named_key(str(number)))
    return publish_case("WRI-11 LIM-1", "ok", {20: small(2)}, store, store.key)


def onto_last_but_one(field: str) -> Case:
    """The commit adds one to the generation."""
    store = small_store(2, serials=[1, 2**63 - 2] if field == "serial" else [])
    store.chain["generation"] = 2**63 - 3 if field == "generation" else 1
    return publish_case("WRI-11 LIM-1", "ok", {30: small(3)}, store)


def onto_many_records(pages: bool) -> Case:
    """The chain is past the size at which a writer should move records into pages."""
    store = Store()
    for serial in range(1, 401):
        store.add(serial * 10 - 95 * (serial % 50 == 0), {"counter": serial.to_bytes(2)}, [0])
    while pages and len(store.chain["steps"]) > 300:
        store.fold("steps", 1)
    return publish_case("WRI-11 CHN-13", "ok", {5000: OLD, 5001: NEW}, store, audit_only=True)


def long_run() -> Case:
    steps: dict[int, Tree] = {step: {"counter": step.to_bytes(2)} for step in range(1, 106)}
    return publish_case("WRI-11 WRI-10", "ok", steps, audit_only=True)


def repeat(step: int, version: int, outcome: str, pages: bool) -> Case:
    """The live steps are 10, 20 and 40. An abandoned 20 has version 2, and an abandoned 30 has version 3."""
    store = Store()
    for number, (each, base) in enumerate([(10, 0), (20, 1), (30, 2), (20, 1), (40, 4)], 1):
        store.add(each, {"a": b"%d" % number, "b": b""}, [base])
    if pages:
        store.fold("steps", 4)
    return publish_case("WRI-7 WRI-14", outcome, {step: {"a": b"%d" % version, "b": b""}}, store)


def repeats() -> Plans:
    table = [
        ("of-old-step", "An old live step comes again.", 10, 1, "ok"),
        ("of-live-twin", "A live step comes again, whose number an abandoned one has too.", 20, 4, "ok"),
        (
            "of-abandoned-twin",
            "The content of an abandoned step comes again, at a live one's number.",
            20,
            2,
            "conflict",
        ),
        ("of-abandoned-step", "An abandoned step comes again, below the head.", 30, 3, "conflict"),
        ("of-head-below", "The head's content comes at an older number.", 10, 5, "conflict"),
        ("of-head-above", "The head's content comes at a new number, and is a new step.", 41, 5, "ok"),
    ]
    for (name, about, step, version, outcome), pages in product(table, (False, True)):
        yield plan(f"writer/repeat-{name}" + "-in-page" * pages, about, repeat, step, version, outcome, pages)
    about = "The weights are those of the head, and another file is not."
    other = {20: NEW | {"config.json": b"{}"}}
    yield plan(
        "writer/repeat-of-weights-alone",
        about,
        lambda: publish_case("WRI-7", "conflict", other, small_store(2)),
    )


def onto_bad_store(ids: str, outcomes: str, edits: Edits) -> Case:
    return publish_case(
        ids, outcomes, {30: small(3)}, small_store(2, edits, key=KEYS[0]), KEYS[0], audit_only=True
    )


BAD_STORES: list[tuple[str, str, str, str, Edits]] = [
    (
        "damaged-chain",
        "The chain is damaged, which does not make the store a new one.",
        "CHN-1",
        "corrupt",
        {"chain_stored": flip(-1)},
    ),
    (
        "empty-chain",
        "The chain is empty, which does not make the store a new one.",
        "CHN-1",
        "corrupt",
        {"chain_stored": b""},
    ),
    (
        "forged-chain",
        "The chain names the writer's key, and a stranger signed it.",
        "SIG-5",
        "untrusted",
        {"envelope.signer": KEYS[1]},
    ),
    (
        "newer-chain",
        "The chain has a later version.",
        "VER-1",
        "unsupported",
        {"envelope.header": flip(10, 3)},
    ),
    (
        "read-feature",
        "The chain names an unknown read feature.",
        "VER-2",
        "unsupported",
        {"chain.read_features": ["x-a"]},
    ),
    (
        "high-floor",
        "The sweep floor is ahead of the chain.",
        "CHN-15 WRI-4",
        "malformed conflict",
        {"chain.sweep_floor": 2},
    ),
    (
        "last-generation",
        "The chain has the highest generation there is, so it can have no successor.",
        "LIM-2",
        "limit",
        {"chain.generation": 2**63 - 1},
    ),
    (
        "damaged-parent",
        "The parent cannot be read, so only an anchor can be right.",
        "WRI-8",
        "ok corrupt",
        {"delta2_pack_stored": flip(-1)},
    ),
    (
        "wrong-parent",
        "The parent's delta gives other bytes than its manifest, so only an anchor can be right.",
        "WRI-8",
        "ok mismatch wrong_base",
        {"delta2_plan.blocks": pick(0)},
    ),
]


def check_random(what: str, samples: list[bytes]) -> None:
    demand(len(set(samples)) == len(samples), f"{what} was the same in two of {len(samples)} tries")
    constant = [i for i in range(16) if len({sample[i] for sample in samples}) == 1]
    demand(not constant, f"the bytes {constant} of {what} were the same in all {len(samples)} tries")


def fresh_values(onto_store: bool, trial: Trial) -> None:
    """Sends one request several times, half of them to a new process."""
    trial.put(under("step-30", small(3)))
    found = []
    for number in range(SAMPLES):
        request = publish_request([30], None, False) | {"store": f"store-{number}"}
        trial.put(under(request["store"], small_store(2).commit()) if onto_store else {})
        if number < SAMPLES // 2:
            trial.adapter.restart()
        trial.ask(request, OK)
        with store_as_given(trial, request["store"]) as old:
            found.append(audit_publish(old, trial.directory, request))
    check_random("WRI-13: the attempt's id", [values.attempts[0] for values in found])
    if not onto_store:
        check_random("CHN-16: the run id", [values.run for values in found])
    keys = [key for values in found for key in values.keys]
    reused = sorted(key for key in set(keys) if keys.count(key) > 1)
    demand(not reused, f"WRI-1: two attempts from one chain used the keys {reused}")


def noise(size: int, version: int) -> Tree:
    return model({"w": ("U8", [size], Random(version).randbytes(size))})


def one_byte_experts(values: dict[int, int]) -> Tree:
    """`values` has the byte of each layer."""
    tensors: Tensors = {
        f"model.layers.{layer:05}.mlp.experts.down_proj.weight": ("U8", [1, 1], bytes([value]))
        for layer, value in values.items()
    }
    return model(tensors)


def many_tensors(count: int, version: int) -> Tree:
    return one_byte_experts({i: (i + version) % 256 for i in range(count)})


def headers(version: int) -> Tree:
    """Those forms that any safetensors library reads. The others need not be valid for a writer."""
    plain = "members-in-order", "a-name-of", "metadata-empty", "metadata-last", "bytes-of-padding"
    texts = [text for name, text in HEADERS.items() if any(word in name for word in plain)]
    return {
        f"{i}.safetensors": with_header(text.encode(), b"123%d" % version) for i, text in enumerate(texts)
    }


def resized(version: int) -> Tree:
    """Items grow, shrink and change their dtype, so that not all blocks of one name are equally long."""
    sizes = [[MIB + 8, 8, 2 * MIB, 16, 0, 8], [2 * MIB + 8, MIB + 8, MIB + 16, 8, 8, 0]][version]
    tensors: Tensors = {f"t{i}": ("U8", [size], marked(size, version)) for i, size in enumerate(sizes)}
    tensors["cast"] = [("F32", [2, 2], bytes(range(16))), ("BF16", [8], bytes(range(16)))][version]
    return model(tensors) | {"swaps": [b"a file", None][version], "grows": marked(MIB + 1 + version, 0)}


def shared_names(version: int) -> Tree:
    return twins([("U8", [1 + i % 2], bytes([i * 7 % 11 + version]) * (1 + i % 2)) for i in range(12)])


def shards(version: int) -> Tree:
    return {
        f"{i}.safetensors": safetensors({f"w{i}": ("U16", [], (i + version).to_bytes(2))}) for i in range(300)
    }


def long_items(version: int) -> Tree:
    return {f"{count}": marked(count * MIB - 5, version) for count in (3, 5, 6, 7, 11)}


def late_blocks(version: int) -> Tree:
    """Payloads of many sizes come first, and then blocks with numbers above 255 that fill several runs."""
    rng = Random(version)
    tensors: Tensors = {
        f"{size:03}": ("U8", [500], rng.randbytes(size).ljust(500, b"\0")) for size in range(300)
    }
    return model(tensors) | {"noise": rng.randbytes(3 * MIB), "same": b"kept"}


# Each makes the checkpoints 0 and 1.
CONTENTS: dict[str, tuple[str, Callable[[int], Tree]]] = {
    "names": ("Names and paths differ in every usual order.", named_files),
    "twins": ("Twelve files have tensors of one name.", shared_names),
    "headers": ("Headers come in many valid forms.", headers),
    "resized": ("Items change their sizes and kinds.", resized),
    "shards": ("There are 300 safetensors files.", shards),
    "tensors": ("3,000 tensors change, so an index has more than 2^16 bytes.", partial(many_tensors, 3000)),
    "blocks": ("Items have 3 to 11 blocks.", long_items),
    "late": ("Large blocks follow 300 small ones.", late_blocks),
    "noise": ("10 MiB of noise need several runs, and several frames.", partial(noise, 10 * MIB)),
}


def written(as_store: bool, make: Callable[[int], Tree]) -> Case:
    if as_store:
        return publish_case("WRI-10 MOD-11 EDG-6 CHN-17", "ok", {1: make(0), 2: make(1)}, audit_only=True)
    return diff_case("DLF-12 MOD-11 EDG-6", make(0), make(1))


def cases() -> Plans:
    yield from full_stores()
    yield from repeats()
    for name, about, ids, outcomes, edits in BAD_STORES:
        yield plan(f"writer/refuse-{name}", about, onto_bad_store, f"{ids} WRI-3", outcomes, edits)
    for label, (name, value) in LONE_FIELDS.items():
        yield plan(
            f"writer/keep-lone-{label}", f"The chain's {name} is {value}.", with_lone_field, name, value
        )
    for dropped in [0], [1]:
        about = "The parent has lost a file, which the new step has with the same bytes."
        yield plan(f"writer/keep-parent-without-file-{dropped[0]}", about, onto_dropped_files, dropped)
    yield plan("writer/keep-long-dropped-ranges", "An old step has lost hundreds of files.", onto_long_ranges)
    yield plan("writer/keep-256-keys", "The chain has as many keys as it may.", onto_most_keys)
    for field in "serial", "generation":
        about = f"The next {field} is 2^63 - 1, the highest there is."
        yield plan(f"writer/keep-up-to-last-{field}", about, onto_last_but_one, field)
    for bits in 8, 16, 32:
        about, edits = f"The sweep floor is 2^{bits}, ahead of the chain.", {"chain.sweep_floor": 2**bits}
        yield plan(
            f"writer/refuse-floor-of-2-to-{bits}",
            about,
            onto_bad_store,
            "CHN-15",
            "malformed conflict",
            edits,
        )
    for pages in False, True:
        about = f"The store has 400 records, some of them abandoned, and {100 * pages} pages."
        yield plan("writer/keep-400-records" + "-and-pages" * pages, about, onto_many_records, pages)
    yield plan("writer/keep-through-105-steps", "A run passes the points at which anchors are due.", long_run)
    for name, ids, onto_store in (
        ("new-store", "CHN-16 WRI-12 WRI-13 WRI-1", False),
        ("next-step", "WRI-13 WRI-1", True),
    ):
        about = f"One request is sent {SAMPLES} times. Ids and keys have to differ each time."
        yield plan(f"writer/fresh-{name}", about, Scenario, ids.split(), partial(fresh_values, onto_store))
    for (name, (about, make)), as_store in product(CONTENTS.items(), (False, True)):
        yield plan(f"writer/content-{name}-{'store' if as_store else 'file'}", about, written, as_store, make)
