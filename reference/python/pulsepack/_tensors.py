"""From the tensors of NumPy, PyTorch and other frameworks to views of their memory, and back."""

import ctypes
import functools
import importlib
import math
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, TypeAlias, cast

import ml_dtypes
import numpy as np

from . import _core
from ._access import Access, ByteArray, TorchAccess
from ._devices import Memory, wait_for
from ._dlpack import as_torch, exported
from ._parts import ConvertedTensor
from ._parts import Tensors as Tensors
from .errors import UsageError

Framework: TypeAlias = Literal["numpy", "torch"]
Places: TypeAlias = list[list[object]]

# NumPy, ml_dtypes and PyTorch agree on the names on the right.
_TYPE_NAMES = {
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}
_TORCH_F4_PAIRS = "float4_e2m1fn_x2"


@dataclass(frozen=True)
class RawTensor:
    """A tensor of a dtype that the framework lacks, such as F6_E2M3. `data` is a flat array of uint8."""

    dtype: str
    shape: tuple[int, ...]
    data: ByteArray


# Not frozen, because a model may have 100,000 tensors, and a frozen one takes five times as long to make.
@dataclass(slots=True, unsafe_hash=True)
class View:
    """Views are equal if they give the same name to the same elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    address: int
    strides: tuple[int, ...]
    device: str
    writable: bool = field(compare=False)
    access: Access | None = field(compare=False)
    owner: object = field(compare=False)
    cuda_device: int | None = None
    """Set if the tensor is contiguous on an NVIDIA GPU. The extension then needs no `access`."""
    recipe: str = ""
    """Tells apart the tensors that are computed from the one at `address`."""
    device_range: tuple[int, int, int, int] | None = None
    """(cuda_device, address, start, end): those bytes lie contiguously there, and need no `access`."""

    @property
    def place(self) -> Hashable:
        """Equal for tied weights."""
        return self.device, self.address, self.dtype, self.shape, self.strides, self.recipe


def is_torch(tensor: object) -> bool:
    # If PyTorch was never imported there is no such tensor, and importing it is slow.
    return "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor)


def _dtype_of(name: str, type_name: str) -> str:
    if type_name not in _DTYPES:
        raise UsageError(f"tensor {name!r} has the dtype {type_name}, which safetensors lacks")
    return _DTYPES[type_name]


@functools.cache
def _name_of_type(dtype: Any) -> str:
    """Cached, because NumPy works out a dtype's name in Python."""
    return str(dtype).removeprefix("torch.")


def _is_foreign(tensor: object) -> bool:
    """NumPy and PyTorch have DLPack too, but not for all dtypes."""
    return hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray) and not is_torch(tensor)


def _stored_dtype(name: str, type_name: str, shape: Sequence[int]) -> str:
    return "F4" if type_name == _TORCH_F4_PAIRS and shape else _dtype_of(name, type_name)


def _numpy_dtype(dtype: str) -> np.dtype[Any]:
    """For F4, that of a pair of values."""
    name = "uint8" if dtype == "F4" else _TYPE_NAMES[dtype]
    return np.dtype(getattr(ml_dtypes, name, name))


def itemsize_of(dtype: str) -> int:
    return _numpy_dtype(dtype).itemsize


def _repeats_elements(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return 0 in strides and any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True))


def _numpy_view(name: str, array: Any) -> View:
    if not array.dtype.isnative:
        raise UsageError(f"tensor {name!r} is big-endian; convert it with astype() first")
    return View(
        name,
        _dtype_of(name, _name_of_type(array.dtype)),
        array.shape,
        array.nbytes,
        array.ctypes.data,
        array.strides,
        "cpu",
        array.flags.writeable and not _repeats_elements(array.shape, array.strides),
        None if array.flags.c_contiguous else Access(array),
        array,
    )


def _is_addressable(tensor: Any) -> bool:
    return bool(tensor.device.type == "cpu" and tensor.is_contiguous())


def stored_shape(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """PyTorch counts a pair of F4 values as one element, and safetensors as two."""
    return (*shape[:-1], 2 * shape[-1]) if dtype == "F4" else shape


def torch_shape(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """The inverse of stored_shape()."""
    return (*shape[:-1], shape[-1] // 2) if dtype == "F4" else shape


def _memory_of(tensor: Any) -> Memory:
    return str(tensor.device), tensor.data_ptr()


def _torch_view(name: str, given: Any) -> View:
    torch = sys.modules["torch"]
    # Such subclasses, like DTensor, have no memory of their own.
    is_wrapper = type(given).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or given.is_meta or given.is_nested or given.layout != torch.strided:
        raise UsageError(f"tensor {name!r} is sharded, wrapped, sparse or without data; give a plain tensor")
    tensor = given.detach()
    if is_lazy := given.is_conj() or given.is_neg():
        wait_for([_memory_of(tensor)])
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.numel() and tensor.untyped_storage().nbytes() == 0:
        raise UsageError(f"the storage of tensor {name!r} has been freed; gather or load it first")
    dtype = _stored_dtype(name, _name_of_type(tensor.dtype), tensor.shape)
    # PyTorch calls AMD's GPUs "cuda" too.
    is_on_cuda = tensor.is_cuda and torch.version.cuda and tensor.is_contiguous()
    return View(
        name,
        dtype,
        stored_shape(tuple(tensor.shape), dtype),
        tensor.nbytes,
        tensor.data_ptr(),
        tensor.stride(),
        str(tensor.device),
        not (is_lazy or _repeats_elements(tensor.shape, tensor.stride())),
        None if is_on_cuda or _is_addressable(tensor) else TorchAccess(tensor),
        tensor,
        tensor.device.index if is_on_cuda else None,
    )


def _dlpack_view(name: str, tensor: object) -> View:
    memory = exported(name, tensor)
    dtype = _stored_dtype(name, memory.type_name, memory.shape)
    shape = stored_shape(memory.shape, dtype)
    if (gpu := memory.cuda_device) is None:
        view = _numpy_view(name, np.asarray(memory).view(_numpy_dtype(dtype)))
        return replace(view, dtype=dtype, shape=shape, address=memory.address)
    if not memory.is_contiguous:
        view = _torch_view(name, as_torch(name, tensor, memory))
        return replace(view, writable=view.writable and memory.writable)
    size, device = math.prod(memory.shape) * memory.itemsize, f"cuda:{gpu}"
    return View(
        name, dtype, shape, size, memory.address, memory.strides, device, memory.writable, None, memory, gpu
    )


def _converted_view(name: str, tensor: ConvertedTensor) -> View:
    like = tensor.like
    return replace(
        _torch_view(name, tensor.sources[0]),
        dtype=_dtype_of(name, _name_of_type(like.dtype)),
        shape=tuple(like.shape),
        size=like.nbytes,
        writable=False,
        access=cast(Access, tensor),
        cuda_device=None,
        recipe=tensor.recipe,
    )


def _view(name: object, tensor: object) -> View:
    if not isinstance(name, str) or not (name.isascii() or name.encode(errors="replace").decode() == name):
        raise UsageError(f"the tensor name {name!r} is not text")
    if isinstance(tensor, ConvertedTensor):
        return _converted_view(name, tensor)
    if isinstance(tensor, RawTensor):
        return replace(_view(name, tensor.data), dtype=tensor.dtype, shape=tuple(tensor.shape))
    if isinstance(tensor, np.ndarray):
        return _numpy_view(name, np.asarray(tensor))
    if is_torch(tensor):
        return _torch_view(name, tensor)
    if _is_foreign(tensor):
        return _dlpack_view(name, tensor)
    raise UsageError(
        f"{name!r} is a {type(tensor).__name__}, not a tensor of NumPy or PyTorch, or one with __dlpack__"
    )


def places_of(tensors: Tensors) -> Places | None:
    """A value that stays equal while the same names refer to the same memory. Far cheaper than views_of().

    It keeps no tensor alive. None for subclasses and sparse tensors, which need views_of() to compare.
    """
    values = list(tensors.values())

    def columns(*getters: Callable[[Any], object]) -> Places:
        return [list(map(getter, values)) for getter in getters]

    kinds = set(map(type, values))
    if kinds <= {np.ndarray}:
        # An array's memory never moves. The weak reference distinguishes it from a later array with its id.
        references: list[object] = list(map(weakref.ref, values))
        layouts = columns(attrgetter("shape"), attrgetter("strides"), attrgetter("dtype"))
        return [list(tensors), list(map(id, references)), references, *layouts]
    if all(map(_is_foreign, values)):
        return [list(tensors), [replace(exported(name, it), owner=None) for name, it in tensors.items()]]
    torch = sys.modules.get("torch")
    if torch is None or not kinds <= {torch.Tensor, torch.nn.Parameter}:
        return None
    if any(tensor.is_nested or tensor.layout != torch.strided for tensor in values):
        return None
    getters = torch.Tensor.data_ptr, torch.Tensor.size, torch.Tensor.stride, attrgetter("dtype")
    return [list(tensors), *columns(*getters)]


def views_of(tensors: Tensors, to_write: bool = False, every_stream: bool = True) -> list[View]:
    """Copies nothing, and waits for the GPU work that may use the tensors. The list keeps their memory alive.

    Converted tensors are read-only unless `to_write`. `every_stream` is as for wait_for().
    """
    if not isinstance(tensors, Mapping):
        raise UsageError(f"expected a mapping from names to tensors, not a {type(tensors).__name__}")
    views = [_view(name, tensor) for name, tensor in tensors.items()]
    wait_for_devices(views, every_stream)
    # The library recognises tied weights by their address, or else by their sharing one Access.
    accesses: dict[Hashable, Access] = {}
    for i, view in enumerate(views):
        if view.access is not None:
            # is_writable() reads the sources, so it comes after the wait.
            is_permuted = to_write and isinstance(view.access, ConvertedTensor) and view.access.is_writable()
            access = accesses.setdefault(view.place, view.access)
            views[i] = replace(view, access=access, writable=view.writable or is_permuted)
    return views


def wait_for_devices(views: Iterable[View], every_stream: bool = True) -> None:
    """Views that were kept from an earlier call need this again, since more work may have been queued."""
    memory: list[Memory] = []
    for view in views:
        if isinstance(view.access, ConvertedTensor):
            memory += map(_memory_of, view.access.sources)
        else:
            memory.append((view.device, view.address))
    wait_for(memory, every_stream)


def read_bytes(view: View, start: int, size: int) -> ByteArray:
    """The result may share the view's memory, and does not keep it alive."""
    if view.cuda_device is not None:
        return _core.read_cuda(view.cuda_device, view.address + start, size)
    if view.access is not None:
        return view.access.read(start, size)
    return np.asarray((ctypes.c_uint8 * size).from_address(view.address + start), np.uint8)


def framework_of(tensors: Tensors) -> Framework:
    has_torch = any(is_torch(it) or isinstance(it, ConvertedTensor) for it in tensors.values())
    return "torch" if has_torch else "numpy"


def checked_framework(framework: str) -> Framework:
    if framework not in ("numpy", "torch"):
        raise UsageError(f"framework must be 'numpy' or 'torch', not {framework!r}")
    importlib.import_module(framework)
    return cast(Framework, framework)


def is_torch_dtype(dtype: str) -> bool:
    return dtype == "F4" or dtype in _TYPE_NAMES


def torch_dtype(dtype: str) -> Any:
    return getattr(sys.modules["torch"], _TYPE_NAMES.get(dtype, _TORCH_F4_PAIRS))


def tensor_from(data: ByteArray, dtype: str, shape: Sequence[int], framework: Framework) -> Any:
    """Shares the memory of `data`."""
    name = _TYPE_NAMES.get(dtype, "")
    if framework == "numpy" and name:
        return data.view(_numpy_dtype(dtype)).reshape(shape)
    if framework == "torch":
        torch = importlib.import_module("torch")
        if dtype == "F4" and shape and shape[-1] % 2 == 0 and hasattr(torch, _TORCH_F4_PAIRS):
            name, shape = _TORCH_F4_PAIRS, torch_shape(tuple(shape), dtype)
        if (torch_dtype := getattr(torch, name, None)) is not None:
            flat = (
                torch.from_numpy(data).view(torch_dtype) if data.size else torch.empty(0, dtype=torch_dtype)
            )
            return flat.reshape(tuple(shape))
    return RawTensor(dtype, tuple(shape), data)
