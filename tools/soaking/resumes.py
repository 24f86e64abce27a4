"""A job that saves and resumes through DCP in one process, while its user looks after its store."""

import copy
import random
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import pulsepack
import torch
import torch.distributed.checkpoint as dcp
from pulsepack.dcp import Reader, Writer

from .model import Rule
from .observe import require, run


def _comparable(state: dict[str, Any]) -> object:
    return {
        key: {name: it.tolist() if torch.is_tensor(it) else it for name, it in part.items()}
        for key, part in state.items()
    }


class ResumingJob:
    def __init__(self, folder: Path, chance: random.Random, diary: list[str]) -> None:
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        self._folder, self._chance, self._diary = folder, chance, diary
        self._store = folder / "job-0"
        self._digest: Literal["sha256", "xxh3"] = chance.choice(["sha256", "xxh3"])
        self._origin: dict[str, Any] = {}
        self._step = 0
        self._state: dict[str, Any] = {
            "model": {"w": self._noise()},
            "optim": {"m": self._noise(), "log": []},
        }
        # What the store has to give back, by step. Keys that a rule has named are taken out.
        self._saved: dict[int, dict[str, Any]] = {}
        self._tagged: int | None = None
        self._rule = Rule(steps=chance.choice([0, 3]), glob="optim", file_steps=chance.randint(1, 2))

    def work(self) -> None:
        events: dict[Callable[[], None], int] = {self._save: 10, self._resume: 3, self._prune: 2}
        events |= {self._tag: 1, self._compact: 1, self._move: 1, self._fork: 1}
        event = self._chance.choices(list(events), list(events.values()))[0] if self._saved else self._save
        self._diary.append(f"-- job{event.__name__} at step {self._step}")
        event()
        for step, state in self._saved.items():
            found = _comparable(self._load(step, state))
            require(found == _comparable(state), "a state loads as it was saved", step)

    def _noise(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self._chance.randbytes(3000)), dtype=torch.int16)

    def _load(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        state = {key: {name: it * 0 for name, it in part.items()} for key, part in like.items()}
        dcp.load(state, storage_reader=Reader(self._store, step))
        return state

    def _save(self) -> None:
        chance, rule = self._chance, self._rule
        self._step += 1
        self._state["model"]["w"][chance.randrange(1500)] += 1
        self._state["optim"] = {"m": self._noise(), "log": [self._step] * chance.randint(1, 99)}
        retention = pulsepack.Retention(
            keep_steps=rule.steps, files=[pulsepack.FileRetention("optim", rule.file_steps)]
        )
        prunes = chance.random() < 0.3
        writer = Writer(
            self._store,
            self._step,
            rewind=self._step <= max(self._saved, default=0),
            keep_copy=chance.random() < 0.8,
            prune=retention if prunes else False,
            digest=self._digest,
            **self._origin,
        )
        if chance.random() < 0.3:
            dcp.async_save(self._state, storage_writer=writer).result()
        else:
            dcp.save(self._state, storage_writer=writer)
        if self._tagged is not None and self._tagged >= self._step:
            self._tagged = None
        self._saved = {step: it for step, it in self._saved.items() if step < self._step}
        self._saved[self._step] = copy.deepcopy(self._state)
        if prunes:
            self._apply_rule()

    def _apply_rule(self) -> None:
        for newer, step in enumerate(sorted(self._saved, reverse=True)):
            if step != self._tagged and not self._rule.keeps_step(step, newer):
                del self._saved[step]
            elif step != self._tagged and not self._rule.keeps_file("optim", step, newer):
                self._saved[step].pop("optim", None)

    def _resume(self) -> None:
        Writer(self._store).close()
        self._step = self._chance.choice([step for step, it in self._saved.items() if "optim" in it])
        self._state = self._load(self._step, self._state)

    def _run(self, *arguments: object) -> None:
        code, said = run(*arguments)
        require(code == 0, "a store of DCP steps can be looked after", (arguments, said))

    def _prune(self) -> None:
        steps = ["--keep-steps", self._rule.steps] if self._rule.steps else []
        self._run("prune", self._store, *steps, "--keep-files", f"optim={self._rule.file_steps}")
        self._apply_rule()

    def _tag(self) -> None:
        self._tagged = self._chance.choice(list(self._saved))
        self._run("tag", self._store, "best", "--step", self._tagged)

    def _compact(self) -> None:
        self._run("compact", self._store)

    def _next_store(self) -> Path:
        return self._folder / f"job-{len(list(self._folder.glob('job-*')))}"

    def _move(self) -> None:
        moved = self._next_store()
        self._run("copy", self._store, moved)
        self._store = moved

    def _fork(self) -> None:
        self._origin = {"origin": self._store, "origin_step": max(self._saved)}
        self._store, self._saved, self._tagged = self._next_store(), {}, None
        self._save()
        self._origin = {}
