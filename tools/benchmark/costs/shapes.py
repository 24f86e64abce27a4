"""The sizes of the simulated runs. Along each axis one of them grows, and the others stay."""

from typing import NamedTuple


class Shape(NamedTuple):
    steps: int = 4
    tensors: int = 16
    files: int = 4  # beside the weights and the optimizer's state
    bytes: int = 200_000  # of the weights; the optimizer's state has half as many


_SMALL = {
    "steps": Shape(steps=30),
    "tensors": Shape(tensors=2000, bytes=2_000_000),
    "files": Shape(files=100),
    "bytes": Shape(bytes=6_400_000),
}
AXES = list(_SMALL)


def shape_of(axis: str, factor: int, shrink: float) -> Shape:
    small = _SMALL[axis]._asdict()
    small[axis] = factor * max(round(small[axis] / shrink), 3 if axis != "bytes" else 4096)
    return Shape(**small)
