"""spec/digests.md: DIG-1 and DIG-2."""

import hashlib
from collections.abc import Iterable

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


def item_hash(item: bytes) -> bytes:
    return tree([sha256(leaf, b"\x00") for leaf in cut(item, 65536) or [b""]])


# So that gigabytes of zeros take no time.
HASH_OF_ZEROS = item_hash(ZEROS)


def record_hash(tensor: Table, hash: bytes) -> bytes:
    numbers = map(u64, [len(tensor.shape), *tensor.shape, tensor.size])
    return sha256(text(tensor.name), text(tensor.dtype), *numbers, hash, b"\x02")


def weights_digest(tensors: list[Table], hashes: list[bytes]) -> bytes:
    records = sorted((t.name, record_hash(t, hash)) for t, hash in zip(tensors, hashes, strict=True))
    return sha256(u64(len(records)), *(record for _, record in records), b"\x03")


def two_digests(layout: Layout, item_hashes: list[bytes]) -> tuple[bytes, bytes]:
    """The weights digest and the checkpoint digest."""
    item_hashes = [layout.plain_hashes.get(item, hash) for item, hash in enumerate(item_hashes)]  # FEA-5
    tensor_hashes, file_hashes = item_hashes[: len(layout.tensors)], item_hashes[len(layout.tensors) :]
    parts = [u64(len(layout.files))]
    for file, hash in zip(layout.files, file_hashes, strict=True):
        parts += [text(file.path), u64(file.kind), u64(file.own_size), hash]
    parts.append(u64(len(layout.tensors)))
    for tensor, hash in zip(layout.tensors, tensor_hashes, strict=True):
        parts += [u64(tensor.file), u64(tensor.offset), record_hash(tensor, hash)]
    return weights_digest(layout.tensors, tensor_hashes), sha256(*parts, b"\x04")


def checksum(block: bytes) -> int:
    return xxhash.xxh3_64_intdigest(block)


def list_checksum(blocks: Iterable[bytes]) -> int:
    """The checksum of the list of these blocks' checksums."""
    return checksum(b"".join(u64(checksum(block)) for block in blocks))


def item_digest(blocks: list[bytes]) -> Table:
    """The leaves of a block form a subtree, so this is right with segments (FEA-4) and without."""
    hashes = [HASH_OF_ZEROS if block is ZEROS else item_hash(block) for block in blocks or [b""]]
    return Table(hash=tree(hashes), checksum=list_checksum(blocks))


def check_plain_hashes(checkpoint: Checkpoint) -> None:
    """Only then is the checkpoint digest that of these bytes (DIG-3)."""
    layout = checkpoint.layout
    for item, stated in layout.plain_hashes.items():
        if layout.item_files[item] not in checkpoint.dropped_files:
            found = item_hash(b"".join(checkpoint.items[item]))
            require(found == stated, f"FEA-6: item {item} has another plain hash", "mismatch")


def digests_of(checkpoint: Checkpoint) -> tuple[bytes, bytes]:
    return two_digests(checkpoint.layout, [item_digest(blocks).hash for blocks in checkpoint.items])
