"""spec/writing.md, and "Directories" in spec/stores.md."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from . import files
from .chain import Chain
from .digests import digests_of, item_digest, sha256, two_digests
from .encoding import Changes
from .envelope import build_envelope
from .errors import Refusal, limit, require
from .features import names, origin, settings, tags, xxh3
from .flatbuffers import Table
from .manifest import build_pages
from .model import Checkpoint
from .objects import (
    ANCHOR,
    CHAIN,
    DELTA,
    DIGEST_PAGE,
    FILE_PAGE,
    MANIFEST,
    PACK,
    PACK_INDEX,
    TENSOR_PAGE,
    Kind,
    build_object,
    fetch,
    header,
)
from .reading import read_step
from .signatures import CHAIN_LABEL, Grant, Signer


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(store: Path, key: str, data: bytes) -> None:
    """STO-7, and with it WRI-2."""
    temporary = store / f"{key}.tmp"
    temporary.parent.mkdir(exist_ok=True)
    temporary.write_bytes(data)
    sync(temporary)
    temporary.rename(store / key)
    for folder in Path(key).parents:
        sync(store / folder)


class Attempt:
    def __init__(self, store: Path, generation: int) -> None:
        self.store, self.generation, self.id = store, generation, os.urandom(16)
        self.objects = 0

    def put(self, folder: str, data: bytes) -> Table:
        self.objects += 1
        key = f"{folder}/{self.generation}-{self.id.hex()}-{self.objects}"  # WRI-1
        write_durably(self.store, key, data)
        return Table(key=key, size=len(data), sha256=sha256(data))

    def put_manifest(
        self, run: bytes, step: int, parent: Table | None, checkpoint: Checkpoint, features: list[str]
    ) -> Table:
        def inlined(kind: Kind, entries: list[Table]) -> list[Table]:
            return [Table(inlined=page) for page in build_pages(kind, entries)]

        layout, scheme = checkpoint.layout, xxh3.scheme_of(features)
        digests = [item_digest(item, scheme) for item in checkpoint.items]
        manifest = Table(
            read_features=features,
            run=run,
            step=step,
            parent=parent.manifest.sha256 if parent else None,
            size=sum(layout.item_sizes),
            file_pages=inlined(FILE_PAGE, layout.files),
            tensor_pages=inlined(TENSOR_PAGE, layout.tensors),
            digest_pages=inlined(DIGEST_PAGE, digests),
        )
        hashes = [digest.hash for digest in digests]
        manifest.weights_digest, manifest.checkpoint_digest = two_digests(layout, hashes, scheme)
        return self.put("manifests", build_object(MANIFEST, manifest))

    def put_pack(self, folder: str, run: list[Table]) -> Table:
        """A pack of one run, with its index inlined."""
        ref = self.put(folder, header(PACK) + b"".join(coded.payload for coded in run))
        index = Table(runs=[Table(sha256=ref.sha256, block_count=len(run))], blocks=run)
        page = Table(inlined=build_object(PACK_INDEX, index))
        return Table(
            key=ref.key, size=ref.size, first_block=run[0].block, last_block=run[-1].block, index=page
        )

    def put_edge(
        self, manifest: Table, target: Checkpoint, parent: Table | None, base: Checkpoint | None
    ) -> Table:
        """A delta from `base`, which is the step of the record `parent`. Without the two, an anchor."""
        folder, kind = ("deltas", DELTA) if base else ("anchors", ANCHOR)
        changes = Changes(base, target)
        edge = Table(
            target=manifest.sha256,
            base=parent.manifest.sha256 if parent else None,
            block_count=target.layout.block_count,
            base_block_count=base.layout.block_count if base else 0,
            spans=changes.spans,
            packs=[self.put_pack(folder, run) for run in changes.runs()],
        )
        root = self.put(folder, build_object(kind, edge))
        total_size = root.size + sum(pack.size for pack in edge.packs)
        return Table(base_serial=parent.serial if parent else 0, root=root, total_size=total_size)


def publish(
    store: Path,
    step: int,
    source: Path,
    signer: Signer | None,
    rewind: bool,
    kind: str | None,
    places: origin.Places,
) -> None:
    """Holds the store's lock for the whole attempt, where STO-7 asks for it only around the commit.

    Other writers wait longer. In return the chain cannot change, so WRI-4 holds and no commit is refused.
    """
    limit(step, 2**63 - 1, "the step")
    store.mkdir(parents=True, exist_ok=True)
    with (store / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (store / "chain").exists():
            add_step(Chain(store, None), step, source, signer, rewind, kind, places)
        else:
            create_store(store, step, files.scan(source), signer, kind)


def create_store(
    store: Path, step: int, checkpoint: Checkpoint, signer: Signer | None, kind: str | None
) -> None:
    attempt, run, features = Attempt(store, 0), os.urandom(16), xxh3.names_for_new_store(kind)
    manifest = attempt.put_manifest(run, step, None, checkpoint, features)
    anchor = attempt.put_edge(manifest, checkpoint, None, None)
    body = Table(
        write_features=features,
        generation=1,
        commits=[Table(attempt=attempt.id, previous=bytes(32))],
        steps=[Table(serial=1, step=step, manifest=manifest, edges=[anchor])],
        last_anchor_serial=1,
    )
    grants = [Grant(signer.key, 0, bytes(64))] if signer else []
    write_durably(store, "chain", build_envelope(CHAIN, CHAIN_LABEL, run, grants, body, signer))


def has_content(chain: Chain, record: Table, checkpoint: Checkpoint) -> bool:
    manifest = fetch(chain.store, MANIFEST, record.manifest)
    _, digest = digests_of(checkpoint, xxh3.scheme_of(manifest.read_features))
    return bool(manifest.checkpoint_digest == digest)


def needs_anchor(chain: Chain, parent: Table, serial: int) -> bool:
    body = chain.body
    if body.settings and body.settings.has_anchor_every:
        return settings.is_anchor_due(chain, parent, body.settings.anchor_every)
    return not parent.serial >= body.last_anchor_serial > serial - 50


def add_step(
    chain: Chain,
    step: int,
    source: Path,
    signer: Signer | None,
    rewind: bool,
    kind: str | None,
    places: origin.Places,
) -> None:
    body, serial = chain.body, chain.head.serial + 1
    require(chain.keys[-1:] == ([signer.key] if signer else []), "WRI-3: not the current key", "untrusted")
    names.check_write_features(body.write_features)
    tags.check_for_writing(chain)
    if body.origin:  # It is carried over with the rest of the chain (ORG-11).
        origin.check_origin(body.origin)
    features = xxh3.names_for_new_step(body.write_features, kind)
    checkpoint = files.scan(source, settings.exclusion(body.settings))
    limit(max(serial, body.generation + 1), 2**63 - 1, "the next serial or generation")

    if step <= chain.head.step:
        if (record := chain.with_step(step)) and has_content(chain, record, checkpoint):
            return
        require(rewind, f"WRI-7: step {step} is not above the head", "conflict")
        # Pages cannot change, and this writer makes none. So it takes all records into the chain.
        body.steps, body.pages = list(chain.records())[::-1], []
        for record in body.steps:
            record.abandoned = record.abandoned or record.step >= step
    parent = next((record for record in reversed(body.steps) if not record.abandoned), None)
    base = None
    with suppress(Refusal):  # A parent that cannot be read leaves an anchor as the only edge.
        base = read_step(chain, parent, places) if parent else None  # WRI-8

    attempt = Attempt(chain.store, body.generation)
    manifest = attempt.put_manifest(chain.run, step, parent, checkpoint, features)
    edges = [attempt.put_edge(manifest, checkpoint, parent, base)] if base else []
    if not (parent and base) or needs_anchor(chain, parent, serial):
        edges.append(attempt.put_edge(manifest, checkpoint, None, None))
        body.last_anchor_serial = serial

    body.steps.append(Table(serial=serial, step=step, manifest=manifest, edges=edges))
    body.generation += 1
    body.commits = [Table(attempt=attempt.id, previous=chain.hash), *body.commits[:31]]
    successor = build_envelope(CHAIN, CHAIN_LABEL, chain.run, chain.grants, body, signer)
    write_durably(chain.store, "chain", successor)
