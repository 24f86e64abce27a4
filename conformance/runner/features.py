"""Named features, and what a case demands of an adapter that has or lacks them."""

from dataclasses import dataclass
from enum import Enum

FEATURES = ("segments", "tags", "file-milestones", "settings", "xxh3", "delta-segments", "origin")


class IfLacking(Enum):
    """What becomes of a feature's case where the adapter lacks the feature."""

    SKIPPED = "skipped"
    REFUSED = "refused"  # Its first request is refused as `unsupported`, and changes nothing.
    SAME = "same"  # The answers hold with the feature and without.


class Demand(Enum):
    ANSWER = "answer"  # one of the case's own
    REFUSAL = "refusal"
    EITHER = "either"


@dataclass(frozen=True)
class Declaration:
    implemented: frozenset[str] = frozenset()
    is_complete: bool = False  # Otherwise nobody has said whether the adapter has the others.

    def demand(self, needed: frozenset[str], if_lacking: IfLacking) -> Demand | None:
        """None if the case does not apply."""
        if needed <= self.implemented or (self.is_complete and if_lacking is IfLacking.SAME):
            return Demand.ANSWER
        if if_lacking is IfLacking.REFUSED:
            return Demand.REFUSAL if self.is_complete else Demand.EITHER
        return None
