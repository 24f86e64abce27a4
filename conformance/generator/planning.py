"""Cases that are listed at once, and made only when they run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, ParamSpec

from runner.cases import Case, Listing, Scenario, listing_of
from runner.features import IfLacking

from .casework import patch_case, restore_case, small_store
from .coder import Coder
from .edits import Edits
from .keys import Signer
from .loco_casework import replay_case
from .store import Store

P = ParamSpec("P")


class Planned(NamedTuple):
    name: str  # with its group
    description: str
    listing: Listing


Plans = Iterator[Planned]
# Makes a case of requirement ids, the outcomes that pass, and edits.
Setting = Callable[[str, str, Edits], Case]


def plan(
    name: str, description: str, make: Callable[P, Case | Scenario], /, *args: P.args, **options: P.kwargs
) -> Planned:
    name = name.lower().replace("_", "-")
    return Planned(name, description, listing_of(name, partial(make, *args, **options)))


def needing(
    features: str, planned: Planned, if_lacking: IfLacking = IfLacking.SKIPPED, needs_describe: bool = False
) -> Planned:
    """Makes a profile's case one of the `features`, between spaces. The first becomes its group.

    So chain/NAME becomes FEATURE/NAME, and any other PROFILE/NAME becomes FEATURE/PROFILE-NAME.
    """
    names = features.split()
    name = f"{names[0]}/{planned.name.removeprefix('chain/').replace('/', '-')}"
    listing = replace(
        planned.listing, features=frozenset(names), if_lacking=if_lacking, needs_describe=needs_describe
    )
    return Planned(name, planned.description, listing)


def lasting(seconds: float, planned: Planned) -> Planned:
    """Has a large case start before the shorter ones, so that it does not end the run alone."""
    return planned._replace(listing=replace(planned.listing, seconds=seconds))


def in_delta_file(ids: str, outcomes: str, edits: Edits) -> Case:
    """From small(1) to small(2)."""
    return patch_case(ids, outcomes, edits)


def paged_store(edits: Edits, coder: Coder | None = None, key: Signer | None = None) -> Store:
    """Three steps with one path, so that restoring the last reads every object but the first two manifests.

    The records 1 and 2 are in page1. Serials leave room for any bound of that page.
    """
    store = small_store(3, edits, coder or Coder(stored_pages=True), key, serials=(1, 2, 2**62))
    store.fold("steps", 2)
    return store


def in_store(ids: str, outcomes: str, edits: Edits) -> Case:
    return restore_case(ids, outcomes, paged_store(edits))


def in_inlining_store(ids: str, outcomes: str, edits: Edits) -> Case:
    return restore_case(ids, outcomes, paged_store(edits, Coder()))


def from_snapshot(ids: str, outcomes: str, edits: Edits) -> Case:
    return replay_case(ids, outcomes, edits, snapshot=1)
