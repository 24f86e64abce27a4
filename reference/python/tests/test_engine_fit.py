"""Which steps a server takes, judged from its checkpoint and the step's manifest."""

import json

import ml_dtypes
import numpy as np
import pulsepack
import pytest
from pulsepack import _core
from pulsepack.engines._fit import check_fit, outline_of_folder, outline_of_step

EMBEDDINGS, HEAD, DOWN = "model.embed_tokens.weight", "lm_head.weight", "model.layers.0.mlp.down_proj.weight"
CONFIG = {"model_type": "toy", "num_hidden_layers": 1, "rope_theta": 10000, "tie_word_embeddings": True}
TABLE = np.arange(32, dtype=np.float32).reshape(8, 4)
TENSORS = {EMBEDDINGS: TABLE, DOWN: np.ones((4, 6), np.float32)}
UNTIED = {"tie_word_embeddings": False}


@pytest.fixture
def fit(tmp_path):
    """Each side is given as its changes to TENSORS and CONFIG. None takes a tensor away."""

    def publish(name, changes, config):
        tensors = {key: it for key, it in (TENSORS | changes).items() if it is not None}
        text = config if isinstance(config, str) else json.dumps(CONFIG | config)
        with pulsepack.Publisher(tmp_path / name, files={"config.json": text}) as publisher:
            publisher.publish(tensors, 7)

    def fit(step=None, config=None, *, server=None, server_config=None, **arguments):
        publish("first", server or {}, server_config or {})
        pulsepack.restore(tmp_path / "first", tmp_path / "server")
        publish("store", step or {}, config or {})
        reader = _core.StepReader(str(tmp_path / "store"), "7", None, pulsepack.Options())
        found = check_fit(7, outline_of_step(reader), outline_of_folder(tmp_path / "server"), **arguments)
        found.check_values(reader.read_tensor)
        return found.names

    return fit


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ({"step": {DOWN: None}}, f"lacks tensor '{DOWN}'"),
        ({"step": {"v_head.weight": TABLE}}, "no tensor 'v_head.weight'"),
        ({"step": {DOWN.replace("weight", "bias"): TABLE[0]}}, r"no tensor '.*down_proj\.bias'"),
        ({"step": {DOWN: np.ones((6, 4), np.float32)}}, r"F32 \[6, 4\] in the step and F32 \[4, 6\]"),
        ({"step": {DOWN: TENSORS[DOWN].astype(ml_dtypes.float8_e4m3fn)}}, "F8_E4M3 .* in the step and F32"),
        ({"server": {DOWN: TENSORS[DOWN].astype(np.int8)}}, "F32 .* in the step and I8"),
        ({"server": {f"{DOWN}_scale": TABLE[0]}}, "lacks .*weight_scale"),
        ({"config": {"rope_theta": 500000}}, "rope_theta' is 500000.* in the step and 10000"),
        ({"config": {"quantization_config": {"quant_method": "fp8"}}}, "quantization_config"),
        ({"step": {HEAD: -TABLE}, "config": UNTIED}, "tie_word_embeddings"),
        ({"step": {HEAD: -TABLE}}, "'lm_head.weight' differs"),
        ({"step": {HEAD: -TABLE}, "server": {HEAD: TABLE}}, "'lm_head.weight' differs"),
        ({"config": UNTIED, "server": {HEAD: -TABLE}, "server_config": UNTIED}, "lacks tensor 'lm_head"),
    ],
)
def test_a_step_that_would_be_another_model_is_refused(fit, case, named):
    with pytest.raises(pulsepack.UnsupportedError, match=f"step 7 does not fit the server: .*{named}"):
        fit(**case)


@pytest.mark.parametrize(
    "case",
    [
        {"step": {DOWN: TENSORS[DOWN].astype(ml_dtypes.bfloat16)}, "config": {"dtype": "bfloat16"}},
        {"config": {"use_cache": False, "pad_token_id": 3}},
        {"step": {HEAD: TABLE}},
        {"server": {HEAD: TABLE}},
        {"server": {"model.layers.0.self_attn.rotary_emb.inv_freq": TABLE[0]}},
        {"step": {"model.layers.0.self_attn.rotary_emb.inv_freq": TABLE[0]}},
        {"server": {"mtp.fc.weight": TABLE, "model.layers.1.eh_proj.weight": TABLE}},
    ],
)
def test_the_same_model_in_another_spelling_fits(fit, case):
    assert fit(**case) == {EMBEDDINGS: EMBEDDINGS, DOWN: DOWN}


def test_a_name_may_have_the_prefix_that_the_servers_checkpoint_lacks(fit):
    assert "transformer.ln_f.bias" in fit({"transformer.ln_f.bias": TABLE[0]}, server={"ln_f.bias": TABLE[0]})


def test_a_server_with_a_head_of_its_own_gets_the_embeddings_of_a_tied_step_there(fit):
    assert fit(server={HEAD: -TABLE}, is_tied=False)[HEAD] == EMBEDDINGS


@pytest.mark.parametrize("rows", [4, 3])
def test_tensors_may_be_fused_if_the_loader_fills_the_same_parts_with_them(fit, rows):
    def place_of(name, _):
        return frozenset(name.split("_"))

    halves = {"gate": TABLE[:2], "up": TABLE[2:4]}
    if rows == 4:
        assert "gate_up" in fit({"gate_up": TABLE[:rows]}, server=halves, place_of=place_of)
    else:
        with pytest.raises(pulsepack.UnsupportedError, match=r"lacks tensor 'gate'.*no tensor 'gate_up'"):
            fit({"gate_up": TABLE[:rows]}, server=halves, place_of=place_of)


@pytest.mark.parametrize("text", ["{", "[]"])
def test_a_config_that_cannot_be_read_is_an_error(fit, text):
    with pytest.raises(pulsepack.Error, match=r"config\.json"):
        fit(config=text)
