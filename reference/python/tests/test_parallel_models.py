"""Tensor and expert parallelism, and shards in plain tensors. The weights are random."""

import pulsepack
from rank_support import on_ranks
from weights_support import need

torch = need("torch")
peft = need("peft")

from model_support import make_model, train_a_little  # noqa: E402
from pulsepack.distributed import Shard, ShardedPublisher  # noqa: E402
from torch.distributed import tensor as dtensor  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module  # noqa: E402


def whole_tensors():
    torch.manual_seed(0)
    shapes = {"big": (701, 1003), "experts": (3, 7, 5), "narrow": (5, 1), "none": (0, 4)}
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def adapted():
    return train_a_little(
        peft.get_peft_model(make_model("llama"), peft.LoraConfig(r=3, target_modules=["q_proj"]))
    )


def publish_every_layout(rank, store):
    line = init_device_mesh("cpu", (4,))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    rows, columns, copies = dtensor.Shard(0), dtensor.Shard(1), dtensor.Replicate()
    steps = [
        {
            name: dtensor.distribute_tensor(it, mesh, places, src_data_rank=None)
            for name, it in whole_tensors().items()
        }
        for mesh, places in [
            (line, [columns]),
            (grid, [rows, columns]),
            (grid, [copies, columns]),
            (grid, [rows, rows]),
        ]
    ]
    both = make_model("llama", tie_word_embeddings=False)
    for layer in both.model.layers:
        parallelize_module(
            layer.mlp, grid["tensor"], {"up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()}
        )
    steps.append(fully_shard(both, mesh=grid["data"]))
    steps += [
        fully_shard(model, mesh=line) for model in (make_model("mixtral"), make_model("nomic"), adapted())
    ]
    with ShardedPublisher(store) as publisher:
        uploads = [publisher.publish(weights, wait=False) for weights in steps]
    return [upload.result().weights_digest for upload in uploads]


def test_dtensors_publish_as_they_are(tmp_path):
    models = [
        make_model("llama", tie_word_embeddings=False),
        make_model("mixtral"),
        make_model("nomic"),
        adapted(),
    ]
    expected = [pulsepack.digest(weights) for weights in [whole_tensors()] * 4 + models]
    for digests in on_ranks(4, publish_every_layout, tmp_path):
        assert digests == expected


def publish_plain_shards(rank, store):
    whole = whole_tensors()["big"][:700, :1000]
    half = whole[:, 500 * rank :][:, :500].clone()
    # As in a fused gate and up projection, each rank has a part of both halves.
    quarters = [Shard(whole[at : at + 175], (at, 0), whole.shape) for at in (175 * rank, 350 + 175 * rank)]
    norm = torch.nn.BatchNorm1d(3)
    norm.running_mean += rank
    results = []
    with ShardedPublisher(store) as publisher:
        for weights in (
            {"w": half},
            {"w": Shard(half, (0, 400 * rank), whole.shape)},
            {"w": Shard(half, (0, 600 * rank), whole.shape)},
            {"w": Shard(half, (0, 500 * rank), whole.shape)},
            {"w": quarters},
            norm,
        ):
            try:
                results.append(publisher.publish(weights).weights_digest)
            except pulsepack.UsageError as error:
                results.append(str(error))
    return results


def test_plain_tensors_that_differ_need_their_places(tmp_path):
    expected = pulsepack.digest({"w": whole_tensors()["big"][:700, :1000]})
    for unplaced, overlapping, outside, *placed, buffers in on_ranks(2, publish_plain_shards, tmp_path):
        assert "tensor 'w' differs between ranks 0 and 1" in unplaced
        assert "overlap or leave gaps" in overlapping
        assert "is not inside (700, 1000)" in outside
        assert placed == [expected] * 2
        assert buffers == pulsepack.digest(torch.nn.BatchNorm1d(3))
