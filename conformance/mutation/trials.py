"""Runs cases against minipack within this process, with one fault planted or none."""

import os
import resource
import signal
import time
from collections.abc import Callable
from functools import cache, lru_cache

from audit.writers import audit_writer
from generator.catalog import generated_cases
from runner.cases import Case, Catalog, Json, Scenario, is_large, stored_cases
from runner.verdict import run_case

from .instrument import adapter_of, instrumented_adapter
from .probes import Fault, Probes

SECONDS_FOR_A_REPLY, MOST_MEMORY = 15, 6 << 30
PROBES = Probes()


class TimeIsUp(BaseException):
    """Passes the adapter's own handlers."""


def give_up(*_: object) -> None:
    raise TimeIsUp


class InProcess:
    def __init__(self, answer: Callable[[Json], Json]) -> None:
        self.answer = answer

    def ask(self, request: Json, patience: float = 1) -> Json:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, SECONDS_FOR_A_REPLY * patience**2)
        try:
            reply = self.answer(request)
            signal.setitimer(signal.ITIMER_REAL, 0)
            return reply
        except TimeIsUp:
            return {"outcome": "time-out"}
        finally:
            os.chdir("/")

    def last_log(self) -> str:
        return ""

    def restart(self) -> None:
        """minipack keeps nothing between requests."""


@cache
def catalog() -> Catalog:
    return stored_cases() | generated_cases()


@cache
def implementations() -> tuple[InProcess, InProcess]:
    # Without its limits, minipack allocates whatever a hostile case states.
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    return InProcess(instrumented_adapter(PROBES)), InProcess(adapter_of("minipack"))


@cache
def small_case(name: str) -> Case | Scenario:
    return catalog()[name].make()


@lru_cache(maxsize=1)
def large_case(name: str) -> Case | Scenario:
    return catalog()[name].make()


def problem_with(name: str, fault: Fault | None) -> str | None:
    adapter, judge = implementations()
    PROBES.planted = fault
    case = large_case(name) if is_large(name) else small_case(name)
    return run_case(name, case, adapter, judge, audit_writer).problem


def survey(name: str) -> tuple[float, set[Fault], set[Fault]]:
    """How long the case takes, the faults whose places it passes, and those that would change a value."""
    PROBES.met, PROBES.felt, started = set(), set(), time.monotonic()
    problem = problem_with(name, None)
    assert problem is None, f"minipack fails {name} without any fault: {problem}"
    return time.monotonic() - started, PROBES.met | PROBES.felt, PROBES.felt


def finder_of(fault: Fault, names: list[str]) -> str | None:
    return next((name for name in names if problem_with(name, fault)), None)
