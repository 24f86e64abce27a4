"""A feature counts only where it is named, in the one list that is for it, and as it is spelled."""

import re
from collections.abc import Callable, Iterator
from itertools import product

from runner.cases import Case
from runner.features import FEATURES, IfLacking

from ..casework import restore_case, small_store
from ..edits import Edits
from ..flat import Buffer, Style
from ..model import sha256
from ..planning import (
    Plans,
    Setting,
    from_snapshot,
    in_delta_file,
    in_inlining_store,
    in_store,
    needing,
    plan,
)
from ..sweeps.buffers import defects, raised, sample_buffer
from .commits import CHAIN_FEATURES, fields_of, onto_small_store
from .segmenting import cut_files

SAME = IfLacking.SAME
# Each object that has `read_features`, with the profile and the setting that lead to it.
READ_LISTS: list[tuple[str, Setting, str]] = [
    ("delta-file", in_delta_file, "begin"),
    *(("chain", in_store, stage) for stage in ("chain", "manifest3", "anchor1", "delta3")),
    *(("loco", from_snapshot, stage) for stage in ("round2", "r2c2", "snapshot")),
]


def near(name: str) -> list[list[str]]:
    """Lists that an implementation of `name` does not know all of."""
    spellings = [name.upper(), name.title(), name[:-1], f"{name}2", f"x-{name}", f" {name}", f"{name}\0"]
    spellings += [name.replace("s", "\u017f"), name.replace("-", "_"), f"{name},{name}"]
    return [[it] for it in spellings if it != name] + [[name, "x-a"], ["x-a", name], [name, "", name]]


def places() -> Plans:
    for feature, (profile, setting, stage) in product(FEATURES, READ_LISTS):
        if (feature, stage) != ("segments", "manifest3"):
            about, edits = (
                f"{feature} is in the `read_features` of {stage}.",
                {f"{stage}.read_features": [feature]},
            )
            planned = plan(
                f"{profile}/named-in-{stage}", about, setting, "FEA-11 VER-2", "unsupported", edits
            )
            yield needing(feature, planned, SAME)
    for number, names in enumerate(near("segments")):
        about, edits = f"The manifest names {names}.", {"manifest3.read_features": names}
        yield needing(
            "segments",
            plan(f"chain/near-name-{number}", about, in_store, "VER-2", "unsupported", edits),
            SAME,
        )
    lists = {name: near(name) for name in CHAIN_FEATURES} | {"segments": [["segments"]]}
    for feature in FEATURES:
        for number, names in enumerate(lists[feature]):
            about, edits = f"The write features are {names}.", {"chain.write_features": names}
            planned = plan(
                f"writer/near-name-{number}", about, onto_small_store, "FEA-11 VER-4", "unsupported", edits
            )
            yield needing(feature, planned, SAME)
        edits = fields_of([feature], [("a", 1)]) | {"chain.write_features": ["x-a", feature]}
        about = f"A reader meets {feature} among the write features."
        yield needing(
            feature, plan("chain/read-despite-write-feature", about, in_store, "VER-3", "ok", edits), SAME
        )


def by_tag(ids: str, outcomes: str, edits: Edits) -> Case:
    return restore_case(ids, outcomes, small_store(2, edits), 1, "a")


def in_files(stage: str, file: int, **fields: object) -> Edits:
    """Only the page changes. The blocks and the digests stay those of a plain file."""
    return {f"{stage}.files.{file}.{name}": value for name, value in fields.items()}


def unnamed_segments() -> Plans:
    """File 0 is config.json, of 14 bytes, and file 1 a safetensors file."""
    other = sha256(b"of nothing")
    table: dict[str, tuple[int, dict[str, object]]] = {
        "valid": (0, {"segments": [[2, 5, 0]], "plain_hash": other}),
        "whole-file": (0, {"segments": [[0, 14, 0]], "plain_hash": other}),
        "plain-hash-alone": (0, {"plain_hash": other}),
        "without-plain-hash": (0, {"segments": [[2, 5, 0]]}),
        "invalid": (0, {"segments": [[9, 99, 0], [0, 0, 0]], "plain_hash": other}),
        "in-safetensors": (1, {"segments": [[2, 5, 0]], "plain_hash": other}),
        "too-many": (0, {"segments": [bytes(24)] * (2**16 + 1), "plain_hash": other}),
    }
    for (name, (file, fields)), (label, profile, setting, stage) in product(table.items(), FILE_PAGES):
        about = f"A file has the feature's fields ({name.replace('-', ' ')}), and nothing names it ({label})."
        planned = plan(
            f"{profile}/unnamed-{name}-{label}",
            about,
            setting,
            "FEA-1",
            "ok",
            in_files(stage, file, **fields),
        )
        yield needing("segments", planned, SAME)
    edits = in_files("files3", 0, **table["valid"][1]) | {"layout2": cut_files({"config.json": [(2, 5)]})}
    about = "Only the step before names the feature, and both have its fields."
    yield needing("segments", plan("chain/unnamed-after-named", about, in_store, "FEA-1", "ok", edits))


FILE_PAGES: list[tuple[str, str, Setting, str]] = [
    ("base", "delta-file", in_delta_file, "base_files"),
    ("target", "delta-file", in_delta_file, "files"),
    ("stored", "chain", in_store, "files3"),
    ("inlined", "chain", in_inlining_store, "files3"),
    ("parent", "writer", onto_small_store, "files2"),
]
UNNAMED: dict[str, dict[str, object]] = {
    "tags": {
        "bad-name": [{"name": "latest", "serial": 1}, {"name": "!", "serial": 1}],
        "repeated": [{"name": "a", "serial": 1}] * 2,
        "without-records": [{"name": "a", "serial": 0}, {"name": "b", "serial": 3}],
        "too-many": [{"name": f"t{i:04}", "serial": 1} for i in range(4097)],
    },
    "settings": {
        "excluding-all": {"exclude": ["*"]},
        "repeated": {"bucket": [{"name": "a", "value": ""}] * 2},
        "too-many": {"exclude": ["x"] * 4097},
    },
}


def unnamed_in_chain() -> Plans:
    for feature, (profile, setting) in product(UNNAMED, [("chain", in_store), ("writer", onto_small_store)]):
        for name, value in UNNAMED[feature].items():
            about = f"The chain does not name {feature}, and has its field ({name.replace('-', ' ')})."
            planned = plan(
                f"{profile}/unnamed-{name}", about, setting, "FEA-1 FEA-12", "ok", {f"chain.{feature}": value}
            )
            yield needing(feature, planned, SAME)
    for number, names in enumerate([[], ["file-milestones"], ["Tags"], ["tag"], ["tags2"]]):
        edits = fields_of(["tags"], [("a", 1)]) | {"chain.write_features": names}
        about = f"The chain has the tag that is asked for, and its write features are {names}."
        planned = plan(f"chain/select-unnamed-{number}", about, by_tag, "FEA-1 FEA-13", "not_found", edits)
        yield needing("tags", planned, needs_describe=True)


def broken_buffers(
    stage: str, edits: Edits, sample: Buffer, part: str
) -> Iterator[tuple[str, str, str, Edits]]:
    """Each breach of the FlatBuffers rules at the marks that match `part`: name, rule, description, edits."""
    found = {name: it for name, it in defects(sample).items() if re.search(part, name)}
    for mark in (mark for mark in sample.marks if mark[-1] == "#" and not re.search(r"\.[1-9]", mark)):
        name, field = mark[:-1].replace(".", "-"), mark[:-1]
        if re.search(part, name):
            wild: dict[str, tuple[str, Callable[[Buffer], None]]] = {"entry": ("FLT-4", raised(mark, 15, 2))}
            wild |= {"pointer": ("FLT-1", raised(f"{field}@", 30))} if field in sample.kinds else {}
            for what, (rule, damage) in wild.items():
                found[f"{name}-wild-{what}"] = rule, f"lies outside it ({field})", Style(damage=damage)
    for name, (rule, about, style) in found.items():
        yield (
            name.removeprefix("root-"),
            rule,
            f"A part of a buffer {about}",
            edits | {f"{stage}.style": style},
        )


def buffer_of(setting: Setting, stage: str, edits: Edits) -> Buffer:
    return sample_buffer(lambda ids, outcomes, more: setting(ids, outcomes, edits | more), stage)


def buffers_of_segments() -> Plans:
    part = "segments|plain_hash"
    for label, profile, setting, stage in FILE_PAGES[:3]:
        fields = in_files(stage, 0, segments=[[2, 5, 0]], plain_hash=bytes(32))
        for name, _, about, edits in broken_buffers(stage, fields, buffer_of(setting, stage, fields), part):
            planned = plan(
                f"{profile}/unnamed-{label}-{name}",
                f"{about}, in an unnamed feature.",
                setting,
                "FEA-1",
                "ok",
                edits,
            )
            yield needing("segments", planned, SAME, needs_describe=True)
    cut: Edits = {"layout3": cut_files({"config.json": [(2, 5)]})}
    for name, rule, about, edits in broken_buffers("files3", cut, buffer_of(in_store, "files3", cut), part):
        yield needing(
            "segments",
            plan(
                f"chain/buffer-{name}",
                f"{about}.",
                in_store,
                rule,
                "malformed limit" if name.endswith("count") else "malformed",
                edits,
            ),
        )


REQUIRED = {"tags": ["tags.0.name"], "settings": ["settings.bucket.0.name", "settings.bucket.0.value"]}
PARTS = {"tags": "^root-tags", "file-milestones": "files-0-keep_every", "settings": "^root-settings"}


def buffers_of_chain(feature: str) -> Plans:
    fields = fields_of([feature], [("a", 1)], [{"glob": "*.none", "keep_every": 5}])
    for is_named in False, True:
        base = fields | {"chain.write_features": [feature] * is_named}
        table = [*broken_buffers("chain", base, buffer_of(in_store, "chain", base), PARTS[feature])]
        for path in REQUIRED.get(feature, []):
            table.append(
                (
                    f"{path.replace('.', '-')}-absent",
                    "FLT-7",
                    f"{path} is absent",
                    base | {f"chain.{path}": None},
                )
            )
        for name, rule, about, edits in table:
            refusal = "malformed limit" if name.endswith("count") else "malformed"
            if is_named:
                yield needing(
                    feature,
                    plan(f"writer/buffer-{name}", f"{about}.", onto_small_store, rule, refusal, edits),
                )
                continue
            for profile, setting in ("chain", in_store), ("writer", onto_small_store):
                planned = plan(
                    f"{profile}/unnamed-{name}",
                    f"{about}, in an unnamed feature.",
                    setting,
                    "FEA-1",
                    "ok",
                    edits,
                )
                yield needing(feature, planned, SAME, needs_describe=True)


def cases() -> Plans:
    for sweep in places, unnamed_segments, unnamed_in_chain, buffers_of_segments:
        yield from sweep()
    for feature in CHAIN_FEATURES:
        yield from buffers_of_chain(feature)
