"""Settings, checked and in the form that the extension reads."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from .errors import UsageError

StrPath: TypeAlias = str | os.PathLike[str]
Encoding: TypeAlias = Literal["auto", "fast", "residual", "overwrite", "dense"]
DigestScheme: TypeAlias = Literal["sha256", "xxh3"]
CopyPlace: TypeAlias = Literal["host", "gpu"]
StepName: TypeAlias = int | str | None
AnchorInterval: TypeAlias = int | Literal["auto"] | None
Files: TypeAlias = StrPath | Iterable[StrPath] | Mapping[str, bytes | str]


def whole_number(name: str, value: int, least: int = 0, most: int = 2**63 - 1) -> int:
    try:
        # True would count as 1, so keep_sources=True would delete all but one checkpoint.
        if not isinstance(value, bool) and least <= (number := operator.index(value)) <= most:
            return number
    except TypeError:
        pass
    raise UsageError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def is_gpu(copy_on: CopyPlace) -> bool:
    if copy_on not in ("host", "gpu"):
        raise UsageError(f"copy_on must be 'host' or 'gpu', not {copy_on!r}")
    return copy_on == "gpu"


def step_number(step: int | None) -> int | None:
    return None if step is None else whole_number("step", step)


def step_name(step: StepName, argument: str = "step") -> str:
    """The text that selects a stored step: its number, a tag or "latest"."""
    if step is None:
        return "latest"
    return step if isinstance(step, str) else str(whole_number(argument, step))


def absolute_location(store: StrPath) -> str:
    """A URL as it is, and a directory as a path that means the same in another process."""
    location = os.fspath(store)
    return location if "://" in location else os.path.abspath(location)


def origin_location(origin: object) -> str:
    if not isinstance(origin, str | os.PathLike) or not os.fspath(origin):
        raise UsageError(f"an origin must be a directory or a URL, not {origin!r}")
    return absolute_location(origin)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Threads, scratch space and the network. The network settings mean what the flags of the command do."""

    threads: int = 0
    """0 means one for each core."""
    scratch_dir: StrPath | None = None
    """Where dense steps and background anchors spill. By default, TMPDIR or /tmp."""
    connections: int = 8
    retries: int = 10
    stall_timeout: float = 30.0
    max_bytes_per_second: int = 0
    proxy: str = field(default="", repr=False)
    ca_bundle: StrPath | None = None
    bearer_token: str = field(default="", repr=False)
    origin: StrPath | Sequence[StrPath] = field(default=(), repr=False)
    """Where a fork's origin is, if not where the fork says: stores, or local copies of its weights."""

    def __post_init__(self) -> None:
        places = self.origin if isinstance(self.origin, list | tuple) else [self.origin]
        object.__setattr__(self, "origin", tuple(origin_location(it) for it in places if it is not None))
        whole_number("threads", self.threads, most=4096)
        whole_number("connections", self.connections, least=1, most=4096)
        whole_number("retries", self.retries, most=10**6)
        whole_number("max_bytes_per_second", self.max_bytes_per_second)
        if not 0 < self.stall_timeout < 10**6:
            raise UsageError(f"stall_timeout must be a positive number of seconds, not {self.stall_timeout}")


DEFAULT_OPTIONS = Options()


@dataclass(frozen=True)
class FileRetention:
    """Keeps the files that match in only the last `keep_steps` steps, those that `keep_every` divides, and
    tagged ones.
    """

    glob: str
    keep_steps: int
    keep_every: int = 0

    def __post_init__(self) -> None:
        whole_number("keep_steps", self.keep_steps, least=1)
        whole_number("keep_every", self.keep_every)


@dataclass(frozen=True, kw_only=True)
class Retention:
    """What pruning keeps, as for `pulsepack prune`. Zero leaves a rule unset."""

    keep_steps: int = 0
    keep_anchors: int = 0
    keep_every: int = 0
    files: Sequence[FileRetention] = ()
    drop_milestones: bool = False
    """Gives up the stored policy's `keep_every` rules, which otherwise stay, and lets final models go."""

    def __post_init__(self) -> None:
        for name in ("keep_steps", "keep_anchors", "keep_every"):
            whole_number(name, getattr(self, name))
        if not isinstance(self.drop_milestones, bool):
            raise UsageError(f"drop_milestones must be True or False, not {self.drop_milestones!r}")
        if not all(isinstance(rule, FileRetention) for rule in self.files):
            raise UsageError(f"files must be a list of pulsepack.FileRetention, not {self.files!r}")


@dataclass(frozen=True)
class OriginSettings:
    location: str
    step: str | None
    key: StrPath | None
    unprotected: bool
    local_copy: StrPath | None


def origin_settings(
    origin: StrPath | None,
    step: StepName,
    key: StrPath | None,
    unprotected: bool,
    base: StrPath | None = None,
) -> OriginSettings | None:
    if not isinstance(unprotected, bool):
        raise UsageError(f"origin_unprotected must be True or False, not {unprotected!r}")
    if origin is not None:
        return OriginSettings(
            origin_location(origin),
            None if step is None else step_name(step, "origin_step"),
            key,
            unprotected,
            base,
        )
    if step is not None or key is not None or unprotected:
        raise UsageError("origin_step, origin_key and origin_unprotected need origin")
    return None


@dataclass(frozen=True)
class PublisherSettings:
    key: StrPath | None
    encoding: Encoding
    digest: DigestScheme | None
    anchor_every: AnchorInterval
    background_anchors: bool
    prune: bool | Retention
    single_writer: bool
    origin: OriginSettings | None
    include: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.anchor_every is not None and self.anchor_every != "auto":
            whole_number("anchor_every", self.anchor_every)
        if not isinstance(self.prune, bool | Retention):
            raise UsageError(f"prune must be True, False or a pulsepack.Retention, not {self.prune!r}")


@dataclass(frozen=True, kw_only=True)
class FolderSettings:
    step_pattern: str
    rewind: bool
    same_run: bool
    exclude: Sequence[str]
    opaque: Sequence[str]
    follow_links: bool
    containers: bool | None
    keep_sources: int | None


@dataclass(frozen=True)
class Arrangement:
    like: Path | None
    cast_to_bf16: bool
    file_sources: list[Path]
    files: dict[str, bytes]
    default_files: dict[str, bytes] = field(default_factory=dict)
    keep_f32: set[str] = field(default_factory=set)
    weights_file: str | None = None
    tensor_files: dict[str, str] | None = None


def arrangement(base: StrPath | None, dtype: object, files: Files) -> Arrangement:
    # JAX's and ml_dtypes' are classes.
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.").lower()
    if dtype is not None and name not in ("bfloat16", "bf16"):
        raise UsageError(f"dtype can only be bfloat16, not {dtype!r}; cast to other types beforehand")
    # Paths are absolute, since they are read again at each step.
    like = None if base is None else Path(base).absolute()
    if isinstance(files, Mapping):
        contents = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
        if not all(isinstance(name, str) and isinstance(data, bytes) for name, data in contents.items()):
            raise UsageError("a mapping of files must go from names to their contents, as bytes or text")
        return Arrangement(like, dtype is not None, [], contents)
    sources = [files] if isinstance(files, str | os.PathLike) else () if files is None else files
    try:
        return Arrangement(like, dtype is not None, [Path(source).absolute() for source in sources], {})
    except TypeError as error:
        raise UsageError("files must be paths, or a mapping from names to contents") from error
