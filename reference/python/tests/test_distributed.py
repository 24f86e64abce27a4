"""Publishing from several ranks. The weights are simulated."""

import os
import signal

import pulsepack
import pytest
from rank_support import new_bucket, on_ranks
from weights_support import need

torch = need("torch")
safetensors = need("safetensors.torch")

from pulsepack._ranks import Ranks  # noqa: E402
from pulsepack.distributed import ShardedPublisher  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor  # noqa: E402

FILES = {"config.json": "{}"}
# Rows that divide neither by the ranks nor into blocks, fewer rows than ranks, and no elements at all.
SHAPES = {"embed": (4099, 771), "wide": (3, 300_001), "small": (37, 5), "one_row": (1, 9), "empty": (0, 4)}


@pytest.fixture
def bucket():
    return new_bucket()


def master(version):
    """FP32. About 1% of the elements differ between versions, but none in the first blocks of `embed`."""
    random = torch.Generator().manual_seed(0)
    weights = {name: 0.02 * torch.randn(shape, generator=random) for name, shape in SHAPES.items()}
    for name, tensor in weights.items():
        tensor.view(-1)[1_200_000 * (name == "embed") + version :: 200] *= 1.01
    return weights | {"count": torch.tensor(version)}


def served(version):
    return {name: it.bfloat16() if it.is_floating_point() else it for name, it in master(version).items()}


def sharded(weights, mesh=None, placements=None):
    mesh = mesh or init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    return {
        name: distribute_tensor(it, mesh, placements or [Shard(0)], src_data_rank=None) if it.ndim else it
        for name, it in weights.items()
    }


def is_stored(store, step, weights):
    found = pulsepack.Follower(store).load(step, framework="torch")
    return found.keys() == weights.keys() and all(torch.equal(found[name], weights[name]) for name in found)


def outcome(action):
    try:
        return action()
    except pulsepack.Error as error:
        return error


def publish_three_steps(rank, store, key, digest=None):
    with ShardedPublisher(
        store, key=key, dtype="bfloat16", files=FILES, anchor_every=2, digest=digest
    ) as publisher:
        return [publisher.publish(sharded(master(step)), metadata={"rank": rank}) for step in range(3)]


@pytest.mark.parametrize(("count", "digest"), [(1, "sha256"), (2, "xxh3"), (4, "sha256")])
def test_digests_are_the_same_from_any_number_of_ranks(cli, tmp_path, bucket, count, digest):
    pulsepack.keygen(tmp_path / "trainer")
    results = on_ranks(count, publish_three_steps, bucket, tmp_path / "trainer.key", digest)
    assert results == [results[0]] * count

    with pulsepack.Publisher(tmp_path / "alone", dtype="bfloat16", files=FILES, digest=digest) as alone:
        for step, published in enumerate(results[0]):
            expected = alone.publish(master(step))
            assert published.checkpoint_digest == expected.checkpoint_digest
            assert (published.anchor_size is None) == (step == 1)
            assert is_stored(bucket, step, served(step))
            if step:
                assert published.delta_size < expected.delta_size + 1000 * count
    safetensors.save_file(served(2), tmp_path / "whole.safetensors")
    assert results[0][2].weights_digest in cli("digest", "whole.safetensors", "--digest", digest).stdout
    assert pulsepack.log(bucket, trust=tmp_path / "trainer.pub")[-1].metadata == {"rank": "0"}
    cli("verify", bucket, "--deep")


def go_on_and_rewind(rank, store):
    with ShardedPublisher(store, dtype="bfloat16") as publisher:
        calls = [(2, 2, False), (1, 1, False), (5, 2, False), (3, 3, False), (5, 2, True), (6, 3, False)]
        return [
            outcome(lambda: publisher.publish(sharded(master(version)), step, rewind=rewind))  # noqa: B023
            for version, step, rewind in calls
        ]


def test_ranks_continue_repeat_and_rewind_another_writers_chain(cli, tmp_path):
    # Covers WRI-1, WRI-7.
    store = tmp_path / "store"
    with pulsepack.Publisher(store) as first:
        for step in range(2):
            first.publish(served(step))
    for resumed, repeated, refused, *rest in on_ranks(2, go_on_and_rewind, store):
        assert repeated.was_there
        assert isinstance(refused, pulsepack.ConflictError)
        assert all(it.anchor_size is None and it.delta_size < it.size / 20 for it in [resumed, *rest])
    assert [it.step for it in pulsepack.log(store) if it.abandoned] == [2, 3]
    assert is_stored(store, 2, served(5))
    assert is_stored(store, 3, served(6))
    generations = sorted(int(pack.name.split("-")[0]) for pack in store.glob("deltas/*step3.pack"))
    assert generations == [3, 3, 5, 5]
    cli("verify", store, "--deep")


def fail_and_go_on(rank, store):
    weights = sharded(master(1))
    mesh = weights["small"].device_mesh
    with ShardedPublisher(store, dtype="bfloat16") as publisher:
        publisher.publish(sharded(master(0)))
        failures = [
            outcome(lambda: publisher.publish(weights | ({"extra": "text"} if rank == 1 else {}))),
            outcome(lambda: publisher.publish(weights | {"count": torch.zeros(rank + 1)})),
            outcome(lambda: publisher.publish(weights, step=rank + 1)),
            outcome(
                lambda: publisher.publish({"w": DTensor.from_local(torch.ones(4, 4), mesh, [Partial()])})
            ),
            outcome(lambda: publisher.publish({"small": weights["small"]} if rank else weights)),
            outcome(lambda: ShardedPublisher(store / str(rank))),
        ]
        return failures, publisher.publish(weights)


def test_bad_input_on_one_rank_is_an_error_on_all(tmp_path):
    causes = [
        "rank 1: 'extra'",
        "shape of tensor 'count'",
        "the step",
        "redistribute",
        "gaps",
        "different stores",
    ]
    for failures, published in on_ranks(2, fail_and_go_on, tmp_path):
        for failure, cause in zip(failures, causes, strict=True):
            assert isinstance(failure, pulsepack.UsageError)
            assert cause in str(failure)
        assert (published.step, published.anchor_size) == (1, None)
    assert is_stored(tmp_path, 1, served(1))


def publish_without_access(rank, store):
    if rank == 1:
        os.environ["AWS_SECRET_ACCESS_KEY"] = "mistyped"
    return outcome(lambda: ShardedPublisher(store).publish(sharded(served(1))))


def test_a_rank_that_cannot_upload_leaves_the_head(bucket):
    head = pulsepack.Publisher(bucket).publish(served(0))
    for failure in on_ranks(2, publish_without_access, bucket):
        assert isinstance(failure, pulsepack.DeniedError)
        assert "rank 1" in str(failure)
    assert pulsepack.log(bucket)[-1].manifest == head.manifest


def die_while_publishing(rank, store, victim, moment):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    publisher = ShardedPublisher(store, dtype="bfloat16")
    publisher.publish(sharded(master(0)))
    weights = sharded(master(1))
    send, receive = Ranks.send, Ranks.receive
    if rank == victim and moment == "exchange":
        Ranks.exchange = die
    elif rank == victim == 0:
        Ranks.receive = lambda self, peer: die() if isinstance(got := receive(self, peer), bytes) else got
    elif rank == victim:
        Ranks.send = lambda self, peer, it: die() if isinstance(it, bytes) else send(self, peer, it)
    return outcome(lambda: publisher.publish(weights))


@pytest.mark.parametrize(
    ("count", "victim", "moment"), [(4, 2, "exchange"), (4, 3, "uploaded"), (2, 0, "uploaded")]
)
def test_a_killed_rank_leaves_the_head(bucket, count, victim, moment):
    for failure in on_ranks(count, die_while_publishing, bucket, victim, moment, killed=victim):
        assert isinstance(failure, pulsepack.UnavailableError)
        assert f"rank {victim} died" in str(failure)
    assert [it.step for it in pulsepack.log(bucket)] == [0]
    assert is_stored(bucket, 0, served(0))


def tied_model():
    torch.manual_seed(0)
    layers = {"embed": torch.nn.Embedding(9001, 257), "mix": torch.nn.Linear(257, 257)}
    model = torch.nn.Sequential()
    for name, layer in (layers | {"head": torch.nn.Linear(257, 9001, bias=False)}).items():
        model.add_module(name, layer)
    model.head.weight = model.embed.weight
    return model


def train_with_fsdp(rank, store, base, mesh_shape):
    names = ("replica", "shard")[-len(mesh_shape) :]
    model = fully_shard(tied_model(), mesh=init_device_mesh("cpu", mesh_shape, mesh_dim_names=names))
    received = []
    exchange = Ranks.exchange
    Ranks.exchange = lambda self, out, into: (
        received.extend(len(data) for _, data in into),
        exchange(self, out, into),
    )
    with ShardedPublisher(store, base=base, dtype="bfloat16") as publisher:
        first = publisher.publish(model.state_dict())
        model(torch.tensor([rank, 7])).logsumexp(-1).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1e-3).step()
        publisher.publish(model.state_dict())
    whole = {
        name: it.full_tensor().bfloat16() for name, it in model.state_dict().items() if name != "head.weight"
    }
    return first, pulsepack.digest(whole | {"buffer": torch.arange(5)}), sum(received) // 2


@pytest.mark.parametrize("mesh_shape", [(4,), (2, 2)])
def test_fsdp2_from_a_snapshot_with_tied_weights(tmp_path, mesh_shape):
    base, store = tmp_path / "hub", tmp_path / "store"
    base.mkdir()
    weights = {name: it.bfloat16() for name, it in tied_model().state_dict().items() if name != "head.weight"}
    safetensors.save_file(weights | {"buffer": torch.arange(5)}, base / "model.safetensors")
    results = on_ranks(4, train_with_fsdp, store, base, mesh_shape)
    first, trained, _ = results[0]
    assert first.weights_digest == pulsepack.digest(base) != trained
    assert pulsepack.digest(pulsepack.Follower(store).load()) == trained
    # The model has 9.5 MB. A cut moves at most half of a block, which is 2 MiB before the cast.
    assert 0 < sum(received for *_, received in results) < (mesh_shape[-1] - 1) * 2**20 + 4 * 258 * 257


def publish_replicas(rank, store):
    mesh = init_device_mesh("cpu", (2,))
    weights = sharded({"replica": master(0)["wide"]}, mesh, [Replicate()])
    weights |= {"strided": master(0)["embed"].T, f"stage{rank}": torch.full((3,), rank)}
    ShardedPublisher(store).publish(weights)


def test_replicas_and_tensors_that_only_one_rank_has(tmp_path):
    on_ranks(2, publish_replicas, tmp_path)
    stages = {f"stage{rank}": torch.full((3,), rank) for rank in range(2)}
    assert is_stored(tmp_path, 0, {"replica": master(0)["wide"], "strided": master(0)["embed"].T} | stages)


def publish_without_the_anchor(rank, store):
    with ShardedPublisher(store) as publisher:
        publisher.publish(sharded(served(0)))
        for pack in store.glob("anchors/*.pack") if rank == 0 else []:
            pack.unlink()
        from_memory = publisher.publish(sharded(served(1)))
    return from_memory, ShardedPublisher(store).publish(sharded(served(2)))


def test_the_base_comes_from_memory_and_an_anchor_stands_in_for_a_lost_one(tmp_path):
    from_memory, restarted = on_ranks(2, publish_without_the_anchor, tmp_path)[1]
    assert from_memory.anchor_size is None
    assert restarted.delta_size is None
    assert is_stored(tmp_path, 2, served(2))
