"""DCP's writer and reader on several gloo ranks."""

import logging
import math
import os
import random
import signal

import pulsepack
import pytest
from cli_support import rot, size_of
from dcp_support import Reader, Writer, alone, blank, dcp, failure, load, save, state_of, torch, whole
from pulsepack._boxes import Box
from pulsepack._ranks import Ranks
from pulsepack.dcp import _sharing
from rank_support import new_bucket, on_ranks
from torch import distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch_support import make_llama
from weights_support import need

pytestmark = alone


def train(rank, store, until):
    """Resumes if it can, and saves every second step while the next one trains."""
    torch.manual_seed(0)
    model, group = make_llama(), dist.new_group()
    for module in *model.model.layers, model:
        fully_shard(module, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    torch.manual_seed(rank)

    def state():
        return state_of(model, optimizer) | {"schedule": schedule, f"rng{rank}": torch.get_rng_state()}

    done, saving = 0, None
    if reader := Reader.latest(store):
        saved = state()
        dcp.load(saved, storage_reader=reader)
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optim"])
        torch.set_rng_state(saved[f"rng{rank}"])
        done = reader.step
    for step in range(done + 1, until + 1):
        tokens = torch.randint(99, (2, 6))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 2 == 0:
            assert saving is None or saving.result()
            saving = dcp.async_save(state(), storage_writer=Writer(store, step=step), process_group=group)
    saving.result()
    return whole(state_of(model, optimizer))


def test_a_resumed_run_ends_like_one_that_never_stopped():
    straight, stopped = new_bucket(), new_bucket()
    halfway = on_ranks(2, train, stopped, 4)
    assert on_ranks(2, train, stopped, 8) == on_ranks(2, train, straight, 8) != halfway
    ours, theirs = ([it.checkpoint_digest for it in pulsepack.log(store)] for store in (stopped, straight))
    assert ours == theirs
    assert "lm_head.weight" not in pulsepack.open(stopped).tensors


# Rows that divide neither by the ranks nor into blocks, fewer rows than ranks, and no elements at all.
SHAPES = {"embed": (9001, 771), "wide": (3, 300_001), "one_row": (1, 9), "empty": (0, 4)}
SHAPES |= {f"small{i}": (301, 301) for i in range(30)}
LAYOUTS = {
    "rows": ((-1,), [Shard(0)]),
    "columns": ((-1,), [Shard(1)]),
    "replicas": ((-1,), [Replicate()]),
    "hsdp": ((2, -1), [Replicate(), Shard(0)]),
    "2d": ((2, -1), [Shard(0), Shard(1)]),
    "plain": None,
}


def large_state(version, layout="plain"):
    chance = torch.Generator().manual_seed(0)
    weights = {name: torch.randn(shape, generator=chance) for name, shape in SHAPES.items()}
    for tensor in weights.values():
        tensor.view(-1)[version::500] += 1
    if LAYOUTS[layout]:
        sizes, placements = LAYOUTS[layout]
        mesh = init_device_mesh("cpu", torch.empty(dist.get_world_size()).view(sizes).shape)
        weights = {name: distribute_tensor(it, mesh, placements) for name, it in weights.items()}
    return {"model": weights, "count": torch.tensor(version), "step": version}


def resume_and_save(rank, store, version, layout):
    # So that these small tensors take several pieces and rounds.
    _sharing.SMALLEST_PIECE, _sharing.ROUND_SIZE = 4 << 20, 8 << 20
    fetched, is_right = 0, True
    if version:
        state, reader = blank(large_state(0, layout)), Reader(store)
        dcp.load(state, storage_reader=reader)
        fetched, is_right = reader.fetched_bytes, whole(state) == whole(large_state(version - 1))
    return is_right, fetched, save(large_state(version, layout), store)


def test_a_run_resumes_on_any_ranks_which_each_move_about_their_share(tmp_path):
    store, runs = tmp_path / "store", [(2, "rows"), (3, "rows"), (1, "rows"), (4, "2d"), (3, "plain")]
    for version, (count, layout) in enumerate([*runs, (4, "hsdp"), (2, "columns"), (2, "replicas")]):
        stored = size_of(store) if version else 0
        results = on_ranks(count, resume_and_save, store, version, layout)
        for is_right, fetched, published in results:
            assert is_right
            assert fetched <= 1.5 * stored / count, (count, layout)
            if version:
                assert published.delta_size < published.size / 50
            else:
                assert published.costs.uploaded_bytes < 0.6 * published.anchor_size
        assert published.checkpoint_digest == save(large_state(version), tmp_path / "alone").checkpoint_digest


@pytest.mark.parametrize("seed", range(30))
def test_sharing_gives_each_rank_what_it_needs_and_fetches_all_once(seed, monkeypatch):
    chance = random.Random(seed)
    for name, size in ("SMALLEST_PIECE", 16), ("LARGEST_PIECE", 80), ("ROUND_SIZE", 200):
        monkeypatch.setattr(_sharing, name, size)
    types = {
        str(i): _sharing.TensorType("U8", (chance.randint(1, 40), chance.randint(1, 9))) for i in range(6)
    }

    def any_box(shape):
        spans = [sorted(chance.randint(0, size) for _ in range(2)) for size in shape]
        return Box(tuple(a for a, _ in spans), tuple(b - a for a, b in spans))

    wanted = [
        [(name, any_box(types[name].shape)) for name in chance.choices(list(types), k=5)] for _ in range(4)
    ]
    rounds = _sharing.share_out(types, wanted)
    pieces = [piece for own in rounds for it in own for piece in it.fetches]
    for name in {piece.name for piece in pieces}:
        rows = [row for piece in pieces if piece.name == name for row in range(piece.start, piece.end)]
        assert sorted(rows) == list(range(types[name].shape[0]))
    for rank, items in enumerate(wanted):
        for item, (_, box) in enumerate(items):
            parts = [need.box for piece in pieces for need in piece.needs if need[:2] == (rank, item)]
            rows = [row for it in parts for row in range(it.slices[0].start, it.slices[0].stop)]
            assert sorted(rows) == (list(range(99))[box.slices[0]] if math.prod(box.sizes) else [])
    for together in zip(*rounds, strict=True):
        for rank, own in enumerate(together):
            sent = [
                (i, p.name, n)
                for i, it in enumerate(together)
                for p in it.fetches
                for n in p.needs
                if i != rank
            ]
            assert sorted(own.receives, key=lambda it: it[0]) == [it for it in sent if it[2].rank == rank]


def save_what_differs(rank, store):
    notices = []
    logging.getLogger("pulsepack").addFilter(lambda record: notices.append(record.getMessage()))
    tied = torch.ones(10**6)
    model = {"embed": tied, "head": tied, "norm.running_mean": torch.tensor([rank + 1.0])}
    state = {"model": model, "position": rank, f"stage{rank}": {"w": torch.tensor(rank)}}
    refusal = failure(save, state | {"rng": torch.tensor(rank + 1)}, store)
    notices.clear()
    save(state, store)
    save(state, store)
    first = dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True)
    save(state | {"rng": torch.tensor(rank + 1)}, store, planner=first)
    return refusal, [it for it in notices if "values differ" in it]


def test_what_differs_between_ranks_is_never_lost_in_silence(tmp_path):
    results = on_ranks(2, save_what_differs, tmp_path)
    for refusal, _ in results:
        assert isinstance(refusal, pulsepack.UsageError)
        assert "'rng' differs between ranks 0 and 1" in str(refusal)
        assert "put the rank in its key" in str(refusal)
    (notice,) = results[0][1]
    assert "'position'" in notice
    step = pulsepack.open(tmp_path, framework="torch")
    assert step.info.step == 2
    assert set(step.tensors) == {"embed", "norm.running_mean", "rng", "stage0.w", "stage1.w"}
    assert [step.get_tensor(name).item() for name in ("norm.running_mean", "rng", "stage1.w")] == [1, 1, 1]


def small_state(version):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    weights = torch.arange(3e6).view(3000, -1) + version
    return {"model": {"w": distribute_tensor(weights, mesh, [Shard(0)])}, "step": version}


class FailingPlanner(dcp.DefaultSavePlanner):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def resolve_data(self, item):
        if dist.get_rank() == 1:
            raise self.error
        return super().resolve_data(item)


def save_in_other_ways(rank, folder):
    store, errors = folder / "store", []
    for version in range(3):
        save(small_state(version), store, planner=dcp.DefaultSavePlanner(enable_plan_caching=True))
    if rank == 1:
        Writer(store).close()
    save(small_state(3), store)
    errors.append(failure(save, small_state(4), store, planner=FailingPlanner(OSError("full"))))
    errors.append(failure(save, small_state(4), store, planner=FailingPlanner(KeyboardInterrupt())))
    errors.append(failure(save, small_state(4), store, 4 + rank))
    errors.append(failure(save, small_state(4), folder / str(rank)))
    errors.append(failure(load, small_state(0), store, min(rank, 1)))
    with pytest.raises(pulsepack.UsageError, match="use_collectives"):
        dcp.save(small_state(4), storage_writer=Writer(store), use_collectives=False)
    pair = dist.new_group([1, 2])
    if rank:
        dcp.save({f"w{rank}": torch.ones(1)}, storage_writer=Writer(folder / "pair"), process_group=pair)
    else:
        dcp.save({"w": torch.ones(1)}, storage_writer=Writer(folder / "one"), no_dist=True)
    save(small_state(4), store)
    assert [whole(load(small_state(9), store, n)) == whole(small_state(n)) for n in range(5)] == [True] * 5
    return errors


def test_planners_groups_and_ranks_that_disagree(tmp_path):
    expected = [
        "rank 1: OSError('full')",
        "rank 1 died",
        "disagree on the step",
        "different stores",
        "opened step 1",
    ]
    for errors in on_ranks(3, save_in_other_ways, tmp_path):
        assert [part for part, error in zip(expected, errors, strict=True) if part not in str(error)] == []
    assert [pulsepack.open(tmp_path / name).keys() for name in ("pair", "one")] == [["w1", "w2"], ["w"]]


def die_while_saving(rank, store, victim):
    save(small_state(0), store)
    state, send = small_state(1), Ranks.send
    if rank == victim:
        # It has uploaded its packs when it first sends bytes, or as the leader receives them.
        def die_or(value, action):
            return os.kill(os.getpid(), signal.SIGKILL) if isinstance(value, bytes) else action()

        receive = Ranks.receive
        if rank:
            Ranks.send = lambda self, peer, it: die_or(it, lambda: send(self, peer, it))
        else:
            Ranks.receive = lambda self, peer: die_or(got := receive(self, peer), lambda: got)
    with pytest.raises((RuntimeError, dcp.CheckpointException)):
        save(state, store)
    return True


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_leaves_the_store_as_it_was(victim):
    store = new_bucket()
    assert on_ranks(3, die_while_saving, store, victim, killed=victim) == [True, True]
    assert [it.step for it in pulsepack.log(store)] == [0]
    pulsepack.verify(store, deep=True)


def load_beside_damage(rank, store):
    state = large_state(1, "rows")
    error, step = failure(load, state, store), state["step"]
    save(large_state(0, "rows"), store, 0)
    return error, step, whole(load(state, store)) == whole(large_state(0))


def test_damage_that_one_rank_finds_fails_all_until_the_step_is_saved_again(tmp_path):
    save(large_state(0), tmp_path)
    rot(max(tmp_path.rglob("*.pack"), key=lambda it: it.stat().st_size))
    for error, step, is_mended in on_ranks(2, load_beside_damage, tmp_path):
        assert (type(error), step, is_mended) == (pulsepack.CorruptError, 1, True)


def resume_ddp_with_lora(rank, store):
    def build():
        torch.manual_seed(0)
        model = need("peft").get_peft_model(
            make_llama(), need("peft").LoraConfig(target_modules="all-linear")
        )
        model = torch.nn.parallel.DistributedDataParallel(model)
        return model, torch.optim.AdamW([it for it in model.parameters() if it.requires_grad])

    def flat_state(model, optimizer):
        options = StateDictOptions(flatten_optimizer_state_dict=True, ignore_frozen_params=True)
        return dict(zip(["model", "optim"], get_state_dict(model, optimizer, options=options), strict=True))

    model, optimizer = build()
    tokens = torch.arange(6)[None] + rank
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    save(state := flat_state(model, optimizer), store)
    fresh = flat_state(*build())
    return whole(fresh) != whole(state) and whole(load(fresh, store)) == whole(state)


def test_ddp_with_an_adapter_and_a_flattened_optimizer(tmp_path):
    need("peft")
    assert on_ranks(2, resume_ddp_with_lora, tmp_path) == [True, True]
