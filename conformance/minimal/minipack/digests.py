"""spec/digests.md: DIG-1 and DIG-2."""

import hashlib
from collections.abc import Iterable

import xxhash

from .cursor import u64
from .flatbuffers import Table
from .model import Layout, cut


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def text(string: str) -> bytes:
    return u64(len(string.encode())) + string.encode()


def tree(leaves: list[bytes]) -> bytes:
    if len(leaves) == 1:
        return sha256(leaves[0], b"\x00")
    k = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(tree(leaves[:k]), tree(leaves[k:]), b"\x01")


def item_hash(item: bytes) -> bytes:
    return tree(cut(item, 65536) or [b""])


def record_hash(tensor: Table, hash: bytes) -> bytes:
    numbers = map(u64, [len(tensor.shape), *tensor.shape, tensor.size])
    return sha256(text(tensor.name), text(tensor.dtype), *numbers, hash, b"\x02")


def two_digests(layout: Layout, item_hashes: list[bytes]) -> tuple[bytes, bytes]:
    """The weights digest and the checkpoint digest."""
    count = len(layout.tensors)
    records = [(t, record_hash(t, hash)) for t, hash in zip(layout.tensors, item_hashes[:count], strict=True)]

    by_name = sorted((tensor.name, record) for tensor, record in records)
    weights = sha256(u64(count), *(record for _, record in by_name), b"\x03")

    parts = [u64(len(layout.files))]
    for file, hash in zip(layout.files, item_hashes[count:], strict=True):
        parts += [text(file.path), u64(file.kind), u64(file.own_size), hash]
    parts.append(u64(count))
    for tensor, record in records:
        parts += [u64(tensor.file), u64(tensor.offset), record]
    return weights, sha256(*parts, b"\x04")


def checksum(block: bytes) -> int:
    return xxhash.xxh3_64_intdigest(block)


def list_checksum(blocks: Iterable[bytes]) -> int:
    """The checksum of the list of these blocks' checksums."""
    return checksum(b"".join(u64(checksum(block)) for block in blocks))


def item_digest(item: bytes) -> Table:
    return Table(hash=item_hash(item), checksum=list_checksum(cut(item)))
