"""One exception for each error class of spec/errors.md."""

import logging
from typing import ClassVar


class Error(Exception):
    """The base of all the others."""

    exit_code: ClassVar[int]
    """What the command line exits with for this class."""

    object_key: str | None = None
    """The key of the store object at fault, if there is one."""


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


def _from_core(code: int, message: str, object_key: str) -> Error:
    # The library's advice names the flags of the command line.
    error = _BY_CODE[code](message.replace("pass --rewind", "pass rewind=True").replace(" --step", " step"))
    error.object_key = object_key or None
    return error


def _log_notice(notice: str) -> None:
    logging.getLogger("pulsepack").warning("%s", notice)
