"""Cases, their profiles, and their form on disk."""

import json
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

CONFORMANCE = Path(__file__).resolve().parents[1]
CASES = CONFORMANCE / "cases"
ARCHIVE = "inputs.tar.xz"

# Each profile, with the one that it builds on.
PROFILES = {
    "blocks": None,
    "delta-file": "blocks",
    "chain": "delta-file",
    "signatures": "chain",
    "writer": "signatures",
    "loco": None,
}

Json = dict[str, Any]
# Files by relative path. None is an empty directory.
Tree = dict[str, bytes | None]


class UsageError(Exception):
    """The run cannot start, or cannot be judged."""


@dataclass
class Case:
    requirements: list[str]
    request: Json
    expect: list[Json]
    inputs: Tree
    then: list[Json] = field(default_factory=list)


# Cases by PROFILE/NAME. Some are large, so each is made only when it is needed.
Catalog = dict[str, Callable[[], Case]]


def profile_of(name: str) -> str:
    return name.partition("/")[0]


def rungs_up_to(profile: str | None) -> list[str]:
    return [*rungs_up_to(PROFILES[profile]), profile] if profile else []


def leaves(path: Path) -> Iterator[Path]:
    """All that is at or below `path`, but for the directories that hold something."""
    children = sorted(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
    for child in children:
        yield from leaves(child)
    if not children and (path.is_symlink() or path.exists()):
        yield path


def write_tree(tree: Tree, directory: Path) -> None:
    for name, content in tree.items():
        path = directory / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(content)


def read_inputs(directory: Path) -> Tree:
    if not (directory / ARCHIVE).exists():
        files = (path for path in leaves(directory) if path != directory / "case.json")
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}
    with tarfile.open(directory / ARCHIVE, "r|xz", encoding="utf-8", bufsize=512) as archive:
        return {item.name: file.read() if (file := archive.extractfile(item)) else None for item in archive}


def load(directory: Path) -> Case:
    try:
        fields = json.loads((directory / "case.json").read_bytes())
        inputs = read_inputs(directory)
        return Case(
            fields["requirements"], fields["request"], fields["expect"], inputs, fields.get("then", [])
        )
    except (OSError, ValueError, KeyError, tarfile.TarError) as error:
        raise UsageError(f"the case {directory} is damaged ({error!r}); check it out again") from error


def stored_cases(root: Path = CASES) -> Catalog:
    directories = (path for profile in PROFILES for path in sorted(root.glob(f"{profile}/*/")))
    return {f"{path.parent.name}/{path.name}": partial(load, path) for path in directories if path.is_dir()}
