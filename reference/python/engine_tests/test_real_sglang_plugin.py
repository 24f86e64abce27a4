"""The plug-in in a real SGLang, which must leave what SGLang's own reload does. See tools/test-engines."""

import contextlib
import copy
import shutil
import signal
import subprocess
import sys
from concurrent import futures

import pulsepack
import pytest
import torch
import transformers
from cli_support import wait_until
from fleet_support import following
from page_commands import download_model
from pulsepack.engines import EngineError, EngineSync
from safetensors.torch import load_file
from sglang_server import KEYS, OTHER_ROPE, Sglang, assert_serves, model_of, publish


def train(model):
    """Changes few weights, and by enough that the answers tell the steps apart."""
    for tensor in model.parameters():
        tensor.data.view(-1)[torch.randperm(tensor.numel())[: tensor.numel() // 50 + 1]] += 0.1
    return model


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sglang")
    model_of(0).save_pretrained(folder / "start")
    flags = "--api-key", "user", "--enable-memory-saver"
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FAULTS", str(folder))
            server = stack.enter_context(Sglang(folder / "log").running(folder / "start", *flags))
        yield server


class Run:
    """A new store, whose first step the server has taken."""

    def __init__(self, server, store, model=None, **arguments):
        self.server, self.store, self.model, self.number = server, store, model or model_of(1), -1
        self.engine = EngineSync(store, server.url, start_over=True, **KEYS | arguments)
        self.step()
        self.engine.update()

    def step(self):
        """Returns the model of the step before."""
        before, self.number = copy.deepcopy(self.model), self.number + 1
        publish(self.store, train(self.model), self.number)
        return before

    def assert_served(self):
        assert_serves(self.server, self.model, str(self.number))


@pytest.fixture
def run(server, tmp_path):
    return Run(server, tmp_path / "store")


def assert_patches_equal_reloads(server, store, step, folder):
    """`step` publishes the next one. The first must have been loaded."""
    states = {}
    for _ in range(3):
        step()
        synced = EngineSync(store, server.url, **KEYS).update()
        assert not synced.is_full_reload and server.label() == str(synced.step)
        states[synced.step] = server.state()
    assert len({str(logprobs) for logprobs, _ in states.values()}) == 3
    for number, state in states.items():
        pulsepack.restore(store, folder / f"step-{number}", step=number)
        server.reload(folder / f"step-{number}")
        assert (server.label(), server.state()) == ("none", state)


def sparse_counts(server):
    lines = [it for it in server.log.read_text().splitlines() if "take sparse updates" in it]
    return {tuple(map(int, it.split("] ")[-1].split()[:3:2])) for it in lines}


def test_patches_leave_what_reloads_do(run, tmp_path):
    assert_patches_equal_reloads(run.server, run.store, run.step, tmp_path)
    assert sparse_counts(run.server) == {(20, 20)}
    assert run.engine.update().is_full_reload
    run.assert_served()


def test_a_step_that_is_prepared_and_never_loaded_leaves_no_trace(run, tmp_path):
    def step_after_a_detour():
        run.model = run.step()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("pulsepack.engines._turns.Turns.taking", lambda *_: sys.exit())
            run.engine.update()
        run.step()

    assert_patches_equal_reloads(run.server, run.store, step_after_a_detour, tmp_path)


def test_a_pretrained_model(tmp_path):
    smol, store = download_model(), tmp_path / "store"
    weights = load_file(f"{smol}/model.safetensors")

    def step():
        for tensor in weights.values():
            tensor.view(torch.int16).view(-1)[
                torch.randint(tensor.numel(), (tensor.numel() // 100 + 1,))
            ] ^= 1
        publisher.publish(weights)

    with pulsepack.Publisher(store, base=smol) as publisher, Sglang(tmp_path / "log").running(smol) as server:
        publisher.publish(weights)
        # The server has those weights on its disk already.
        assert EngineSync(store, server.url, **KEYS).update().fetched_bytes < 10**6
        assert_patches_equal_reloads(server, store, step, tmp_path)
        assert sparse_counts(server) == {(272, 272)}
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings", "flags"),
    [
        ("llama", {"tie_word_embeddings": False}, ["--tp-size", "2"]),
        ("llama", {}, ["--dp-size", "2"]),
        ("qwen3_moe", {"moe_intermediate_size": 64, "num_experts": 4, "num_experts_per_tok": 2}, []),
        ("gemma2", {"hidden_act": "gelu_pytorch_tanh", "sliding_window": 256}, []),
        ("gpt2", {"n_positions": 512}, []),
    ],
    ids=["tensor parallel", "data parallel", "experts", "derived norms", "transposed"],
)
def test_other_layouts(tmp_path, kind, settings, flags):
    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64, "initializer_range": 0.08}
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").eval()
    # A bias of zeros would show nothing of its place, and so be loaded whole.
    for tensor in model.parameters():
        tensor.data += torch.randn_like(tensor) / 100
    model.save_pretrained(tmp_path / "start")
    with Sglang(tmp_path / "log").running(tmp_path / "start", *flags) as server:
        run = Run(server, tmp_path / "store", model)
        run.step()
        run.engine.update()
        run.assert_served()
        assert_patches_equal_reloads(server, run.store, run.step, tmp_path)
        assert all(sparse == count for sparse, count in sparse_counts(server))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (OTHER_ROPE, "rope_theta"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"vocab_size": 520}, "vocab_size"),
    ],
)
def test_another_model_is_refused_and_the_server_goes_on(run, changes, named):
    publish(run.store, model_of(2, **changes), 1)
    with pytest.raises(pulsepack.UnsupportedError, match=named):
        run.engine.update()
    run.assert_served()


@pytest.mark.parametrize("in_flight", ["continue", "finish"])
def test_requests_in_flight(server, tmp_path, in_flight):
    run = Run(server, tmp_path / "store", in_flight=in_flight)
    run.step()
    with futures.ThreadPoolExecutor() as threads:
        request = threads.submit(server.generate, 450)
        wait_until(lambda: server.get("v1/loads")["loads"][0]["num_running_reqs"])
        run.engine.update()
        said = request.result()
    assert said["completion_tokens"] == 450
    assert [span["version"] for span in said["weight_versions"]] == ["0", "1"][
        : 1 + (in_flight == "continue")
    ]
    run.assert_served()


def test_a_driver_that_is_killed_in_the_pause_leaves_the_server_running(run, monkeypatch):
    monkeypatch.setenv("PULSEPACK_API_KEY", "user")
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "admin")
    command = [sys.executable, "-m", "pulsepack.engines", run.store, run.server.url, "--in-flight", "finish"]
    with futures.ThreadPoolExecutor() as threads, subprocess.Popen(command) as driver:
        run.engine.wait(0, timeout=60)
        requests = [threads.submit(run.server.generate, 450) for _ in range(4)]
        wait_until(lambda: run.server.get("v1/loads")["loads"][0]["num_running_reqs"])
        run.step()
        # New requests wait once the order to load has come.
        wait_until(lambda: not futures.wait([threads.submit(run.server.generate, 1)], 0.5).done)
        driver.send_signal(signal.SIGKILL)
        assert not all(request.done() for request in requests)
    wait_until(lambda: run.server.label() == "1" and run.server.is_ready())
    run.assert_served()


@pytest.mark.parametrize("mode", ["abort", "retract", "in_place"])
def test_an_operators_pause_outlasts_an_update(run, mode):
    run.assert_served()
    run.server.post("pause_generation", mode=mode)
    try:
        run.step()
        assert run.engine.update().step == 1
        assert run.engine.update() is None and not run.server.is_ready()
    finally:
        run.server.post("continue_generation")
    run.assert_served()


def test_a_sleeping_server_is_left_alone_and_wakes_as_its_step(run):
    run.server.post("release_memory_occupation")
    before = run.step()
    with pytest.raises(pulsepack.UnavailableError, match="asleep"):
        run.engine.update()
    run.server.post("resume_memory_occupation")
    assert_serves(run.server, before, "0")
    assert not run.engine.update().is_full_reload

    # A trainer that shares the GPU wakes the weights first, and the cache when they are loaded.
    run.server.post("release_memory_occupation")
    run.step()
    run.server.post("resume_memory_occupation", tags=["weights"])
    assert run.server.label() == "none"
    assert run.engine.update().is_full_reload
    run.server.post("resume_memory_occupation")
    run.assert_served()


def test_weights_that_cannot_be_loaded_again_lose_their_label(run):
    run.server.post("release_memory_occupation")
    run.store.rename(away := run.store.with_name("away"))
    run.server.post("resume_memory_occupation")
    assert run.server.label() == "none"
    away.rename(run.store)
    assert run.engine.update().is_full_reload
    run.assert_served()


def test_a_failed_load_is_tried_again_and_then_undone(run):
    def fail(times):
        for number in range(times):
            run.server.log.with_name(f"fail{number}").touch()

    run.step()
    fail(1)
    assert run.engine.update().is_full_reload
    run.assert_served()

    # A full load calls the loaders in its rehearsal too.
    before = run.step()
    fail(3)
    with pytest.raises(EngineError, match=r"keeps its model.*no room"):
        run.engine.update()
    assert_serves(run.server, before, "1")

    fail(5)
    with pytest.raises(EngineError, match=r"stays paused.*no room"):
        run.engine.update()
    assert not run.server.is_ready() and run.server.label() == "none"
    assert run.engine.update().is_full_reload
    run.assert_served()


def test_a_model_whose_loader_derives_from_a_matrix_is_always_loaded_in_full(run):
    (fault := run.server.log.with_name("derive")).touch()
    try:
        run.server.post("update_weight_version", new_version="other")
        for _ in range(2):
            run.step()
            assert run.engine.update().is_full_reload
    finally:
        fault.unlink()
    run.assert_served()
    assert "only that sets tensor 'derived'" in run.server.log.read_text()


def test_a_reset_of_the_weights_is_mended(run):
    with following(run.engine):
        run.server.post("weights_checker", action="reset_tensors")
        run.engine.wait(0, timeout=60)
    run.assert_served()


def test_another_run_needs_starting_over(run, tmp_path):
    publish(tmp_path / "other", other := model_of(5), 3)
    with pytest.raises(pulsepack.RollbackError, match="start_over=True"):
        EngineSync(tmp_path / "other", run.server.url, **KEYS).update()
    run.assert_served()
    EngineSync(tmp_path / "other", run.server.url, start_over=True, **KEYS).update()
    assert_serves(run.server, other, "3")


def test_orders_need_the_admin_key(run):
    run.step()
    with pytest.raises(pulsepack.DeniedError):
        EngineSync(run.store, run.server.url, api_key="user").update()
    assert run.server.label() == "0"
