"""Ranks that keep their copy in shared memory. tests/crash/ kills them and fails them at each write."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pulsepack
import pytest
from mirror_support import Engine, Trainer
from weights_support import make_weights, same, stepped


def copies():
    """The memory that this process has open, by inode: a path to it."""
    found = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:pulsepack"):
                found[link.stat().st_ino] = link
    return found


@pytest.fixture
def own_copies():
    earlier = copies()
    return lambda: [link for inode, link in copies().items() if inode not in earlier]


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


@pytest.fixture
def ranks(tmp_path, trainer, own_copies):
    engines = [Engine(tmp_path, rank, in_memory=True) for rank in (0, 1)]
    for engine in engines:
        engine.advance()
    return engines


def remove_packs(folder, kind="*"):
    for pack in folder.glob(f"store/{kind}/*.pack"):
        pack.unlink()


def state_of(folder):
    return sorted(path.suffix or path.name for path in (folder / "mirror").rglob("*") if path.is_file())


def test_ranks_share_one_copy_and_one_download_and_leave_nothing(tmp_path, trainer, ranks, own_copies):
    model = trainer.publish()
    assert ranks[0].advance() == {"sparse"}
    remove_packs(tmp_path)
    assert ranks[1].advance() == {"sparse"}
    assert all(engine.holds(model) for engine in ranks) and len(own_copies()) == 1
    ranks.clear()
    assert own_copies() == [] and state_of(tmp_path) == [".lock", "seen"]


def test_no_rank_waits_for_another_and_going_back_needs_no_download(tmp_path, trainer, ranks, caplog):
    trainer.publish()
    late = Engine(tmp_path, 0, in_memory=True)
    waiting = late.follower.prepare()
    for _ in range(3):
        trainer.publish()
        ranks[1].advance()
    remove_packs(tmp_path)
    late.load(waiting.patches())
    assert late.holds(trainer.steps[1])
    assert ranks[1].advance(2) == {"sparse"} and ranks[1].holds(trainer.steps[2])
    assert not caplog.records


def test_a_step_that_was_skipped_or_follows_a_rewind_costs_a_delta(tmp_path, trainer, ranks):
    remove_packs(tmp_path, "anchors")
    trainer.publish()
    trainer.publish()
    ranks[0].advance()
    assert ranks[1].advance(1) == {"sparse"} and ranks[1].holds(trainer.steps[1])
    other = stepped(trainer.steps[2], seed=99)
    trainer.publisher.publish(other)
    for engine in ranks:
        assert engine.advance() == {"sparse"} and engine.holds(other)


def test_a_rank_that_is_left_far_behind_reads_from_the_store(tmp_path, trainer, ranks, caplog):
    late = Engine(tmp_path, 0, in_memory=True)
    waiting = late.follower.prepare()
    for _ in range(10):
        trainer.publish()
        ranks[1].advance()
    late.load(waiting.patches())
    assert late.holds(trainer.steps[0])
    assert [record.kind for record in caplog.records] == ["fallback"]


def test_a_step_with_other_tensors_costs_a_delta_and_replaces_the_copy(tmp_path, trainer, ranks, own_copies):
    remove_packs(tmp_path, "anchors")
    model = stepped(trainer.steps[0])
    trainer.publish({name: array for name, array in model.items() if name != "idle"})
    for engine in ranks:
        engine.advance()
        assert engine.holds(model | {"idle": trainer.steps[0]["idle"]})
    assert len(own_copies()) == 1


def test_damaged_memory_reaches_no_engine_and_is_mended(tmp_path, trainer, ranks, own_copies, caplog):
    with own_copies()[0].open("r+b") as memory:
        memory.seek(20_000)
        memory.write(b"scribbles")
    late = Engine(tmp_path, 0, in_memory=True)
    late.advance()
    assert late.holds(trainer.steps[0])
    model = trainer.publish()
    for engine in late, *ranks:
        engine.advance()
        assert engine.holds(model)
    remove_packs(tmp_path)
    late = Engine(tmp_path, 0, in_memory=True)
    late.advance()
    assert late.holds(model)


def test_a_step_that_another_engine_checked_by_checksums_is_hashed(tmp_path, trainer):
    quick, strict, second = (
        pulsepack.Follower(tmp_path / "store", dir=tmp_path / "mirror", in_memory=True, verify=verify)
        for verify in ("checksum", "digest", "digest")
    )
    quick.prepare().commit()
    remove_packs(tmp_path)
    assert strict.prepare().costs.verify_seconds > 0
    assert second.prepare().costs.verify_seconds == 0


@pytest.mark.parametrize("digest", ["sha256", "xxh3"])
def test_steps_of_any_density_never_take_a_second_copy(tmp_path, own_copies, digest, caplog):
    weights = {f"{i}.{name}": array for i in range(4) for name, array in make_weights(i).items()}
    size = sum(array.nbytes for array in weights.values())
    publisher, held = pulsepack.Publisher(tmp_path / "store", digest=digest), {}
    follower = pulsepack.Follower(tmp_path / "store", dir=tmp_path / "mirror", in_memory=True)
    # The patches go round their ring several times, and twice outgrow it.
    for seed, share in enumerate([0, 0.03, 0.02, 0.04, 0.01, 0.2, 0.02, 1, 0.05, 0.03]):
        publisher.publish(weights := stepped(weights, seed, share))
        update = follower.prepare()
        for name, shape, _, values, indices in update.patches():
            assert "embed" not in name or (indices is not None) == (0 < share < 0.1)
            if indices is None:
                held[name] = values.reshape(shape)
            else:
                held[name].reshape(-1)[indices] = values
        assert same(held, weights) and same({name: update.whole(name) for name in held}, weights)
        update.commit()
        assert 512 * own_copies()[0].stat().st_blocks < 1.3 * size
        remove_packs(tmp_path)
    assert not caplog.records


def test_the_child_of_a_fork_joins_for_itself(trainer, ranks):
    model = trainer.publish()
    if (child := os.fork()) == 0:
        try:
            os._exit(int(copies() != {} or ranks[0].advance() != {"sparse"} or not ranks[0].holds(model)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert ranks[0].advance() == {"sparse"} and ranks[0].holds(model)


FOLLOW = """
import logging, os, pathlib, sys
from mirror_support import Engine, Trainer
logging.basicConfig(stream=sys.stdout)
trainer = Trainer(folder := pathlib.Path.cwd())
ranks = [Engine(folder, rank, in_memory=True) for rank in (0, 1)]
for step in range(4):
    model = trainer.publish()
    for engine in ranks:
        assert engine.advance() == {"sparse" if step else "dense"} and engine.holds(model)
    os.system(sys.argv[1])
"""


def run_ranks(folder, after_each_step, set_up=None):
    """`set_up` runs first, where its mounts are hidden from other processes."""
    command = [sys.executable, "-c", FOLLOW, after_each_step]
    if set_up is not None:
        if subprocess.run(["unshare", "-rm", "true"], check=False, capture_output=True).returncode != 0:
            pytest.skip("NOT TESTED: this user cannot mount a small disk")
        command = ["unshare", "-rm", "sh", "-c", f'{set_up} && exec "$@"', "sh", *command]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_the_next_rank_clears_what_killed_ones_left_and_still_knows_the_run(tmp_path, has_rebooted):
    assert run_ranks(tmp_path, "kill -9 $PPID").returncode == -signal.SIGKILL
    assert state_of(tmp_path) == [".holder", ".holder", ".lock", "seen"]
    with (tmp_path / "bystander").open("w+b") as bystander:
        # After a reboot, a note's numbers may well be those of another process's file.
        status = os.fstat(bystander.fileno())
        for note in tmp_path.glob("mirror/*/*.holder") if has_rebooted else ():
            numbers = f"{os.getpid()}.{bystander.fileno()}.{status.st_dev}-{status.st_ino}"
            note.rename(note.with_name(f"{note.name.split('.')[0]}.earlier-boot.{numbers}.holder"))
        engine = Engine(tmp_path, 0, in_memory=True)
        engine.advance()
        assert engine.holds(pulsepack.Follower(tmp_path / "store").load())
        assert state_of(tmp_path) == [".holder", ".lock", "seen"] and bystander.read() == b""
    shutil.rmtree(tmp_path / "store")
    Trainer(tmp_path)
    with pytest.raises(pulsepack.RollbackError):
        Engine(tmp_path, 0, in_memory=True).advance()


def test_a_small_and_full_dev_shm_does_not_matter(tmp_path):
    if tmp_path.is_relative_to("/dev/shm"):
        pytest.skip("NOT TESTED: the test's own files lie in /dev/shm")
    done = run_ranks(tmp_path, "cat /dev/zero >>/dev/shm/other", "mount -t tmpfs -o size=16k tmpfs /dev/shm")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


LITTLE_MEMORY = "echo 'MemAvailable: 64 kB' >meminfo && mount --bind meminfo /proc/meminfo"


def test_a_copy_that_memory_has_no_room_for_goes_on_disk(tmp_path):
    done = run_ranks(tmp_path, "true", LITTLE_MEMORY)
    assert done.returncode == 0 and done.stdout.count("keeping the copy on the disk") == 1, done.stderr
    assert state_of(tmp_path) == [".lock", "seen"]


@pytest.mark.parametrize(
    ("size", "after_each_step"), [("32k", "true"), ("1m", "cat /dev/zero >>mirror/other")]
)
def test_a_disk_without_room_for_it_either_is_an_error_and_no_signal(tmp_path, size, after_each_step):
    small_disk = f"mkdir mirror && mount -t tmpfs -o size={size} tmpfs mirror"
    done = run_ranks(tmp_path, after_each_step, f"{LITTLE_MEMORY} && {small_disk}")
    assert done.returncode == 1 and "IoError" in done.stderr and "free some space" in done.stderr


def test_a_later_rank_finds_the_copy_after_the_directory_was_emptied(tmp_path, trainer, ranks, own_copies):
    shutil.rmtree(tmp_path / "mirror")
    model = trainer.publish()
    ranks[0].advance()
    remove_packs(tmp_path)
    late = Engine(tmp_path, 1, in_memory=True)
    late.advance()
    assert late.holds(model) and len(own_copies()) == 1


def test_a_rank_that_takes_the_copy_back_says_so(trainer, ranks, caplog):
    for _ in range(12):
        trainer.publish()
        ranks[0].advance()
    assert "goes back" not in caplog.text
    ranks[1].advance(1)
    assert ranks[1].holds(trainer.steps[1]) and "too far past step 1" in caplog.text
