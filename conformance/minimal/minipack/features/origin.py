"""spec/origins.md: the blocks that an anchor borrows."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ..blocks import BLOCK_SIZE
from ..chain import Chain
from ..cursor import ascends
from ..digests import sha256
from ..edges import Edge, build_block, edge_of
from ..errors import Refusal, limit, require
from ..flatbuffers import Table
from ..objects import ANCHOR, parse_object
from ..paths import cheapest_path
from . import hub, tags

STAND_IN = "origin-blocks"
# Gives the bytes for an entry of `borrowed`.
Source = Callable[[Table], bytes]


class Places(NamedTuple):
    """What the user gives."""

    stores: tuple[Path, ...] = ()
    hub: str | None = None


NO_PLACES = Places()


def check_origin(origin: Table) -> None:
    require(origin.location and len(origin.location.encode()) <= 1024, "ORG-5: a location's size is wrong")
    if origin.commit is not None:
        return hub.check_origin(origin)
    require(origin.run and origin.manifest, "ORG-5: an origin names no step")
    if origin.pin is not None:
        tags.check_tags([Table(name=origin.pin)])


def check_borrowed(root: Table) -> None:
    limit(len(root.borrowed), 2**20, "the number of borrowed blocks")
    require(root.origin or not root.borrowed, "ORG-2: an anchor borrows, and has no origin")
    numbers = [entry.block for entry in root.borrowed]
    require(ascends([*numbers, root.block_count]), "ORG-2: borrowed blocks are out of order or of range")
    for entry in root.borrowed:
        require(1 <= entry.size <= BLOCK_SIZE, "ORG-2: the size of a borrowed block is out of range")
    if root.origin:
        check_origin(root.origin)


def places_at(store: Path, location: str) -> list[Path]:
    """ORG-6: where a location leads, if a reader may follow it."""
    start, place = re.match(r"(?:\./|(?:\.\./)+)?", f"{location}/"), store.resolve()
    assert start
    parts = f"{location}/"[start.end() :].split("/")[:-1]
    if not start[0] or any(part in ("", ".", "..") or min(part) < " " for part in parts):
        return []
    ups = start[0].count("..")
    return [Path(*place.parts[: len(place.parts) - ups], *parts)] if ups + 1 < len(place.parts) else []


def record_of(chain: Chain, origin: Table) -> Table:
    """ORG-7."""
    require(chain.run == origin.run, f"ORG-7: {chain.store} holds another run", "missing")
    for record in chain.records():
        if record.manifest.sha256 == origin.manifest:
            return record
    is_pinned = origin.pin in [tag.name for tag in chain.body.tags]
    require(is_pinned, f"ORG-7: {chain.store} has neither the step nor its pin", "missing")
    return tags.select(chain, origin.pin)


def open_store(store: Path, origin: Table, places: Places, trail: tuple[bytes, ...]) -> Source:
    require((store / "chain").is_file(), f"ORG-4: {store} has no chain", "missing")
    chain = Chain(store, None)
    path = cheapest_path(chain, record_of(chain, origin))
    lend_to(path[0], store, places, (*trail, origin.manifest))
    return lambda entry: build_block(path, entry.position, entry.size, {})


def open_stand_in(store: Path) -> Source:
    require((store / STAND_IN).is_file(), "ORG-4: the origin is nowhere", "missing")
    root = parse_object(ANCHOR, (store / STAND_IN).read_bytes())
    edge, numbers = edge_of(store, root), {entry.sha256: entry.block for entry in root.borrowed}

    def read(entry: Table) -> bytes:
        require(entry.sha256 in numbers, "ORG-4, ORG-14: the stand-in lacks a block", "missing")
        return build_block([edge], numbers[entry.sha256], entry.size, {})

    return read


def lend_to(anchor: Edge, store: Path, places: Places, trail: tuple[bytes, ...] = ()) -> None:
    """Gives an anchor its base blocks (ORG-1). `trail` has the manifests of the origins that led here."""
    root = anchor.root
    assert root
    check_borrowed(root)
    if not (origin := root.origin):
        return

    def follow(opening: Callable[[], Source]) -> Source:
        limit(len(trail) + 1, 8, "ORG-8: the number of origins in a row")
        require(origin.commit or origin.manifest not in trail, "ORG-8: an origin leads back to itself")
        return opening()

    openings: list[Callable[[], Source]]
    if origin.commit:
        hub.check_files(root)
        openings = [lambda: partial(hub.read_block, places.hub, root)]
    else:
        stores = [*places_at(store, origin.location), *places.stores]
        openings = [partial(open_store, it, origin, places, trail) for it in stores]
    # Nothing is opened until a block is needed (ORG-4).
    sources = [cache(partial(open_stand_in, store)), *(cache(partial(follow, it)) for it in openings)]
    anchor.borrowed = {entry.block: partial(find_block, sources, entry) for entry in root.borrowed}


def find_block(sources: Sequence[Callable[[], Source]], entry: Table, length: int) -> bytes:
    require(entry.size == length, f"ORG-2: borrowed block {entry.block} has another size than the target's")
    refusals = []
    for source in sources:
        try:
            block = source()(entry)
            require(sha256(block) == entry.sha256, f"ORG-3: borrowed block {entry.block} is wrong", "corrupt")
            return block
        except Refusal as refusal:
            refusals.append(refusal)
    raise next((it for it in refusals if it.error_class != "missing"), refusals[-1])
