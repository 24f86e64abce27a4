"""Connects the ranks of one dcp.save() or dcp.load() by gloo, whatever group and backend that call uses.

DCP tells a writer nothing about its group. So each rank's plan says which connections the rank has, and the
plan that comes back seats it in one that all have, or in a new one. torch.distributed.new_group() cannot
make that, since every rank of the job would have to call it, from its main thread.
"""

import contextlib
import secrets
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

import torch.distributed as dist
from torch.distributed.checkpoint import LoadPlan, SavePlan

from .._ranks import LEADER, Ranks
from ..errors import Error, UnavailableError, UsageError, _log_failure

Plan: TypeAlias = SavePlan | LoadPlan

_MOST_CONNECTIONS = 4


class Seat(NamedTuple):
    connection: str
    rank: int
    count: int  # type: ignore[assignment]


_groups: dict[Seat, Any] = {}
_last_seat: Seat | None = None


def checked_timeout(seconds: float) -> timedelta:
    if not isinstance(seconds, int | float) or not 0 < seconds < 10**6:
        raise UsageError(f"timeout must be a positive number of seconds, not {seconds!r}")
    return timedelta(seconds=seconds)


def with_own_seats(plan: Plan, subject: object) -> Plan:
    """Its `storage_data` becomes a pair: what the ranks have to agree on, and this rank's seats."""
    return replace(plan, storage_data=(subject, list(_groups)))


def seated(plans: Sequence[Plan]) -> list[Plan]:
    """Takes each rank's plan from with_own_seats(), and gives it the Seat for meeting()."""
    seats = _assign_seats([plan.storage_data[1] for plan in plans])
    return [replace(plan, storage_data=seat) for plan, seat in zip(plans, seats, strict=True)]


def _assign_seats(held: Sequence[list[Seat]]) -> list[Seat]:
    """`held` and the result have an entry for each rank."""
    for name in (seat.connection for seat in held[LEADER]):
        seats = [Seat(name, rank, len(held)) for rank in range(len(held))]
        if all(seat in own for seat, own in zip(seats, held, strict=True)):
            return seats
    name = secrets.token_hex(16)
    return [Seat(name, rank, len(held)) for rank in range(len(held))]


def _connect(seat: Seat, timeout: timedelta) -> Any:
    # A client has one request open at a time, and the trainer's thread may need the one that it has.
    store = dist.group.WORLD.get_group_store().clone()
    # All ranks have just got their plans, so one that is late by this much has died.
    patience = min(timeout, timedelta(seconds=60 + seat.count))
    try:
        place = dist.PrefixStore(f"pulsepack/{seat.connection}", store)
        return dist.ProcessGroupGloo(place, seat.rank, seat.count, patience)
    except RuntimeError as error:
        raise UnavailableError(
            f"the ranks could not connect by gloo ({error}); restart all ranks, and if none died, "
            "name their network in GLOO_SOCKET_IFNAME"
        ) from error


@contextlib.contextmanager
def meeting(
    seat: object, goal: Literal["saved", "loaded"], topic: str, timeout: timedelta
) -> Iterator[Ranks]:
    """Threads may meet at once on different topics. A plan from the planner's cache may have no Seat."""
    global _last_seat
    seat = _last_seat = seat if isinstance(seat, Seat) else _last_seat
    if seat is None:
        raise UsageError(
            "the planner has cached a plan of another writer; make it without enable_plan_caching"
        )
    if seat.count > 1 and seat not in _groups:
        _groups[seat] = _connect(seat, timeout)
        for old in list(_groups)[:-_MOST_CONNECTIONS]:
            del _groups[old]
    ranks = Ranks(_groups.get(seat), zlib.crc32(f"{goal} {topic}".encode(errors="replace")) >> 1, timeout)
    is_in_step = False
    try:
        yield ranks
        is_in_step = True
    except Error as error:
        # Every rank raises these at the same point.
        is_in_step = True
        # An async save's future may go unread, and after a rank's death DCP raises an error of its own.
        _log_failure(f"the state was not {goal}", error)
        raise
    finally:
        ranks.close()
        if ranks.lost or not is_in_step:
            # The others then see this rank's connections end, and stop waiting for it.
            _groups.pop(seat, None)
