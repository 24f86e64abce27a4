"""All cases: the stored ones and how they are saved, and those that are made at run time."""

import gc
import io
import json
import re
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from runner.cases import ARCHIVE, Case, Catalog, Json, Scenario, group_of, load, stored_cases
from runner.files import Tree, write_tree

from .casework import Named
from .descriptions import description_of
from .planning import Planned

SUITES = {
    "blocks": ["plane_payloads", "residual_payloads"],
    "delta-file": ["frames", "layouts", "flatbuffers"],
    "chain": ["manifests", "edges", "records", "reading", "following"],
    "signatures": ["signatures"],
    "writer": ["writing"],
    "segments": ["segments"],
    "loco": ["loco_numbers", "loco_bundles", "loco_rounds"],
}
SWEEPS = [
    "codes",
    "wide_fields",
    "wide_values",
    "lone_faults",
    "orders",
    "buffers",
    "bases",
    "weak_keys",
    "scale",
    "text",
    "contributions",
    "writers",
    "large_writes",
]
FEATURES = [
    "names",
    "unnamed",
    "buffers",
    "segments",
    "containers",
    "tags",
    "settings",
    "xxh3",
    "delta_segments",
    "origin",
    "commits",
]
BEHAVIOUR = [
    "held_tensors",
    "local_copies",
    "web_reading",
    "races",
    "pruning",
    "mirrors",
    "editing",
    "features",
]
MOST_LOOSE_FILES, MOST_LOOSE_BYTES = 9, 16 << 10


def all_cases() -> Named:
    """A name starts with the first requirement, so a listing is in the order of the specification's files."""
    for profile, suites in SUITES.items():
        for suite in suites:
            for name, case in import_module(f"{__package__}.suites.{suite}").cases():
                full_name = f"{profile}/{case.requirements[0]}-{name}".lower().replace("_", "-")
                yield full_name, replace(case, description=description_of(full_name))


def described(planned: Planned) -> Case | Scenario:
    gc.disable()  # It would walk the tables of a large case again and again, and find nothing.
    try:
        return replace(planned.listing.make(), description=planned.description)
    finally:
        gc.enable()


def generated_cases() -> Catalog:
    catalog: Catalog = {}
    folders = {"sweeps": SWEEPS, "features": FEATURES, "behaviour": BEHAVIOUR}
    for module in (f"{folder}.{name}" for folder, names in folders.items() for name in names):
        for planned in import_module(f"{__package__}.{module}").cases():
            assert planned.name not in catalog, f"two cases are named {planned.name}"
            catalog[planned.name] = replace(planned.listing, make=partial(described, planned))
    return catalog


def needs_archive(inputs: Tree) -> bool:
    """Whether the files are too many or too large, or may not survive git and every file system."""
    if len(inputs) > MOST_LOOSE_FILES or sum(len(data or b"") for data in inputs.values()) > MOST_LOOSE_BYTES:
        return True
    return any(data is None or not re.fullmatch(r"[a-z0-9_./-]{1,60}", path) for path, data in inputs.items())


def save(name: str, case: Case, directory: Path) -> None:
    fields: Json = {"profile": group_of(name), "description": case.description}
    fields |= {"requirements": case.requirements, "request": case.request}
    fields |= {"expect": case.expect, "then": case.then} if case.then else {"expect": case.expect}
    write_tree({"case.json": json.dumps(fields, indent=1).encode() + b"\n"}, directory)
    inputs: Tree = {path: it for path, it in case.inputs.items() if it is None or isinstance(it, bytes)}
    assert len(inputs) == len(case.inputs), (
        "only a case that is made at run time may have links or huge files"
    )
    if not needs_archive(inputs):
        write_tree(inputs, directory)
        return
    with tarfile.open(directory / ARCHIVE, "w:xz", encoding="utf-8", preset=3) as archive:
        for path, data in inputs.items():
            item = tarfile.TarInfo(path)
            item.size = len(data or b"")
            item.type, item.mode = (tarfile.DIRTYPE, 0o755) if data is None else (tarfile.REGTYPE, 0o644)
            archive.addfile(item, io.BytesIO(data or b""))


def outdated(root: Path) -> Iterator[tuple[str, Case | None]]:
    """The cases that differ from those in `root`, and None for those that are only there.

    Archives are compared by their content, because xz's output changes with its version.
    """
    stored, seen = stored_cases(root), set()
    for name, case in all_cases():
        assert name not in seen, f"two cases are named {name}"
        seen.add(name)
        if not (root / name / "case.json").exists() or load(root / name) != case:
            yield name, case
    yield from ((name, None) for name in stored if name not in seen)


def update(root: Path) -> int:
    count = 0
    for name, case in outdated(root):
        shutil.rmtree(root / name, ignore_errors=True)
        if case:
            save(name, case, root / name)
        count += 1
    return count
