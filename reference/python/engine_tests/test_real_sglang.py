"""pulsepack-sync against a real SGLang, which must answer as transformers does. See tools/test-engines."""

import contextlib
import json
import shutil
import subprocess
import sys
from concurrent import futures

import pulsepack
import pytest
import torch
import transformers
from cli_support import EXIT_CODES, wait_until
from fleet_support import following
from page_commands import ROOT, bucket_for_a_page, run_page
from pulsepack.engines import EngineSync
from pulsepack.engines._server import EngineError, Server
from pulsepack.engines._sglang_setup import _REFUSED
from safetensors.torch import save_file
from sglang_server import KEYS, OTHER_ROPE, Sglang, assert_serves, model_of, publish
from sglang_support import publish_folder


def add_weights(folder, name, model, index=False):
    state = {name: it for name, it in model.state_dict().items() if name != "lm_head.weight"}
    save_file(state, folder / name, {"format": "pt"})
    if index:
        text = json.dumps({"metadata": {}, "weight_map": dict.fromkeys(state, name)})
        (folder / "model.safetensors.index.json").write_text(text)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sglang")
    model_of(0).save_pretrained(folder / "start")
    add_weights(folder / "start", "model_ema.safetensors", model_of(99))
    flags = "--api-key", "user", "--enable-memory-saver"
    with Sglang(folder / "log").running(folder / "start", *flags) as server:
        yield server


@pytest.fixture
def store(tmp_path):
    yield tmp_path / "store"
    # With its directory, the server's run is forgotten.
    shutil.rmtree(tmp_path / "policy", ignore_errors=True)


@pytest.fixture
def driver(server, store, tmp_path):
    return lambda **more: EngineSync(store, server.url, dir=tmp_path / "policy", **KEYS | more)


LOAD = "update_weights_from_disk"


@contextlib.contextmanager
def intercepting(route, instead):
    """The next order on that route goes to `instead`, with a function that sends it."""
    post, left = Server.post, [instead]

    def intercepted(server, name, **body):
        if name == route and left:
            return left.pop()(lambda **more: post(server, name, **body | more))
        return post(server, name, **body)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Server, "post", intercepted)
        yield patch


def test_a_failed_first_load_goes_back_to_the_model_of_the_starting_folder(server, store, driver):
    def fail_late(send):
        send(weight_version=None)
        # What somebody would get who let it continue now.
        assert server.label() == "none"
        raise EngineError("Failed to update weights")

    publish(store, model_of(1), 1)
    # It needs the server as it started, so this test comes first.
    for _ in range(2):
        with intercepting(LOAD, fail_late), pytest.raises(EngineError, match="back at"):
            driver().update()
        assert_serves(server, model_of(0), "default")


@pytest.mark.parametrize("other", ["model_ema", "ema", "model.fp16", "older shard", "named in the config"])
def test_only_the_files_of_from_pretrained_are_loaded(server, store, driver, tmp_path, caplog, other):
    folder = tmp_path / "step"
    publish(store, model_of(1), 1)
    driver().update()
    model_of(2).save_pretrained(folder)
    add_weights(folder, f"{other.replace(' ', '-')}.safetensors", model_of(3), index=other == "older shard")
    if other == "named in the config":
        config = json.loads((folder / "config.json").read_text())
        config["transformers_weights"] = "named-in-the-config.safetensors"
        (folder / "config.json").write_text(json.dumps(config))
    publish_folder(store, folder)
    driver().update()
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert_serves(server, expected, "2")

    def fail_late(send):
        send(weight_version=None)
        raise EngineError("Failed to update weights")

    publish(store, model_of(4), 3)
    with intercepting(LOAD, fail_late), pytest.raises(EngineError, match="back at step 2"):
        driver().update()
    assert_serves(server, expected, "2")
    driver().update()
    assert_serves(server, model_of(4), "3")
    assert server.get("model_info")["model_path"] == str(tmp_path / "policy")
    assert "ranks" not in caplog.text


def test_unclear_shards_and_other_formats_are_refused_as_such(server, store, driver, tmp_path):
    folder, before = tmp_path / "step", server.pauses()
    model_of(1).config.save_pretrained(folder)
    add_weights(folder, "model_ema.safetensors", model_of(2))
    torch.save(model_of(1).state_dict(), folder / "pytorch_model.bin")
    publish_folder(store, folder)
    with pytest.raises(pulsepack.UnsupportedError, match=r"safetensors format, only 'pytorch_model\.bin'"):
        driver().update()
    add_weights(folder, "a.safetensors", model_of(1), index=True)
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    index["weight_map"]["model.norm.weight"] = "model_ema.safetensors"
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    publish_folder(store, folder)
    with pytest.raises(pulsepack.UnsupportedError, match="shards of step 1 differ"):
        driver().update()
    assert server.pauses() == before


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("route", "is_sent", "step"),
    [
        ("pause_generation", True, 1),
        ("update_weight_version", True, 1),
        (LOAD, False, 2),
        (LOAD, True, 2),
        ("continue_generation", False, 2),
    ],
)
def test_a_driver_may_die_at_any_order(server, store, driver, tmp_path, route, is_sent, step, by_hand):
    def die(send):
        if is_sent:
            send()
        patch.setattr(Server, "post", lambda *_, **__: sys.exit())
        sys.exit()

    publish(store, model_of(1), 1)
    driver().update()
    publish(store, model_of(2), 2)
    with intercepting(route, die) as patch, pytest.raises(SystemExit):
        driver().update()
    assert not server.is_ready()
    if by_hand:
        server.post("continue_generation")
        if (label := server.answer()[0]) != "none":
            assert_serves(server, model_of(int(label)), label)
    store.rename(tmp_path / "away")
    # The next one finds no store, and spells the address in another way.
    url = server.url.replace("127.0.0.1", "localhost")
    with pytest.raises(pulsepack.Error, match="no chain"):
        EngineSync(store, url, dir=tmp_path / "policy", **KEYS).update()
    assert_serves(server, model_of(step), str(step))


@pytest.mark.parametrize("mode", ["abort", "retract", "in_place"])
def test_an_operators_pause_outlasts_an_update(server, store, driver, mode):
    publish(store, model_of(7), 7)
    server.post("pause_generation", mode=mode)
    try:
        assert driver().update().step == 7
        assert driver().update() is None and not server.is_ready()
    finally:
        server.post("continue_generation")
    assert_serves(server, model_of(7), "7")


def test_each_step_answers_as_trained_and_a_rewind_gets_its_own_label(server, store, driver):
    engine = driver()
    for step in (1, 2):
        publish(store, model_of(step), step)
        assert engine.update().label == str(step)
        assert_serves(server, model_of(step), str(step))
    again = publish(store, model_of(20), 2)
    engine.update()
    assert_serves(server, model_of(20), f"2-{again.manifest[:12]}")
    assert engine.update() is None


def test_a_tag_is_loaded_once_whichever_driver_asks(server, store, driver):
    for step in (1, 2):
        published = publish(store, model_of(step), step)
    pulsepack.tag(store, "best", step=1)
    before = server.pauses()
    assert [driver().update("best") is None for _ in range(3)] == [False, True, True]
    assert server.pauses() == before + 1
    assert_serves(server, model_of(1), "1")
    with pytest.raises(pulsepack.UnavailableError, match="has not taken"):
        driver().wait_until_served(published.manifest, 0)
    with following(driver()):
        driver().wait_until_served(published.manifest, 60)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (OTHER_ROPE, "rope_theta"),
        ({"rms_norm_eps": 0.1}, "rms_norm_eps"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"num_hidden_layers": 1}, "num_hidden_layers"),
        ({"vocab_size": 520}, "vocab_size"),
    ],
)
def test_another_model_is_refused_before_the_pause(server, store, driver, changes, named):
    publish(store, model_of(1), 1)
    driver().update()
    before = server.pauses()
    publish(store, model_of(2, **changes), 2)
    with pytest.raises(pulsepack.UnsupportedError, match=named):
        driver().update()
    assert server.pauses() == before
    assert_serves(server, model_of(1), "1")
    publish(store, model_of(3, attention_dropout=0.1, use_cache=False), 3)
    driver().update()
    assert_serves(server, model_of(3), "3")


def test_tensors_that_the_server_would_pass_over_are_refused(server, store, driver):
    def publish_state(step, changes):
        state = {
            name: it.clone() for name, it in (model_of(step).state_dict() | changes).items() if it is not None
        }
        publish(store, state, step)

    publish_state(1, {})
    driver().update()
    for step, changes, named in [
        (2, {"lm_head.weight": torch.ones(512, 128).bfloat16()}, "lm_head.weight"),
        (3, {"model.norm.weight": None}, "model.norm.weight"),
        (4, {"value_head.weight": torch.ones(1, 128)}, "value_head.weight"),
        (5, {"model.norm.weight": torch.ones(128, dtype=torch.int8)}, "I8"),
    ]:
        publish_state(step, changes)
        with pytest.raises(pulsepack.UnsupportedError, match=named):
            driver().update()
        assert_serves(server, model_of(1), "1")


def test_the_settings_that_are_refused_have_these_names(server):
    assert _REFUSED.keys() <= server.get("server_info").keys()


def test_requests_outlive_updates(server, store, driver):
    engine = driver()
    with futures.ThreadPoolExecutor() as threads:
        requests = [threads.submit(server.generate, 400) for _ in range(2)]
        for step in (1, 2, 3):
            publish(store, model_of(step), step)
            engine.update()
        assert [request.result()["completion_tokens"] for request in requests] == [400, 400]
    assert_serves(server, model_of(3), "3")


def test_each_route_gets_its_key(server, store, tmp_path, monkeypatch):
    publish(store, model_of(4), 4)
    command = [sys.executable, "-m", "pulsepack.engines", store, server.url, "--once"]
    command += ["--dir", tmp_path / "policy"]
    for api_key, admin_key, code in [
        ("user", "", "denied"),
        ("", "admin", "denied"),
        ("user", "admin", None),
    ]:
        monkeypatch.setenv("PULSEPACK_API_KEY", api_key)
        monkeypatch.setenv("SGLANG_ADMIN_API_KEY", admin_key)
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == (EXIT_CODES[code] if code else 0), done.stderr
        assert server.is_ready()
    assert_serves(server, model_of(4), "4")


def release(server):
    server.post("weights_checker", action="reset_tensors", skip_tensor_list=[])
    server.post("release_memory_occupation")


def test_a_sleeping_server_is_left_alone_and_loaded_again(server, store, driver):
    publish(store, model_of(1), 1)
    engine = driver()
    engine.update()
    # No driver sees this sleep.
    release(server)
    server.post("resume_memory_occupation")
    assert engine.update().step == 1
    assert_serves(server, model_of(1), "1")

    before = server.pauses()
    release(server)
    publish(store, model_of(2), 2)
    with pytest.raises(pulsepack.UnavailableError, match="asleep"):
        engine.update()
    assert (server.pauses(), server.label()) == (before, "none")
    # A trainer that shares the GPU wakes the weights first, and the cache when they are loaded.
    server.post("resume_memory_occupation", tags=["weights"])
    assert engine.update().step == 2
    with pytest.raises(pulsepack.engines.EngineError, match=r"already released.*kv_cache"):
        server.get("checkpoint/status")
    server.post("resume_memory_occupation")
    assert_serves(server, model_of(2), "2")


def test_following_outlives_a_sleep(server, store, driver):
    published = publish(store, model_of(5), 5)
    with following(driver()):
        driver().wait_until_served(published.manifest, 60)
        server.post("release_memory_occupation")
        server.post("weights_checker", action="reset_tensors")
        wait_until(lambda: server.label() == "none")
        server.post("resume_memory_occupation")
        wait_until(lambda: server.label() == "5" and server.is_ready())
    assert_serves(server, model_of(5), "5")


def test_a_new_run_at_the_old_address(server, store, driver):
    publish(store, model_of(1), 1)
    driver().update()
    shutil.rmtree(store)
    publish(store, model_of(6), 1)
    with pytest.raises(pulsepack.RollbackError, match="start_over=True"):
        driver().update()
    assert_serves(server, model_of(1), "1")
    driver(start_over=True).update()
    assert_serves(server, model_of(6), "1")


@pytest.mark.parametrize("directory", ["policy", "second"])
def test_a_new_run_at_another_address(server, store, driver, tmp_path, directory):
    publish(store, model_of(1), 1)
    driver().update()
    publish(tmp_path / "other", model_of(6), 2)
    arguments = KEYS | {"dir": tmp_path / directory}
    with pytest.raises(pulsepack.RollbackError, match="start_over=True"):
        EngineSync(tmp_path / "other", server.url, **arguments).update()
    assert_serves(server, model_of(1), "1")
    EngineSync(tmp_path / "other", server.url, start_over=True, **arguments).update()
    assert_serves(server, model_of(6), "2")


def test_the_guide_and_a_restart_with_another_config(tmp_path, monkeypatch):
    bucket, environment = bucket_for_a_page()
    monkeypatch.setenv("AWS_ENDPOINT_URL", environment["AWS_ENDPOINT_URL"])
    store, policy, server = f"{bucket}/run", tmp_path / "policy", Sglang(tmp_path / "log")
    pulsepack.keygen(tmp_path / "trainer")
    key = tmp_path / "trainer.key"
    engine = EngineSync(store, server.url, dir=policy, admin_key="admin")

    def pull():
        pulsepack.Follower(store, dir=policy).prepare().commit()

    publish(store, model_of(1), 1, key=key)
    pull()
    with server.running(policy, has_plugin=False):
        with pytest.raises(pulsepack.UsageError, match="lacks the plug-in"):
            EngineSync(store, server.url, admin_key="admin").update()
        publish(store, model_of(2), 2, key=key)
        replacements = {"s3://bucket": bucket, "http://127.0.0.1:30000": server.url}
        replacements["$(openssl rand -hex 16)"] = "admin"
        printed = run_page(ROOT / "docs/guides/sglang.md", tmp_path, None, replacements)
        assert "step 2: reloaded in full" in printed
        publish(store, model_of(3, **OTHER_ROPE), 3, key=key)
        # The directory now has the new config, and the server has not read it.
        pull()
        assert json.loads((policy / "config.json").read_text())["rope_parameters"]["rope_theta"] == 50
        with pytest.raises(pulsepack.UnsupportedError, match="rope_theta"):
            engine.update()
        by_name = EngineSync(store, f"http://localhost:{server.port}", dir=policy, admin_key="admin")
        assert by_name.update(2) is None
        with pytest.raises(pulsepack.UnsupportedError, match="rope_theta"):
            by_name.update()
        shutil.rmtree(policy / ".pulsepack" / "sglang")
        with pytest.raises(pulsepack.UnsupportedError, match="has changed since it started"):
            engine.update()
        assert_serves(server, model_of(2), "2")
    with server.running(policy, "--weight-version", "3"):
        assert engine.update().step == 3
        assert_serves(server, model_of(3, **OTHER_ROPE), "3")
        publish(store, model_of(4, **OTHER_ROPE), 4, key=key)
        shutil.rmtree(tmp_path / ".commands")
        printed = run_page(ROOT / "docs/guides/sglang.md", tmp_path, None, replacements, has=["the plug-in"])
        assert "step 4: reloaded in full" in printed
        assert_serves(server, model_of(4, **OTHER_ROPE), "4")
