"""Work that is queued on an NVIDIA GPU ends before the package touches the memory that it uses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pulsepack
import pytest
from cuda_support import BUSY_CYCLES, GPU, needs_gpu, torch
from rank_support import on_ranks
from weights_support import Foreign

pytestmark = needs_gpu

SIZE = 1_000_000
AS_GIVEN = {"tensor": lambda it: it, "numpy": lambda it: it[3:].numpy(), "dlpack": Foreign}


class LateCopy:
    """Copies on a side stream, behind a kernel that keeps that stream busy."""

    def __init__(self):
        self.stream = torch.cuda.Stream()
        torch.cuda._sleep(1)  # loading a kernel for its first use waits for the GPU by itself

    def queue(self, target, source):
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(BUSY_CYCLES)
            target.copy_(source, non_blocking=True)
        assert not self.stream.query()


@pytest.mark.parametrize("kind", AS_GIVEN)
def test_an_offload_ends_before_a_publish(tmp_path, kind):
    pinned, source = torch.zeros(SIZE).pin_memory(), torch.ones(SIZE, device=GPU)
    weights = {"plain": np.ones(9), "w": AS_GIVEN[kind](pinned)}
    with pulsepack.Publisher(tmp_path) as publisher:
        LateCopy().queue(pinned, source)
        publisher.publish(weights)
    assert pulsepack.Follower(tmp_path).load()["w"].all()


def test_plain_host_memory_waits_for_nothing():
    weights = {"tensor": torch.ones(9), "array": np.ones(9)}
    target, source, copy = torch.zeros(9, device=GPU), torch.ones(9, device=GPU), LateCopy()
    pulsepack.digest(weights)
    copy.queue(target, source)
    pulsepack.digest(weights)
    assert not copy.stream.query()
    torch.cuda.synchronize()


@pytest.mark.parametrize("place", ["pinned", "gpu"])
def test_a_tensor_of_another_framework_is_waited_for(place):
    target = torch.zeros(SIZE).pin_memory() if place == "pinned" else torch.zeros(SIZE, device=GPU)
    source, expected = torch.ones(SIZE, device=GPU), pulsepack.digest({"w": torch.ones(SIZE)})
    pulsepack.digest({"w": Foreign(target)})
    LateCopy().queue(target, source)
    assert pulsepack.digest({"w": Foreign(target)}) == expected


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("place", ["pinned", "gpu"])
def test_a_reader_of_the_weights_ends_before_a_commit(tmp_path, place, check):
    trainer, served = torch.zeros(SIZE), torch.ones(SIZE, device=GPU)
    engine = {"w": trainer.pin_memory() if place == "pinned" else trainer.to(GPU, copy=True)}
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish({"w": trainer})
        trainer[::100] = 1
        publisher.publish({"w": trainer})
    update = pulsepack.Follower(tmp_path).prepare(engine)
    LateCopy().queue(served, engine["w"])
    update.commit(check=check)
    torch.cuda.synchronize()
    assert not served.any()
    assert torch.equal(engine["w"].cpu(), trainer)


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a_thread_prepares_while_another_captures_a_graph(tmp_path, mode):
    trainer, engine = ({"w": torch.zeros(40 * SIZE, device=GPU)} for _ in range(2))
    follower, graph = pulsepack.Follower(tmp_path), torch.cuda.CUDAGraph()
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(trainer)
        assert follower.prepare(engine) is None
        trainer["w"][::100] = 1
        publisher.publish(trainer)
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(graph, capture_error_mode=mode):
        doubled = engine["w"] * 2
        update = thread.submit(follower.prepare, engine).result()
        output = doubled + 1
    update.commit()
    graph.replay()
    assert torch.equal(output, 2 * trainer["w"] + 1)


def publish_offloaded(rank, store):
    from pulsepack.distributed import Shard, ShardedPublisher

    pinned, source = torch.zeros(SIZE).pin_memory(), torch.ones(SIZE, device=GPU)
    with ShardedPublisher(store) as publisher:
        LateCopy().queue(pinned, source)
        publisher.publish({"w": Shard(pinned, [rank * SIZE], [2 * SIZE])})


def test_the_offloads_of_ranks_end_before_a_publish(tmp_path):
    on_ranks(2, publish_offloaded, tmp_path)
    assert pulsepack.Follower(tmp_path).load()["w"].all()
