"""When the package waits for a GPU, and for which of its streams. The GPU is a stand-in."""

from dataclasses import replace

import numpy as np
import pulsepack
import pulsepack.loco
import pytest
from pulsepack import _devices, _shards
from weights_support import Foreign, need


class Gpu:
    """Runs its queued work only when it is waited for."""

    def __init__(self):
        self.queue, self.pinned = [], set()

    def pin(self, array):
        self.pinned.add(array.ctypes.data)
        return array

    def synchronize(self, device, stream):
        """The queue is that of a side stream."""
        assert device == 3
        while self.queue and stream is None:
            self.queue.pop(0)()


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setattr(_devices, "_gpus_in_use", lambda: [3])
    monkeypatch.setattr(_devices, "_may_be_pinned", lambda addresses: not gpu.pinned.isdisjoint(addresses))
    monkeypatch.setattr(pulsepack._core, "synchronize_cuda", gpu.synchronize)
    return gpu


@pytest.mark.parametrize("kind", ["numpy", "dlpack", "torch", "conjugate"])
def test_only_pinned_memory_is_waited_for(gpu, kind):
    array = np.zeros(9, np.complex64)
    tensor = {"numpy": array, "dlpack": Foreign(array)}.get(kind)
    if tensor is None:
        tensor = need("torch").from_numpy(array)
        tensor = tensor.conj() if kind == "conjugate" else tensor
    expected = pulsepack.digest({"w": np.full(9, -1j if kind == "conjugate" else 1j, np.complex64) + 1})
    gpu.queue.append(lambda: array.fill(1 + 1j))
    pulsepack.digest({"w": tensor})
    assert gpu.queue
    gpu.pin(array)
    assert pulsepack.digest({"w": tensor}) == expected


def test_every_source_of_a_converted_tensor_is_waited_for(gpu):
    torch = need("torch")
    from pulsepack._parts import Part, tensors_of

    sources = {"a": torch.zeros(2), "b": torch.zeros(2)}
    late = gpu.pin(sources["b"].numpy())
    gpu.queue.append(lambda: late.fill(1))
    part = Part(("a", "b"), torch.empty(4), None, lambda given: {"w": torch.cat([*given.values()])}, "w")
    (view,) = pulsepack._tensors.views_of(tensors_of({"w": part}, sources), to_write=True)
    assert view.writable
    assert view.access.value().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("check", [True, False])
def test_a_commit_comes_after_the_work_that_reads_the_weights(tmp_path, gpu, check):
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish({"w": np.ones(9)})
    engine, served = {"w": gpu.pin(np.zeros(9))}, []
    update = pulsepack.Follower(tmp_path).prepare(engine)
    gpu.queue.append(lambda: served.append(engine["w"].sum()))
    update.commit(check=check)
    assert (served, engine["w"].sum()) == ([0], 9)


def test_only_the_first_prepare_waits_for_side_streams(tmp_path, gpu):
    engine, follower = {"w": gpu.pin(np.full(9, 7.0))}, pulsepack.Follower(tmp_path)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish({"w": np.zeros(9)})
        gpu.queue.append(lambda: engine["w"].fill(0))
        assert follower.prepare(engine) is None
        publisher.publish({"w": np.eye(1, 9)[0]})
    gpu.queue.append(lambda: engine["w"].fill(5))
    update = follower.prepare(engine)
    assert gpu.queue
    with pytest.raises(pulsepack.WrongBaseError, match="changed after"):
        update.commit()


def test_a_round_comes_after_the_work_that_reads_theta(tmp_path, gpu):
    theta, uploaded = {"w": gpu.pin(np.zeros(9, np.float32))}, []
    with pulsepack.loco.Trainer(tmp_path, theta, rank=0) as trainer:
        gpu.queue.append(lambda: uploaded.append(theta["w"].sum()))
        trainer.sync({"w": np.ones(9, np.float32)})
    assert uploaded == [0]
    assert theta["w"].all()


def test_an_unknown_place_for_the_copy_makes_no_store(tmp_path):
    with pytest.raises(pulsepack.UsageError, match="copy_on"):
        pulsepack.Publisher(tmp_path / "store", copy_on="cuda")
    assert not (tmp_path / "store").exists()


def test_a_ranks_own_shard_is_named_by_its_place_on_the_gpu(monkeypatch):
    views_of, rows = _shards.views_of, np.ones(100, np.float32)
    monkeypatch.setattr(
        _shards, "views_of", lambda it: [replace(view, cuda_device=3) for view in views_of(it)]
    )
    first = _shards.Shards({"only_there": rows} | dict.fromkeys("ab", _shards.Slice(rows, (200,), 200, 0)))
    second = _shards.Shards(dict.fromkeys("ab", _shards.Slice(rows, (200,), 200, 100)))
    plan = _shards.plan_ranks([first.holdings, second.holdings], may_cast=False)[1]
    ranges = {view.name: view.device_range for view in second.whole_views(plan, {0: np.zeros(400, np.uint8)})}
    assert ranges == {"only_there": None} | dict.fromkeys("ab", (3, rows.ctypes.data, 400, 800))
