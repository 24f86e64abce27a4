"""The driver's /ready, /status and /metrics."""

import contextlib
import json
import socket
import threading
import time

import pulsepack
import pytest
from cli_support import tree, wait_until
from fleet_support import StandIns, fetch, following, free_address
from prometheus_client.parser import text_string_to_metric_families
from pulsepack.engines import EngineSync, _member
from sglang_support import publish


class Watched:
    def __init__(self, fleet, store):
        self.store, self.address = store, free_address()
        self.first, self.second = fleet.many(2)
        publish(store, 0)

    @contextlib.contextmanager
    def following(self, **arguments):
        engine = EngineSync(self.store, [self.first.url, self.second.url], **arguments)
        with following(engine, listen=self.address):
            yield

    def ready(self, query=""):
        return fetch(self.address, f"/ready?{query}")[0]

    def second_says(self, status, reason=""):
        def says():
            answer = fetch(self.address, f"/ready?server={self.second.url}")
            return answer[0] == status and reason in answer[1]

        wait_until(says)

    def metrics(self):
        families = text_string_to_metric_families(fetch(self.address, "/metrics")[1])
        return {
            (
                it.name.removeprefix("pulsepack_sync_"),
                *(it.labels[name] for name in sorted(it.labels)),
            ): it.value
            for family in families
            for it in family.samples
        }


@pytest.fixture
def watched(tmp_path):
    with StandIns() as fleet:
        yield Watched(fleet, tmp_path / "store")


def test_a_server_is_ready_only_while_it_serves_a_step(watched):
    watched.second.may_prepare.clear()
    with watched.following():
        wait_until(lambda: watched.ready("count=1") == 200)
        watched.second_says(503, "no step")
        assert (watched.ready(), watched.ready(f"server={watched.first.url}/")) == (503, 200)
        watched.second.may_prepare.set()
        wait_until(lambda: watched.ready() == 200)

        watched.second.may_prepare.clear()
        watched.second.restart()
        watched.second_says(503, "no step")
        watched.second.may_prepare.set()
        watched.second_says(200)

        watched.second.is_paused = True
        watched.second_says(503, "paused")
        watched.second.is_paused = False
        watched.second_says(200)

        watched.second.may_load.clear()
        publish(watched.store, 1)
        watched.second_says(503, "paused")
        watched.second.may_load.set()
        watched.second_says(200)
    assert watched.ready() is None


def test_readiness_is_kept_up_during_a_long_fetch_and_ends_when_nobody_looks(watched, monkeypatch):
    monkeypatch.setattr(_member, "_WATCH_SECONDS", 0.05)
    monkeypatch.setattr(_member, "_TRUSTED_SECONDS", 1.0)
    may_tell = threading.Event()
    engine = EngineSync(watched.store, watched.second.url)
    with following(engine, listen=watched.address, on_sync=lambda it: it.step == 0 or may_tell.wait()):
        try:
            watched.second_says(200)
            watched.second.may_prepare.clear()
            publish(watched.store, 1)
            wait_until(lambda: watched.second.worker["prepared"])
            watched.second.is_paused = True
            watched.second_says(503, "paused")
            watched.second.is_paused = False
            watched.second_says(200)
            watched.second.may_prepare.set()
            watched.second_says(503, "has not answered")
        finally:
            may_tell.set()


def test_a_step_of_another_run_is_not_ready(watched, tmp_path):
    publish(tmp_path / "other", 7)
    EngineSync(tmp_path / "other", watched.second.url).update()
    watched.second.error = pulsepack.RollbackError("another run")
    with watched.following():
        watched.second_says(503, "no step of this store")
        wait_until(lambda: "start_over=True" in fetch(watched.address, "/status")[1])


def test_a_sidecar_outlives_a_step_that_does_not_fit(watched):
    with following(EngineSync(watched.store, watched.second.url), listen=watched.address):
        watched.second_says(200)
        watched.second.error = pulsepack.UnsupportedError("no fit")
        publish(watched.store, 1)
        wait_until(lambda: "no fit" in fetch(watched.address, "/status")[1])
        time.sleep(0.3)
        assert watched.ready() == 200
        watched.second.error = None
        publish(watched.store, 2)
        wait_until(lambda: watched.ready("step=2") == 200)


def test_lag_in_steps(watched):
    pulsepack.tag(watched.store, "prod", step=0)
    with watched.following(max_lag_steps=2, tag="prod"):
        watched.second_says(200)
        watched.second.may_prepare.clear()
        for step, status in [(1, 200), (2, 200), (3, 503)]:
            publish(watched.store, step)
            pulsepack.tag(watched.store, "prod", step=step)
            wait_until(lambda step=step: watched.metrics()["lag_steps", watched.second.url] == step)
            assert watched.ready(f"server={watched.second.url}") == status
        watched.second.may_prepare.set()
        wait_until(lambda: watched.ready("step=3") == 200)
        # A step that was rolled back is never close enough.
        watched.second.may_prepare.clear()
        pulsepack.tag(watched.store, "prod", step=2)
        watched.second_says(503, "has step 3, and step 2 is wanted")
        watched.second.may_prepare.set()


def test_lag_in_seconds_grows_behind_the_head_and_in_an_outage(watched):
    with watched.following(max_lag_seconds=0.3):
        watched.second_says(200)
        watched.second.may_prepare.clear()
        publish(watched.store, 1)
        watched.second_says(503, "last known")
        watched.second.may_prepare.set()
        watched.second_says(200)
        (watched.store / "chain").rename(watched.store / "away")
        watched.second_says(503, "last known")
        assert "no chain" in json.loads(fetch(watched.address, "/status")[1])["error"]
        assert watched.metrics()["store_errors_total", "not_found"] > 0
        (watched.store / "away").rename(watched.store / "chain")
        watched.second_says(200)


def test_a_trainer_asks_for_a_step(watched):
    with watched.following():
        wait_until(lambda: watched.ready("step=0") == 200)
        watched.second.may_prepare.clear()
        publish(watched.store, 1, step=5)
        wait_until(lambda: watched.ready("step=4&count=1") == 200)
        assert (watched.ready("step=4"), watched.ready("step=6&count=1")) == (503, 503)
        watched.first.may_prepare.clear()
        publish(watched.store, 2, step=4)
        assert watched.ready("step=4&count=1") == 503
        watched.first.may_prepare.set()
        watched.second.may_prepare.set()


def test_metrics_and_status_say_what_happened(watched):
    first, second = watched.first.url, watched.second.url
    with watched.following():
        wait_until(lambda: watched.ready() == 200)
        watched.second.error = pulsepack.UnsupportedError("no fit")
        published = publish(watched.store, 1, step=3)
        wanted = {
            ("servers",): 2,
            ("head_step",): 3,
            ("step", first): 3,
            ("step", second): 0,
            ("lag_steps", second): 3,
            ("ready", second): 1,
            ("pause_seconds_count", first): 2,
            ("pause_seconds_bucket", "+Inf", second): 1,
            ("fetched_bytes_total", first): 200,
            ("full_reloads_total", first): 1,
            ("errors_total", "unsupported", first): 0,
            ("errors_total", "unsupported", second): 1,
        }
        wait_until(lambda: wanted.items() <= watched.metrics().items())
        status = json.loads(fetch(watched.address, "/status")[1])
    assert (status["step"], status["manifest"], status["error"]) == (3, published.manifest, None)
    assert [(it["label"], it["error"]) for it in status["servers"]] == [
        ("3", None),
        ("0", "worker 0: no fit"),
    ]
    assert status["servers"][1]["lag_seconds"] > 0


def test_the_routes_only_read_and_pass_no_mistake(watched):
    with watched.following():
        wait_until(lambda: watched.ready() == 200)
        before = tree(watched.store)
        for query in "sever=x", "count=0", "count=", "step=-1", "step=1&step=0", "step=" + "9" * 5000:
            assert watched.ready(query) == 400, query
        assert watched.ready("server=http://127.0.0.1:1") == fetch(watched.address, "/")[0] == 404
        assert fetch(watched.address, "/ready", "POST")[0] == 501
        assert fetch(watched.address, "/ready", "HEAD") == (200, "")
        assert fetch(watched.address.replace(".0.1:", ".0.2:"), "/ready")[0] is None
        host, port = watched.address.split(":")
        with socket.create_connection((host, int(port))):
            assert watched.ready() == 200
        with pytest.raises(pulsepack.IoError, match="cannot listen"):
            EngineSync(watched.store, watched.first.url).follow(listen=watched.address)
    assert tree(watched.store) == before and watched.first.pauses == 1
