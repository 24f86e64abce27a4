"""What a job is, and what it is given."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .inputs import checkpoint_of
from .plain import Plain
from .shapes import Shape

# The part that is measured: a program with its arguments, or a call.
Work: TypeAlias = list[str] | Callable[[], object]


@dataclass
class Scene:
    """A job runs in an empty folder. It may change that and the stores, and nothing else."""

    root: Path
    shape: Shape
    program: Path
    locate: Callable[[str], str]
    remove: Callable[[str], None]  # an object, by its store's name and its key
    opened: set[str] = field(default_factory=set)

    def store(self, name: str = "run") -> str:
        """`run` has the steps, `loco` has the rounds, and any other is new."""
        self.opened.add(name)
        return self.locate(name)

    def checkpoint(self, after_head: int = 0) -> Path:
        return checkpoint_of(self.root, self.shape, self.shape.steps + after_head)

    def command(self, *arguments: object) -> list[str]:
        return [str(self.program), "--quiet", *map(str, arguments)]

    def run(self, *arguments: object) -> None:
        subprocess.run(self.command(*arguments), check=True)

    def own_copy(self, name: str) -> Path:
        return Path(shutil.copytree(self.root / name, name))

    @property
    def key(self) -> Path:
        return self.root / "first.key"


class Job(NamedTuple):
    name: str  # starts with the verb or the call
    plain: Plain
    prepare: Callable[[Scene], Work]


Prepare: TypeAlias = Callable[[Scene], Work]


class Jobs(list[Job]):
    def add(self, name: str, plain: Plain) -> Callable[[Prepare], None]:
        return lambda prepare: self.append(Job(name, plain, prepare))
