"""What the scenarios of all profiles share."""

import shutil
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from audit.stored_run import StoredRun
from runner.cases import Json, Scenario
from runner.files import Tree, read_tree, write_tree
from runner.trial import Trial, demand

from ..planning import Planned, plan

P = ParamSpec("P")


def scenario(
    name: str,
    ids: str,
    about: str,
    play: Callable[Concatenate[Trial, P], None],
    /,
    *args: P.args,
    **options: P.kwargs,
) -> Planned:
    return plan(name, about, Scenario, ids.split(), lambda trial: play(trial, *args, **options))


def outcomes(words: str) -> list[Json]:
    """Answers that say nothing about files."""
    return [
        {"outcome": "ok"} if word == "ok" else {"outcome": "rejected", "class": word}
        for word in words.split()
    ]


def without_second(blocks: list[Json]) -> list[Json]:
    """An edit of a delta's coded blocks. The delta stays valid, and a tensor keeps its old bytes."""
    return blocks[:1] + blocks[2:]


def succeeds(trial: Trial, request: Json, words: str) -> bool:
    return bool(trial.ask(request, outcomes(words))["outcome"] == "ok")


def kept_aside(trial: Trial, objects: Tree) -> StoredRun:
    """A state of a store, out of the adapter's sight, to compare a later one with."""
    folder = trial.directory.parent / "aside"
    shutil.rmtree(folder, ignore_errors=True)
    write_tree(objects, folder)
    return StoredRun(folder)


def check_unchanged(trial: Trial, folder: str, objects: Tree, rule: str) -> None:
    found = read_tree(trial.directory / folder)
    changed = [key for key in objects if found.get(key, b"absent") != objects[key]]
    demand(not changed, f"{rule}: {changed} should have stayed as they were")
