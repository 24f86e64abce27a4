"""Stores that the user supplies as objects."""

import os
import secrets
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._settings import StrPath
from .errors import UsageError, _log_notice


@runtime_checkable
class ObjectStore(Protocol):
    """A flat space of keys and bytes, such as `chain` and `deltas/7-abc.pack`. Many threads call it at once.

    It retries passing faults itself. PermissionError becomes DeniedError, and any other exception
    UnavailableError.
    """

    location: str
    """For messages, without secrets. Different stores must have different ones."""

    def get(self, key: str, known: str | None) -> tuple[bytes | None, str] | None:
        """The object and its version, or None if it is absent. If the version is `known`, the bytes may be
        None.
        """

    def get_range(self, key: str, offset: int, size: int) -> bytes | None:
        """Fewer bytes if the object ends before the range does, and None if it is absent."""

    def size_of(self, key: str) -> int | None:
        """None if the object is absent."""

    def put(self, key: str, data: bytes) -> None:
        """Writes the object whole or not at all, and durably."""

    def compare_and_swap(self, key: str, data: bytes, expected: str | None) -> bool:
        """The same, if the object is at the version `expected`, or absent if that is None. False if it is
        not.
        """

    def remove(self, key: str) -> None:
        """Succeeds for an absent object too."""

    def list(self, prefix: str) -> Mapping[str, int]:
        """The size of each object whose key starts with `prefix`. It may give others too."""


Store: TypeAlias = StrPath | ObjectStore


class _CheckedStore:
    """What the extension calls. It does not take an object's word for its conditional writes."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._honours_preconditions: bool | None = getattr(store, "honours_preconditions", None)
        self.location = str(store.location)
        self.parallelism = max(1, getattr(store, "parallelism", 8))
        self.write_settings = dict(getattr(store, "write_settings", {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def list(self, prefix: str) -> dict[str, int]:
        return dict(self._store.list(prefix))

    def adopt_write_settings(self, settings: dict[str, str]) -> bool:
        adopt = getattr(self._store, "adopt_write_settings", None)
        return adopt is not None and bool(adopt(settings))

    def honours_preconditions(self) -> bool:
        with self._lock:
            if self._honours_preconditions is None:
                self._honours_preconditions = self._probe(f"probes/{secrets.token_hex(12)}")
            return self._honours_preconditions

    def _probe(self, key: str) -> bool:
        swap = self._store.compare_and_swap
        self._store.put(key, b"first")
        try:
            _, version = self._store.get(key, None)
            # A write whose reply was lost is refused when it is sent again, so the object has the last word.
            return (
                not swap(key, b"new", None)
                and (swap(key, b"second", version) or self._store.get(key, None)[0] == b"second")
                and not swap(key, b"stale", version)
            )
        except NotImplementedError:
            return False
        finally:
            try:
                self._store.remove(key)
            except Exception as error:
                _log_notice(f"left the test object {key} in the store: {error!r:.300}")

    def compare_and_swap(self, key: str, data: bytes, expected: str | None) -> bool:
        # Some releases of MinIO let a replace pass when the object is absent, whichever client sends it.
        if expected is not None and self._store.size_of(key) is None:
            return False
        try:
            return bool(self._store.compare_and_swap(key, data, expected))
        except NotImplementedError:
            # Whoever writes to such a store has declared itself the only writer.
            if (self._store.get(key, expected) or (None, None))[1] != expected:
                return False
            self._store.put(key, data)
            return True


class ObjectLocation(str):
    """Stands for a store object in calls of the extension, and keeps it alive."""

    store: _CheckedStore


_open_stores: weakref.WeakValueDictionary[str, _CheckedStore] = weakref.WeakValueDictionary()


def checked_store_at(location: str) -> _CheckedStore:
    return _open_stores[location]


def absolute_location(store: StrPath) -> str:
    """A URL as it is, and a directory as a path that means the same in another process."""
    location = os.fspath(store)
    return location if "://" in location else os.path.abspath(location)


def location_of(store: Store) -> str:
    """Keep the result for as long as the extension uses the store."""
    if isinstance(store, str | os.PathLike):
        return store if isinstance(store, str) else os.fspath(store)
    if not isinstance(store, ObjectStore):
        raise UsageError(
            f"store must be a directory, a URL or a pulsepack.ObjectStore, not a {type(store).__name__}; "
            "wrap one of obstore's in pulsepack.obstore.Obstore"
        )
    location = ObjectLocation(f"\0object {secrets.token_hex(8)}")
    location.store = _open_stores[location[:]] = _CheckedStore(store)
    return location
