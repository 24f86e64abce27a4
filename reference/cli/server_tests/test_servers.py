"""Real servers other than MinIO. Run by tools/test-servers."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from cli_support import tree, wait_until

ACCESS_KEY, SECRET_KEY = "GK" + "1" * 24, "2" * 64
BUCKET = "pulsepack-test"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def succeeds(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, timeout=60).returncode == 0


def make_bucket(url):
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    wait_until(
        lambda: succeeds("curl", "--disable", "--fail", "--request", "PUT", *signed, f"{url}/{BUCKET}")
    )


def seaweedfs(start, folder, port):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")] + [
        "s3.port.grpc"
    ]
    ports = [f"-{name}={number}" for name, number in zip(names, free_ports(7), strict=True)]
    flags = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=64",
    ]
    start(
        os.environ["PULSEPACK_TEST_WEED"],
        "server",
        f"-dir={folder}",
        "-s3",
        f"-s3.port={port}",
        "-s3.port.iceberg=0",
        f"-s3.config={folder}/s3.json",
        *ports,
        *flags,
    )
    make_bucket(f"http://127.0.0.1:{port}")


def garage(start, folder, port):
    (folder / "garage.toml").write_text(
        f'metadata_dir = "{folder}/meta"\ndata_dir = "{folder}/data"\nreplication_factor = 1\n'
        f'rpc_bind_addr = "127.0.0.1:{(rpc := free_ports(1)[0])}"\nrpc_public_addr = "127.0.0.1:{rpc}"\n'
        f'rpc_secret = "{"3" * 64}"\n[s3_api]\ns3_region = "us-east-1"\napi_bind_addr = "127.0.0.1:{port}"\n'
    )
    program = [os.environ["PULSEPACK_TEST_GARAGE"], "-c", folder / "garage.toml"]
    start(*program, "server")
    wait_until(lambda: succeeds(*program, "status"))
    node = subprocess.run([*program, "node", "id", "-q"], capture_output=True, text=True, check=True).stdout[
        :16
    ]
    for command in (
        f"layout assign -z here -c 1G {node}",
        "layout apply --version 1",
        f"key import --yes {ACCESS_KEY} {SECRET_KEY}",
        f"bucket create {BUCKET}",
        f"bucket allow --read --write {BUCKET} --key {ACCESS_KEY}",
    ):
        assert succeeds(*program, *command.split()), command


def moto(start, folder, port):
    start(Path(os.environ["PULSEPACK_TEST_EMULATORS"], "bin", "moto_server"), "-H", "127.0.0.1", "-p", port)
    make_bucket(f"http://127.0.0.1:{port}")


@pytest.fixture(params=[seaweedfs, garage, moto])
def server(request, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA_DISABLED" not in name]:
        monkeypatch.delenv(name)
    settings = {
        "ACCESS_KEY_ID": ACCESS_KEY,
        "SECRET_ACCESS_KEY": SECRET_KEY,
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "server").mkdir()
    processes, (port,) = [], free_ports(1)
    with (folder / "log").open("w") as log:
        try:
            request.param(
                lambda *command: processes.append(
                    subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
                ),
                folder,
                port,
            )
            yield request.param.__name__, f"http://127.0.0.1:{port}"
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_a_server(cli, run, tmp_path, server):
    name, endpoint = server
    url, has_conditions = f"s3://{BUCKET}/run?endpoint={endpoint}", name != "garage"
    report = cli("check-store", url, "--json", fails=None if has_conditions else "unsupported").stdout
    failed = [it["name"] for it in json.loads(report.splitlines()[0])["checks"] if it["outcome"] != "ok"]
    assert failed == ([] if has_conditions else ["conditional replace"])
    flags = [] if has_conditions else ["--single-writer"]
    if flags:
        assert "--single-writer" in cli("publish", url, run[0], fails="unsupported").stderr
    for folder in run:
        cli("publish", url, folder, "--anchor-every", 3, *flags)
        cli("pull", url, "copy")
        assert tree(tmp_path / "copy") == tree(folder)
    cli("prune", url, "--keep-steps", 2, "--orphans", *flags)
    cli("verify", url, "--deep")

    # The suite's cases for MinIO run against any endpoint.
    suite = Path(os.environ["PULSEPACK_BIN"]).parent / "tests" / "store_test"
    cases = "Store*/minio" + ("" if has_conditions else "-*Swaps*:*Racing*")
    settings = {
        "PULSEPACK_TEST_MINIO": endpoint,
        "PULSEPACK_TEST_ACCESS_KEY": ACCESS_KEY,
        "PULSEPACK_TEST_SECRET_KEY": SECRET_KEY,
    }
    done = subprocess.run(
        [suite, f"--gtest_filter={cases}"], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0 and f"PASSED  ] {9 if has_conditions else 7} tests" in done.stdout, (
        done.stdout
    )
