"""CuPy's and JAX's arrays on an NVIDIA GPU. The weights are simulated."""

import numpy as np
import pulsepack
import pulsepack.loco
import pytest
from cuda_support import GPU, needs_gpu, torch
from weights_support import assert_jax_is_read_and_never_written, foreign, make_steps, need, same, stepped

pytestmark = needs_gpu


def make_arrays():
    random = np.random.default_rng(0)
    return {
        "embed": random.normal(0, 0.02, (1501, 999)).astype(np.float16),
        "turned": random.random((600, 500), np.float32),
        "unaligned": random.random(700_001, np.float32).astype(np.float16),
        "complex": random.random(99).astype(np.complex64),
        "mask": random.random(99) < 0.5,
    }


def viewed(arrays):
    """Views of the arrays' memory, in either framework."""
    views = {"turned": arrays["turned"].T, "unaligned": arrays["unaligned"][1:], "head": arrays["embed"][:]}
    return arrays | views


def test_cupy_arrays_are_published_and_followed_in_place(tmp_path):
    cupy = need("cupy")
    host = make_arrays()
    engine = {name: cupy.asarray(array) for name, array in host.items()}
    follower = pulsepack.Follower(tmp_path)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(viewed(engine))
        for seed, share in enumerate((0.01, 0.01, 0.9)):
            host = stepped(host, seed, share)
            trainer = {name: cupy.asarray(array) for name, array in host.items()}
            assert publisher.publish(viewed(trainer)).weights_digest == pulsepack.digest(viewed(host))
            follower.prepare(viewed(engine)).commit()
            assert same(viewed({name: array.get() for name, array in engine.items()}), viewed(host))


def test_jax_arrays_are_read_and_never_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = need("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("NOT TESTED: JAX has no GPU")
    assert_jax_is_read_and_never_written(jax, jax.devices()[0], make_steps(2), tmp_path)

    expected = pulsepack.digest({"w": np.full(999, 10_000, np.int32)})
    count = jax.jit(lambda start, end: jax.lax.fori_loop(0, end, lambda _, it: it + 1, start))
    assert pulsepack.digest({"w": count(np.zeros(999, np.int32), 10_000)}) == expected


def test_pulseloco_reads_them_and_changes_none():
    theta, local = {"w": torch.ones(40, 30)}, {"w": torch.rand(40, 30)}
    on_gpu = foreign({"w": local["w"].to(GPU)})
    expected = pulsepack.loco.contribute(theta, local, {"w": torch.zeros(40, 30)})
    assert pulsepack.loco.contribute(theta, on_gpu, {"w": torch.zeros(40, 30)}) == expected
    with pytest.raises(pulsepack.UsageError, match="on the CPU"):
        pulsepack.loco.contribute(theta, local, on_gpu)
