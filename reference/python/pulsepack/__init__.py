"""Publish the weights of a training run as small, verified deltas, and follow them."""

import importlib
from types import ModuleType

from . import _core, loco
from ._archive import Comparison, Difference, Usage, archive, compare, prune, tag, tags, untag, usage
from ._follower import Follower, Head, Patch, Update
from ._functions import StoreCheck, check_store, diff, digest, keygen, log, patch, restore, rewind
from ._hints import Hint
from ._lab import Detached, Origin, Run, detach, runs
from ._publisher import Publisher
from ._settings import FileRetention, Options, Retention
from ._steps import Costs, KeptStep, Published, Restored, StepInfo, StoredStep
from ._stores import ObjectStore
from ._tensors import RawTensor
from ._upkeep import Copied, Fault, LostStep, MergedDelta, Verified, VerifiedStep, compact, copy, verify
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

open = StoredStep
"""Another name for StoredStep: `with pulsepack.open(store, step=500) as step`."""


def __getattr__(name: str) -> ModuleType:
    # It needs PyTorch, which is optional and slow to import.
    if name == "dcp":
        return importlib.import_module(".dcp", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "BadCheckpointError",
    "BusyError",
    "CancelledError",
    "Comparison",
    "ConflictError",
    "Copied",
    "CorruptError",
    "Costs",
    "DeniedError",
    "Detached",
    "Difference",
    "Error",
    "Fault",
    "FileRetention",
    "Follower",
    "Head",
    "Hint",
    "IoError",
    "KeptStep",
    "LimitError",
    "LostStep",
    "MalformedError",
    "MergedDelta",
    "MismatchError",
    "MissingError",
    "NotFoundError",
    "ObjectStore",
    "Options",
    "Origin",
    "Patch",
    "PrunedError",
    "Published",
    "Publisher",
    "RawTensor",
    "Restored",
    "Retention",
    "RollbackError",
    "Run",
    "StepInfo",
    "StoreCheck",
    "StoredStep",
    "TornError",
    "UnavailableError",
    "UnsupportedError",
    "UntrustedError",
    "Update",
    "Usage",
    "UsageError",
    "Verified",
    "VerifiedStep",
    "WrongBaseError",
    "archive",
    "check_store",
    "compact",
    "compare",
    "copy",
    "detach",
    "diff",
    "digest",
    "keygen",
    "loco",
    "log",
    "patch",
    "prune",
    "restore",
    "rewind",
    "runs",
    "tag",
    "tags",
    "untag",
    "usage",
    "verify",
]
