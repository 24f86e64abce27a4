"""Keeping objects safe to use in the child of a fork(), such as a DataLoader worker."""

import os
import threading
import weakref

from .errors import UsageError


class CallLock:
    """Lets one thread at a time use an object.

    Threads do not survive a fork. If the object was in use during one, the child's copy is stuck in the
    middle of that call, so using it raises UsageError.
    """

    def __init__(self, owner: str, *, survives_fork: bool = True) -> None:
        self._owner, self._survives_fork = owner, survives_fork
        self._lock = threading.Lock()
        self.works_in_background = False
        self.is_lost = False
        _locks.add(self)

    def __enter__(self) -> None:
        if self.is_lost:
            raise UsageError(f"this {self._owner} was in use when the process forked; make a new one here")
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[CallLock] = weakref.WeakSet()


def _enter_child() -> None:
    for lock in _locks:
        lock.is_lost |= lock._lock.locked() or lock.works_in_background or not lock._survives_fork


os.register_at_fork(after_in_child=_enter_child)
