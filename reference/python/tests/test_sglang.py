"""SGLang's set-ups and failures that a server on a CPU cannot show. A mock stands in for it."""

import fcntl
import json
from pathlib import Path

import numpy as np
import pulsepack
import pytest
from pulsepack.engines import EngineError, EngineSync, _sglang_reload
from sglang_support import mock_sglang, publish, publish_folder

LOAD, BROKEN = "update_weights_from_disk", "Failed to update weights: no room \x1b[2J"


@pytest.fixture
def server():
    with mock_sglang() as server:
        yield server


@pytest.fixture
def store(tmp_path):
    publish(tmp_path / "store", 0)
    return tmp_path / "store"


@pytest.fixture
def driver(tmp_path, store, server):
    return lambda: EngineSync(store, server.url, dir=tmp_path / "policy", admin_key="admin")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"speculative_algorithm": "EAGLE3"}, "--speculative-algorithm 'EAGLE3'.*draft model"),
        ({"hicache_storage_backend": "file"}, "--hicache-storage-backend"),
        ({"enable_hierarchical_cache": True}, "--hicache-storage-backend 'attached later'"),
        ({"enable_lmcache": True}, "--enable-lmcache is"),
        ({"nnodes": 2}, "--nnodes 2"),
        ({"tokenizer_worker_num": 4}, "--tokenizer-worker-num 4"),
        ({"disaggregation_mode": "decode"}, "--disaggregation-mode"),
        ({"load_format": "gguf"}, "--load-format"),
        ({"quantization": "fp8"}, "--quantization"),
        ({"enable_memory_saver": True, "pp_size": 2}, "--enable-weights-cpu-backup"),
        ({"version": "0.5.9.post1"}, "1.0.1 or later"),
        ({"model_path": "/no/such/model"}, "restart it with --model-path"),
    ],
)
def test_a_set_up_that_cannot_be_kept_right_is_refused_by_name(server, driver, settings, named):
    server.settings, server.storage = settings, "attached later"
    with pytest.raises(pulsepack.UnsupportedError, match=named):
        driver().update()
    assert server.orders == []


@pytest.mark.parametrize(
    "settings",
    [
        {"speculative_algorithm": "NGRAM"},
        {"enable_hierarchical_cache": True},
        {"tp_size": 8, "dp_size": 2, "pp_size": 2},
        {"enable_memory_saver": True, "enable_weights_cpu_backup": True, "pp_size": 2},
        {"load_format": "dummy"},
        {"version": "1.10.0rc1"},
    ],
)
def test_a_harmless_set_up_is_taken(server, driver, settings):
    server.settings = settings
    assert driver().update().label == server.version


def test_the_servers_overrides_hold_for_the_step_too(tmp_path, store, server, driver):
    def publish_with(value, **config):
        publish(store, value, files={"config.json": json.dumps(config)})

    publish_with(1, sliding_window=8, rms_norm_eps=0.1)
    pulsepack.restore(store, tmp_path / "start")
    server.settings = {
        "model_path": str(tmp_path / "start"),
        "json_model_override_args": '{"sliding_window": 4}',
    }
    publish_with(2, sliding_window=16, rms_norm_eps=0.1)
    assert driver().update().step == 2
    publish_with(3, sliding_window=16, rms_norm_eps=0.2)
    with pytest.raises(pulsepack.UnsupportedError, match="rms_norm_eps"):
        driver().update()


def test_a_server_runs_on_until_it_can_flush(server, driver):
    server.refuse("flush_cache", "busy", None, "busy")
    assert driver().update().step == 0
    flush = ["pause_generation", "flush_cache"]
    assert server.orders == [
        *flush,
        "continue_generation",
        *flush,
        "update_weight_version",
        LOAD,
        "flush_cache",
        "continue_generation",
    ]


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        ("flush_cache", 400, "busy"),
        ("flush_cache", 500, "broken"),
        (LOAD, 400, "Failed to get weights iterator: no files"),
    ],
)
def test_a_failure_before_the_first_write_leaves_it_serving(
    server, driver, monkeypatch, route, status, message
):
    monkeypatch.setattr(_sglang_reload, "FLUSH_WAITS", [0, 0])
    server.refuse(route, message, message, status=status)
    with pytest.raises(EngineError):
        driver().update()
    assert (server.pause, server.version) == (None, "default")


def test_a_failed_load_goes_back_to_the_step_before(store, server, driver):
    driver().update()
    old, new = server.digest, publish(store, 1).weights_digest
    server.refuse(LOAD, BROKEN)
    with pytest.raises(EngineError, match=r"back at step 0.*no room"):
        driver().update()
    assert (server.pause, server.version, server.digest, server.orders.count(LOAD)) == (None, "0", old, 3)
    driver().update()
    assert (server.pause, server.version, server.digest) == (None, "1", new)


def test_a_failed_first_load_goes_back_to_the_starting_checkpoint(tmp_path, store, server, driver):
    publish(store, 1, files={"config.json": "{}"})
    start = pulsepack.restore(store, tmp_path / "start")
    server.path = server.settings["model_path"] = str(tmp_path / "start")
    publish(store, 2)
    server.refuse(LOAD, BROKEN)
    with pytest.raises(EngineError, match="back at"):
        driver().update()
    assert (server.pause, server.version, server.digest) == (None, "default", start.weights_digest)


def test_a_server_without_a_whole_step_stays_paused_and_is_quoted(server, driver):
    server.refuse(LOAD, BROKEN, "Failed to get weights iterator: no room")
    for _ in range(2):
        with pytest.raises(EngineError, match=r"stays paused.*no room") as raised:
            driver().update()
        assert "continue_generation" not in server.orders and "\x1b" not in str(raised.value)
        assert server.version == "none"
    assert driver().update().step == 0
    assert (server.pause, driver().update()) == (None, None)


def test_a_pause_that_was_left_behind_ends_even_if_the_next_step_is_refused(tmp_path, store, server, driver):
    pulsepack.restore(store, tmp_path / "policy")
    server.refuse("continue_generation", "lost", status=502)
    with pytest.raises(EngineError, match="lost"):
        driver().update()
    assert server.pause == "retract"
    with pulsepack.Publisher(store) as publisher:
        publisher.publish({"other": np.zeros(3)})
    with pytest.raises(pulsepack.UnsupportedError, match="'other'"):
        driver().update()
    assert (server.pause, server.version) == (None, "0")


def test_the_directory_is_checked_by_the_stores_own_digest(tmp_path, server):
    for value in 1, 2:
        published = publish(tmp_path / "quick", value, digest="xxh3")
        EngineSync(tmp_path / "quick", server.url, dir=tmp_path / "policy", admin_key="admin").update()
        assert pulsepack.digest(server.path, digest="xxh3") == published.weights_digest


def test_the_server_loads_only_the_steps_weights(tmp_path, store, server, driver):
    engine, policy = driver(), tmp_path / "policy"
    engine.update()
    first = server.digest
    publish(store, 1)
    pulsepack.Follower(store, dir=policy).prepare().commit()
    server.restart()

    def try_to_commit():
        with (policy / ".pulsepack" / "commit.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
        return 400, "a puller could write during the load"

    server.refusals[LOAD] = try_to_commit
    assert engine.update(0).step == 0 and server.digest == first

    server.restart()
    [weights] = policy.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(pulsepack.MismatchError, match="pulsepack pull"):
        engine.update(0)
    assert (server.pause, server.version) == (None, "default")


def test_a_server_that_is_starting_is_not_taken_for_paused(server, driver):
    server.is_starting = True
    driver().update()
    assert (server.pause, server.version) == (None, "0")


def test_a_pause_of_another_is_not_ended_to_flush(server, driver):
    server.pause = "in_place"
    server.refuse("flush_cache", "busy")
    with pytest.raises(pulsepack.UnavailableError, match="once it continues"):
        driver().update()
    assert "continue_generation" not in server.orders and server.version == "default"


def test_a_server_that_is_let_go_before_the_load_is_flushed_in_a_second_pause(server, driver):
    server.refusals[LOAD] = lambda: setattr(server, "pause", None)
    driver().update()
    assert "pause_generation" in server.orders[server.orders.index(LOAD) :]
    assert (server.pause, server.version) == (None, "0")


def test_a_driver_with_another_directory_ends_the_pause_that_was_left(tmp_path, store, server, driver):
    server.refuse("continue_generation", "lost", status=502)
    with pytest.raises(EngineError, match="lost"):
        driver().update()
    publish(store, 1)
    EngineSync(store, server.url, dir=tmp_path / "second", admin_key="admin").update()
    assert (server.pause, server.version) == (None, "1")


@pytest.mark.parametrize("directory", ["policy", "second"])
def test_another_run_at_another_address_needs_start_over(tmp_path, server, driver, directory):
    driver().update()
    first, other = server.digest, publish(tmp_path / "other", 5)
    arguments = {"dir": tmp_path / directory, "admin_key": "admin"}
    with pytest.raises(pulsepack.RollbackError, match="start_over"):
        EngineSync(tmp_path / "other", server.url, **arguments).update()
    assert server.digest == first
    EngineSync(tmp_path / "other", server.url, start_over=True, **arguments).update()
    assert server.digest == other.weights_digest


def test_weights_in_another_format_are_loaded_alone_into_a_server_that_has_such(
    tmp_path, store, server, driver
):
    for folder in ("start", "step"):
        (tmp_path / folder).mkdir()
        for name in ("config.json", "pytorch_model.bin", "pytorch_model_ema.bin"):
            (tmp_path / folder / name).write_text(json.dumps({"_name": name}))
    server.settings["model_path"] = str(tmp_path / "start")
    publish_folder(store, tmp_path / "step")
    driver().update()
    assert [it.resolve().name for it in Path(server.path).glob("*.bin")] == ["pytorch_model.bin"]
