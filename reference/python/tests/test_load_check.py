"""A step loads as the model that was trained, or the publisher refuses it. The weights are random."""

import copy
import json

import numpy as np
import pulsepack
import pytest
from rank_support import on_ranks
from weights_support import need

torch = need("torch")
transformers = need("transformers")

from model_support import SIZES, differing, make_model, restored_step, train_a_little  # noqa: E402
from pulsepack._architecture import Architecture  # noqa: E402
from pulsepack.distributed import ShardedPublisher  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402


@pytest.fixture
def hub(tmp_path):
    make_model("mixtral").save_pretrained(tmp_path / "hub")
    return tmp_path / "hub"


@pytest.fixture
def loaded(tmp_path):
    """Publishes weights, and loads the step with the class that its config names."""

    def load(weights, **settings):
        out = restored_step(tmp_path, weights, **settings)
        kind = json.loads((out / "config.json").read_text()).get("architectures", ["AutoModelForCausalLM"])[0]
        return getattr(transformers, kind).from_pretrained(out)

    return load


@pytest.fixture
def refusal(tmp_path):
    def message(weights, **settings):
        store = tmp_path / "refused"
        with (
            pulsepack.Publisher(store, **settings) as publisher,
            pytest.raises(pulsepack.UsageError) as caught,
        ):
            publisher.publish(weights)
        assert pulsepack.Follower(store).poll() is None
        return str(caught.value)

    return message


def with_critic(policy):
    return torch.nn.ModuleDict({"policy": policy, "critic": torch.nn.Linear(32, 1)})


@pytest.mark.parametrize("how", [None, "files", "base"])
def test_a_wrapper_is_refused_and_the_model_inside_goes_out(hub, refusal, loaded, how):
    model, settings = with_critic(train_a_little(make_model("mixtral"))), {how: hub} if how else {}
    assert "model.policy" in refusal(model, **settings)
    assert differing(model.policy, loaded(model.policy, **settings)) == []


def test_a_wrappers_state_dict_goes_to_followers_with_the_same_wrapper(tmp_path):
    model, worker = (with_critic(make_model("llama")) for _ in range(2))
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(train_a_little(model).state_dict())
    pulsepack.Follower(tmp_path).prepare(worker).commit()
    assert differing(model, worker) == []


def test_a_wrapper_with_the_architectures_own_names_goes_out(hub, loaded):
    model = train_a_little(make_model("mixtral"))
    wrapper = torch.nn.ModuleDict({"model": model.model, "lm_head": model.lm_head})
    assert differing(model, loaded(wrapper, files=hub)) == []


def test_a_head_beside_the_model_is_refused_only_if_it_is_trained(refusal, loaded):
    model = make_model("llama")
    model.v_head = torch.nn.Linear(32, 1)
    assert "'v_head.bias' and 1 more would be ignored" in refusal(model)
    model.v_head.requires_grad_(False)
    assert differing(loaded(model), model) == []


def test_a_model_that_its_config_no_longer_describes_is_refused(refusal):
    shorter, wider, biased = (make_model("llama", tie_word_embeddings=False) for _ in range(3))
    del shorter.model.layers[1]
    assert "'model.layers.1.input_layernorm.weight' and 8 more would be random" in refusal(shorter)
    wider.lm_head = torch.nn.Linear(32, 70, bias=False)
    assert "'lm_head.weight' has the shape [70, 32], and not [64, 32]" in refusal(wider)
    biased.lm_head.bias = torch.nn.Parameter(torch.ones(64), requires_grad=False)
    assert "'lm_head.bias' would be ignored" in refusal(biased)


def test_each_layout_is_checked_once(tmp_path, monkeypatch):
    checks, load, model = [], Architecture.load, make_model("llama")
    monkeypatch.setattr(Architecture, "load", lambda *given: checks.append(1) or load(*given))
    with pulsepack.Publisher(tmp_path) as publisher:
        state = torch.get_rng_state()
        publisher.publish(model)
        assert torch.equal(state, torch.get_rng_state())
        publisher.publish(train_a_little(model))
        assert len(checks) == 1
        model.config.num_hidden_layers = 3
        with pytest.raises(pulsepack.UsageError, match=r"layers\.2"):
            publisher.publish(model)
        model.config.num_hidden_layers = 2
        assert publisher.publish(model).step == 2


@pytest.mark.parametrize("names_class", [True, False])
def test_plain_tensors_are_checked_against_the_config_that_goes_with_them(hub, refusal, loaded, names_class):
    model, config = make_model("mixtral"), json.loads((hub / "config.json").read_text())
    if not names_class:
        del config["architectures"]
    files, saved = {"config.json": json.dumps(config)}, load_file(hub / "model.safetensors")
    old_buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}
    for tensors in (model.state_dict(), saved | old_buffer):
        assert differing(model, loaded(tensors, files=files)) == []
    assert "would be random" in refusal(with_critic(model).state_dict(), files=files)
    assert "'value.weight' would be ignored" in refusal(saved | {"value.weight": torch.ones(2)}, files=files)
    del saved["model.layers.0.block_sparse_moe.experts.1.w1.weight"]
    assert "model.layers.0.mlp.experts.gate_up_proj" in refusal(saved, files=files)


def test_quantised_tensors_are_matched_by_module(tmp_path, hub, refusal):
    config = json.loads((hub / "config.json").read_text()) | {"quantization_config": {"quant_method": "gptq"}}
    files, packed = {"config.json": json.dumps(config)}, {}
    for name, tensor in load_file(hub / "model.safetensors").items():
        parts = ("qweight", "scales") if "proj" in name or "experts" in name else ("weight",)
        packed |= {name.replace("weight", part): tensor[:1].clone() for part in parts}
    with pulsepack.Publisher(tmp_path / "store", files=files) as publisher:
        assert publisher.publish(packed).step == 0
    partial = {name: tensor for name, tensor in packed.items() if "1.self_attn.q_proj" not in name}
    assert "'model.layers.1.self_attn.q_proj.weight' would be random" in refusal(partial, files=files)


def test_a_base_supplies_the_tensors_that_are_not_given(hub, loaded):
    assert torch.equal(
        loaded({"model.norm.weight": torch.zeros(32)}, base=hub).model.norm.weight, torch.zeros(32)
    )


def test_a_part_that_the_constructor_switches_off_is_not_missing(loaded):
    model = transformers.BertModel(transformers.BertConfig(**SIZES), add_pooling_layer=False)
    assert differing(model, loaded(model)) == []


def test_a_folders_config_for_another_head_is_replaced(tmp_path, loaded):
    config = transformers.BertConfig(**SIZES)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path / "hub")
    model = transformers.BertForSequenceClassification.from_pretrained(tmp_path / "hub")
    assert differing(model, loaded(model, files=tmp_path / "hub")) == []


def test_weights_that_only_the_trainer_ties_go_out_under_both_names(loaded):
    model = make_model("llama", tie_word_embeddings=False)
    model.lm_head.weight = model.model.embed_tokens.weight
    assert differing(model, loaded(model)) == []


def test_a_config_says_untied_if_loading_has_untied_the_weights(tmp_path, loaded):
    make_model("llama").save_pretrained(hub := tmp_path / "hub")
    tensors = load_file(hub / "model.safetensors") | {"lm_head.weight": torch.ones(64, 32)}
    save_file(tensors, hub / "model.safetensors", {"format": "pt"})
    model = transformers.AutoModelForCausalLM.from_pretrained(hub)
    again = loaded(model, files=hub)
    assert (again.config.tie_word_embeddings, differing(model, again)) == (False, [])


@pytest.mark.parametrize(
    ("where", "name", "value", "kept"),
    [
        ("generation_config", "temperature", 0.5, 0.5),
        ("generation_config", "eos_token_id", np.array([2, 3]), [2, 3]),
        ("generation_config", "max_new_tokens", 0, None),
        ("generation_config", "num_return_sequences", 4, None),
        ("generation_config", "stop_strings", object(), None),
        ("config", "max_length", 9, None),
        ("config", "reward", object(), None),
        ("config", "beta", np.float32(0.5), 0.5),
    ],
)
@pytest.mark.parametrize("has_folder", [False, True])
def test_no_setting_stops_the_weights(hub, loaded, where, name, value, kept, has_folder):
    model = make_model("mixtral")
    model.generation_config.bos_token_id = 7
    setattr(getattr(model, where), name, value)
    again = loaded(model, files=[hub] * has_folder)
    assert getattr(getattr(again, where), name, None) == kept
    assert (again.generation_config.bos_token_id, differing(model, again)) == (7, [])
    assert getattr(getattr(model, where), name) is value


@pytest.mark.parametrize("how", ["files", "base"])
@pytest.mark.parametrize("path", ["2_Dense/pytorch_model.bin", "heads/value.pt"])
def test_a_folder_does_not_lose_weights(hub, refusal, how, path):
    (hub / path).parent.mkdir(exist_ok=True)
    torch.save({"weight": torch.ones(2)}, hub / path)
    assert path in refusal(make_model("mixtral"), **{how: hub})


def test_only_a_base_keeps_the_safetensors_of_a_subfolder(tmp_path, hub, refusal, loaded):
    (hub / "2_Dense").mkdir()
    save_file({"linear.weight": torch.ones(2)}, hub / "2_Dense/model.safetensors")
    assert "2_Dense/model.safetensors" in refusal(make_model("mixtral"), files=hub)
    loaded(make_model("mixtral"), base=hub)
    assert list(load_file(tmp_path / "out-0/2_Dense/model.safetensors")) == ["linear.weight"]


@pytest.mark.parametrize("how", ["files", "base"])
@pytest.mark.parametrize("shard_size", ["1GB", "30KB"])
def test_other_forms_of_the_weights_are_not_carried_stale(tmp_path, hub, loaded, how, shard_size):
    make_model("mixtral").half().save_pretrained(hub, variant="fp16", max_shard_size=shard_size)
    make_model("mixtral").save_pretrained(hub)
    torch.save({}, hub / "last.pt.tar")
    loaded(make_model("mixtral"), **{how: hub})
    names = {path.name for path in (tmp_path / "out-0").iterdir()}
    assert names == {"config.json", "generation_config.json", "model.safetensors"}


def test_copies_of_the_model_in_a_folder_are_left_out(hub, loaded):
    model = make_model("mixtral")
    copy.deepcopy(model).save_pretrained(hub / "best")
    for path in ("original/model.pth", "global_step5/mp_rank_00_model_states.pt", "state/optimizer.pt"):
        (hub / path).parent.mkdir()
        torch.save({}, hub / path)
    assert differing(train_a_little(model), loaded(model, files=hub)) == []


def test_a_whole_model_does_not_carry_an_adapters_config(hub, refusal):
    (hub / "adapter_config.json").write_text("{}")
    assert "adapter=True" in refusal(make_model("mixtral"), files=hub)


def publish_stages(rank, store, hub):
    """Each rank is a pipeline stage with every other tensor."""
    stage = dict(sorted(load_file(hub / "model.safetensors").items())[rank::2])
    errors = []
    with ShardedPublisher(store, files=hub) as publisher:
        for weights in (
            with_critic(make_model("mixtral")),
            stage if rank == 0 else dict([*stage.items()][1:]),
        ):
            with pytest.raises(pulsepack.UsageError) as caught:
                publisher.publish(weights)
            errors.append(str(caught.value))
        return errors, publisher.publish(stage).step


def test_the_tensors_of_all_ranks_are_checked_together(tmp_path, hub):
    for (wrapped, partial), step in on_ranks(2, publish_stages, tmp_path / "store", hub):
        assert "model.policy" in wrapped and "'model.embed_tokens.weight' would be random" in partial
        assert step == 0


@pytest.mark.parametrize("as_mapping", [False, True])
def test_a_named_config_is_kept_only_while_it_computes_as_the_model(
    tmp_path, hub, loaded, caplog, as_mapping
):
    text = json.dumps(json.loads((hub / "config.json").read_text()) | {"eos_token_id": 9})
    (hub / "config.json").write_text(text)
    files = {"config.json": text} if as_mapping else [hub / "config.json"]
    loaded(make_model("mixtral"), files=files)
    assert (tmp_path / "out-0/config.json").read_text() == text and "another model" not in caplog.text
    assert loaded(make_model("mixtral", rms_norm_eps=0.25), files=files).config.rms_norm_eps == 0.25
    assert "config.json describes another model" in caplog.text


def test_a_wrappers_config_must_compute_as_the_model_inside(hub, refusal):
    model = make_model("mixtral", rms_norm_eps=0.25)
    wrapper = torch.nn.ModuleDict({"model": model.model, "lm_head": model.lm_head})
    assert "'rms_norm_eps' is 1e-05 in the step and 0.25 in the model" in refusal(wrapper, files=hub)


@pytest.mark.parametrize("name", ["llama", "llava"])
def test_an_idle_setting_with_which_no_model_can_be_built_is_left_out(loaded, caplog, name):
    model = make_model(name)
    model.config.get_text_config().pad_token_id = 64
    again = loaded(model)
    assert (again.config.get_text_config().pad_token_id, differing(model, again)) == (None, [])
    assert "['pad_token_id']" in caplog.text and model.config.get_text_config().pad_token_id == 64


def test_any_other_config_from_which_no_model_can_be_built_is_refused(hub, refusal, loaded):
    config = json.loads((hub / "config.json").read_text()) | {"pad_token_id": 64}
    assert "can be built" in refusal(make_model("mixtral"), files={"config.json": json.dumps(config)})
    sizes = SIZES | {"head_dim": 8, "layer_types": ["full_attention"] * 2}
    qwen = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes))
    gemma = transformers.Gemma2ForCausalLM(transformers.Gemma2Config(**sizes))
    for model in (qwen, gemma):
        del model.model.layers[1]
        model.config.num_hidden_layers = 1
    # Without the stale list, Qwen's layer stays what it is, and Gemma's would get a sliding window.
    assert loaded(qwen).config.layer_types == ["full_attention"]
    assert "layer_types" in refusal(gemma)


def test_a_class_that_needs_more_than_its_config_goes_out(tmp_path):
    class Scaled(transformers.LlamaForCausalLM):
        def __init__(self, config, factor):
            super().__init__(config)

    with pulsepack.Publisher(tmp_path, files=None) as publisher:
        assert publisher.publish(Scaled(make_model("llama").config, 2)).step == 0


@pytest.mark.parametrize("files", [7, [None]])
def test_files_that_are_no_paths_are_refused(tmp_path, files):
    with pytest.raises(pulsepack.UsageError, match="files must be paths"):
        pulsepack.Publisher(tmp_path, files=files)


def test_a_model_without_a_head_takes_the_names_of_a_base_with_one(tmp_path, loaded):
    transformers.BertForPreTraining(transformers.BertConfig(**SIZES)).save_pretrained(hub := tmp_path / "hub")
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(hub / "model.safetensors").items()
    }
    save_file(tensors, hub / "model.safetensors", {"format": "pt"})
    model = train_a_little(transformers.AutoModel.from_pretrained(hub))
    assert differing(model, loaded(model, base=hub)) == []
    assert load_file(tmp_path / "out-0/model.safetensors").keys() == tensors.keys()


def test_a_tensor_that_the_base_lacks_goes_out_with_files(tmp_path, refusal, loaded):
    make_model("llama").save_pretrained(hub := tmp_path / "hub")
    model = make_model("llama", tie_word_embeddings=False)
    message = refusal(model, base=hub)
    assert "no tensor 'lm_head.weight'" in message and "files=" in message
    assert differing(model, loaded(model, files=hub)) == []


def test_a_parametrised_weight_is_named_as_the_cause(refusal, loaded):
    model = make_model("mixtral")
    torch.nn.utils.parametrizations.weight_norm(model.lm_head)
    assert "remove_parametrizations()" in refusal(model)
    torch.nn.utils.parametrize.remove_parametrizations(model.lm_head, "weight")
    assert differing(model, loaded(model)) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rope_parameters", {"rope_type": "default", "rope_theta": 50.0}),
        ("rms_norm_eps", 0.25),
        ("hidden_act", "relu"),
    ],
)
def test_a_setting_that_the_model_was_not_built_with_is_refused(tmp_path, loaded, name, value):
    model = make_model("llama")
    with pulsepack.Publisher(tmp_path / "run") as publisher:
        publisher.publish(model)
        before = getattr(model.config, name)
        setattr(model.config, name, value)
        with pytest.raises(pulsepack.UsageError, match=f"{name}.*undo the edit"):
            publisher.publish(model)
        setattr(model.config, name, before)
        assert publisher.publish(model).step == 1
    assert getattr(loaded(make_model("llama", **{name: value})).config, name) == value


def test_what_trainers_do_to_a_built_model_goes_out(loaded):
    class FusedNorm(type(make_model("llama").model.norm)):
        pass

    model = make_model("llama", attention_dropout=0.1).bfloat16()
    model.activation_checkpointing_enable()
    model.config.use_cache = False
    model.set_attn_implementation("eager")
    model.resize_token_embeddings(70, mean_resizing=False)
    model.model.layers[0].self_attn.attention_dropout = 0.0
    model.model.norm.__class__ = FusedNorm
    assert differing(model, loaded(torch.compile(model))) == []
