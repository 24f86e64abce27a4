"""Whether one server answers at an address, or a load balancer does."""

import collections

from ..errors import UsageError

# A balancer that picks one of two servers at random gives nine like answers once in 256 times. It is found
# at a later look then, and until that no order reaches the wrong process.
_LIKE_ANSWERS, _LIKE_ANSWERS_AFTER_A_REFUSAL = 9, 40
_MOST_CHANGES = 2


class Identity:
    """A restart changes the process too, but only a balancer brings one back, or keeps changing it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._processes = collections.deque[str](maxlen=64)
        self._like_answers = self._changes = 0
        self._needed = _LIKE_ANSWERS

    @property
    def is_in_doubt(self) -> bool:
        return self._like_answers < self._needed

    def confirms(self, process: str) -> bool:
        """Takes one answer. False if more are needed."""
        if not self._processes or process != self._processes[-1]:
            is_back = process in self._processes
            self._processes.append(process)
            self._like_answers, self._changes = 0, self._changes + 1
            if is_back or self._changes > _MOST_CHANGES:
                self._needed = _LIKE_ANSWERS_AFTER_A_REFUSAL
                raise UsageError(
                    f"{self._name} is a load balancer, since several servers answer there; "
                    "give each server's own address, or a name that has all their addresses"
                )._with(origin="engine")
        self._like_answers += 1
        if not self.is_in_doubt:
            self._changes, self._needed = 0, _LIKE_ANSWERS
        return not self.is_in_doubt
