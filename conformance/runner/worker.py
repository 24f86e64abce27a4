"""A process that makes, runs and judges one case at a time, with an adapter and a judge of its own."""

import gc
import multiprocessing
import signal
import tempfile
from contextlib import closing, suppress
from ctypes import c_int
from multiprocessing.connection import Connection, wait

from .adapter import Adapter, kill_group
from .cases import UsageError
from .features import Demand
from .options import DEFAULT_TIMEOUT, Options
from .suite import load_suite
from .verdict import Verdict, run_case


def serve(connection: Connection, options: Options, scratch: str, groups: list[c_int]) -> None:
    # The runner ends its workers itself. A handler is not inherited by the adapter, as SIG_IGN would be.
    signal.signal(signal.SIGINT, lambda *_: None)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)
    tempfile.tempdir = scratch
    gc.set_threshold(100_000)  # It would walk the audit's tables again and again, and find nothing.
    suite, runner = load_suite(options.random, options.seed), multiprocessing.parent_process()
    assert runner and options.adapter is not None
    adapter = Adapter(options.adapter, options.timeout, groups[0])
    judge = Adapter(options.judge, max(options.timeout, DEFAULT_TIMEOUT), groups[1])
    with closing(adapter), closing(judge), suppress(EOFError, ConnectionError):
        while runner.sentinel not in wait([connection, runner.sentinel]) and (task := connection.recv()):
            name, demand = task
            time_outs = adapter.time_outs + judge.time_outs
            try:
                case = suite.catalog[name].make()
                verdict = run_case(name, case, adapter, judge, suite.audit, options.keep, demand)
            except (UsageError, OSError) as error:
                connection.send(UsageError(f"{name}: {error}"))
                return
            del case  # It may be large, and the worker may be idle for long.
            verdict.timed_out = adapter.time_outs + judge.time_outs > time_outs
            connection.send(verdict)


class Worker:
    """The runner's end of one."""

    def __init__(self, options: Options, scratch: str) -> None:
        self.case: str | None = None
        self.connection, theirs = multiprocessing.Pipe()
        # In shared memory, so that the adapter and the judge can be ended even if their worker is dead.
        self.groups = [multiprocessing.RawValue(c_int), multiprocessing.RawValue(c_int)]
        arguments = theirs, options, scratch, self.groups
        self.process = multiprocessing.Process(target=serve, args=arguments, daemon=True)
        with theirs:
            self.process.start()

    def give(self, name: str, demand: Demand | None) -> None:
        self.case = name
        with suppress(ConnectionError):  # `take` reports it
            self.connection.send((name, demand))

    def take(self) -> Verdict:
        try:
            result: Verdict | UsageError = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            status = self.process.exitcode
            advice = "; if memory ran out, lower --jobs" if status == -signal.SIGKILL else ""
            result = UsageError(f"the worker that ran {self.case} ended with status {status}{advice}")
        if isinstance(result, UsageError):
            raise result
        self.case = None
        return result


def end_all(workers: list[Worker]) -> None:
    """An idle worker lets its adapter end by itself, and a busy one is killed."""
    try:
        for worker in workers:
            with suppress(ConnectionError):
                worker.process.kill() if worker.case else worker.connection.send(None)
        for worker in workers:
            worker.process.join()
    finally:  # A signal may cut that wait short.
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.connection.close()
            for group in worker.groups:
                kill_group(group)
