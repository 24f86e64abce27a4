"""What status() and /status say of a fleet."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ServerStatus:
    """`step`, `manifest`, `label` and `lag_steps` are None unless the server has a step of this store."""

    server: str
    is_ready: bool
    reason: str | None
    """Why it is not ready."""
    step: int | None
    manifest: str | None
    label: str | None
    lag_steps: int | None
    """The wanted step less the server's. It is negative until a rewind or a rollback is followed."""
    lag_seconds: float
    """The time since its step was last known to be the wanted one."""
    is_paused: bool
    error: str | None
    """Why the last look at it or the last update failed."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """`step` and `manifest` are those of the head or the tag, as last seen."""

    is_ready: bool
    """Whether there are servers, and all are ready."""
    step: int | None
    manifest: str | None
    error: str | None
    """Why the last poll of the store failed."""
    servers: tuple[ServerStatus, ...]
