"""The FlatBuffers rules on each part of a feature's fields. They hold where it is named, and nowhere else."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import product

from runner.cases import Case, Json
from runner.features import IfLacking

from ..edits import Edits, extend
from ..flat import Buffer, Style
from ..planning import Planned, Plans, Setting, in_store, needing, plan
from ..sweeps.buffers import at_expansion_limit, defects, raised, sample_buffer
from .commits import WITH_FIELDS_IN_CHAIN, fields_of, onto_small_store
from .forking import in_fork
from .segmenting import cut_files
from .segments import claimed, with_claimed
from .unnamed import CHAIN_USERS, FILE_PAGES, in_edge, in_file

# What the names of a feature's parts of a buffer have in them.
PARTS = {
    "segments": "segments|plain_hash",
    "delta-segments": "segments|plain_hash",
    "tags": "^root-tags",
    "file-milestones": "files-0-keep_every",
    "settings": "^root-settings",
    "origin": "^root-(origin|borrowed)|borrowed_size",
}
REQUIRED = {"tags": ["tags.0.name"], "settings": ["settings.bucket.0.name", "settings.bucket.0.value"]}


def wild_parts(buffer: Buffer) -> dict[str, tuple[str, str, Style]]:
    """As `defects`, for fields and targets that lie outside the buffer."""
    found = {}
    for field in (mark[:-1] for mark in buffer.marks if mark[-1] == "#" and not re.search(r"\.[1-9]", mark)):
        name, about = field.replace(".", "-"), f"lies outside it ({field})"
        found[f"{name}-wild-entry"] = "FLT-4", about, Style(damage=raised(f"{field}#", 15, 2))
        if field in buffer.kinds:
            found[f"{name}-wild-pointer"] = "FLT-1", about, Style(damage=raised(f"{field}@", 30))
    return found


def breaches(
    feature: str, setting: Setting, stage: str, fields: Edits
) -> Iterator[tuple[str, str, str, Edits]]:
    """A name, the rule, a description and the edits."""
    sample = sample_buffer(setting, stage, fields)
    for name, (rule, about, style) in (defects(sample) | wild_parts(sample)).items():
        if re.search(PARTS[feature], name):
            edits = fields | {f"{stage}.style": style}
            yield name.removeprefix("root-"), rule, f"A part of a buffer {about}", edits
    for path in REQUIRED.get(feature, []):
        yield (
            f"{path.replace('.', '-')}-absent",
            "FLT-7",
            f"{path} is absent",
            fields | {f"chain.{path}": None},
        )


def refused(feature: str, name: str, setting: Setting, stage: str, fields: Edits) -> Plans:
    for fault, rule, about, edits in breaches(feature, setting, stage, fields):
        outcomes = "malformed limit" if fault.endswith("count") else "malformed"
        yield needing(feature, plan(f"{name}-{fault}", f"{about}.", setting, rule, outcomes, edits))


def for_everyone(feature: str, planned: Planned) -> Planned:
    """Version 0.2.0 of the specification let a reader refuse such a buffer."""
    return needing(feature, planned, IfLacking.SAME, needs_describe=True)


def ignored(feature: str, name: str, setting: Setting, stage: str, fields: Edits) -> Plans:
    for fault, _, about, edits in breaches(feature, setting, stage, fields):
        about += ", in a feature that is not named."
        yield for_everyone(feature, plan(f"{name}-{fault}", about, setting, "FEA-1", "ok", edits))


def sharing_segments(excess: int, outcome: str) -> Case:
    files = [claimed(300, [(i, 1) for i in range(300)], path=f"m{number:02}") for number in range(40)]

    def padded(spare: int) -> Edits:
        return {"layout1.files.1.path": extend("-" * spare)}

    setting = partial(with_claimed, files)
    return at_expansion_limit(setting, "files1", padded, excess, outcome)


def sharing_globs(feature: str, is_named: bool, excess: int, outcome: str) -> Case:
    """Forty rules share a glob. The feature's fields bring the chain to its limit, if they count."""
    fields = fields_of([feature], [("a", 1), ("b", 2)]) | {"chain.write_features": [feature] * is_named}

    def padded(spare: int) -> Edits:
        rules: list[Json] = [{"glob": glob} for glob in ["-" * spare, *["x" * 2000] * 40]]
        return {"chain.retention": {"files": rules}} | (fields if is_named else {})

    return at_expansion_limit(onto_small_store, "chain", padded, excess, outcome, {} if is_named else fields)


def expansion() -> Plans:
    for excess, outcome in (0, "ok"), (1, "limit"):
        about = f"With the feature's fields, a buffer expands to 16 times its size and {excess} bytes."
        yield needing(
            "segments", plan(f"chain/buffer-expansion-{outcome}", about, sharing_segments, excess, outcome)
        )
        for feature in REQUIRED:
            name = f"writer/buffer-expansion-{outcome}"
            yield needing(feature, plan(name, about, sharing_globs, feature, True, excess, outcome))
    for feature in REQUIRED:
        about = (
            "Without the fields of a feature that is not named, a chain expands to just 16 times its size."
        )
        yield for_everyone(
            feature, plan("writer/unnamed-expansion", about, sharing_globs, feature, False, 0, "ok")
        )


def cases() -> Plans:
    for label, profile, setting, stage in FILE_PAGES[:3]:
        yield from ignored("segments", f"{profile}/unnamed-{label}", setting, stage, in_file(stage, "valid"))
    cut: Edits = {"layout3": cut_files({"config.json": [(2, 5)]})}
    yield from refused("segments", "chain/buffer", in_store, "files3", cut)
    uncut = in_file("files3", "plain-hash-alone") | {"manifest3.read_features": ["segments"]}
    yield from refused("segments", "chain/buffer-uncut", in_store, "files3", uncut)
    for label, profile, setting, stage in FILE_PAGES[:2]:
        in_delta: Edits = {f"{stage.removesuffix('files')}layout": cut_files({"config.json": [(2, 5)]})}
        yield from refused("delta-segments", f"{profile}/buffer-{label}", setting, stage, in_delta)
    with_files: Edits = {"anchor1.origin_files": [{"path": "a", "size": 1}]}
    yield from refused("origin", "chain/buffer", in_fork, "anchor1", with_files)
    about, edits = "A file of the origin has no path.", with_files | {"anchor1.origin_files.0.path": None}
    yield needing("origin", plan("chain/buffer-path-absent", about, in_fork, "FLT-7", "malformed", edits))
    for stage in "anchor1", "delta2":
        yield from ignored("origin", f"chain/unnamed-{stage}", in_store, stage, in_edge(stage, "valid"))
    with_size: Edits = {"record1.edges.0.borrowed_size": 16}
    for profile, setting in CHAIN_USERS:
        yield from ignored("origin", f"{profile}/unnamed-record", setting, "chain", with_size)
    for feature, (profile, setting) in product([*WITH_FIELDS_IN_CHAIN, "origin"], CHAIN_USERS):
        fields = fields_of([feature], [("a", 1)], [{"glob": "*.none", "keep_every": 5}])
        yield from ignored(feature, f"{profile}/unnamed", setting, "chain", fields)
        if profile == "writer":  # A reader by number need not look at them.
            named = fields | {"chain.write_features": [feature]}
            yield from refused(feature, "writer/buffer", setting, "chain", named)
    yield from expansion()
