"""pulsepack-sync against a mock of SGLang's routes."""

import json
import os
import subprocess
import sys
import threading
from concurrent import futures

import numpy as np
import pulsepack
import pytest
from cli_support import EXIT_CODES, wait_until
from cloud_support import Mock
from pulsepack.engines import EngineError, EngineSync
from sglang_support import mock_sglang
from weights_support import need


@pytest.fixture
def server():
    with mock_sglang() as server:
        yield server


def publish(store, value, step=None):
    with pulsepack.Publisher(store) as publisher:
        return publisher.publish({"w": np.full(9, value, np.float32)}, step, rewind=True).weights_digest


def test_the_command_follows_through_a_rewind_and_a_restart(tmp_path, server):
    command = [sys.executable, "-m", "pulsepack.engines", "store", server.url, "--interval", "0.01"]
    first = publish(tmp_path / "store", 1)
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
            second = publish(tmp_path / "store", 2, step=0)
            wait_until(lambda: (server.digest, server.pause) == (second, None))
            server.digest, server.version = None, "default"
            wait_until(lambda: server.digest == second)
        finally:
            syncing.terminate()
    assert (syncing.returncode, server.version[:2], server.pause) == (0, "0-", None)


def test_a_server_that_refuses_stays_paused_and_is_quoted(tmp_path, server):
    digest, server.refusal = publish(tmp_path / "store", 1), "no room \x1b[2J"
    engine = EngineSync(tmp_path / "store", server.url, dir=tmp_path / "policy", api_key="admin")
    with pytest.raises(EngineError, match=r"stays paused.*no room") as raised:
        engine.update()
    assert server.pause == "retract" and "\x1b" not in str(raised.value)
    server.refusal = None
    assert engine.update().step == 0
    assert (server.digest, server.pause, engine.update()) == (digest, None, None)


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
        digest = publish(store, value)
        assert engine.update().fetched_bytes > 0 and server.digest == digest
    with pytest.raises(pulsepack.UsageError, match="directory or URL"):
        EngineSync(store, server.url, engine="vllm").update()


def test_following_waits_for_a_late_object_and_ends_on_another_run(tmp_path, server, caplog):
    store = tmp_path / "store"
    digest = publish(store, 1)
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
