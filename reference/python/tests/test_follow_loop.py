"""Waiting for steps, and what updates and publishes cost. The weights are simulated."""

import shutil
import threading
import time

import numpy as np
import pulsepack
import pytest


def weights_at(step):
    weights = np.random.default_rng(0).standard_normal(300_000, np.float32)
    weights[: 100 * step] += step
    return {"w": weights, "frozen": np.arange(4, dtype=np.float32)}


def test_wait_needs_no_store_and_ends_at_the_step_or_the_timeout(tmp_path):
    follower = pulsepack.Follower(tmp_path / "store")
    assert follower.poll() is None
    assert follower.wait(timeout=0.02) is None
    with pulsepack.Publisher(tmp_path / "store") as publisher:
        later = threading.Timer(0.05, publisher.publish, [weights_at(0), 5])
        later.start()
        assert follower.wait(3, timeout=60, interval=0.01) == 5
        later.join()
        assert follower.wait(6, timeout=0) is None
        follower.load()
        assert follower.wait(timeout=0) is None
        publisher.publish(weights_at(1), 5, rewind=True)
        assert follower.wait(timeout=0) == 5


@pytest.mark.parametrize("verify", ["digest", "checksum"])
def test_updates_come_with_their_costs(tmp_path, verify):
    weights, seen = weights_at(0), []
    with pulsepack.Publisher(tmp_path) as publisher:
        assert publisher.publish(weights_at(0)).changed_share is None
        published = publisher.publish(weights_at(1))
        assert (published.changed_elements, published.compared_elements) == (100, 300_004)
        assert published.delta_size < published.costs.uploaded_bytes < published.delta_size + 5000
        assert min(published.costs.encode_seconds, published.costs.commit_seconds) > 0
        for update in pulsepack.Follower(tmp_path, verify=verify).updates(weights, timeout=0):
            update.commit()
            seen.append(update.step)
            if update.step < 3:
                published = publisher.publish(weights_at(update.step + 1))
    assert seen == [1, 2, 3] and np.array_equal(weights["w"], weights_at(3)["w"])
    costs = update.costs
    assert published.delta_size <= costs.fetched_bytes < published.delta_size + 5000
    assert min(costs.fetch_seconds, costs.decode_seconds, costs.commit_seconds) > 0
    assert (costs.verify_seconds > 0) == (verify == "digest")


@pytest.mark.parametrize("has_mirror", [False, True])
def test_an_update_gives_whole_tensors_on_request(tmp_path, has_mirror):
    follower = pulsepack.Follower(tmp_path / "store", dir=tmp_path / "mirror" if has_mirror else None)
    weights = None if has_mirror else weights_at(5)
    with pulsepack.Publisher(tmp_path / "store") as publisher:
        publisher.publish(weights_at(0))
        follower.prepare(weights).commit()
        publisher.publish(weights_at(1))
    update = follower.prepare(weights)
    assert [len(patch.indices) for patch in update.patches()] == [100]
    (patch,) = update.patches(dense=True)
    assert patch.indices is None and np.array_equal(patch.values, weights_at(1)["w"])
    assert update.shapes == {"frozen": (4,), "w": (300_000,)}
    assert update.whole("frozen").tolist() == [0, 1, 2, 3]


@pytest.fixture(params=["tensors", "partial", "shared directory"])
def behind(request, tmp_path, monkeypatch):
    """A follower at step 0 of a signed store at step 1, which was opened before a change of directory."""
    monkeypatch.chdir(tmp_path)
    pulsepack.keygen("k")
    settings = {"partial": {"partial": True}, "shared directory": {"dir": "shared"}}.get(request.param, {})
    follower = pulsepack.Follower("store", trust="k.pub", **settings)
    weights = None if "dir" in settings else {f"module.{name}": it for name, it in weights_at(5).items()}
    with pulsepack.Publisher("store", key="k.key") as publisher:
        publisher.publish(weights_at(0))
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        follower.prepare(weights).commit()
        publisher.publish(weights_at(1))
    return follower, weights


def test_updates_waits_for_a_late_pack_and_says_so_once(tmp_path, behind, caplog, monkeypatch):
    follower, weights = behind
    [pack] = tmp_path.glob("store/deltas/*.pack")
    pack.rename(tmp_path / "late")
    pauses = []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            (tmp_path / "late").rename(pack)

    monkeypatch.setattr(time, "sleep", sleep)
    assert next(follower.updates(weights, interval=10)).step == 1
    assert pauses == [20, 30, 30]
    assert [record.kind for record in caplog.records].count("retry") == 1


@pytest.mark.parametrize(
    ("lost", "error"), [("deltas/*.pack", pulsepack.MissingError), ("chain", pulsepack.NotFoundError)]
)
def test_a_timeout_raises_an_error_that_lasts(tmp_path, behind, lost, error):
    follower, weights = behind
    next((tmp_path / "store").glob(lost)).unlink()
    with pytest.raises(error) as raised:
        next(follower.updates(weights, timeout=0.05, interval=0.01))
    assert raised.value.retry_later


def test_updates_ends_on_an_error_that_waiting_cannot_mend(tmp_path, behind, monkeypatch):
    follower, weights = behind
    shutil.rmtree(tmp_path / "store")
    with pulsepack.Publisher(tmp_path / "store") as publisher:
        publisher.publish(weights_at(2))
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    for call in (follower.wait, lambda: next(follower.updates(weights))):
        with pytest.raises(pulsepack.UntrustedError):
            call()


def test_names_come_from_the_chain_that_the_follower_has_seen(tmp_path):
    """A stale cache serves an older chain, whose head has other names."""
    follower, weights = pulsepack.Follower(tmp_path, partial=True), {"model.new": np.zeros(2)}
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish({"old": np.ones(2)})
        older = (tmp_path / "chain").read_bytes()
        publisher.publish({"new": np.ones(2)})
    assert follower.poll().step == 1
    (tmp_path / "chain").write_bytes(older)
    follower.prepare(weights).commit()
    assert weights["model.new"].all()


def test_a_partial_follower_matches_the_names_that_a_later_step_adds(tmp_path):
    follower = pulsepack.Follower(tmp_path, partial=True)
    weights = {"module.a": np.zeros(2), "module.b": np.zeros(2)}
    with pulsepack.Publisher(tmp_path) as publisher:
        for names in ("a", "ab"):
            publisher.publish({name: np.ones(2) for name in names})
            follower.prepare(weights).commit()
            assert [name[-1] for name, tensor in weights.items() if tensor.all()] == list(names)


@pytest.mark.parametrize("name, size", [("w", 5), ("other", 9)])
def test_updates_end_at_once_for_another_model(tmp_path, caplog, name, size):
    pulsepack.Publisher(tmp_path).publish({"w": np.ones(9, np.float32)})
    with pytest.raises(pulsepack.WrongBaseError) as raised:
        next(pulsepack.Follower(tmp_path).updates({name: np.zeros(size, np.float32)}, timeout=5))
    assert (raised.value.origin, raised.value.retry_later, caplog.records) == ("tensors", False, [])


def test_a_directory_that_is_ahead_of_the_chain_says_so_once(tmp_path, caplog):
    chain = tmp_path / "store" / "chain"
    with pulsepack.Publisher(chain.parent) as publisher:
        publisher.publish(weights_at(0))
        older = chain.read_bytes()
        publisher.publish(weights_at(1))
    pulsepack.Follower(chain.parent, dir=tmp_path / "shared").prepare().commit()
    chain.write_bytes(older)
    restarted = pulsepack.Follower(chain.parent, dir=tmp_path / "shared")
    for _ in range(3):
        with pytest.raises(pulsepack.Error, match="older"):
            restarted.prepare()
    assert [record.kind for record in caplog.records] == ["stale_chain"]


@pytest.mark.parametrize("has_dir", [False, True])
def test_a_follower_of_a_tag_goes_wherever_that_moves(tmp_path, has_dir):
    store = tmp_path / "store"
    with pytest.raises(pulsepack.UsageError, match="cannot be a tag"):
        pulsepack.Follower(store, tag="7")
    follower = pulsepack.Follower(store, tag="prod", dir=tmp_path / "copy" if has_dir else None)
    weights = None if has_dir else weights_at(0)
    with pulsepack.Publisher(store) as publisher:
        for step in range(4):
            publisher.publish(weights_at(step), step)
        with pytest.raises(pulsepack.NotFoundError, match="prod"):
            follower.wait(timeout=0.02)

        def steps_taken():
            return [update.commit() or update.step for update in follower.updates(weights, timeout=0)]

        for step in (2, 1, 3):
            pulsepack.tag(store, "prod", step=step)
            assert (follower.wait(timeout=0), steps_taken()) == (step, [step])
        # The tag stays with the step that this abandons.
        publisher.publish(weights_at(9), 3, rewind=True)
        assert steps_taken() == [] and follower.prepare(weights) is None
    held = pulsepack.digest(tmp_path / "copy" if has_dir else weights)
    assert (
        held
        == pulsepack.digest(weights_at(3))
        == pulsepack.digest(pulsepack.Follower(store, tag="prod").load())
    )
