"""Running pulsepack, and finding out what a store gives back."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulsepack

from .trainers import Files

PROGRAM = Path(os.environ["PULSEPACK_BIN"]).absolute() / "pulsepack"
EXIT_CODES = {"usage": 2, "conflict": 10, "pruned": 13, "bad_checkpoint": 16}


class BrokenRuleError(Exception):
    def __init__(self, rule: str, detail: object) -> None:
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds: object, rule: str, detail: object) -> None:
    if not holds:
        raise BrokenRuleError(rule, detail)


def start(*arguments: object) -> subprocess.Popen[str]:
    command = [str(PROGRAM), "--threads", "1", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run(*arguments: object) -> tuple[int, str]:
    process = start(*arguments)
    said = process.communicate(timeout=300)[0]
    require(process.returncode >= 0, "a command does not crash", (arguments, said))
    return process.returncode, said


def json_of(*arguments: object) -> Any:
    code, said = run(*arguments, "--json", "--quiet")
    require(code == 0, "a store can be read", (arguments, said))
    return json.loads(said.splitlines()[-1])


def read_tree(folder: Path) -> Files:
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    shutil.rmtree(folder)
    return files


@dataclass(frozen=True)
class Kept:
    """A step as a store gives it back."""

    step: int
    manifest: str
    is_live: bool
    tags: tuple[str, ...]
    files: Files
    pruned: tuple[str, ...]
    in_doubt: bool


class Observer:
    """Restores every step of a store, and again whenever the store has lost an object."""

    def __init__(self, store: Path, scratch: Path) -> None:
        self.store = store
        self._scratch = scratch
        self._objects: set[Path] = set()
        self._restored: dict[str, tuple[Files, tuple[str, ...]]] = {}

    def forget(self) -> None:
        self._restored = {}

    def look(self) -> list[Kept]:
        if not (self.store / "chain").exists():
            return []
        objects = set(self.store.glob("*/*"))
        if not self._objects <= objects:
            self.forget()
        self._objects = objects
        kept = []
        for step in pulsepack.log(self.store):
            if step.manifest not in self._restored:
                self._restored[step.manifest] = self._restore(step)
            files, pruned = self._restored[step.manifest]
            # The soak also runs against releases whose steps are never in doubt.
            in_doubt = getattr(step, "in_doubt", False)
            kept.append(
                Kept(step.step, step.manifest, not step.abandoned, step.tags, files, pruned, in_doubt)
            )
        return kept

    def _restore(self, step: pulsepack.KeptStep) -> tuple[Files, tuple[str, ...]]:
        rule = "every step that a store lists can be restored"
        if step.abandoned:
            listed = json_of("ls", self.store, "--manifest", step.manifest)["files"]
            pruned = tuple(file["path"] for file in listed if file["pruned"])
            excluded = [word for name in pruned for word in ("--exclude", name)]
            code, said = run("restore", self.store, self._scratch, "--manifest", step.manifest, *excluded)
            require(code == 0, rule, said)
            return read_tree(self._scratch), pruned
        pruned = ()
        try:
            if sum(pulsepack.open(self.store, step.step).files.values()) != step.size:
                listed = json_of("ls", self.store, "--step", step.step)["files"]
                pruned = tuple(file["path"] for file in listed if file["pruned"])
            options = pulsepack.Options(threads=1)
            pulsepack.restore(self.store, self._scratch, step=step.step, exclude=pruned, options=options)
        except pulsepack.Error as error:
            raise BrokenRuleError(rule, error) from error
        return read_tree(self._scratch), pruned
