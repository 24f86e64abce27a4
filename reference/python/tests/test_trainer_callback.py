"""The Trainer callback, on a tiny model with random weights."""

import itertools
import os

import pulsepack
import pytest
from rank_support import on_ranks
from weights_support import need

torch = need("torch")
transformers = need("transformers")
need("accelerate")

from pulsepack.transformers import PublishCallback  # noqa: E402
from torch_support import make_llama, make_tokenizer, train  # noqa: E402


def live_steps(store):
    return [step.step for step in pulsepack.log(store) if not step.abandoned]


def digest_as_saved(trained):
    return pulsepack.digest({name: tensor for name, tensor in trained.items() if name != "lm_head.weight"})


def test_a_run_restores_to_what_transformers_loads(tmp_path):
    store = tmp_path / "store"
    trained = train(tmp_path, PublishCallback(store, every=2, dtype="bfloat16"))
    assert live_steps(store) == [0, 2, 4, 5]
    assert len({step.weights_digest for step in pulsepack.log(store)}) == 4
    pulsepack.restore(store, tmp_path / "out")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert loaded.dtype == torch.bfloat16
    assert all(torch.equal(tensor, trained[name]) for name, tensor in loaded.state_dict().items())


def test_a_resumed_run_rewinds_only_if_asked(tmp_path):
    store, checkpoint = tmp_path / "store", str(tmp_path / "checkpoint-2")
    train(tmp_path, PublishCallback(store, dtype="bfloat16"))
    # With fewer steps the learning rate falls faster, so the runs part at step 4.
    with pytest.raises(pulsepack.ConflictError, match="rewind=True"):
        train(tmp_path, PublishCallback(store, dtype="bfloat16"), steps=4, resume=checkpoint)
    trained = train(
        tmp_path, PublishCallback(store, dtype="bfloat16", rewind=True), steps=4, resume=checkpoint
    )
    assert live_steps(store) == [0, 1, 2, 3, 4]
    assert pulsepack.log(store)[-1].weights_digest == digest_as_saved(trained)


def trainer_for(folder, callback, model=None, **settings):
    rows = [{"input_ids": torch.arange(6), "labels": torch.arange(6)}] * 64
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, **{"max_steps": 4} | quiet | settings)
    model_init = make_llama if model is None else None
    return transformers.Trainer(
        model, arguments, train_dataset=rows, model_init=model_init, callbacks=[callback]
    )


def running_out_of_memory(*failing):
    model, passes = make_llama(), itertools.count(1)

    def count(*_):
        if next(passes) in failing:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.register_forward_pre_hook(count)
    return model


@pytest.mark.parametrize("settings", [{"wait": False}, {"every": 4}])
def test_the_search_for_a_batch_size_starts_the_run_again(tmp_path, settings):
    model, store = running_out_of_memory(3, 4), tmp_path / "store"
    trainer_for(tmp_path, PublishCallback(store, **settings), model, auto_find_batch_size=True).train()
    assert live_steps(store) == list(range(0, 5, settings.get("every", 1)))
    assert pulsepack.log(store)[-1].weights_digest == pulsepack.digest(model)


def test_a_restart_abandons_no_steps_of_a_finished_run(tmp_path):
    callback = PublishCallback(store := tmp_path / "store")
    trainer_for(tmp_path, callback, make_llama(), auto_find_batch_size=True).train()
    before = pulsepack.log(store)
    for again in (callback, PublishCallback(store)):
        with pytest.raises(pulsepack.ConflictError, match="rewind=True"):
            trainer_for(
                tmp_path, again, running_out_of_memory(1), auto_find_batch_size=True, learning_rate=1
            ).train()
        assert pulsepack.log(store) == before


def test_each_trial_of_a_search_replaces_the_one_before(tmp_path, monkeypatch):
    # Only the trials of Optuna, Ray and W&B are known to the Trainer.
    monkeypatch.setattr("transformers.integrations.hp_params", dict)
    trainer = trainer_for(tmp_path, PublishCallback(store := tmp_path / "store"), max_steps=2)
    for rate, trial in [(0.1, {}), (0.2, {}), (0.3, None)]:
        trainer.args.learning_rate = rate
        trainer.train(trial=trial)
        assert live_steps(store) == [0, 1, 2]
        assert pulsepack.log(store)[-1].weights_digest == pulsepack.digest(trainer.model)


def test_the_callback_publishes_the_part_of_a_wrapper_that_is_selected(tmp_path):
    class WithCritic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy, self.critic = make_llama(), torch.nn.Linear(2, 1)

        def forward(self, input_ids, labels):
            return self.policy(input_ids, labels=labels)

    model, store = WithCritic(), tmp_path / "store"
    with pytest.raises(pulsepack.UsageError, match=r"model\.policy.*select="):
        trainer_for(tmp_path, PublishCallback(store), model).train()
    trainer_for(tmp_path, PublishCallback(store, select=lambda model: model.policy), model).train()
    assert pulsepack.log(store)[-1].weights_digest == pulsepack.digest(model.policy)


def test_relative_paths_outlast_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_llama()
    model.save_pretrained("base")
    pulsepack.keygen("trainer")
    (tmp_path / "notes.txt").write_text("notes")
    callback = PublishCallback("store", key="trainer.key", base="base", files=["notes.txt"])
    monkeypatch.chdir("base")
    callback.publish(model, 0)
    assert (
        pulsepack.open(tmp_path / "store", trust=tmp_path / "trainer.pub").read_file("notes.txt") == b"notes"
    )


def train_on_rank(rank, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    return digest_as_saved(
        train(folder, PublishCallback(folder / "store", dtype="bfloat16", wait=False), steps=2)
    )


def test_two_ranks_publish_one_chain(tmp_path):
    digests = on_ranks(2, train_on_rank, tmp_path)
    assert live_steps(tmp_path / "store") == [0, 1, 2]
    assert digests == [pulsepack.log(tmp_path / "store")[-1].weights_digest] * 2


@pytest.mark.parametrize("mark", ["ds_id", "_fsdp_flattened"])
def test_parameters_marked_as_hidden_shards_are_refused(tmp_path, mark):
    model = torch.nn.Linear(2, 2)
    setattr(model.bias, mark, True)
    with pytest.raises(pulsepack.UsageError, match="'bias' is sharded"):
        PublishCallback(tmp_path).on_train_begin(None, transformers.TrainerState(), None, model=model)


@pytest.mark.parametrize("stops_early", [False, True])
def test_the_best_model_never_gets_a_later_steps_number(tmp_path, stops_early):
    rows, costs = [{"input_ids": torch.arange(6), "labels": torch.arange(6)}] * 64, iter(range(9))
    settings = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 4, "use_cpu": True}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "cost", "greater_is_better": False}
    transformers.Trainer(
        make_llama(),
        transformers.TrainingArguments(tmp_path, report_to=[], **settings, **best),
        train_dataset=rows,
        eval_dataset=rows[:1],
        compute_metrics=lambda _: {"cost": next(costs)},
        callbacks=[
            PublishCallback(tmp_path / "store", every=3),
            *[transformers.EarlyStoppingCallback()] * stops_early,
        ],
    ).train()
    head = pulsepack.log(tmp_path / "store")[-1]
    assert head.step == (2 if stops_early else 4)
    assert head.weights_digest == pulsepack.digest(tmp_path / f"checkpoint-{head.step}")


@pytest.mark.parametrize("wait", [True, False])
def test_a_grpo_run_carries_its_tokenizer_and_logs_its_figures(tmp_path, wait):
    trl, datasets, logged = need("trl"), need("datasets"), []

    class Reporter(transformers.TrainerCallback):
        def on_log(self, *_, logs, **__):
            logged.append(dict(logs))

    settings = {"max_steps": 3, "num_generations": 2, "max_completion_length": 4, "logging_steps": 1}
    trainer = trl.GRPOTrainer(
        make_llama(),
        lambda completions, **_: [float(len(text)) for text in completions],
        trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, report_to=[], save_strategy="no", **settings),
        datasets.Dataset.from_dict({"prompt": ["w3 w4"] * 8}),
        processing_class=make_tokenizer(),
        callbacks=[Reporter(), PublishCallback(tmp_path / "store", wait=wait)],
    )
    trainer.train()
    assert live_steps(tmp_path / "store") == [0, 1, 2, 3]
    assert pulsepack.log(tmp_path / "store")[-1].weights_digest == pulsepack.digest(trainer.model)
    pulsepack.restore(tmp_path / "store", tmp_path / "out")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("w7 w9").input_ids == [7, 9]
    for entries in (logged, trainer.state.log_history):
        entry = next(entry for entry in entries if entry.get("pulsepack/step"))
        added = (tmp_path / "store").glob(f"*/*.step{entry['pulsepack/step']}.*")
        assert entry["pulsepack/bytes"] == sum(path.stat().st_size for path in added)
        assert entry["pulsepack/changed_share"] > 0 and entry["pulsepack/seconds"] > 0


def test_trl_opens_no_nccl_group_and_gets_its_client_back(tmp_path):
    client = need("trl.generation.vllm_client").VLLMClient
    from pulsepack.trl import with_pulsepack

    class Trainer:
        def __init__(self):
            client.init_communicator(None, device="cpu")
            raise ValueError("a wrong setting")

    original = client.init_communicator
    with pytest.raises(ValueError, match="a wrong setting"):
        with_pulsepack(Trainer, tmp_path)()
    assert client.init_communicator is original
