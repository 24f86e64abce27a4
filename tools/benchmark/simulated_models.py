"""BF16 weights with random values, in host memory or on a GPU, for in_memory.py."""

import functools
import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import pulsepack
from pulsepack import _core

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Weights: TypeAlias = dict[str, Any]
Copies: TypeAlias = dict[str, Callable[[], object]]

DEVIATION = 0.02


def equal_shapes(gib: float) -> Shapes:
    return {f"layers.{i}.weight": (2**24,) for i in range(max(1, round(32 * gib)))}


def shapes_of_7b() -> Shapes:
    """Those of Qwen2.5-7B."""
    hidden, wide, keys, vocabulary = 3584, 18944, 512, 152064
    layer: Shapes = {
        "q": (hidden, hidden),
        "k": (keys, hidden),
        "v": (keys, hidden),
        "o": (hidden, hidden),
        "gate": (wide, hidden),
        "up": (wide, hidden),
        "down": (hidden, wide),
        **dict.fromkeys(["q_bias", "first_norm", "second_norm"], (hidden,)),
        **dict.fromkeys(["k_bias", "v_bias"], (keys,)),
    }
    ends: Shapes = {"embed": (vocabulary, hidden), "head": (vocabulary, hidden), "norm": (hidden,)}
    return ends | {f"layers.{i}.{name}": shape for i in range(28) for name, shape in layer.items()}


@functools.cache
def update_size(share: float) -> float:
    """The size at which that share of the weights moves, if each does so with the chance size / |weight|."""
    magnitudes = np.abs(np.random.default_rng(0).normal(0, DEVIATION, 2**20))
    low, high = 0.0, 1.0
    for _ in range(40):
        size = (low + high) / 2
        low, high = (size, high) if np.minimum(1, size / magnitudes).mean() < share else (low, size)
    return high


class InHostMemory:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def make(self, shapes: Shapes) -> Weights:
        tile = self._random.normal(0, DEVIATION, 2**24).astype(ml_dtypes.bfloat16)
        return {name: np.resize(np.roll(tile, i), shape) for i, (name, shape) in enumerate(shapes.items())}

    def change(self, weights: Weights, share: float) -> None:
        largest = max(array.size for array in weights.values())
        places = np.cumsum(self._random.geometric(share, int(1.1 * share * largest) + 99))
        for array in weights.values():
            array.reshape(-1).view(np.uint16)[places[places < array.size]] ^= 1

    def load(self, follower: pulsepack.Follower) -> Weights:
        return follower.load(step=0)

    def whole_copies(self, weights: Weights, threads: int) -> Copies:
        spare = {name: array.view(np.uint16).copy() for name, array in weights.items()}

        def copy() -> None:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(lambda name: np.copyto(spare[name], weights[name].view(np.uint16)), weights))

        return {"copy into resident memory": copy}

    def wait(self) -> None:
        """Nothing is ever queued."""

    def bus_bytes(self) -> int:
        return 0


class OnDevice:
    def __init__(self, device: str) -> None:
        self._torch = importlib.import_module("torch")
        self._device = device
        self._torch.manual_seed(0)

    def make(self, shapes: Shapes) -> Weights:
        empty = {"dtype": self._torch.bfloat16, "device": self._device}
        return {
            name: self._torch.empty(shape, **empty).normal_(0, DEVIATION) for name, shape in shapes.items()
        }

    def change(self, weights: Weights, share: float) -> None:
        """As in training, a weight moves to either neighbour, and the smaller it is the likelier that is."""
        torch, size = self._torch, update_size(share)
        for tensor in weights.values():
            # Pieces keep the temporary tensors from taking the room that the publisher's copy needs.
            for piece in tensor.view(-1).split(2**26):
                draw = torch.empty_like(piece, dtype=torch.float32).uniform_(-1, 1)
                moves = (draw * piece).abs_() < size
                piece.view(torch.int16).add_(draw.sign_().to(torch.int16).mul_(moves))

    def load(self, follower: pulsepack.Follower) -> Weights:
        return {name: it.to(self._device) for name, it in follower.load(step=0, framework="torch").items()}

    def whole_copies(self, weights: Weights, threads: int) -> Copies:
        spare = [tensor.clone() for tensor in weights.values()]
        pageable = [tensor.cpu() for tensor in spare]
        pinned = [tensor.pin_memory() for tensor in pageable]

        def copy(sources: list[Any], targets: list[Any]) -> Callable[[], object]:
            return lambda: [to.copy_(it, non_blocking=True) for it, to in zip(sources, targets, strict=True)]

        return {
            "copy to the device from pinned memory": copy(pinned, spare),
            "copy to the device from pageable memory": copy(pageable, spare),
            "copy from the device to pinned memory": copy(spare, pinned),
            "copy from the device to pageable memory": copy(spare, pageable),
        }

    def wait(self) -> None:
        self._torch.accelerator.synchronize(self._device)

    def bus_bytes(self) -> int:
        """What the package has moved between the host and an NVIDIA GPU so far."""
        device = self._torch.device(self._device)
        is_nvidia = device.type == "cuda" and self._torch.version.cuda
        return _core.cuda_traffic(device.index or 0) if is_nvidia else 0


def memory_of(device: str) -> InHostMemory | OnDevice:
    return InHostMemory() if device == "cpu" else OnDevice(device)
