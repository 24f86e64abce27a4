"""A store as the audit sees it: all its records, the keys that they name, and what each edge gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minipack.chain import Chain
from minipack.digests import check_plain_hashes, checksum, item_digest
from minipack.edges import Edge, build_block, read_edge
from minipack.errors import Refusal
from minipack.features.origin import NO_PLACES, Places, lend_to
from minipack.flatbuffers import Table
from minipack.manifest import read_manifest
from minipack.model import Checkpoint, Layout
from minipack.objects import ANCHOR, DELTA, MANIFEST, fetch
from minipack.reading import read_step
from runner.trial import FailureError, demand


@contextmanager
def must_be_valid(what: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise FailureError(f"{what} is refused as {refusal.error_class}: {refusal}") from refusal


def dropped_files(record: Table) -> set[int]:
    return {file for files in record.dropped_files for file in range(files.first, files.first + files.count)}


def block_sizes(layout: Layout) -> dict[int, int]:
    return {n: size for item in range(len(layout.item_sizes)) for n, size in layout.blocks_of(item)}


def check_spans(edge: Edge, base: Layout, target: Layout, name: str) -> None:
    old, new = block_sizes(base), block_sizes(target)
    for span in edge.spans:
        are_equal = all(new[span.first + i] == old[span.base_first + i] for i in range(span.count))
        demand(are_equal, f"EDG-6: {name} pairs blocks of different sizes")


def meaning_of_origin(origin: Table | None) -> Table | None:
    """The other fields of an origin on the hub are ignored."""
    return Table(location=origin.location, commit=origin.commit) if origin and origin.commit else origin


def stored_keys(pages: list[Table]) -> set[str]:
    return {page.stored.key for page in pages if page.stored}


class StoredRun:
    def __init__(self, store: Path, places: Places = NO_PLACES) -> None:
        self.store, self.places = store, places
        with must_be_valid("the chain"):
            self.chain = Chain(store, None)
            self.records = {record.serial: record for record in reversed(list(self.chain.records()))}
        self.body = self.chain.body
        self.live = {record.step: record for record in self.records.values() if not record.abandoned}
        steps = [record.step for record in self.records.values() if not record.abandoned]
        demand(steps == sorted(set(steps)), "CHN-7: the live steps do not ascend across the pages")
        self.last_read: tuple[int, Checkpoint] | None = None

    def manifest(self, record: Table) -> Table:
        with must_be_valid(f"the manifest of step {record.step}"):
            return fetch(self.store, MANIFEST, record.manifest)

    def root(self, edge: Table) -> Table:
        with must_be_valid(edge.root.key):
            return fetch(self.store, DELTA if edge.base_serial else ANCHOR, edge.root)

    def checkpoint(self, record: Table) -> Checkpoint:
        if not self.last_read or self.last_read[0] != record.serial:
            with must_be_valid(f"step {record.step}"):
                self.last_read = record.serial, read_step(self.chain, record, self.places)
        return self.last_read[1]

    def keys_of_manifest(self, record: Table) -> set[str]:
        manifest = self.manifest(record)
        pages = manifest.file_pages + manifest.tensor_pages + manifest.digest_pages
        return {record.manifest.key} | stored_keys(pages)

    def keys_of_packs(self, edge: Table) -> set[str]:
        packs = self.root(edge).packs
        return {pack.key for pack in packs} | stored_keys([pack.index for pack in packs])

    def named_keys(self) -> set[str]:
        holders = [self.body, *self.chain.fetched_pages.values()]
        keys = {ref.page.key for holder in holders for ref in holder.pages}
        for record in self.records.values():
            keys |= self.keys_of_manifest(record)
            keys |= {key for edge in record.edges for key in (edge.root.key, *self.keys_of_packs(edge))}
        for key in sorted(keys):
            demand((self.store / key).is_file(), f"WRI-2: the chain names {key}, which is absent")
        return keys

    def check_edge(self, record: Table, entry: Table) -> Checkpoint:
        """Decodes the edge by itself, though a cheaper path may hide it from every reader today."""
        name, base_record = entry.root.key, self.records.get(entry.base_serial)
        demand(base_record or not entry.base_serial, f"CHN-5: the base of {name} is not kept")
        base = self.checkpoint(base_record) if base_record else Checkpoint(Layout([], []), [])
        held, dropped, items = base.blocks(), dropped_files(record), []
        with must_be_valid(f"WRI-10: {name}"):
            layout, digests, scheme = read_manifest(self.store, self.chain.run, record)
            base_hash = base_record.manifest.sha256 if base_record else None
            edge = read_edge(self.store, entry.root, record.manifest.sha256, base_hash)
            counts = layout.block_count, base.layout.block_count
            demand((edge.block_count, edge.base_block_count) == counts, f"EDG-3: {name} miscounts the blocks")
            check_spans(edge, base.layout, layout, name)
            lend_to(edge, self.store, self.places)
            self.check_borrowing(entry, edge)
            for item, file in enumerate(layout.item_files):
                wanted = () if file in dropped else layout.blocks_of(item)
                items.append([build_block([edge], number, size, held) for number, size in wanted])
                is_right = file in dropped or item_digest(items[-1], scheme) == digests[item]
                demand(is_right, f"WRI-10: {name} gives other bytes than the manifest of step {record.step}")
            built = Checkpoint(layout, items, frozenset(dropped))
            check_plain_hashes(built, scheme)
        self.check_sizes(entry)
        return built

    def check_borrowing(self, entry: Table, edge: Edge) -> None:
        name, root = entry.root.key, self.root(entry)
        size = sum(block.size for block in root.borrowed)
        demand(entry.borrowed_size == size, f"ORG-11: {name} borrows {size} bytes, not {entry.borrowed_size}")
        is_the_chains = meaning_of_origin(root.origin) == meaning_of_origin(self.body.origin)
        demand(is_the_chains or not size, f"ORG-11: the chain lacks the origin that {name} borrows from")
        for block in root.borrowed:
            is_right = checksum(edge.borrowed[block.block](block.size)) == block.checksum
            demand(is_right, f"ORG-3: {name} has a wrong checksum for the borrowed block {block.block}")

    def borrows(self) -> bool:
        return any(edge.borrowed_size for record in self.records.values() for edge in record.edges)

    def check_sizes(self, entry: Table) -> None:
        total = entry.root.size
        for pack in self.root(entry).packs:
            path = self.store / pack.key
            is_whole = path.is_file() and path.stat().st_size == pack.size
            demand(is_whole, f"EDG-16: {pack.key} does not have the size that its edge gives")
            total += pack.size + (pack.index.stored.size if pack.index.stored else 0)
        demand(
            entry.total_size == total, f"CHN-17: {entry.root.key} takes {total} bytes, not {entry.total_size}"
        )
