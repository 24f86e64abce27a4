"""Checking a store, copying it, repairing it and recovering its chain."""

from collections.abc import Callable

from audit.stored_run import StoredRun
from audit.succession import check_fields, check_new_edges, generation_in
from runner.cases import Json
from runner.files import Tree, read_tree
from runner.trial import Trial, demand

from ..casework import history, under
from ..coder import DENSE_XOR, Coder
from ..edits import Edits, flip
from ..keys import Signer, named_key
from ..planning import Plans
from ..samples import small
from ..store import Store
from ..writer_casework import seed_of
from .bucket import LOCATION, Bucket
from .dressing import new_store
from .scenarios import check_unchanged, kept_aside, scenario, succeeds, without_second
from .web_server import Reply, Request, honest_reply, serving

FIRST, SECOND = named_key("first"), named_key("second")
VERIFY: Json = {"operation": "verify", "store": "store", "trust": None}
COPY: Json = {"operation": "copy", "source": "source", "store": "store", "trust": None, "delete": False}
REPAIR: Json = {"operation": "repair", "store": "store", "mirror": "mirror", "key": None}


def with_spare_path(edits: Edits | None = None) -> Tree:
    """No reader needs the dear delta from step 10 to step 30."""
    store = new_store(
        {"record3.edges.1.total_size": 10**6} | (edits or {}),
        Coder(encodings=(DENSE_XOR,), stored_pages=True),
    )
    for number, bases in enumerate([[0], [1], [2, 1]], 1):
        store.add(10 * number, small(number) | {"step": b"%d" % number}, bases)
    store.fold("steps", 1)
    return store.commit()


def states(*versions: int) -> list[Tree]:
    return [objects for objects, _ in history(*versions)[1]]


def pruned_later(key: Signer | None = None) -> tuple[Tree, Tree]:
    """A store of two steps, and the same after a third has replaced them."""
    store = history(1, 2, key=key)[0]
    before = store.commit()
    store.add(30, small(3), [0])
    store.chain |= {"steps": store.chain["steps"][2:], "pruned": [10, 20]}
    return before, {
        name: data for name, data in store.commit().items() if name == "chain" or name not in before
    }


DAMAGE: list[tuple[str, str, Edits]] = [
    ("damaged-page", "corrupt", {"page1_stored": flip(-1)}),
    ("absent-manifest", "missing", {"manifest2_stored": None}),
    ("damaged-index", "corrupt", {"delta1to3_index_stored": flip(40)}),
    ("damaged-pack", "corrupt", {"delta1to3_pack_stored": flip(-1)}),
    ("absent-pack", "missing", {"delta1to3_pack_stored": None}),
]
WRONG_SPARE: Edits = {"delta1to3_plan.blocks": without_second}


def verifying(trial: Trial, words: str, edits: Edits) -> None:
    trial.put(under("store", with_spare_path(edits)))
    succeeds(trial, VERIFY, words)
    trial.check_inputs()


def while_pruned(trial: Trial, request: Json, field: str, words: str) -> None:
    """The store is pruned as soon as its chain has been fetched."""
    before, after = pruned_later()
    chains = [before["chain"]]

    def respond(request: Request) -> Reply:
        return honest_reply(
            request, chains.pop() if chains and request.path == "chain" else after.get(request.path)
        )

    with serving(respond) as url:
        if succeeds(trial, request | {field: url}, words) and field == "source":
            check_unchanged(trial, "store", after, "MIR-8")


def unreachable(trial: Trial) -> None:
    objects = with_spare_path()
    with serving(
        lambda request: honest_reply(request, objects["chain"]) if request.path == "chain" else Reply(503)
    ) as url:
        succeeds(trial, VERIFY | {"store": url}, "unavailable")


def verifications() -> Plans:
    yield scenario("mirrors/verify-intact", "MIR-1", "Nothing is wrong with the store.", verifying, "ok", {})
    for name, word, edits in [*DAMAGE, ("wrong-bytes", "mismatch", WRONG_SPARE)]:
        about = f"The store has a fault ({name}) that a restore of the head need not meet."
        yield scenario(f"mirrors/verify-{name}", "MIR-1", about, verifying, word, edits)
    yield scenario(
        "mirrors/verify-while-pruned",
        "MIR-2",
        "The store is pruned while it is checked.",
        while_pruned,
        VERIFY,
        "store",
        "ok",
    )
    yield scenario("mirrors/verify-unreachable", "MIR-2", "Only the chain can be fetched.", unreachable)


def copying(
    trial: Trial, /, words: str, source: Tree, destination: Tree, stays: Tree | None = None, **fields: object
) -> None:
    trial.put(under("source", source) | under("store", destination))
    if succeeds(trial, COPY | fields, words):
        named = kept_aside(trial, source).named_keys()
        check_unchanged(trial, "store", {key: source[key] for key in ["chain", *named]}, "MIR-3")
    else:
        found = read_tree(trial.directory / "store")
        demand(found.get("chain") == destination.get("chain"), "MIR-3: a refused copy has changed the chain")
        intact = with_spare_path()
        bad = [
            key
            for key in found.keys() & intact.keys() - destination.keys()
            if found[key] == source.get(key) != intact[key]
        ]
        demand(words != "corrupt" or not bad, f"MIR-4: the damaged objects {bad} were copied")
    check_unchanged(trial, "store", stays or {}, "MIR-9")
    trial.check_inputs(lambda name: name.startswith("store"))


def copying_to_bucket(trial: Trial, rival: Tree, words: str) -> None:
    first, second, _ = states(1, 2, 3)
    trial.put(under("source", second) | under("store", first))
    with Bucket(trial.directory / "store", rival).serving() as fields:
        succeeds(trial, COPY | {"store": LOCATION} | fields, words)
    check_unchanged(trial, "store", rival or second, "MIR-7")


def copies() -> Plans:
    first, second, third = states(1, 2, 3)
    whole, (before, after) = with_spare_path(), pruned_later()
    later: Tree = {"deltas/9-of-a-later-chain": b"?", "notes.txt": b"?"}
    leftover = {key: bytes(len(data or b"")) for key, data in second.items() if key not in first}
    dropped = {key: before[key] for key in before if key != "chain"}
    table: list[tuple[str, str, str, str, Tree, Tree, Tree]] = [
        ("new", "MIR-3", "The destination is empty.", "ok", whole, {}, {}),
        ("onward", "MIR-3 MIR-6", "The destination has an older chain.", "ok", third, first, {}),
        (
            "leftovers",
            "MIR-4",
            "The destination has zeros of the right sizes under the new keys.",
            "ok",
            second,
            first | leftover,
            {},
        ),
        ("older", "MIR-6", "The source is behind the destination.", "rollback", first, second, {}),
        ("fork", "MIR-6", "The two have forked.", "rollback", states(1, 7, 8)[2], second, {}),
        (
            "write-feature",
            "MIR-5",
            "The chain names an unknown write feature.",
            "unsupported",
            with_spare_path({"chain.write_features": ["x-new"]}),
            {},
            {},
        ),
        (
            "keeps-dropped",
            "MIR-9",
            "The source was pruned, and nobody asks for deletion.",
            "ok",
            after,
            before,
            dropped,
        ),
        *(
            (name, "MIR-4 MIR-8", f"The source has a fault ({name}).", word, with_spare_path(edits), {}, {})
            for name, word, edits in DAMAGE
        ),
    ]
    for name, ids, about, words, source, destination, stays in table:
        yield scenario(f"mirrors/copy-{name}", ids, about, copying, words, source, destination, stays)
    about = "Deletion is asked for, and some objects may belong to a later chain."
    yield scenario(
        "mirrors/copy-deletes", "MIR-9", about, copying, "ok", after, before | later, later, delete=True
    )
    about = "The source is unsigned, and the copier trusts a key."
    yield scenario(
        "mirrors/copy-untrusted", "MIR-4", about, copying, "untrusted", first, {}, trust=FIRST.public.hex()
    )
    yield scenario(
        "mirrors/copy-to-bucket",
        "MIR-3 MIR-7",
        "The chain is written last, and by compare-and-swap.",
        copying_to_bucket,
        {},
        "ok",
    )
    about = "Just before the chain is written, a rival copier stores a newer one."
    yield scenario("mirrors/copy-rival", "MIR-7", about, copying_to_bucket, third, "rollback")
    about = "The source is pruned while it is copied."
    yield scenario("mirrors/copy-while-pruned", "MIR-8", about, while_pruned, COPY, "source", "ok missing")


def repairing(trial: Trial, words: str, store: Tree, mirror: Tree | None, wanted: Tree, rule: str) -> None:
    trial.put(under("store", store) | under("mirror", mirror or {}))
    succeeds(trial, REPAIR | {"mirror": "mirror" if mirror else None}, words)
    check_unchanged(trial, "store", wanted, rule)
    demand(
        "chain" in wanted or not (trial.directory / "store/chain").exists(), f"{rule}: a chain was written"
    )


def replacing_an_edge(trial: Trial) -> None:
    """Whether or not the repairer mends the store, what it commits has to be right."""
    before = with_spare_path(WRONG_SPARE)
    trial.put(under("store", before))
    has_succeeded = succeeds(trial, REPAIR | {"mirror": None}, "ok mismatch")
    old, new = kept_aside(trial, before), StoredRun(trial.directory / "store")
    check_fields(old, new, ())
    check_new_edges(old, new)
    for edge in new.chain.head.edges if has_succeeded else ():
        new.check_edge(new.chain.head, edge)


def without_chain(objects: Tree) -> Tree:
    return {key: data for key, data in objects.items() if key != "chain"}


def repairs() -> Plans:
    whole, (_, second, third) = with_spare_path(), states(1, 2, 3)
    damaged = with_spare_path({"anchor1_pack_stored": flip(-1)})
    other_run = Store(run=bytes(16))
    other_run.add(10, small(1))
    table: list[tuple[str, str, str, str, Tree, Tree | None, Tree]] = [
        *(
            (
                name,
                "MIR-10",
                f"The store has a fault ({name}), and the mirror has none.",
                "ok",
                with_spare_path(edits) | {"chain": whole["chain"]},
                whole,
                whole,
            )
            for name, _, edits in DAMAGE
        ),
        (
            "mirror-damaged-too",
            "MIR-10",
            "The mirror's copy is damaged in another way.",
            "corrupt",
            damaged,
            with_spare_path({"anchor1_pack_stored": flip(20)}),
            damaged,
        ),
        (
            "damaged-chain",
            "MIR-11",
            "The chain is damaged, and the mirror has the same one.",
            "ok",
            with_spare_path({"chain_stored": flip(-1)}),
            whole,
            whole,
        ),
        (
            "intact-chain",
            "MIR-12",
            "The chain is intact, and the mirror's is newer.",
            "ok",
            second,
            third,
            second,
        ),
        (
            "older-mirror",
            "MIR-13",
            "The chain is lost, and the keys show that the run went past the mirror's.",
            "rollback",
            without_chain(third),
            second,
            without_chain(third),
        ),
        (
            "other-run",
            "MIR-13",
            "The chain is lost, and the mirror is of another run.",
            "rollback usage conflict",
            without_chain(second),
            other_run.commit(),
            without_chain(second),
        ),
        (
            "no-mirror",
            "MIR-15",
            "The chain is lost, and nobody asks to recover it.",
            "not_found missing usage",
            without_chain(second),
            None,
            without_chain(second),
        ),
    ]
    for name, rule, about, words, store, mirror, wanted in table:
        yield scenario(f"mirrors/repair-{name}", rule, about, repairing, words, store, mirror, wanted, rule)
    yield scenario(
        "mirrors/repair-wrong-edge",
        "MIR-14",
        "A spare delta gives other bytes, and there is no mirror.",
        replacing_an_edge,
    )


def recovering(trial: Trial, keeps_chain: bool, pick_key: Callable[[Store], str | None], words: str) -> None:
    """The store has lost its chain, or only a page of it."""
    store = history(1, 2, key=FIRST)[0]
    store.rotate(SECOND)
    store.add(30, small(3))
    store.fold("steps", 2)
    store.chain["epoch"] = 2**40
    objects = store.commit()
    old = kept_aside(trial, objects)
    left = {key: data for key, data in objects.items() if not key.startswith("pages/")} | {
        "deltas/77-orphan": b"?"
    }
    trial.put(under("store", left if keeps_chain else without_chain(left)))
    if not succeeds(trial, {"operation": "recover", "store": "store", "key": pick_key(store)}, words):
        return trial.check_inputs()
    new = StoredRun(trial.directory / "store")
    demand(new.chain.run == old.chain.run, "MIR-16: the run id is another")
    if keeps_chain:
        demand(new.body.epoch > old.body.epoch, "MIR-16: the epoch has not risen")
        demand(new.chain.grants == old.chain.grants, "MIR-16: the grants are others")
    highest = max(generation_in(key) for key in without_chain(left))
    demand(
        min(new.body.generation, new.body.sweep_floor) > highest,
        f"MIR-17: a key holds the generation {highest}",
    )
    for step, record in old.live.items():
        demand(
            step in new.live and new.checkpoint(new.live[step]).items == old.checkpoint(record).items,
            f"step {step} is lost",
        )


def reading_a_forged_kept_chain(trial: Trial, signer: Signer | None) -> None:
    """A reader that knows nothing of kept chains answers `pruned`."""
    forged, after = pruned_later(signer)[0], pruned_later(FIRST)[1]
    trial.put(under("store", forged | after | {"pages/00000000-00000001.kept": forged["chain"]}))
    request: Json = {"operation": "restore", "store": "store", "step": "10", "manifest": None, "out": "out"}
    succeeds(trial, request | {"trust": FIRST.public.hex()}, "untrusted pruned")


def cases() -> Plans:
    for name, signer in ("unsigned", None), ("foreign", SECOND):
        about = f"Only a kept chain has the step, and the trusted key has not signed it ({name})."
        yield scenario(f"mirrors/kept-chain-{name}", "MIR-18", about, reading_a_forged_kept_chain, signer)
    yield from verifications()
    yield from copies()
    yield from repairs()
    for name, keeps_chain in ("lost-chain", False), ("lost-page", True):
        about = f"A signed store is recovered from its listing ({name})."
        yield scenario(
            f"mirrors/recover-{name}",
            "MIR-16 MIR-17",
            about,
            recovering,
            keeps_chain,
            lambda s: seed_of(s.key),
            "ok",
        )
    about = "A page is lost, and the writer holds a retired key."
    yield scenario(
        "mirrors/recover-retired-key",
        "MIR-16",
        about,
        recovering,
        True,
        lambda _: seed_of(FIRST),
        "untrusted",
    )
