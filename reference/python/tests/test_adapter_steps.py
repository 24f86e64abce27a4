"""A PEFT model's step answers as the trainer does, or the publisher refuses it. The weights are random."""

import functools

import pulsepack
import pytest
from weights_support import need

torch = need("torch")
transformers = need("transformers")
peft = need("peft")

from model_support import make_model, restored_step, train_a_little  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = torch.tensor([[1, 5, 9, 3]])
IMAGES = torch.arange(2 * 3 * 32 * 32.0).sin().view(2, 3, 32, 32) + 1


def lora(model, **settings):
    config = peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"], "init_lora_weights": False} | settings)
    return train_a_little(peft.get_peft_model(model, config))


def resnet():
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    return transformers.ResNetForImageClassification(config)


def agree(model, other, inputs=TOKENS):
    return torch.allclose(model.eval()(inputs).logits, other.eval()(inputs).logits, atol=1e-5)


@pytest.fixture
def step(tmp_path):
    """Publishes a model, and returns the folder of the restored step."""
    return functools.partial(restored_step, tmp_path)


def test_a_rescaled_adapter_goes_out_only_merged(step):
    model = lora(make_model("llama"))
    model.base_model.model.model.layers[1].self_attn.q_proj.set_scale("default", 0.5)
    with pytest.raises(pulsepack.UsageError, match=r"layers\.1.*set_scale"):
        step(model, adapter=True)
    assert agree(model, transformers.AutoModelForCausalLM.from_pretrained(step(model)))


@pytest.mark.parametrize("way_out", ["modules_to_save", "momentum", "eval"])
def test_statistics_that_training_moves_must_be_in_the_adapter(step, way_out):
    with pytest.raises(pulsepack.UsageError, match=r"running_mean.*modules_to_save"):
        step(lora(resnet(), target_modules=["convolution"]).eval(), adapter=True)
    saved = ["normalization"] if way_out == "modules_to_save" else None
    model = lora(resnet(), target_modules=["convolution"], modules_to_save=saved).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0 if way_out == "momentum" else 0.1
            layer.train(way_out != "eval")
    model(IMAGES)
    assert agree(model, peft.PeftModel.from_pretrained(resnet(), step(model, adapter=True)), IMAGES)


def test_a_buffer_that_changes_beside_the_adapter_is_refused(tmp_path):
    plain = make_model("deepseek")
    model = lora(plain, target_modules=["o_proj"])
    with pulsepack.Publisher(tmp_path, adapter=True) as publisher:
        publisher.publish(model)
        # No checkpoint has this one.
        plain.model.rotary_emb.inv_freq.mul_(2)
        assert publisher.publish(train_a_little(model)).step == 1
        plain.model.layers[1].mlp.gate.e_score_correction_bias.add_(1)
        with pytest.raises(pulsepack.UsageError, match="e_score_correction_bias' has changed"):
            publisher.publish(model)


@pytest.mark.parametrize("name", ["", "adapter_config.json"])
def test_another_adapters_config_is_replaced(tmp_path, step, name):
    lora(make_model("llama"), lora_alpha=1).save_pretrained(tmp_path / "old")
    model = lora(make_model("llama"), lora_alpha=16)
    out = step(model, adapter=True, files=[tmp_path / "old" / name])
    assert agree(model, peft.PeftModel.from_pretrained(make_model("llama"), out))


def test_an_adapter_that_is_tied_too_is_merged(step):
    model = lora(make_model("llama"), target_modules=["embed_tokens", "lm_head"], ensure_weight_tying=True)
    assert agree(model, transformers.AutoModelForCausalLM.from_pretrained(step(model)))


def test_saving_a_prompt_leaves_the_trainer_as_it_is(step):
    masks = {"cpt_token_ids": [3, 4], "cpt_mask": [1, 1], "cpt_tokens_type_mask": [1, 2]}
    model = peft.get_peft_model(make_model("llama"), peft.CPTConfig(task_type="CAUSAL_LM", **masks)).train()
    delta = model.prompt_encoder["default"].delta_embedding.weight
    delta.data.fill_(1)
    out = step(model, adapter=True)
    assert delta.eq(1).all() and all(it.training for it in model.modules())
    assert agree(model, peft.PeftModel.from_pretrained(make_model("llama"), out))
