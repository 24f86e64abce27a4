"""The calls that keep no state."""

import os
from collections.abc import Sequence

import numpy as np

from . import _core
from ._settings import DEFAULT_OPTIONS, Encoding, Options, StrPath, arrangement, step_number, whole_number
from ._steps import KeptStep, StepInfo
from ._tensors import Tensors, views_of, wait_for_devices


def digest(
    weights: Tensors | StrPath,
    *,
    base: StrPath | None = None,
    dtype: object = None,
    options: Options = DEFAULT_OPTIONS,
) -> str:
    """The weights digest of tensors, or of a checkpoint on disk, as `pulsepack digest` prints it.

    With `base` or `dtype`, it is that of the step which a Publisher with those would make of the tensors.
    """
    if isinstance(weights, str | os.PathLike):
        return _core.digest_path(weights, options)
    return _core.digest(views_of(weights), arrangement(base, dtype), options)


def diff(
    old: Tensors,
    new: Tensors,
    *,
    key: StrPath | None = None,
    base: StrPath | None = None,
    encoding: Encoding = "auto",
    options: Options = DEFAULT_OPTIONS,
) -> bytes:
    """A delta file from `old` to `new`. If `base` is `old` on disk, `pulsepack patch` can apply it there."""
    return _core.diff(views_of(old), views_of(new), arrangement(base), encoding, key, options)


def patch(
    weights: Tensors,
    delta: bytes | bytearray | memoryview,
    *,
    trust: StrPath | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> str:
    """Applies a delta file in place, if all of it verifies. Returns the new weights digest."""
    views = views_of(weights)
    weights_digest = _core.patch(views, np.frombuffer(delta, np.uint8), trust, options)
    wait_for_devices(views)
    return weights_digest


def _globs(globs: str | Sequence[str]) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def restore(
    store: StrPath,
    out: StrPath,
    *,
    step: int | None = None,
    trust: StrPath | None = None,
    base: StrPath | None = None,
    tensors: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    options: Options = DEFAULT_OPTIONS,
) -> StepInfo:
    """Builds a step in the new directory `out`, as `pulsepack restore` does."""
    fields = _core.restore(
        os.fspath(store), out, step_number(step), trust, base, _globs(tensors), _globs(exclude), options
    )
    return StepInfo(**fields)


def log(
    store: StrPath, *, last: int = 0, trust: StrPath | None = None, options: Options = DEFAULT_OPTIONS
) -> list[KeptStep]:
    """The steps that a store keeps, or the `last` few, ending with the head."""
    steps = _core.log(os.fspath(store), trust, whole_number("last", last), options)
    return [KeptStep(**fields) for fields in steps]


def keygen(name: StrPath) -> str:
    """Writes NAME.key and NAME.pub, neither of which may exist. Returns the public key in hex."""
    return _core.keygen(name)
