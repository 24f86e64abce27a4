"""A torch.distributed key-value store, as a store of objects that are created once and never replaced."""

import secrets
import sys
from collections.abc import Callable
from typing import Any

# A TCPStore refuses values of more than 8 MiB.
_PIECE_SIZE = 4 << 20


class KeyValueStore:
    """Writes an object as pieces under a random token, then creates a pointer to them with compare_set.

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

    def _pieces(self, pointer: bytes) -> dict[int, str]:
        size, token = pointer.decode().split()
        return {start: f"chunks/{token}/{start}" for start in range(0, int(size), _PIECE_SIZE)}

    def _read(self, pointer: bytes, start: int, end: int) -> bytes | None:
        """None if the object is absent, or is being deleted."""
        if not pointer:
            return None
        first = start - start % _PIECE_SIZE
        pieces = [self._value(name) for at, name in self._pieces(pointer).items() if first <= at < end]
        return b"".join(pieces)[start - first : end - first] if all(pieces) else None

    def _delete_pieces(self, pointer: bytes) -> None:
        for name in self._pieces(pointer).values():
            self._store.delete_key(f"pulsepack/{name}")

    def _edit_index(self, key: str, edit: Callable[[set[str]], set[str]]) -> None:
        name = f"index/{key.partition('/')[0]}"
        current = self._value(name)
        # The last space keeps the value from being empty, which compare_set takes for absent.
        while current != (wanted := " ".join([*sorted(edit(set(current.decode().split()))), " "]).encode()):
            current = bytes(self._store.compare_set(f"pulsepack/{name}", current, wanted))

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
        """Keeps an object that exists, since PULSELoCo never writes other bytes under the same key."""
        self.compare_and_swap(key, content, None)

    def compare_and_swap(self, key: str, content: bytes, expected: str | None) -> bool:
        if expected is not None:
            raise ValueError("an object is never replaced")
        pointer = f"{len(content)} {secrets.token_hex(16)}".encode()
        for start, name in self._pieces(pointer).items():
            self._store.set(f"pulsepack/{name}", content[start : start + _PIECE_SIZE])
        self._edit_index(key, lambda keys: keys | {key})
        created = bytes(self._store.compare_set(f"pulsepack/objects/{key}", "", pointer)) == pointer
        if not created:
            self._delete_pieces(pointer)
        return created

    def remove(self, key: str) -> None:
        if pointer := self._value(f"objects/{key}"):
            self._store.delete_key(f"pulsepack/objects/{key}")
            self._delete_pieces(pointer)
        self._edit_index(key, lambda keys: keys - {key})

    def list(self, prefix: str) -> dict[str, int]:
        keys = self._value(f"index/{prefix.partition('/')[0]}").decode().split()
        sizes = {key: self.size_of(key) for key in keys if key.startswith(prefix)}
        return {key: size for key, size in sizes.items() if size is not None}
