"""Writers past 2^16 blocks or files, and past 4 GiB.

No limit binds a writer to accept so much, so each may refuse. What it does write has to be right.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from audit.writers import audit_diff
from runner.cases import Case, Scenario
from runner.files import ZEROS, Entry, Pieces, Tree
from runner.trial import Trial

from ..casework import answers
from ..model import MIB, safetensors
from ..planning import Plans, lasting, plan
from ..writer_casework import diff_case, publish_case
from .scale import MANY, past_4_gib
from .writers import noise, one_byte_experts

Files = Mapping[str, Entry]


def published(make: Callable[[], list[Files]]) -> Case:
    steps = dict(enumerate(make(), 1))
    case = publish_case("WRI-2 LIM-2", "ok limit", {step: {} for step in steps}, audit_only=True)
    inputs = {f"step-{step}/{path}": entry for step, files in steps.items() for path, entry in files.items()}
    return replace(case, inputs=inputs)


def late_changes(version: int) -> Tree:
    """Version 1 loses one tensor and changes others, all with block numbers above 2^16."""
    numbers = [number for number in range(MANY) if not version or number != MANY - 200]
    # Values repeat after a prime count, so a block number that is cut short leads to other bytes.
    return one_byte_experts({number: (number + version * (number > MANY - 100)) % 251 for number in numbers})


def diff_of_late_changes(trial: Trial) -> None:
    case = diff_case("LIM-2", late_changes(0), late_changes(1))
    trial.put(case.inputs)
    if trial.ask(case.request, [*case.expect, *answers("limit", dict)])["outcome"] == "ok":
        for step in case.then:
            trial.read_back(step["request"], step["expect"])
        audit_diff(trial.directory, case.request)


def after_many_files() -> Tree:
    empty: Tree = {f"{number:05}": b"" for number in range(MANY)}
    return empty | {"last.safetensors": safetensors({"w": ("U8", [1], b"w")})}


def zeros_and(blocks: int, ending: bytes) -> Files:
    return {"state": Pieces([*[ZEROS] * blocks, ending])}


STEPS: dict[str, tuple[str, Callable[[], list[Files]]]] = {
    "pack": ("130 MiB of noise do not fit one pack.", lambda: [noise(130 * MIB, 0)]),
    "pages": (
        f"{MANY} tensors do not fit one page, and the second step changes only the last ones.",
        lambda: [late_changes(0), late_changes(1)],
    ),
    "file-number": (f"A tensor's file comes after {MANY} others.", lambda: [after_many_files()]),
    "span": (
        "A file of 258 blocks changes in its last one.",
        lambda: [zeros_and(257, b"old"), zeros_and(257, b"new")],
    ),
    "tensor-past-4-gib": (
        "One tensor has more than 4 GiB, and another follows it.",
        lambda: [{"model.safetensors": past_4_gib()[1]}],
    ),
    "file-past-4-gib": ("An opaque file has more than 4 GiB.", lambda: [zeros_and(4096, b"end")]),
}


def cases() -> Plans:
    for name, (about, make) in STEPS.items():
        yield lasting(8, plan(f"writer/large-{name}", about, published, make))
    about = f"A delta file changes only the last of {MANY} tensors."
    yield lasting(
        8, plan("writer/large-delta-file", about, Scenario, ["DLF-12", "LIM-2"], diff_of_late_changes)
    )
