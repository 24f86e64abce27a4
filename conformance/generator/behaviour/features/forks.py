"""Making, detaching, copying and checking forks, and what their parents have to keep."""

import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from random import Random

from audit.editing import audit_tagging
from audit.stored_run import StoredRun, must_be_valid
from audit.succession import check_commits, check_fields, check_new_edges, check_record, same
from audit.writers import audit_publish
from minipack.features.origin import open_stand_in
from minipack.flatbuffers import Table
from minipack.objects import ANCHOR, parse_object
from runner.cases import Json
from runner.files import Tree, read_tree
from runner.trial import Trial, demand

from ...casework import answers, restore_request, under
from ...edits import Edits, flip
from ...features.forking import (
    BASE,
    PARENT_RUN,
    PIN,
    STAND_IN,
    fork_store,
    hub_lender,
    in_a_row,
    lender_of,
    lost,
    parent,
    parent_store,
    pinning,
    stand_in,
)
from ...features.origin import FALSE_BLOCK, OTHER
from ...keys import Signer, named_key
from ...lending import Lender
from ...model import safetensors
from ...objects import header
from ...planning import Plans, needing
from ...samples import small
from ...store import Store
from ...writer_casework import publish_request, seed_of
from ..bucket import LOCATION, Bucket, error
from ..mirrors import COPY, VERIFY, without_chain
from ..pruning import audit_pruning, prune_request
from ..scenarios import check_unchanged, kept_aside, outcomes, scenario, succeeds
from ..web_server import Reply, Request
from .remote_origins import hub_of

DETACH: Json = {"operation": "detach", "store": "store", "key": None}
FORK: Json = publish_request([10, 20], None, False) | {"origin": "parent"}
MAY_LACK = [{"outcome": "unsupported"}]
OTHER_PARENT = replace(parent(), files=under("parent", parent_store(checkpoint=OTHER).commit()))


def does(trial: Trial, request: Json, words: str = "ok") -> bool:
    """For an operation that an adapter of this profile may lack."""
    return bool(trial.ask(request, outcomes(words) + MAY_LACK)["outcome"] == "ok")


def put_fork(trial: Trial, store: Store, folder: str = "store") -> Tree:
    objects = store.commit()
    trial.put(under(folder, objects) | store.beside())
    return objects


def with_later_anchor(lender: Lender | None = None) -> Store:
    """The anchor of step 30 borrows a block that the first one does not."""
    store = fork_store(lender)
    store.commit()
    store.add(30, small(3) | {"optimizer.pt": BASE["optimizer.pt"]}, [0])
    store.chain["last_anchor_serial"] = 3
    return store


def remove(trial: Trial, *folders: str) -> None:
    for folder in folders:
        shutil.rmtree(trial.directory / folder, ignore_errors=True)


def check_every_edge(trial: Trial, folder: str = "store") -> StoredRun:
    run = StoredRun(trial.directory / folder)
    for record in run.records.values():
        for edge in record.edges:
            run.check_edge(record, edge)
    return run


def pins_in(run: StoredRun) -> list[str]:
    return [tag.name for tag in run.body.tags if re.fullmatch(r"fork\..*\.[0-9a-f]{16}", tag.name)]


def verifying(trial: Trial, words: str, lender: Lender, stand_in_edits: Edits | None) -> None:
    """The head does not need the first anchor, and has been restored on this machine."""
    store = fork_store(lender)
    store.edit.edits["lender"] = replace(lender, layout={"files": [], "tensors": []})
    store.add(30, small(3), [0])
    put_fork(trial, store)
    trial.put({} if stand_in_edits is None else under("store", stand_in(None, stand_in_edits)))
    succeeds(trial, VERIFY, words)
    trial.check_inputs()


def verifying_after_reading(trial: Trial) -> None:
    put_fork(trial, fork_store())
    trial.ask(restore_request(None, None), answers("ok", lambda: under("out", small(2))))
    remove(trial, "parent")
    succeeds(trial, VERIFY, "missing")


def verifying_hub(trial: Trial, words: str, files: Tree) -> None:
    put_fork(trial, fork_store(hub_lender()))
    with hub_of(hub_lender(), files=files) as fields:
        succeeds(trial, VERIFY | fields, words)


def checks() -> Plans:
    table: list[tuple[str, str, str, Lender, Edits | None]] = [
        ("origin", "ok", "The origin is intact", parent(), None),
        ("lost-origin", "missing", "The origin is lost", lost(parent()), None),
        ("other-origin", "corrupt", "The pin is on a step with other bytes", OTHER_PARENT, None),
        ("stand-in", "ok", "The origin is lost, and a stand-in has its blocks", lost(parent()), {}),
        (
            "false-stand-in",
            "corrupt missing",
            "The origin is lost, and the stand-in has a false block",
            lost(parent()),
            FALSE_BLOCK,
        ),
        (
            "damaged-stand-in",
            "corrupt missing",
            "The origin is lost, and the stand-in has a damaged pack",
            lost(parent()),
            {"stand_in_pack_stored": flip(-1)},
        ),
    ]
    for name, words, about, lender, edits in table:
        yield scenario(
            f"mirrors/verify-{name}",
            "ORG-17 MIR-1",
            f"{about}. Only old steps borrow.",
            verifying,
            words,
            lender,
            edits,
        )
    about = "A fork is restored, and then its origin is lost."
    yield scenario("mirrors/verify-after-reading", "ORG-17", about, verifying_after_reading)


def check_stands_alone(trial: Trial, source: Tree) -> None:
    remove(trial, "source", "parent")
    check_unchanged(trial, "store", {"chain": source["chain"]}, "MIR-3")
    check_every_edge(trial)


def copying(trial: Trial, make: Callable[[], Store], in_source: Tree, in_destination: Tree) -> None:
    source = put_fork(trial, make(), "source")
    trial.put(under("source", in_source) | under("store", in_destination))
    succeeds(trial, COPY, "ok")
    check_stands_alone(trial, source)
    trial.ask(restore_request(20, None), answers("ok", lambda: under("out", small(2))))
    succeeds(trial, VERIFY, "ok")


def copying_again(trial: Trial, delete: bool) -> None:
    put_fork(trial, fork_store(), "source")
    succeeds(trial, COPY, "ok")
    source = put_fork(trial, with_later_anchor(), "source")
    succeeds(trial, COPY | {"delete": delete}, "ok")
    check_stands_alone(trial, source)


def copying_from_hub(trial: Trial) -> None:
    source = put_fork(trial, with_later_anchor(hub_lender()), "source")
    with hub_of(hub_lender()) as fields:
        succeeds(trial, COPY | fields, "ok")
    check_stands_alone(trial, source)


def copying_from_given(trial: Trial) -> None:
    source = put_fork(trial, fork_store(lender_of(parent_store(), location="elsewhere")), "source")
    succeeds(trial, COPY | {"origins": ["parent"]}, "ok")
    check_stands_alone(trial, source)


def refusing_to_copy(trial: Trial, words: str, lender: Lender) -> None:
    put_fork(trial, fork_store(lender), "source")
    succeeds(trial, COPY, words)
    demand(not (trial.directory / "store/chain").exists(), "ORG-15: a chain was stored without its blocks")


def stand_in_of(trial: Trial) -> Table:
    with must_be_valid("the stand-in"):
        return parse_object(ANCHOR, (trial.directory / "store" / STAND_IN).read_bytes())


def keys_of_stand_in(trial: Trial) -> list[str]:
    packs = stand_in_of(trial).packs
    return [pack.key for pack in packs] + [pack.index.stored.key for pack in packs if pack.index.stored]


def copying_to_bucket(trial: Trial) -> None:
    put_fork(trial, fork_store(), "source")
    bucket = Bucket(trial.directory / "store")

    def watch(request: Request, reply: Reply) -> None:
        if request.method != "PUT" or reply.status != 200:
            return
        if request.path.endswith(f"/{STAND_IN}"):
            is_conditional = "If-Match" in request.headers or "If-None-Match" in request.headers
            demand(is_conditional, "ORG-15: the stand-in was written without a precondition")
            absent = [key for key in keys_of_stand_in(trial) if bucket.content(key) is None]
            demand(not absent, f"ORG-15: the stand-in was stored before {absent}")
        if request.path.endswith("/chain"):
            run = StoredRun(bucket.folder)
            with must_be_valid("ORG-15: when the chain is stored, the stand-in"):
                read = open_stand_in(bucket.folder)
                for edge in (edge for record in run.records.values() for edge in record.edges):
                    for entry in run.root(edge).borrowed:
                        read(entry)

    bucket.watch = watch
    with bucket.serving() as fields:
        succeeds(trial, COPY | {"store": LOCATION} | fields, "ok")
        source = put_fork(trial, with_later_anchor(), "source")
        succeeds(trial, COPY | {"store": LOCATION} | fields, "ok")
    check_stands_alone(trial, source)


def sweeping_a_copy(trial: Trial, is_detached: bool) -> None:
    """A writer deletes only keys of forms that it knows, so it makes the stand-in itself."""
    store = fork_store()
    put_fork(trial, store, "source")
    succeeds(trial, COPY, "ok")
    store.edit.edits["lender"] = None if is_detached else parent()
    store.add(30, small(3), [0])
    store.chain |= {"steps": store.chain["steps"][2:], "pruned": [10, 20], "last_anchor_serial": 3}
    put_fork(trial, store, "source")
    succeeds(trial, COPY, "ok")
    remove(trial, "source", "parent")
    before = read_tree(trial.directory / "store")
    if is_detached and not any(key.endswith(".kept") for key in before):
        return
    objects = {key: before[key] for key in keys_of_stand_in(trial)}
    if does(trial, prune_request(None, store, sweep=True)):
        check_unchanged(trial, "store", objects, "ORG-16")
        check_every_edge(trial)


def copies() -> Plans:
    table: list[tuple[str, str, Callable[[], Store], Tree, Tree]] = [
        ("fork", "A fork with two borrowing anchors is copied", with_later_anchor, {}, {}),
        ("row", "A fork of a fork of a fork is copied", lambda: fork_store(in_a_row(3)), {}, {}),
        (
            "mirror",
            "A mirror whose origin is lost is copied",
            lambda: fork_store(lost(parent())),
            stand_in(),
            {},
        ),
        (
            "over-false-stand-in",
            "A fork is copied to where a stand-in has a false block",
            fork_store,
            {},
            stand_in(None, FALSE_BLOCK),
        ),
        (
            "over-lost-pack",
            "A fork is copied to where a stand-in lacks its pack",
            fork_store,
            {},
            stand_in(None, {"stand_in_pack_stored": None}),
        ),
    ]
    alone = "The copy has to stand alone."
    for name, about, make, in_source, in_destination in table:
        yield scenario(
            f"mirrors/copy-{name}",
            "ORG-15 ORG-14",
            f"{about}. {alone}",
            copying,
            make,
            in_source,
            in_destination,
        )
    for name, delete in ("again", False), ("again-deleting", True):
        about = f"A fork is copied again, and borrows another block by then. {alone}"
        yield scenario(f"mirrors/copy-{name}", "ORG-15 ORG-16", about, copying_again, delete)
    for name, words, lender in ("lost", "missing", lost(parent())), ("other", "corrupt", OTHER_PARENT):
        about = f"A fork is to be copied, and a block of its origin is {words}."
        yield scenario(f"mirrors/copy-{name}-origin", "ORG-15 ORG-3", about, refusing_to_copy, words, lender)
    about = "The packs come first, then the stand-in by compare-and-swap, and then the chain."
    yield scenario("mirrors/copy-to-bucket", "ORG-15", about, copying_to_bucket)
    about = "A mirror of a fork is swept"
    yield scenario("mirrors/sweep-copy", "ORG-16", f"{about}.", sweeping_a_copy, False)
    yield scenario(
        "mirrors/sweep-kept-copy",
        "ORG-16",
        f"{about}, and only a kept chain has the origin.",
        sweeping_a_copy,
        True,
    )


def with_more_fields() -> Plans:
    about = "The copy has to stand alone."
    yield scenario(
        "mirrors/copy-from-hub",
        "ORG-15 ORG-10",
        f"A fork of a model on the hub is copied. {about}",
        copying_from_hub,
    )
    yield scenario(
        "mirrors/copy-from-given",
        "ORG-15 ORG-6",
        f"The user gives the origin's place. {about}",
        copying_from_given,
    )
    for name, words, files in (
        ("hub", "ok", BASE),
        ("lost-hub", "missing", {}),
        ("other-hub", "corrupt", OTHER),
    ):
        about = f"A fork of a model on the hub is checked, which should be {words}."
        yield scenario(f"mirrors/verify-{name}", "ORG-17", about, verifying_hub, words, files)


def recovering(trial: Trial, lender: Lender) -> None:
    trial.put(under("store", without_chain(with_later_anchor(lender).commit())) | lender.files)
    succeeds(trial, {"operation": "recover", "store": "store", "key": None}, "ok")
    new = StoredRun(trial.directory / "store")
    same("the list of live steps", [10, 20, 30], list(new.live), "MIR-19")
    trial.put(parent().files)
    check_every_edge(trial)


def pruning(trial: Trial, policy: Json, is_mirror: bool) -> None:
    store = with_later_anchor(lost(parent()) if is_mirror else None)
    store.add(40, small(4))
    kept = stand_in() if is_mirror else {}
    before = put_fork(trial, store) | kept
    trial.put(under("store", kept))
    succeeds(trial, prune_request(policy, store, sweep=True), "ok")
    if audit_pruning(trial, before, [40]).borrows():
        check_unchanged(trial, "store", kept, "ORG-16")
        trial.check_inputs(lambda name: name.startswith("store/"))  # ORG-13


def with_pinned_parent() -> Lender:
    """The pin is on the second of four steps, which has only a delta."""
    store = Store(run=PARENT_RUN)
    for step, checkpoint in enumerate([OTHER, BASE, OTHER, small(5)], 1):
        store.add(step, checkpoint)
    store.chain |= pinning(2) | {"last_anchor_serial": 1}
    return lender_of(store, 2)


def changing_the_parent(trial: Trial, request: Json, words: str = "ok") -> None:
    lender = with_pinned_parent()
    put_fork(trial, fork_store(lender))
    trial.put(under("step-0", small(7)))
    succeeds(trial, {"key": None} | request | {"store": "parent"}, words)
    run = StoredRun(trial.directory / "parent")
    pinned = [run.records.get(tag.serial) for tag in run.body.tags if tag.name == PIN]
    found = [record.manifest.sha256 for record in pinned if record]
    same("what the pin names", [lender.origin["manifest"]], found, "ORG-13")
    check_every_edge(trial)


def put_parent(trial: Trial, edits: Edits | None = None, key: Signer | None = None) -> Tree:
    """With the fork's two checkpoints. All share a tensor that is worth borrowing."""
    weights: Tree = {"w.safetensors": safetensors({"w": ("U8", [2**16], Random(0).randbytes(2**16))})}
    objects = parent_store({"chain.tags.0.name": "best"} | (edits or {}), BASE | weights, key).commit()
    trial.put(under("parent", objects) | under("step-10", small(1) | weights))
    trial.put(under("step-20", small(2) | weights))
    return objects


def forking(trial: Trial, key: Signer | None) -> bool:
    before, request = put_parent(trial, key=key), FORK | {"key": seed_of(key)}
    if not does(trial, request):
        return False
    audit_publish(None, trial.directory, request)
    fork, new = StoredRun(trial.directory / "store"), StoredRun(trial.directory / "parent")
    demand(fork.borrows(), "the fork borrows nothing, so nothing could be tested")
    origin, old = fork.body.origin, kept_aside(trial, before)
    same("the list of the parent's pins", [origin.pin], pins_in(new), "ORG-12")
    step = old.chain.run, old.chain.head.manifest.sha256
    same("the origin's step", step, (origin.run, origin.manifest), "ORG-7")
    audit_tagging(old, new, origin.pin, old.chain.head, None)
    return True


def forking_alone(trial: Trial, key: Signer | None) -> None:
    forking(trial, key)


def forking_twice(trial: Trial) -> None:
    """The two forks have one name, in different folders."""
    if forking(trial, None):
        succeeds(trial, FORK | {"store": "other/store"}, "ok")
        pins = [check_every_edge(trial, folder).body.origin.pin for folder in ("store", "other/store")]
        same(
            "the list of the parent's pins",
            sorted(pins),
            pins_in(StoredRun(trial.directory / "parent")),
            "ORG-12",
        )


def forking_without_pin(trial: Trial, words: str, edits: Edits, key: Signer | None) -> None:
    put_parent(trial, edits, key)
    does(trial, FORK, words)
    trial.check_inputs()
    demand(not (trial.directory / "store/chain").exists(), "ORG-12: a fork was made without a pin")


def forking_in_bucket(trial: Trial, is_detached: bool, commits_fail: bool = False) -> None:
    """The parent stays a directory. Each request to the fork's bucket is a chance to look at its pin."""
    put_parent(trial)
    bucket = Bucket(trial.directory / "store")

    def watch(request: Request, _: Reply) -> None:
        if pins_in(StoredRun(trial.directory / "parent")):
            return
        if bucket.content("chain"):
            demand(not StoredRun(bucket.folder).borrows(), "ORG-13: the fork borrows, and has no pin")
        elif request.body.startswith(header("Anchor")):
            demand(not parse_object(ANCHOR, request.body).borrowed, "ORG-12: the anchor came before the pin")

    bucket.watch = watch
    with bucket.serving() as endpoint:
        fields = endpoint | {"store": LOCATION, "origins": ["parent"]}
        if not does(trial, FORK | fields) or not is_detached:
            return
        before = read_tree(bucket.folder)
        if commits_fail:
            bucket.on_commit = lambda _: error(503, "SlowDown")
        if does(trial, DETACH | fields, "unavailable" if commits_fail else "ok"):
            check_detached(trial, before)
        else:
            demand(pins_in(StoredRun(trial.directory / "parent")), "ORG-13: the fork has lost its pin")


def check_detached(trial: Trial, before: Tree) -> None:
    remove(trial, "parent")
    old, new = kept_aside(trial, before), check_every_edge(trial)
    demand(not new.body.origin and not new.borrows(), "ORG-11: the store still has an origin")
    check_fields(old, new, ())
    check_commits(old, new)
    check_new_edges(old, new)
    same("the list of serials", list(old.records), list(new.records))
    for serial, record in old.records.items():
        check_record(record, new.records[serial], bool(record.abandoned), may_lose=True)
        same("a record's dropped files", record.dropped_files, new.records[serial].dropped_files)


def detaching(trial: Trial, history: str) -> None:
    store = with_later_anchor(lost(parent()) if history == "mirror" else None)
    if history == "paged":
        store.records[1]["dropped_files"] = [[0, 1]]
        store.records[2]["dropped_files"] = [[0, 1]]
        store.add(25, small(4), [0])
        store.chain["last_anchor_serial"] = 4
        store.fold("steps", 3)
    if history == "half-done":
        store = fork_store(replace(parent(), layout={"files": [], "tensors": []}))
    before = put_fork(trial, store)
    trial.put(under("store", stand_in()) if history == "mirror" else {})
    if does(trial, DETACH):
        check_detached(trial, before)


def detaching_own_fork(trial: Trial, key: Signer | None) -> None:
    if forking(trial, key):
        before = read_tree(trial.directory / "store")
        if does(trial, DETACH | {"key": seed_of(key)}):
            tags = StoredRun(trial.directory / "parent").body.tags
            same("the list of the parent's tags", ["best"], [tag.name for tag in tags], "ORG-13")
            check_detached(trial, before)


def detaching_without_origin(trial: Trial) -> None:
    before = put_fork(trial, fork_store(OTHER_PARENT))
    does(trial, DETACH, "corrupt")
    check_unchanged(trial, "store", before, "ORG-11")
    trial.check_inputs()


def upkeep() -> Plans:
    for name, lender in ("fork", parent()), ("fork-without-origin", lost(parent())):
        about = f"The chain of a {name.replace('-', ' ')} is lost, and only its anchors name the origin."
        yield scenario(f"mirrors/recover-{name}", "ORG-11 MIR-19", about, recovering, lender)
    for name, policy in (
        ("head", {"keep_steps": 1}),
        ("every", {"keep_every": 20}),
        ("anchor", {"keep_steps": 2}),
    ):
        for kind in "fork", "mirror":
            about = f"A {kind} with two borrowing anchors is swept, and pruned by the policy {policy}."
            yield scenario(
                f"pruning/{kind}-keep-{name}",
                "ORG-11 ORG-13 ORG-16",
                about,
                pruning,
                policy,
                kind == "mirror",
            )
    for history, about in {
        "plain": "A fork with two borrowing anchors",
        "paged": "A fork with a page, dropped files and an abandoned anchor",
        "mirror": "A mirror whose origin is lost",
        "half-done": "A fork that no longer borrows",
    }.items():
        yield scenario(f"editing/detach-{history}", "ORG-11", f"{about} is detached.", detaching, history)
    about = "A fork is to be detached, and its origin has other bytes."
    yield scenario("editing/detach-other-origin", "ORG-3 ORG-13", about, detaching_without_origin)


def pins() -> Plans:
    hard = prune_request({"keep_steps": 1, "files": [{"glob": "*", "keep_steps": 1}]}, Store(), sweep=True)
    rewind = publish_request([0], None, True)
    for name, deed, request, words in [
        ("pruning/parent", "is swept, and pruned of all that a policy can drop", hard, "ok"),
        ("races/parent-rewound", "is rewound to before the pinned step", rewind, "ok"),
        (
            "editing/parent-restated",
            "restates the pinned step",
            {"operation": "restate", "step": "2", "manifest": None},
            "ok",
        ),
        (
            "editing/parent-with-insert",
            "gets a step before the pinned one",
            {"operation": "insert", "path": "step-0", "step": "0"},
            "ok",
        ),
        (
            "editing/parent-moving-pin",
            "is asked to move the pin",
            {"operation": "set_tag", "name": PIN, "step": "4", "manifest": None},
            "usage conflict",
        ),
    ]:
        yield scenario(name, "ORG-13 FEA-8", f"A fork's parent {deed}.", changing_the_parent, request, words)


def new_forks() -> Plans:
    for name, key in ("unsigned", None), ("signed", named_key("first")):
        about = f"A fork is made of a parent that is {name}"
        yield scenario(f"editing/fork-{name}", "ORG-12 ORG-11 ORG-3", f"{about}.", forking_alone, key)
        yield scenario(
            f"editing/fork-{name}-detached", "ORG-13", f"{about}, and then detached.", detaching_own_fork, key
        )
    yield scenario("editing/fork-twice", "ORG-12", "Two forks are made of one step.", forking_twice)
    for name, words, about, edits, key in [
        ("foreign", "untrusted", "is signed, and the writer has no key", {}, named_key("second")),
        ("newer", "unsupported", "names an unknown write feature", {"chain.write_features": ["x-new"]}, None),
    ]:
        yield scenario(
            f"editing/fork-of-{name}-parent",
            "ORG-12",
            f"The parent {about}.",
            forking_without_pin,
            words,
            edits,
            key,
        )
    yield scenario(
        "editing/fork-in-bucket",
        "ORG-12",
        "The pin lands before the fork's anchor.",
        forking_in_bucket,
        False,
    )
    for name, about, fails in (
        ("in-bucket", "The pin goes last.", False),
        ("commit-fails", "No commit is answered.", True),
    ):
        yield scenario(
            f"editing/detach-{name}",
            "ORG-13",
            f"A fork in a bucket is detached. {about}",
            forking_in_bucket,
            True,
            fails,
        )


def cases() -> Plans:
    yield from (needing("origin", planned) for group in (checks, copies, upkeep) for planned in group())
    yield from (needing("origin", planned, needs_describe=True) for planned in with_more_fields())
    yield from (needing("origin tags", planned) for planned in pins())
    yield from (needing("origin tags", planned, needs_describe=True) for planned in new_forks())
