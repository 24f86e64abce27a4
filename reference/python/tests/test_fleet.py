"""Many servers under one driver. Stand-ins play them."""

import functools
import http.server
import itertools
import json
import random
import socket
import ssl
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pulsepack
import pytest
from cli_support import EXIT_CODES, wait_until
from cloud_support import Mock
from fleet_support import StandIns, fetch, following, free_address, process_of
from pulsepack.engines import EngineSync, _connections, _member, _report, _server_list, _turns
from sglang_support import mock_sglang, publish
from weights_support import need


@pytest.fixture
def fleet():
    with StandIns() as fleet:
        yield fleet


@pytest.fixture
def store(tmp_path):
    publish(tmp_path / "store", 0)
    return tmp_path / "store"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_member, "_WATCH_SECONDS", 0.05)
    monkeypatch.setattr(_member, "_ANSWER_SECONDS", 1.0)


def urls(servers):
    return [it.url for it in servers]


def all_have(servers, label):
    return all(it.version == label and not it.is_paused for it in servers)


def run_command(*arguments):
    command = [sys.executable, "-m", "pulsepack.engines", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_two_hundred_servers_take_each_step_for_two_requests_each(fleet, store, caplog):
    servers = fleet.many(200)
    engine, told = EngineSync(store, urls(servers), max_paused=50), []
    with following(engine, on_sync=told.append):
        wait_until(lambda: len(told) == 200)
        before, start = sum(it.requests for it in servers), time.monotonic()
        publish(store, 1)
        wait_until(lambda: len(told) == 400)
        # Each is also looked at once a second.
        assert sum(it.requests for it in servers) - before <= 200 * (3 + time.monotonic() - start)
    assert all_have(servers, "1") and {it.pauses for it in servers} == {2}
    assert sorted(it.server for it in told[200:]) == sorted(urls(servers))
    assert not caplog.records


def test_the_store_is_polled_once_for_all(fleet, store, monkeypatch):
    def polls_for(count):
        polls, find = [], pulsepack.Follower._find
        with monkeypatch.context() as patch:
            patch.setattr(pulsepack.Follower, "_find", lambda *given: polls.append(0) or find(*given))
            EngineSync(store, urls(fleet.many(count))).update()
        return len(polls)

    assert polls_for(1) == polls_for(20) == 1


@pytest.mark.parametrize("trouble", ["may_answer", "may_prepare", "may_load", "dead", "misfit"])
def test_a_server_in_trouble_holds_up_no_other(fleet, store, trouble):
    bad, *good = fleet.many(4)
    if trouble == "misfit":
        bad.error = pulsepack.UnsupportedError("it does not fit")
    elif trouble != "dead":
        getattr(bad, trouble).clear()
    address = f"http://{free_address()}" if trouble == "dead" else bad.url
    with following(EngineSync(store, [address, *urls(good)])):
        for step in (1, 2):
            publish(store, step)
            wait_until(lambda step=step: all_have(good, str(step)))
        assert bad.version == "default"
        if trouble != "dead":
            bad.error = None
            for gate in bad.may_answer, bad.may_prepare, bad.may_load:
                gate.set()
            publish(store, 3)
            wait_until(lambda: all_have([bad, *good], "3"))


def test_whatever_listens_at_a_listed_address_ends_no_others_updates(fleet, store, caplog):
    good = fleet.add()
    with (
        Mock(lambda _: (200, '{"internal_states": 7}')) as other,
        following(EngineSync(store, [other.url, good.url])),
    ):
        wait_until(lambda: "is it vLLM or SGLang" in caplog.text)
        publish(store, 1)
        wait_until(lambda: good.version == "1")


def test_following_starts_afresh_after_a_refusal(fleet, store):
    server = fleet.add()
    server.error, engine = pulsepack.UnsupportedError("no fit"), EngineSync(store, server.url)
    with pytest.raises(pulsepack.UnsupportedError):
        engine.follow(0.01)
    server.error = None
    with following(engine):
        engine.wait(0, timeout=60)


def test_a_restarted_server_is_loaded_again_alone(fleet, store):
    first, second = fleet.many(2)
    with following(EngineSync(store, urls([first, second]))):
        wait_until(lambda: all_have([first, second], "0"))
        for pauses in range(2, 6):
            first.restart()
            wait_until(lambda pauses=pauses: first.pauses == pauses and all_have([first], "0"))
    assert second.pauses == 1


def test_one_update_reaches_the_sound_servers_and_names_the_others(fleet, store, caplog):
    misfit, good = fleet.many(2)
    misfit.error, dead, told = pulsepack.UnsupportedError("no fit"), f"http://{free_address()}", []
    with pytest.raises(pulsepack.Error) as raised:
        EngineSync(store, [misfit.url, dead, good.url]).update(on_sync=told.append)
    said = f"{raised.value}\n{caplog.text}"
    assert f"{misfit.url}: worker 0: no fit" in said and f"{dead} did not answer" in said
    assert [it.server for it in told] == [good.url] and good.version == "0"


def test_following_ends_once_every_server_has_refused(fleet, store):
    servers = fleet.many(2)
    for server in servers:
        server.error = pulsepack.UnsupportedError("no fit")
    with pytest.raises(pulsepack.UnsupportedError, match=r"http://.*no fit"):
        EngineSync(store, urls(servers)).follow(0.01)


def test_a_failure_of_the_callback_ends_following(fleet, store):
    with pytest.raises(ZeroDivisionError):
        EngineSync(store, urls(fleet.many(2))).follow(0.01, on_sync=lambda _: 1 / 0)


@pytest.mark.parametrize(("limit", "most"), [(1, 1), (3, 3), (None, 8)])
def test_servers_take_turns(fleet, store, limit, most):
    servers, fleet.load_seconds = fleet.many(8), 0.02
    for server in servers:
        server.may_load.clear()
    with following(EngineSync(store, urls(servers), max_paused=limit)):
        wait_until(lambda: all(it.worker["prepared"] for it in servers) and fleet.most_paused >= most)
        for server in servers:
            server.may_load.set()
        wait_until(lambda: all_have(servers, "0"))
    assert fleet.most_paused == most


@pytest.mark.parametrize(("is_silent", "reason"), [(True, "does not answer"), (False, "far longer")])
def test_a_server_that_hangs_in_its_turn_loses_it(
    fleet, store, impatient, monkeypatch, caplog, is_silent, reason
):
    monkeypatch.setattr(_turns, "_SHORTEST_TURN_SECONDS", 600 if is_silent else 0.2)
    bad, good = fleet.many(2)
    with following(EngineSync(store, urls([bad, good]), max_paused=1)):
        wait_until(lambda: all_have([bad, good], "0"))
        bad.may_load.clear()
        good.may_prepare.clear()
        publish(store, 1)
        wait_until(lambda: bad.is_paused)
        if is_silent:
            bad.may_answer.clear()
        good.may_prepare.set()
        wait_until(lambda: good.version == "1")
        bad.may_load.set()
        bad.may_answer.set()
    assert f"{bad.url} loses its turn" in caplog.text and reason in caplog.text


def test_a_step_that_is_rolled_back_meanwhile_gets_no_further_turn(fleet, store):
    first, second = fleet.many(2)
    pulsepack.tag(store, "prod", step=0)
    engine = EngineSync(store, urls([first, second]), tag="prod", max_paused=1)
    with following(engine):
        wait_until(lambda: all_have([first, second], "0"))
        first.may_load.clear()
        second.may_prepare.clear()
        publish(store, 1)
        pulsepack.tag(store, "prod", step=1)
        wait_until(lambda: first.is_paused and second.worker["prepared"])
        second.may_prepare.set()
        pulsepack.tag(store, "prod", step=0)
        wait_until(lambda: engine.status().step == 0)
        first.may_load.set()
        wait_until(lambda: first.pauses == 3 and all_have([first, second], "0"))
    assert second.pauses == 1


@pytest.mark.parametrize("size", [2, 3, 20])
@pytest.mark.parametrize("policy", ["in turn", "at random"])
def test_a_load_balancer_is_refused_before_any_pause(fleet, store, size, policy):
    servers, chance = fleet.many(size), random.Random(size)
    choose = itertools.cycle(servers).__next__ if policy == "in turn" else lambda: chance.choice(servers)
    engine = EngineSync(store, fleet.listen(choose))
    for _ in range(10):
        with pytest.raises(pulsepack.UsageError, match="load balancer"):
            engine.update()
    assert not any(it.pauses or it.worker["order"] for it in servers)


def test_an_order_for_another_process_does_nothing(fleet, store):
    first, second = fleet.many(2)
    # The balancer sticks to one server until that has prepared the step.
    address = fleet.listen(lambda: second if first.worker["prepared"] else first)
    with pytest.raises(pulsepack.UnavailableError, match="load balancer"):
        EngineSync(store, address).update()
    assert first.pauses == second.pauses == 0


def test_a_server_under_two_addresses_is_paused_and_counted_once(fleet, store):
    server, fleet.load_seconds = fleet.add(), 0.05
    engine = EngineSync(store, [server.url, fleet.listen(lambda: server), server.url + "/"])
    engine.update()
    assert server.pauses == 1 and len(engine.wait(0)) == 2
    with pytest.raises(pulsepack.UnavailableError):
        engine.wait(0, count=2, timeout=0)


def test_servers_come_and_go_through_a_file(fleet, store, tmp_path, caplog):
    first, second = fleet.many(2)
    (file := tmp_path / "servers").write_bytes(f"\ufeff# mine\r\n\r\n {first.url}/ # one\r\n".encode())
    engine = EngineSync(store, servers_file=file)
    with following(engine):
        wait_until(lambda: first.version == "0")
        file.write_text("gpu-1:8000\n")
        wait_until(lambda: "going on with the servers that it had" in caplog.text)
        publish(store, 1)
        wait_until(lambda: first.version == "1")
        file.write_text(second.url.upper())
        wait_until(lambda: second.version == "1" and len(engine.status().servers) == 1)
        publish(store, 2)
        wait_until(lambda: second.version == "2")
    assert first.version == "1"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (None, "No such file"),
        ("http://127.0.0.1:1".encode("utf-16"), "UTF-8"),
        (b"\n127.0.0.1:1", "line 2: .* must be like"),
        ("http://127.0.0.1:1/é".encode(), "must be like"),
        (b"http://127.0.0.1:1/v1/", "without /v1"),
        (b"http://127.0.0.1:1/?key=secret", "query"),
        (b"http://me:secret@127.0.0.1:1", "password"),
        (b"http://127.0.0.1:1\n" * 5000, "at most 2048"),
        (b"#" * 2**21, "1 MiB"),
    ],
    ids=[
        "absent",
        "UTF-16",
        "no scheme",
        "not ASCII",
        "OpenAI",
        "query",
        "password",
        "too many",
        "too large",
    ],
)
def test_a_bad_file_of_servers_is_refused_at_the_start(store, tmp_path, content, named):
    if content is not None:
        (tmp_path / "servers").write_bytes(content)
    with pytest.raises(pulsepack.UsageError, match=named) as raised:
        EngineSync(store, servers_file=tmp_path / "servers")
    assert "secret" not in str(raised.value)


@pytest.fixture
def records(monkeypatch):
    """The addresses of the name `engines.invalid`. Without any, its lookup fails. [None] deletes it."""
    addresses, look_up = [], socket.getaddrinfo

    def answer(host, *given, **named):
        if host == "engines.invalid" and not addresses:
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        if host == "engines.invalid" and addresses == [None]:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        hosts = list(addresses) if host == "engines.invalid" else [host]
        return [it for each in hosts for it in look_up(each, *given, **named)]

    monkeypatch.setattr(socket, "getaddrinfo", answer)
    monkeypatch.setattr(_server_list, "_LOOKUP_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "*")
    return addresses


def test_servers_come_and_go_through_a_name(fleet, store, records):
    first = fleet.add("127.0.0.2")
    port = int(first.url.rpartition(":")[2])
    second, third = (fleet.add(f"127.0.0.{n}", port) for n in (3, 4))
    engine = EngineSync(store, url := f"http://engines.invalid:{port}")

    def names():
        return [it.server for it in engine.status().servers if it.is_ready]

    with following(engine):
        records[:] = ["127.0.0.2", "::1"]
        wait_until(lambda: names() == [url])
        records[:] = ["127.0.0.3", "127.0.0.2", "127.0.0.4"]
        wait_until(lambda: names() == urls([first, second, third]))
        records[:] = ["127.0.0.4"]
        wait_until(lambda: names() == [third.url])
        records.clear()
        publish(store, 1)
        wait_until(lambda: third.version == "1")
        # Its address may soon be another service's.
        records[:] = [None]
        wait_until(lambda: [it.server for it in engine.status().servers] == [url])
    assert (first.pauses, second.version, third.host) == (1, "0", f"engines.invalid:{port}")


def test_the_certificate_at_each_address_must_have_the_name(fleet, store, records, tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -config /dev/null"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:engines.invalid"]
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", certificate], check=True)
    fleet.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    fleet.tls.load_cert_chain(certificate, key)
    port = fleet.add("127.0.0.2").url.rpartition(":")[2]
    fleet.add("127.0.0.3", int(port))
    records[:] = ["127.0.0.2", "127.0.0.3"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_connections, "_tls", lambda: ssl.create_default_context(cafile=certificate))
        with pytest.raises(pulsepack.UnavailableError, match="mismatch"):
            EngineSync(store, f"https://127.0.0.2:{port}").update()
        EngineSync(store, f"https://engines.invalid:{port}").update()
    assert all_have(fleet.servers, "0")


def test_each_of_many_servers_gets_a_directory_of_its_own(store, tmp_path):
    with mock_sglang() as first, mock_sglang() as second:
        engine = EngineSync(store, [first.url, second.url], dir=tmp_path / "policy", admin_key="admin")
        second.starts = 7
        digest = publish(store, 1).weights_digest
        engine.update()
        assert first.digest == second.digest == digest
        assert first.path == str(tmp_path / "policy" / f"127.0.0.1-{first.server_port}") != second.path
        with pytest.raises(pulsepack.UsageError, match="plug-in"):
            EngineSync(store, first.url, dir=tmp_path / "policy", in_flight="finish").update()


def test_a_tag_is_followed_wherever_it_moves_and_the_head_is_not(fleet, store, caplog):
    server = fleet.add()
    with following(EngineSync(store, server.url, tag="prod")):
        wait_until(lambda: "no such step tagged 'prod'" in caplog.text)
        for step in (1, 2, 3):
            publish(store, step)
        for step in (2, 1):
            pulsepack.tag(store, "prod", step=step)
            wait_until(lambda step=step: server.version == str(step))
        publish(store, 4)
        server.restart()
        wait_until(lambda: server.version == "1")
    assert server.pauses == 3


def test_a_trainer_waits_for_all_servers_or_for_some(fleet, store):
    slow, *quick = fleet.many(3)
    trainer = EngineSync(store, urls([slow, *quick]))
    with pytest.raises(pulsepack.UnavailableError, match=r"0 of 3.*pulsepack-sync running"):
        trainer.wait(0, timeout=0)
    with following(EngineSync(store, urls([slow, *quick]))):
        assert len(trainer.wait(0)) == 3
        slow.may_prepare.clear()
        publish(store, 1, step=5)
        assert trainer.wait(3, count=2) == urls(quick)
        with pytest.raises(pulsepack.UnavailableError, match=f"{slow.url} has not taken"):
            trainer.wait(3, timeout=0.1)
        slow.may_prepare.set()
        assert len(trainer.wait(5, timeout=60)) == 3


def test_a_later_step_that_is_abandoned_or_foreign_does_not_end_the_wait(fleet, store, tmp_path):
    abandoned, foreign = fleet.many(2)
    publish(store, 1, step=9)
    EngineSync(store, abandoned.url).update()
    publish(tmp_path / "other", 2, step=3)
    EngineSync(tmp_path / "other", foreign.url).update()
    publish(store, 3, step=3)
    with pytest.raises(pulsepack.UnavailableError, match="0 of 2"):
        EngineSync(store, urls([abandoned, foreign])).wait(3, count=1, timeout=0.2)


def test_a_store_that_hangs_is_reported_and_holds_up_neither_a_wait_nor_the_end(
    fleet, store, monkeypatch, caplog
):
    monkeypatch.setattr(_report, "_LONGEST_UNNOTICED_POLL", 0.2)
    server, address, is_up = fleet.add(), free_address(), threading.Event()
    is_up.set()

    class Files(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            is_up.wait()
            return super().send_head()

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Files, directory=store)
    ) as files:
        files.handle_error = lambda *_: None
        threading.Thread(target=files.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{files.server_port}"
        command = [sys.executable, "-m", "pulsepack.engines", url, server.url]
        try:
            with process_of(command, stdout=subprocess.PIPE) as driver:
                assert driver.stdout.readline()
                with following(engine := EngineSync(url, server.url), listen=address):
                    wait_until(lambda: engine.status().is_ready)
                    is_up.clear()
                    wait_until(lambda: "has not answered" in str(engine.status().error))
                    with pytest.raises(pulsepack.UnavailableError, match="the store has not said"):
                        EngineSync(url, server.url).wait(0, timeout=0.5)
                    assert [fetch(address, it)[0] for it in ("/ready", "/ready?step=0")] == [200, 503]
                driver.terminate()
                assert driver.wait(20) == 0
        finally:
            is_up.set()
            files.shutdown()
    assert "the store has not answered" in caplog.text


def test_trl_drives_the_servers_behind_its_balancer(fleet, tmp_path):
    need("trl")
    from pulsepack.trl import with_pulsepack

    servers = fleet.many(2)
    client = types.SimpleNamespace(base_url=fleet.listen(itertools.cycle(servers).__next__))

    class Trainer:
        vllm_generation = types.SimpleNamespace(mode="server", vllm_client=client)
        accelerator = types.SimpleNamespace(is_main_process=True)
        model, state, processing_class = {"w": np.ones(9)}, types.SimpleNamespace(global_step=4), None

        def add_callback(self, callback):
            pass

    with pytest.raises(pulsepack.UsageError, match="load balancer"):
        with_pulsepack(Trainer, tmp_path / "store")().vllm_generation.sync_weights()
    with_pulsepack(Trainer, tmp_path / "store", sync={"url": urls(servers)})().vllm_generation.sync_weights()
    assert all_have(servers, "4")


def test_the_command_takes_many_servers_and_the_network_options(fleet, store, tmp_path):
    first, second, third = fleet.many(3)
    sources, ask = [], first.ask
    first.ask = lambda order, argument=None: (
        (argument and sources.append(argument["source"])) or ask(order, argument)
    )
    (tmp_path / "servers").write_text(third.url)
    flags = (
        "--connections 3 --retries 0 --stall-timeout 1m --limit-rate 80Mbit --threads 1 --max-paused 1 --once"
    )
    done = run_command(store, first.url, *flags.split(), second.url, "--servers", tmp_path / "servers")
    assert sorted(line.split(": ")[0] for line in done.stdout.splitlines()) == sorted(urls(fleet.servers))
    wanted = {
        "connections": 3,
        "retries": 0,
        "stall_timeout": 60,
        "max_bytes_per_second": 10**7,
        "threads": 1,
    }
    assert wanted.items() <= sources[0]["options"].items()
    publish(store, 1)
    assert json.loads(run_command(store, first.url, "--once", "--json").stdout)["server"] == first.url


@pytest.mark.parametrize(
    "flags",
    [
        "--max-paused 0",
        "--tag 7",
        "--tag a --step 1",
        "--listen :9400",
        "--listen 127.0.0.1:9400 --once",
        "--max-lag 1",
        "--listen 127.0.0.1:9400 --max-lag 1.5",
        "--limit-rate 5",
    ],
)
def test_a_mistake_ends_the_command_at_once(fleet, store, flags):
    server = fleet.add()
    assert run_command(store, server.url, *flags.split()).returncode == EXIT_CODES["usage"]
    assert server.requests == 0
