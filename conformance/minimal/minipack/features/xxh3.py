"""The second kind of hashes and digests, and which kind a step gets."""

from collections.abc import Collection

import xxhash

from ..blocks import BLOCK_SIZE
from ..digests import SHA256, Scheme, sha256
from ..errors import require


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(xxhash.xxh3_128_digest(leaf), b"\x05") if leaf else SHA256.leaf_hash(leaf)


XXH3 = Scheme(BLOCK_SIZE, leaf_hash, prefix=b"xxh3" + bytes(12))  # FEA-18


def scheme_of(features: Collection[str]) -> Scheme:
    """`features` are those of the step's own manifest (FEA-19)."""
    return XXH3 if "xxh3" in features else SHA256


def names_for_new_store(asked: str | None) -> list[str]:
    return ["xxh3"] if asked == "xxh3" else []


def names_for_new_step(write_features: list[str], asked: str | None) -> list[str]:
    kind = "xxh3" if "xxh3" in write_features else "sha256"
    require((asked or kind) == kind, f"FEA-20: the store's digests are {kind}, and not {asked}", "usage")
    return names_for_new_store(kind)
