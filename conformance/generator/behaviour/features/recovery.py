"""Recovering the chain of a run that was rewound, and had a step inserted."""

from dataclasses import replace

from audit.stored_run import StoredRun, dropped_files
from audit.succession import meaning_of, same
from runner.cases import Json
from runner.files import Tree
from runner.trial import Trial, demand

from ...casework import under
from ...features.segments import mixed_store
from ...features.xxh3 import NAMED
from ...planning import Planned, Plans, needing
from ...store import Store
from ...writer_casework import seed_of
from ..dressing import BOTH_KINDS, DRESSES, EVERYTHING, FORK, SEGMENTS, TAGS, XXH3, dressed
from ..eventful_run import KEY, eventful_run
from ..mirrors import without_chain
from ..scenarios import kept_aside, outcomes, scenario

RECOVER: Json = {"operation": "recover", "store": "store", "key": seed_of(KEY)}
LOST_PAGES = {"first-page": ("page1", (5, 10)), "second-page": ("page2", (20, 30, 40, 50))}


def leaving_spare(store: Store, state: Tree, age: int, kind: str = "spare") -> Tree:
    """`state` is `age` commits behind the store."""
    generation, attempt = store.chain["generation"] - age, store.chain["commits"][age][0]
    return without_chain(store.objects) | {
        f"pages/{generation - 1:08}-{attempt.hex()}.{kind}": state["chain"]
    }


def tags_by_step(run: StoredRun) -> dict[str, tuple[int, str]]:
    """A writer that is in doubt adds a tag of its own."""
    tags = [tag for tag in run.body.tags if tag.name != "recovery-hold"]
    demand(all(tag.serial in run.records for tag in tags), "FEA-14: a tag has no record")
    records = {tag.name: run.records[tag.serial] for tag in tags}
    return {name: (record.step, record.manifest.sha256.hex()[:8]) for name, record in records.items()}


def check_steps(lost: StoredRun, new: StoredRun) -> None:
    wanted, found = [
        [(step, record.manifest.sha256.hex()[:8], dropped_files(record)) for step, record in run.live.items()]
        for run in (lost, new)
    ]
    same("the list of live steps, with their manifests and dropped files,", wanted, found, "MIR-19")
    for record in new.records.values():
        for edge in record.edges:
            new.check_edge(record, edge)


def recovering(trial: Trial, source: str, may_lack: bool = False) -> None:
    """`source` says where the earlier chain is."""
    store, older = eventful_run()
    unsigned: Json = {"envelope.grants": [], "envelope.signer": None}
    whole = store.commit(unsigned if source == "draft" else None)
    page, steps_in_page = LOST_PAGES.get(source, ("", ()))
    without_page: Tree = {key: data for key, data in whole.items() if not key.endswith(f".{page}")}
    left, earlier = {
        "listing": (without_chain(whole), None),
        "spare": (leaving_spare(store, whole, 0), whole),
        "draft": (leaving_spare(store, whole, 0, "draft"), whole),
        "older-spare": (leaving_spare(store, older, 3), older),
        "mirror": (without_chain(whole), older),
        **dict.fromkeys(LOST_PAGES, (without_page, whole)),
    }[source]
    has_mirror = source == "mirror"
    trial.put(under("store", left) | (under("mirror", older) if has_mirror else {}))
    request = RECOVER | ({"mirror": "mirror"} if has_mirror else {})
    if trial.ask(request, outcomes("ok") + [{"outcome": "unsupported"}] * may_lack)["outcome"] != "ok":
        return
    new = StoredRun(trial.directory / "store")
    check_steps(kept_aside(trial, whole), new)
    old = kept_aside(trial, earlier) if earlier else None
    names = new.manifest(new.chain.head).read_features + (old.body.write_features if old else [])
    same("whether the chain names `xxh3`", "xxh3" in names, "xxh3" in new.body.write_features, "FEA-21")
    if old is None:
        return
    demand(new.body.epoch > old.body.epoch, "MIR-16: the epoch is not above the earlier chain's")
    for field in "pruned", "retention", "settings", "origin":
        same(f"the chain's {field}", meaning_of(old.body, field), meaning_of(new.body, field), "FEA-12")
    wanted, found = tags_by_step(old), tags_by_step(new)
    # Only a lost page said which manifests its serials have.
    wanted = {name: it for name, it in wanted.items() if name in found or it[0] not in steps_in_page}
    same("what the tags name", wanted, found, "FEA-8")


SOURCES = {
    "listing": "The chain is lost, and only a listing tells of a rewind and an insert.",
    "spare": "The chain is lost, and its spare is there.",
    "draft": "The chain is lost, and its draft is there.",
    "older-spare": "The chain is lost, and two steps came after the spare of an insert.",
    "mirror": "The chain is lost, and a mirror has one from just after an insert.",
    "first-page": "The first page of the chain is lost.",
    "second-page": "A page of the chain is lost, with an inserted and an abandoned record.",
}


def recovering_kind(trial: Trial, pattern: str, has_spare: bool) -> None:
    """Only a spare tells that the lost chain named the feature."""
    store = mixed_store(pattern, NAMED)
    whole = store.commit()
    trial.put(under("store", leaving_spare(store, whole, 0) if has_spare else without_chain(whole)))
    trial.ask(RECOVER | {"key": None}, outcomes("ok"))
    is_named = "xxh3" in StoredRun(trial.directory / "store").body.write_features
    same("whether the chain names `xxh3`", has_spare or pattern[-1] == "x", is_named, "FEA-21")


def recovery_from(source: str) -> Planned:
    planned = scenario(
        f"mirrors/eventful-recover-{source}", "MIR-19 MIR-16", SOURCES[source], recovering, source
    )
    return planned._replace(listing=replace(planned.listing, needs_describe=source == "mirror"))


def cases() -> Plans:
    about = f"{SOURCES['listing']} A writer that cannot recover says so."
    yield scenario("editing/recover-after-insert", "MIR-19 CHN-7", about, recovering, "listing", True)
    yield from (dressed(dress, recovery_from("listing")) for dress in (SEGMENTS, XXH3, BOTH_KINDS, FORK))
    yield from (dressed(dress, recovery_from("older-spare")) for dress in DRESSES if dress.named)
    for pattern, has_spare in ("px", False), ("xp", False), ("xp", True):
        about = f"The chain is lost. Its steps are plain (p) or of the kind xxh3 (x): {pattern}."
        name = f"mirrors/recover-{pattern}{'-spare' * has_spare}"
        yield needing("xxh3", scenario(name, "FEA-21", about, recovering_kind, pattern, has_spare))
    for source in "spare", "draft", "mirror", *LOST_PAGES:
        yield from (dressed(dress, recovery_from(source)) for dress in (TAGS, EVERYTHING, FORK))
