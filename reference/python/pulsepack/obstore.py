"""Any store of the package obstore as a pulsepack store, Azure among them. See docs/reference/stores.md."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import obstore
from obstore import exceptions

__all__ = ["Obstore"]

_MOST_TRIES = 4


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


class Obstore:
    """Wraps an AzureStore, S3Store or the like, whose prefix is the run's."""

    def __init__(self, store: Any, location: str | None = None) -> None:
        self._store = store
        config = getattr(store, "config", {})
        place = [config.get(name) for name in ("endpoint", "account_name", "container_name", "bucket")]
        named = "/".join(str(part) for part in [*place, getattr(store, "prefix", None)] if part)
        self.location = location or f"{type(store).__name__} {named or hex(id(store))}"

    def get(self, key: str, known: str | None) -> tuple[bytes | None, str] | None:
        held = json.loads(known or "{}")
        # Where objects have versions, the same bytes written again keep their ETag.
        options = {"if_none_match": held["e_tag"]} if held.keys() == {"e_tag"} else {}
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
        with _refusals():
            obstore.put(self._store, key, data, use_multipart=False)

    def compare_and_swap(self, key: str, data: bytes, expected: str | None) -> bool:
        try:
            _resending(
                lambda: obstore.put(
                    self._store, key, data, mode=json.loads(expected) if expected else "create"
                )
            )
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
