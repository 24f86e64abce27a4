"""The runs of a lab, and the origins that they share. See docs/guides/forks.md."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

from . import _core
from ._settings import DEFAULT_OPTIONS, Encoding, Options, StrPath
from ._stores import Store, location_of
from .errors import Error, UsageError


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a fork borrows from: a step of another store, or with `commit` a model on the hub."""

    location: str
    """A path from the fork, such as "../../sft", or "hf://OWNER/NAME", or a place that readers must give."""
    commit: str | None = None
    run: str | None = None
    manifest: str | None = None
    step: int | None = None
    pin: str | None = None
    """The tag that keeps that step from being pruned."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """A store that runs() found."""

    path: str
    """From the prefix, such as "sweep/7"."""
    location: str
    """What other calls take as `store`."""
    error: Error | None = None
    """Why its chain cannot be read. The fields below are then empty."""
    run: str | None = None
    head: int | None = None
    steps: int = 0
    size: int = 0
    forks: int = 0
    """For how many forks it keeps a step."""
    origin: Origin | None = None
    origin_path: str | None = None
    """The origin's store, as a path from the prefix."""


class Detached(NamedTuple):
    """What detach() did. `origin` is None if the store stood alone already."""

    origin: Origin | None
    written_size: int
    removed_pin: bool


def _origin(fields: dict[str, Any] | None) -> Origin | None:
    return None if fields is None else Origin(**fields)


def _location_below(prefix: str, path: str) -> str:
    if path == ".":
        return prefix
    if "://" not in prefix:
        return os.path.join(prefix, path)
    start, mark, query = prefix.partition("?")
    return f"{start.rstrip('/')}/{quote(path) if prefix.startswith('file:') else path}{mark}{query}"


def runs(prefix: StrPath, *, trust: StrPath | None = None, options: Options = DEFAULT_OPTIONS) -> list[Run]:
    """Every run at or below a directory or a bucket's prefix, in order of path, as by `pulsepack runs`."""
    if not isinstance(prefix, str | os.PathLike):
        raise UsageError(f"prefix must be a directory or a bucket's URL, not a {type(prefix).__name__}")
    found = []
    for fields in _core.runs(os.fspath(prefix), trust, options):
        fields |= {name: str(fields[name]) for name in fields.keys() & {"path", "origin_path"}}
        fields["origin"] = _origin(fields.get("origin"))
        found.append(Run(location=_location_below(os.fspath(prefix), fields["path"]), **fields))
    return found


def detach(
    store: Store,
    *,
    base: StrPath | None = None,
    key: StrPath | None = None,
    origin_key: StrPath | None = None,
    encoding: Encoding = "auto",
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> Detached:
    """Stores what a fork borrows, and lets its parent prune that step, as `pulsepack detach` does.

    base: a local copy of the origin's weights.
    origin_key: the private key of the origin's store, if that is not `key`.
    """
    origin, size, removed_pin = _core.detach(
        location_of(store), base, key, origin_key, encoding, bool(single_writer), options
    )
    return Detached(_origin(origin), size, removed_pin)
