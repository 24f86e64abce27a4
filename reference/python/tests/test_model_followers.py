"""After a commit a live model answers as the step does. Where it would not, the follower raises."""

import copy
import json
import shutil
from pathlib import Path

import pulsepack
import pytest
from weights_support import need

torch = need("torch")
transformers = need("transformers")
peft = need("peft")

from model_support import MODELS, SIZES, differing, make_model, train_a_little  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

IDS = torch.arange(3, 15)[None]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@torch.no_grad()
def same_answers(model, other):
    return torch.equal(model.eval()(input_ids=IDS)[0], other.eval()(input_ids=IDS)[0])


def publish(weights, **settings):
    with pulsepack.Publisher("store", **settings) as publisher:
        publisher.publish(weights)


def follow(worker, **settings):
    pulsepack.Follower("store", **settings).prepare(worker).commit()
    return worker


def refused(worker, error, words):
    follower = pulsepack.Follower("store")
    with pytest.raises(error, match=words):
        follower.prepare(worker)
    assert follower.held is None


def rewrite(change, path="hub/model.safetensors"):
    tensors = change({name: tensor.clone() for name, tensor in load_file(path).items()})
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, path, {"format": "pt"})


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): tensor for name, tensor in tensors.items()}


def follows_as_it_loads(kind, worker=None):
    """Stores the folder `hub`, and compares a follower with from_pretrained()."""
    loaded, report = kind.from_pretrained("hub", output_loading_info=True)
    assert not report["missing_keys"]
    pulsepack.archive("store", "hub", step=1)
    worker = train_a_little(worker or kind(copy.deepcopy(loaded.config)), seed=9)
    assert differing(loaded, follow(worker)) == []


def copying(module, state, prefix, _):
    state[f"{prefix}weight"] = state[f"{prefix}weight"].detach().clone()


@pytest.mark.parametrize("partial", [False, True])
def test_copies_from_a_hook_are_refused_and_the_way_out_works(partial):
    publish(trained := torch.nn.Linear(4, 4))
    worker = torch.nn.Linear(4, 4)
    worker.register_state_dict_post_hook(copying)
    with pytest.raises(pulsepack.UsageError, match="copy of tensor 'weight'"):
        follow(worker, partial=partial)
    follow(dict(worker.named_parameters()))
    assert torch.equal(worker.weight, trained.weight)


def test_a_hook_that_gives_views_is_followed():
    def transposing(module, state, prefix, _):
        state["kernel"] = state.pop("weight").T

    trained, worker = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)
    for model in (trained, worker):
        model.register_state_dict_post_hook(transposing)
    publish(trained)
    assert torch.equal(follow(worker).weight, trained.weight)


def test_a_hook_that_gives_an_average_in_place_of_the_weight_is_refused():
    publish(torch.nn.Linear(4, 4))
    worker = torch.nn.Linear(4, 4)
    worker.register_buffer("average", torch.zeros(4, 4), persistent=False)
    worker.register_state_dict_post_hook(lambda module, state, *_: state.update(weight=module.average))
    refused(worker, pulsepack.UsageError, "copy of tensor 'weight'")


def test_a_parameter_that_a_hook_hides_does_not_stay_stale():
    publish(train_a_little(make_model("llama")))
    worker = make_model("llama")
    worker.register_state_dict_post_hook(lambda _, state, *rest: state.__delitem__("model.norm.weight"))
    refused(worker, pulsepack.WrongBaseError, "model.norm.weight")


def test_an_offloaded_model_is_refused():
    publish(train_a_little(make_model("llama")))
    refused(need("accelerate").cpu_offload(make_model("llama"), "cpu"), pulsepack.UsageError, "offloaded")


def test_a_parametrised_model_follows_only_its_like():
    def normed():
        return torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4))

    publish(trained := normed())
    assert torch.equal(follow(normed()).weight, trained.weight)
    publish(torch.nn.Linear(4, 4))
    refused(normed(), pulsepack.WrongBaseError, "parametrizations")


def test_a_compiled_model_answers_anew_unless_it_is_frozen(monkeypatch):
    publish(trained := torch.nn.Linear(4, 4))
    worker, given = torch.compile(torch.nn.Linear(4, 4), backend="eager"), torch.ones(4)
    worker(given)
    assert torch.equal(follow(worker)(given), trained(given))
    monkeypatch.setattr("torch._inductor.config.freezing", True)
    refused(worker, pulsepack.UsageError, "freezing")


def test_autocast_forgets_the_old_weights():
    publish(trained := torch.nn.Linear(4, 4))
    worker, given = torch.nn.Linear(4, 4), torch.ones(4)
    with torch.autocast("cpu"):
        worker(given)
        assert torch.equal(follow(worker)(given), trained(given))


@pytest.mark.parametrize("is_step_tied", [False, True])
@pytest.mark.parametrize("has_config", [False, True])
def test_other_tying_is_refused(is_step_tied, has_config):
    model = train_a_little(make_model("llama", tie_word_embeddings=is_step_tied))
    publish(model if has_config else dict(model.named_parameters()))
    worker = make_model("llama", tie_word_embeddings=not is_step_tied)
    before = copy.deepcopy(worker)
    with pytest.raises(pulsepack.Error, match=r"tie_word_embeddings|lm_head"):
        follow(worker)
    assert differing(before, worker) == []


@pytest.mark.parametrize("changed", ["lm_head.weight", "model.embed_tokens.weight"])
def test_a_tied_model_is_refused_once_the_steps_two_weights_part(changed):
    follower, worker = pulsepack.Follower("store"), make_model("llama")
    publish(state := {name: it.clone() for name, it in worker.state_dict().items()})
    assert follower.prepare(worker) is None
    state[changed][0, 0] += 1
    publish(state)
    with pytest.raises(pulsepack.UsageError, match=r"lm_head"):
        follower.prepare(worker).commit()
    assert differing(make_model("llama"), worker) == []


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_variants_and_other_files_are_passed_over(shard_size):
    other = make_model("llama", tie_word_embeddings=False).half()
    other.save_pretrained("hub/older", variant="fp16", max_shard_size=shard_size)
    model = train_a_little(make_model("llama"))
    model.save_pretrained("hub", max_shard_size=shard_size)
    for path in Path("hub/older").glob("*fp16*"):
        shutil.copy(path, "hub")
    follows_as_it_loads(type(model))
    assert same_answers(model, follow(make_model("llama")))


def test_the_single_file_goes_before_an_index():
    make_model("llama").save_pretrained("hub", max_shard_size="20KB")
    train_a_little(make_model("llama")).save_pretrained("newer")
    shutil.copy("newer/model.safetensors", "hub")
    follows_as_it_loads(transformers.LlamaForCausalLM)


def test_the_config_may_name_the_file(tmp_path):
    train_a_little(make_model("llama")).save_pretrained("hub", variant="ema")
    make_model("llama").save_pretrained("hub")
    config = tmp_path / "hub/config.json"
    named = {"transformers_weights": "model.ema.safetensors"}
    config.write_text(json.dumps(json.loads(config.read_text()) | named))
    follows_as_it_loads(transformers.LlamaForCausalLM)


def test_old_buffers_and_old_names_need_no_notice(caplog):
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained("hub")
    rewrite(renamed("LayerNorm.weight", "LayerNorm.gamma"))
    rewrite(lambda tensors: tensors | {"embeddings.position_ids": torch.arange(512)[None]})
    follows_as_it_loads(transformers.BertModel)
    loaded = transformers.BertModel.from_pretrained("hub")
    worker = transformers.BertModel(loaded.config)
    follow(worker.state_dict())
    assert same_answers(loaded, worker)
    assert [record for record in caplog.records if record.name == "pulsepack"] == []


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_base_model_follows_a_step_with_a_head(name, caplog):
    model = make_model(name, tie_word_embeddings=False)
    model.save_pretrained("hub")
    follows_as_it_loads(type(model.model))
    assert "'lm_head.weight'; they are passed over" in caplog.text


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_tied_model_follows_a_step_of_its_base_model(name):
    model = make_model(name, tie_word_embeddings=True)
    model.model.save_pretrained("hub")
    follows_as_it_loads(type(model))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_original", [False, True])
def test_a_model_follows_either_form_of_names_whichever_it_was_loaded_from(name, is_original):
    model = make_model(name)
    model.save_pretrained("start", save_original_format=not is_original)
    train_a_little(model).save_pretrained("hub", save_original_format=is_original)
    follows_as_it_loads(type(model), type(model).from_pretrained("start"))


def test_a_key_mapping_is_kept():
    model = make_model("llama")
    model.save_pretrained("hub")
    rewrite(renamed(".mlp.", ".ffn."))
    pulsepack.archive("store", "hub", step=1)
    worker = type(model).from_pretrained("hub", key_mapping={r"\.ffn\.": ".mlp."})
    assert same_answers(model, follow(train_a_little(worker)))


def test_tensors_for_a_layer_that_the_model_has_lost_are_not_passed_over():
    publish(train_a_little(make_model("llama")))
    worker = make_model("llama")
    worker.model.norm = torch.nn.RMSNorm(32, elementwise_affine=False)
    refused(worker, pulsepack.WrongBaseError, "model.norm.weight")


def test_a_model_that_was_built_without_a_part_passes_it_over():
    publish(model := transformers.BertModel(transformers.BertConfig(**SIZES)))
    assert same_answers(model, follow(type(model)(model.config, add_pooling_layer=False)))


def test_without_a_config_a_tensor_that_has_no_place_is_refused():
    publish(make_model("llama", attention_bias=True).state_dict())
    refused(make_model("llama"), pulsepack.WrongBaseError, "bias")


@pytest.mark.parametrize(
    ("usual", "other"), [(torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16)]
)
def test_tensors_that_loading_casts_are_followed(usual, other):
    model, follower, worker = make_model("llama").to(usual), pulsepack.Follower("store"), None
    model.model.norm.to(other)
    for step in range(3):
        train_a_little(model, step).save_pretrained("hub")
        pulsepack.archive("store", "hub", step=step)
        loaded = type(model).from_pretrained("hub")
        assert loaded.model.norm.weight.dtype == usual
        worker = worker or train_a_little(copy.deepcopy(loaded))
        follower.prepare(worker).commit()
        assert differing(loaded, worker) == []
        assert follower.prepare(worker) is None
    refused(copy.deepcopy(worker).half(), pulsepack.WrongBaseError, "F16")


@pytest.mark.parametrize("wrap", [lambda model: model, torch.compile, lambda it: torch.nn.ModuleList([it])])
@pytest.mark.parametrize("partial", [False, True])
def test_a_step_with_another_config_is_refused_at_any_time(wrap, partial):
    follower, worker = pulsepack.Follower("store", partial=partial), make_model("llama")
    weights = wrap(worker)
    publish(first := train_a_little(make_model("llama")))
    follower.prepare(weights).commit()
    publish(make_model("llama", rope_parameters={"rope_type": "default", "rope_theta": 1e6}))
    for _ in range(2):
        with pytest.raises(pulsepack.WrongBaseError, match=r"rope_theta' is 1000000.0 in the step"):
            next(follower.updates(weights, timeout=0))
    assert follower.held.step == 0
    assert same_answers(first, worker)
    idle = {"use_cache": False, "pad_token_id": 5, "attention_dropout": 0.5, "max_position_embeddings": 99}
    publish(last := train_a_little(make_model("llama", **idle, experiment="b"), seed=2))
    follower.prepare(weights).commit()
    assert same_answers(last, worker)


def test_the_same_weights_under_another_config_are_not_recognised_as_the_step():
    publish(make_model("llama", rms_norm_eps=0.1))
    refused(make_model("llama"), pulsepack.WrongBaseError, "rms_norm_eps")


def test_a_config_that_the_constructor_changes_fits():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 64}
    config = transformers.BartConfig(**sizes, tie_word_embeddings=False)
    transformers.BartForConditionalGeneration(config).save_pretrained("hub")
    follows_as_it_loads(transformers.BartForCausalLM)


def test_a_wrapper_may_have_a_config_of_its_own():
    trained, worker = (torch.nn.ModuleList([make_model("llama")]) for _ in range(2))
    publish(train_a_little(trained).state_dict(), files={"config.json": b'{"model_type": "own"}'})
    assert differing(trained, follow(worker)) == []


def test_a_config_that_is_not_json_is_refused():
    publish(make_model("llama").state_dict(), files={"config.json": b'{"model_type": "lla'})
    refused(make_model("llama"), pulsepack.BadCheckpointError, "config.json of step 0 is not JSON")


@pytest.mark.parametrize("change", ["next step", "rewind"])
def test_the_step_that_is_prepared_is_the_one_that_was_checked(monkeypatch, change):
    publish(first := train_a_little(make_model("llama")))
    fit, calls = pulsepack._follower.fitted_naming, []

    def overtaken(*arguments):
        calls.append(naming := fit(*arguments))
        if len(calls) == 1:
            with pulsepack.Publisher("store") as publisher:
                step = 0 if change == "rewind" else 1
                publisher.publish(make_model("llama", rms_norm_eps=0.1), step, rewind=change == "rewind")
        return naming

    monkeypatch.setattr(pulsepack._follower, "fitted_naming", overtaken)
    if change == "rewind":
        with pytest.raises(pulsepack.WrongBaseError, match="rms_norm_eps"):
            follow(train_a_little(make_model("llama"), seed=2))
    else:
        assert same_answers(first, follow(make_model("llama")))


def adapted(**settings):
    return peft.get_peft_model(
        make_model("llama"), peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "v_proj"]} | settings)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"lora_alpha": 32},
        {"use_rslora": True},
        {"alpha_pattern": {"q_proj": 1}},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
    ],
)
def test_an_adapter_with_another_config_is_refused(settings):
    publish(model := train_a_little(adapted(**settings)), adapter=True)
    refused(adapted(), pulsepack.WrongBaseError, next(iter(settings)))
    assert same_answers(model, follow(adapted(**settings)))
    publish(train_a_little(adapted()), adapter=True)
    refused(adapted(**settings), pulsepack.WrongBaseError, next(iter(settings)))


def test_adapter_settings_that_change_nothing_do_not_stop_it():
    idle = {"lora_dropout": 0.3, "init_lora_weights": "gaussian", "target_modules": r".*\.[qv]_proj"}
    publish(model := train_a_little(adapted(**idle, task_type="CAUSAL_LM")), adapter=True)
    assert same_answers(model, follow(adapted()))
    native = make_model("llama")
    native.add_adapter(adapted().peft_config["default"], "policy")
    assert same_answers(model, follow(native))


def test_only_the_adapter_at_the_top_of_a_step_is_followed():
    model = train_a_little(adapted())
    model.add_adapter("ref", adapted().peft_config["default"])
    model.save_pretrained("hub")
    pulsepack.archive("store", "hub", step=1)
    assert same_answers(model, follow(adapted()))
    refused(make_model("llama"), pulsepack.WrongBaseError, "has an adapter, and the model has none")


@pytest.mark.parametrize(
    ("do", "undo"),
    [("merge_adapter", "unmerge_adapter"), ("disable_adapter_layers", "enable_adapter_layers")],
)
def test_a_merged_or_disabled_adapter_is_refused_until_the_commit(do, undo):
    publish(model := train_a_little(adapted()), adapter=True)
    update = pulsepack.Follower("store").prepare(worker := adapted())
    getattr(worker, do)()
    refused(worker, pulsepack.UsageError, "merged|disabled")
    with pytest.raises(pulsepack.UsageError, match=r"merged|disabled"):
        update.commit()
    getattr(worker, undo)()
    assert same_answers(model, follow(worker))


def test_a_rescaled_adapter_and_the_inside_of_a_peft_model_are_refused():
    publish(train_a_little(adapted()), adapter=True)
    worker = adapted()
    refused(worker.base_model, pulsepack.UsageError, "give the PeftModel itself")
    worker.base_model.model.model.layers[0].self_attn.q_proj.set_scale("default", 0.5)
    refused(worker, pulsepack.UsageError, "another scale")


def test_a_switch_of_adapters_before_the_commit_is_refused():
    publish(train_a_little(adapted()), adapter=True)
    worker = adapted()
    worker.add_adapter("other", adapted().peft_config["default"])
    update = pulsepack.Follower("store").prepare(worker)
    worker.set_adapter("other")
    with pytest.raises(pulsepack.WrongBaseError, match="another adapter became active"):
        update.commit()


@pytest.mark.parametrize("is_number_reused", [False, True])
def test_a_tag_leads_to_its_own_step_after_a_rewind(is_number_reused):
    model = make_model("llama")
    publish(model)
    publish(tagged := train_a_little(copy.deepcopy(model)))
    pulsepack.tag("store", "best")
    pulsepack.rewind("store", 0)
    if is_number_reused:
        publish(model)
    pulsepack.Follower("store").prepare(worker := make_model("llama"), "best").commit()
    assert same_answers(worker, tagged)


def classifier(kind, **settings):
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"bart": {"decoder_layers": 1, "decoder_attention_heads": 2}, "t5": {"d_kv": 8}}.get(kind, {})
    tokens = {"pad_token_id": 0, "eos_token_id": 14, "decoder_start_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **sizes | tokens | settings)
    return train_a_little(transformers.AutoModelForSequenceClassification.from_config(config))


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("llama", "pad_token_id", 14),
        ("gpt2", "pad_token_id", 14),
        ("bart", "eos_token_id", 13),
        ("bart", "decoder_start_token_id", 2),
        ("t5", "eos_token_id", 13),
        ("t5", "decoder_start_token_id", 2),
    ],
)
def test_a_token_that_the_head_reads_counts(kind, field, value):
    publish(trained := classifier(kind))
    worker = classifier(kind, **{field: value})
    worker.load_state_dict(trained.state_dict())
    assert not same_answers(trained, worker)
    refused(worker, pulsepack.WrongBaseError, field)


def test_a_classifier_may_be_given_its_pad_token_after_it_is_built():
    publish(trained := classifier("llama", pad_token_id=14))
    worker = train_a_little(classifier("llama"), seed=9)
    worker.config.pad_token_id = 14
    assert same_answers(trained, follow(worker))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("bert", {"pad_token_id": 14}), ("llama", {"eos_token_id": 2, "problem_type": "regression"})],
)
def test_a_field_that_the_head_does_not_answer_by_may_differ(kind, settings):
    publish(trained := classifier(kind))
    assert same_answers(trained, follow(train_a_little(classifier(kind, **settings), seed=9)))


def test_dora_forgets_the_old_weights():
    publish(trained := train_a_little(adapted(use_dora=True)), adapter=True)
    worker = adapted(use_dora=True)
    with peft.helpers.DoraCaching():
        assert not same_answers(trained, worker)
        assert same_answers(trained, follow(worker))


@pytest.mark.parametrize(("dtype", "upcasts"), [("bfloat16", True), (None, False)])
def test_an_adapter_that_loading_casts_is_followed(dtype, upcasts):
    trained, follower, worker = adapted(), pulsepack.Follower("store"), None
    with pulsepack.Publisher("store", adapter=True, dtype=dtype) as publisher:
        for step in range(3):
            publisher.publish(train_a_little(trained, step))
            pulsepack.restore("store", f"step{step}")
            base = make_model("llama").bfloat16()
            loaded = peft.PeftModel.from_pretrained(base, f"step{step}", autocast_adapter_dtype=upcasts)
            worker = worker or copy.deepcopy(loaded)
            if update := follower.prepare(worker):
                update.commit()
            assert follower.held.step == step
            assert differing(loaded, worker) == []
