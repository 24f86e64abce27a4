"""Waiting for steps, and what updates and publishes cost. The weights are simulated."""

import threading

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
