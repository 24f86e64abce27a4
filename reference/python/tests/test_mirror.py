"""Ranks that share a mirror, each feeding a stand-in for an inference engine."""

import multiprocessing
import shutil

import numpy as np
import pulsepack
import pytest
from cli_support import wait_until
from mirror_support import Engine, Trainer, shard_of
from weights_support import copied, stepped


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


either_way = pytest.mark.parametrize("in_memory", [False, True])


@pytest.fixture
def in_memory():
    return False


@pytest.fixture
def ranks(tmp_path, trainer, in_memory):
    engines = [Engine(tmp_path, rank, in_memory=in_memory) for rank in (0, 1)]
    assert [engine.advance() for engine in engines] == [{"dense"}] * 2
    return engines


def test_one_download_serves_both_ranks(tmp_path, trainer, ranks):
    model = trainer.publish()
    first = ranks[0].follower.prepare()
    assert pulsepack.digest(tmp_path / "mirror") == pulsepack.digest(trainer.steps[0])
    for folder in ("deltas", "anchors"):
        shutil.rmtree(tmp_path / "store" / folder)
    second = ranks[1].follower.prepare()
    for engine, update in zip(ranks, (first, second), strict=True):
        assert engine.load(update.patches()) == {"sparse"}
        update.commit()
        assert engine.holds(model)
        assert engine.follower.prepare() is None
    assert (
        pulsepack.digest(tmp_path / "mirror")
        == ranks[1].follower.held.weights_digest
        == pulsepack.digest(model)
    )


@either_way
@pytest.mark.parametrize(("lag", "form"), [(1, "sparse"), (3, "sparse"), (10, "dense")])
def test_a_rank_that_lags_gets_patches_from_its_own_step(trainer, ranks, lag, form):
    for _ in range(lag):
        model = trainer.publish()
        ranks[0].advance()
    assert ranks[1].advance() == {form}
    assert all(engine.holds(model) for engine in ranks)


def test_a_restart_and_a_rewind(tmp_path, trainer, ranks):
    model = trainer.publish()
    pending = ranks[0].follower.prepare()
    ranks[1] = Engine(tmp_path, 1)
    ranks[1].advance()
    assert ranks[1].holds(model)
    with pytest.raises(pulsepack.BusyError):
        ranks[1].follower.prepare(step=0)
    del pending
    trainer.publish()
    for engine in ranks:
        engine.advance()
    other = stepped(trainer.steps[0], seed=99)
    pulsepack.Publisher(tmp_path / "store").publish(other, step=1, rewind=True)
    for engine in ranks:
        engine.advance()
        assert engine.holds(other)
    assert pulsepack.digest(tmp_path / "mirror") == pulsepack.digest(other)


@either_way
@pytest.mark.parametrize("step", [0, 2])
def test_patches_that_were_taken_and_never_committed_are_undone(trainer, ranks, step):
    trainer.publish()
    ranks[0].load(ranks[0].follower.prepare().patches())
    trainer.publish(stepped(trainer.steps[0], seed=99))
    ranks[0].advance(step)
    assert ranks[0].holds(trainer.steps[step])


@either_way
def test_a_nan_and_a_new_layout_arrive(trainer, ranks):
    with_nan = copied(trainer.steps[0])
    with_nan["k_proj"][:, 0] = np.nan
    without_idle = stepped({name: array for name, array in with_nan.items() if name != "idle"})
    for model in (with_nan, without_idle):
        trainer.publish(model)
        for engine in ranks:
            assert engine.advance() == {"dense"}
            assert engine.holds({"idle": with_nan["idle"]} | model)


def test_a_damaged_mirror_is_an_error_and_is_then_mended(tmp_path, trainer, ranks):
    file = tmp_path / "mirror/model.safetensors"
    file.write_bytes(file.read_bytes()[:-9] + b"scribbles")
    engine = Engine(tmp_path, 1)
    with pytest.raises(pulsepack.ConflictError, match="prepare again"):
        engine.advance()
    engine.advance()
    assert engine.holds(trainer.steps[0])


@either_way
def test_a_base_saves_the_anchor(tmp_path, trainer, in_memory):
    pulsepack.restore(tmp_path / "store", tmp_path / "hub")
    model = trainer.publish()
    pack = max((tmp_path / "store/anchors").iterdir(), key=lambda file: file.stat().st_size)
    damaged = bytearray(pack.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    pack.write_bytes(damaged)
    with pytest.raises(pulsepack.CorruptError):
        Engine(tmp_path, 0, in_memory=in_memory).advance()
    engine = Engine(tmp_path, 0, base=tmp_path / "hub", in_memory=in_memory)
    engine.advance()
    assert engine.holds(model)


@either_way
def test_starting_over_forgets_the_run_once(tmp_path, trainer, ranks, in_memory):
    def begin_another_run():
        shutil.rmtree(tmp_path / "store")
        return Trainer(tmp_path).publish()

    model = begin_another_run()
    with pytest.raises(pulsepack.RollbackError, match="start_over=True"):
        Engine(tmp_path, 0, in_memory=in_memory).advance()
    engine = Engine(tmp_path, 0, in_memory=in_memory, start_over=True)
    engine.advance()
    assert engine.holds(model)
    begin_another_run()
    for refusing in engine, Engine(tmp_path, 1, in_memory=in_memory):
        with pytest.raises(pulsepack.RollbackError):
            refusing.advance()


def follow_to(folder, rank, last, in_memory):
    engine = Engine(folder, rank, in_memory=in_memory)
    seen = []
    while not seen or seen[-1][0] < last:
        try:
            if update := engine.follower.prepare():
                engine.load(update.patches())
                update.commit()
                seen.append((update.step, {name: array.tobytes() for name, array in engine.tensors.items()}))
        except pulsepack.ConflictError:
            continue
    return seen


@either_way
def test_ranks_in_processes_of_their_own(tmp_path, trainer, in_memory):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        results = pool.starmap_async(follow_to, [(tmp_path, rank, 15, in_memory) for rank in (0, 1)])
        wait_until((tmp_path / "mirror/.pulsepack/seen").exists)
        for _ in range(15):
            trainer.publish()
        for rank, seen in enumerate(results.get(60)):
            for step, tensors in seen:
                expected = shard_of(trainer.steps[step], rank)
                assert tensors == {name: array.tobytes() for name, array in expected.items()}
