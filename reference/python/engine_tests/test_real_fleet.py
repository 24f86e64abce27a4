"""A real vLLM and a real SGLang under one driver, through a real MinIO. Run by tools/test-engines fleet."""

import contextlib
import copy
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures

import pulsepack
import pytest
from cli_support import wait_until
from fleet_support import fetch, free_address, process_of
from page_commands import ROOT, run_page
from pulsepack.engines import EngineSync
from sglang_server import Sglang, assert_serves
from vllm_support import TINY, Vllm, tiny_model, train


class Restartable:
    """Leaving the context that `start` gives kills the program."""

    def __init__(self, start):
        self._start, self._stack = start, contextlib.ExitStack()

    def start(self):
        self.process = self._stack.enter_context(self._start())

    def kill(self):
        self._stack.close()


class Fleet:
    def __init__(self, folder):
        self.folder, self.model, self.models = folder, tiny_model(), {}
        self.model.save_pretrained(folder / "start")
        pulsepack.keygen(folder / "trainer")
        self.vllm, self.sglang = Vllm(folder / "vllm.log"), Sglang(folder / "sglang.log")
        self.address, self.minio_address = free_address(), free_address()
        self.store = f"s3://fleet/run?endpoint=http://{self.minio_address}"
        self.programs = {
            "minio": Restartable(self._minio),
            "vllm": Restartable(lambda: self.vllm.running(folder / "start", *TINY)),
            "sglang": Restartable(lambda: self.sglang.running(folder / "start")),
            "driver": Restartable(self._driver),
        }

    @contextlib.contextmanager
    def _minio(self):
        user, password = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        settings = {"HOME": str(self.folder), "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        command = [os.environ["PULSEPACK_TEST_MINIO_PROGRAM"], "server", "--quiet", "--address"]
        with process_of([*command, self.minio_address, self.folder / "minio"], env=settings) as process:
            wait_until(lambda: fetch(self.minio_address, "/minio/health/cluster")[0] == 200)
            signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{user}:{password}"]
            make_bucket = [
                "curl",
                "--disable",
                "--request",
                "PUT",
                *signing,
                f"http://{self.minio_address}/fleet",
            ]
            subprocess.run(make_bucket, capture_output=True, check=True)
            yield process

    def _driver(self):
        command = [sys.executable, "-m", "pulsepack.engines", self.store, self.vllm.url, self.sglang.url]
        command += ["--trust", self.folder / "trainer.pub", "--listen", self.address, "--max-paused", "1"]
        return process_of([*command, "--retries", "2", "--interval", "100ms"])

    def publish(self):
        with pulsepack.Publisher(self.store, key=self.folder / "trainer.key") as publisher:
            step = publisher.publish(train(self.model)).step
        self.models[step] = copy.deepcopy(self.model)
        return step

    def ready(self, server=None, **query):
        query |= {"server": server.url} if server else {}
        return (
            fetch(self.address, "/ready?" + "&".join(f"{name}={it}" for name, it in query.items()))[0] == 200
        )

    def assert_reaches(self, step, *servers):
        for server in servers or (self.vllm, self.sglang):
            wait_until(lambda server=server: self.ready(server, step=step))
            if server is self.vllm:
                assert server.label() == str(step) and server.answers_as(self.models[step])
            else:
                assert_serves(server, self.models[step], str(step))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGLANG_ADMIN_API_KEY", "admin")
        patch.setenv("AWS_ENDPOINT_URL", f"http://{fleet.minio_address}")
        for program in fleet.programs.values():
            stack.callback(program.kill)
        with futures.ThreadPoolExecutor() as threads:
            list(threads.map(lambda name: fleet.programs[name].start(), ["minio", "vllm", "sglang"]))
        yield fleet


@pytest.fixture
def fleet(running):
    running.programs["driver"].start()
    running.assert_reaches(running.publish())
    yield running
    running.programs["driver"].kill()


def test_the_guide(running, tmp_path):
    while running.publish() < 2:
        pass
    (tmp_path / "trainer.pub").write_bytes((running.folder / "trainer.pub").read_bytes())
    replacements = {"s3://bucket": "s3://fleet", "127.0.0.1:9400": running.address}
    replacements |= {"http://127.0.0.1:8000": running.vllm.url, "http://127.0.0.1:8001": running.sglang.url}
    printed = run_page(ROOT / "docs/guides/fleet.md", tmp_path, None, replacements)
    assert printed.count('[{"version":"2","start":0,"end":4}]') == 2 and "2 of 2 ready" in printed


def test_promtool_takes_the_metrics(fleet):
    text = fetch(fleet.address, "/metrics")[1]
    assert f'pulsepack_sync_pause_seconds_count{{server="{fleet.sglang.url}"}}' in text
    subprocess.run(
        [os.environ["PULSEPACK_TEST_PROMTOOL"], "check", "metrics"], input=text, text=True, check=True
    )


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_a_server_that_is_killed_holds_up_nothing_and_is_not_ready_until_it_is_loaded(fleet, name):
    victim, other = (fleet.vllm, fleet.sglang) if name == "vllm" else (fleet.sglang, fleet.vllm)
    fleet.publish()
    fleet.programs[name].kill()
    wait_until(lambda: not fleet.ready(victim))
    fleet.assert_reaches(step := fleet.publish(), other)
    # Without the store, it stays as it starts.
    fleet.programs["minio"].kill()
    fleet.programs[name].start()
    wait_until(lambda: "no step" in fetch(fleet.address, f"/ready?server={victim.url}")[1])
    assert victim.label() == "default" and fleet.ready(other) and not fleet.ready()
    fleet.programs["minio"].start()
    fleet.assert_reaches(step)


def test_a_frozen_server_holds_up_nothing(fleet):
    os.killpg(fleet.sglang.session, signal.SIGSTOP)
    try:
        fleet.assert_reaches(step := fleet.publish(), fleet.vllm)
        wait_until(lambda: not fleet.ready(fleet.sglang))
    finally:
        os.killpg(fleet.sglang.session, signal.SIGCONT)
    fleet.assert_reaches(step)


def test_no_request_fails_while_the_driver_and_the_store_are_killed(fleet):
    chance, stop = random.Random(0), threading.Event()

    def ask(generate):
        count = 0
        while not stop.is_set():
            labels = {span["version"] for span in generate()["weight_versions"]}
            assert all(label.isdigit() for label in labels)
            count += 1
        return count

    asked = {"prompt": [5, 6], "max_tokens": 8, "temperature": 0, "return_weight_versions": True}
    with futures.ThreadPoolExecutor() as threads:
        clients = [
            threads.submit(ask, lambda: fleet.sglang.generate(8)),
            threads.submit(ask, lambda: fleet.vllm.post("v1/completions", **asked)["choices"][0]),
        ]
        try:
            for name in ["driver"] * 12 + ["minio"] * 4:
                step = fleet.publish()
                # An update takes about this long.
                time.sleep(chance.uniform(0, 0.3))
                fleet.programs[name].kill()
                fleet.vllm.post("v1/completions", **asked)
                fleet.sglang.generate(1)
                fleet.programs[name].start()
                wait_until(lambda step=step: fleet.ready(step=step))
        finally:
            stop.set()
        assert all(client.result() for client in clients)
    fleet.assert_reaches(step)
    assert json.loads(fetch(fleet.address, "/status")[1])["error"] is None


def test_nginx_before_two_servers_is_refused(running, tmp_path):
    address, start = free_address(), running.folder / "start"
    step, second = running.publish(), Sglang(tmp_path / "second.log")
    temporary = (f"{it}_temp_path {tmp_path};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {tmp_path}/pid; error_log stderr; events {{}}
        http {{ {" ".join(temporary)} access_log off;
            upstream engines {{ server 127.0.0.1:{running.sglang.port}; server 127.0.0.1:{second.port}; }}
            server {{ listen {address}; location / {{ proxy_pass http://engines; }} }}
        }}""")
    with second.running(start), process_of(["/usr/sbin/nginx", "-c", tmp_path / "nginx.conf"]):
        wait_until((tmp_path / "pid").exists)
        for place in {}, {"dir": tmp_path / "policy"}:
            with pytest.raises(pulsepack.UsageError, match="load balancer"):
                EngineSync(running.store, f"http://{address}", **place).update()
        assert second.label() == "default" and running.sglang.label() != str(step)
