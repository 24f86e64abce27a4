"""What the package reports about steps. Hashes are in hex, and sizes in bytes."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StepInfo:
    step: int
    manifest: str
    weights_digest: str
    checkpoint_digest: str


@dataclass(frozen=True, kw_only=True)
class Published(StepInfo):
    size: int
    was_there: bool
    """The store had this very step already."""
    delta_size: int | None
    anchor_size: int | None


@dataclass(frozen=True, kw_only=True)
class KeptStep(StepInfo):
    size: int
    published_at: int
    metadata: dict[str, str]
    abandoned: bool
    anchor_size: int | None
    delta_sizes: dict[int, int]
    """By the step that each delta builds on."""
