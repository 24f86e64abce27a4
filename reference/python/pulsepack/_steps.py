"""What the package reports about steps, and looking into one. Hashes are in hex, and sizes in bytes."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from . import _core
from ._fork import CallLock
from ._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, step_name
from ._stores import Store, location_of
from ._tensors import Framework, checked_framework, tensor_from


@dataclass(frozen=True, kw_only=True)
class StepInfo:
    """A step. After a rewind two steps may have one number, but their manifest hashes differ.

    The digests are those that its manifest states for the whole step, however much of it was read.
    """

    step: int
    manifest: str
    weights_digest: str
    checkpoint_digest: str


@dataclass(frozen=True, kw_only=True)
class Restored:
    """What restore() wrote. A digest is None if something that it covers was left out."""

    step: int
    manifest: str
    weights_digest: str | None
    checkpoint_digest: str | None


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
    borrowed_size: int = 0
    """What its anchor takes from the run's origin."""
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
    borrowed_size: int = 0
    """What its anchor takes from the run's origin."""


class StoredTensor(NamedTuple):
    file: str
    dtype: str
    shape: tuple[int, ...]
    size: int


class StoredStep:
    """One step of a store, in the manner of safetensors.safe_open().

    Opening fetches the manifest. Each read fetches only the blocks that it needs, and verifies them. A
    process keeps up to 256 MiB of what it fetched, so a loop over steps fetches their common anchor and
    deltas once.
    """

    def __init__(
        self,
        store: Store,
        step: StepName = None,
        *,
        framework: Framework | Literal["np", "pt"] = "numpy",
        trust: StrPath | None = None,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._framework = checked_framework({"np": "numpy", "pt": "torch"}.get(framework, framework))
        self._location = location_of(store)
        self._core = _core.StepReader(self._location, step_name(step), trust, options)
        self._lock = CallLock("step")
        self._fetched_bytes: int = 0
        fields = self._core.step()
        self.info = step_info(fields)
        self._metadata: dict[str, str] = fields["metadata"]
        self.tensors = {
            name: StoredTensor(file, dtype, tuple(shape), size)
            for name, file, dtype, shape, size in self._core.tensors()
        }
        self.files = self._core.files()
        """The size of each file that the store keeps."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It holds no connection that has to be closed."""

    def keys(self) -> list[str]:
        """The names of the tensors."""
        return list(self.tensors)

    def metadata(self) -> dict[str, str]:
        """The notes that the step was published with."""
        return dict(self._metadata)

    @property
    def fetched_bytes(self) -> int:
        """From the store, since the step was opened."""
        self._fetched_bytes += int(self._core.take_costs()["fetched_bytes"])
        return self._fetched_bytes

    def get_tensor(self, name: str) -> Any:
        """Fetches and verifies one tensor."""
        with self._lock:
            data = self._core.read_tensor(name)
        return tensor_from(data, self.tensors[name].dtype, self.tensors[name].shape, self._framework)

    def read_file(self, path: str) -> bytes:
        """Fetches and verifies one file."""
        with self._lock:
            return self._core.read_file(path)
