"""What pulsepack-sync does for any engine: labels, keys, outages and new runs."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent import futures

import pulsepack
import pytest
from cli_support import EXIT_CODES, wait_until
from cloud_support import Mock
from pulsepack.engines import EngineSync
from sglang_support import mock_sglang, publish
from weights_support import need


@pytest.fixture
def server():
    with mock_sglang() as server:
        yield server


@pytest.fixture
def driver(tmp_path, server):
    """Makes a new driver at each call, as a loop over `pulsepack-sync --once` does."""
    usual = {"dir": tmp_path / "policy", "api_key": "admin"}
    return lambda **more: EngineSync(tmp_path / "store", server.url, **usual | more)


def test_the_command_follows_through_a_rewind_and_a_restart(tmp_path, server):
    command = [sys.executable, "-m", "pulsepack.engines", "store", server.url, "--interval", "0.01"]
    first = publish(tmp_path / "store", 1).weights_digest
    for flags, failure, message in [
        ([], "usage", "--dir"),
        (["--dir", "policy"], "denied", "--admin-api-key"),
    ]:
        refused = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert refused.returncode == EXIT_CODES[failure] and message in refused.stderr
    refused = subprocess.run(
        [*command, "--dir", "policy", "--json"], cwd=tmp_path, capture_output=True, timeout=60
    )
    said = json.loads(refused.stderr)
    assert (said["error"], said["origin"], said["retry_later"]) == ("denied", "engine", False)
    with_key = os.environ | {"SGLANG_ADMIN_API_KEY": "admin\r\n"}
    with subprocess.Popen([*command, "--dir", "policy"], cwd=tmp_path, env=with_key) as syncing:
        try:
            wait_until(lambda: server.digest == first)
            second = publish(tmp_path / "store", 2, step=0).weights_digest
            wait_until(lambda: (server.digest, server.pause) == (second, None))
            server.restart()
            wait_until(lambda: server.digest == second)
        finally:
            syncing.terminate()
    assert (syncing.returncode, server.version[:2], server.pause) == (0, "0-", None)


def test_the_environments_key_does_not_cross_a_network_unencrypted_unasked(tmp_path, server, monkeypatch):
    publish(tmp_path / "store", 1)
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "admin")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    # The proxy stands for the network, so the other machine's name is never looked up.
    with Mock(lambda _: (401, "")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert EngineSync(tmp_path / "store", server.url, dir=tmp_path / "policy").update().step == 0
        assert not proxy.requests
        command = [
            sys.executable,
            "-m",
            "pulsepack.engines",
            tmp_path / "store",
            "http://gpu.invalid",
            "--once",
        ]
        for flags, sent in [([], None), (["--allow-plain-http"], "Bearer admin")]:
            done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
            assert proxy.requests[-1].headers["Authorization"] == sent
            assert ("--allow-plain-http" in done.stderr) == (sent is None)


def test_a_store_object_feeds_sglang_and_is_refused_for_vllm(tmp_path, server):
    obstore = need("obstore")
    from pulsepack.obstore import Obstore

    store = Obstore(obstore.store.MemoryStore())
    engine = EngineSync(store, server.url, dir=tmp_path / "policy", api_key="admin")
    for value in (1, 2):
        digest = publish(store, value).weights_digest
        assert engine.update().fetched_bytes > 0 and server.digest == digest
    with pytest.raises(pulsepack.UsageError, match="directory or URL"):
        EngineSync(store, server.url, engine="vllm").update()


def test_following_waits_for_a_late_object_and_ends_on_another_run(tmp_path, server, caplog):
    store = tmp_path / "store"
    digest = publish(store, 1).weights_digest
    [pack] = store.glob("anchors/*.pack")
    pack.rename(tmp_path / "late")
    engine = EngineSync(store, server.url, dir=tmp_path / "policy", api_key="admin")
    stop = threading.Event()
    with futures.ThreadPoolExecutor() as thread:
        following = thread.submit(engine.follow, 0.01, stop=stop)
        try:
            wait_until(lambda: "retry" in [record.kind for record in caplog.records])
            (tmp_path / "late").rename(pack)
            wait_until(lambda: server.digest == digest)
            publish(tmp_path / "other", 2)
            (tmp_path / "other" / "chain").replace(store / "chain")
            assert isinstance(following.exception(60), pulsepack.RollbackError)
        finally:
            stop.set()
    assert (server.digest, server.pause) == (digest, None)


@pytest.mark.parametrize("is_one_driver", [True, False])
@pytest.mark.parametrize(
    "prune", [False, pulsepack.Retention(keep_steps=1), pulsepack.Retention(keep_steps=3)]
)
def test_only_a_number_that_was_used_before_gets_another_label(
    tmp_path, server, driver, is_one_driver, prune
):
    engine, used = driver(), set()
    for value, step in enumerate([0, 1, 2, 3, 4, 5, 6, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9]):
        published = publish(tmp_path / "store", value, step, prune=prune, anchor_every=1)
        label = f"{step}-{published.manifest[:12]}" if step in used else str(step)
        assert (engine if is_one_driver else driver()).update().label == server.version == label
        used.add(step)


def test_a_driver_that_missed_a_step_knows_that_its_number_is_used(tmp_path, driver):
    engine = driver()
    publish(tmp_path / "store", 0, 0)
    engine.update()
    for value, step in enumerate([20, *range(1, 21)], 1):
        published = publish(tmp_path / "store", value, step)
    assert engine.update().label == f"20-{published.manifest[:12]}"


def test_the_same_model_keeps_its_label_after_a_rewind(tmp_path, driver):
    for step in range(3):
        publish(tmp_path / "store", step, step)
    pulsepack.tag(tmp_path / "store", "old", step=2)
    pulsepack.rewind(tmp_path / "store", 1)
    assert driver().update().label == "1"
    publish(tmp_path / "store", 9, 2)
    assert driver().update().label.startswith("2-")
    assert driver().update("old").label == "2"


def test_a_damaged_old_step_does_not_stop_the_driver(tmp_path, server, driver):
    publish(tmp_path / "store", 0, anchor_every=1)
    [manifest] = [
        path
        for path in (tmp_path / "store").rglob("*")
        if "manifest" in str(path.relative_to(tmp_path)) and path.is_file()
    ]
    head = publish(tmp_path / "store", 1, anchor_every=1)
    manifest.unlink()
    assert driver().update().label == f"1-{head.manifest[:12]}" and server.digest == head.weights_digest


def test_a_step_that_is_replaced_meanwhile_does_not_get_the_old_label(tmp_path, server, driver):
    publish(tmp_path / "store", 1, 1)
    again = []

    def replace_once():
        if not again:
            again.append(publish(tmp_path / "store", 2, 1))

    # The driver asks this after it has chosen the label, and before it fetches.
    server.refusals["weights_checker"] = replace_once
    pulsepack.restore(tmp_path / "store", tmp_path / "start")
    (tmp_path / "start" / "config.json").write_text("{}")
    server.settings["model_path"] = str(tmp_path / "start")
    driver().update()
    assert (server.version, server.digest) == (f"1-{again[0].manifest[:12]}", again[0].weights_digest)


def run_command(tmp_path, server, *flags):
    command = [sys.executable, "-m", "pulsepack.engines", "store", server.url, *flags]
    environment = os.environ | {"SGLANG_ADMIN_API_KEY": "admin"}
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)


def test_the_command_tells_of_a_key_once_and_starts_over_on_a_new_run(tmp_path, server):
    for run in (1, 2):
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        pulsepack.keygen(tmp_path / f"run{run}")
        published = publish(tmp_path / "store", run, key=tmp_path / f"run{run}.key")
        done = run_command(tmp_path, server, "--dir", "policy", "--once")
        if run == 2:
            assert done.returncode != 0 and done.stderr.endswith("run once with --start-over\n")
            assert server.digest != published.weights_digest
            done = run_command(tmp_path, server, "--dir", "policy", "--once", "--start-over")
        assert (done.returncode, done.stderr.count("pinned")) == (0, 1)
        assert (server.version, server.digest) == ("0", published.weights_digest)


def test_another_address_is_taken_only_with_the_same_run(tmp_path, server, driver):
    publish(tmp_path / "store", 1)
    driver().update()
    shutil.copytree(tmp_path / "store", tmp_path / "mirror")
    digest, other = (
        publish(tmp_path / name, value).weights_digest for name, value in [("mirror", 2), ("b", 3)]
    )
    place = {"dir": tmp_path / "policy", "api_key": "admin"}
    EngineSync(tmp_path / "mirror", server.url, **place).update()
    with pytest.raises(pulsepack.RollbackError):
        EngineSync(tmp_path / "b", server.url, **place).update()
    assert (server.version, server.digest) == ("1", digest)
    EngineSync(tmp_path / "b", server.url, start_over=True, **place).update()
    assert (server.version, server.digest) == ("0", other)


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_server_that_is_down_hides_no_mistake(tmp_path, is_listening):
    publish(tmp_path / "store", 1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        engine = EngineSync(tmp_path / "store", f"http://127.0.0.1:{port.getsockname()[1]}")
        with pytest.raises(pulsepack.UsageError):
            engine.update(-1)
        with pytest.raises(pulsepack.NotFoundError, match="nope"):
            engine.update("nope")


@pytest.mark.parametrize(
    "flags", [["--dir", "file"], ["--dir", "file/below"], ["--timeout", "0"], ["--interval", "inf"]]
)
def test_a_mistake_ends_the_command_at_once(tmp_path, server, flags):
    (tmp_path / "file").touch()
    assert run_command(tmp_path, server, *flags).returncode == EXIT_CODES["usage"]


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://", "http://127.0.0.1:port", "http://127.0.0.1:1/a b"])
def test_a_wrong_address_is_no_outage(tmp_path, url):
    with pytest.raises(pulsepack.UsageError, match="address"):
        EngineSync(tmp_path, url)


def test_following_outlives_a_refusal_by_the_store(tmp_path, server, monkeypatch, caplog):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    stop = threading.Event()

    def refuse(_):
        if len(bucket.requests) > 3:
            stop.set()
        return 403, "<Error><Code>AccessDenied</Code></Error>"

    with Mock(refuse) as bucket:
        EngineSync(f"s3://bucket/run?endpoint={bucket.url}", server.url, dir=tmp_path).follow(0.01, stop=stop)
    assert [record.kind for record in caplog.records] == ["retry"]


def test_waiting_outlives_a_server_that_is_down_and_ends_on_one_that_is_silent(tmp_path, caplog):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        engine = EngineSync(tmp_path, f"http://127.0.0.1:{port.getsockname()[1]}")
        with pytest.raises(pulsepack.UnavailableError, match="refused"):
            engine.wait_until_served("0" * 64, 1)
        assert [record.kind for record in caplog.records] == ["retry"]
        # It takes connections now and never answers, and a request may take half an hour.
        port.listen()
        with pytest.raises(pulsepack.UnavailableError, match="timed out"):
            engine.wait_until_served("0" * 64, 0.1)
