"""A real vLLM server, fed by a real TRL run and by simulated steps. Run by tools/test-engines."""

import copy
import os
import subprocess
import sys
import uuid

import datasets
import pulsepack
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
import trl
from page_commands import MODEL, ROOT, bucket_for_a_page, download_model, run_page
from pulsepack.engines import EngineSync
from pulsepack.trl import with_pulsepack
from safetensors.torch import load_file
from vllm_support import TINY, Vllm, publish, tiny_model, train


@pytest.fixture(scope="session")
def smol():
    return os.environ.get("PULSEPACK_TEST_MODEL") or download_model()


def nudge(weights):
    for tensor in weights.values():
        tensor.view(torch.int16).view(-1)[torch.randint(tensor.numel(), (tensor.numel() // 100 + 1,))] ^= 1
    return weights


def assert_equal_to_full_reloads(server, store, states, folder):
    assert len({str(state) for state in states.values()}) == len(states)
    for step, state in states.items():
        pulsepack.restore(store, folder / f"step-{step}", step=step)
        server.reload(folder / f"step-{step}")
        assert server.state() == state, step


def test_a_server_follows_a_grpo_run_through_minio(tmp_path, smol):
    store = f"s3://pulsepack-test/{uuid.uuid4().hex}?endpoint={os.environ['PULSEPACK_TEST_MINIO']}"
    pulsepack.keygen(tmp_path / "trainer")
    states = {}
    with Vllm(tmp_path / "vllm.log").running(smol) as server:

        def reward(completions, trainer_state, **_):
            # The trainer has just generated these with the server.
            assert server.get("weight_info") == {"weight_version": str(trainer_state.global_step)}
            states[trainer_state.global_step] = server.state()
            return [float(number % 2) for number in range(len(completions))]

        command = [
            sys.executable,
            "-m",
            "pulsepack.engines",
            store,
            server.url,
            "--trust",
            tmp_path / "trainer.pub",
        ]
        syncing = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            settings = {"max_steps": 3, "num_generations": 2, "per_device_train_batch_size": 2, "bf16": False}
            settings |= {"max_completion_length": 6, "gradient_checkpointing": False, "save_strategy": "no"}
            settings |= {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": server.url}
            kind = with_pulsepack(
                trl.GRPOTrainer,
                store,
                drives_server=False,
                key=tmp_path / "trainer.key",
                base=smol,
                dtype="bfloat16",
            )
            kind(
                # Where the server can only decode greedily, dropout keeps the gradients from cancelling.
                transformers.AutoModelForCausalLM.from_pretrained(
                    smol, dtype="float32", attention_dropout=0.1
                ),
                reward,
                trl.GRPOConfig(tmp_path, use_cpu=True, report_to=[], learning_rate=1e-6, **settings),
                datasets.Dataset.from_dict({"prompt": ["The capital of France is", "Two and two make"] * 2}),
            ).train()
            assert server.label() == "3"
        finally:
            syncing.terminate()
            print(lines := syncing.communicate()[0])
        states[3] = server.state()
        assert list(states) == [0, 1, 2, 3] and lines.count("patched") == 3
        assert_equal_to_full_reloads(server, store, states, tmp_path)


NOTES_WARNINGS = """
import logging, warnings
handler, told = logging.Handler(logging.WARNING), []
handler.emit = told.append
for name in "trl", "pulsepack":
    logging.getLogger(name).addHandler(handler)
warnings.filterwarnings("error", module="trl|pulsepack|__main__")
"""


def test_the_guide(tmp_path, smol):
    bucket, environment = bucket_for_a_page()
    pulsepack.keygen(tmp_path / "trainer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", environment["AWS_ENDPOINT_URL"])
        with pulsepack.Publisher(f"{bucket}/run", base=smol, key=tmp_path / "trainer.key") as publisher:
            publisher.publish(nudge(load_file(f"{smol}/model.safetensors")), step=7)
        with Vllm(tmp_path / "vllm.log").running(smol, "--logprobs-mode", "processed_logprobs") as server:
            replacements = {"s3://bucket": bucket, "http://127.0.0.1:8000": server.url, MODEL: smol}
            replacements["max_steps=2"] = "max_steps=2, use_cpu=True, bf16=False"
            replacements["import datasets\n"] = f"{NOTES_WARNINGS}import datasets\n"
            label = f"__import__('requests').get('{server.url}/weight_info').json()['weight_version']"
            replacements[".train()\n"] = f".train()\nassert (told, {label}) == ([], '2'), told\n"
            printed = run_page(ROOT / "docs/guides/vllm.md", tmp_path, None, replacements, has=["vLLM"])
            assert "step 7: reloaded in full" in printed
            assert [step.step for step in pulsepack.log(f"{bucket}/grpo")] == [0, 1, 2]
            # The last command has brought the server back from the trainer's step.
            assert server.get("weight_info") == {"weight_version": "7"}


def test_tensor_parallel_workers_through_a_rewind_refusals_and_a_restart(tmp_path, smol):
    store, weights, server = (
        tmp_path / "store",
        load_file(f"{smol}/model.safetensors"),
        Vllm(tmp_path / "vllm.log"),
    )
    engine, states = EngineSync(store, server.url), {}
    with pulsepack.Publisher(store, base=smol) as publisher:
        with server.running(smol, "--tensor-parallel-size", "3"):
            for step in range(3):
                publisher.publish(nudge(weights))
                assert engine.update().is_full_reload == (step == 0)
                states[step] = server.state()
            assert engine.update() is None
            pulsepack.rewind(store, 1)
            assert engine.update().step == 1 and server.state() == states[1]
            assert_equal_to_full_reloads(
                server, store, states := {step: states[step] for step in (1, 0)}, tmp_path
            )
            # That has put step 0 there behind the plug-in's back.
            publisher.publish(nudge(weights))
            assert engine.update().is_full_reload
            states = {2: server.state()}

            with pulsepack.Publisher(store) as other:
                other.publish(weights | {"model.norm.weight": torch.ones(3)})
                with pytest.raises(pulsepack.UnsupportedError, match=r"model\.norm\.weight"):
                    engine.update()
                assert server.state() == states[2]
                other.publish(weights | {"model.unknown.weight": torch.ones(3)})
                with pytest.raises(pulsepack.UnsupportedError, match=r"model\.unknown\.weight"):
                    engine.update()
            pulsepack.rewind(store, 2)
            assert engine.update().step == 2 and server.state() == states[2]
            assert_equal_to_full_reloads(server, store, states, tmp_path)
        with server.running(smol):
            assert engine.update().step == 2
            assert_equal_to_full_reloads(server, store, {2: server.state()}, tmp_path / "cache")


def test_a_server_takes_only_the_model_of_a_dcp_step(tmp_path):
    model, store = tiny_model("llama"), tmp_path / "store"
    model.save_pretrained(tmp_path / "first")
    others = {"ema": copy.deepcopy(model), "optim": {"moment": torch.ones(9), "lr": 0.1}}
    with Vllm(tmp_path / "vllm.log").running(tmp_path / "first", *TINY) as server:
        for step in range(2):
            writer = pulsepack.dcp.Writer(store, files={"config.json": model.config.to_json_string()})
            dcp.save({"model": train(model)} | others, storage_writer=writer)
            assert EngineSync(store, server.url).update().is_full_reload == (step == 0)
            assert server.answers_as(model) and not server.answers_as(others["ema"])


def test_a_small_moe_model(tmp_path):
    model = tiny_model("qwen3_moe", moe_intermediate_size=64, num_experts=4, num_experts_per_tok=4)
    model.save_pretrained(tmp_path / "first")
    store = tmp_path / "store"
    with Vllm(tmp_path / "vllm.log").running(tmp_path / "first", *TINY) as server:
        # On a CPU vLLM's own reload leaves the experts unpacked, so its start is the measure.
        at_start = server.state()
        for step in range(3):
            publish(store, train(model) if step else model)
            assert EngineSync(store, server.url).update().is_full_reload == (step == 0)
            assert server.answers_as(model) and (server.state() == at_start) == (step == 0)

        # In memory the experts are fused, and vLLM takes them that way too.
        publish(tmp_path / "fused", train(model).state_dict())
        EngineSync(tmp_path / "fused", server.url, start_over=True).update()
        assert server.answers_as(model)
