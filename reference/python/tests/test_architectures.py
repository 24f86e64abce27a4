"""A slice of the sweep of tools/test-architectures, and PEFT's less common methods."""

import dataclasses

import pulsepack
import pytest
from weights_support import need

need("torch")
need("transformers")
peft = need("peft")

from architecture_sweep import KINDS, METHODS, compare, outcome, tiny_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SLICE = [
    *((next(iter(names)), method) for names in KINDS.values() for method in ("plain", "LoRA")),
    *(("Qwen3ForCausalLM", method) for method in METHODS if method != "LoRA on experts"),
    ("Qwen3MoeForCausalLM", "LoRA on experts"),
    ("Qwen3VLMoeForConditionalGeneration", "LoRA on experts"),
    ("CohereForCausalLM", "LoRA with a whole head"),
    ("BartForConditionalGeneration", "LoRA with a whole head"),
    ("T5ForConditionalGeneration", "LoRA with a whole head"),
    ("SwitchTransformersForConditionalGeneration", "LoRA with a whole head"),
]


@pytest.mark.parametrize(("name", "method"), SLICE)
def test_the_restored_and_the_followed_model_give_the_trainers_logits(tmp_path, name, method):
    assert outcome(name, method, tmp_path) == ("right", "")


SETTINGS = {
    "target_modules": ["q_proj", "o_proj"],
    "feedforward_modules": [],
    "r": 4,
    "block_size": 8,
    "group_size": 8,
    "vector_length": 8,
    "n_frequency": 16,
    "total_step": 9,
    "task_type": "CAUSAL_LM",
}
MERGED = {
    **{method: {} for method in ("ADALORA", "C3A", "DELORA", "FOURIERFT", "GRALORA", "HRA")},
    **{method: {} for method in ("LOKR", "MISS", "RANDLORA", "ROAD", "SHIRA", "VBLORA")},
    "LN_TUNING": {"target_modules": ["norm"]},
    "TRAINABLE_TOKENS": {"target_modules": ["embed_tokens"], "token_indices": [3, 7]},
}


def adapted(method, **settings):
    kind = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method]
    names = {field.name for field in dataclasses.fields(kind)}
    plain = tiny_model("Qwen3ForCausalLM")
    return peft.get_peft_model(plain, kind(**{it: SETTINGS[it] for it in names & SETTINGS.keys()} | settings))


@pytest.mark.parametrize("method", MERGED)
def test_other_methods_merge_as_peft_does(tmp_path, method):
    model = adapted(method, **MERGED[method])
    compare(model, type(model.get_base_model()), tmp_path)
    assert pulsepack.log(tmp_path / "store")[-1].weights_digest == pulsepack.digest(model.merge_and_unload())


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("LORA", {"alora_invocation_tokens": [5]}),
        ("LORA", {"lora_bias": True}),
        ("BEFT", {}),
        ("LILY", {}),
        ("POLY", {}),
        ("SHADOW", {"target_modules": None}),
        ("PREFIX_TUNING", {"num_virtual_tokens": 2}),
    ],
)
def test_what_peft_cannot_merge_is_refused_and_goes_out_as_an_adapter(tmp_path, method, settings):
    model = adapted(method, **settings)
    with (
        pulsepack.Publisher(tmp_path) as publisher,
        pytest.raises(pulsepack.UsageError, match="adapter=True"),
    ):
        publisher.publish(model)
    with pulsepack.Publisher(tmp_path, adapter=True) as publisher:
        assert publisher.publish(model).step == 0


@pytest.mark.parametrize("adapter", [False, True])
def test_a_mixture_of_adapters_is_refused(tmp_path, adapter):
    adapted("LORA").save_pretrained(tmp_path)
    plain = tiny_model("Qwen3ForCausalLM")
    plain.config.use_cache = False
    config = peft.XLoraConfig(task_type="CAUSAL_LM", hidden_size=32, adapters={"0": str(tmp_path)})
    with pytest.raises(pulsepack.UsageError, match="X-LoRA"):
        pulsepack.digest(peft.get_peft_model(plain, config), adapter=adapter)


@pytest.mark.parametrize("how", ["mixed", "nested"])
def test_adapters_on_top_of_each_other_go_out_only_merged(tmp_path, how):
    plain = tiny_model("Qwen3ForCausalLM")
    model = peft.get_peft_model(plain, peft.LoraConfig(r=2, target_modules=["q_proj"]), mixed=how == "mixed")
    if how == "mixed":
        model.add_adapter("second", peft.LoHaConfig(r=2, target_modules=["q_proj"]))
        model.set_adapter(["default", "second"])
    else:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["v_proj"]))
    compare(model, type(plain), tmp_path)
    with pytest.raises(pulsepack.UsageError, match="publish the merged model"):
        pulsepack.digest(model, adapter=True)


@pytest.mark.parametrize("name", ["model.norm.weight", "model.layers.0.self_attn.q_proj.base_layer.weight"])
def test_an_adapter_does_not_go_out_without_a_weight_that_is_trained_beside_it(tmp_path, name):
    model = adapted("LORA")
    model.get_base_model().get_parameter(name).requires_grad_()
    with pytest.raises(pulsepack.UsageError, match=f"'{name}' is trained.*modules_to_save"):
        pulsepack.Publisher(tmp_path, adapter=True).publish(model)
