"""Planting defects. A builder passes each value through a named stage before it hashes or signs it."""

from collections.abc import Callable
from typing import Any

# A key is a stage and a path into its value, such as "manifest1.file_pages.0". The value replaces what is
# there, unless it is a function, which is applied to it. None makes a field or an object absent.
Edits = dict[str, Any]


def replaced(value: Any, path: list[str], change: Any) -> Any:
    if not path:
        return change(value) if callable(change) else change
    if isinstance(value, dict):
        return {**value, path[0]: replaced(value.get(path[0]), path[1:], change)}
    elements = list(value)
    elements[int(path[0])] = replaced(elements[int(path[0])], path[1:], change)
    return elements


class Editor:
    def __init__(self, edits: Edits | None = None) -> None:
        self.edits = edits or {}
        self.unused = set(self.edits)

    def __call__(self, stage: str, value: Any) -> Any:
        for key, change in self.edits.items():
            name, *path = key.split(".")
            if name == stage:
                value = replaced(value, path, change)
                self.unused.discard(key)
        return value

    def finish(self) -> None:
        assert not self.unused, f"no stage took {self.unused}"


def plus(amount: int) -> Callable[[int], int]:
    return lambda number: (number + amount) % 2**64


def toggle(mask: int) -> Callable[[int], int]:
    return lambda number: number ^ mask


def put(offset: int, content: bytes) -> Callable[[bytes], bytes]:
    return lambda data: data[:offset] + content + data[offset:][len(content) :]


def flip(offset: int, mask: int = 1) -> Callable[[bytes], bytes]:
    return lambda data: put(offset, bytes([data[offset] ^ mask]))(data)


def cut(end: int) -> Callable[[Any], Any]:
    return lambda sequence: sequence[:end]


def extend(more: Any) -> Callable[[Any], Any]:
    return lambda sequence: sequence + more


def pick(*positions: int) -> Callable[[list[Any]], list[Any]]:
    return lambda elements: [elements[position] for position in positions]


def pad_to(size: int) -> Callable[[bytes], bytes]:
    return lambda data: data + bytes(size - len(data))
