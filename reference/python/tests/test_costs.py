"""Costs that must follow the change, and not the count of tensors or steps. The weights are simulated."""

import threading

import numpy as np
import pulsepack
import pytest
from weights_support import make_steps, need, same


def experts(count):
    rows = np.random.default_rng(0).standard_normal((count, 16)).astype(np.float16)
    return {f"experts.{i}.weight": row for i, row in enumerate(rows)}


def stored_size(store):
    return sum(path.stat().st_size for path in store.glob("*/*"))


def test_a_step_that_changes_one_of_many_tensors_is_small_and_says_its_size(tmp_path):
    weights = experts(20_000)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(weights)
        before = stored_size(tmp_path)
        weights["experts.7.weight"][3] += 1
        published = publisher.publish(weights)
    assert published.delta_size == stored_size(tmp_path) - before < 50_000
    assert same(pulsepack.Follower(tmp_path).load(), weights)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_an_idle_poll_views_no_tensor_and_sees_a_replaced_one(tmp_path, monkeypatch, framework):
    need(framework)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(experts(5))
    follower = pulsepack.Follower(tmp_path)
    held = follower.load(framework=framework)
    with monkeypatch.context() as patch:
        patch.delattr("pulsepack._follower.views_of")
        assert follower.prepare(held) is None
    held["experts.2.weight"] = held["experts.2.weight"] * 2
    with pytest.raises(pulsepack.WrongBaseError):
        follower.prepare(held)


def test_the_search_for_a_base_fetches_manifests_side_by_side(tmp_path):
    obstore = need("obstore")
    from pulsepack.obstore import Obstore

    class Watched(Obstore):
        """The manifest of step 30 arrives only once that of the next step to try has been asked for."""

        next_is_asked_for = threading.Event()
        overlapped = False

        def watch(self, key):
            if key.endswith(".step29.manifest"):
                self.next_is_asked_for.set()
            if key.endswith(".step30.manifest"):
                self.overlapped = self.next_is_asked_for.wait(30)

        def get(self, key, known):
            self.watch(key)
            return super().get(key, known)

        def get_range(self, key, offset, size):
            self.watch(key)
            return super().get_range(key, offset, size)

    steps = make_steps(40)
    with pulsepack.Publisher(tmp_path) as publisher:
        for weights in steps:
            publisher.publish(weights)
    store = Watched(obstore.store.LocalStore(tmp_path))
    pulsepack.Follower(store).prepare(steps[5]).commit()
    assert store.overlapped and same(steps[5], steps[-1])


def test_whole_tensors_do_not_each_look_at_all_the_others(tmp_path, monkeypatch):
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(experts(5))
        publisher.publish({name: -tensor for name, tensor in experts(5).items()})
    update = pulsepack.Follower(tmp_path).prepare(experts(5))
    update.whole("experts.0.weight")
    monkeypatch.delattr("pulsepack._follower.framework_of")
    assert all((update.whole(name) == -tensor).all() for name, tensor in experts(5).items())
