"""Shares the cases among workers, and gives their verdicts in a fixed order."""

import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import wait

from .cases import Catalog, is_large
from .options import Options
from .progress import SECONDS_BETWEEN_REDRAWS, Progress
from .selection import Selection
from .verdict import Verdict
from .worker import Worker, end_all


class Schedule:
    """The longest cases start first, while one worker stays with the small ones, where most failures are."""

    def __init__(self, names: Sequence[str], catalog: Catalog, large_at_once: int) -> None:
        self.small = deque(name for name in names if not is_large(name))
        self.large = deque(sorted(filter(is_large, names), key=lambda name: -catalog[name].seconds))
        self.large_at_once = large_at_once

    def next_beside(self, running: Sequence[str]) -> str | None:
        large = sum(map(is_large, running))
        if self.large and large < self.large_at_once and (large < len(running) or not self.small):
            return self.large.popleft()
        return self.small.popleft() if self.small else None

    def start_no_more(self) -> None:
        self.small.clear()
        self.large.clear()


class Jobs:
    def __init__(
        self, options: Options, selection: Selection, known: set[str], large_at_once: int, progress: Progress
    ) -> None:
        self.options, self.selection, self.known = options, selection, known
        self.large_at_once, self.progress = large_at_once, progress
        self.remarks: list[str] = []

    def schedule_of(self, names: Iterable[str]) -> Schedule:
        return Schedule(list(names), self.selection.catalog, self.large_at_once)

    def as_they_end(self, schedule: Schedule, jobs: int) -> Generator[Verdict, None, None]:
        workers: list[Worker] = []

        def running() -> list[str]:
            return [worker.case for worker in workers if worker.case]

        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            stack.callback(end_all, workers)
            while True:
                while len(running()) < jobs and (name := schedule.next_beside(running())):
                    if len(running()) == len(workers):
                        workers.append(Worker(self.options, scratch))
                    next(it for it in workers if not it.case).give(name, self.selection.demand(name))
                if not (busy := [worker for worker in workers if worker.case]):
                    return
                self.progress.show(sorted(running(), key=is_large, reverse=True))
                ready = wait([worker.connection for worker in busy], SECONDS_BETWEEN_REDRAWS)
                for verdict in [worker.take() for worker in busy if worker.connection in ready]:
                    verdict.known = verdict.name in self.known
                    yield verdict

    def fair_verdicts(self, jobs: int) -> Generator[Verdict, None, None]:
        """A failure that the other jobs may have caused does not count. Its case runs again, alone.

        That is any time-out. It is also any failure of an adapter from before `describe`, which was told
        that it is started once, and so may use a fixed file or port. Such an adapter then keeps to one job.
        """
        left, doubted = dict.fromkeys(self.selection.names), dict[str, str]()
        may_clash = self.options.jobs is None and self.selection.claims.predates_describe
        if min(jobs, len(left)) > 1:
            schedule = self.schedule_of(left)
            with closing(self.as_they_end(schedule, jobs)) as verdicts:
                for verdict in verdicts:
                    if verdict.problem and not verdict.known and (may_clash or verdict.timed_out):
                        doubted[verdict.name] = verdict.problem
                        if may_clash or self.options.fail_fast:
                            schedule.start_no_more()  # An adapter that is killed might leave its lock.
                    else:
                        del left[verdict.name]
                        yield verdict
            if may_clash and doubted:
                self.remarks.append(
                    "one job ran the cases from the first failure on, since this adapter may not expect "
                    f"copies of itself; --jobs {jobs} keeps all jobs going"
                )
        with closing(self.as_they_end(self.schedule_of(left), 1)) as verdicts:
            for verdict in verdicts:
                if verdict.name in doubted and not verdict.problem:
                    problem = doubted[verdict.name]
                    self.remarks.append(f"{verdict.name} is right alone, but beside other jobs: {problem}")
                yield verdict

    def in_order(self, jobs: int) -> Generator[Verdict, None, None]:
        due, early = deque(self.selection.names), {}
        with closing(self.fair_verdicts(jobs)) as verdicts:
            for verdict in verdicts:
                self.progress.done += 1
                self.progress.failed += verdict.fails_run
                early[verdict.name] = verdict
                while due and due[0] in early:
                    yield early.pop(due.popleft())
