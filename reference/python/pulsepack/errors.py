"""One exception for each error class of spec/errors.md."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeAlias

from . import _core
from ._hints import Hint, usable_hints, with_hints

if TYPE_CHECKING:
    from ._upkeep import Verified, VerifiedStep

Origin: TypeAlias = Literal["store", "listing", "engine", "tensors", "other"]


class Error(Exception):
    """The base of all the others."""

    exit_code: ClassVar[int]
    """What the command line exits with for this class."""

    object_key: str | None = None
    """The key of the store object at fault, if there is one."""

    origin: Origin = "other"
    """What failed: the object `object_key`, the store's listing, an engine, your tensors, or else other."""

    hints: tuple[Hint, ...] = ()
    """The ways out that the message ends with."""

    report: "Verified | VerifiedStep | None" = None
    """All that verify() found, if this is its verdict."""

    @property
    def retry_later(self) -> bool:
        """Whether the same call may succeed later. Followers wait such errors out, and end on the others."""
        return _core.allows_retry(getattr(self, "exit_code", 0), self.origin)

    def __str__(self) -> str:
        return with_hints(super().__str__(), self.hints)

    def _with(self, *hints: Hint, origin: Origin = "other") -> Self:
        self.hints, self.origin = hints, origin
        return self


class UsageError(Error, ValueError):
    """The call makes no sense."""

    exit_code = 2


class IoError(Error):
    """A local file operation failed."""

    exit_code = 3


class CorruptError(Error):
    """Stored bytes do not match their hash or size."""

    exit_code = 4


class MalformedError(Error):
    """Intact bytes break a rule of the format."""

    exit_code = 5


class UnsupportedError(Error):
    """A version, feature or encoding that this release does not know."""

    exit_code = 6


class LimitError(Error):
    """A size or count is past the format's limits."""

    exit_code = 7


class MismatchError(Error):
    """Decoded bytes do not match their checksum or digest."""

    exit_code = 8


class WrongBaseError(Error):
    """The tensors are not those that the delta or the update builds on."""

    exit_code = 9


class ConflictError(Error):
    """The store or the follower has moved on, so that the commit no longer applies."""

    exit_code = 10


class NotFoundError(Error):
    """There is no such store or step."""

    exit_code = 11


class MissingError(Error):
    """An object that the chain names is absent."""

    exit_code = 12


class PrunedError(Error):
    """The step was dropped on purpose."""

    exit_code = 13


class UntrustedError(Error):
    """No signature, a bad one, or a foreign key."""

    exit_code = 14


class RollbackError(Error):
    """The chain is older than, forked from or foreign to one seen before."""

    exit_code = 15


class BadCheckpointError(Error):
    """Input files are half-written, inconsistent or changing."""

    exit_code = 16


class UnavailableError(Error):
    """The store could not be reached, after retries."""

    exit_code = 17


class DeniedError(Error):
    """The store refused the credentials."""

    exit_code = 18


class BusyError(Error):
    """Another process holds the directory's lock."""

    exit_code = 19


class TornError(Error):
    """A directory or a set of tensors is between two steps."""

    exit_code = 20


class CancelledError(Error):
    """The work was stopped on request."""

    exit_code = 21


_BY_CODE = {error.exit_code: error for error in Error.__subclasses__()}


def _from_core(
    code: int, text: str, object_key: str | None, origin: Origin, hints: Iterable[tuple[str, str]]
) -> Error:
    error = _BY_CODE[code](text)._with(*usable_hints(hints), origin=origin)
    error.object_key = object_key or None
    return error


def _log_notice(text: str, kind: str, hints: Iterable[tuple[str, str]] = ()) -> None:
    """`kind` is a name from pulsepack/notice.h."""
    typed = usable_hints(hints)
    logging.getLogger("pulsepack").warning(
        "%s", with_hints(text, typed), extra={"kind": kind, "hints": typed}
    )


def _log_failure(what: str, error: BaseException) -> None:
    fields = {"kind": "left_out", "hints": getattr(error, "hints", ())}
    logging.getLogger("pulsepack").error("%s: %s", what, error, extra=fields)
