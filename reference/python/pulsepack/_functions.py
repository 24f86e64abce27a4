"""The calls that keep no state."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import _core
from ._hints import usable_hints, with_hints
from ._models import Exporter, Weights
from ._settings import (
    DEFAULT_OPTIONS,
    DigestScheme,
    Encoding,
    Options,
    StepName,
    StrPath,
    step_name,
    whole_number,
)
from ._steps import KeptStep, Restored, StepInfo
from ._stores import Store, location_of
from ._tensors import Tensors, views_of, wait_for_devices


def digest(
    weights: Weights | StrPath,
    *,
    base: StrPath | None = None,
    dtype: object = None,
    adapter: bool = False,
    digest: DigestScheme | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> str:
    """The weights digest of a model, of tensors, or of a checkpoint on disk, as `pulsepack digest` prints it.

    It is that of the step which a Publisher with the same `base`, `dtype`, `adapter` and `digest` would make.
    On disk it covers only safetensors files, so a checkpoint without any is a UsageError.
    """
    digest = "sha256" if digest is None else digest
    if isinstance(weights, str | os.PathLike):
        return _core.digest_path(weights, digest, options)
    export = Exporter(base, dtype, adapter=adapter).export(weights)
    return _core.digest(views_of(export.tensors()), export.arrangement, digest, options)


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
    before, after = map(Exporter(base).export, (old, new))
    views = views_of(before.tensors()), views_of(after.tensors())
    return _core.diff(*views, after.arrangement, encoding, key, options)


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
    store: Store,
    out: StrPath,
    *,
    step: StepName = None,
    trust: StrPath | None = None,
    base: StrPath | None = None,
    tensors: str | Sequence[str] = (),
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    options: Options = DEFAULT_OPTIONS,
) -> Restored:
    """Builds a step in the new directory `out`, as `pulsepack restore` does.

    With `include` it writes only the files that match, and `exclude` and `tensors` choose among those. A file
    that was pruned from the step is a PrunedError, unless one of the three leaves it out.
    """
    globs = _globs(tensors), _globs(exclude), _globs(include)
    return Restored(**_core.restore(location_of(store), out, step_name(step), trust, base, *globs, options))


def rewind(
    store: Store,
    step: int | str,
    *,
    key: StrPath | None = None,
    single_writer: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> StepInfo:
    """Makes a kept step the head, and abandons the steps after it, as `pulsepack rewind` does."""
    number = step if isinstance(step, str) else str(whole_number("step", step))
    return StepInfo(**_core.rewind(location_of(store), number, key, bool(single_writer), options))


def log(
    store: Store, *, last: int = 0, trust: StrPath | None = None, options: Options = DEFAULT_OPTIONS
) -> list[KeptStep]:
    """The steps that a store keeps, or the `last` few, ending with the head."""
    steps = _core.log(location_of(store), trust, whole_number("last", last), options)
    return [KeptStep(**fields) for fields in steps]


class StoreCheck(NamedTuple):
    """One operation that check_store() tried. For a failure, `detail` has the cause and the remedy."""

    name: str
    outcome: str
    """One of ok, failed and skipped."""
    detail: str


def check_store(store: Store, *, options: Options = DEFAULT_OPTIONS) -> list[StoreCheck]:
    """Tries each operation under a scratch key, as `pulsepack check-store` does."""
    checks = _core.check_store(location_of(store), options)
    return [
        StoreCheck(name, outcome, with_hints(text, usable_hints(hints)))
        for name, outcome, text, hints in checks
    ]


def keygen(name: StrPath) -> str:
    """Writes NAME.key and NAME.pub, neither of which may exist. Returns the public key in hex."""
    return _core.keygen(name)
