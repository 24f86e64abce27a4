"""Setting, moving and removing tags."""

from ...edits import Edits, cut
from ...planning import Plans, needing
from ...store import Store
from ...writer_casework import seed_of
from ..commits import INSERTS, REMOVE_TAG, SET_TAG, Rival, against, alone, refused
from ..dressing import EVERYTHING, TAGS, dressed
from ..eventful_run import RETIRED_KEY

BAD_NAMES = {
    "empty": "",
    "reserved": "latest",
    "digit": "7up",
    "slash": "a/b",
    "accent": "é",
    "long": "a" * 129,
}


def filled_with(count: int) -> Edits:
    return {"chain.tags": lambda tags: [tags[0] | {"name": f"t{i:04}"} for i in range(count)]}


def drops_step_70(store: Store) -> None:
    del store.chain["steps"][-2]
    store.records[10]["edges"] = [store.put_edge(7, 10, ())]
    store.chain["pruned"] = [1, 70]


# A name, the description, the request's fields, and edits of the chain.
SETTINGS: list[tuple[str, str, dict[str, object], Edits | None]] = [
    ("moved", "A tag moves from an abandoned record to one in a page.", {"name": "best", "step": "20"}, None),
    ("abandoned", "An abandoned record gets a tag.", {"name": "BEST", "step": None, "manifest": 6}, None),
    ("longest", "The head gets a tag of 128 bytes.", {"name": "z" * 128, "step": str(2**40 + 1)}, None),
    ("over-unnamed", "The first tag is set, where tags are not named.", {}, {"chain.write_features": []}),
    ("last-allowed", "The store gets its 4,096th tag.", {}, filled_with(4095)),
]


def cases() -> Plans:
    yield needing("tags", alone(SET_TAG.asking("editing/set-first-tag", "A store gets its first tag.")))
    for commit in SET_TAG, REMOVE_TAG:
        yield from (dressed(dress, alone(commit)) for dress in (TAGS, EVERYTHING))
        yield dressed(TAGS, against(INSERTS, commit))
        about = f"{commit.about} But the writer holds a retired key."
        retired = commit.asking(f"{commit.name}-retired-key", about, key=seed_of(RETIRED_KEY))
        yield dressed(TAGS, refused(retired, "WRI-3", "untrusted"))
    for name, about, fields, edits in SETTINGS:
        yield dressed(TAGS, alone(SET_TAG.asking(f"editing/set-tag-{name}", about, **fields), edits))
    last = REMOVE_TAG.asking("editing/remove-last-tag", "The only tag is removed.")
    yield from (dressed(dress, alone(last, {"chain.tags": cut(1)})) for dress in (TAGS, EVERYTHING))
    for kind, name in BAD_NAMES.items():
        bad = SET_TAG.asking(f"editing/set-tag-bad-{kind}", f"{name!r} is no name for a tag.", name=name)
        yield dressed(TAGS, refused(bad, "FEA-7", "usage malformed"))
    too_many = SET_TAG.asking("editing/set-tag-too-many", "The store has 4,096 tags already.")
    yield dressed(TAGS, refused(too_many, "FEA-7", "usage limit", filled_with(4096)))
    unknown = SET_TAG.asking(
        "editing/set-tag-unknown-step", "Only an abandoned record has the number.", step="60"
    )
    yield dressed(TAGS, refused(unknown, "FEA-14", "not_found"))
    too_late = SET_TAG._replace(ids="FEA-14", may_answer="not_found pruned")
    yield dressed(TAGS, against(Rival("drops-step", "prunes that step", drops_step_70), too_late))
