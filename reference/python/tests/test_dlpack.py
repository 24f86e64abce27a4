"""Tensors in host memory that the package knows only by DLPack."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pulsepack
import pulsepack.loco
import pytest
from rank_support import on_ranks
from weights_support import (
    Foreign,
    assert_jax_is_read_and_never_written,
    foreign,
    make_steps,
    need,
    same,
    stepped,
)

FP8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


class BeforeFlags(Foreign):
    def __dlpack__(self):
        return super().__dlpack__()


def make_arrays():
    random = np.random.default_rng(0)
    tied = random.random((700, 512), np.float32)
    kinds = ["bool", "complex64", "float16", "float64", "int8", "int64", "uint16", "uint32"]
    return {kind: random.integers(2, size=99).astype(kind) for kind in kinds} | {
        "embed": tied,
        "head": tied[:],
        "turned": random.random((600, 500), np.float32).T,
        "backwards": random.random(999).astype(np.complex64)[::-2],
        "offset": random.random(999, np.float32)[1:],
        "scalar": np.array(3, np.int32),
        "empty": np.ones((0, 2), np.float32),
    }


def test_they_are_published_and_followed_in_place(tmp_path):
    trainer, engine = make_arrays(), make_arrays()
    follower = pulsepack.Follower(tmp_path)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(foreign(trainer))
        for share in (0.01, 0.9):
            for name, array in stepped(trainer, share=share).items():
                trainer[name][...] = array
            assert publisher.publish(foreign(trainer)).weights_digest == pulsepack.digest(trainer)
            update = follower.prepare(foreign(engine))
            assert all(isinstance(patch.values, np.ndarray) for patch in update.patches())
            update.commit()
            assert same(engine, trainer)


def test_a_delta_file_patches_them():
    old = make_arrays()
    new = stepped(old)
    new["head"] = new["embed"]
    delta = pulsepack.diff(foreign(old), foreign(new))
    assert delta == pulsepack.diff(old, new)
    pulsepack.patch(foreign(old) | {"scalar": old["scalar"]}, delta)
    assert same(old, new)


@pytest.mark.parametrize("dtype", ["bfloat16", "float4_e2m1fn_x2", *FP8])
def test_narrow_floats_keep_their_dtype(dtype):
    torch = need("torch")
    tensor = torch.randint(256, (30, 40), dtype=torch.uint8).view(getattr(torch, dtype))
    weights = {"w": tensor, "strided": tensor[::2, 1:], "empty": tensor[:0]}
    assert pulsepack.digest(foreign(weights)) == pulsepack.digest(weights)


@pytest.mark.parametrize("kind", [Foreign, BeforeFlags])
def test_only_what_says_that_it_may_be_written_is(kind):
    array = np.zeros(9)
    array.flags.writeable = kind is BeforeFlags
    delta = pulsepack.diff({"w": kind(array)}, {"w": np.ones(9)})
    with pytest.raises(pulsepack.UsageError, match="read-only"):
        pulsepack.patch({"w": kind(array)}, delta)
    assert not array.any()


def test_a_view_keeps_the_memory_and_a_follower_does_not(tmp_path):
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish({"w": np.ones(9)})
    array, follower = np.ones(9), pulsepack.Follower(tmp_path)
    views, reference = pulsepack._tensors.views_of({"w": Foreign(array)}), weakref.ref(array)
    assert follower.prepare({"w": Foreign(array)}) is None
    del array
    assert reference() is not None
    del views
    gc.collect()
    assert reference() is None


def test_an_idle_poll_views_none_and_a_commit_sees_a_replaced_one(tmp_path, monkeypatch):
    held, follower = foreign({"w": np.zeros(9)}), pulsepack.Follower(tmp_path)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(held)
        assert follower.prepare(held) is None
        with monkeypatch.context() as patch:
            patch.delattr("pulsepack._follower.views_of")
            assert follower.prepare(held) is None
        publisher.publish({"w": np.ones(9)})
    update = follower.prepare(held)
    held["w"] = Foreign(np.zeros(9))
    with pytest.raises(pulsepack.WrongBaseError, match="replaced"):
        update.commit()


def test_what_cannot_be_taken_is_refused_by_name(monkeypatch):
    def refused(array, words):
        with pytest.raises(pulsepack.UsageError, match=f"'w'.*{words}"):
            pulsepack.digest({"w": Foreign(array)})

    refused(np.ones(2, np.complex128), "complex128")
    refused(np.ones(2, ">f4"), "cannot be taken by DLPack")
    take = pulsepack._core.import_dlpack
    monkeypatch.setattr(pulsepack._core, "import_dlpack", lambda it: take(it) | {"device_type": 10})
    refused(np.ones(2), "ROCm")
    monkeypatch.setattr(pulsepack._core, "import_dlpack", lambda it: take(it) | {"device_type": 2})
    refused(np.ones(2)[::-1], "make it contiguous")
    monkeypatch.setattr(pulsepack._dlpack, "importlib", None)
    refused(np.ones(4)[::2], "install a PyTorch")


def test_pulseloco_takes_them():
    theta = {"w": np.ones((40, 30), np.float32)}
    local = {"w": np.random.default_rng(0).random((30, 40), np.float32).T}
    errors = [{"w": np.zeros((40, 30), np.float32)} for _ in range(2)]
    expected = pulsepack.loco.contribute(theta, local, errors[0])
    assert pulsepack.loco.contribute(foreign(theta), foreign(local), foreign(errors[1])) == expected
    assert same(*errors)


def publish_shards(rank, store):
    from pulsepack.distributed import Shard, ShardedPublisher

    whole = make_arrays()["embed"]
    rows = Shard(Foreign(whole[350 * rank :][:350]), (350 * rank, 0), whole.shape)
    columns = Shard(Foreign(whole[:, 256 * rank :][:, :256]), (0, 256 * rank), whole.shape)
    with ShardedPublisher(store) as publisher:
        publisher.publish({"rows": rows, "columns": columns, "replica": Foreign(whole)})


def test_ranks_publish_them(tmp_path):
    need("torch")
    on_ranks(2, publish_shards, tmp_path)
    expected = dict.fromkeys(["rows", "columns", "replica"], make_arrays()["embed"])
    assert same(pulsepack.Follower(tmp_path).load(), expected)


def test_jax_arrays_are_read_and_never_written(tmp_path):
    jax = pytest.importorskip("jax", reason="NOT TESTED: jax is missing")
    cpu = jax.devices("cpu")[0]
    steps = make_steps(2)
    for step in steps:
        step |= {name: np.ones(9, getattr(ml_dtypes, name)) for name in FP8}
    assert_jax_is_read_and_never_written(jax, cpu, steps, tmp_path)

    square = jax.device_put(np.ones((1024, 1024), np.float32), cpu)
    expected = pulsepack.digest({"w": np.full(square.shape, 2.0**20, np.float32)})
    assert pulsepack.digest({"w": square @ square @ square}) == expected
    square.delete()
    with pytest.raises(pulsepack.UsageError, match="deleted"):
        pulsepack.digest({"w": square})


def test_a_framework_may_name_the_dtype_by_a_class():
    master = {"w": np.full(9, 0.1, np.float32)}
    cast = {"w": master["w"].astype(ml_dtypes.bfloat16)}
    assert pulsepack.digest(master, dtype=ml_dtypes.bfloat16) == pulsepack.digest(cast)
