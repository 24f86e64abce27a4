"""One case while it runs: its directory, its requests, and what is wrong with an answer."""

import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .cases import Json, UsageError
from .features import Demand
from .files import Entry, Pieces, fingerprint, fingerprint_at, first_difference, holds, leaves, write_tree

SHOWN_VALUE = 300
REFUSAL = {"outcome": "rejected", "class": "unsupported"}


class FailureError(Exception):
    """The implementation has failed the case."""


class RightlyRefusedError(Exception):
    """The implementation lacks a feature of the case, and has said so. That passes the case."""


class Implementation(Protocol):
    def ask(self, request: Json, patience: float = 1) -> Json: ...
    def last_log(self) -> str: ...
    def restart(self) -> None: ...


def demand(condition: object, problem: str) -> None:
    if not condition:
        raise FailureError(problem)


def shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= SHOWN_VALUE else f"{text[:SHOWN_VALUE]}..."


def label(answer: Json) -> str:
    return f"rejected as {answer.get('class')}" if answer["outcome"] == "rejected" else str(answer["outcome"])


def told(reply: Json) -> str:
    """The outcome `unsupported` is easily taken for the class."""
    if reply["outcome"] == "unsupported":
        return (
            'the outcome "unsupported", which is no rejection and says that the adapter lacks the operation'
        )
    return label(reply)


def results_of(request: Json, directory: Path) -> set[str]:
    outs = [part["out"] for part in request.get("reads", [request]) if "out" in part]
    return {path.relative_to(directory).as_posix() for out in outs for path in leaves(directory / out)}


@dataclass
class Trial:
    adapter: Implementation
    judge: Implementation  # reads what a writer wrote
    directory: Path
    patience: float = 1
    demand: Demand = Demand.ANSWER
    inputs: dict[str, Entry] = field(default_factory=dict)
    outcome: str = "none"
    log: str = ""
    seconds: float = 0
    refused_valid: bool = False

    def put(self, files: Mapping[str, Entry]) -> None:
        write_tree(files, self.directory)
        self.inputs |= files

    def send(self, request: Json) -> Json:
        started = time.monotonic()
        reply = self.adapter.ask({**request, "directory": str(self.directory)}, self.patience)
        self.seconds += time.monotonic() - started
        self.outcome, self.log = reply["outcome"], self.adapter.last_log()
        self.check_refusal(request, reply)
        return reply

    def check_refusal(self, request: Json, reply: Json) -> None:
        """Where the adapter may lack the case's features, its first reply shows whether it does."""
        wanted, self.demand = self.demand, Demand.ANSWER
        if wanted is not Demand.ANSWER and label(reply) == label(REFUSAL):
            self.check(request, reply, [REFUSAL])
            self.check_inputs()
            raise RightlyRefusedError
        demand(
            wanted is not Demand.REFUSAL,
            f"the feature is not declared, so expected {label(REFUSAL)}, got {told(reply)}; "
            "if the implementation has it, add it to --features",
        )

    def ask(self, request: Json, expect: list[Json]) -> Json:
        reply = self.send(request)
        self.check(request, reply, expect)
        return reply

    def read_back(self, request: Json, expect: list[Json]) -> None:
        reply = self.judge.ask({**request, "directory": str(self.directory)}, self.patience)
        try:
            self.check(request, reply, expect)
        except FailureError as error:
            self.log, self.refused_valid = self.judge.last_log(), False
            raise FailureError(f"reading back with {request['operation']}: {error}") from error

    def check(self, request: Json, reply: Json, expect: list[Json]) -> None:
        answers = [answer for answer in expect if label(answer) == label(reply)]
        message = f": {reply['message']}" if reply.get("message") else ""
        self.refused_valid = reply["outcome"] == "rejected" and set(map(label, expect)) == {"ok"}
        demand(answers, f"expected {' or '.join(map(label, expect))}, got {told(reply)}{message}")
        differences = []
        for answer in answers:
            if not (difference := self.difference(request, reply, answer)):
                return
            differences.append(difference)
        raise FailureError(f"{label(reply)}, but {differences[0]}")

    def check_inputs(self, may_change: Callable[[str], bool] = lambda _: False) -> None:
        for name, content in self.inputs.items():
            is_intact = may_change(name) or holds(self.directory, name, content)
            demand(is_intact, f"the input {name!r} was changed")

    def difference(self, request: Json, reply: Json, answer: Json) -> str | None:
        wanted = answer.get("files", {})
        for name in [] if wanted is None else sorted(results_of(request, self.directory) | wanted.keys()):
            if words := self.file_difference(request, name, wanted.get(name, "absent")):
                return f"{name!r} {words}"
        wanted, found = answer.get("dropped_files", []), reply.get("dropped_files") or []
        if wanted != found:
            return f"dropped_files is {shortened(found)}, and should be {shortened(wanted)}"
        reported = reply.get("checkpoint_digest")
        if reported is not None and reported != (wanted := answer.get("checkpoint_digest", reported)):
            truth = f"the files have {wanted}" if wanted else "it covers files that were left out"
            return f"checkpoint_digest is {shortened(reported)}, though {truth}"
        return None

    def file_difference(self, request: Json, name: str, wanted: str | Pieces) -> str | None:
        path = self.directory / name
        if isinstance(wanted, Pieces):
            return first_difference(path, wanted)
        if (found := fingerprint_at(path)) == wanted:
            return None
        are_files = len(found) == len(wanted) == len(fingerprint(b""))
        if are_files and (content := self.bytes_with(wanted, request, name)) is not None:
            return first_difference(path, content)
        return f"is {found}, and should be {wanted}"

    def bytes_with(self, wanted: str, request: Json, name: str) -> bytes | None:
        """A case has only the hash of a result. An input has the bytes, or else the judge makes them."""
        for content in self.inputs.values():
            if isinstance(content, bytes) and fingerprint(content) == wanted:
                return content
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            write_tree(self.inputs, Path(scratch))
            try:
                self.judge.ask({**request, "directory": scratch}, self.patience)
            except UsageError:  # a reader is judged without one
                return None
            path = Path(scratch, name)
            return path.read_bytes() if fingerprint_at(path) == wanted else None
