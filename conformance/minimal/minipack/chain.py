"""spec/chain.md, after the envelope."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .cursor import ascends
from .digests import sha256
from .envelope import Envelope
from .errors import limit, require
from .flatbuffers import Table
from .objects import CHAIN, CHAIN_PAGE, fetch
from .signatures import CHAIN_LABEL

Bounds = tuple[int, int, int, int]  # The first and last serial, and the lowest and highest step.


def bounds_of(ref: Table) -> Bounds:
    return ref.first_serial, ref.last_serial, ref.lowest_step, ref.highest_step


def check_record(record: Table) -> None:
    limit(max(record.serial, record.step), 2**63 - 1, "a serial or a step")
    require(record.edges, "CHN-4: a record has no edge")
    require(all(edge.base_serial < record.serial for edge in record.edges), "CHN-4: an edge goes backwards")
    end = 0
    for files in record.dropped_files:
        require(files.count > 0 and files.first >= end, "CHN-8: a range is empty or out of order")
        end = files.first + files.count


def check_record_list(holder: Table) -> list[Bounds]:
    """Checks the `pages` and `steps` of the chain or of a page, and gives the bounds of each."""
    for ref in holder.pages:
        limit(ref.level, 8, "the level of a page")
        require(ref.first_serial <= ref.last_serial, "CHN-10: the serials of a page are reversed")
        require(ref.lowest_step <= ref.highest_step, "CHN-10: the steps of a page are reversed")
    for record in holder.steps:
        check_record(record)
    require(ascends(r.step for r in holder.steps if not r.abandoned), "CHN-6: live steps do not ascend")
    bounds = [*map(bounds_of, holder.pages), *((r.serial, r.serial, r.step, r.step) for r in holder.steps)]
    previous = 0
    for first, last, _, _ in bounds:
        require(first > previous, "CHN-9: serials do not ascend")
        previous = last
    return bounds


class Chain:
    """An authenticated chain. Its pages are fetched when a search reaches them."""

    def __init__(self, store: Path, trust: bytes | None) -> None:
        require((store / "chain").is_file(), f"RED-1: {store} has no chain", "not_found")
        limit((store / "chain").stat().st_size, CHAIN.size_limit, "the size of the chain")
        data = (store / "chain").read_bytes()
        envelope = Envelope(data, CHAIN)
        self.store, self.hash, self.run, self.grants = store, sha256(data), envelope.run, envelope.grants
        self.keys = [grant.key for grant in self.grants]
        self.fetched_pages: dict[tuple[bytes, int, Bounds], Table] = {}
        self.body = envelope.open(CHAIN_LABEL, [trust] if trust else [])
        self.check_body()
        self.head: Table = self.body.steps[-1]

    def check_body(self) -> None:
        body = self.body
        limit(max(body.epoch, body.generation), 2**63 - 1, "the epoch or the generation")
        require(body.steps and not body.steps[-1].abandoned, "CHN-3: there is no live head")
        check_record_list(body)
        require(1 <= len(body.commits) <= body.generation, "CHN-14: too few or too many commits")
        require(body.sweep_floor <= body.generation, "CHN-15: the sweep floor is ahead")
        generations = [grant.generation for grant in self.grants]
        require(ascends([*generations, body.generation + 1]), "SIG-4: the grants are out of order")

    def page(self, ref: Table) -> Table:
        identity = ref.page.sha256, ref.level, bounds_of(ref)
        if identity not in self.fetched_pages:
            page = fetch(self.store, CHAIN_PAGE, ref.page, self.body.write_features)
            require(bool(page.steps) != bool(page.pages), "CHN-11: a page has both vectors or neither")
            level_fits = ref.level == 0 if page.steps else all(ref.level > sub.level for sub in page.pages)
            require(level_fits, "CHN-12: a page has the wrong level")
            firsts, lasts, lowests, highests = zip(*check_record_list(page), strict=True)
            bounds = firsts[0], lasts[-1], min(lowests), max(highests)
            require(bounds == bounds_of(ref), "CHN-13: a page has other bounds than its reference")
            self.fetched_pages[identity] = page
        return self.fetched_pages[identity]

    def records(self, enter: Callable[[Table], bool] = lambda ref: True) -> Iterator[Table]:
        """Newest first, without those below the references that `enter` turns down."""

        def walk(holder: Table) -> Iterator[Table]:
            yield from reversed(holder.steps)
            for ref in filter(enter, reversed(holder.pages)):
                yield from walk(self.page(ref))

        return walk(self.body)

    def with_serial(self, serial: int) -> Table | None:
        records = self.records(lambda ref: ref.first_serial <= serial <= ref.last_serial)
        return next((record for record in records if record.serial == serial), None)

    def with_step(self, step: int) -> Table | None:
        records = self.records(lambda ref: ref.lowest_step <= step <= ref.highest_step)
        return next((record for record in records if record.step == step and not record.abandoned), None)
