"""Taking the tensors of any framework, such as CuPy or JAX, by DLPack."""

import importlib
import math
import sys
from dataclasses import dataclass, field, replace
from typing import Any

from . import _core
from .errors import UsageError

# The numbers are those of dlpack.h. The second kind of host memory is what CUDA has pinned.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICE = 2
_OTHER_DEVICES = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA managed", 14: "oneAPI"}
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPES = {
    (6, 8, 1): "bool",
    (10, 8, 1): "float8_e4m3fn",
    (11, 8, 1): "float8_e4m3fnuz",
    (12, 8, 1): "float8_e5m2",
    (13, 8, 1): "float8_e5m2fnuz",
    (14, 8, 1): "float8_e8m0fnu",
    (17, 4, 2): "float4_e2m1fn_x2",
}


@dataclass(frozen=True)
class Exported:
    """A tensor's memory, which lives as long as `owner`. Strides count elements."""

    address: int
    device_type: int
    device_id: int
    code: int
    bits: int
    lanes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    owner: object = field(compare=False)

    @property
    def cuda_device(self) -> int | None:
        return self.device_id if self.device_type == _CUDA_DEVICE else None

    @property
    def type_name(self) -> str:
        """As NumPy and PyTorch spell it."""
        if self.code in _SIZED_TYPES and self.lanes == 1:
            return f"{_SIZED_TYPES[self.code]}{self.bits}"
        unknown = f"of DLPack's code {self.code}, with {self.lanes} x {self.bits} bits"
        return _TYPES.get((self.code, self.bits, self.lanes), unknown)

    @property
    def itemsize(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def is_contiguous(self) -> bool:
        return 0 in self.shape or all(
            size == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    @property
    def __array_interface__(self) -> dict[str, object]:
        """Lets NumPy view host memory as unsigned integers. Its own DLPack lacks BF16 and FP8."""
        return {
            "version": 3,
            "data": (self.address, not self.writable),
            "typestr": f"<u{self.itemsize}",
            "shape": self.shape,
            "strides": tuple(stride * self.itemsize for stride in self.strides),
        }


def _is_jax(tensor: object) -> bool:
    return "jax" in sys.modules and isinstance(tensor, sys.modules["jax"].Array)


def _capsule_of(tensor: Any) -> object:
    if _is_jax(tensor):
        # JAX may not have queued the work yet, so waiting for the device would not be enough.
        tensor.block_until_ready()
    try:
        # A write to a copy would be lost.
        return tensor.__dlpack__(max_version=(1, 1), copy=False)
    except TypeError:
        return tensor.__dlpack__()


def exported(name: str, tensor: object) -> Exported:
    """The memory of an object that has `__dlpack__`, on the host or on an NVIDIA GPU."""
    try:
        memory = Exported(**_core.import_dlpack(_capsule_of(tensor)))
    except Exception as error:
        # Frameworks differ in what they raise for a tensor that is sharded, deleted or of an odd dtype.
        raise UsageError(f"tensor {name!r} cannot be taken by DLPack: {error}") from error
    if memory.device_type not in (*_HOST_DEVICES, _CUDA_DEVICE):
        kind = _OTHER_DEVICES.get(memory.device_type, f"DLPack's type {memory.device_type} of")
        raise UsageError(f"tensor {name!r} is in {kind} memory; copy it to the host or to an NVIDIA GPU")
    if memory.bits * memory.lanes % 8:
        raise UsageError(
            f"tensor {name!r} has elements of {memory.bits} bits, which frameworks pack in different ways; "
            "give its bytes as a pulsepack.RawTensor"
        )
    # JAX shares and caches buffers, since it takes them to be immutable.
    return replace(memory, writable=False) if _is_jax(tensor) else memory


def as_torch(name: str, tensor: object, memory: Exported) -> Any:
    """The same memory as a PyTorch tensor, which can be read and written through strides on a GPU."""
    advice = f"tensor {name!r} is strided on a GPU; make it contiguous"
    # PyTorch aborts the process on these.
    if any(stride < 0 for stride in memory.strides):
        raise UsageError(f"{advice}, since its strides are negative")
    try:
        return importlib.import_module("torch").from_dlpack(tensor)
    except Exception as error:
        raise UsageError(f"{advice}, or install a PyTorch that can take it ({error})") from error
