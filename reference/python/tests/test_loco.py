"""PULSELoCo against a transcription of its formulas, and between processes. The weights are simulated."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pulsepack
import pytest
from pulsepack import _core, loco

F32 = np.float32
ONE_THREAD = pulsepack.Options(threads=1)
CASTS = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
}


def named(flat):
    return {"weight": flat[:-38].reshape(-1, 50), "bias": flat[-38:-1], "scale": flat[-1:].reshape(())}


def same_bits(a, b):
    return a.tobytes() == b.tobytes()


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    _core.force_instruction_set(request.param)
    yield
    _core.force_instruction_set(_core.instruction_sets()[0])


def passes(gate, theta, s):
    if gate == "everything":
        return np.ones(len(s), bool)
    before, after = theta.astype(CASTS[gate]), (theta - s).astype(CASTS[gate])
    return before.view(f"u{before.itemsize}") != after.view(f"u{after.itemsize}")


def decoded(payload, size):
    sent = np.zeros(size, F32)
    loco.take_back(named(sent), payload, options=ONE_THREAD)
    return sent


# Covers LOCO-1, LOCO-3.
@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("gate", [*CASTS, "everything"])
def test_fifty_rounds_match_numpy_bit_for_bit(gate):
    random, size, lr, mu = np.random.default_rng(0), 2038, F32(0.7), F32(0.9)
    scale = np.where(np.arange(size) % 9 == 0, 1e-37, 1).astype(F32)  # a ninth has subnormal updates
    theta = random.normal(0, 0.02, size).astype(F32) * scale
    momentum, errors = np.zeros(size, F32), np.zeros((3, size), F32)
    our_theta, our_momentum, our_errors = theta.copy(), momentum.copy(), errors.copy()
    shares = []
    for number in range(1, 51):
        total, payloads = np.zeros(size, F32), []
        for rank in range(3):
            local = theta + random.normal(0, 1e-5 if "f8" not in gate else 2e-4, size).astype(F32) * scale
            s = errors[rank] + (theta - local)
            mask = passes(gate, theta, s)
            errors[rank] = np.where(mask, 0, s)
            total = total + np.where(mask, s, 0)
            shares.append(mask.mean())

            arguments = named(our_theta), named(local), named(our_errors[rank])
            payloads.append(loco.contribute(*arguments, rank, round=number, gate=gate, options=ONE_THREAD))
            assert same_bits(decoded(payloads[-1], size) + our_errors[rank], s)
        g = total / F32(3)
        momentum = mu * momentum + g
        theta = theta - lr * (g + mu * momentum)
        digest = loco.outer_step(named(our_theta), named(our_momentum), payloads, options=ONE_THREAD)
        assert same_bits(our_theta, theta)
        assert same_bits(our_momentum, momentum)
        assert same_bits(our_errors, errors)
    assert digest == pulsepack.digest(named(theta))
    assert gate == "everything" or 0.01 < np.mean(shares) < 0.7


def test_refusals_have_their_class_and_change_nothing(tmp_path, cli):
    for name in "ours", "theirs":
        pulsepack.keygen(tmp_path / name)
    theta, momentum, error = np.ones(88, F32), np.zeros(88, F32), np.zeros(88, F32)
    strided = np.arange(176, dtype=F32)[::2]
    payload = loco.contribute(named(theta), named(strided), named(error), 2, key=tmp_path / "theirs.key")
    with pytest.raises(pulsepack.UntrustedError, match="unknown signer"):
        loco.outer_step(named(theta), named(momentum), [payload], trust=tmp_path / "ours.pub")
    with pytest.raises(pulsepack.ConflictError, match="repeats the rank 2"):
        loco.outer_step(named(theta), named(momentum), [payload, bytearray(payload)])
    with pytest.raises(pulsepack.WrongBaseError, match="rank 2 started from the wrong theta"):
        loco.outer_step(named(momentum), named(theta), [payload])
    with pytest.raises(pulsepack.BadCheckpointError, match="'bias'"):
        loco.contribute(named(theta), named(theta * F32("nan")), named(error))
    with pytest.raises(pulsepack.UsageError, match="contiguous"):
        loco.outer_step(named(strided), named(momentum), [payload])
    with pytest.raises(pulsepack.UsageError, match="F64"):
        loco.contribute(named(theta), named(np.ones(88)), named(error))
    with pytest.raises(pulsepack.UsageError, match="no gate"):
        loco.contribute(named(theta), named(theta), named(error), gate="int8")
    assert (theta == 1).all()
    assert not momentum.any()
    assert not error.any()

    (tmp_path / "bundle").write_bytes(payload)
    shown = cli.json("inspect", "bundle", "--trust", "theirs.pub")
    assert (shown["kind"], shown["rank"], shown["gate"], shown["entries"]) == ("contribution", 2, "bf16", 88)


def test_rounds_share_a_store_with_a_chain_that_is_swept(tmp_path, cli):
    theta = named(np.ones(88, F32))
    with (
        loco.Trainer(tmp_path / "store", theta, rank=0) as trainer,
        pulsepack.Publisher(tmp_path / "store") as chain,
    ):
        for step in range(3):
            trainer.sync(named(np.full(88, step, F32)))
            chain.publish(theta, step)
        trainer.snapshot()

    def ours():
        return {
            path
            for name in ("rounds", "contributions", "snapshots")
            for path in tmp_path.glob(f"store/{name}/*")
        }

    before = ours()
    cli.json("prune", "store", "--keep-steps", "1", "--orphans")
    assert ours() == before
    shown = cli.json("inspect", "store/rounds/0000000003.round")
    assert (shown["theta"], len(shown["members"])) == (trainer.digest, 1)
    assert cli.json("inspect", "store/snapshots/0000000003.snapshot")["round"] == 3


class Processes:
    """Runs loco_trainer.py, and leaves none behind."""

    def __init__(self, store, folder):
        self.store, self.folder, self.started = store, folder, []

    def start(self, rank, *more):
        script = Path(__file__).with_name("loco_trainer.py")
        command = [sys.executable, script, self.store, self.folder, str(rank), *more]
        self.started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return self.started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.started:
            process.kill()
            process.communicate()


def lines_until(process, wanted):
    lines = []
    while not lines or not wanted(lines[-1]):
        lines.append(json.loads(process.stdout.readline()))
    return lines


# Covers LOCO-33.
def test_a_trainer_is_killed_in_mid_round_and_all_end_on_one_digest(tmp_path, cli):
    if not (minio := os.environ.get("PULSEPACK_TEST_MINIO")):
        assert os.environ.get("CI") != "true"
        pytest.skip("NOT TESTED: there is no MinIO; run the tests through tools/with-servers")
    pulsepack.keygen(tmp_path / "trainer")
    store = f"s3://pulsepack-test/loco-{time.time_ns()}?endpoint={minio}"
    with Processes(store, tmp_path) as processes:
        # Rank 0 holds round 3 open, so that rank 2 dies with its contribution made and its fate unknown.
        first, second, victim = processes.start(0, "1", "3", "6"), processes.start(1), processes.start(2)
        for process in second, victim:
            lines_until(process, lambda line: line["round"] == 0)
        (tmp_path / "go-1").touch()
        lines_until(victim, lambda line: line["round"] == 2)
        saved = tmp_path / "2" / "trainer-state.snapshot"
        while cli.json("inspect", saved)["round"] != 2:
            time.sleep(0.01)
        victim.send_signal(signal.SIGKILL)
        assert victim.wait() == -signal.SIGKILL
        (tmp_path / "go-3").touch()
        alone = lines_until(second, lambda line: line["round"] == 5)
        assert [line["members"] for line in alone[-2:]] == [[0, 1], [0, 1]]

        revived = processes.start(2)
        resumed = json.loads(revived.stdout.readline())
        assert (resumed["round"], resumed["digest"]) == (5, alone[-1]["digest"])
        assert resumed["error"] > 0
        (tmp_path / "go-6").touch()
        ends = [
            lines_until(process, lambda line: line["round"] == 8)[-1] for process in (first, second, revived)
        ]
        assert len({end["digest"] for end in ends}) == 1
        assert [end["members"] for end in ends] == [[0, 1, 2]] * 3
