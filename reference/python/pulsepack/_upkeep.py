"""Checking, mirroring and compacting a store. See docs/reference/integrity.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

from . import _core
from ._lab import Origin, _origin
from ._settings import DEFAULT_OPTIONS, Encoding, Options, StrPath, step_name
from ._stores import Store, location_of
from .errors import MismatchError, UsageError, _from_core

_MOST_NAMED = 5


class Fault(NamedTuple):
    """A bad object of a store."""

    object_key: str
    error: str
    """The name of its error class, such as "corrupt" or "missing"."""
    message: str


class LostStep(NamedTuple):
    """A step that no path leads to any more."""

    step: int
    manifest: str
    abandoned: bool


@dataclass(frozen=True, kw_only=True)
class Verified:
    """What verify() found in a store. Only the `report` of an error has faults or losses."""

    run: str
    generation: int
    key: str | None
    """The public key that signed the chain."""
    steps: int
    objects: int
    size: int
    faults: tuple[Fault, ...]
    lost_steps: tuple[LostStep, ...]
    lost_ranges: tuple[tuple[int, int], ...]
    """The lowest and the highest step of each bad chain page."""
    origin: Origin | None
    """What the run borrows from. That was checked too, or else a mirror's copy of it."""


@dataclass(frozen=True, kw_only=True)
class VerifiedStep:
    """What verify() found in one step. A digest is None if a file that it covers was pruned."""

    step: int
    manifest: str
    weights_digest: str | None
    checkpoint_digest: str | None
    deltas: int
    pruned_files: int
    differences: tuple[str, ...]
    """A line for each file or tensor in which `against` differs. Only the `report` of an error has any."""
    same_weights: bool | None
    """Whether `against` has the step's weights, whatever else differs. None without `against`."""


@dataclass(frozen=True, kw_only=True)
class Copied:
    """What copy() wrote and deleted."""

    head: int
    generation: int
    was_current: bool
    """Nothing had to be written."""
    objects: int
    size: int
    mended_objects: int
    """Those that were written again, because the destination had lost them."""
    deleted_objects: int
    deleted_size: int
    deleted_steps: tuple[int, ...]


class MergedDelta(NamedTuple):
    """A delta from `base` to `step` that compact() added."""

    base: int
    step: int
    size: int
    replaces: int
    """The bytes that a reader needed for the same path before."""


def _some(parts: Sequence[str], separator: str) -> str:
    more = [f"and {len(parts) - _MOST_NAMED} more"] if len(parts) > _MOST_NAMED else []
    return separator.join([*parts[:_MOST_NAMED], *more])


def _describe_losses(report: Verified) -> str:
    runs: list[list[LostStep]] = []
    for lost in report.lost_steps:
        if runs and (runs[-1][-1].step + 1, runs[-1][-1].abandoned) == (lost.step, lost.abandoned):
            runs[-1].append(lost)
        else:
            runs.append([lost])
    parts = [f"those of a chain page between {low} and {high}" for low, high in report.lost_ranges]
    for first, *rest in runs:
        last = f"-{rest[-1].step}" if rest else ""
        parts.append(f"{first.step}{last}{' (abandoned)' if first.abandoned else ''}")
    return _some(parts, ", ") or "none"


def _verify_store(store: Store, deep: bool, trust: StrPath | None, options: Options) -> Verified:
    fields = _core.verify(location_of(store), deep, trust, options)
    code, hints = fields.pop("exit_code"), fields.pop("hints")
    for name, make in (("faults", Fault._make), ("lost_steps", LostStep._make), ("lost_ranges", tuple)):
        fields[name] = tuple(map(make, fields[name]))
    fields["origin"] = _origin(fields["origin"])
    report = Verified(**fields)
    if not report.faults:
        return report
    bad, lost = _some([fault.message for fault in report.faults], "; "), _describe_losses(report)
    text = f"the store is damaged: {bad}; lost steps: {lost}; see the command `pulsepack repair`"
    worst = next(fault for fault in report.faults if fault.error == _core.error_class_name(code))
    error = _from_core(code, text, worst.object_key, "store", hints)
    error.report = report
    raise error


@overload
def verify(
    store: Store,
    *,
    deep: bool = ...,
    step: None = ...,
    against: None = ...,
    trust: StrPath | None = ...,
    options: Options = ...,
) -> Verified: ...
@overload
def verify(
    store: Store,
    *,
    deep: bool = ...,
    step: int | str,
    against: StrPath | None = ...,
    trust: StrPath | None = ...,
    options: Options = ...,
) -> VerifiedStep: ...
@overload
def verify(
    store: Store,
    *,
    deep: bool = ...,
    step: int | str | None = ...,
    against: StrPath,
    trust: StrPath | None = ...,
    options: Options = ...,
) -> VerifiedStep: ...
@overload
def verify(
    store: Store,
    *,
    deep: bool = ...,
    step: int | str | None = ...,
    against: StrPath | None = ...,
    trust: StrPath | None = ...,
    options: Options = ...,
) -> Verified | VerifiedStep: ...
def verify(
    store: Store,
    *,
    deep: bool = False,
    step: int | str | None = None,
    against: StrPath | None = None,
    trust: StrPath | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> Verified | VerifiedStep:
    """Checks a store, or one step of it, as `pulsepack verify` does.

    Damage or a difference raises the error that the command exits with, and its `report` has all that was
    found. That is None if the check could not finish, as when the chain is bad or `step` cannot be rebuilt.

    deep: also hash every byte, and rebuild every step in scratch space.
    step: rebuild only this step, and return a VerifiedStep. "latest" is the head.
    against: a checkpoint to compare with that step, or else with the head.
    """
    if step is None and against is None:
        return _verify_store(store, bool(deep), trust, options)
    report = VerifiedStep(**_core.verify_step(location_of(store), step_name(step), against, trust, options))
    if not report.differences:
        return report
    remark = ", although the weights are the same" if report.same_weights else ""
    error = MismatchError(
        f"{str(against)!r} is not step {report.step}{remark}: {_some(report.differences, '; ')}"
    )
    error.report = report
    raise error


def copy(
    source: Store,
    destination: Store,
    *,
    delete: bool = False,
    trust: StrPath | None = None,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> Copied:
    """Makes a mirror of a store, or brings one up to date, as `pulsepack copy` does.

    With `delete`, it then removes from the mirror the steps and files that the source has pruned.
    """
    # The text "false" would count as True, and delete what may be the last copy.
    if not isinstance(delete, bool):
        raise UsageError(f"delete must be True or False, not {delete!r}")
    stores = location_of(source), location_of(destination)
    return Copied(**_core.copy(*stores, delete, trust, bool(single_writer), options))


def compact(
    store: Store,
    *,
    key: StrPath | None = None,
    encoding: Encoding = "auto",
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> list[MergedDelta]:
    """Adds merged deltas, so that a reader who is far behind fetches less, as `pulsepack compact` does."""
    added = _core.compact(location_of(store), key, encoding, bool(single_writer), options)
    return [MergedDelta(*fields) for fields in added]
