"""A torch.distributed key-value store, as a store of objects that are created once and never replaced."""

import secrets
import sys
from collections.abc import Callable
from typing import Any

# A TCPStore refuses values of more than 8 MiB.
_CHUNK = 4 << 20


class KeyValueStore:
    """An object is chunks under a random token, and then a pointer to them, which one compare_set creates.

    Older releases of PyTorch cannot list keys, so each folder has an index, which may name absent objects.
    """

    honours_preconditions = True
    parallelism = 1

    def __init__(self, store: Any) -> None:
        self._store = store
        self.location = f"the torch.distributed {type(store).__name__}"

    def _value(self, name: str) -> bytes:
        """Empty if absent. Unlike get(), it never waits, even for a key that is deleted meanwhile."""
        unused = "\0absent"
        value = bytes(self._store.compare_set(f"pulsepack/{name}", unused, unused))
        return b"" if value == unused.encode() else value

    def _chunks(self, pointer: bytes) -> dict[int, str]:
        size, token = pointer.decode().split()
        return {start: f"chunks/{token}/{start}" for start in range(0, int(size), _CHUNK)}

    def _read(self, pointer: bytes, start: int, end: int) -> bytes | None:
        """None if the object is absent, or is being deleted."""
        if not pointer:
            return None
        first = start - start % _CHUNK
        chunks = [self._value(name) for at, name in self._chunks(pointer).items() if first <= at < end]
        return b"".join(chunks)[start - first : end - first] if all(chunks) else None

    def _delete_chunks(self, pointer: bytes) -> None:
        for name in self._chunks(pointer).values():
            self._store.delete_key(f"pulsepack/{name}")

    def _index(self, key: str) -> set[str]:
        return set(self._value(f"index/{key.partition('/')[0]}").decode().split())

    def _edit_index(self, key: str, edit: Callable[[set[str]], set[str]]) -> None:
        name = f"index/{key.partition('/')[0]}"
        held = self._value(name)
        # The last space keeps the value from being empty, which compare_set takes for absent.
        while held != (wanted := " ".join([*sorted(edit(set(held.decode().split()))), " "]).encode()):
            held = bytes(self._store.compare_set(f"pulsepack/{name}", held, wanted))

    def size_of(self, key: str) -> int | None:
        pointer = self._value(f"objects/{key}")
        return int(pointer.split()[0]) if pointer else None

    def get(self, key: str, known: str | None = None) -> tuple[bytes, str] | None:
        pointer = self._value(f"objects/{key}")
        content = self._read(pointer, 0, sys.maxsize)
        return None if content is None else (content, pointer.decode())

    def get_range(self, key: str, offset: int, size: int) -> bytes | None:
        return self._read(self._value(f"objects/{key}"), offset, offset + size)

    def put(self, key: str, content: bytes) -> None:
        """What rounds write again under one key has the same bytes."""
        self.compare_and_swap(key, content, None)

    def compare_and_swap(self, key: str, content: bytes, expected: str | None) -> bool:
        if expected is not None:
            raise ValueError("an object is never replaced")
        pointer = f"{len(content)} {secrets.token_hex(16)}".encode()
        for start, name in self._chunks(pointer).items():
            self._store.set(f"pulsepack/{name}", content[start : start + _CHUNK])
        self._edit_index(key, lambda keys: keys | {key})
        if not (
            created := bytes(self._store.compare_set(f"pulsepack/objects/{key}", "", pointer)) == pointer
        ):
            self._delete_chunks(pointer)
        return created

    def remove(self, key: str) -> None:
        if pointer := self._value(f"objects/{key}"):
            self._store.delete_key(f"pulsepack/objects/{key}")
            self._delete_chunks(pointer)
        self._edit_index(key, lambda keys: keys - {key})

    def list(self, prefix: str) -> dict[str, int]:
        sizes = {key: self.size_of(key) for key in self._index(prefix) if key.startswith(prefix)}
        return {key: size for key, size in sizes.items() if size is not None}
