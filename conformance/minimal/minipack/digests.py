"""spec/digests.md: DIG-1 and DIG-2."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import xxhash

from .cursor import u64
from .errors import require
from .flatbuffers import Table
from .model import ZEROS, Checkpoint, Layout, cut


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def text(string: str) -> bytes:
    return u64(len(string.encode())) + string.encode()


def tree(hashes: list[bytes]) -> bytes:
    if len(hashes) == 1:
        return hashes[0]
    k = 1 << ((len(hashes) - 1).bit_length() - 1)
    return sha256(tree(hashes[:k]), tree(hashes[k:]), b"\x01")


class Scheme(NamedTuple):
    """A kind of hashes and digests. The feature `xxh3` has a second one."""

    leaf_size: int
    leaf_hash: Callable[[bytes], bytes]
    prefix: bytes  # of each of the two digests


SHA256 = Scheme(65536, lambda leaf: sha256(leaf, b"\x00"), prefix=b"")


def item_hash(item: bytes, scheme: Scheme = SHA256) -> bytes:
    return tree([scheme.leaf_hash(leaf) for leaf in cut(item, scheme.leaf_size) or [b""]])


@cache
def hash_of_zeros(scheme: Scheme) -> bytes:
    """So that gigabytes of zeros take no time."""
    return item_hash(ZEROS, scheme)


def record_hash(tensor: Table, hash: bytes) -> bytes:
    numbers = map(u64, [len(tensor.shape), *tensor.shape, tensor.size])
    return sha256(text(tensor.name), text(tensor.dtype), *numbers, hash, b"\x02")


def weights_digest(tensors: list[Table], hashes: list[bytes]) -> bytes:
    records = sorted((t.name, record_hash(t, hash)) for t, hash in zip(tensors, hashes, strict=True))
    return sha256(u64(len(records)), *(record for _, record in records), b"\x03")


def two_digests(layout: Layout, item_hashes: list[bytes], scheme: Scheme) -> tuple[bytes, bytes]:
    """The weights digest and the checkpoint digest."""
    item_hashes = [layout.plain_hashes.get(item, hash) for item, hash in enumerate(item_hashes)]  # FEA-5
    tensor_hashes, file_hashes = item_hashes[: len(layout.tensors)], item_hashes[len(layout.tensors) :]
    parts = [u64(len(layout.files))]
    for file, hash in zip(layout.files, file_hashes, strict=True):
        parts += [text(file.path), u64(file.kind), u64(file.own_size), hash]
    parts.append(u64(len(layout.tensors)))
    for tensor, hash in zip(layout.tensors, tensor_hashes, strict=True):
        parts += [u64(tensor.file), u64(tensor.offset), record_hash(tensor, hash)]
    weights, checkpoint = weights_digest(layout.tensors, tensor_hashes), sha256(*parts, b"\x04")
    return (scheme.prefix + weights)[:32], (scheme.prefix + checkpoint)[:32]


def checksum(block: bytes) -> int:
    return xxhash.xxh3_64_intdigest(block)


def list_checksum(blocks: Iterable[bytes]) -> int:
    """The checksum of the list of these blocks' checksums."""
    return checksum(b"".join(u64(checksum(block)) for block in blocks))


def item_digest(blocks: list[bytes], scheme: Scheme) -> Table:
    """The leaves of a block form a subtree, so this is right with segments (FEA-4) and without."""
    hashes = [hash_of_zeros(scheme) if it is ZEROS else item_hash(it, scheme) for it in blocks or [b""]]
    return Table(hash=tree(hashes), checksum=list_checksum(blocks))


def check_plain_hashes(checkpoint: Checkpoint, scheme: Scheme) -> None:
    """Only then is the checkpoint digest that of these bytes (DIG-3)."""
    layout = checkpoint.layout
    for item, stated in layout.plain_hashes.items():
        if layout.item_files[item] not in checkpoint.dropped_files:
            found = item_hash(b"".join(checkpoint.items[item]), scheme)
            require(found == stated, f"FEA-6: item {item} has another plain hash", "mismatch")


def digests_of(checkpoint: Checkpoint, scheme: Scheme = SHA256) -> tuple[bytes, bytes]:
    hashes = [item_digest(blocks, scheme).hash for blocks in checkpoint.items]
    return two_digests(checkpoint.layout, hashes, scheme)
