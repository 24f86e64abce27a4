"""What any commit keeps of the chain before it: "Commits" in spec/writing.md."""

from collections.abc import Collection
from pathlib import Path

from minipack.flatbuffers import TABLES, Table
from minipack.model import Checkpoint
from runner.files import leaves
from runner.trial import FailureError, demand, shortened

from .stored_run import StoredRun, dropped_files, meaning_of_origin

# Each of these has a check of its own.
ALWAYS_CHANGING = {"generation", "commits", "pages", "steps", "last_anchor_serial", "write_features"}
NO_POLICY = Table(keep_steps=0, keep_anchors=0, keep_every=0, files=[])
NO_SETTINGS = Table(bucket=[], exclude=[], has_anchor_every=0, anchor_every=0, plain_containers=0)
NO_HASH = bytes(32)


def generation_in(key: str) -> int:
    return int(key.partition("/")[2].partition("-")[0])


def parts_of(value: object) -> dict[str, object]:
    if isinstance(value, Table):
        return {f".{name}": part for name, part in vars(value).items()}
    return {f"[{i}]": part for i, part in enumerate(value)} if isinstance(value, list | tuple) else {}


def shown(value: object) -> str:
    if isinstance(value, Table):
        return f"{{{', '.join(f'{name}: {shown(part)}' for name, part in vars(value).items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return "absent" if value is None else value.hex() if isinstance(value, bytes) else repr(value)


def difference(what: str, old: object, new: object) -> str:
    """Names the first part that differs, since long values look alike once they are shortened."""
    before, after = parts_of(old), parts_of(new)
    for part in before | after if before and after else ():
        if before.get(part) != after.get(part):
            return difference(what + part, before.get(part), after.get(part))
    return f"{what} is {shortened(shown(new))}, and should be {shortened(shown(old))}"


def same(what: str, old: object, new: object, rule: str = "WRI-11", remark: str = "") -> None:
    if old != new:
        raise FailureError(f"{rule}: {difference(what, old, new)}{remark}")


def meaning_of(body: Table, field: str) -> object:
    """Equal for all the ways to write one value. The fields of a feature that is not named are absent."""
    if field == "origin":
        return meaning_of_origin(body.origin)
    if field == "settings":
        it = body.settings or NO_SETTINGS
        anchor_every = it.anchor_every if it.has_anchor_every else None
        exclude, is_plain = sorted(set(it.exclude)), bool(it.plain_containers)
        return Table(bucket=it.bucket, exclude=exclude, anchor_every=anchor_every, plain_containers=is_plain)
    return getattr(body, field) or (NO_POLICY if field == "retention" else None)


def features_in_use(body: Table) -> set[str]:
    uses = {
        "tags": body.tags,
        "file-milestones": any(rule.keep_every for rule in (body.retention or NO_POLICY).files),
        "settings": meaning_of(body, "settings") != meaning_of(Table(settings=None), "settings"),
    }
    return {name for name, is_used in uses.items() if is_used}


def check_fields(old: StoredRun, new: StoredRun, changing: Collection[str]) -> None:
    same("the run id", old.chain.run.hex(), new.chain.run.hex())
    same("the list of key grants", old.chain.grants, new.chain.grants)
    before, after = old.body.write_features, new.body.write_features
    remark = f"; the write features were {before}, and are {after}" if before != after else ""
    if not new.body.origin and not new.borrows():  # ORG-11 lets it go then.
        changing = [*changing, "origin"]
    for name in (field.name for field in TABLES["Chain"] if field.name not in {*ALWAYS_CHANGING, *changing}):
        same(f"the chain's {name}", meaning_of(old.body, name), meaning_of(new.body, name), remark=remark)
    same("whether the chain names `xxh3`", "xxh3" in before, "xxh3" in after, "FEA-20")
    needless = set(after) - set(before) - features_in_use(new.body)
    demand(not needless, f"WRI-11: the chain now names {sorted(needless)}, which it does not use")


def check_commits(old: StoredRun | None, new: StoredRun) -> list[bytes]:
    """Returns the ids of the new attempts."""
    earlier = old.body.commits if old else []
    count = new.body.generation - (old.body.generation if old else 0)
    demand(count > 0, f"WRI-11: the generation is {new.body.generation}, which is not above the old one")
    added, kept = new.body.commits[:count], new.body.commits[count:]
    demand(
        kept == earlier[: len(kept)], f"WRI-11: the commits after the {count} newest are not the old chain's"
    )
    first_link = old.chain.hash if old else NO_HASH
    known_links = {first_link, NO_HASH, *(commit.previous for commit in earlier)}
    for made, commit in zip(range(count, 0, -1), added, strict=False):
        is_linked = commit.previous == first_link if made == 1 else commit.previous not in known_links
        demand(is_linked, f"WRI-11: new commit {made} of {count} does not name the chain that it replaced")
        known_links.add(commit.previous)
    attempts = [commit.attempt for commit in added]
    unused = set(attempts) - {bytes(16), *(commit.attempt for commit in earlier)}
    demand(len(unused) == len(attempts), "WRI-13: an attempt's id is zero, or has been used before")
    return attempts


def check_record(old: Table, new: Table, abandoned: bool, may_lose: bool = False) -> None:
    """`may_lose` lets it lose edges and files."""
    name = f"the record with the serial {old.serial}"
    same(f"the step of {name}", old.step, new.step)
    same(f"the manifest of {name}", old.manifest, new.manifest)
    same(f"`abandoned` of {name}", abandoned, bool(new.abandoned), "WRI-7")
    if not may_lose:
        same(f"the set of dropped files of {name}", dropped_files(old), dropped_files(new))
        lost = [edge.root.key for edge in old.edges if edge not in new.edges]
        demand(not lost, f"WRI-11: {name} no longer has its entry for {lost}, or that has changed")


def check_objects(old: StoredRun | None, new: StoredRun, since: int | None = None) -> set[str]:
    """Returns the keys that are new. Their attempts began at `old`, or at the generation `since` or later."""
    for path in leaves(old.store) if old else ():
        assert old
        key = path.relative_to(old.store).as_posix()
        if key != "chain" and path.is_file() and (new.store / key).exists():
            demand((new.store / key).read_bytes() == path.read_bytes(), f"WRI-1: {key} was overwritten")
    keys = new.named_keys() - (old.named_keys() if old else set())
    generations = range(
        since if since is not None else old.body.generation if old else 0, new.body.generation
    )
    for key in sorted(keys):
        demand(generation_in(key) in generations, f"WRI-1: no attempt started from the generation in {key}")
        demand(not (old and Path(old.store, key).exists()), f"WRI-1: the key {key} has been used before")
    return keys


def check_new_edges(old: StoredRun | None, new: StoredRun) -> dict[int, Checkpoint]:
    """Returns what they give, by serial."""
    built, last_anchor = {}, old.body.last_anchor_serial if old else 0
    for serial, record in new.records.items():
        known = old.records[serial].edges if old and serial in old.records else []
        for edge in (edge for edge in record.edges if edge not in known):
            built[serial] = new.check_edge(record, edge)
            new.last_read = serial, built[serial]
            last_anchor = last_anchor if edge.base_serial else max(last_anchor, serial)
    same("the chain's last_anchor_serial", last_anchor, new.body.last_anchor_serial)
    return built
