"""The package inside a trainer's process, which forks, has daemon threads, and may race with itself."""

import contextlib
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pulsepack
import pytest

PRELUDE = """
import fcntl, os, sys, threading, time
import numpy as np, pulsepack, pulsepack.loco

weights = {"w": np.ones(1_500_000, np.float32)}
publisher = pulsepack.Publisher("store", options=pulsepack.Options(threads=2))

def publish(**options):
    weights["w"][:5] += 1
    return publisher.publish(weights, **options)

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0

def idle_child():
    waiting, release = os.pipe()
    started, start = os.pipe()
    if os.fork() == 0:
        os.close(release)
        os.write(start, b".")
        os.read(waiting, 1)
        os._exit(0)
    os.read(started, 1)
"""


def run_program(folder, text, exit_code=0):
    program = PRELUDE + textwrap.dedent(text)
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == exit_code, done.stderr


def test_a_child_exits_or_goes_on_with_the_parents_objects(tmp_path):
    run_program(
        tmp_path,
        """
        publish(wait=False).result()
        follower = pulsepack.Follower("store")
        held = follower.load()
        in_child(lambda: None)
        in_child(lambda: (publish(), publish(wait=False), publisher.close(), follower.prepare(held).commit()))
        assert publish().step == 3
        follower.prepare(held).commit()
        assert np.array_equal(held["w"], weights["w"])
        """,
    )


def test_a_child_is_refused_an_object_that_was_in_use_and_holds_none_of_its_locks(tmp_path):
    run_program(
        tmp_path,
        """
        def is_refused():
            try:
                publish()
            except pulsepack.UsageError as error:
                assert "forked" in str(error)
                return publisher.close()
            sys.exit(1)

        publish()
        with open("store/.lock") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            upload = publish(wait=False)
            while not any("step1" in name for name in os.listdir("store/manifests")):
                time.sleep(0.01)
            in_child(is_refused)
            idle_child()
            fcntl.flock(gate, fcntl.LOCK_UN)
        upload.result()

        mirror = pulsepack.Follower("store", dir="mirror")
        update = mirror.prepare()
        trainer = pulsepack.loco.Trainer("rounds", {"w": np.ones(8, np.float32)}, rank=0, state_dir="state")
        idle_child()
        update.commit()
        trainer.close()
        publish()
        assert mirror.prepare().step == 2
        pulsepack.loco.Trainer("rounds", {"w": np.ones(8, np.float32)}, rank=0, state_dir="state").close()
        """,
    )


@pytest.mark.parametrize("view", ["weights", '{"w": weights["w"].reshape(1000, -1).T}'])
@pytest.mark.parametrize("call", ["pulsepack.digest(view)", "publisher.publish(view)"])
def test_a_daemon_thread_in_a_call_leaves_the_exit_code_alone(tmp_path, view, call):
    program = f"""
        view, has_worked = {view}, threading.Event()
        def work():
            while True:
                {call}
                has_worked.set()
        threading.Thread(target=work, daemon=True).start()
        has_worked.wait()
        sys.exit(5)
    """
    for _ in range(2):
        run_program(tmp_path, program, exit_code=5)


def test_every_acknowledged_step_loads_although_weights_change_in_a_publish(tmp_path):
    random = np.random.default_rng(0)
    weights = {name: random.integers(0, 2**14, 1_000_000, np.uint16).view(np.float16) for name in "abc"}
    acknowledged = []
    stop = threading.Event()

    def train():
        for tensor in weights.values():
            tensor.view(np.uint16)[random.integers(0, tensor.size, 3000)] ^= 1

    def keep_training():
        while not stop.is_set():
            train()

    with pulsepack.Publisher(tmp_path) as publisher:
        for step in range(0, 24, 2):
            stop.clear()
            (optimizer := threading.Thread(target=keep_training)).start()
            with contextlib.suppress(pulsepack.BadCheckpointError):
                acknowledged.append(publisher.publish(weights, step))
            stop.set()
            optimizer.join()
            train()
            acknowledged.append(publisher.publish(weights, step + 1))
    for step in acknowledged:
        assert pulsepack.digest(pulsepack.Follower(tmp_path).load(step.step)) == step.weights_digest


def test_a_rewind_with_the_same_bytes_takes_followers_back(tmp_path):
    def weights(step):
        return {"w": np.full(8, step, np.float32)}

    with pulsepack.Publisher(tmp_path) as publisher:
        for step in range(6):
            publisher.publish(weights(step), step)
        follower = pulsepack.Follower(tmp_path)
        held = follower.load()
        assert not publisher.publish(weights(3), 3, rewind=True).was_there
        assert publisher.publish(weights(3), 3, rewind=True).was_there
        follower.prepare(held).commit()
        assert (follower.held.step, held["w"][0]) == (3, 3)
        head = pulsepack.rewind(tmp_path, 1)
        follower.prepare(held).commit()
        assert (follower.held, held["w"][0]) == (head, 1)
        assert publisher.publish(weights(9)).step == 2
        follower.prepare(held).commit()
        assert held["w"][0] == 9
