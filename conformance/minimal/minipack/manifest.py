"""spec/manifest.md."""

from collections.abc import Iterable
from pathlib import Path

from .cursor import ascends
from .digests import Scheme, two_digests
from .errors import MIB, limit, require
from .features.xxh3 import scheme_of
from .flatbuffers import TABLES, Table
from .model import Layout
from .objects import (
    DIGEST_PAGE,
    FILE_PAGE,
    MANIFEST,
    TENSOR_PAGE,
    Kind,
    build_object,
    fetch,
    fetch_page,
    page_size,
)


def list_field(kind: Kind) -> str:
    """The only field of a file page, a tensor page or a digest page."""
    return TABLES[kind.root_type][0].name


def join_pages(kind: Kind, pages: Iterable[Table]) -> list[Table]:
    entries = []
    for page in pages:
        require(getattr(page, list_field(kind)), "MAN-1: a page is empty")
        entries += getattr(page, list_field(kind))
    return entries


def build_pages(kind: Kind, entries: list[Table]) -> list[bytes]:
    """A thousand of the largest entries are well within a page's limit."""
    cuts = (entries[start : start + 1000] for start in range(0, len(entries), 1000))
    return [build_object(kind, Table(**{list_field(kind): cut})) for cut in cuts]


def read_manifest(store: Path, run: bytes, record: Table) -> tuple[Layout, list[Table], Scheme]:
    """The layout of a record's step, the digests of its items, and their kind."""
    manifest = fetch(store, MANIFEST, record.manifest)
    require((manifest.run, manifest.step) == (run, record.step), "MAN-6: the manifest is of another step")
    notes = manifest.metadata
    limit(len(notes), 1024, "the number of metadata entries")
    limit(sum(len((note.key + note.value).encode()) for note in notes), MIB, "the size of the metadata")
    require(ascends(note.key for note in notes), "MAN-5: metadata keys do not ascend")
    all_pages = manifest.file_pages + manifest.tensor_pages + manifest.digest_pages
    limit(sum(map(page_size, all_pages)), 512 * MIB, "the size of a manifest's pages")

    def read_list(kind: Kind, pages: list[Table]) -> list[Table]:
        return join_pages(kind, (fetch_page(store, kind, page, manifest.read_features) for page in pages))

    files, tensors = read_list(FILE_PAGE, manifest.file_pages), read_list(TENSOR_PAGE, manifest.tensor_pages)
    layout = Layout(files, tensors)
    require(all(layout.plain_hashes.values()), "FEA-5: a file with segments has no plain hash")
    digests = read_list(DIGEST_PAGE, manifest.digest_pages)
    require(len(digests) == len(layout.item_sizes), "MAN-2: not one digest for each item")
    require(manifest.size == sum(layout.item_sizes), "MAN-3: the size is not that of the items")
    stated = manifest.weights_digest, manifest.checkpoint_digest
    hashes, scheme = [digest.hash for digest in digests], scheme_of(manifest.read_features)
    require(stated == two_digests(layout, hashes, scheme), "MAN-4: a digest is wrong", "mismatch")
    return layout, digests, scheme
