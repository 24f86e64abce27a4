"""Stores that the user supplies as objects."""

import os
import secrets
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from ._settings import StrPath, absolute_location
from .errors import UsageError


@runtime_checkable
class ObjectStore(Protocol):
    """A flat space of keys and bytes, such as `chain` and `deltas/7-abc.pack`. Many threads call it at once.

    It retries passing faults itself. PermissionError becomes DeniedError, NotImplementedError
    UnsupportedError, and any other exception but UsageError becomes UnavailableError.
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


class ObjectLocation(str):
    """Names a store object in calls of the extension, and keeps it alive."""

    store: ObjectStore


_locations: weakref.WeakValueDictionary[str, ObjectLocation] = weakref.WeakValueDictionary()


def store_object_at(location: str) -> ObjectStore:
    return _locations[location].store


def finish_when_dropped(owner: object, location: str, finish: Callable[[], None]) -> Callable[[], object]:
    """Background work needs the GIL to call a store object, so no destructor may wait for it. Returns a
    function that takes the request back.
    """

    def start(kept_alive: str) -> None:
        if threading.main_thread().is_alive():
            # The garbage collector may be running on the very thread that is waited for.
            threading.Thread(target=lambda _: finish(), args=[kept_alive]).start()
        else:
            finish()

    if not isinstance(location, ObjectLocation):
        return lambda: None
    return weakref.finalize(owner, start, location).detach


def identity_of(store: Store) -> str:
    """Equal in all processes that were given the same store."""
    location = location_of(store)
    if isinstance(location, ObjectLocation):
        return f"object://{location.store.location}"
    return absolute_location(location)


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
    location.store, _locations[location[:]] = store, location
    return location
