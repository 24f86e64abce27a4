"""Waiting for the work that the program has queued on its GPUs.

Nothing here initialises CUDA, or creates a context on a GPU that the program does not use.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Collection, Iterable
from typing import TypeAlias

from . import _core

Memory: TypeAlias = tuple[str, int]
"""A device as PyTorch spells it, and an address there."""

_MEMORY_TYPE = 2  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE
_DEFAULT_STREAM = 0


@functools.cache
def _driver() -> ctypes.CDLL:
    """Raises OSError until a framework has loaded NVIDIA's driver. The calls are short, and keep the GIL."""
    return ctypes.PyDLL("libcuda.so.1", os.RTLD_NOLOAD)


def _gpus_in_use() -> list[int]:
    """Those that have a primary context, whichever framework made it."""
    try:
        driver = _driver()
    except OSError:
        return []
    count, device, flags, is_active = (ctypes.c_int() for _ in range(4))
    # This fails before CUDA is initialised, and in a child that was forked after that.
    if driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [
        ordinal
        for ordinal in range(count.value)
        if not driver.cuDeviceGet(ctypes.byref(device), ordinal)
        and not driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        and is_active.value
    ]


def _may_be_pinned(addresses: Iterable[int]) -> bool:
    """Asks the driver, since a NumPy array does not know where its memory came from."""
    ask, kind = _driver().cuPointerGetAttributes, ctypes.c_uint()
    attributes, results = (ctypes.c_int * 1)(_MEMORY_TYPE), (ctypes.c_void_p * 1)(ctypes.addressof(kind))
    return any(ask(1, attributes, results, ctypes.c_uint64(address)) or kind.value for address in addresses)


def _wait_for_device(device: str, every_stream: bool) -> None:
    torch = sys.modules.get("torch")
    # PyTorch calls AMD's GPUs "cuda" too.
    if not device.startswith("cuda:") or (torch is not None and torch.version.hip):
        sys.modules["torch"].accelerator.synchronize(device)
        return
    stream = None if every_stream else _DEFAULT_STREAM
    if not every_stream and torch is not None and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(device).cuda_stream
    _core.synchronize_cuda(int(device.removeprefix("cuda:")), stream)


def wait_for(memory: Collection[Memory], every_stream: bool = True) -> None:
    """Returns once no work that is queued on a GPU, on any stream, can still read or write that memory.

    The library uses other streams than the caller, so each call does this before it touches a tensor.
    Waiting for every stream spoils a CUDA graph that any thread is capturing. Without `every_stream`, it
    waits only for this thread's current one.
    """
    devices = {device for device, _ in memory}
    # Any GPU may be copying to or from pinned memory. Copies of other host memory are never left queued.
    gpus = _gpus_in_use() if "cpu" in devices else []
    if gpus and _may_be_pinned(address for device, address in memory if device == "cpu" and address):
        devices.update(f"cuda:{gpu}" for gpu in gpus)
    for device in devices - {"cpu"}:
        _wait_for_device(device, every_stream)
