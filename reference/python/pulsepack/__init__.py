"""Publish the weights of a training run as small, verified deltas, and follow them. See docs/python.md."""

from . import _core, loco
from ._follower import Follower, Patch, Update
from ._functions import diff, digest, keygen, log, patch, restore
from ._publisher import Publisher
from ._settings import Options, Retention
from ._steps import KeptStep, Published, StepInfo
from ._tensors import RawTensor
from .errors import (
    BadCheckpointError,
    BusyError,
    CancelledError,
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    IoError,
    LimitError,
    MalformedError,
    MismatchError,
    MissingError,
    NotFoundError,
    PrunedError,
    RollbackError,
    TornError,
    UnavailableError,
    UnsupportedError,
    UntrustedError,
    UsageError,
    WrongBaseError,
)

__version__ = _core.VERSION

__all__ = [
    "BadCheckpointError",
    "BusyError",
    "CancelledError",
    "ConflictError",
    "CorruptError",
    "DeniedError",
    "Error",
    "Follower",
    "IoError",
    "KeptStep",
    "LimitError",
    "MalformedError",
    "MismatchError",
    "MissingError",
    "NotFoundError",
    "Options",
    "Patch",
    "PrunedError",
    "Published",
    "Publisher",
    "RawTensor",
    "Retention",
    "RollbackError",
    "StepInfo",
    "TornError",
    "UnavailableError",
    "UnsupportedError",
    "UntrustedError",
    "Update",
    "UsageError",
    "WrongBaseError",
    "diff",
    "digest",
    "keygen",
    "loco",
    "log",
    "patch",
    "restore",
]
