"""Looking into a stored step without restoring it."""

from typing import Any, Literal, NamedTuple, Self, cast

from . import _core
from ._fork import CallLock
from ._settings import DEFAULT_OPTIONS, Options, StepName, StrPath, step_name
from ._steps import step_info
from ._stores import Store, location_of
from ._tensors import Framework, check_framework, tensor_from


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
        self._framework = cast(Framework, {"np": "numpy", "pt": "torch"}.get(framework, framework))
        check_framework(self._framework)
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
