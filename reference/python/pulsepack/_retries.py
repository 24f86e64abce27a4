"""What a loop that follows a store does about errors. The rules are those of `pull --follow`."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from . import _core
from .errors import Error, UsageError, _log_notice

_T = TypeVar("_T")


def raise_or_report(error: Error, retries: _core.Retries) -> None:
    """Raises an error that waiting cannot mend. Warns of any other once, and sets the next pause."""
    if not error.retry_later:
        raise error
    if notice := retries.failed(error.exit_code, str(error), error.object_key or ""):
        _log_notice(notice, "retry")


def poll_until(attempt: Callable[[], _T | None], timeout: float | None, interval: float) -> _T | None:
    """Calls `attempt` until it returns something, and waits out the errors that may pass.

    After `timeout` seconds it returns None, or raises the last call's error if that call failed.
    """
    if not interval > 0 or not (timeout is None or timeout >= 0):
        raise UsageError(f"interval must be positive and timeout not negative, not {interval} and {timeout}")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    retries = _core.Retries(interval)
    while True:
        try:
            if (result := attempt()) is not None or time.monotonic() >= deadline:
                return result
            retries.succeeded()
        except Error as error:
            if time.monotonic() >= deadline:
                raise
            raise_or_report(error, retries)
        time.sleep(max(0, min(retries.pause(), deadline - time.monotonic())))
