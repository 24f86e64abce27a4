"""Pruning, sweeping and merging. A writer may keep more than it has to, so these check what has to stay."""

from collections.abc import Callable, Collection
from itertools import combinations

from audit.stored_run import StoredRun, dropped_files
from audit.succession import (
    check_commits,
    check_fields,
    check_new_edges,
    check_objects,
    check_record,
    generation_in,
)
from minipack.features.settings import matches
from minipack.flatbuffers import Table
from runner.cases import Json
from runner.files import Tree, read_tree
from runner.trial import Trial, demand

from ..casework import under
from ..coder import Coder
from ..edits import Edits, flip
from ..keys import named_key
from ..planning import Plans
from ..samples import small
from ..store import Store
from ..writer_casework import publish_request, seed_of
from .bucket import LOCATION, Bucket, error
from .dressing import new_store
from .scenarios import check_unchanged, kept_aside, scenario, succeeds, without_second

# The examples of spec/pruning.md: a glob, paths that it matches, and paths that it does not.
GLOBS = [
    ("optimizer.pt", ["optimizer.pt", "rank0/optimizer.pt"], ["optimizer.pt.bak"]),
    ("./optimizer.pt", ["optimizer.pt"], ["rank0/optimizer.pt"]),
    ("*.pt", ["b.pt", ".hidden.pt", "x/y/a.pt", "a.pt/data"], ["a.pth"]),
    ("state/", ["state/rng", "rank0/state/rng"], ["states/rng"]),
    ("rank?/*.bin", ["rank0/a.bin", "rank1/x/a.bin"], ["old/rank0/a.bin"]),
    ("log[1]", ["log1", "log[1]"], ["log2"]),
]
STEPS = [10, 20, 30, 40, 50, 60, 70, 80, 90]
FOREIGN: Tree = {"rounds/0000000000.round": b"?", "notes.txt": b"?", "deltas/readme": b"?", "other/0-a": b"?"}


def run_of_nine(
    edits: Edits | None = None, paths: Collection[str] = ("optimizer.pt",), signed: bool = False
) -> Store:
    """Steps 10, 40 and 70 have anchors. The manifests share their stored file and tensor pages."""
    store = new_store(edits, Coder(stored_pages=True), named_key("first") if signed else None)
    for number, step in enumerate(STEPS, 1):
        files: Tree = {path: b"%d of %s" % (step, path.encode()) for path in paths}
        store.add(step, files | small(number), {1: [0], 4: [3, 0], 7: [6, 0]}.get(number, []))
        store.chain["generation"] += 1
    store.chain |= {"last_anchor_serial": 7, "epoch": 3, "sweep_floor": 2}
    return store


def spelled_policy(policy: Json) -> Json:
    """As a request has it. A rule's keep_every belongs to a feature, so it has no default."""
    rules = [
        {name: str(value) for name, value in ({"keep_steps": 0} | rule).items()}
        for rule in policy.get("files", [])
    ]
    return {name: str(policy.get(name, 0)) for name in ("keep_steps", "keep_anchors", "keep_every")} | {
        "files": rules
    }


def prune_request(policy: Json | None, store: Store, sweep: bool = False) -> Json:
    return {
        "operation": "prune",
        "store": "store",
        "key": seed_of(store.key),
        "retention": None if policy is None else spelled_policy(policy),
        "sweep": sweep,
    }


def check_pruned_range(old: StoredRun, new: StoredRun) -> None:
    gone = [record.step for serial, record in old.records.items() if serial not in new.records]
    covered = new.body.pruned
    for step in gone + ([old.body.pruned.lowest, old.body.pruned.highest] if old.body.pruned else []):
        demand(
            covered and covered.lowest <= step <= covered.highest,
            f"PRU-3: the pruned range lacks step {step}",
        )


def check_tagged_records(old: StoredRun, new: StoredRun) -> None:
    for tag in old.body.tags:
        what = f"FEA-8: the record with the tag {tag.name!r}"
        demand(tag.serial in new.records, f"{what} was dropped")
        demand(
            dropped_files(new.records[tag.serial]) == dropped_files(old.records[tag.serial]),
            f"{what} lost a file",
        )


def keeps(rule: Table, step: int, newer_steps: int) -> bool:
    if rule.keep_every:
        return bool(step % rule.keep_every == 0 or newer_steps < rule.keep_steps)
    return bool(not rule.keep_steps or newer_steps < rule.keep_steps)


def check_file_rules(old: StoredRun, new: StoredRun, rules: list[Table]) -> None:
    for newer_steps, step in enumerate(reversed(old.live)):
        record = new.live.get(step)
        for number in dropped_files(record) - dropped_files(old.live[step]) if record else ():
            path = new.checkpoint(new.live[step]).layout.files[number].path
            verdicts = [keeps(rule, step, newer_steps) for rule in rules if matches(rule.glob, path)]
            demand(verdicts and not any(verdicts), f"PRU-13, FEA-16: step {step} lost {path}")


def audit_pruning(
    trial: Trial,
    before: Tree,
    must_stay: Collection[int] = STEPS,
    since: int | None = None,
    may_set_policy: bool = True,
) -> StoredRun:
    old, new = kept_aside(trial, before), StoredRun(trial.directory / "store")
    check_tagged_records(old, new)
    check_objects(old, new, since)
    if new.chain.hash != old.chain.hash:
        check_fields(old, new, ["pruned", "sweep_floor"] + ["retention"] * may_set_policy)
        check_commits(old, new)
        check_new_edges(old, new)
    demand(new.body.sweep_floor >= old.body.sweep_floor, "PRU-11: the sweep floor went down")
    demand(new.records.keys() <= old.records.keys(), "WRI-11: a record is new")
    demand(new.chain.head.serial == old.chain.head.serial, "PRU-4: the head was dropped")
    demand(dropped_files(new.chain.head) == dropped_files(old.chain.head), "PRU-5: the head lost a file")
    lost = [step for step in must_stay if step not in new.live]
    demand(not lost, f"PRU-13: the steps {lost} were dropped")
    check_pruned_range(old, new)
    packs = []
    for serial, record in new.records.items():
        check_record(old.records[serial], record, bool(old.records[serial].abandoned), may_lose=True)
        demand(dropped_files(old.records[serial]) <= dropped_files(record), "PRU-5: a dropped file came back")
        for edge in record.edges:
            new.check_edge(record, edge)
        packs.append({key for edge in record.edges for key in new.keys_of_packs(edge)})
    demand(not any(a & b for a, b in combinations(packs, 2)), "PRU-6: two records name one pack or index")
    return new


def by_policy(
    trial: Trial, policy: Json, must_stay: list[int], is_stored: bool = False, pages: bool = False
) -> None:
    store = run_of_nine(signed=pages)
    store.chain |= {"retention": policy if is_stored else None, "pruned": [2, 5]}
    for count in (2, 3, 3) if pages else ():
        store.fold("steps", count)
    before = store.commit() | FOREIGN
    trial.put(under("store", before))
    succeeds(trial, prune_request(None if is_stored else policy, store), "ok")
    new = audit_pruning(trial, before, must_stay, may_set_policy=not is_stored)
    demand(len(new.live) < len(STEPS) or must_stay == STEPS, "nothing was pruned, so nothing could be tested")
    check_unchanged(trial, "store", FOREIGN, "PRU-12")


def after_rewind(trial: Trial) -> None:
    store = run_of_nine()
    store.add(65, small(11), [6])
    before = store.commit()
    trial.put(under("store", before))
    succeeds(trial, prune_request({"keep_steps": 3, "keep_anchors": 1}, store), "ok")
    new = audit_pruning(trial, before, [40, 50, 60, 65])
    demand(
        any(not edge.base_serial for edge in new.live[40].edges), "PRU-13: the last live anchor was dropped"
    )


def by_file_rules(trial: Trial, rules: list[Json], kept_in: dict[str, int]) -> None:
    """`kept_in` has, for each file, the number of steps that have to keep it."""
    store = run_of_nine(paths=kept_in)
    before = store.commit()
    trial.put(under("store", before))
    succeeds(trial, prune_request({"files": rules}, store), "ok")
    new = audit_pruning(trial, before)
    for newer, step in enumerate(reversed(STEPS)):
        files = new.checkpoint(new.live[step]).layout.files
        lost = [files[number].path for number in dropped_files(new.live[step])]
        early = [path for path in lost if newer < kept_in.get(path, len(STEPS))]
        demand(not early, f"PRU-13, PRU-14: step {step} lost {early}")


def refusing(trial: Trial, words: str, edits: Edits) -> None:
    """Keeping step 60 takes a new anchor or a bridging delta, for which steps 40 and 50 are read."""
    store = run_of_nine(edits)
    before = store.commit()
    trial.put(under("store", before))
    if succeeds(trial, prune_request({"keep_every": 60}, store), words):
        new = StoredRun(trial.directory / "store")
        for record in new.records.values():
            known = store.records[record.serial]["edges"]
            for edge in (
                edge for edge in record.edges if all(edge.root.key != old["root"]["key"] for old in known)
            ):
                new.check_edge(record, edge)
    else:
        check_unchanged(trial, "store", before, "PRU-10")


def sweeping(trial: Trial, edits: Edits, words: str) -> None:
    """A writer deletes only keys of forms that it knows. So it publishes a step, which is then undone."""
    store = run_of_nine(edits)
    orphans: Tree = {f"deltas/{generation}-orphan": b"?" for generation in (0, 9, 10, 11, 12, 2**40)}
    before = store.commit() | FOREIGN | orphans
    trial.put(under("store", before) | under("step-100", small(10)))
    succeeds(trial, publish_request([100], None, False), "ok")
    trial.put({"store/chain": before["chain"]})
    before = read_tree(trial.directory / "store")
    objects: Tree = {key: data for key, data in before.items() if key != "chain" and data is not None}
    if not succeeds(trial, prune_request(None, store, sweep=True), words):
        return check_unchanged(trial, "store", objects, "PRU-12")
    floor = audit_pruning(trial, before, may_set_policy=False).body.sweep_floor
    check_unchanged(trial, "store", FOREIGN, "PRU-12")
    deleted = objects.keys() - read_tree(trial.directory / "store").keys()
    demand(deleted, "nothing was swept, so nothing could be tested")
    demand(
        max(map(generation_in, deleted)) < floor,
        f"PRU-11: the floor {floor} is too low for {sorted(deleted)}",
    )


def in_bucket(
    trial: Trial, operation: str, change: Callable[[Store], object] | None, commits_fail: bool = False
) -> None:
    """The bucket fails the case if an object is deleted while the chain leads to it."""
    store = run_of_nine()
    before = store.commit()
    trial.put(under("store", before))
    bucket = Bucket(trial.directory / "store")
    if change:
        change(store)
        bucket.rival = before = store.commit()
    if commits_fail:
        bucket.on_commit = lambda _: error(503, "SlowDown")
    with bucket.serving() as fields:
        request = (
            prune_request({"keep_steps": 2}, store) | {"operation": operation, "store": LOCATION} | fields
        )
        succeeds(trial, request, "unavailable" if commits_fail else "ok conflict" if change else "ok")
    if not bucket.rival:  # A writer that had nothing to commit never met it.
        audit_pruning(trial, before, [90], since=0, may_set_policy=operation == "prune")


def drops_first_steps(store: Store) -> None:
    store.records[4]["edges"].pop(0)
    store.chain |= {"steps": store.chain["steps"][3:], "pruned": [10, 30]}


def compacting(trial: Trial, words: str, edits: Edits) -> None:
    store = run_of_nine(edits)
    before = store.commit()
    trial.put(under("store", before))
    succeeds(trial, {"operation": "compact", "store": "store", "key": None}, words)
    old, new = kept_aside(trial, before), StoredRun(trial.directory / "store")
    check_new_edges(old, new)
    for serial, record in old.records.items():
        demand(serial in new.records, f"PRU-1: step {record.step} was dropped")
        check_record(record, new.records[serial], False)
    if not edits:
        audit_pruning(trial, before, may_set_policy=False)
        demand(new.chain.hash != old.chain.hash, "nothing was merged, so nothing could be tested")


POLICIES: list[tuple[str, Json, list[int]]] = [
    ("head", {"keep_steps": 1}, [90]),
    ("last-steps", {"keep_steps": 4}, [60, 70, 80, 90]),
    ("anchors", {"keep_anchors": 2}, [40, 70, 90]),
    ("every", {"keep_every": 30}, [30, 60, 90]),
    ("all-three", {"keep_steps": 2, "keep_anchors": 3, "keep_every": 50}, [10, 40, 50, 70, 80, 90]),
    ("wide-numbers", {"keep_steps": 2**32 + 1}, STEPS),
]
WRONG_BYTES: Edits = {"delta5_plan.blocks": without_second}
REFUSALS: list[tuple[str, str, str, str, Edits]] = [
    (
        "damaged-pack",
        "PRU-10",
        "A pack that a new edge needs is damaged.",
        "ok corrupt",
        {"delta5_pack_stored": flip(-1)},
    ),
    (
        "wrong-bytes",
        "PRU-2",
        "A delta that a new edge needs gives other bytes.",
        "ok mismatch wrong_base",
        WRONG_BYTES,
    ),
    (
        "newer-edge",
        "PRU-10",
        "An edge needs an unknown feature.",
        "unsupported",
        {"delta5.read_features": ["x-new"]},
    ),
    (
        "write-feature",
        "VER-4",
        "The chain names an unknown write feature.",
        "unsupported",
        {"chain.write_features": ["x-new"]},
    ),
]


def cases() -> Plans:
    for name, policy, must_stay in POLICIES:
        ids, about = "PRU-13 PRU-3 PRU-4 PRU-6 PRU-8", f"Nine steps are pruned by the policy {policy}."
        yield scenario(f"pruning/keep-{name}", ids, about, by_policy, policy, must_stay)
        about += " It is stored in a signed chain that has pages."
        yield scenario(f"pruning/keep-{name}-stored", ids, about, by_policy, policy, must_stay, True, True)
    yield scenario(
        "pruning/keep-after-rewind", "PRU-13", "Abandoned steps and their anchors do not count.", after_rewind
    )
    for number, (glob, matched, others) in enumerate(GLOBS):
        kept_in = dict.fromkeys(matched, 2) | dict.fromkeys(others, len(STEPS))
        rules = [{"glob": glob, "keep_steps": 2}]
        yield scenario(
            f"pruning/glob-{number}",
            "PRU-14 PRU-5",
            f"{glob!r} does not match {others}.",
            by_file_rules,
            rules,
            kept_in,
        )
        rules = [{"glob": "*", "keep_steps": 1}, {"glob": glob, "keep_steps": 5}]
        kept_in = dict.fromkeys([*others, "config.json", "model.safetensors"], 1) | dict.fromkeys(matched, 5)
        about = f"{glob!r} matches {matched}, and keeps them longer than another rule does."
        yield scenario(
            f"pruning/glob-{number}-among-rules", "PRU-14 PRU-13", about, by_file_rules, rules, kept_in
        )
    about = "A file rule with keep_steps 0 drops nothing."
    yield scenario(
        "pruning/file-rule-of-0", "PRU-13", about, by_file_rules, [{"glob": "*.pt"}], {"a.pt": len(STEPS)}
    )
    for name, ids, about, words, edits in REFUSALS:
        yield scenario(f"pruning/refuse-{name}", ids, about, refusing, words, edits)
    yield scenario(
        "pruning/sweep",
        "PRU-11 PRU-12",
        "Orphans lie on both sides of the floor, among foreign objects.",
        sweeping,
        {},
        "ok",
    )
    about = "The root of an edge is damaged, so its packs look like orphans."
    yield scenario(
        "pruning/sweep-damaged-edge", "PRU-12", about, sweeping, {"delta2_stored": flip(30)}, "corrupt"
    )
    yield scenario(
        "pruning/in-bucket", "PRU-9", "Objects are deleted only after the commit.", in_bucket, "prune", None
    )
    yield scenario(
        "pruning/commit-fails",
        "PRU-9",
        "No commit is answered, so nothing may be deleted.",
        in_bucket,
        "prune",
        None,
        True,
    )
    about = "Just before the commit, a rival adds a step that builds on one which is being dropped."
    yield scenario(
        "pruning/rival-builds-on-dropped",
        "PRU-7",
        about,
        in_bucket,
        "prune",
        lambda s: s.add(100, small(10), [2]),
    )
    yield scenario(
        "pruning/merge", "PRU-1 PRU-2", "Merged deltas are added to nine steps.", compacting, "ok", {}
    )
    about = "A delta that a merge needs gives other bytes."
    yield scenario(
        "pruning/merge-wrong-bytes", "PRU-2", about, compacting, "ok mismatch wrong_base", WRONG_BYTES
    )
    about = "Just before a merged delta is committed, a rival drops its base."
    yield scenario("pruning/merge-rival-drops-base", "PRU-1", about, in_bucket, "compact", drops_first_steps)
