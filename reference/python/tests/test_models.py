"""Publishing and following real model classes, with random weights."""

import copy
import io
import json
import sys

import pulsepack
import pytest
from weights_support import need

torch = need("torch")
transformers = need("transformers")
peft = need("peft")

from model_support import MODELS, differing, make_model, train_a_little  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from torch_support import bits  # noqa: E402


def publish(store, weights, **settings):
    with pulsepack.Publisher(store, **settings) as publisher:
        return publisher.publish(weights)


def restored(store, like):
    pulsepack.restore(store, out := store.with_name(f"{store.name}-out"))
    model, report = type(like).from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    return model


@pytest.mark.parametrize("name", MODELS)
def test_a_model_goes_out_as_it_would_be_saved_and_comes_back_in_place(tmp_path, name):
    model, store = make_model(name), tmp_path / "store"
    model.save_pretrained(tmp_path / "hub")
    assert pulsepack.digest(model) == pulsepack.digest(tmp_path / "hub")
    worker, by_dict = (type(model).from_pretrained(tmp_path / "hub") for _ in range(2))
    places = [parameter.data_ptr() for parameter in worker.parameters()]
    followers = pulsepack.Follower(store), pulsepack.Follower(store)
    with pulsepack.Publisher(store) as publisher:
        publisher.publish(model)
        assert followers[0].prepare(worker) is None
        for step in (1, 2):
            published = publisher.publish(train_a_little(model, step))
            assert 0.05 < published.changed_share < 0.25
            followers[0].prepare(worker).commit()
            followers[1].prepare(by_dict.state_dict()).commit()
            assert differing(model, worker) == differing(model, by_dict) == []
    assert places == [parameter.data_ptr() for parameter in worker.parameters()]
    assert differing(model, restored(store, model)) == []
    model.save_pretrained(tmp_path / "trained")
    assert published.weights_digest == pulsepack.digest(tmp_path / "trained")


@pytest.mark.parametrize("name", MODELS)
def test_a_models_own_snapshot_is_a_base(tmp_path, name):
    make_model(name).save_pretrained(tmp_path / "hub", max_shard_size="20KB")
    model = type(make_model(name)).from_pretrained(tmp_path / "hub")
    publish(tmp_path / "store", model, base=tmp_path / "hub")
    pulsepack.restore(tmp_path / "store", tmp_path / "out")
    for path in (tmp_path / "hub").iterdir():
        assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()


def test_experts_are_not_copied():
    model = make_model("qwen3_moe")
    tensors = pulsepack._models.Exporter(None).export(model).tensors()
    own = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    assert {tensor.untyped_storage().data_ptr() for tensor in tensors.values()} == own


def test_the_shard_index_says_which_tensor_a_name_means(tmp_path, cli):
    model, hub = make_model("llama"), tmp_path / "hub"
    worker = copy.deepcopy(model)
    train_a_little(model).save_pretrained(hub, max_shard_size="20KB")
    save_file({"model.norm.weight": torch.zeros(32), "other": torch.ones(1)}, hub / "leftover.safetensors")
    cli("publish", "store", hub, "--step", "1")
    pulsepack.Follower(tmp_path / "store").prepare(worker).commit()
    assert differing(model, worker) == []
    publish(tmp_path / "store", train_a_little(model, 2), base=hub)
    assert differing(model, restored(tmp_path / "store", model)) == []


def test_wrappers_are_seen_through(tmp_path, caplog):
    model = make_model("mixtral")
    expected = pulsepack.digest(model)
    model.save_pretrained(tmp_path / "hub")
    model.model.layers[0] = torch.compile(model.model.layers[0])
    assert pulsepack.digest(torch.nn.DataParallel(torch.compile(model))) == expected
    plain = {
        f"module._orig_mod.{name}": it for name, it in load_file(tmp_path / "hub/model.safetensors").items()
    }
    assert pulsepack.digest(plain, base=tmp_path / "hub") == expected
    assert not caplog.messages
    assert pulsepack.digest(plain) != expected
    assert "a wrapper's prefix" in caplog.text


def test_entries_that_are_not_tensors_are_left_out_with_one_notice(tmp_path, caplog):
    class Layer(torch.nn.Linear):
        def get_extra_state(self):
            return io.BytesIO()

    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(torch.nn.Sequential(Layer(2, 2)))
        publisher.publish(torch.nn.Sequential(Layer(2, 2)).state_dict())
    assert sorted(pulsepack.Follower(tmp_path).load()) == ["0.bias", "0.weight"]
    assert (
        [message for message in caplog.messages if "'0._extra_state'" in message] == caplog.messages[:1] != []
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"target_modules": ["q_proj", "v_proj"], "modules_to_save": ["norm"]}),
        ("llama", {"target_modules": ["q_proj"], "use_dora": True}),
        ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj", "down_proj"]}),
    ],
)
def test_a_peft_model_goes_out_merged_or_as_an_adapter(tmp_path, name, settings):
    def adapted():
        return peft.get_peft_model(make_model(name).bfloat16(), peft.LoraConfig(r=2, **settings))

    model = train_a_little(adapted())
    before = bits(model.state_dict())
    merged = publish(tmp_path / "merged", model)
    adapter = publish(tmp_path / "adapter", model, adapter=True)
    assert bits(model.state_dict()) == before
    model.save_pretrained(tmp_path / "saved")
    assert adapter.weights_digest == pulsepack.digest(tmp_path / "saved")
    pulsepack.restore(tmp_path / "adapter", tmp_path / "out")
    assert (
        differing(model, peft.PeftModel.from_pretrained(make_model(name).bfloat16(), tmp_path / "out")) == []
    )
    pulsepack.Follower(tmp_path / "adapter").prepare(worker := adapted()).commit()
    assert differing(model, worker) == []
    with pytest.raises(pulsepack.UsageError, match="follow with a plain model"):
        pulsepack.Follower(tmp_path / "merged").prepare(worker)
    model.merge_and_unload().save_pretrained(tmp_path / "plain")
    assert merged.weights_digest == pulsepack.digest(tmp_path / "plain")


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_an_adapter_on_one_of_two_tied_weights_unties_them(tmp_path):
    plain, ids = make_model("llama"), torch.arange(8)[None]
    model = train_a_little(peft.get_peft_model(plain, peft.LoraConfig(r=2, target_modules=["lm_head"])))
    publish(tmp_path / "store", model)
    assert torch.allclose(restored(tmp_path / "store", plain)(ids).logits, model(ids).logits, atol=1e-6)


def test_a_cast_spares_what_the_model_keeps_in_fp32_and_scales(tmp_path):
    publish(tmp_path / "model", make_model("deepseek"), dtype="bfloat16")
    stored = pulsepack.Follower(tmp_path / "model").load(framework="torch")
    assert stored["model.layers.1.mlp.gate.e_score_correction_bias"].dtype == torch.float32
    make_model("deepseek").save_pretrained(tmp_path / "hub")
    cast_on_load = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hub", dtype="bfloat16")
    assert pulsepack.log(tmp_path / "model")[0].weights_digest == pulsepack.digest(cast_on_load)
    fp8 = {"l.weight": torch.randn(4, 4).to(torch.float8_e4m3fn), "l.weight_scale_inv": torch.rand(1, 1)}
    publish(tmp_path / "fp8", fp8 | {"l.bias": torch.ones(4)}, dtype="bfloat16")
    stored = pulsepack.Follower(tmp_path / "fp8").load(framework="torch")
    assert bits(stored) == bits(fp8 | {"l.bias": torch.ones(4).bfloat16()})


@pytest.mark.parametrize(
    ("weight", "advice"),
    [
        (torch.ones(4, 4).bfloat16(), "would scale it by 'l.weight_scale_inv'"),
        (torch.empty(0, dtype=torch.float8_e4m3fn), "ZeRO-3"),
        (torch.ones(5, 4).to(torch.float8_e4m3fn), "give the new config.json"),
    ],
)
def test_a_tensor_that_contradicts_its_base_is_refused(tmp_path, weight, advice):
    (tmp_path / "config.json").write_text("{}")
    base = {"l.weight": torch.ones(4, 4).to(torch.float8_e4m3fn), "l.weight_scale_inv": torch.ones(1, 1)}
    save_file(base, tmp_path / "model.safetensors")
    with pytest.raises(pulsepack.UsageError, match=f"tensor 'l.weight' .*{advice}"):
        pulsepack.digest({"l.weight": weight}, base=tmp_path)


@pytest.mark.parametrize("how", ["base", "files"])
def test_settings_that_the_model_has_changed_replace_those_of_a_folder(tmp_path, how):
    model = make_model("llama")
    model.save_pretrained(tmp_path / "hub")
    model.resize_token_embeddings(70, mean_resizing=False)
    model.generation_config.eos_token_id = [2, 69]
    publish(tmp_path / "store", model, **{how: tmp_path / "hub"})
    loaded = restored(tmp_path / "store", model)
    assert (differing(model, loaded), loaded.generation_config.eos_token_id) == ([], [2, 69])


def test_custom_code_goes_with_the_model(tmp_path, monkeypatch):
    (tmp_path / "own_model.py").write_text(
        "import transformers\nclass Own(transformers.LlamaForCausalLM):\n    pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    kind = __import__("own_model").Own
    kind.register_for_auto_class("AutoModelForCausalLM")
    publish(tmp_path / "store", kind(make_model("llama").config))
    pulsepack.restore(tmp_path / "store", tmp_path / "out")
    assert (tmp_path / "out/own_model.py").read_text() == (tmp_path / "own_model.py").read_text()
    assert json.loads((tmp_path / "out/config.json").read_text())["auto_map"] == {
        "AutoModelForCausalLM": "own_model.Own"
    }


def test_partial_says_once_what_stays_stale(tmp_path, caplog):
    publish(tmp_path, {"a": torch.ones(2), "b": torch.ones(2)})
    weights, follower = {"a": torch.zeros(2), "c": torch.zeros(2)}, pulsepack.Follower(tmp_path, partial=True)
    follower.prepare(weights).commit()
    assert follower.prepare(weights) is None
    assert caplog.messages == ["step 0 lacks 1 of the given tensors, which stay stale: 'c'"]


def test_an_old_transformers_is_refused_with_the_way_out(monkeypatch):
    model = make_model("llama")
    monkeypatch.delitem(sys.modules, "pulsepack._checkpoint_names", raising=False)
    monkeypatch.setitem(sys.modules, "transformers.core_model_loading", None)
    with pytest.raises(pulsepack.UsageError, match=r"needs transformers 5.*pulsepack\[transformers\]"):
        pulsepack.digest(model)
