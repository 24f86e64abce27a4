"""A real vLLM server answers as the step of its label, or there is an error. Run by tools/test-engines."""

import contextlib
import copy
import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent import futures

import pulsepack
import pytest
import torch
from cli_support import wait_until
from pulsepack.engines import EngineError, EngineSync
from pulsepack.engines._feed_directories import default_directory
from safetensors.torch import load_file, save_file
from vllm_support import GREEDY, TINY, Vllm, publish, tiny_model, train

EMBEDDINGS, HEAD, DOWN = "model.embed_tokens.weight", "lm_head.weight", "model.layers.1.mlp.down_proj.weight"


class Run:
    """A new store, whose first step the server has taken."""

    def __init__(self, server, store, model=None):
        self.server, self.store, self.model = server, store, model or tiny_model()
        self.engine = EngineSync(store, server.url, start_over=True)
        self.step()
        self.engine.update()

    def step(self):
        """Returns the model of the step before."""
        before = copy.deepcopy(self.model)
        publish(self.store, train(self.model))
        return before

    def edited_step(self, tensors, config):
        """Goes by a folder, as the step of a trainer that pulsepack does not see. None drops a tensor."""
        folder = self.store.with_name("edited")
        self.model.save_pretrained(folder)
        edited = load_file(folder / "model.safetensors") | tensors
        save_file({name: it for name, it in edited.items() if it is not None}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.model.config.to_dict() | config))
        pulsepack.archive(self.store, folder, step=pulsepack.log(self.store)[-1].step + 1, same_run=True)

    def is_served(self, label, model=None):
        return self.server.label() == label and self.server.answers_as(model or self.model)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """All servers have one cache, as those of one user do."""
    folder = tmp_path_factory.mktemp("servers")
    tiny_model().save_pretrained(folder / "start")
    return folder


@pytest.fixture(scope="module")
def server(home):
    with Vllm(home / "single.log").running(home / "start", *TINY, "--enable-server-load-tracking") as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    return Run(server, tmp_path / "store")


def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("tensors", "config", "named"),
    [
        ({}, {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}, "rope_theta"),
        ({}, {"rms_norm_eps": 0.1}, "rms_norm_eps"),
        ({}, {"hidden_act": "gelu"}, "hidden_act"),
        ({}, {"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({HEAD: ones(512, 128)}, {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({HEAD: ones(512, 128)}, {}, "lm_head"),
        ({DOWN: None}, {}, "lacks .*down_proj"),
        ({DOWN: ones(128, 64)}, {}, r"down_proj.*\[128, 64\]"),
        ({DOWN: ones(128, 192).to(torch.float8_e4m3fn)}, {}, "F8_E4M3"),
        ({DOWN.replace("weight", "bias"): ones(128)}, {}, r"down_proj\.bias"),
        ({"v_head.weight": ones(1, 128)}, {}, "v_head"),
    ],
)
def test_a_step_that_does_not_fit_leaves_the_server_as_it_was(run, tensors, config, named):
    run.edited_step(tensors, config)
    with pytest.raises(pulsepack.UnsupportedError, match=named):
        run.engine.update()
    assert run.is_served("0")
    before = run.step()
    assert run.engine.update().step == 2
    assert run.is_served("2") and not run.server.answers_as(before)


def test_what_changes_nothing_is_taken(run):
    train(run.model)
    copies = {HEAD: run.model.state_dict()[EMBEDDINGS].clone(), "model.rotary_emb.inv_freq": ones(32)}
    run.edited_step(copies, {"use_cache": False, "pad_token_id": 3, "attention_dropout": 0.1})
    run.engine.update()
    assert run.is_served("1")


@pytest.mark.parametrize("level", [1, 2])
def test_a_sleeping_server_is_left_alone_and_wakes_as_its_step(run, level):
    run.server.post(f"sleep?level={level}")
    if level == 2:
        run.server.call("discard_weights")
    asleep = run.server.post("weight_checker", action="checksum")
    before = run.step()
    with pytest.raises(pulsepack.UnavailableError, match="asleep") as refusal:
        run.engine.update()
    assert refusal.value.retry_later and run.server.is_paused()
    assert run.server.post("weight_checker", action="checksum") == asleep
    run.server.post("wake_up")
    assert run.is_served("0", before)
    assert not run.engine.update().is_full_reload and run.is_served("1")


@pytest.mark.parametrize(("stop", "go_on"), [("sleep?level=0", "wake_up"), ("pause", "resume")])
def test_a_pause_of_somebody_elses_outlasts_an_update(run, stop, go_on):
    assert run.is_served("0")
    run.server.post(stop)
    run.step()
    run.engine.update()
    assert run.server.is_paused()
    run.server.post(go_on)
    assert run.is_served("1")


def test_a_server_takes_a_step_between_waking_its_weights_and_its_cache(run):
    run.server.post("sleep?level=2")
    run.server.call("discard_weights")
    run.step()
    run.server.post("wake_up?tags=weights")
    assert run.engine.update().is_full_reload and run.server.is_paused()
    run.server.post("wake_up?tags=kv_cache")
    assert run.is_served("1") and run.engine.update() is None


def test_lost_weights_lose_their_label_until_they_are_loaded_again(run):
    run.server.post("sleep?level=2")
    run.server.call("discard_weights")
    run.server.call("fail", 0, "store", 1)
    run.server.post("wake_up")
    assert run.server.label() == "none"
    assert run.engine.update().is_full_reload and run.is_served("0")


def test_weights_that_another_route_has_changed_are_loaded_again(run, home):
    run.server.reload(home / "start")
    assert run.server.label() == "none"
    assert run.engine.update().is_full_reload and run.is_served("0")
    run.server.post("weight_checker", action="reset")
    assert run.server.label() == "none"
    assert run.engine.update().is_full_reload and run.is_served("0")


def test_a_failed_load_is_tried_again_and_then_undone(run):
    run.step()
    run.server.call("fail", 0, "load", 1)
    assert run.engine.update().is_full_reload and run.is_served("1")

    before = run.step()
    run.server.call("fail", 0, "load", 2)
    with pytest.raises(EngineError, match=r"keeps its model.*no room"):
        run.engine.update()
    assert run.is_served("1", before)

    run.server.call("fail", 0, "load", 3)
    with pytest.raises(EngineError, match=r"stays paused.*no room"):
        run.engine.update()
    assert run.server.is_paused() and run.server.label() == "none"
    assert run.engine.update().is_full_reload and run.is_served("2")


@contextlib.contextmanager
def in_the_pause(run):
    """Gives the driver's process, once the server is paused and has not yet loaded the step.

    Requests that are sent meanwhile reach the engine before the load does.
    """
    run.server.call("stall", mark := run.store.with_name("stalled"))
    with subprocess.Popen(
        [sys.executable, "-m", "pulsepack.engines", run.store, run.server.url, "--once"]
    ) as driver:
        wait_until(mark.exists)
        with futures.ThreadPoolExecutor() as threads:

            def send(function, *arguments):
                threads.submit(function, *arguments)
                time.sleep(0.3)

            yield driver, send
            mark.unlink()


def test_a_driver_that_is_killed_in_the_pause_leaves_the_server_running(run):
    run.step()
    with in_the_pause(run) as (driver, _):
        driver.kill()
    wait_until(lambda: run.server.label() == "1" and not run.server.is_paused())
    assert run.is_served("1") and run.engine.update() is None


@pytest.mark.parametrize(
    ("orders", "go_on"),
    [
        (["sleep?level=0"], "wake_up"),
        (["resume", "sleep?level=0"], "wake_up"),
        (["resume", "pause?mode=keep"], "resume"),
    ],
)
def test_a_pause_that_somebody_takes_over_is_theirs_to_end(run, orders, go_on):
    run.step()
    with in_the_pause(run) as (driver, send):
        for order in orders:
            send(run.server.post, order)
    assert driver.returncode == 0 and run.server.is_paused()
    run.server.post(go_on)
    assert run.is_served("1")


def test_resuming_before_the_load_leaves_no_old_cache(run):
    run.step()
    with in_the_pause(run) as (_, send):
        send(run.server.state)
        send(run.server.post, "resume")
    assert run.is_served("1")


def test_half_written_weights_have_no_label_if_somebody_resumes(run):
    run.step()
    run.server.call("fail", 0, "load", 3)
    with pytest.raises(EngineError, match="stays paused"):
        run.engine.update()
    run.server.post("resume")
    assert run.server.label() == "none"
    EngineSync(run.store, run.server.url).update()
    assert run.is_served("1")


@pytest.mark.parametrize(("in_flight", "versions"), [("continue", ["0", "1"]), ("finish", ["0"])])
def test_requests_in_flight(run, in_flight, versions):
    run.step()
    run.server.call("slow_down", 0.02)
    asked = {"prompt": [5, 6, 7], "max_tokens": 200, "return_weight_versions": True, **GREEDY}
    try:
        with futures.ThreadPoolExecutor() as threads:
            request = threads.submit(run.server.post, "v1/completions", **asked)
            wait_until(lambda: run.server.get("load")["server_load"])
            time.sleep(0.5)
            updating = threads.submit(EngineSync(run.store, run.server.url, in_flight=in_flight).update)
            # New requests wait, and are not refused.
            while not updating.done():
                run.server.post("v1/completions", **asked | {"max_tokens": 1})
    finally:
        run.server.call("slow_down", 0)
    assert [span["version"] for span in request.result()["choices"][0]["weight_versions"]] == versions
    assert updating.result().step == 1 and run.is_served("1")


HANGS_UP_IN_THE_PAUSE = """
import signal, sys
from pulsepack.engines import __main__, _server

post = _server.Server.post

def post_with_signals(server, route, **body):
    if '"order": "load"' in str(body):
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
    return post(server, route, **body)

_server.Server.post = post_with_signals
signal.signal(signal.SIGHUP, getattr(signal, sys.argv.pop()))
sys.exit(__main__.main())
"""


@pytest.mark.parametrize("inherited", ["SIG_DFL", "SIG_IGN"])
def test_a_hangup_ends_the_command_after_the_update_unless_it_is_ignored(run, inherited):
    run.step()
    command = [sys.executable, "-c", HANGS_UP_IN_THE_PAUSE, run.store, run.server.url, inherited]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as syncing:
        try:
            assert syncing.stdout.readline().startswith("step 1") and run.is_served("1")
            if inherited == "SIG_IGN":
                run.step()
                assert syncing.stdout.readline().startswith("step 2")
                syncing.send_signal(signal.SIGTERM)
            assert syncing.wait(60) == 0
        finally:
            syncing.kill()


@pytest.mark.parametrize("has_dir", [False, True])
def test_another_run_at_another_address_needs_starting_over(run, tmp_path, has_dir):
    publish(tmp_path / "other", other := tiny_model())
    place = {"dir": tmp_path / "copy"} if has_dir else {}
    for _ in range(2):
        with pytest.raises(pulsepack.RollbackError, match=r"start.over"):
            EngineSync(tmp_path / "other", run.server.url, **place).update()
    run.server.post("sleep?level=2")
    run.server.call("discard_weights")
    run.server.post("wake_up")
    assert run.is_served("0")
    EngineSync(tmp_path / "other", run.server.url, start_over=True, **place).update()
    assert run.is_served("0", other)
    with pytest.raises(pulsepack.RollbackError):
        run.engine.update()


def test_a_mirror_of_the_run_is_taken_unless_it_is_behind(run, tmp_path):
    shutil.copytree(run.store, tmp_path / "stale")
    run.step()
    shutil.copytree(run.store, tmp_path / "mirror")
    EngineSync(tmp_path / "mirror", run.server.url).update()
    assert run.is_served("1")
    with pytest.raises(pulsepack.Error, match="older"):
        EngineSync(tmp_path / "stale", run.server.url).update()
    assert run.is_served("1")
    run.step()
    run.engine.update()
    assert run.is_served("2")


def test_a_server_starts_over_on_a_new_run(run):
    shutil.rmtree(run.store)
    run.step()
    with pytest.raises(pulsepack.RollbackError):
        EngineSync(run.store, run.server.url).update()
    EngineSync(run.store, run.server.url, start_over=True).update()
    assert run.server.answers_as(run.model)


@pytest.mark.parametrize("holder", ["its checkpoint", "a directory"])
def test_a_server_that_holds_the_origin_takes_forks_by_their_differences(run, home, tmp_path, holder):
    if holder == "its checkpoint":
        place, origin, start = {}, tmp_path / "start", type(run.model).from_pretrained(home / "start")
        pulsepack.archive(origin, home / "start")
    else:
        place, origin, start = {"dir": tmp_path / "policy"}, run.store, run.model
        run.step()
        assert EngineSync(origin, run.server.url, start_over=True, **place).update().step == 1
    for factor in (-1, 2):
        model, fork = copy.deepcopy(start), tmp_path / f"times{factor}"
        with torch.no_grad():
            model.get_parameter(DOWN)[:8] *= factor
        with pulsepack.Publisher(fork, origin=origin) as publisher:
            publisher.publish(model)
        synced = EngineSync(fork, run.server.url, start_over=True, **place).update()
        assert run.server.answers_as(model)
        assert synced.fetched_bytes < pulsepack.log(origin)[0].anchor_size / 10


def test_a_draft_model_is_refused(run):
    run.step()
    try:
        run.server.call("pretend_to_draft", "eagle3")
        with pytest.raises(pulsepack.UnsupportedError, match=r"draft model.*eagle3"):
            run.engine.update()
    finally:
        run.server.call("pretend_to_draft", "")
    assert run.server.label() == "0" and not run.server.is_paused()


def test_data_parallel_engines_beside_another_server(run, home, monkeypatch):
    with Vllm(home / "parallel.log").running(home / "start", *TINY, "--data-parallel-size", "2") as parallel:
        engine = EngineSync(run.store, parallel.url)

        def all_serve(label, model):
            sums = parallel.post("weight_checker", action="checksum")["checksums"]
            first, second = (
                [it for name, it in sums.items() if name.startswith(dp)] for dp in ("dp0", "dp1")
            )
            return first == second != [] and parallel.label() == label and parallel.answers_as(model)

        engine.update()
        # Three workers, one copy, and none of it on disk.
        notes = list(
            home.glob(f"cache/pulsepack/mirrors/{default_directory(str(run.store)).name}/*/*.holder")
        )
        assert len(notes) == 3 and len({note.suffixes[-2] for note in notes}) == 1
        assert not list(home.glob("cache/pulsepack/mirrors/*/*.safetensors"))
        before = run.step()
        parallel.call("fail", 1, "store", 1)
        with pytest.raises(pulsepack.DeniedError, match="worker 1"):
            engine.update()
        assert all_serve("0", before)
        parallel.call("fail", 1, "load", 1)
        assert engine.update().is_full_reload and all_serve("1", run.model)

        # The neighbour is left with a step prepared.
        run.step()
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("pulsepack.engines._turns.Turns.taking", lambda *_: sys.exit())
            run.engine.update()
        run.step()
        assert not engine.update().is_full_reload and all_serve("3", run.model)
        assert not run.engine.update().is_full_reload and run.is_served("3")

        parallel.post("sleep?level=2")
        parallel.call("discard_weights")
        parallel.post("wake_up")
        assert all_serve("3", run.model)


def test_a_server_with_no_checkpoint_and_an_overridden_config(home, tmp_path):
    tiny_model(tie_word_embeddings=False).config.save_pretrained(tmp_path / "start")
    overrides = {"rms_norm_eps": 0.01, "architectures": ["LlamaForCausalLM"]}
    flags = "--load-format", "dummy", "--hf-overrides", json.dumps(overrides), "--tensor-parallel-size", "2"
    with Vllm(home / "dummy.log").running(tmp_path / "start", *TINY, *flags) as server:
        run = Run(server, tmp_path / "store", tiny_model(tie_word_embeddings=False, rms_norm_eps=0.01))
        for tensors, config, named in [
            ({}, {"rms_norm_eps": 1e-6}, "rms_norm_eps.*--hf-overrides"),
            ({HEAD: None}, {}, "lm_head"),
            ({DOWN.replace("down", "up"): None}, {}, "up_proj"),
            ({"v_head.weight": ones(1, 128)}, {}, "v_head"),
        ]:
            run.edited_step(tensors, config)
            with pytest.raises(pulsepack.UnsupportedError, match=named):
                run.engine.update()
            assert run.is_served("0")


def test_a_server_without_the_backend_starts_sleeps_and_is_left_alone(home, tmp_path):
    publish(tmp_path / "store", tiny_model())
    with Vllm(home / "other.log").running(home / "start", *TINY, backend=None) as server:
        with pytest.raises(pulsepack.UsageError, match="--weight-transfer-config"):
            EngineSync(tmp_path / "store", server.url).update()
        server.post("sleep?level=2")
        server.post("wake_up")
        assert server.label() == "default" and server.state()


def test_a_hub_checkpoint_with_other_names_old_buffers_and_a_head_of_its_own(home, tmp_path):
    model = tiny_model("gpt2", n_positions=256, activation_function="relu")
    model.save_pretrained(tmp_path / "start")
    saved = load_file(file := tmp_path / "start" / "model.safetensors")
    tensors = {name.removeprefix("transformer."): it for name, it in saved.items()}
    save_file(tensors | {"h.0.attn.bias": ones(1, 1, 8, 8), HEAD: ones(512, 128)}, file)
    with Vllm(home / "gpt2.log").running(tmp_path / "start", *TINY) as server:
        run = Run(server, tmp_path / "store", model)
        assert run.is_served("0")
        run.step()
        run.engine.update()
        assert run.is_served("1")
