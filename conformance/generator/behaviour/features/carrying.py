"""Every kind of commit, on a store that uses each feature, all of them, or none but has their fields."""

from runner.features import IfLacking

from ...edits import Edits, pick, plus
from ...planning import Plans
from ..commits import (
    INSERT,
    INSERTS,
    MERGE,
    NAMES_FEATURES,
    PRUNE,
    PRUNE_HARD,
    PUBLISH,
    REPAIR,
    RESTATE,
    SET_TAG,
    Commit,
    against,
    alone,
    refused,
)
from ..dressing import (
    BOTH_KINDS,
    DRESSES,
    EVERYTHING,
    FORK,
    OF_THE_CHAIN,
    SEGMENTS,
    SETTINGS,
    TAGS,
    XXH3,
    Dress,
    dressed,
)
from ..editing import OPERATIONS, VARIANTS

COMMITS = [PRUNE, MERGE, REPAIR, PUBLISH, *OPERATIONS]
# A name, the dress, the rule, a fault of the chain in words and as edits, and the commits that it stops.
FAULTS: list[tuple[str, Dress, str, str, Edits, list[Commit]]] = [
    (
        "tag-above-head",
        TAGS,
        "FEA-14",
        "a tag is one above the head's serial",
        {"chain.tags.4.serial": plus(1)},
        [INSERT, RESTATE],
    ),
    (
        "tags-out-of-order",
        TAGS,
        "FEA-7",
        "its tags do not ascend",
        {"chain.tags": pick(0, 2, 1)},
        [PRUNE, MERGE, *OPERATIONS],
    ),
    (
        "options-repeated",
        SETTINGS,
        "FEA-9",
        "it has an option twice",
        {"chain.settings.bucket": pick(1, 1)},
        [PRUNE, MERGE, *OPERATIONS],
    ),
    (
        "origin-without-run",
        FORK,
        "ORG-5",
        "its origin has no run",
        {"chain.origin.run": None},
        [PRUNE, MERGE, *OPERATIONS],
    ),
]


def cases() -> Plans:
    for dress in DRESSES:
        for commit in [*COMMITS, PRUNE_HARD]:
            must_refuse = commit in OPERATIONS and dress in [*OF_THE_CHAIN, XXH3, FORK]
            yield dressed(dress, alone(commit), IfLacking.REFUSED if must_refuse else IfLacking.SKIPPED)
    for dress in SEGMENTS, TAGS, SETTINGS, BOTH_KINDS, FORK:
        yield from (dressed(dress, alone(commit)) for commit in VARIANTS)
    for commit in COMMITS:
        yield from (dressed(dress, against(NAMES_FEATURES, commit)) for dress in OF_THE_CHAIN)
        yield from (dressed(dress, against(INSERTS, commit)) for dress in (TAGS, FORK))
    yield dressed(EVERYTHING, against(NAMES_FEATURES, SET_TAG))
    for name, dress, rule, fault, edits, commits in FAULTS:
        for commit in commits:
            faulty = commit.asking(f"{commit.name}-{name}", f"{commit.about} But {fault}.")
            yield dressed(dress, refused(faulty, rule, "malformed", edits))
