"""Runs one case to its verdict."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .cases import Case, Scenario, is_large
from .features import Demand
from .trial import FailureError, Implementation, RightlyRefusedError, Trial

PATIENCE_WITH_LARGE_CASES = 10

# Inspects what a writer left. It is given the finished trial, its case, and whether the writer succeeded.
Audit = Callable[[Trial, Case, bool], None]


@dataclass
class Verdict:
    name: str
    requirements: list[str]
    description: str
    outcome: str
    problem: str | None
    log: str
    seconds: float
    refused_valid: bool = False
    timed_out: bool = False
    known: bool = False

    @property
    def status(self) -> str:
        if self.known:
            return "known failure" if self.problem else "unexpected pass"
        return "failed" if self.problem else "passed"

    @property
    def fails_run(self) -> bool:
        return self.known != bool(self.problem)


def play(case: Case, trial: Trial, audit: Audit | None) -> None:
    trial.put(case.inputs)
    reply = trial.ask(case.request, case.expect)
    writes_store = case.request["operation"] == "publish"
    trial.check_inputs(lambda name: writes_store and name.startswith(case.request["store"] + "/"))
    for step in case.then:
        trial.read_back(step["request"], step["expect"])
    if audit:
        audit(trial, case, reply["outcome"] == "ok")


def run_case(
    name: str,
    case: Case | Scenario,
    adapter: Implementation,
    judge: Implementation,
    audit: Audit | None,
    keep: Path | None = None,
    demand: Demand = Demand.ANSWER,
) -> Verdict:
    """The files of a failed case are copied to `keep`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        directory = Path(scratch, "files").resolve()
        directory.mkdir()
        trial = Trial(adapter, judge, directory, PATIENCE_WITH_LARGE_CASES if is_large(name) else 1, demand)
        problem = None
        try:
            case.play(trial) if isinstance(case, Scenario) else play(case, trial, audit)
        except RightlyRefusedError:
            pass
        except FailureError as error:
            problem = str(error)
            if keep:
                shutil.rmtree(keep / name, ignore_errors=True)
                shutil.copytree(directory, keep / name, symlinks=True)
    head = name, case.requirements, case.description
    return Verdict(*head, trial.outcome, problem, trial.log, trial.seconds, trial.refused_valid)
