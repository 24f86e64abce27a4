"""The inspection of commits that edit a run: an insert, a restated step, a new key and a change of tags."""

from collections.abc import Collection
from copy import copy
from pathlib import Path

from minipack.flatbuffers import Table
from minipack.model import Checkpoint
from runner.trial import demand

from .stored_run import StoredRun, dropped_files
from .succession import check_commits, check_fields, check_new_edges, check_objects, check_record, same
from .writers import check_content, check_kind


def changed(table: Table, **fields: object) -> Table:
    return Table(**vars(table) | fields)


def check_successor(
    old: StoredRun,
    new: StoredRun,
    since: int | None,
    changing: Collection[str] = (),
    added: Collection[int] = (),
) -> dict[int, Checkpoint]:
    """`new` is `old` with the records `added`. Returns what the new edges give, by serial."""
    same("the list of serials", sorted([*old.records, *added]), list(new.records), "WRI-11, WRI-14")
    check_fields(old, new, changing)
    check_commits(old, new)
    check_objects(old, new, since)
    for serial, record in old.records.items():
        check_record(record, new.records[serial], bool(record.abandoned))
    return check_new_edges(old, new)


def renumbered(old: StoredRun, serials: dict[int, int]) -> StoredRun:
    """What an insert has to make of `old`. It is for comparing, and its steps cannot be read."""

    def moved(table: Table, field: str, **more: object) -> Table:
        serial = getattr(table, field)
        return changed(table, **{field: serials.get(serial, serial)}, **more)

    run = copy(old)
    run.body = moved(old.body, "last_anchor_serial", tags=[moved(tag, "serial") for tag in old.body.tags])
    records = [
        moved(record, "serial", edges=[moved(edge, "base_serial") for edge in record.edges])
        for record in old.records.values()
    ]
    run.records = {record.serial: record for record in records}
    return run


def audit_insert(old: StoredRun, new: StoredRun, step: int, content: Path, since: int | None) -> None:
    serial = old.chain.head.serial + 1
    first_later = min(record.serial for record in old.live.values() if record.step > step)
    later = [each for each in old.records if each >= first_later]
    moved = [each for each in new.records if each > serial]  # These may have gaps.
    same("the number of records behind the new one", len(later), len(moved))
    expected = renumbered(old, dict(zip(later, moved, strict=True)))
    built, record = check_successor(expected, new, since, added=[serial]), new.records[serial]
    same("the step of the new record", step, record.step, "WRI-14")
    demand(not record.abandoned and not record.dropped_files, f"WRI-10: step {step} is not whole and live")
    check_content(built[serial], content, new.body.settings)
    check_kind(new, record)


def live_after_restating(old: StoredRun, restated: Table) -> set[int]:
    """The serials of the old records that are live afterwards."""
    if not restated.abandoned:
        return {record.serial for record in old.live.values() if record.step < restated.step}
    live, bound = set(), restated.step
    for record in reversed(old.records.values()):
        if record.serial < restated.serial and record.step < bound:
            live.add(record.serial)
            bound = record.step
    return live


def audit_restating(old: StoredRun, new: StoredRun, restated: Table, since: int | None) -> None:
    head, live, expected = new.chain.head, live_after_restating(old, restated), copy(old)
    expected.records = {
        serial: changed(record, abandoned=serial not in live) for serial, record in old.records.items()
    }
    moved = {tag.name for tag in new.body.tags if tag.serial == head.serial}
    tags = [
        changed(tag, serial=head.serial) if tag.serial == restated.serial and tag.name in moved else tag
        for tag in old.body.tags
    ]
    expected.body = changed(old.body, tags=tags)
    check_successor(expected, new, since, added=[old.chain.head.serial + 1])
    same("the step of the head", restated.step, head.step, "WRI-7")
    same("the head's set of dropped files", dropped_files(restated), dropped_files(head), "WRI-10")
    demand(head.manifest.sha256 != restated.manifest.sha256, "RED-11: the head has the old record's manifest")
    before, after = old.manifest(restated), new.manifest(head)
    same("the head's checkpoint digest", before.checkpoint_digest, after.checkpoint_digest, "WRI-10")
    same("the head's set of features", set(before.read_features), set(after.read_features), "FEA-12")


def audit_rotation(old: StoredRun, new: StoredRun, key: bytes, since: int | None) -> None:
    same(
        "the list of keys",
        [each.hex() for each in [*old.chain.keys, key]],
        [each.hex() for each in new.chain.keys],
    )
    grant, expected = new.chain.grants[-1], copy(old)
    demand(
        grant.generation > old.body.generation, "SIG-4: the grant is for a generation that another key signed"
    )
    expected.chain = copy(old.chain)
    expected.chain.grants = [*old.chain.grants, grant]
    check_successor(expected, new, since)


def audit_tagging(old: StoredRun, new: StoredRun, name: str, record: Table | None, since: int | None) -> None:
    """Without a `record`, the tag was to be removed."""
    tags = {tag.name: tag.serial for tag in old.body.tags if tag.name != name}
    tags |= {name: record.serial} if record else {}
    found = [(tag.name, tag.serial) for tag in new.body.tags]
    same("the list of tags that count", sorted(tags.items()), found, "FEA-7, FEA-8, FEA-12")
    check_successor(old, new, since, ["tags"])
