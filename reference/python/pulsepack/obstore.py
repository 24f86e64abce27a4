"""Any store of the package obstore as a pulsepack store, Azure among them. See docs/reference/stores.md."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import GCSStore, LocalStore, S3Store

from . import _core
from .errors import UsageError

__all__ = ["Obstore"]

_MOST_TRIES = 4
_PART_SIZE = 5 << 20  # the least that S3 takes
_SMALL_SIZE = 1 << 20


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise PermissionError(str(error).partition("\n")[0]) from error
    except exceptions.NotSupportedError as error:
        raise NotImplementedError(str(error).partition("\n")[0]) from error


def _resending(request: Callable[[], object]) -> None:
    """obstore does not retry these requests, though servers close the connection after each refused write."""
    for tries_left in reversed(range(_MOST_TRIES)):
        try:
            with _refusals():
                request()
            return
        except exceptions.GenericError as error:
            if not tries_left or "error sending request" not in str(error):
                raise


class _Link:
    """Lets only so many uploads share the link that each part ends well within obstore's 30 s a request."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._uploads, self._most_uploads = 0, 1

    @contextlib.contextmanager
    def turn(self, parts: float) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._uploads < self._most_uploads)
            self._uploads += 1
            sharing = self._uploads
        start, most_uploads = time.monotonic(), 1
        try:
            yield
            seconds_a_part = max(time.monotonic() - start, 1e-3) / parts
            most_uploads = max(1, int(sharing * 10 / seconds_a_part))
        finally:
            with self._changed:
                self._uploads -= 1
                self._most_uploads = most_uploads
                self._changed.notify_all()


_link = _Link()
os.register_at_fork(after_in_child=_link.reset)


class Obstore:
    """Wraps an AzureStore, S3Store or the like, whose prefix is the run's.

    write_settings: these beat what the run remembers. An empty value turns a setting off.
    """

    def __init__(
        self, store: Any, location: str | None = None, *, write_settings: Mapping[str, str] | None = None
    ) -> None:
        self._opened, self._process = store, os.getpid()
        config = getattr(store, "config", {})
        place = [config.get(name) for name in ("endpoint", "account_name", "container_name", "bucket")]
        named = "/".join(str(part) for part in [*place, getattr(store, "prefix", None)] if part)
        self.location = location or f"{type(store).__name__} {named or hex(id(store))}"
        self._encryption = {
            "sse": config.get("server_side_encryption", ""),
            "sse_kms_key_id": config.get("sse_kms_key_id", ""),
        }
        own: dict[str, str] = {}
        if self._encryption["sse"] in ("AES256", "aws:kms", "aws:kms:dsse"):
            own = {name: value for name, value in self._encryption.items() if value}
            if own["sse"] == "AES256":
                own["sse_kms_key_id"] = ""
        self.write_settings = own | dict(write_settings or {})
        self._storage_class = ""

    @property
    def _store(self) -> Any:
        # obstore's threads and sockets stay with the parent. Using them here hangs, and can crash the parent.
        if os.getpid() != self._process:
            raise UsageError("this Obstore was made before the process forked; make a new one here")
        return self._opened

    def adopt_write_settings(self, settings: Mapping[str, str]) -> bool:
        # obstore takes a class with each write, but encryption only when a store is made.
        if isinstance(self._store, S3Store):
            self._storage_class = settings.get("storage_class", "")
            return all(settings.get(name, "") in ("", value) for name, value in self._encryption.items())
        if isinstance(self._store, GCSStore):
            self._storage_class = settings.get("gs_storage_class", "")
            return not settings.get("gs_sse_kms_key_id")
        return True

    def _attributes(self, key: str, is_conditional: bool) -> dict[str, str] | None:
        if isinstance(self._store, LocalStore):
            return None
        attributes = {"Cache-Control": _core.cache_control_for(key, is_conditional)}
        if self._storage_class and _core.is_edge_key(key):
            attributes["Storage-Class"] = self._storage_class
        return attributes

    def get(self, key: str, known: str | None) -> tuple[bytes | None, str] | None:
        last = json.loads(known or "{}")
        # Where objects have versions, the same bytes written again keep their ETag.
        options = {"if_none_match": last["e_tag"]} if last.keys() == {"e_tag"} else {}
        try:
            with _refusals():
                found = obstore.get(self._store, key, options=options)
                version = json.dumps(
                    {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
                )
                return bytes(found.bytes()), version
        except exceptions.NotModifiedError:
            return None, known or ""
        except FileNotFoundError:
            return None

    def get_range(self, key: str, offset: int, size: int) -> bytes | None:
        try:
            with _refusals():
                return bytes(obstore.get_range(self._store, key, start=offset, length=size))
        except FileNotFoundError:
            return None
        except exceptions.BaseError:
            # A range that starts past the end is an error of no class of its own.
            if (whole := self.size_of(key)) is not None and whole <= offset:
                return b""
            raise

    def size_of(self, key: str) -> int | None:
        with contextlib.suppress(FileNotFoundError), _refusals():
            return int(obstore.head(self._store, key)["size"])
        return None

    def put(self, key: str, data: bytes) -> None:
        parts = len(data) / _PART_SIZE
        with _link.turn(parts) if len(data) > _SMALL_SIZE else contextlib.nullcontext(), _refusals():
            obstore.put(
                self._store,
                key,
                data,
                attributes=self._attributes(key, is_conditional=False),
                use_multipart=parts > 1,
                chunk_size=_PART_SIZE,
                max_concurrency=1,
            )

    def compare_and_swap(self, key: str, data: bytes, expected: str | None) -> bool:
        mode = json.loads(expected) if expected else "create"
        attributes = self._attributes(key, is_conditional=True)
        try:
            _resending(lambda: obstore.put(self._store, key, data, mode=mode, attributes=attributes))
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError, FileNotFoundError):
            return False
        return True

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            _resending(lambda: obstore.delete(self._store, key))

    def list(self, prefix: str) -> Mapping[str, int]:
        # Its prefixes match whole folders only.
        with _refusals():
            batches = obstore.list(self._store, prefix.rpartition("/")[0] or None)
            return {entry["path"]: entry["size"] for batch in batches for entry in batch}
