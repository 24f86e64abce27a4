"""Checkpoints, their layouts and their digests.

A layout has "files" and "tensors" as in the schema, and each of those has its item as "data". An item that
is too large for that has its blocks as "pieces". The note "xxh3" gives a layout the hashes of that feature.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import xxhash
from runner.cases import Json
from runner.files import Tree

from .flat import little, utf8

KIB, MIB = 1 << 10, 1 << 20
LEAF = 64 * KIB
OPAQUE, SAFETENSORS, EMPTY_DIRECTORY = 1, 2, 3

# The dtype, shape and content of tensors by name, in the order in which they are stored.
Tensors = dict[str, tuple[str, list[int], bytes]]


def u64(number: int) -> bytes:
    return little(number, 8)


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def checksum(data: bytes) -> int:
    return xxhash.xxh3_64_intdigest(data)


def checksum_of_blocks(blocks: list[bytes]) -> int:
    return checksum(b"".join(u64(checksum(block)) for block in blocks))


def with_header(header: bytes, data: bytes = b"") -> bytes:
    return u64(len(header)) + header + data


def safetensors(tensors: Tensors) -> bytes:
    header, data = {}, bytearray()
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    return with_header(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode(), bytes(data))


def tensors_in(content: bytes, own_size: int, file: int) -> Iterator[Json]:
    for name, entry in json.loads(content[8:own_size].rstrip(b" \t\r\n\0")).items():
        if name != "__metadata__":
            fields = (
                entry if isinstance(entry, list) else [entry[k] for k in ("dtype", "shape", "data_offsets")]
            )
            dtype, shape, (start, end) = fields
            place = {"file": file, "offset": start, "size": end - start}
            yield {
                "name": name,
                "dtype": dtype,
                "shape": shape,
                **place,
                "data": content[own_size + start : own_size + end],
            }


def layout_of(checkpoint: Tree) -> Json:
    files: list[Json] = []
    tensors: list[Json] = []
    for path in sorted(checkpoint, key=utf8):
        data = checkpoint[path] or b""
        kind = EMPTY_DIRECTORY if checkpoint[path] is None else OPAQUE
        if path.endswith(".safetensors"):
            kind, own_size = SAFETENSORS, 8 + int.from_bytes(data[:8], "little")
            tensors += tensors_in(data, own_size, len(files))
            data = data[:own_size]
        files.append({"path": path, "kind": kind, "own_size": len(data), "data": data})
    return {"files": files, "tensors": sorted(tensors, key=lambda t: (utf8(t["name"]), t["file"]))}


def checkpoint_of(layout: Json) -> Tree:
    checkpoint: Tree = {}
    tensors = defaultdict(list)
    for tensor in sorted(layout["tensors"], key=lambda t: int(t["offset"])):
        tensors[tensor["file"]].append(tensor)
    for i, file in enumerate(layout["files"]):
        content = b"".join(entry["data"] for entry in [file, *tensors[i]])
        checkpoint[file["path"]] = None if file["kind"] == EMPTY_DIRECTORY else content
    return checkpoint


def items_of(layout: Json) -> list[Json]:
    return [*layout["tensors"], *layout["files"]]


def size_of(item: Json) -> int:
    return int(item["size"] if "size" in item else item["own_size"])


def block_count(items: list[Json]) -> int:
    return sum(len(blocks_in(item)) if is_cut(item) else -(-size_of(item) // MIB) for item in items)


def cut_blocks(data: bytes) -> list[bytes]:
    return [data[start : start + MIB] for start in range(0, len(data), MIB)]


def is_cut(item: Json) -> bool:
    """The generator's note "cuts" has the offsets at which an item's pieces meet."""
    return "cuts" in item


def blocks_in(item: Json) -> list[bytes]:
    if "pieces" in item:
        return list(item["pieces"])
    ends = [0, *item.get("cuts", ()), len(item["data"])]
    return [block for start, end in pairwise(ends) for block in cut_blocks(item["data"][start:end])]


class Block(NamedTuple):
    number: int
    file: int
    identity: tuple[object, ...]
    data: bytes


def blocks_of(layout: Json) -> Iterator[Block]:
    """An item that claims more than its data has block numbers without blocks."""
    first = 0
    for i, item in enumerate(items_of(layout)):
        file = item.get("file", i - len(layout["tensors"]))
        for part, data in enumerate(blocks_in(item)):
            yield Block(first + part, file, (item.get("name"), item.get("path"), part), data)
        first += block_count([item])


def item_hash(data: bytes) -> bytes:
    if len(data) <= LEAF:
        return sha256(data + b"\0")
    middle = LEAF << ((len(data) - 1) // LEAF).bit_length() - 1
    return sha256(item_hash(data[:middle]) + item_hash(data[middle:]) + b"\1")


def joined(hashes: list[bytes]) -> bytes:
    if len(hashes) == 1:
        return hashes[0]
    middle = 1 << (len(hashes) - 1).bit_length() - 1
    return sha256(joined(hashes[:middle]) + joined(hashes[middle:]) + b"\1")


def xxh3_leaf_hash(leaf: bytes) -> bytes:
    return sha256(xxhash.xxh3_128_intdigest(leaf).to_bytes(16, "big") + b"\5")


def xxh3_item_hash(data: bytes) -> bytes:
    return joined(list(map(xxh3_leaf_hash, cut_blocks(data)))) if data else item_hash(data)


def with_plain_hashes_of_its_kind(layout: Json) -> Json:
    """Files are cut without regard to the note "xxh3". A `plain_hash` that was made false stays so."""

    def rehashed(file: Json) -> Json:
        is_true = is_cut(file) and file.get("plain_hash") == item_hash(file["data"])
        return file | {"plain_hash": xxh3_item_hash(file["data"])} if is_true else file

    return layout | {"files": list(map(rehashed, layout["files"]))} if layout.get("xxh3") else layout


def item_digests(layout: Json) -> list[Json]:
    hash_once = cache(xxh3_item_hash if layout.get("xxh3") else item_hash)
    return [
        {"hash": joined(list(map(hash_once, blocks or [b""]))), "checksum": checksum_of_blocks(blocks)}
        for blocks in map(blocks_in, items_of(layout))
    ]


def text(value: str | bytes | None) -> bytes:
    return with_header(utf8(value))


def counted(parts: list[bytes]) -> bytes:
    return u64(len(parts)) + b"".join(parts)


def record_hash(tensor: Json, digest: Json) -> bytes:
    head = text(tensor["name"]) + text(tensor["dtype"]) + counted([u64(size) for size in tensor["shape"]])
    return sha256(head + u64(tensor["size"]) + digest["hash"] + b"\2")


def digests_of(layout: Json, items: list[Json]) -> Json:
    tensors = layout["tensors"]
    records = [(tensor, record_hash(tensor, item)) for tensor, item in zip(tensors, items, strict=False)]
    by_name = sorted((utf8(tensor["name"]), record) for tensor, record in records)
    files = [
        text(file["path"])
        + u64(file["kind"])
        + u64(file["own_size"])
        + ((is_cut(file) and file.get("plain_hash")) or item["hash"])
        for file, item in zip(layout["files"], items[len(tensors) :], strict=True)
    ]
    placed = [u64(tensor["file"]) + u64(tensor["offset"]) + record for tensor, record in records]
    digests = {
        "weights_digest": sha256(counted([record for _, record in by_name]) + b"\3"),
        "checkpoint_digest": sha256(counted(files) + counted(placed) + b"\4"),
    }
    return {
        name: b"xxh3".ljust(16, b"\0") + it[:16] if layout.get("xxh3") else it for name, it in digests.items()
    }
