"""Reading and writing tensors that are strided or on another maker's device, a block at a time."""

import math
import sys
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


class Access:
    """For a NumPy array. Moves elements as integers, so that no bit of a NaN changes."""

    def __init__(self, tensor: Any) -> None:
        bits = self._as_integers(tensor)
        self.bits = bits if bits.ndim else bits.reshape(1)
        self._width: int = bits.itemsize

    def _as_integers(self, tensor: Any) -> Any:
        is_complex = tensor.dtype == np.complex64
        return tensor[..., None].view("i4") if is_complex else tensor.view(f"i{tensor.itemsize}")

    def _to_host(self, piece: Any) -> Any:
        return piece

    def _from_host(self, array: Any) -> Any:
        return array

    def _widened(self, integers: Any) -> Any:
        return integers.astype(np.int64)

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


class TorchAccess(Access):
    def _as_integers(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        bits = real.view(getattr(torch, f"int{8 * real.itemsize}"))
        return bits.view(-1) if bits.is_contiguous() else bits

    def _to_host(self, piece: Any) -> Any:
        return piece.cpu().numpy()

    def _from_host(self, array: Any) -> Any:
        return sys.modules["torch"].from_numpy(array).to(self.bits.device)

    def _widened(self, integers: Any) -> Any:
        return integers.long()

    def write(self, offset: int, positions: ByteArray, values: ByteArray) -> None:
        # Engines create their weights in inference mode, and PyTorch refuses to change those outside it.
        with sys.modules["torch"].inference_mode():
            super().write(offset, positions, values)
