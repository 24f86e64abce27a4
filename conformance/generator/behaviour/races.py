"""Writers that meet a rival's commit, a lost reply or a lock."""

import fcntl
import threading
from collections.abc import Callable
from dataclasses import replace

from audit.stored_run import StoredRun
from audit.succession import generation_in
from audit.writers import audit_publish
from runner.cases import Json
from runner.files import Tree, read_tree, write_tree
from runner.trial import Trial, demand

from ..casework import restore_case, small_store, under
from ..flat import flatten
from ..model import sha256
from ..objects import header
from ..planning import Plans
from ..samples import small
from ..store import Store
from ..suites.records import RETENTION
from ..writer_casework import publish_request
from .bucket import LOCATION, Bucket, error
from .dressing import new_store
from .scenarios import check_unchanged, kept_aside, scenario, succeeds
from .web_server import Reply

REQUEST = publish_request([40], None, False)
Rival = Callable[[Store], object]


def prepared(trial: Trial, steps: int = 2) -> tuple[Store, Tree]:
    store = new_store()
    for number in range(1, steps + 1):
        store.add(10 * number, small(number))
    objects = store.commit() if steps else {}
    trial.put(under("step-40", small(4)) | under("store", objects))
    return store, objects


def publishes(trial: Trial, bucket: Bucket, words: str) -> bool:
    with bucket.serving() as fields:
        return succeeds(trial, REQUEST | {"store": LOCATION} | fields, words)


def alone(trial: Trial, steps: int) -> None:
    _, objects = prepared(trial, steps)
    publishes(trial, Bucket(trial.directory / "store"), "ok")
    audit_publish(kept_aside(trial, objects) if steps else None, trial.directory, REQUEST)


def without_preconditions(trial: Trial) -> None:
    _, objects = prepared(trial)
    publishes(
        trial,
        Bucket(trial.directory / "store", has_preconditions=False),
        "usage unsupported conflict unavailable",
    )
    check_unchanged(trial, "store", objects, "STO-15")


def check_after_rival(trial: Trial, has_succeeded: bool, rival: Tree, since: int) -> None:
    """`since` is the lowest generation from which an attempt may still commit."""
    if not has_succeeded:
        return check_unchanged(trial, "store", rival, "WRI-4")
    keys = audit_publish(kept_aside(trial, rival), trial.directory, REQUEST, since=0).keys
    demand(
        min(map(generation_in, keys)) >= since, "WRI-4: an attempt that should have given up was committed"
    )


def against_rival(
    trial: Trial, change: Rival, since: int, steps: int = 2, words: str = "ok conflict rollback"
) -> None:
    store, _ = prepared(trial, steps)
    change(store)
    rival = store.commit()
    check_after_rival(trial, publishes(trial, Bucket(trial.directory / "store", rival), words), rival, since)


def prunes_parent(store: Store) -> None:
    store.add(30, small(3), [0])
    store.chain |= {"steps": store.chain["steps"][2:], "pruned": [10, 20]}


def starts_another_run(store: Store) -> None:
    other = Store(run=bytes(range(1, 17)))
    other.chain["generation"] = 1
    other.add(10, small(7))
    vars(store).update(vars(other))


# A name, what the rival does in words and in deed, and the lowest generation of an attempt that may commit.
RIVALS: list[tuple[str, str, Rival, int]] = [
    ("policy", "stores a policy", lambda store: store.chain.update(retention=RETENTION), 1),
    ("earlier-step", "publishes step 30", lambda store: store.add(30, small(3)), 1),
    ("rewind", "replaces the parent by a rewind", lambda store: store.add(20, small(9), [1]), 1),
    ("pruned-parent", "publishes a step and prunes the parent", prunes_parent, 2),
    ("sweep", "raises the sweep floor past the attempt", lambda store: store.chain.update(sweep_floor=2), 2),
    ("epoch", "starts a new epoch", lambda store: store.chain.update(epoch=1), 2),
    ("other-run", "puts another run in the store's place", starts_another_run, 2),
]


def with_commit_on_top(run: StoredRun) -> bytes:
    """The successor of an unsigned chain, with nothing changed."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        return (
            {name: plain(field) for name, field in vars(value).items()}
            if hasattr(value, "__dict__")
            else value
        )

    fields: Json = {name: plain(value) for name, value in vars(run.body).items()}
    fields |= {
        "generation": run.body.generation + 1,
        "commits": [[b"a rival's commit", run.chain.hash], *fields["commits"]],
    }
    body = flatten("Chain", fields, Store().coder.style)
    sealed = header("Chain") + run.chain.run + bytes(4) + len(body).to_bytes(4, "little") + body
    return sealed + sha256(sealed)


def reply_is_lost(trial: Trial, reply: Reply, is_overtaken: bool) -> None:
    _, objects = prepared(trial)
    bucket = Bucket(trial.directory / "store")

    def lose_first(write: Callable[[], Reply]) -> Reply:
        if bucket.commits:
            return write()
        write()
        if is_overtaken:
            write_tree({"chain": with_commit_on_top(StoredRun(bucket.folder))}, bucket.folder)
        return replace(reply)

    bucket.on_commit = lose_first
    publishes(trial, bucket, "ok")
    audit_publish(kept_aside(trial, objects), trial.directory, REQUEST)


def write_is_delayed(trial: Trial) -> None:
    """No write of the chain is answered, and the first lands after the writer has given up."""
    _, objects = prepared(trial)
    delayed: list[Callable[[], Reply]] = []

    def hold(write: Callable[[], Reply]) -> Reply:
        delayed.append(write)
        return error(503, "SlowDown")

    publishes(trial, Bucket(trial.directory / "store", on_commit=hold), "unavailable")
    demand(delayed, "the writer never tried to commit")
    delayed[0]()
    audit_publish(kept_aside(trial, objects), trial.directory, REQUEST)


def directory_is_locked(trial: Trial) -> None:
    """A rival holds the lock for a second, and commits at the end of it."""
    store, objects = prepared(trial)
    store.add(30, small(3))
    rival, folder, seen = store.commit(), trial.directory / "store", []
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        def commit() -> None:
            seen.append((folder / "chain").read_bytes())
            write_tree(
                {key: rival[key] for key in rival.keys() - objects.keys()} | {"rival.tmp": rival["chain"]},
                folder,
            )
            (folder / "rival.tmp").rename(folder / "chain")
            fcntl.flock(lock, fcntl.LOCK_UN)

        (timer := threading.Timer(1, commit)).start()
        try:
            has_succeeded = succeeds(trial, REQUEST, "ok conflict busy")
        finally:
            timer.join()
    demand(seen == [objects["chain"]], "STO-7: the chain was replaced while another writer held .lock")
    demand((folder / ".lock").exists(), "STO-7: .lock was removed")
    check_after_rival(trial, has_succeeded, rival, 1)


def reader_takes_no_lock(trial: Trial) -> None:
    case = restore_case("STO-6", "ok", small_store(2))
    trial.put({**case.inputs, "store/.lock": b""})
    before = read_tree(trial.directory / "store")
    with (trial.directory / "store" / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        trial.ask(case.request, case.expect)
    demand(read_tree(trial.directory / "store") == before, "STO-6: a reader wrote to the store")


def cases() -> Plans:
    for name, steps in ("new-store", 0), ("next-step", 2):
        yield scenario(
            f"races/{name}", "STO-15 STO-16 WRI-2", "A writer has a bucket to itself.", alone, steps
        )
    yield scenario(
        "races/no-preconditions", "STO-15", "The bucket ignores preconditions.", without_preconditions
    )
    for name, deed, change, since in RIVALS:
        yield scenario(
            f"races/rival-{name}",
            "WRI-4",
            f"Just before the commit, a rival {deed}.",
            against_rival,
            change,
            since,
        )
    about = "Just before the commit, a rival publishes other content at the same number."
    yield scenario(
        "races/rival-same-step",
        "WRI-4 WRI-7",
        about,
        against_rival,
        lambda s: s.add(40, small(9)),
        1,
        words="conflict",
    )
    about = "Just before the first commit, a rival creates the store."
    yield scenario(
        "races/rival-creates-store", "WRI-4", about, against_rival, lambda s: s.add(10, small(1)), 1, steps=0
    )
    replies = {
        "hang-up": Reply(None),
        "500": error(500, "InternalError"),
        "412": error(412, "PreconditionFailed"),
    }
    for name, reply in replies.items():
        about = f"The commit lands, and the writer gets a {name} for it."
        yield scenario(f"races/lost-reply-{name}", "WRI-5 STO-14 WRI-6", about, reply_is_lost, reply, False)
        about += " A rival commits before the writer can look."
        yield scenario(f"races/overtaken-{name}", "WRI-5 STO-14 WRI-6", about, reply_is_lost, reply, True)
    yield scenario(
        "races/delayed-write",
        "WRI-6 STO-13",
        "A commit lands after the writer has given up on it.",
        write_is_delayed,
    )
    yield scenario(
        "races/locked-directory",
        "STO-7 WRI-4",
        "A rival holds a directory's lock, and commits.",
        directory_is_locked,
    )
    yield scenario(
        "races/reader-beside-lock",
        "STO-6",
        "A reader works while a writer holds the lock.",
        reader_takes_no_lock,
    )
