"""Whether enough servers have a step, and waiting until they do."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from .._follower import poll_until
from ..errors import UnavailableError, UsageError
from ._fleet import Fleet
from ._goal import Goal
from ._member import Member

Selection: TypeAlias = Callable[[list[Member], float], list[Member]]
"""It gets the seconds for which it may wait for the store."""

_LEAST_STORE_SECONDS, _MOST_STORE_SECONDS = 1.0, 30.0


def having_reached(members: list[Member], seconds: float, *, goal: Goal, step: int) -> list[Member]:
    """Those with that step or a later one. It asks the store, since a rewind may have abandoned theirs."""
    held = {member: sighting.held for member in members if (sighting := member.sighting)}
    late_enough = {it for it in held.values() if it is not None and it.step >= step}
    on_the_line = {it for it in late_enough if goal.is_on_the_line(it, seconds)}
    return [member for member, it in held.items() if it in on_the_line]


def count_of(members: list[Member]) -> int:
    """A server that is listed under two addresses counts once."""
    return len({sighting.process if (sighting := it.sighting) else it.name for it in members})


def are_enough(found: list[Member], members: list[Member], count: int | None) -> bool:
    """Without a count, all are needed."""
    return 0 < len(found) == len(members) if count is None else count_of(found) >= count


def lacking(found: list[Member], members: list[Member]) -> list[Member]:
    having = set(found)
    return [it for it in members if it not in having]


def _too_late(fleet: Fleet, found: list[Member], members: list[Member]) -> UnavailableError:
    others = lacking(found, members)
    causes = [fleet.about(it, error) for it in others if (error := it.error)]
    who = f"{others[0].name} has not taken" if others else "too few servers are listed for"
    tally = f" ({count_of(found)} of {count_of(members)} have it)" if len(members) > 1 else ""
    cause = causes[0] if causes else "is pulsepack-sync running?"
    return UnavailableError(f"{who} the step{tally}; {cause}")._with(origin="engine")


def wait_for(
    fleet: Fleet, select: Selection, count: int | None, timeout: float | None, interval: float
) -> list[str]:
    """Each server is looked at once, however short the timeout."""
    if not (timeout is None or timeout >= 0):
        raise UsageError(f"timeout must not be negative, unlike {timeout}")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    def watch(member: Member, leave: threading.Event) -> None:
        member.watch(leave, lambda: fleet.look_interval(interval), deadline)

    def patience() -> float:
        return min(max(deadline - time.monotonic(), _LEAST_STORE_SECONDS), _MOST_STORE_SECONDS)

    def select_now() -> list[Member] | None:
        """`select` may ask the store, whose outage is waited out."""
        return poll_until(
            lambda: select(members, patience()), max(0, deadline - time.monotonic()), interval, halt
        )

    members, found = fleet.refresh(), list[Member]()
    with fleet.running(watch, None, ends_on_refusal=True) as halt:
        while not halt.is_set():
            members = fleet.members
            is_over = time.monotonic() >= deadline and all(it.has_looked for it in members)
            if are_enough(found := select_now() or [], members, count):
                break
            if is_over:
                raise _too_late(fleet, found, members)
            halt.wait(fleet.look_interval(interval))
    return [it.name for it in found]
