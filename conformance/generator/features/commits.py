"""Each feature, and all together, through every commit of a publisher. The audit compares the chains."""

from collections.abc import Collection
from itertools import combinations, product

from runner.cases import Case, Json
from runner.features import IfLacking
from runner.files import Tree

from ..casework import small_store
from ..edits import Edits
from ..flat import Style
from ..planning import Plans, needing, plan
from ..samples import small
from ..store import Store
from ..sweeps.writers import ACTIONS, KEYS, full_store
from ..writer_casework import publish_case
from .forking import parent
from .segmenting import cut_files
from .tags import Tags, tagging, tags_of_full_store

WITH_FIELDS_IN_CHAIN = ("tags", "file-milestones", "settings")
CHAIN_FEATURES = (*WITH_FIELDS_IN_CHAIN, "xxh3", "origin")
STORE_FEATURES = ("segments", *CHAIN_FEATURES)
RULES = {
    "segments": "FEA-4",
    "tags": "FEA-8",
    "file-milestones": "FEA-15",
    "settings": "FEA-10",
    "xxh3": "FEA-20",
    "origin": "ORG-11",
}
SETTINGS: Json = {
    "bucket": [{"name": "sse", "value": "aws:kms"}, {"name": "sse_kms_key_id", "value": "a/b"}],
    "exclude": ["logs/", "*.env", "./Cache//"],
    "has_anchor_every": 2,  # any value but 0 is true
    "anchor_every": 2**63 + 2**32 + 2**16 + 2**8 + 1,
    "plain_containers": 128,
}
# None matches a file, so the policy drops nothing. A writer that tidies, sorts or merges them is wrong.
MILESTONES = [
    {"glob": glob, "keep_steps": steps, "keep_every": every}
    for glob, steps, every in [
        ("*.none", 2, 0),
        ("none/", 0, 1),
        ("*.none", 3, 1000),
        ("./None//", 4, 4),
        ("", 5, 2**16 + 1),
        (" [n\u00f6\\ ", 0, 2**32),
        ("*.none", 2**64 - 1, 2**64 - 1),
        ("*.none", 3, 1000),
        ("a/../none", 0, 0),
    ]
]


def fields_of(features: Collection[str], tags: Tags, rules: list[Json] = MILESTONES) -> Edits:
    """The chain's part of these features, without their names."""
    fields = {
        "tags": {"chain.tags": tagging(tags)["chain.tags"]},
        "file-milestones": {"chain.retention": lambda old: (old or {}) | {"files": rules}},
        "settings": {"chain.settings": SETTINGS},
        "origin": {"chain.origin": parent().origin},
    }
    return {path: value for name in features for path, value in fields.get(name, {}).items()}


def using(features: Collection[str], tags: Tags, steps: Collection[int]) -> Edits:
    """Only the manifests of `steps` use the features."""
    places = {"config.json": [(1, 8), (11, 1)], "state.bin": [(2, 3)], "counter": [(1, 1)]}
    cutting = {f"layout{number}": cut_files(places) for number in steps if "segments" in features}
    hashing = {f"layout{number}.xxh3": True for number in steps if "xxh3" in features}
    names = [name for name in features if name in CHAIN_FEATURES]
    lending = {"lender": parent()} if "origin" in features else {}
    return cutting | hashing | lending | fields_of(features, tags) | {"chain.write_features": names}


def ids_of(features: Collection[str]) -> str:
    return " ".join([*(RULES[name] for name in features), "FEA-12", "WRI-11"])


def onto_full_store(features: list[str], start: int, steps: list[int], style: Style | None = None) -> Case:
    key, edits = KEYS[-1] if start else None, using(features, tags_of_full_store(start), (1, 3, 4, 5, 7))
    store = full_store(start, 2 if start else 0, key, style, edits=edits)
    checkpoints = {start + step: small(step) | {"state.bin": b"other"} for step in steps}
    return publish_case(ids_of(features), "ok", checkpoints, store, key, steps[0] <= 50, audit_only=True)


def onto_edited_store(features: list[str], history: str) -> Case:
    """The history makes a commit of its own due, or has given the records new serials."""
    count, gap = 400 if history == "400-records" else 3, 1000 * (history == "old-anchor")
    serials = [1, *range(2 + gap, count + 1 + gap)]
    store = Store(serials=serials)
    tagged = [serials[0], serials[count // 2], serials[-1]]
    store.edit.edits |= using(features, list(zip("abc", tagged, strict=True)), (1, count))
    store.chain |= {"tags": store.edit.edits.pop("chain.tags", []), "last_anchor_serial": 1}
    for number in range(1, count + 1):
        store.add(10 * number, {"counter": number.to_bytes(2)}, [0] if count > 3 else [])
    if history == "insert":
        store.insert(15, {"counter": b"in"})
    head: Tree = {"counter": count.to_bytes(2)}
    steps = {10 * count: head} if history == "repeat" else {5000: small(1), 5001: small(2)}
    return publish_case(ids_of(features), "ok", steps, store, audit_only=True)


def onto_small_store(ids: str, outcomes: str, edits: Edits) -> Case:
    return publish_case(ids, outcomes, {30: small(3)}, small_store(2, edits), audit_only=True)


def carried_over() -> Plans:
    """Implementations differ in what they have, so each set is one that some have and no more."""
    sets = [[name] for name in STORE_FEATURES] + [["tags", "segments", "file-milestones"]]
    sets += [[*reversed(STORE_FEATURES[:count])] for count in (4, 5, 6)]
    for features in sets:
        label, names = f"-with-{len(features)}" * (len(features) > 1), " ".join(features)
        for (action, steps), start in product(ACTIONS.items(), (0, 2**53)):
            about = f"A store has every field set, above {start}, and uses {features} ({action})."
            planned = plan(
                f"writer/keep-{action}-{start.bit_length()}{label}",
                about,
                onto_full_store,
                features,
                start,
                steps,
            )
            is_probe = (
                len(features) == 1 and features != ["segments"] and action in ("next-step", "rewind-head")
            )
            yield needing(names, planned, IfLacking.REFUSED if is_probe else IfLacking.SKIPPED)
        style = Style(defaults=True, share=True, vtables_last=True, unknown_fields=True)
        about = f"A chain that uses {features} has defaults written out, shared parts and unknown fields."
        yield needing(
            names, plan(f"writer/keep-odd-buffers{label}", about, onto_full_store, features, 0, [35], style)
        )
        for history in "old-anchor", "400-records", "insert", "repeat":
            about = f"A store that uses {features} takes a step, in this state: {history.replace('-', ' ')}."
            yield needing(
                names, plan(f"writer/keep-{history}{label}", about, onto_edited_store, features, history)
            )


def partly_named() -> Plans:
    """The fields of all features are there, and only those of the named ones may count afterwards."""
    fields = fields_of([*WITH_FIELDS_IN_CHAIN, "origin"], [("a", 1)])
    for count in range(len(WITH_FIELDS_IN_CHAIN)):
        for named in combinations(WITH_FIELDS_IN_CHAIN, count):
            about = f"The chain has the fields of all features, and names only {list(named)}."
            edits = fields | {"chain.write_features": list(named)}
            planned = plan(
                f"writer/keep-only-{'-'.join(named) or 'none'}",
                about,
                onto_small_store,
                "FEA-1 FEA-12",
                "ok",
                edits,
            )
            yield needing(" ".join(named), planned) if named else needing("tags", planned, IfLacking.SAME)


def lone_fields() -> Plans:
    """A writer that looks at one field to decide whether a feature is in use loses the others."""
    plain = {"glob": "*.none", "keep_steps": 1}
    table: list[tuple[str, str, Edits]] = [
        *(("settings", name, {"chain.settings": {name: SETTINGS[name]}}) for name in SETTINGS),
        *(
            (
                "file-milestones",
                f"rule-{at}-of-{every}",
                fields_of(
                    ["file-milestones"],
                    [],
                    [plain] * at + [plain | {"keep_every": every}] + [plain] * (2 - at),
                ),
            )
            for at, every in [(0, 7), (1, 2**32), (2, 2**63)]
        ),
        (
            "file-milestones",
            "rule",
            fields_of(["file-milestones"], [], [{"glob": "*.none", "keep_every": 1}]),
        ),
        *((name, "name", {}) for name in CHAIN_FEATURES),
    ]
    for feature, label, edits in table:
        about = f"All that the chain has of {feature} is this: {label.replace('-', ' ')}."
        named = edits | {"chain.write_features": [feature]}
        yield needing(
            feature,
            plan(f"writer/keep-lone-{label}", about, onto_small_store, ids_of([feature]), "ok", named),
        )
    for feature in CHAIN_FEATURES:
        edits = using([feature], [("a", 1)], ())
        twice = edits | {"chain.write_features": [feature] * 2}
        about = "The chain names the feature twice."
        yield needing(
            feature, plan("writer/keep-named-twice", about, onto_small_store, ids_of([feature]), "ok", twice)
        )


def cases() -> Plans:
    yield from carried_over()
    yield from partly_named()
    yield from lone_fields()
