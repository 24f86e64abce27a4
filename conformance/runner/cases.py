"""Cases, their profiles, and their form on disk."""

import json
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .features import FEATURES, IfLacking
from .files import Entry, Tree, read_tree

if TYPE_CHECKING:
    from .trial import Trial

CONFORMANCE = Path(__file__).resolve().parents[1]
CASES = CONFORMANCE / "cases"
VERSION = (CONFORMANCE / "VERSION").read_text().strip()
ARCHIVE = "inputs.tar.xz"

# Each profile, with the one that it builds on.
PROFILES = {
    "blocks": None,
    "delta-file": "blocks",
    "chain": "delta-file",
    "signatures": "chain",
    "writer": "signatures",
    "held": None,
    "http": None,
    "races": None,
    "pruning": None,
    "editing": None,
    "mirrors": None,
    "loco": None,
}

Json = dict[str, Any]


class UsageError(Exception):
    """The run cannot start, or cannot be judged."""


@dataclass
class Case:
    """One request, and the answers that pass."""

    requirements: list[str]
    request: Json
    expect: list[Json]
    inputs: Mapping[str, Entry]
    then: list[Json] = field(default_factory=list)
    description: str = ""


@dataclass
class Scenario:
    """A case that is a program: it sends several requests, or serves or changes files meanwhile."""

    requirements: list[str]
    play: Callable[["Trial"], None]
    description: str = ""


@dataclass(frozen=True)
class Listing:
    """What decides whether a case runs. Some cases are large, so each is made only when it is needed."""

    make: Callable[[], Case | Scenario]
    profile: str
    features: frozenset[str] = frozenset()
    if_lacking: IfLacking = IfLacking.SKIPPED
    # It has fields or rules that only an adapter which answers `describe` is sure to know.
    needs_describe: bool = False
    seconds: float = 0  # roughly, for the longest cases, so that they start first


# Cases by GROUP/NAME. The group is the feature that a case is about, or else its profile.
Catalog = dict[str, Listing]


def group_of(name: str) -> str:
    return name.partition("/")[0]


def listing_of(name: str, make: Callable[[], Case | Scenario]) -> Listing:
    """For a case of which the name says all. That of a feature is then a case of readers of stores."""
    group = group_of(name)
    return Listing(make, "chain", frozenset([group])) if group in FEATURES else Listing(make, group)


def is_large(name: str) -> bool:
    """Whether a case takes seconds, or gigabytes."""
    return "/large-" in name


def rungs_up_to(profile: str | None) -> list[str]:
    return [*rungs_up_to(PROFILES[profile]), profile] if profile else []


def read_inputs(directory: Path) -> Tree:
    if not (directory / ARCHIVE).exists():
        return {name: content for name, content in read_tree(directory).items() if name != "case.json"}
    with tarfile.open(directory / ARCHIVE, "r|xz", encoding="utf-8", bufsize=512) as archive:
        return {item.name: file.read() if (file := archive.extractfile(item)) else None for item in archive}


def load(directory: Path) -> Case:
    try:
        fields = json.loads((directory / "case.json").read_bytes())
        head = fields["requirements"], fields["request"], fields["expect"]
        return Case(*head, read_inputs(directory), fields.get("then", []), fields.get("description", ""))
    except (OSError, ValueError, KeyError, tarfile.TarError) as error:
        raise UsageError(f"the case {directory} is damaged ({error!r}); check it out again") from error


def stored_cases(root: Path = CASES) -> Catalog:
    directories = (path for group in [*PROFILES, *FEATURES] for path in sorted(root.glob(f"{group}/*/")))
    named = {f"{path.parent.name}/{path.name}": path for path in directories if path.is_dir()}
    return {name: listing_of(name, partial(load, path)) for name, path in named.items()}
