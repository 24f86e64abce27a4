"""How a fleet is doing, and which of its servers are ready."""

import time
from dataclasses import dataclass, field

from .._follower import Head
from ..errors import Error, UnavailableError, UsageError, _log_notice
from ._fleet import Fleet
from ._goal import Goal
from ._member import Member
from ._status import ServerStatus, Status
from ._tally import Tally

# Requests queue through a pause, and a probe that saw each short one would only make the routes flap.
_LONGEST_UNNOTICED_PAUSE = 1.0
_LONGEST_UNNOTICED_POLL = 10.0


@dataclass(frozen=True)
class LagLimit:
    steps: int | None
    seconds: float | None

    def __post_init__(self) -> None:
        if self.seconds is not None and not self.seconds > 0:
            raise UsageError(f"the most seconds of lag must be positive, not {self.seconds}")


@dataclass
class Report:
    fleet: Fleet
    goal: Goal
    limit: LagLimit
    store_error: Error | None = None
    store_tally: Tally = field(default_factory=Tally)
    _asked_at: float | None = None
    """When the poll that is under way began, unless it has been reported."""

    def poll(self) -> Head:
        self._asked_at = time.monotonic()
        try:
            head, self.store_error = self.goal.poll(), None
        except Error as error:
            self._note(error)
            raise
        finally:
            self._asked_at = None
        return head

    def note_silence(self) -> None:
        """A poll fails only after all its retries, which is minutes if the store hangs."""
        if (since := self._asked_at) is not None and time.monotonic() - since > _LONGEST_UNNOTICED_POLL:
            error = UnavailableError(f"the store has not answered for {_LONGEST_UNNOTICED_POLL:g} s")
            if self.store_error is None:
                _log_notice(f"{error} (still following)", "retry")
            self._note(error)
            self._asked_at = None

    def _note(self, error: Error) -> None:
        self.store_error = error
        self.store_tally.count_error(error)

    def status(self) -> Status:
        servers = tuple(map(self.status_of, self.fleet.members))
        head, error = self.goal.head, self.store_error
        return Status(
            is_ready=bool(servers) and all(it.is_ready for it in servers),
            step=head and head.step,
            manifest=head and head.manifest,
            error=None if error is None else str(error),
            servers=servers,
        )

    def status_of(self, member: Member) -> ServerStatus:
        goal, limit, error, store_error = self.goal, self.limit, member.error, self.store_error
        sighting, head, paused_since = member.sighting, goal.head, member.paused_since
        held = sighting.held if sighting and sighting.held and goal.knows(sighting.held) else None
        is_paused = bool(sighting and sighting.is_paused)
        lag_seconds = goal.seconds_behind(held)
        if sighting is None:
            reason = "it has not answered" if error is None else str(error)
        elif head is None:
            reason = "the store has not answered" if store_error is None else str(store_error)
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
            error=None if error is None else str(error),
        )
