"""Checkpoints to build cases from. All are made up."""

import math
from random import Random

from runner.files import Tree

from .model import Tensors, safetensors
from .sections import bytes_of, numbers_of

DTYPES_BY_BITS = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E4M3FNUZ F8_E5M2FNUZ F8_E8M0",
    16: "U16 I16 F16 BF16",
    32: "U32 I32 F32",
    64: "U64 I64 F64 C64",
}
DTYPES = {dtype: bits for bits, dtypes in DTYPES_BY_BITS.items() for dtype in dtypes.split()}


def model(tensors: Tensors) -> Tree:
    return {"model.safetensors": safetensors(tensors)}


def small_tensors(version: int) -> Tensors:
    return {
        "a": ("BF16", [2, 4], bytes([version % 256, *range(1, 16)])),
        "b": ("F32", [4], bytes(range(16, 32))),
        "c": ("U8", [16], bytes([*range(32, 47), version % 256])),
    }


def small(version: int) -> Tree:
    """Five blocks: the tensors a, b and c of 16 bytes, config.json and the header. Only a and c change."""
    return {"config.json": b'{"layers": 1}\n', **model(small_tensors(version))}


def patterned(size: int, version: int = 0) -> bytes:
    """Compresses well, although no two leaves are equal. Versions differ in one byte of every third leaf."""
    data = bytearray((bytes(range(251)) * (size // 251 + 1))[:size])
    data[:: 3 << 16] = bytes([version]) * len(data[:: 3 << 16])
    return bytes(data)


def weights(rng: Random, count: int, width: int) -> bytes:
    """Elements whose top bits cluster as the sign and exponent of weights do."""
    bits = 8 * width
    tops = (rng.getrandbits(1) << 7 | 0x3E - int(rng.expovariate(0.6)) % 32 for _ in range(count))
    return bytes_of([top << bits - 8 | rng.getrandbits(bits - 8) for top in tops], width)


def trained(rng: Random, data: bytes, width: int, share: float) -> bytes:
    """Moves that share of the elements, most of them a little."""
    numbers, shift = numbers_of(data, width), rng.choice([0, 0, 4 * width])
    for i in rng.sample(range(len(numbers)), math.ceil(share * len(numbers))):
        size = rng.choice([1, 1, 1, 1, 2, 3, 17, rng.getrandbits(8 * width)])
        numbers[i] += rng.choice([-size, size]) << shift
    return bytes_of(numbers, width)


def random_tensor(rng: Random, dtype: str) -> tuple[str, list[int], bytes]:
    shape = rng.choice([[4], [0, 3], [4, rng.randint(1, 30)], [2, 2, rng.randint(1, 9)]])
    width = max(1, DTYPES[dtype] // 8)
    return dtype, shape, weights(rng, math.prod(shape) * DTYPES[dtype] // 8 // width, width)


def random_run(rng: Random, length: int) -> list[Tree]:
    """Tensors change, come, go and move between shards, and other files come and go."""
    tensors: Tensors = {}
    run = []
    for step in range(length):
        for name, (dtype, shape, data) in tensors.items():
            tensors[name] = (
                dtype,
                shape,
                trained(rng, data, max(1, DTYPES[dtype] // 8), rng.choice([0, 0.1, 0.9])),
            )
        for _ in range(rng.randrange(2) if tensors else 4):
            tensors[f"layer.{rng.randrange(12)}.weight"] = random_tensor(rng, rng.choice(list(DTYPES)))
        if len(tensors) > 2 and rng.random() < 0.2:
            del tensors[rng.choice(list(tensors))]
        shards, entries = rng.choice([1, 2, 2]), list(tensors.items())
        checkpoint: Tree = {
            f"part{i}.safetensors": safetensors(dict(entries[i::shards])) for i in range(shards)
        }
        extras: Tree = {
            "state/rng.bin": rng.randbytes(40),
            "step.txt": b"%d\n" % step,
            "logs": None,
            "done": b"",
        }
        run.append(checkpoint | {path: extras[path] for path in extras if rng.random() < 0.6})
    return run
