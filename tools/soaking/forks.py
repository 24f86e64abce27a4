"""The runs that a lab forks from the soak's store, and from each other."""

import random
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pulsepack

from .observe import Kept, read_tree, require, run, start
from .trainers import Files, write


@contextmanager
def hidden(folder: Path) -> Iterator[None]:
    away = folder.with_name(f"{folder.name}.away")
    folder.mkdir(exist_ok=True)
    folder.rename(away)
    try:
        yield
    finally:
        away.rename(folder)


@dataclass(eq=False)
class Fork:
    store: Path
    parent: Path
    steps: dict[int, Files] = field(default_factory=dict)

    @property
    def head(self) -> int:
        return max(self.steps)


class Forks:
    def __init__(self, folder: Path, chance: random.Random, diary: list[str]) -> None:
        self._folder, self._chance, self._diary = folder, chance, diary
        self._forks: list[Fork] = []

    def fork(self, store: Path, kept: list[Kept]) -> None:
        """Of a live step of that store, or of an earlier fork."""
        choices = [(store, it.step, it.files) for it in kept if it.is_live]
        choices += [(it.store, it.head, it.steps[it.head]) for it in self._forks[:3]]
        parent, step, files = self._chance.choice(choices)
        fork = Fork(self._folder / "sweep" / str(len(self._forks)), parent)
        digest = self._chance.choice(["sha256", "xxh3"])
        self._publish(fork, 1, files, "--origin", parent, "--origin-step", step, "--digest", digest)
        self._forks.append(fork)

    def work(self) -> None:
        if self._forks:
            jobs: list[Callable[[Fork], None]] = [self._train, self._train, self._prune, self._recover]
            jobs += [self._copy, self._pull, self._detach]
            self._chance.choice(jobs)(self._chance.choice(self._forks))

    def check(self) -> None:
        for fork in self._forks:
            self._require_steps(fork.store, fork, "nothing that is done to its parent breaks a fork")

    def _require_steps(self, store: Path, fork: Fork, rule: str) -> None:
        for step, files in fork.steps.items():
            try:
                pulsepack.restore(
                    store, self._folder / "forked", step=step, options=pulsepack.Options(threads=1)
                )
            except pulsepack.Error as error:
                require(False, rule, f"{fork.store}: {error}")
            require(read_tree(self._folder / "forked") == files, rule, (fork.store, step))

    def _command(self, *arguments: object) -> None:
        code, said = run(*arguments)
        self._diary.append(f"pulsepack {' '.join(map(str, arguments))} -> {code}\n{said}")
        require(code == 0, f"{arguments[0]} works on a fork", said)

    def _publish(self, fork: Fork, step: int, before: Files, *flags: object) -> None:
        files = before | {"notes.txt": str(step).encode()}
        for name, data in before.items():
            if name.endswith((".safetensors", ".ocdbt")):
                files[name] = data[:-4] + self._chance.randbytes(4)
        checkpoint = self._folder / "tuned"
        for name, data in files.items():
            write(checkpoint / name, data)
        self._command("publish", fork.store, checkpoint, "--step", step, *flags)
        shutil.rmtree(checkpoint)
        fork.steps[step] = files

    def _train(self, fork: Fork) -> None:
        self._publish(fork, fork.head + 1, fork.steps[fork.head])

    def _prune(self, fork: Fork) -> None:
        self._train(fork)
        self._command("prune", fork.store, "--keep-steps", 1, "--orphans", "--idle")
        left = {it.step for it in pulsepack.log(fork.store)}
        require(fork.head in left, "a prune keeps a fork's head", left)
        fork.steps = {step: files for step, files in fork.steps.items() if step in left}

    def _recover(self, fork: Fork) -> None:
        (fork.store / "chain").unlink()
        self._command("repair", fork.store, "--recover-chain", "--unsigned")

    def _copy(self, fork: Fork) -> None:
        mirror = self._folder / "copies" / "of" / "sweep" / fork.store.name
        self._command("copy", fork.store, mirror, *self._chance.choice([[], ["--delete"]]))
        self._require_steps(mirror, fork, "a fork's mirror stands alone")

    def _pull(self, fork: Fork) -> None:
        """One directory goes from fork to fork."""
        self._command("pull", fork.store, served := self._folder / "served", "--start-over", "--overwrite")
        pulled = {name: (served / name).read_bytes() for name in fork.steps[fork.head]}
        require(pulled == fork.steps[fork.head], "pull gives a fork's head", list(pulled))

    def _detach(self, fork: Fork) -> None:
        origin = next(it.origin for it in pulsepack.runs(fork.store))
        if self._chance.random() < 0.5:
            process = start("detach", fork.store)
            time.sleep(self._chance.random() * 0.02)
            process.kill()
            self._diary.append(f"interrupted the detach of {fork.store}\n{process.communicate()[0]}")
            self.check()
        self._diary.append(f"detach({fork.store})")
        pulsepack.detach(fork.store)
        require(
            not origin or origin.pin not in pulsepack.tags(fork.parent), "detach frees the parent", origin
        )
        with hidden(fork.parent):
            self._require_steps(fork.store, fork, "a detached fork stands alone")
