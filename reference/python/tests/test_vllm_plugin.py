"""The parts of the vLLM plug-in that need no vLLM. engine_tests/ has the rest, against a real server."""

import fcntl
import http.server
import json
import shutil
import sys
import threading
import types

import numpy as np
import pulsepack
import pytest
from pulsepack.engines import EngineSync
from pulsepack.engines._feed_directories import remove_copies_on_disk
from pulsepack.engines._vllm_plugin import check_version, register


@pytest.mark.parametrize("version", ["0.35.0", "0.35.1rc1+cpu", "0.100.2", "1.0.0", "0.1.dev9+g1234", "dev"])
def test_versions_that_are_not_known_to_be_too_old_pass(version):
    check_version(version)


@pytest.mark.parametrize("version", ["0.34.0", "0.9.2", "0.34.1.dev3+g1234"])
def test_the_driver_names_a_vllm_that_is_too_old(tmp_path, version):
    class OldServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200 if self.path in ("/health", "/version") else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"version": version}).encode())

        do_POST = do_GET

    with pulsepack.Publisher(tmp_path / "store") as publisher:
        publisher.publish({"weight": np.ones(3)})
    with http.server.HTTPServer(("127.0.0.1", 0), OldServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(pulsepack.UnsupportedError, match=r"too old.*0\.35 or later"):
                EngineSync(tmp_path / "store", f"http://127.0.0.1:{server.server_port}").update()
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "factory",
    [
        None,
        types.SimpleNamespace(),
        types.SimpleNamespace(WeightTransferEngineFactory=object),
        types.SimpleNamespace(
            WeightTransferEngineFactory=types.SimpleNamespace(_registry={}, register_engine=int)
        ),
    ],
)
def test_registering_never_stops_a_vllm_with_another_interface(monkeypatch, caplog, factory):
    monkeypatch.setitem(sys.modules, "vllm.distributed.weight_transfer.factory", factory)
    with caplog.at_level("INFO", "vllm.pulsepack"):
        register()
    assert "cannot update this vLLM" in caplog.text


def test_copies_that_an_earlier_release_left_on_disk_go_unless_a_server_has_them(tmp_path):
    pulsepack.Publisher(tmp_path / "store").publish({"w": np.ones(9, np.float32)})
    for name in "run", "run-2", "run-3", "other":
        pulsepack.Follower(tmp_path / "store", dir=tmp_path / "cache" / name).prepare().commit()
        (tmp_path / "cache" / f"{name}.claim").touch()
    with (tmp_path / "cache/run-3.claim").open() as claim:
        fcntl.flock(claim, fcntl.LOCK_SH)
        remove_copies_on_disk(tmp_path / "cache/run")
    assert {path.parent.name for path in tmp_path.glob("cache/*/model.safetensors")} == {"run-3", "other"}
    shutil.rmtree(tmp_path / "store")
    pulsepack.Publisher(tmp_path / "store").publish({"w": np.ones(9, np.float32)})
    with pytest.raises(pulsepack.RollbackError):
        pulsepack.Follower(tmp_path / "store", dir=tmp_path / "cache/run", in_memory=True).prepare()
