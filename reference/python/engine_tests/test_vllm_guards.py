"""A real vLLM server answers as the step of its label, or there is an error. Run by tools/test-engines."""

import copy
import json
import shutil
import signal
import subprocess
import sys

import pulsepack
import pytest
import torch
from pulsepack.engines import EngineError, EngineSync
from pulsepack.engines._feed_directories import default_directory
from safetensors.torch import load_file, save_file
from vllm_support import TINY, Vllm, publish, tiny_model, train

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
    with Vllm(home / "single.log").running(home / "start", *TINY) as running:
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


def cut_off(engine, route, monkeypatch, is_sent=False):
    """The driver's connection breaks for good when it comes to `route`, or once it has sent that."""
    post, is_cut = engine._server.post, False

    def post_until(asked, **body):
        nonlocal is_cut
        if is_sent and not is_cut and asked.startswith(route):
            post(asked, **body)
        if is_cut := is_cut or asked.startswith(route):
            raise pulsepack.UnavailableError("no connection")
        return post(asked, **body)

    monkeypatch.setattr(engine._server, "post", post_until)
    with pytest.raises(pulsepack.UnavailableError):
        engine.update()


@pytest.mark.parametrize(
    ("route", "label"),
    [("start_weight_update", "0"), ("update_weights", "0"), ("finish_weight_update", "1"), ("resume", "1")],
)
def test_the_next_driver_ends_a_pause_even_if_it_refuses_the_head(run, monkeypatch, route, label):
    models = {"0": run.step(), "1": run.model}
    cut_off(run.engine, route, monkeypatch)
    assert run.server.is_paused()
    run.edited_step({}, {"rms_norm_eps": 0.1})
    with pytest.raises(pulsepack.UnsupportedError):
        EngineSync(run.store, run.server.url).update()
    assert run.is_served(label, models[label])
    run.step()
    EngineSync(run.store, run.server.url).update()
    assert run.is_served("3")


CUTS = [
    ("pause", "0"),
    ("start_weight_update", "0"),
    ("update_weights", "0"),
    ("finish_weight_update", "1"),
    ("resume", "1"),
]
"""The first request that a dying driver does not send, and the step that the server then holds."""


@pytest.mark.parametrize(("route", "label"), CUTS)
@pytest.mark.parametrize(("stop", "go_on"), [("sleep?level=0", "wake_up"), ("pause?mode=keep", "resume")])
def test_resuming_by_hand_keeps_the_label_true_and_ends_the_drivers_claim(
    run, monkeypatch, route, label, stop, go_on
):
    models = {"0": run.step(), "1": run.model}
    cut_off(run.engine, route, monkeypatch)
    # A claim without a pause would pass for the next pause of anybody's.
    assert run.server.is_paused()
    run.server.post("resume")
    assert run.is_served(label, models[label])
    run.server.post(stop)
    EngineSync(run.store, run.server.url).update()
    assert run.server.is_paused()
    run.server.post(go_on)
    assert run.is_served("1")


def test_a_server_put_to_sleep_in_a_dead_drivers_pause_is_not_woken(run, monkeypatch):
    run.step()
    cut_off(run.engine, "update_weights", monkeypatch)
    run.server.post("sleep?level=0")
    EngineSync(run.store, run.server.url).update()
    assert run.server.is_paused()
    run.server.post("wake_up")
    assert run.is_served("1")


def test_half_written_weights_have_no_label_without_a_driver(run, monkeypatch):
    run.step()
    run.server.call("fail", 0, "load", 1)
    cut_off(run.engine, "update_weights", monkeypatch, is_sent=True)
    assert run.server.label() == "none"
    run.server.post("resume")
    EngineSync(run.store, run.server.url).update()
    assert run.is_served("1")


def test_resuming_before_the_load_leaves_no_old_cache(run, monkeypatch):
    before, post = run.step(), run.engine._server.post

    def post_after_resuming(route, **body):
        if route == "update_weights":
            run.server.post("resume")
            assert run.is_served("0", before)
        return post(route, **body)

    monkeypatch.setattr(run.engine._server, "post", post_after_resuming)
    run.engine.update()
    assert run.is_served("1")


@pytest.mark.parametrize(("route", "label"), CUTS[2:4])
@pytest.mark.parametrize("fault", ["no store", "no tag", "damaged chain"])
def test_the_next_driver_ends_a_pause_whatever_the_store_says(run, monkeypatch, route, label, fault):
    models = {"0": run.step(), "1": run.model}
    cut_off(run.engine, route, monkeypatch)
    if fault == "damaged chain":
        (run.store / "chain").write_bytes(b"damaged")
    with pytest.raises(pulsepack.Error) as refusal:
        EngineSync(run.store / "absent" if fault == "no store" else run.store, run.server.url).update("nope")
    assert refusal.value.origin != "engine" and run.is_served(label, models[label])


HANGS_UP_IN_THE_PAUSE = """
import signal, sys
from pulsepack.engines import __main__, _server

post = _server.Server.post

def post_with_signals(server, route, **body):
    if route == "update_weights":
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
        cut_off(run.engine, "pause", monkeypatch)
        run.step()
        assert not engine.update().is_full_reload and all_serve("3", run.model)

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
