"""The integers and lists of spec/README.md, "Conventions"."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from .errors import require


def u32(value: int) -> bytes:
    return value.to_bytes(4, "little")


def u64(value: int) -> bytes:
    return value.to_bytes(8, "little")


def ascends(values: Iterable[Any]) -> bool:
    """Strictly. Python orders text by code point, which is also the order of its UTF-8 bytes."""
    return all(a < b for a, b in pairwise(values))


class Cursor:
    """Reads bytes from front to back. Running out of them, or leaving some, is a breach of `rule`."""

    def __init__(self, data: bytes, rule: str, error_class: str = "malformed") -> None:
        self.data, self.rule, self.error_class = data, rule, error_class
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        require(self.position <= len(self.data), f"{self.rule}: the data ends early", self.error_class)
        return self.data[self.position - size : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.position)

    def end(self) -> None:
        require(not self.rest(), f"{self.rule}: bytes follow the last field", self.error_class)
