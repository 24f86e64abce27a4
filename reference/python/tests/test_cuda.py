"""Tensors on an NVIDIA GPU. The weights are simulated."""

import pulsepack
import pytest
from cuda_support import BUSY_CYCLES, GPU, needs_gpu, torch
from rank_support import on_ranks
from torch_support import as_integers, bits, make_llama, nudge, train
from weights_support import need

pytestmark = needs_gpu

DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2]


def make_tensors(dtype=torch.bfloat16):
    torch.manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, device=GPU).to(dtype)

    tied = draw(3001, 1024)
    return {
        "embed": tied,
        "head": tied.detach(),
        "turned": draw(1700, 900).T,
        "every_other": draw(5, 600, 801)[:, ::2, 1:],
        "unaligned": draw(1_200_001)[1:],
        "scalar": draw(),
        "empty": draw(0, 2),
        "complex": torch.randn(300, dtype=torch.complex64, device=GPU),
        "count": torch.arange(999, device=GPU),
        "on_the_host": draw(99).cpu(),
    }


def on_host(tensors):
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


@pytest.fixture
def publisher(tmp_path):
    with pulsepack.Publisher(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def follower(tmp_path, publisher):
    return pulsepack.Follower(tmp_path / "store")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_are_published_and_followed_in_place(publisher, follower, dtype):
    trainer = make_tensors(dtype)
    with torch.inference_mode():
        engine = make_tensors(dtype)
    addresses = [tensor.data_ptr() for tensor in engine.values()]
    publisher.publish(trainer)
    for share, check in ((0.01, True), (0.01, False), (0.15, True), (0.9, False)):
        nudge(trainer, share)
        assert publisher.publish(trainer).weights_digest == pulsepack.digest(on_host(trainer))
        before = bits(engine)
        update = follower.prepare(engine)
        assert bits(engine) == before != bits(trainer)
        update.commit(check=check)
        assert bits(engine) == bits(trainer)
    assert [tensor.data_ptr() for tensor in engine.values()] == addresses
    assert bits(follower.load(framework="torch")) == bits(trainer)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_bits_replace_weights_that_the_store_never_had(publisher, follower, dtype):
    trainer, engine = make_tensors(dtype), make_tensors(dtype)
    for tensor in trainer.values():
        as_integers(tensor).random_(torch.iinfo(as_integers(tensor).dtype).min, None)
    publisher.publish(trainer)
    follower.prepare(engine).commit()
    assert bits(engine) == bits(trainer)


def test_master_weights_are_cast_as_the_gpu_casts_them(tmp_path):
    master = {"w": torch.randn(2000, 999, device=GPU), "turned": torch.randn(999, 700, device=GPU).T}
    with pulsepack.Publisher(tmp_path, dtype="bfloat16") as publisher:
        publisher.publish(master)
    expected = {name: tensor.bfloat16() for name, tensor in master.items()}
    assert bits(pulsepack.Follower(tmp_path).load(framework="torch")) == bits(expected)


def test_work_that_is_queued_on_a_side_stream_comes_first(publisher, follower):
    trainer, engine = ({"w": torch.zeros(3_000_000, dtype=torch.bfloat16, device=GPU)} for _ in range(2))
    publisher.publish(trainer)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2):  # loading a kernel for its first use waits for the GPU by itself
            torch.cuda._sleep(BUSY_CYCLES)
            trainer["w"][::100] = value
            publisher.publish(trainer)
            update = follower.prepare(engine)
            torch.cuda._sleep(BUSY_CYCLES)
            served = engine["w"].clone()
            update.commit(check=False)
            committed = engine["w"].clone()
            assert served[::100].unique().tolist() == [value - 1]
            assert committed[::100].unique().tolist() == [value]


def test_a_captured_step_is_safe_from_the_next(publisher, follower):
    trainer = make_tensors()
    expected = bits(trainer)
    upload = publisher.publish(trainer, wait=False)
    nudge(trainer, 0.5)
    upload.result()
    assert bits(follower.load(framework="torch")) == expected


def test_a_cuda_graph_sees_the_new_weights(publisher, follower):
    trainer, engine = make_tensors(), make_tensors()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = engine["embed"].clone()
    nudge(trainer)
    publisher.publish(trainer)
    follower.prepare(engine).commit()
    graph.replay()
    assert torch.equal(output, trainer["embed"])


@pytest.mark.parametrize("name", ["embed", "turned"])
def test_weights_that_change_after_prepare_are_left_alone(publisher, follower, name):
    trainer, engine = make_tensors(), make_tensors()
    nudge(trainer)
    publisher.publish(trainer)
    update = follower.prepare(engine)
    engine[name][-1, -1] += 1
    before = bits(engine)
    with pytest.raises(pulsepack.WrongBaseError, match="changed after"):
        update.commit()
    assert bits(engine) == before


def test_overlapping_tensors_are_not_written(publisher, follower):
    publisher.publish({"a": torch.ones(60, device=GPU), "b": torch.full([60], 2.0, device=GPU)})
    flat = torch.zeros(120, device=GPU)
    with pytest.raises(pulsepack.UsageError, match="overlap in memory"):
        follower.prepare({"a": flat[:60], "b": flat[59:119]}).commit()
    assert not flat.any()
    follower.prepare({"a": flat[:60], "b": flat[60:]}).commit()
    assert flat.tolist() == [1] * 60 + [2] * 60


def test_a_delta_file_patches_them():
    old, new = make_tensors(), make_tensors()
    nudge(new)
    delta = pulsepack.diff(old, new)
    assert delta == pulsepack.diff(on_host(old), on_host(new))
    pulsepack.patch(old, delta)
    assert bits(old) == bits(new)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_patches_of_a_mirror_apply_on_the_gpu(tmp_path, publisher, dtype):
    trainer = make_tensors(dtype)
    engine = {name: torch.zeros(it.shape, dtype=it.dtype, device=GPU) for name, it in trainer.items()}
    mirror = pulsepack.Follower(tmp_path / "store", dir=tmp_path / "mirror")
    for step in range(3):
        nudge(trainer)
        publisher.publish(trainer)
        update = mirror.prepare()
        for name, _, _, values, indices in update.patches("torch"):
            assert name != "embed" or (indices is None) == (step == 0)
            where = slice(None) if indices is None else indices.to(GPU)
            as_integers(engine[name].view(-1))[where] = as_integers(values).to(GPU)
        update.commit()
        assert bits(engine) == bits(trainer)


def test_a_model_that_follows_a_trainer_computes_the_same(tmp_path):
    need("accelerate")
    from pulsepack.transformers import PublishCallback

    store = tmp_path / "store"
    trained = train(tmp_path, PublishCallback(store, dtype="bfloat16"), use_cpu=False)
    assert {tensor.device.type for tensor in trained.values()} == {GPU}
    assert len({step.weights_digest for step in pulsepack.log(store)}) == 6
    engine, expected = (make_llama().to(GPU, torch.bfloat16) for _ in range(2))
    expected.load_state_dict(trained)
    follower = pulsepack.Follower(store)
    for step in range(1, 6):
        follower.prepare(engine if step < 4 else engine.state_dict(), step).commit()
    assert bits(engine.state_dict()) == bits(trained)
    tokens = torch.arange(9, device=GPU)[None]
    assert torch.equal(engine(tokens).logits, expected(tokens).logits)


def publish_shards(rank, store):
    from pulsepack.distributed import ShardedPublisher
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import Shard, distribute_tensor

    torch.cuda.set_device(0)
    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, GPU)
    torch.manual_seed(0)
    whole = {"w": torch.randn(4099, 771, device=GPU)}
    with ShardedPublisher(store, dtype="bfloat16") as publisher:
        for _ in range(3):
            whole["w"][::9] *= 1.01
            publisher.publish({"w": distribute_tensor(whole["w"], mesh, [Shard(0)], src_data_rank=None)})
    return bits({"w": whole["w"].bfloat16()})


def test_two_ranks_publish_their_shards(tmp_path):
    expected = on_ranks(2, publish_shards, tmp_path)
    assert expected == [bits(pulsepack.Follower(tmp_path).load(framework="torch"))] * 2


def test_pulseloco_trains_as_with_a_copy_on_the_host(tmp_path):
    from pulsepack.loco.torch import Synchronizer

    models = {device: make_llama().to(device) for device in ("cpu", GPU)}
    for device, model in models.items():
        with Synchronizer(model, tmp_path / device, rank=0, trainers=1) as synchronizer:
            for parameter in model.parameters():
                parameter.data += 2**-7
            synchronizer.sync()
    assert (
        bits(models[GPU].state_dict()) == bits(models["cpu"].state_dict()) != bits(make_llama().state_dict())
    )
