"""Simulated weights, and ways to compare them."""

import importlib
import os

import ml_dtypes
import numpy as np
import pulsepack
import pytest


def need(module):
    """Imports a module that only CI must have."""
    if os.environ.get("CI") == "true":
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"NOT TESTED: {module} is missing; see CONTRIBUTING.md")


def make_weights(seed=0):
    """`embed` spans two blocks."""
    random = np.random.default_rng(seed)
    shapes = {"embed": (1100, 512), "layer.weight": (64, 96), "norm": (96,)}
    return {
        name: random.normal(0, 0.02, shape).astype(np.float32).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }


def stepped(weights, seed=1, share=0.01):
    """A copy in which that share of the elements has moved to a neighbouring value."""
    random = np.random.default_rng(seed)
    moved = copied(weights)
    for array in moved.values():
        array.view(f"u{array.itemsize}")[...] ^= random.random(array.shape) < share
    return moved


def make_steps(count):
    steps = [make_weights()]
    while len(steps) < count:
        steps.append(stepped(steps[-1], seed=len(steps)))
    return steps


def copied(weights):
    return {name: array.copy() for name, array in weights.items()}


def same(a, b):
    """Bit for bit, without the code under test."""
    return a.keys() == b.keys() and all(
        (a[name].dtype, a[name].shape, a[name].tobytes()) == (b[name].dtype, b[name].shape, b[name].tobytes())
        for name in a
    )


class Foreign:
    """A tensor of a framework that the package knows only by DLPack."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


def foreign(weights):
    return {name: Foreign(tensor) for name, tensor in weights.items()}


def assert_jax_is_read_and_never_written(jax, device, steps, store):
    old, new = (jax.device_put(copied(step), device) for step in steps)
    with pulsepack.Publisher(store) as publisher:
        publisher.publish(old)
        publisher.publish(new)
    assert same(pulsepack.Follower(store).load(), steps[1])
    with pytest.raises(pulsepack.UsageError, match="read-only"):
        pulsepack.Follower(store).prepare(old).commit()
    assert same(jax.device_get(old), steps[0])
