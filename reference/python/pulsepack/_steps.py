"""What the package reports about steps. Hashes are in hex, and sizes in bytes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class StepInfo:
    """A step. After a rewind two steps may have one number, but their manifest hashes differ."""

    step: int
    manifest: str
    weights_digest: str
    checkpoint_digest: str


def step_info(fields: dict[str, Any]) -> StepInfo:
    return StepInfo(**{name: value for name, value in fields.items() if name != "metadata"})


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What one update or publish took. Threads overlap, so the parts can add up to more than `seconds`."""

    seconds: float = 0.0
    fetched_bytes: int = 0
    uploaded_bytes: int = 0
    fetch_seconds: float = 0.0
    decode_seconds: float = 0.0
    verify_seconds: float = 0.0
    encode_seconds: float = 0.0
    commit_seconds: float = 0.0
    """The time spent writing to the store for a publish, or to the weights for an update."""


@dataclass(frozen=True, kw_only=True)
class Published(StepInfo):
    """What a publish added. `size` is the checkpoint's, and the other sizes include the manifest."""

    size: int
    was_there: bool
    """The store already had this step, with the same bytes."""
    delta_size: int | None
    anchor_size: int | None
    compared_elements: int = field(default=0, compare=False)
    changed_elements: int = field(default=0, compare=False)
    costs: Costs = field(default=Costs(), compare=False)

    @property
    def changed_share(self) -> float | None:
        """The share of elements that differ from the step before. None if no delta was made."""
        return self.changed_elements / self.compared_elements if self.compared_elements else None


@dataclass(frozen=True, kw_only=True)
class KeptStep(StepInfo):
    """A step as log() lists it. `published_at` is in Unix time."""

    size: int
    published_at: int
    metadata: dict[str, str]
    abandoned: bool
    anchor_size: int | None
    delta_sizes: dict[int, int]
    """The size of each delta to this step, by the number of its base."""
    tags: tuple[str, ...] = ()
    only_in_mirror: bool = False
    """The source has pruned it, and this mirror keeps it."""
    in_doubt: bool = False
    """The trainer may not have finished the save."""
    is_final: bool = False
    """A run's final model, whose number the publisher chose."""
