"""The inspection of what `publish` and `diff` wrote."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from minipack import delta_file, files
from minipack.edges import Edge
from minipack.features.origin import Places
from minipack.features.settings import exclusion, is_anchor_due
from minipack.flatbuffers import Table, parse
from minipack.model import Checkpoint, Layout
from minipack.objects import FILE_PAGE, TENSOR_PAGE
from minipack.signatures import Grant, Signer
from runner.cases import Case, Json
from runner.files import write_tree
from runner.trial import Trial, demand

from .stored_run import StoredRun, check_spans, must_be_valid
from .succession import check_commits, check_fields, check_new_edges, check_objects, check_record, same


class FreshValues(NamedTuple):
    run: bytes
    attempts: list[bytes]
    keys: set[str]


@contextmanager
def store_as_given(trial: Trial, folder: str) -> Iterator[StoredRun | None]:
    given = {name: content for name, content in trial.inputs.items() if name.startswith(f"{folder}/")}
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(given, Path(scratch))
        yield StoredRun(Path(scratch, folder)) if f"{folder}/chain" in given else None


def places_of(request: Json, directory: Path) -> Places:
    return Places(tuple(directory / path for path in request.get("origins", [])), request.get("hub"))


def read_as(path: Path, layout: Layout) -> Checkpoint:
    """The checkpoint at `path`, with the kinds that the writer chose."""
    with must_be_valid(f"MOD-11: {path.name}, read with the writer's kinds,"):
        return files.load(path, {file.path: file.kind for file in layout.files}, "mismatch")


def paths_in(root: Path) -> Iterator[str]:
    """Those of its files and its empty directories."""
    for folder, folders, names in os.walk(root):
        prefix = f"{folder}/".removeprefix(f"{root}/")
        yield from (prefix + name for name in names)
        if prefix and not folders and not names:
            yield prefix[:-1]


def check_content(built: Checkpoint, path: Path, settings: Table | None) -> None:
    given = read_as(path, built.layout)
    demand(built.layout.tensors == given.layout.tensors, f"MOD-11: the tensors are not those of {path.name}")
    for item, (found, wanted) in enumerate(zip(built.items, given.items, strict=True)):
        is_same = (
            b"".join(found) == b"".join(wanted) if item in built.layout.plain_hashes else found == wanted
        )
        demand(is_same, f"WRI-10: the bytes are not those of {path.name}")
    kept = sorted(filterfalse(exclusion(settings), paths_in(path)))
    same(f"the list of files of {path.name}", kept, [file.path for file in built.layout.files], "WRI-10")


def check_settings_obeyed(run: StoredRun, record: Table) -> None:
    settings, bases = run.body.settings, {edge.base_serial for edge in record.edges}
    is_plain = "segments" not in run.manifest(record).read_features
    demand(is_plain or not settings.plain_containers, f"FEA-10: step {record.step} names `segments`")
    if settings.has_anchor_every and any(bases):
        is_due = is_anchor_due(run.chain, run.records[max(bases)], settings.anchor_every)
        demand(
            is_due == (0 in bases),
            f"FEA-10: step {record.step} should {'' if is_due else 'not '}have an anchor",
        )


def check_kind(run: StoredRun, record: Table) -> None:
    wanted, found = ("xxh3" in it for it in (run.body.write_features, run.manifest(record).read_features))
    same(f"whether the manifest of step {record.step} names `xxh3`", wanted, found, "FEA-20")


def check_first_chain(new: StoredRun, request: Json) -> None:
    seed, features = request["key"], ["xxh3"] if request.get("digest") == "xxh3" else []
    features = ["origin"] * ("origin" in request and bool(new.body.origin)) + features
    grants = [Grant(Signer(bytes.fromhex(seed)).key, 0, bytes(64))] if seed else []
    same("the list of key grants", grants, new.chain.grants, "SIG-2")
    same("the epoch", 0, new.body.epoch, "WRI-12")
    same("the range of pruned steps", None, new.body.pruned, "WRI-12")
    same("the list of write features", features, sorted(set(new.body.write_features)), "WRI-12, FEA-20")


def audit_publish(
    old: StoredRun | None, directory: Path, request: Json, since: int | None = None
) -> FreshValues:
    """For a request that has added a record for each of its checkpoints."""
    new = StoredRun(directory / request["store"], places_of(request, directory))
    check_fields(old, new, ()) if old else check_first_chain(new, request)
    attempts, keys = check_commits(old, new), check_objects(old, new, since)
    steps = [int(entry["step"]) for entry in request["checkpoints"]]
    head = old.chain.head.serial if old else 0
    serials = range(head + 1, head + 1 + len(steps))
    same("the list of serials", [*(old.records if old else ()), *serials], list(new.records), "WRI-14")
    for serial, record in old.records.items() if old else ():
        check_record(record, new.records[serial], bool(record.abandoned) or record.step >= min(steps))
    built = check_new_edges(old, new)
    for serial, step, entry in zip(serials, steps, request["checkpoints"], strict=True):
        record = new.records[serial]
        same(f"the step of the record with the serial {serial}", step, record.step, "WRI-14")
        demand(
            not record.abandoned and not record.dropped_files, f"WRI-10: step {step} is not whole and live"
        )
        earlier = [new.live[number].manifest.sha256 for number in new.live if number < step]
        is_parent = new.manifest(record).parent in (None, *earlier[-1:])
        demand(is_parent, f"WRI-2: the manifest of step {step} names another parent than the step before it")
        check_content(built[serial], directory / entry["path"], new.body.settings)
        check_kind(new, record)
        if new.body.settings:
            check_settings_obeyed(new, record)
    return FreshValues(new.chain.run, attempts, keys)


def audit_diff(directory: Path, request: Json) -> None:
    """Checks what a reader has no need to: that the layout is the header's, and that spans fit."""
    with must_be_valid("the delta file"):
        frames = delta_file.read_frames((directory / request["out"]).read_bytes(), None)
        begin = parse("DeltaBegin", frames[delta_file.BEGIN][0])
        listed = delta_file.read_list(FILE_PAGE, frames[delta_file.BASE_FILES], begin.read_features)
        base = delta_file.read_base(directory / request["base"], listed, begin.base_block_count).layout
        tensors = delta_file.read_list(TENSOR_PAGE, frames[delta_file.TENSORS])
        target_files = delta_file.read_list(FILE_PAGE, frames[delta_file.FILES], begin.read_features)
        target = Layout(target_files, base.tensors if begin.same_tensors else tensors)
        edge = Edge(target.block_count, base.block_count, delta_file.read_spans(frames[delta_file.SPANS]), {})
    check_spans(edge, base, target, "the delta file")
    described = read_as(directory / request["target"], target).layout.tensors
    demand(target.tensors == described, "MOD-11: the tensors are not those of the target's headers")


def is_repeat(old: StoredRun | None, request: Json) -> bool:
    return bool(old and int(request["checkpoints"][0]["step"]) in old.live and not request["rewind"])


def audit_writer(trial: Trial, case: Case, succeeded: bool) -> None:
    request = case.request
    if request["operation"] == "diff" and succeeded:
        audit_diff(trial.directory, request)
    if request["operation"] != "publish":
        return
    if succeeded:
        with store_as_given(trial, request["store"]) as old:
            if not is_repeat(old, request):
                audit_publish(old, trial.directory, request)
                return
    trial.check_inputs()  # WRI-14: a repeat changes nothing, and neither does a refusal
