"""Messages between ranks. They are point-to-point, so that a dead rank blocks none of the others."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from ._access import ByteArray
from .errors import Error, IoError, UnavailableError, UsageError

LEADER = 0

Parcels: TypeAlias = Sequence[tuple[int, ByteArray]]
"""Each is a peer and some bytes. Those of one peer arrive in their order."""

_T = TypeVar("_T")


def lost_rank(rank: int) -> Error:
    return UnavailableError(f"rank {rank} died or stopped answering; restart all ranks")


def check_one_store(identities: Sequence[str]) -> None:
    if len(set(identities)) > 1:
        raise UsageError("the ranks were given different stores; give all the same one")


def outcome(action: Callable[[], _T], prefix: str = "") -> _T | Error:
    """The result, or the failure as an Error that can be sent to other ranks."""
    try:
        return action()
    except Error as error:
        error.args = (f"{prefix}{error.args[0]}",)
        return error
    except Exception as error:
        failure = IoError(f"{prefix}{error!r}")
        failure.__cause__ = error
        return failure


class Ranks:
    """A gloo group, or with None a process alone. A rank that has failed to send or to receive once is lost
    for good. Several can use one group at once, if their tags differ.
    """

    def __init__(self, group: Any, tag: int = 0, timeout: timedelta | None = None) -> None:
        self._group, self._tag = group, tag
        self._timeout = () if timeout is None else (timeout,)
        self.rank: int = LEADER if group is None else group.rank()
        self.count: int = 1 if group is None else group.size()
        self.others = [rank for rank in range(self.count) if rank != self.rank]
        self.lost: set[int] = set()

    def close(self) -> None:
        """Lets go of the group, whose connections end with its last user."""
        self._group = None

    def send(self, peer: int, message: object) -> None:
        if peer not in self.lost:
            data = np.frombuffer(bytearray(pickle.dumps(message)), np.uint8)
            self._transfer([(peer, np.array([len(data)], np.int64).view(np.uint8)), (peer, data)], [])

    def receive(self, peer: int) -> Any:
        """None from a rank that is lost."""
        size = np.zeros(1, np.int64)
        self._transfer([], [(peer, size.view(np.uint8))])
        data = np.empty(0 if peer in self.lost else size[0], np.uint8)
        self._transfer([], [(peer, data)])
        return None if peer in self.lost else pickle.loads(data.data)

    def exchange(self, outgoing: Parcels, incoming: Parcels) -> None:
        """Sends to and receives from all those peers at once."""
        self._transfer(outgoing, incoming)

    def check_all_live(self) -> None:
        if self.lost:
            raise lost_rank(min(self.lost))

    def _transfer(self, outgoing: Parcels, incoming: Parcels) -> None:
        started: list[tuple[int, Any]] = []
        for start, parcels in ("recv", incoming), ("send", outgoing):
            for peer, data in parcels:
                work = None
                if peer not in self.lost:
                    with suppress(RuntimeError):
                        work = getattr(self._group, start)([torch.from_numpy(data)], peer, self._tag)
                started.append((peer, work))
        for peer, work in started:
            with suppress(RuntimeError):
                if work is not None and work.wait(*self._timeout):
                    continue
            self.lost.add(peer)

    def agree(self, action: Callable[[], Any], decide: Callable[[list[Any]], list[Any]] = list) -> Any:
        """Runs `action` on every rank. The leader turns the results into an answer for each. If one rank
        fails, all raise.
        """
        result = outcome(action, f"rank {self.rank}: " if self._group is not None else "")
        if self.rank == LEADER:
            results = [result, *map(self.receive, self.others)]
            failures = [*map(lost_rank, sorted(self.lost)), *(it for it in results if isinstance(it, Error))]
            answers = failures[0] if failures else outcome(lambda: decide(results))
            for peer in self.others:
                self.send(peer, answers if isinstance(answers, Error) else answers[peer])
            answer = answers if isinstance(answers, Error) else answers[LEADER]
        else:
            self.send(LEADER, result)
            answer = self.receive(LEADER)
            if LEADER in self.lost:
                raise lost_rank(LEADER)
        if isinstance(answer, Error):
            raise answer
        return answer
