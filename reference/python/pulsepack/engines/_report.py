"""A fleet's state, as status() gives it and as the driver's own HTTP routes do."""

from dataclasses import dataclass, field

from .._follower import Head
from ..errors import Error
from ._fleet import Fleet
from ._goal import Goal
from ._status import LagLimit, Status, status_of
from ._tally import Tally


@dataclass
class Report:
    fleet: Fleet
    goal: Goal
    limit: LagLimit
    store_error: Error | None = None
    store_tally: Tally = field(default_factory=Tally)

    def poll(self) -> Head:
        try:
            head, self.store_error = self.goal.poll(), None
        except Error as error:
            self.store_error = error
            self.store_tally.count_error(error)
            raise
        return head

    def status(self) -> Status:
        servers = tuple(status_of(member, self.goal, self.limit) for member in self.fleet.members)
        head, error = self.goal.head, self.store_error
        return Status(
            is_ready=bool(servers) and all(it.is_ready for it in servers),
            step=head and head.step,
            manifest=head and head.manifest,
            error=None if error is None else str(error),
            servers=servers,
        )
