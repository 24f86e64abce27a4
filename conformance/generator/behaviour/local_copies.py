"""Directories that a puller keeps at a step, in place. Each request starts a new puller."""

import fcntl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from runner.cases import Json
from runner.files import Entry, Link, Tree, read_tree, write_tree
from runner.trial import Trial, demand

from ..casework import history, under
from ..edits import Edits, flip
from ..planning import Plans
from ..samples import small
from .dressing import new_store
from .scenarios import outcomes, scenario

STATE = ".pulsepack"
OLD, NEW = (
    small(1) | {"gone/file": b"old", "becomes": b"a file"},
    small(2) | {"new/file": b"new", "becomes/folder": b"x"},
)


def files_in(trial: Trial) -> Tree:
    return {
        path: data for path, data in read_tree(trial.directory / "copy").items() if not path.startswith(STATE)
    }


def pull(trial: Trial, store: str, words: str, wanted: Tree, step: str | None = None) -> None:
    request: Json = {"operation": "pull", "store": store, "step": step, "trust": None, "copy": "copy"}
    trial.ask(request, outcomes(words))
    found = files_in(trial)
    wrong = sorted(
        path for path in found.keys() | wanted.keys() if found.get(path, ...) != wanted.get(path, ...)
    )
    demand(not wrong, f"after a pull that should be {words}, the copy is wrong at {wrong}")


def at_first_step(trial: Trial, edits: Edits | None = None) -> None:
    """`store` has both steps, and the copy has the first."""
    store = new_store(edits)
    store.add(10, OLD)
    store.add(20, NEW)
    trial.put(under("store", store.commit()))
    pull(trial, "store", "ok", OLD, "10")


def change(trial: Trial, files: Mapping[str, Entry]) -> None:
    write_tree(files, trial.directory / "copy")


@contextmanager
def locked(trial: Trial, name: str, mode: int) -> Iterator[int]:
    with (trial.directory / "copy" / STATE / name).open("a") as file:
        fcntl.flock(file, mode)
        yield file.fileno()


def there_and_back(trial: Trial) -> None:
    at_first_step(trial)
    mine: Tree = {"notes.txt": b"mine", "new/mine": b"mine"}
    change(trial, mine)
    pull(trial, "store", "ok", NEW | mine)
    demand(
        not (trial.directory / "copy" / STATE / "journal").exists(), "LOC-2: the journal outlived its commit"
    )
    pull(trial, "store", "ok", OLD | mine, "10")


def bad_step(trial: Trial, words: str, edits: Edits) -> None:
    at_first_step(trial, edits)
    pull(trial, "store", words, OLD)


def other_puller(trial: Trial) -> None:
    at_first_step(trial)
    with locked(trial, "pull.lock", fcntl.LOCK_EX):
        pull(trial, "store", "busy", OLD)
    pull(trial, "store", "ok", NEW)


def reader_at_work(trial: Trial) -> None:
    """A reader holds its lock for a second."""
    at_first_step(trial)
    seen = []
    with locked(trial, "commit.lock", fcntl.LOCK_SH) as descriptor:

        def finish() -> None:
            seen.append(files_in(trial))
            fcntl.flock(descriptor, fcntl.LOCK_UN)

        (timer := threading.Timer(1, finish)).start()
        try:
            pull(trial, "store", "ok", NEW)
        finally:
            timer.join()
    demand(seen == [OLD], "LOC-3: files changed while a reader held commit.lock")


def damaged_journal(trial: Trial) -> None:
    at_first_step(trial)
    torn = OLD | {"config.json": b"half of two!!\n"}
    change(trial, {f"{STATE}/journal": b"no puller wrote this", "config.json": torn["config.json"]})
    trial.ask(
        {"operation": "diff", "base": "copy", "target": "copy", "key": None, "out": "delta"}, outcomes("torn")
    )
    pull(trial, "absent", "not_found torn corrupt", torn)
    demand((trial.directory / "copy" / STATE / "journal").exists(), "LOC-7: a damaged journal was removed")
    pull(trial, "store", "ok", OLD, "10")


def linked_file(trial: Trial, is_symbolic: bool) -> None:
    at_first_step(trial)
    path, outside = trial.directory / "copy" / "model.safetensors", trial.directory / "outside"
    if is_symbolic:
        path.rename(outside)
        path.symlink_to(outside)
    else:
        outside.hardlink_to(path)
    pull(trial, "store", "ok", NEW)
    demand(outside.read_bytes() == OLD["model.safetensors"], "LOC-8: the puller wrote through a link")


def in_the_way(trial: Trial, mine: Tree) -> None:
    at_first_step(trial)
    change(trial, mine)
    pull(trial, "store", "usage", OLD | mine)


def linked_folder(trial: Trial) -> None:
    at_first_step(trial)
    trial.put({"outside": None})
    change(trial, {"new": Link("../outside")})
    trial.ask(
        {"operation": "pull", "store": "store", "step": None, "trust": None, "copy": "copy"},
        outcomes("usage"),
    )
    demand(not read_tree(trial.directory / "outside"), "LOC-8: the puller wrote through a link")


def adopting(trial: Trial) -> None:
    trial.put(under("store", history(2)[1][0][0]))
    change(trial, small(1) | {"notes.txt": b"mine"})
    pull(trial, "store", "ok", small(2) | {"notes.txt": b"mine"})


def remembering(trial: Trial) -> None:
    (first, _), (second, head) = history(1, 2)[1]
    trial.put(under("old", first) | under("new", second) | under("fork", history(1, 7, 8)[1][2][0]))
    pull(trial, "new", "ok", head)
    trial.adapter.restart()
    for store in "old", "fork":
        pull(trial, store, "rollback", head)


def mending(trial: Trial) -> None:
    at_first_step(trial)
    change(trial, {"model.safetensors": flip(-1)(OLD["model.safetensors"] or b"")})
    (trial.directory / "copy" / "config.json").unlink()
    pull(trial, "store", "ok", OLD, "10")


def through_a_rewind(trial: Trial) -> None:
    store, states = history(1, 2)
    store.add(20, small(7), [1])
    trial.put(under("before", states[1][0]) | under("after", store.commit()))
    pull(trial, "before", "ok", small(2))
    pull(trial, "after", "ok", small(7))


def cases() -> Plans:
    yield scenario(
        "held/pull-there-and-back", "LOC-9", "Files come and go, and the user's stay.", there_and_back
    )
    about = "A pack of the new step is damaged. No file changes."
    yield scenario(
        "held/pull-damaged-pack", "LOC-4", about, bad_step, "corrupt", {"delta2_pack_stored": flip(-1)}
    )
    about = "The last file of the new step does not have the manifest's hash. No file changes."
    yield scenario("held/pull-wrong-hash", "LOC-4", about, bad_step, "mismatch", {"items2.-1.hash": flip(0)})
    yield scenario("held/pull-beside-puller", "LOC-1", "Another puller holds pull.lock.", other_puller)
    yield scenario(
        "held/pull-beside-reader", "LOC-3", "A reader holds commit.lock, so the commit waits.", reader_at_work
    )
    about = "A journal cannot be read. The copy is torn until a later commit."
    yield scenario("held/pull-damaged-journal", "LOC-2 LOC-7", about, damaged_journal)
    for kind, is_symbolic in ("symbolic", True), ("hard", False):
        yield scenario(
            f"held/pull-{kind}-link",
            "LOC-8",
            f"A file that changes is a {kind} link.",
            linked_file,
            is_symbolic,
        )
    yield scenario(
        "held/pull-linked-folder",
        "LOC-8 LOC-10",
        "A link is where the step needs a directory.",
        linked_folder,
    )
    for name, path in ("folder", "new"), ("file", "new/file"):
        about = f"A file of the user's is where the step has a {name}."
        yield scenario(f"held/pull-obstacle-for-{name}", "LOC-10", about, in_the_way, {path: b"mine"})
    yield scenario(
        "held/pull-adopts", "LOC-10", "The directory has older files, and no record of a step.", adopting
    )
    yield scenario(
        "held/pull-remembers", "LOC-11", "A new process meets an older chain, and a fork.", remembering
    )
    yield scenario(
        "held/pull-mends", "LOC-12", "Files were changed and removed since the last pull.", mending
    )
    yield scenario(
        "held/pull-rewind", "RED-11", "A rewind gives the held step's number to another.", through_a_rewind
    )
