"""How a fleet is doing, and which of its servers are ready."""

import time
from dataclasses import dataclass

from ..errors import UsageError
from ._goal import Goal
from ._member import Member

# Requests queue through a pause, and a probe that saw each short one would only make the routes flap.
_LONGEST_UNNOTICED_PAUSE = 1.0


@dataclass(frozen=True, kw_only=True)
class ServerStatus:
    """`step`, `manifest`, `label` and `lag_steps` are None unless the server has a step of this store."""

    server: str
    is_ready: bool
    reason: str | None
    """Why it is not ready."""
    step: int | None
    manifest: str | None
    label: str | None
    lag_steps: int | None
    """The wanted step less the server's. It is negative until a rewind or a rollback is followed."""
    lag_seconds: float
    """The time since its step was last known to be the wanted one."""
    is_paused: bool
    error: str | None
    """Why the last look at it or the last update failed."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """`step` and `manifest` are those of the head or the tag, as last seen."""

    is_ready: bool
    """Whether there are servers, and all are ready."""
    step: int | None
    manifest: str | None
    error: str | None
    """Why the last poll of the store failed."""
    servers: tuple[ServerStatus, ...]


@dataclass(frozen=True)
class LagLimit:
    steps: int | None
    seconds: float | None

    def __post_init__(self) -> None:
        if self.seconds is not None and not self.seconds > 0:
            raise UsageError(f"the most seconds of lag must be positive, not {self.seconds}")


def status_of(member: Member, goal: Goal, limit: LagLimit) -> ServerStatus:
    sighting, head, paused_since = member.sighting, goal.head, member.paused_since
    held = sighting.held if sighting and sighting.held and goal.knows(sighting.held) else None
    is_paused = bool(sighting and sighting.is_paused)
    lag_seconds = goal.seconds_behind(held)
    if sighting is None:
        reason = "it has not answered"
    elif head is None:
        reason = "the store has not answered with a step"
    elif held is None:
        reason = "it has no step of this store"
    elif is_paused or (paused_since and time.monotonic() - paused_since > _LONGEST_UNNOTICED_PAUSE):
        reason = "it is paused or asleep"
    elif (
        limit.steps is not None
        and held.manifest != head.manifest
        and not 0 < head.step - held.step <= limit.steps
    ):
        reason = f"it has step {held.label}, and step {head.step} is wanted"
    elif limit.seconds is not None and lag_seconds > limit.seconds:
        reason = f"its step was last known to be the wanted one {lag_seconds:.1f} s ago"
    else:
        reason = None
    return ServerStatus(
        server=member.name,
        is_ready=reason is None,
        reason=reason,
        step=held.step if held else None,
        manifest=held.manifest if held else None,
        label=held.label if held else None,
        lag_steps=head.step - held.step if head and held else None,
        lag_seconds=round(lag_seconds, 3),
        is_paused=is_paused or paused_since is not None,
        error=None if (error := member.error) is None else str(error),
    )
