"""What crosses the bus to an NVIDIA GPU, and the publisher's copy there. The weights are simulated."""

import contextlib
import os
import subprocess
import sys

import pulsepack
import pytest
from cuda_support import GPU, bus_bytes, cloned, fallbacks, make_layers, needs_gpu, needs_kernels, torch
from rank_support import on_ranks
from torch_support import bits, nudge

pytestmark = needs_gpu

MIB = 2**20

FORKING_TRAINER = """
import os, sys
import numpy as np, pulsepack, torch

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0

def publish():
    weights["w"][::100] += 1
    assert publisher.publish(weights).weights_digest == pulsepack.digest({"w": weights["w"].cpu()})

pulsepack.digest({"w": torch.ones(9)})
assert not torch.cuda.is_initialized() and not pulsepack._devices._gpus_in_use()
weights = {"w": torch.zeros(2_000_000, device="cuda")}
assert pulsepack._devices._gpus_in_use() == [0]
in_child(lambda: "a failure here is PyTorch's own")
publisher = pulsepack.Publisher("store", copy_on="gpu", background_anchors=False)
publish()
publish()
in_child(lambda: None)
in_child(lambda: pulsepack.digest({"array": np.ones(9), "tensor": torch.from_numpy(np.ones(9))}))
in_child(publisher.close)
publish()
"""

MEASURING_TRAINER = """
import pulsepack, torch

weights = {"w": torch.zeros(2**27, device="cuda")}
with pulsepack.Publisher("store", background_anchors=False) as publisher:
    for step in range(3):
        weights["w"][::100] += 1
        torch.cuda.synchronize()
        free = torch.cuda.mem_get_info()[0]
        publisher.publish(weights)
        assert free - torch.cuda.mem_get_info()[0] < 2**26, step
"""


def run_program(program, folder, **environment):
    command, environment = [sys.executable, "-c", program], os.environ | environment
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, done.stderr


def stored(store):
    return bits(pulsepack.Follower(store).load(framework="torch"))


@needs_kernels
def test_a_sparse_step_keeps_the_model_off_the_bus(tmp_path, caplog):
    trainer, follower = make_layers(8, 16 * MIB), pulsepack.Follower(tmp_path)
    # A change takes up to 32 bytes: on its way to the undo log, back from there, and to the encoder.
    limit = 0.2 * sum(tensor.nbytes for tensor in trainer.values())
    with pulsepack.Publisher(tmp_path, copy_on="gpu", background_anchors=False) as publisher:
        publisher.publish(trainer)
        nudge(trainer)
        publisher.publish(trainer)
        engine = cloned(trainer)
        assert follower.prepare(engine) is None
        for wait in (True, False):
            nudge(trainer)
            before = bus_bytes()
            upload = publisher.publish(trainer, wait=wait)
            assert (upload if wait else upload.result()).anchor_size is None
            published = bus_bytes()
            follower.prepare(engine).commit()
            assert 0 < published - before < limit
            assert 0 < bus_bytes() - published < limit
            assert all(torch.equal(engine[name], trainer[name]) for name in trainer)
    assert fallbacks(caplog) == []


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_failed_publish_leaves_the_copy_at_the_head(tmp_path, share, wait):
    trainer, store = make_layers(3, 1_500_001), tmp_path / "store"
    with pulsepack.Publisher(store, copy_on="gpu", background_anchors=False) as publisher:
        publisher.publish(trainer)
        nudge(trainer)
        publisher.publish(trainer)
        head = cloned(trainer)
        nudge(trainer, share)
        # The manifest is written last, when the copy has advanced.
        (store / "manifests").rename(tmp_path / "aside")
        (store / "manifests").touch()
        with pytest.raises(pulsepack.Error):
            upload = publisher.publish(trainer, wait=wait)
            upload.exception()
            publisher.publish(trainer)
        (store / "manifests").unlink()
        (tmp_path / "aside").rename(store / "manifests")
        nudge(trainer)
        published = publisher.publish(trainer)
    assert published.step == 2
    assert published.changed_elements == sum(int((head[name] != trainer[name]).sum()) for name in head)
    pulsepack.Follower(store).prepare(head).commit()
    assert bits(head) == bits(trainer) == stored(store)


@contextlib.contextmanager
def full_gpu():
    hog = []
    torch.cuda.empty_cache()
    try:
        with contextlib.suppress(torch.OutOfMemoryError):
            while (free := torch.cuda.mem_get_info()[0]) >= 16 * MIB:
                # For a tensor of 1 to 10 MiB, PyTorch would take 20 MiB.
                hog.append(
                    torch.empty(free // 2 if free > 64 * MIB else MIB // 2, dtype=torch.uint8, device=GPU)
                )
        assert torch.cuda.mem_get_info()[0] < 20 * MIB
        yield
    finally:
        hog.clear()
        torch.cuda.empty_cache()


@needs_kernels
@pytest.mark.parametrize(("copy_on", "steps_with_room"), [("gpu", 0), ("gpu", 2), ("host", 0), ("host", 2)])
def test_a_publish_on_a_full_gpu_goes_through_the_host(tmp_path, caplog, copy_on, steps_with_room):
    trainer = make_layers(3, 6_000_001)
    with pulsepack.Publisher(tmp_path, copy_on=copy_on, background_anchors=False) as publisher:
        for _ in range(steps_with_room):
            publisher.publish(trainer)
            nudge(trainer)
        assert fallbacks(caplog) == []
        with full_gpu():
            publisher.publish(trainer)
        assert stored(tmp_path) == bits(trainer)
        assert fallbacks(caplog)
        nudge(trainer)
        publisher.publish(trainer)
    assert stored(tmp_path) == bits(trainer)


@needs_kernels
@pytest.mark.parametrize("full_during", ["prepare", "commit", "unchecked commit"])
def test_an_update_on_a_full_gpu_goes_through_the_host(tmp_path, caplog, full_during):
    trainer = make_layers(3, 6_000_001)
    engine = cloned(trainer)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(trainer)
        nudge(trainer)
        publisher.publish(trainer)
    assert fallbacks(caplog) == []
    with full_gpu() if full_during == "prepare" else contextlib.nullcontext():
        update = pulsepack.Follower(tmp_path).prepare(engine)
    with contextlib.nullcontext() if full_during == "prepare" else full_gpu():
        update.commit(check=full_during != "unchecked commit")
    assert bits(engine) == bits(trainer)
    assert fallbacks(caplog) or full_during == "unchecked commit"


def test_a_forked_child_exits_and_leaves_the_copy_alone(tmp_path):
    run_program(FORKING_TRAINER, tmp_path)


@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_by_default_a_publish_gives_back_all_that_it_took(tmp_path, allocator):
    run_program(MEASURING_TRAINER, tmp_path, PYTORCH_CUDA_ALLOC_CONF=f"backend:{allocator}")


def publish_rows(rank, store):
    from pulsepack.distributed import Shard, ShardedPublisher

    torch.manual_seed(0)
    whole = {"w": 0.02 * torch.randn(40_002, 771, device=GPU)}
    rows = whole["w"][20_001 * rank :][:20_001]
    shard = Shard(rows, (20_001 * rank, 0), whole["w"].shape)
    with ShardedPublisher(store, dtype="bfloat16", copy_on="gpu") as publisher:
        for _ in range(3):
            whole["w"].view(-1)[::101] *= 1.01
            before = bus_bytes()
            published = publisher.publish({"w": shard, "tied": shard})
    assert published.weights_digest == pulsepack.digest(
        dict.fromkeys(["w", "tied"], whole["w"].bfloat16().cpu())
    )
    return (bus_bytes() - before) / rows.nbytes, published.weights_digest


@needs_kernels
def test_the_shards_of_two_ranks_stay_off_the_bus(tmp_path):
    for share, weights_digest in on_ranks(2, publish_rows, tmp_path):
        # Both names are encoded, and the ranks exchange the blocks that they share.
        assert 0 < share < 0.3
        assert pulsepack.digest(pulsepack.Follower(tmp_path).load()) == weights_digest
