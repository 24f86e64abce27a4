"""Runs one case, and says what is wrong with the answer."""

import hashlib
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .adapter import Adapter
from .cases import Case, Json, Tree, leaves, write_tree


@dataclass
class Verdict:
    name: str
    requirements: list[str]
    outcome: str
    problem: str | None
    log: str
    seconds: float
    known: bool = False

    @property
    def status(self) -> str:
        if self.known:
            return "known failure" if self.problem else "unexpected pass"
        return "failed" if self.problem else "passed"

    @property
    def fails_run(self) -> bool:
        return self.known != bool(self.problem)


def fingerprint(content: bytes | None) -> str:
    return "directory" if content is None else hashlib.sha256(content).hexdigest()


def fingerprint_at(path: Path) -> str:
    if path.is_symlink() or not (path.is_dir() or path.is_file()):
        return "neither a file nor a directory"
    try:
        return fingerprint(None if path.is_dir() else path.read_bytes())
    except OSError:
        return "unreadable"


def results_of(request: Json, directory: Path) -> dict[str, str]:
    outs = [part["out"] for part in request.get("reads", [request]) if "out" in part]
    paths = (path for out in outs for path in leaves(directory / out))
    return {path.relative_to(directory).as_posix(): fingerprint_at(path) for path in paths}


def label(answer: Json) -> str:
    return f"rejected as {answer.get('class')}" if answer["outcome"] == "rejected" else str(answer["outcome"])


def difference(answer: Json, reply: Json, results: dict[str, str]) -> str | None:
    wanted = answer.get("files", {})
    if wanted is not None and wanted != results:
        path = min(path for path, _ in wanted.items() ^ results.items())
        return f"{path!r} is {results.get(path, 'absent')}, and should be {wanted.get(path, 'absent')}"
    wanted, found = answer.get("dropped_files", []), reply.get("dropped_files") or []
    return None if wanted == found else f"dropped_files is {found}, and should be {wanted}"


def problem_with(reply: Json, request: Json, expect: list[Json], directory: Path) -> str | None:
    answers = [answer for answer in expect if label(answer) == label(reply)]
    if not answers:
        message = f": {reply['message']}" if reply.get("message") else ""
        return f"expected {' or '.join(map(label, expect))}, got {label(reply)}{message}"
    results = results_of(request, directory)
    differences = [difference(answer, reply, results) for answer in answers]
    return f"{label(reply)}, but {differences[0]}" if all(differences) else None


def changed_input(inputs: Tree, request: Json, directory: Path) -> str | None:
    for name, content in inputs.items():
        if request["operation"] == "publish" and name.startswith(request["store"] + "/"):
            continue
        if fingerprint_at(directory / name) != fingerprint(content):
            return f"the input {name!r} was changed"
    return None


def run_case(name: str, case: Case, adapter: Adapter, judge: Adapter, keep: Path | None) -> Verdict:
    """`judge` reads what a writer wrote. The files of a failed case are copied to `keep`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        directory = Path(scratch, "files").resolve()
        directory.mkdir()
        write_tree(case.inputs, directory)
        started = time.monotonic()
        reply = adapter.ask({**case.request, "directory": str(directory)})
        seconds, log = time.monotonic() - started, adapter.last_log()
        problem = problem_with(reply, case.request, case.expect, directory)
        problem = problem or changed_input(case.inputs, case.request, directory)
        for step in [] if problem else case.then:
            read = judge.ask({**step["request"], "directory": str(directory)})
            if unread := problem_with(read, step["request"], step["expect"], directory):
                problem, log = f"reading back with {step['request']['operation']}: {unread}", judge.last_log()
                break
        if problem and keep:
            shutil.copytree(directory, keep / name, symlinks=True, dirs_exist_ok=True)
    return Verdict(name, case.requirements, reply["outcome"], problem, log, seconds)
