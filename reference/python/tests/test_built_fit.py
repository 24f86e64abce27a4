"""A config that is edited after its model is built does not stand for that model."""

import pulsepack
import pytest
from weights_support import need

torch = need("torch")
transformers = need("transformers")
peft = need("peft")

from pulsepack import _built_fit  # noqa: E402
from pulsepack._built_fit import unbuilt_setting  # noqa: E402

SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 8}
IDS = torch.arange(3, 15)[None]


def tiny(kind="llama", **settings):
    config = transformers.AutoConfig.for_model(kind, **SIZES | {"pad_token_id": 0} | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def rope(kind="default", theta=1e4, **more):
    return {"rope_type": kind, "rope_theta": theta, **more}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("llama", "rms_norm_eps", 1e-5),
        ("llama", "hidden_act", "gelu"),
        ("llama", "rope_parameters", rope(theta=2e4)),
        ("llama", "rope_parameters", rope("linear", factor=2.0)),
        ("llama", "rope_parameters", rope("dynamic", factor=2.0)),
        ("gemma2", "query_pre_attn_scalar", 7),
        ("gemma2", "sliding_window", 4),
        ("gemma2", "layer_types", ["full_attention"]),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "n_head", 4),
    ],
)
def test_an_edit_that_did_not_reach_the_modules_is_found(kind, field, value, dtype):
    model = tiny(kind).to(dtype)
    assert unbuilt_setting(model) is None
    setattr(model.config, field, value)
    assert f"(see '{field}" in unbuilt_setting(model)


def test_a_worker_does_not_fit_by_editing_its_config(tmp_path):
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(tiny(rms_norm_eps=0.1))
    worker = tiny()
    worker.config.rms_norm_eps = 0.1
    with pytest.raises(pulsepack.WrongBaseError, match=r"variance_epsilon' is 1e-06, and not the 0\.1"):
        pulsepack.Follower(tmp_path).prepare(worker)


def test_a_field_that_is_read_while_running_may_be_edited_but_the_config_not_replaced():
    model = tiny("mistral")
    model.config.sliding_window = 4
    assert unbuilt_setting(model) is None
    model.config = tiny("mistral", sliding_window=2).config
    assert "config.sliding_window' is 4, and not the 2" in unbuilt_setting(model)


def without_dropout(model):
    model.model.layers[0].self_attn.attention_dropout = 0.0


def with_other_kernels(model):
    model.model.norm = torch.nn.RMSNorm(16, eps=model.config.rms_norm_eps)
    model.model.layers[0].mlp.act_fn = torch.nn.SiLU()


def with_other_settings(model):
    model.config.update({"use_cache": False, "pad_token_id": 5, "eos_token_id": 6})
    model.set_attn_implementation("eager")


@pytest.mark.parametrize(
    "use",
    [
        without_dropout,
        with_other_kernels,
        with_other_settings,
        lambda model: model.train().gradient_checkpointing_enable(),
        lambda model: model.resize_token_embeddings(40, mean_resizing=False),
        lambda model: model.bfloat16().float(),
        lambda model: model.half(),
        lambda model: model.generate(IDS, max_new_tokens=3),
        lambda model: peft.get_peft_model(model, peft.LoraConfig(modules_to_save=["norm"])),
        lambda model: model.model.layers.__setitem__(
            0, torch.compile(model.model.layers[0], backend="eager")
        ),
        lambda model: setattr(model.model.layers[0].self_attn, "layer_idx", 3),
    ],
)
def test_what_users_do_to_a_model_is_no_difference(use):
    model = tiny(attention_dropout=0.1, rope_parameters=rope("dynamic", factor=2.0))
    use(model)
    assert unbuilt_setting(model) is None


def test_a_model_is_built_once_and_draws_no_random_numbers(monkeypatch):
    model, builds, build = tiny(), [], _built_fit._build
    monkeypatch.setattr(_built_fit, "_build", lambda *given: builds.append(1) or build(*given))
    before = torch.get_rng_state()
    assert [unbuilt_setting(model), unbuilt_setting(model), builds] == [None, None, [1]]
    assert torch.equal(before, torch.get_rng_state())
