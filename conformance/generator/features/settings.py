"""`settings`: a writer does as they ask. The audit knows what that is."""

from dataclasses import replace

from runner.cases import Case, Json
from runner.files import Tree

from ..behaviour.pruning import GLOBS
from ..casework import small_store, under
from ..edits import Edits
from ..planning import Plans, needing, plan
from ..samples import small
from ..writer_casework import publish_case
from .containers import gguf

# A writer may keep a folder that it has emptied, or not. With these, none is.
NEIGHBOURS = ["rank0/notes", "rank1/x/notes", "x/y/notes"]
FIRST_SERIAL = 2**40


def setting(settings: Json) -> Edits:
    return {"chain.write_features": ["settings"], "chain.settings": settings}


def options(*names: str) -> Json:
    return {"bucket": [{"name": name, "value": "x"} for name in names]}


def published(ids: str, outcome: str, settings: Json, depth: int = 1, count: int = 1) -> Case:
    """Onto `depth` steps of which only the first has an anchor."""
    steps = {100 + step: small(step) for step in range(count)}
    edits = setting(settings) | {"chain.last_anchor_serial": FIRST_SERIAL}
    store = small_store(depth, edits, serials=range(FIRST_SERIAL, FIRST_SERIAL + depth))
    return publish_case(ids, outcome, steps, store, audit_only=True)


def excluding(globs: list[str], matched: list[str], others: list[str]) -> Case:
    kept: Tree = small(2) | dict.fromkeys([*others, *NEIGHBOURS], b"stays")
    case = publish_case("FEA-10 PRU-14", "ok", {20: kept}, small_store(1, setting({"exclude": globs})))
    return replace(case, inputs={**case.inputs, **under("step-20", dict.fromkeys(matched, b"goes"))})


def with_plain_containers() -> Case:
    store = small_store(1, setting({"plain_containers": True}))
    return publish_case("FEA-10", "ok", {20: gguf(1), 30: gguf(2)}, store, audit_only=True)


LISTS: dict[str, tuple[str, Json]] = {
    "ascending": ("ok", options("", "B", "a", "a_", "aa", "x-later")),
    "repeated": ("malformed", options("a", "b", "b")),
    "descending": ("malformed", options("b", "a")),
    "by-case": ("malformed", options("a", "B")),
    "4096-globs": ("ok", {"exclude": [f"x{i:04}" for i in range(4096)]}),
    "4097-globs": ("limit", {"exclude": [f"x{i:04}" for i in range(4097)]}),
}


def plans() -> Plans:
    for name, (outcome, settings) in LISTS.items():
        about = f"A list in the settings is on one side of its rule: {name.replace('-', ' ')}."
        yield plan(f"writer/list-{name}", about, published, "FEA-9", outcome, settings)
    for number, (glob, matched, others) in enumerate([*GLOBS, ("Key", ["Key"], ["rank0/key"])]):
        about = f"The store excludes {glob!r}, which matches {matched} and not {others}."
        globs = ["first", glob, "last"][number % 2 :][: 3 - number % 3 // 2]
        yield plan(f"writer/exclude-{number}", about, excluding, globs, matched, others)
    for every, depth in (0, 3), (1, 1), (2, 1), (3, 2), (2, 4), (2**8 + 1, 1), (2**16 + 1, 1), (2**32 + 1, 1):
        about = (
            f"`anchor_every` is {every}, and four steps follow one that is {depth - 1} deltas from an anchor."
        )
        settings = {"has_anchor_every": True, "anchor_every": every}
        yield plan(
            f"writer/anchor-every-{every}-{depth}", about, published, "FEA-10", "ok", settings, depth, 4
        )
    about = "`plain_containers` is set, and tensors move within a GGUF file."
    yield plan("writer/plain-containers", about, with_plain_containers)


def cases() -> Plans:
    return (needing("settings", planned) for planned in plans())
