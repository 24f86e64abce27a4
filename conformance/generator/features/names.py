"""A feature's name counts only in the lists that are for it, and only as it is spelled."""

from runner.features import FEATURES, IfLacking

from ..planning import Plans, Setting, from_snapshot, in_delta_file, in_store, needing, plan
from .commits import CHAIN_FEATURES, fields_of, onto_small_store

# Each object that has `read_features`, with the profile and the setting that lead to it.
READ_LISTS: list[tuple[str, Setting, str]] = [
    ("delta-file", in_delta_file, "begin"),
    *(("chain", in_store, stage) for stage in ("chain", "manifest3", "anchor1", "delta3")),
    *(("loco", from_snapshot, stage) for stage in ("round2", "r2c2", "snapshot")),
]
# The one of those stages in which a feature may be named.
PLACES = {"segments": "manifest3", "xxh3": "manifest3", "delta-segments": "begin", "origin": "anchor1"}


def near(name: str) -> list[list[str]]:
    """Lists that an implementation of `name` does not know all of."""
    spellings = [name.upper(), name.title(), name[:-1], f"{name}2", f"x-{name}", f" {name}", f"{name}\0"]
    spellings += [name.replace("s", "\u017f"), name.replace("-", "_"), f"{name},{name}"]
    return [[it] for it in spellings if it != name] + [[name, "x-a"], ["x-a", name], [name, "", name]]


def misnamed(feature: str) -> Plans:
    ids = "FEA-11 VER-2"
    for profile, setting, stage in READ_LISTS:
        is_its_place = stage == PLACES.get(feature)
        for number, names in enumerate(near(feature) if is_its_place else [[feature]]):
            name = f"near-name-{number}" if is_its_place else f"named-in-{stage}"
            about, edits = f"The `read_features` of {stage} are {names}.", {f"{stage}.read_features": names}
            yield plan(f"{profile}/{name}", about, setting, ids, "unsupported", edits)
    for number, names in enumerate(near(feature) if feature in CHAIN_FEATURES else [[feature]]):
        about, edits = f"The write features are {names}.", {"chain.write_features": names}
        yield plan(
            f"writer/near-name-{number}", about, onto_small_store, "FEA-11 VER-4", "unsupported", edits
        )
    about = f"A reader meets {feature} among the write features."
    written = fields_of([feature], [("a", 1)]) | {"chain.write_features": ["x-a", feature]}
    yield plan("chain/read-despite-write-feature", about, in_store, "VER-3", "ok", written)


def cases() -> Plans:
    return (needing(feature, it, IfLacking.SAME) for feature in FEATURES for it in misnamed(feature))
