"""Archiving checkpoints from disk, and looking after the archive. See docs/guides/archiving.md."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import _core
from ._functions import _globs
from ._hints import is_archiving
from ._settings import (
    DEFAULT_OPTIONS,
    AnchorInterval,
    DigestScheme,
    Encoding,
    FolderSettings,
    Options,
    PublisherSettings,
    Retention,
    StepName,
    StrPath,
    origin_settings,
    step_name,
    step_number,
    whole_number,
)
from ._steps import Published
from ._stores import Store, location_of
from .errors import UsageError


class Difference(NamedTuple):
    """A file or a tensor that differs between two steps. The counts are None where none were made."""

    name: str
    kind: Literal["added", "removed", "changed", "retyped"]
    changed_elements: int | None
    elements: int | None


class Comparison(NamedTuple):
    """What compare() found."""

    files: list[Difference]
    tensors: list[Difference]


class Usage(NamedTuple):
    """What some files take as checkpoints, and in the store."""

    raw_size: int
    stored_size: int

    def monthly_cost(self, price_per_gb: float) -> float:
        """Of the stored bytes, at a monthly price for 10^9 of them."""
        return price_per_gb * self.stored_size / 1e9


def archive(
    store: Store,
    *checkpoints: StrPath,
    step: int | None = None,
    step_pattern: str = "",
    rewind: bool = False,
    same_run: bool = False,
    key: StrPath | None = None,
    anchor_every: AnchorInterval = None,
    containers: bool | None = None,
    keep_sources: int | None = None,
    exclude: str | Sequence[str] = (),
    include: str | Sequence[str] = (),
    opaque: str | Sequence[str] = (),
    follow_links: bool = False,
    prune: bool | Retention = False,
    encoding: Encoding = "auto",
    digest: DigestScheme | None = None,
    origin: StrPath | None = None,
    origin_step: StepName = None,
    origin_key: StrPath | None = None,
    origin_unprotected: bool = False,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> list[Published]:
    """Publishes checkpoints or a trainer's output folder from disk, as `pulsepack publish` does.

    A free `step` below the head is inserted. If some checkpoints are refused, the others are published before
    the error is raised.
    """
    if not checkpoints:
        raise UsageError("give at least one checkpoint, or a trainer's output folder")
    fork = origin_settings(origin, origin_step, origin_key, origin_unprotected)
    settings = PublisherSettings(
        key, encoding, digest, anchor_every, False, prune, single_writer, fork, _globs(include)
    )
    reading = FolderSettings(
        step_pattern=step_pattern,
        rewind=bool(rewind),
        same_run=bool(same_run),
        exclude=_globs(exclude),
        opaque=_globs(opaque),
        follow_links=bool(follow_links),
        containers=containers,
        keep_sources=None if keep_sources is None else whole_number("keep_sources", keep_sources),
    )
    before = is_archiving.set(True)
    try:
        steps = _core.archive(location_of(store), checkpoints, step_number(step), settings, reading, options)
    finally:
        is_archiving.reset(before)
    return [Published(**fields) for fields in steps]


def tags(store: Store, *, trust: StrPath | None = None, options: Options = DEFAULT_OPTIONS) -> dict[str, int]:
    """The step that each tag names. A tag that names no step is left out, with a warning."""
    return _core.tags(location_of(store), trust, options)


def tag(
    store: Store,
    name: str,
    step: StepName = None,
    *,
    key: StrPath | None = None,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> int:
    """Sets or moves a tag, by default to the head. Returns the step's number.

    A move logs a warning that says which step the name has left.
    """
    return _core.change_tag(location_of(store), name, step_name(step), key, bool(single_writer), options)


def untag(
    store: Store,
    name: str,
    *,
    key: StrPath | None = None,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> int | None:
    """Deletes a tag. Returns the number of the step that it named, or None if it named none."""
    return _core.change_tag(location_of(store), name, None, key, bool(single_writer), options)


def compare(
    store: Store,
    old: int | str,
    new: StepName = None,
    *,
    other: Store | None = None,
    count: bool = True,
    trust: StrPath | None = None,
    other_trust: StrPath | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> Comparison:
    """What differs between two steps. Counting elements fetches the tensors that differ.

    Only safetensors files have tensors here. Weights in any other format show only as a changed file.

    other: the store that has `new`, if it is another one.
    other_trust: the public key for that store. By default it is `trust`.
    """
    if other is None and other_trust is not None:
        raise UsageError("other_trust= needs other=")
    steps = step_name(old), None if other is None else location_of(other), step_name(new)
    found = _core.compare(location_of(store), *steps, bool(count), trust, other_trust, options)
    return Comparison(*([Difference(*fields) for fields in listed] for listed in found))


def prune(
    store: Store,
    retention: Retention,
    *,
    key: StrPath | None = None,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> list[int]:
    """Deletes what `retention` does not keep, as the command does. Returns the steps that it dropped,
    and logs them with the files.
    """
    if not isinstance(retention, Retention):
        raise UsageError(f"retention must be a pulsepack.Retention, not {retention!r}")
    return _core.prune(location_of(store), retention, key, bool(single_writer), options)


def usage(
    store: Store, *, trust: StrPath | None = None, options: Options = DEFAULT_OPTIONS
) -> dict[str, Usage]:
    """What the kept steps take as checkpoints and in the store, for each kind of file and as "total"."""
    return {kind: Usage(raw, stored) for kind, raw, stored in _core.usage(location_of(store), trust, options)}
