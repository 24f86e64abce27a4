"""Each kind of commit, made to the eventful run: alone, against a rival, and where it has to be refused."""

from collections.abc import Callable
from typing import NamedTuple

from audit.editing import audit_insert, audit_restating, audit_rotation, audit_tagging
from audit.stored_run import StoredRun, dropped_files
from audit.succession import check_commits, check_fields, check_new_edges, check_record, same
from audit.writers import audit_publish
from minipack.flatbuffers import Table
from runner.cases import Json
from runner.files import Tree
from runner.trial import Trial

from ..casework import under
from ..edits import Edits
from ..keys import named_key
from ..planning import Planned
from ..store import Store
from ..writer_casework import publish_request, seed_of
from .bucket import LOCATION, Bucket
from .eventful_run import KEY, WIDE, checkpoint, eventful_run
from .pruning import audit_pruning, check_file_rules, spelled_policy
from .scenarios import check_unchanged, kept_aside, scenario, succeeds, without_second

NEW_STEP, NEW_KEY = f"step-{WIDE + 1}", named_key("third")
WITH_SECRET = "with-secret"  # the new step, with a file that the settings of a dress exclude


class Outcome(NamedTuple):
    """What the audit of a commit has to go by."""

    trial: Trial
    request: Json
    before: Tree
    had_rival: bool

    @property
    def since(self) -> int | None:
        return 0 if self.had_rival else None

    def runs(self) -> tuple[StoredRun, StoredRun]:
        return kept_aside(self.trial, self.before), StoredRun(self.trial.directory / "store")

    def selected(self, run: StoredRun) -> Table:
        if self.request["step"] is not None:
            return run.live[int(self.request["step"])]
        return next(it for it in run.records.values() if it.manifest.sha256.hex() == self.request["manifest"])


def pruned(outcome: Outcome) -> None:
    trial, request, before, had_rival = outcome
    is_requested = request["retention"] is not None
    new = audit_pruning(trial, before, [WIDE] if is_requested else [70, WIDE], outcome.since, is_requested)
    if not is_requested and not had_rival:
        old = kept_aside(trial, before)
        check_file_rules(old, new, old.body.retention.files)


def kept_but_for_edges(outcome: Outcome) -> None:
    """After a merge or a repair."""
    old, new = outcome.runs()
    if new.chain.hash == old.chain.hash:
        return
    check_fields(old, new, ())
    check_commits(old, new)
    same("the list of serials", list(old.records), list(new.records))
    for serial, record in old.records.items():
        kept = new.records[serial]
        check_record(record, kept, bool(record.abandoned), may_lose=outcome.request["operation"] == "repair")
        same(f"the set of dropped files of step {record.step}", dropped_files(record), dropped_files(kept))
    check_new_edges(old, new)
    new.named_keys()


def published(outcome: Outcome) -> None:
    trial, request, before, _ = outcome
    audit_publish(kept_aside(trial, before), trial.directory, request, outcome.since)


def inserted(outcome: Outcome) -> None:
    content = outcome.trial.directory / outcome.request["path"]
    audit_insert(*outcome.runs(), int(outcome.request["step"]), content, outcome.since)


def restated(outcome: Outcome) -> None:
    old, new = outcome.runs()
    audit_restating(old, new, outcome.selected(old), outcome.since)


def rotated(outcome: Outcome) -> None:
    audit_rotation(*outcome.runs(), NEW_KEY.public, outcome.since)


def tagged(outcome: Outcome) -> None:
    old, new = outcome.runs()
    record = outcome.selected(old) if outcome.request["operation"] == "set_tag" else None
    audit_tagging(old, new, outcome.request["name"], record, outcome.since)


class Commit(NamedTuple):
    name: str
    ids: str
    about: str
    # The request, but for its store and key. A number for `manifest` stands for that record's.
    fields: Json
    audit: Callable[[Outcome], None]
    # The other answers that pass. With any of them, the writer may leave the store as it is.
    may_answer: str = ""
    edits: Edits | None = None

    def asking(self, name: str, about: str, /, **fields: object) -> "Commit":
        return self._replace(name=name, about=about, fields=self.fields | fields)

    def request(self, store: Store) -> Json:
        request: Json = {"store": "store", "key": seed_of(KEY)} | self.fields
        if number := request.get("manifest"):
            request["manifest"] = store.records[number]["manifest"]["sha256"].hex()
        return request


PRUNE = Commit(
    "pruning/eventful-stored-policy",
    "PRU-13 PRU-4 PRU-5 WRI-11",
    "An eventful run is pruned by its own policy.",
    {"operation": "prune", "retention": None, "sweep": False},
    pruned,
)
MERGE = Commit(
    "pruning/eventful-merge",
    "PRU-1 WRI-11",
    "Merged deltas are added to an eventful run.",
    {"operation": "compact"},
    kept_but_for_edges,
    "ok",
)
REPAIR = Commit(
    "mirrors/eventful-repair",
    "MIR-14 WRI-11",
    "A spare delta of an eventful run gives other bytes, and there is no mirror.",
    {"operation": "repair", "mirror": None},
    kept_but_for_edges,
    "mismatch",
    {
        "delta4to9_plan.blocks": without_second,
        "record9.edges": lambda edges: [edges[0], edges[1] | {"total_size": 10**6}],
    },
)
PUBLISH = Commit(
    "races/eventful-publish",
    "WRI-11",
    "A step is added to an eventful run.",
    publish_request([WIDE + 1], KEY, False),
    published,
)
INSERT = Commit(
    "editing/insert",
    "WRI-11 WRI-14 CHN-7",
    "A step is inserted into a page, after one that has lost a file.",
    {"operation": "insert", "path": NEW_STEP, "step": "15"},
    inserted,
)
RESTATE = Commit(
    "editing/restate",
    "WRI-7 WRI-11",
    "An inserted step in a page becomes the head.",
    {"operation": "restate", "step": "30", "manifest": None},
    restated,
)
ROTATE = Commit(
    "editing/rotate",
    "SIG-3 SIG-4 WRI-11",
    "A run is handed to its third key.",
    {"operation": "rotate", "new_key": seed_of(NEW_KEY)},
    rotated,
)
SET_TAG = Commit(
    "editing/set-tag",
    "FEA-7 FEA-8",
    "A step gets a tag whose name sorts among the others.",
    {"operation": "set_tag", "name": "Zenith", "step": "70", "manifest": None},
    tagged,
)
REMOVE_TAG = Commit(
    "editing/remove-tag",
    "FEA-8",
    "One of two tags of a step is removed.",
    {"operation": "remove_tag", "name": "Best"},
    tagged,
)
PRUNE_HARD = PRUNE.asking(
    "pruning/eventful-head-only",
    "An eventful run is swept, and pruned of all that a policy can drop.",
    retention=spelled_policy({"keep_steps": 1, "files": [{"glob": "*", "keep_steps": 1}]}),
    sweep=True,
)


class Rival(NamedTuple):
    name: str
    deed: str
    change: Callable[[Store], object]
    # For the chain that the writer starts from.
    edits: Edits | None = None


NAMES_FEATURES = Rival(
    "names-feature", "starts to use the feature", lambda _: None, {"chain.write_features": []}
)
INSERTS = Rival(
    "inserts", "inserts a step, which changes serials", lambda store: store.insert(65, checkpoint(12))
)


def prepared(trial: Trial, commit: Commit, edits: Edits | None = None) -> tuple[Store, Tree]:
    store = eventful_run(commit.edits)[0]
    before = store.commit(edits)
    trial.put(under("store", before) | under(NEW_STEP, checkpoint(11)))
    if commit.fields.get("path") == WITH_SECRET:
        trial.put(under(WITH_SECRET, checkpoint(11) | {"hub.env": b"a secret"}))
    return store, before


def audit(commit: Commit, outcome: Outcome, has_succeeded: bool) -> None:
    """A repairer may have mended some faults, though it fails."""
    if has_succeeded or commit.fields["operation"] == "repair":
        commit.audit(outcome)
    else:
        check_unchanged(outcome.trial, "store", outcome.before, "WRI-4")


def committing(trial: Trial, commit: Commit, edits: Edits | None) -> None:
    store, before = prepared(trial, commit, edits)
    request = commit.request(store)
    audit(commit, Outcome(trial, request, before, False), succeeds(trial, request, f"ok {commit.may_answer}"))


def racing(trial: Trial, commit: Commit, rival: Rival) -> None:
    store, _ = prepared(trial, commit, rival.edits)
    rival.change(store)
    request, after = commit.request(store), store.commit()
    bucket = Bucket(trial.directory / "store", after)
    with bucket.serving() as fields:
        has_succeeded = succeeds(
            trial, request | {"store": LOCATION} | fields, f"ok conflict {commit.may_answer}"
        )
    if not bucket.rival or not commit.may_answer:  # A writer that had nothing to commit never met it.
        audit(commit, Outcome(trial, request, after, True), has_succeeded)


def refusing(trial: Trial, commit: Commit, words: str, edits: Edits | None, rule: str) -> None:
    store, before = prepared(trial, commit, edits)
    succeeds(trial, commit.request(store), f"{words} {commit.may_answer}")
    check_unchanged(trial, "store", before, rule)


def alone(commit: Commit, edits: Edits | None = None) -> Planned:
    """`edits` are for the chain, here and below."""
    return scenario(commit.name, commit.ids, commit.about, committing, commit, edits)


def against(rival: Rival, commit: Commit) -> Planned:
    about = f"{commit.about} Just before the commit, a rival {rival.deed}."
    return scenario(f"{commit.name}-rival-{rival.name}", f"WRI-4 {commit.ids}", about, racing, commit, rival)


def refused(commit: Commit, rule: str, words: str, edits: Edits | None = None) -> Planned:
    return scenario(commit.name, rule, commit.about, refusing, commit, words, edits, rule)
