"""Which differences between two configs make another model."""

import contextlib
import json
import sys
from types import SimpleNamespace

import pytest
from pulsepack import Error
from pulsepack._config_fit import config_differences, described
from pulsepack.engines._fit import check_config

LLAMA = {"model_type": "llama", "hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
LINEAR = {"rope_type": "linear", "factor": 2.0}
DYNAMIC = {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}, "rope_theta": 1e4}


@pytest.fixture(params=["with transformers", "without transformers"])
def either_way(request, monkeypatch):
    if request.param == "with transformers":
        pytest.importorskip("transformers")
    else:
        monkeypatch.setitem(sys.modules, "transformers", None)


def fields(step, model, **how):
    return [it.field for it in config_differences(step, model, **how)]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("step", "model", "expected"),
    [
        ({"rope_theta": 1e6}, {"rope_theta": 1e4}, ["rope_parameters.rope_theta"]),
        ({"rope_parameters": {"rope_theta": 1e6}}, {"rope_theta": 1e4}, ["rope_parameters.rope_theta"]),
        ({"rope_scaling": LINEAR}, {}, ["rope_parameters.factor", "rope_parameters.rope_type"]),
        (DYNAMIC | {"max_position_embeddings": 8}, DYNAMIC | {"max_position_embeddings": 9}, None),
        ({"rms_norm_eps": 1e-3}, {"rms_norm_eps": 1e-6}, ["rms_norm_eps"]),
        ({"rms_norm_eps": 1e-3}, {}, ["rms_norm_eps"]),
        ({"hidden_act": "gelu"}, {"hidden_act": "silu"}, ["hidden_act"]),
        ({"tie_word_embeddings": True}, {"tie_word_embeddings": False}, ["tie_word_embeddings"]),
        ({"is_causal": False}, {}, ["is_causal"]),
        ({"model_type": "granite"}, {}, ["model_type"]),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, ["quantization_config"]),
        (
            {"quantization_config": {"bits": 4}},
            {"quantization_config": {"bits": 8}},
            ["quantization_config.bits"],
        ),
        ({"rope_parameters": {"rope_theta": 5e5, "rope_type": "default"}}, {"rope_theta": 500000}, []),
        ({"rope_parameters": LINEAR}, {"rope_scaling": {"type": "linear", "factor": 2.0}}, []),
        (
            {"rope_theta": 1e4, "max_position_embeddings": 8},
            {"rope_theta": 1e4, "max_position_embeddings": 9},
            [],
        ),
        ({"hidden_act": "swish"}, {"hidden_act": "silu"}, []),
        ({"head_dim": 8, "mlp_bias": False, "rope_scaling": None}, {}, []),
        ({"use_cache": False, "dtype": "float32"}, {"use_cache": True, "torch_dtype": "bfloat16"}, []),
        ({"pad_token_id": 1, "eos_token_id": [1, 2]}, {"pad_token_id": 0, "eos_token_id": 2}, []),
        ({"attention_dropout": 0.1, "initializer_range": 0.1}, {"attention_dropout": 0.0}, []),
        ({"experiment": "a", "transformers_version": "5.0.0"}, {"transformers_version": "4.40.0"}, []),
    ],
)
def test_only_fields_that_change_the_computation_differ(step, model, expected):
    expected = ["max_position_embeddings"] if expected is None else expected
    assert fields(LLAMA | step, LLAMA | model) == expected
    assert fields(LLAMA | model, LLAMA | step) == expected


@pytest.mark.usefixtures("either_way")
def test_nested_configs_are_compared_whole_or_by_the_part_that_the_model_is():
    def llava(**text):
        return {"model_type": "llava", "text_config": LLAMA | text}

    step = llava(rope_theta=1e6, use_cache=False)
    assert fields(step, llava(rope_theta=1e4)) == ["text_config.rope_parameters.rope_theta"]
    assert fields(step, LLAMA | {"rope_theta": 1e4}) == ["rope_parameters.rope_theta"]
    assert fields(step, llava(rope_theta=1e6)) == fields(step, LLAMA | {"rope_theta": 1e6}) == []
    assert fields(step, llava(rope_theta=1e4), ignore=["rope_parameters"]) == []


@pytest.mark.usefixtures("either_way")
def test_any_field_of_an_unknown_architecture_counts():
    assert fields({"model_type": "new", "gain": 2}, {"model_type": "new", "gain": 3}) == ["gain"]


def test_the_architecture_says_what_its_defaults_are_and_which_fields_it_reads():
    transformers = pytest.importorskip("transformers")
    live = transformers.AutoConfig.for_model(**LLAMA, experiment="a", rms_norm_eps=1e-3)
    assert fields(json.loads(live.to_json_string()) | {"experiment": "b"}, live) == []
    assert fields(LLAMA, live) == ["rms_norm_eps"]
    # RoBERTa counts its positions from the padding token.
    assert fields({"model_type": "roberta", "pad_token_id": 0}, {"model_type": "roberta"}) == ["pad_token_id"]


def test_a_description_is_short_and_has_no_control_characters():
    step = {"a\x1b": "\x1b[2J", "b": [1] * 1000, "c": 1, "d": 1}
    text = described(config_differences(step, dict.fromkeys(step, 2)), "the server")
    assert text.startswith(r"""'a\x1b' is "\u001b[2J" in the step and 2 in the server, 'b' is [1, 1""")
    assert len(text) < 300


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("head", "change", "counts"),
    [
        ("LlamaForSequenceClassification", {"pad_token_id": 3}, True),
        ("CustomRewardModel", {"pad_token_id": 3}, True),
        ("LlamaForSequenceClassification", {"problem_type": "multi_label_classification"}, True),
        ("LlamaForSequenceClassification", {"problem_type": "single_label_classification"}, False),
        ("LlamaForSequenceClassification", {"eos_token_id": 3}, False),
        ("LlamaForCausalLM", {"pad_token_id": 3, "problem_type": "regression"}, False),
    ],
)
def test_an_engine_counts_the_fields_that_its_head_reads(head, change, counts):
    server = LLAMA | {"architectures": [head], "pad_token_id": 0}
    step, server = (SimpleNamespace(config=it) for it in (server | change, server))
    with pytest.raises(Error, match=min(change)) if counts else contextlib.nullcontext():
        check_config(1, step, server)


def test_the_token_at_which_clip_pools_counts():
    pytest.importorskip("transformers")
    step, model = ({"model_type": "clip", "text_config": {"eos_token_id": it}} for it in (5, 6))
    assert fields(step, model) == ["text_config.eos_token_id"]
