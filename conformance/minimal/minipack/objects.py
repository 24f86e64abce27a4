"""spec/objects.md, in a store that is a directory."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from .cursor import Cursor
from .digests import sha256
from .errors import MIB, limit, require
from .flatbuffers import Table, build, pack, parse

MAGIC = b"\x89PPK\r\n\x1a\n"


class Kind(NamedTuple):
    number: int
    root_type: str
    size_limit: int


CHAIN = Kind(1, "Chain", MIB)
CHAIN_PAGE = Kind(2, "ChainPage", 4 * MIB)
MANIFEST = Kind(3, "Manifest", 64 * MIB)
FILE_PAGE = Kind(4, "FilePage", 4 * MIB)
TENSOR_PAGE = Kind(5, "TensorPage", 4 * MIB)
DIGEST_PAGE = Kind(6, "DigestPage", 4 * MIB)
ANCHOR = Kind(7, "Edge", 64 * MIB)
DELTA = Kind(8, "Edge", 64 * MIB)
PACK_INDEX = Kind(9, "PackIndex", 4 * MIB)
CONTRIBUTION = Kind(12, "Contribution", 64 * MIB)
ROUND = Kind(13, "Round", 4 * MIB)
SNAPSHOT = Kind(14, "Snapshot", 64 * MIB)
PACK, DELTA_FILE = 10, 11  # These two are no FlatBuffers.


def header(kind: int) -> bytes:
    return MAGIC + pack("ushort", kind) + pack("ushort", 1) + bytes(4)


def check_header(data: bytes, expected_kind: int) -> None:
    cursor = Cursor(data, "OBJ-1")
    require(cursor.take(8) == MAGIC, "OBJ-1: not a pulsepack object")
    kind, version, reserved = cursor.number(2), cursor.number(2), cursor.number(4)
    require(version == 1, f"VER-1: unknown version {version}", "unsupported")
    require(reserved == 0, "OBJ-2: the reserved field is not 0")
    require(kind == expected_kind, f"OBJ-3: the kind is {kind}, and not {expected_kind}")


def parse_object(kind: Kind, data: bytes, features: Collection[str] = ()) -> Table:
    limit(len(data), kind.size_limit, f"the size of a {kind.root_type}")
    check_header(data, kind.number)
    return parse(kind.root_type, data[16:], features)


def build_object(kind: Kind, root: Table) -> bytes:
    data = header(kind.number) + build(kind.root_type, root)
    limit(len(data), kind.size_limit, f"the size of a {kind.root_type}")
    return data


def check_key(key: str) -> None:
    match = re.fullmatch(r"(?:anchors|deltas|manifests|pages)/([0-9]+)-[a-z0-9._-]*", key)
    valid = match and len(key) <= 200 and ".." not in key and int(match[1]) < 2**64
    require(valid, f"OBJ-4: {key!r} is no valid key")


def read_range(store: Path, key: str, offset: int, size: int) -> bytes:
    """Gives fewer bytes if the object ends early."""
    check_key(key)
    require((store / key).is_file(), f"OBJ-5, EDG-18: {key} is absent", "missing")
    with (store / key).open("rb") as file:
        file.seek(offset)
        return file.read(size)


def fetch(store: Path, kind: Kind, ref: Table, features: Collection[str] = ()) -> Table:
    limit(ref.size, kind.size_limit, f"the size of {ref.key!r}")
    data = read_range(store, ref.key, 0, ref.size + 1)
    require((len(data), sha256(data)) == (ref.size, ref.sha256), f"OBJ-6: {ref.key} is damaged", "corrupt")
    return parse_object(kind, data, features)


def page_size(page: Table) -> int:
    require((page.stored is None) != (page.inlined is None), "OBJ-7: a page has both fields or neither")
    return int(page.stored.size) if page.stored else len(page.inlined)


def fetch_page(store: Path, kind: Kind, page: Table, features: Collection[str] = ()) -> Table:
    limit(page_size(page), kind.size_limit, "the size of a page")
    if page.stored:
        return fetch(store, kind, page.stored, features)
    return parse_object(kind, page.inlined, features)
