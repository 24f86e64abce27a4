"""Reading and writing tensors that are strided or on a GPU, a block at a time, for the library's threads."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

ByteArray: TypeAlias = NDArray[np.uint8]


def _pieces(tensor: Any, start: int, stop: int) -> Iterator[Any]:
    """Slices that hold the elements from `start` to `stop` of the row-major order, in turn."""
    row = math.prod(tensor.shape[1:])
    first, last = -(-start // row), stop // row
    if first > last:
        yield from _pieces(tensor[last], start - last * row, stop - last * row)
        return
    if start < first * row:
        yield from _pieces(tensor[first - 1], start - (first - 1) * row, row)
    if first < last:
        yield tensor[first:last]
    if last * row < stop:
        yield from _pieces(tensor[last], 0, stop - last * row)


def unravelled(flat: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    """Like numpy.unravel_index(), but on the device that holds `flat`."""
    if len(shape) == 1:
        return (flat,)
    return (*unravelled(flat // shape[-1], shape[:-1]), flat % shape[-1])


class Access(ABC):
    """Moves elements as integers, so that no bit of a NaN changes."""

    def __init__(self, bits: Any) -> None:
        self.bits = bits if bits.ndim else bits.reshape(1)
        self._width: int = bits.itemsize

    @abstractmethod
    def _to_host(self, piece: Any) -> Any: ...

    @abstractmethod
    def _from_host(self, array: Any) -> Any: ...

    @abstractmethod
    def _widened(self, integers: Any) -> Any: ...

    def read(self, offset: int, size: int) -> ByteArray:
        pieces = _pieces(self.bits, offset // self._width, (offset + size) // self._width)
        flat: ByteArray = np.concatenate([self._to_host(piece.reshape(-1)) for piece in pieces])
        return flat.view(np.uint8)

    def write(self, offset: int, positions: ByteArray, values: ByteArray) -> None:
        start = offset // self._width
        rest = self._from_host(values.view(f"i{self._width}"))
        if positions.size:
            self.scatter(self._widened(self._from_host(positions.view(np.int32))) + start, rest)
            return
        for piece in _pieces(self.bits, start, start + len(rest)):
            count = math.prod(piece.shape)
            piece[...], rest = rest[:count].reshape(piece.shape), rest[count:]

    def scatter(self, positions: Any, bits: Any) -> None:
        self.bits[unravelled(positions, self.bits.shape)] = bits


class NumpyAccess(Access):
    def __init__(self, array: Any) -> None:
        is_complex = array.dtype == np.complex64
        super().__init__(array[..., None].view("i4") if is_complex else array.view(f"i{array.itemsize}"))

    def _to_host(self, piece: Any) -> Any:
        return piece

    def _from_host(self, array: Any) -> Any:
        return array

    def _widened(self, integers: Any) -> Any:
        return integers.astype(np.int64)


class TorchAccess(Access):
    def __init__(self, tensor: Any) -> None:
        self._torch = sys.modules["torch"]
        real = self._torch.view_as_real(tensor) if tensor.is_complex() else tensor
        bits = real.view(getattr(self._torch, f"int{8 * real.itemsize}"))
        super().__init__(bits.view(-1) if bits.is_contiguous() else bits)

    def _to_host(self, piece: Any) -> Any:
        return piece.cpu().numpy()

    def _from_host(self, array: Any) -> Any:
        return self._torch.from_numpy(array).to(self.bits.device)

    def _widened(self, integers: Any) -> Any:
        return integers.long()

    def write(self, offset: int, positions: ByteArray, values: ByteArray) -> None:
        # Engines create their weights in inference mode, and PyTorch refuses to change those outside it.
        with self._torch.inference_mode():
            super().write(offset, positions, values)


class ComputedTensor(ABC):
    """A PyTorch tensor that is computed from others on demand, and never stored."""

    def __init__(self, like: Any, origin: Any, recipe: str) -> None:
        self.like = like
        """A tensor with the same shape and dtype."""
        self.origin = origin
        """One of the tensors that it is computed from."""
        self.recipe = recipe

    @abstractmethod
    def value(self) -> Any: ...

    @abstractmethod
    def forget(self) -> None:
        """Drops the cached value."""

    @abstractmethod
    def is_writable(self) -> bool: ...

    @abstractmethod
    def scatter(self, positions: Any, bits: Any) -> None: ...

    def read(self, offset: int, size: int) -> ByteArray:
        return TorchAccess(self.value().detach()).read(offset, size)

    def write(self, offset: int, positions: ByteArray, values: ByteArray) -> None:
        torch, width = sys.modules["torch"], self.like.itemsize
        bits = torch.from_numpy(values.view(f"i{width}"))
        within = (
            torch.from_numpy(positions.view(np.int32)).long() if positions.size else torch.arange(len(bits))
        )
        with torch.inference_mode():
            self.scatter(within + offset // width, bits)
