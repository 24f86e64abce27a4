"""Inserting a step, restating one, and rotating the key."""

from ..planning import Plans
from ..writer_casework import seed_of
from .commits import INSERT, INSERTS, RESTATE, ROTATE, WITH_SECRET, against, alone, refused
from .eventful_run import RETIRED_KEY

OPERATIONS = [INSERT, RESTATE, ROTATE]
VARIANTS = [
    INSERT.asking("editing/insert-first", "Step 0 is inserted before all others.", step="0"),
    INSERT.asking(
        "editing/insert-at-abandoned",
        "A step is inserted at an abandoned record's number. One of its files is a *.env.",
        step="60",
        path=WITH_SECRET,
    ),
    RESTATE.asking("editing/restate-trimmed", "A step that has lost a file becomes the head.", step="10"),
    RESTATE.asking(
        "editing/restate-abandoned", "A rewind is undone, which a writer may refuse.", step=None, manifest=6
    )._replace(may_answer="conflict usage unsupported not_found"),
]


def cases() -> Plans:
    yield from map(alone, [*OPERATIONS, *VARIANTS])
    for commit in OPERATIONS:
        yield against(INSERTS, commit)
        about = f"{commit.about} But the writer holds a retired key."
        yield refused(
            commit.asking(f"{commit.name}-retired-key", about, key=seed_of(RETIRED_KEY)), "WRI-3", "untrusted"
        )
        about = f"{commit.about} But the chain names an unknown write feature."
        yield refused(
            commit.asking(f"{commit.name}-write-feature", about),
            "VER-4",
            "unsupported",
            {"chain.write_features": ["x-new"]},
        )
    about = "A live step has the number already, with other content."
    yield refused(INSERT.asking("editing/insert-at-live", about, step="30"), "WRI-7", "conflict")
    about = "Only an abandoned record has the number."
    yield refused(RESTATE.asking("editing/restate-unknown", about, step="60"), "RED-2", "not_found")
