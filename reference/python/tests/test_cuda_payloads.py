"""A store that is made from tensors on an NVIDIA GPU has the bytes of one that is made on the host."""

import hashlib
import itertools

import numpy as np
import pulsepack
import pytest
from cuda_support import GPU, fallbacks, needs_gpu, torch
from torch_support import bits

pytestmark = needs_gpu

NAMES = """bfloat16 float16 float32 float64 complex64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
DTYPES = [getattr(torch, name) for name in NAMES if hasattr(torch, name)]
BELL_SHAPED = (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e5m2)
# Around the sizes at which XXH3, SHA-256, leaves and blocks change their course.
EDGES = [0, 1, 3, 8, 16, 56, 64, 128, 240, 1024, 65536]
BLOCK = pulsepack._core.BLOCK_SIZE
SHARES = [0.0001, 0.01, 0.01, 0.2, 0.9]
# As FP32: NaNs, one of which has only low bits; an infinity; an overflow of BF16; two ties; a subnormal; -0.
SPECIAL = [0x7FC00000, 0xFFC12345, 0x7F800001, 0xFF800000, 0x7F7FFFFF, 0x3F808000, 0x3F818000, 1, 0x80000000]
CASES = list(itertools.product(["auto", "fast", "residual", "overwrite", "dense"], ["gpu", "host", "gpu"]))


def placed(data, dtype, device, skipped):
    """A tensor with those bytes, which starts `skipped` elements into its allocation."""
    memory = torch.empty(skipped * dtype.itemsize + data.numel(), dtype=torch.uint8, device=device)
    tail = memory[skipped * dtype.itemsize :]
    tail.copy_(data)
    return tail.view(dtype)


def as_bytes(tensor):
    return tensor.view(torch.uint8) if tensor.numel() else torch.empty(0, dtype=torch.uint8)


class Model:
    """The same random tensors on the host and on the GPU. Over the seeds, each dtype gets several blocks."""

    def __init__(self, seed):
        self._random = random = np.random.default_rng(seed)
        self.host, self.gpu = {}, {}
        large = [torch.bfloat16, torch.float32, *(DTYPES[(2 * seed + i) % len(DTYPES)] for i in range(2))]
        sizes = [(dtype, int(random.integers(BLOCK, 5 * BLOCK // 2))) for dtype in large]
        sizes += [(dtype, int(random.integers(70_000))) for dtype in DTYPES]
        sizes += [
            (dtype, int(random.choice(EDGES) + random.integers(2) * dtype.itemsize)) for dtype in DTYPES
        ]
        for number, (dtype, size) in enumerate([*sizes, (torch.bfloat16, BLOCK)]):
            data, name = self._draw(dtype, size // dtype.itemsize), f"t{number}"
            self.host[name] = placed(data, dtype, "cpu", 0)
            self.gpu[name] = placed(data, dtype, GPU, int(random.choice([0, 0, 1, 2, 3, 5, 8])))
        for tensors in (self.host, self.gpu):
            tensors["tied"] = tensors["t0"]

    def _draw(self, dtype, count):
        if dtype in BELL_SHAPED:
            return as_bytes(torch.from_numpy(self._random.normal(0, 0.02, count)).to(dtype))
        limit = 2 if dtype == torch.bool else 256
        return torch.from_numpy(self._random.integers(limit, size=count * dtype.itemsize, dtype=np.uint8))

    def change(self, share):
        """Most changes are to low bits, and a few to any bits."""
        random = self._random
        for name, tensor in self.host.items():
            if name == "tied" or not tensor.numel() or (name != "t0" and random.random() < 0.1):
                continue
            rows = as_bytes(tensor).numpy().reshape(-1, tensor.itemsize)
            chosen = np.flatnonzero(random.random(len(rows), np.float32) < share)
            # The low byte of FP32 does not survive the cast.
            rows[chosen, 2 if tensor.dtype == torch.float32 else 0] ^= 1
            if tensor.dtype != torch.bool:
                wild = chosen[::50]
                rows[wild] = random.integers(256, size=(len(wild), tensor.itemsize), dtype=np.uint8)
            if tensor.dtype == torch.float32:
                rows.view(np.uint32)[random.integers(len(rows), size=len(SPECIAL)), 0] = SPECIAL
            as_bytes(self.gpu[name]).copy_(as_bytes(tensor))


def packs_of(store):
    """Without the random parts of their keys."""
    return sorted(
        (path.parent.name, path.suffixes[0], hashlib.sha256(path.read_bytes()).hexdigest())
        for path in store.rglob("*.pack")
    )


def differing(tensors, expected):
    got, wanted = (
        bits({name: it for name, it in side.items() if it.numel()}) for side in (tensors, expected)
    )
    return [(name, *wanted[name][:2]) for name in wanted if got[name] != wanted[name]]


@pytest.mark.parametrize("seed", range(len(CASES)), ids=["-".join(case) for case in CASES])
def test_the_gpu_makes_and_applies_the_hosts_packs(tmp_path, caplog, seed):
    (encoding, copy_on), model, random = CASES[seed], Model(seed), np.random.default_rng(seed)
    dtype = "bfloat16" if seed % 2 else None
    settings = {"encoding": encoding, "dtype": dtype, "anchor_every": 4, "background_anchors": False}
    settings["digest"] = "xxh3" if seed % 4 == 3 else "sha256"
    with (
        pulsepack.Publisher(tmp_path / "host", **settings) as on_host,
        pulsepack.Publisher(tmp_path / "gpu", copy_on=copy_on, **settings) as on_gpu,
    ):
        for step, share in enumerate([0.01, *random.permutation(SHARES)]):
            model.change(share)
            expected = on_host.publish(model.host)
            if (seed // 2 + step) % 2:
                published = on_gpu.publish(model.gpu, wait=False).result()
            else:
                published = on_gpu.publish(model.gpu)
            for figure in ("weights_digest", "checkpoint_digest", "compared_elements", "changed_elements"):
                assert getattr(published, figure) == getattr(expected, figure), (figure, step, share)
    assert packs_of(tmp_path / "gpu") == packs_of(tmp_path / "host") != []

    reader, follower = pulsepack.Follower(tmp_path / "host"), pulsepack.Follower(tmp_path / "gpu")
    engine = {
        name: placed(as_bytes(tensor), tensor.dtype, GPU, int(random.integers(4)))
        for name, tensor in reader.load(0, framework="torch").items()
    }
    engine["tied"] = engine["t0"]
    for turn, step in enumerate([1, 2, 5, 3, 4, 0]):
        follower.prepare(engine, step).commit(check=(seed + turn) % 3 != 0)
        assert differing(engine, reader.load(step, framework="torch")) == [], step
    assert fallbacks(caplog) == []
