"""Publishes a tiny random model of many architectures, plain and under PEFT, and compares the logits.

tools/test-architectures runs all of it, and test_architectures.py a slice.
"""

import argparse
import collections
import copy
import dataclasses
import sys
import tempfile
import warnings
from pathlib import Path

import peft
import pulsepack
import torch
import transformers

TEXT, IMAGE = torch.arange(3, 11)[None], torch.linspace(-1, 1, 3 * 16 * 16).reshape(1, 3, 16, 16)

# Each size, with the names that configs have for it.
SIZES = {
    64: "vocab_size decoder_vocab_size vocab_size_per_layer_input max_position_embeddings n_positions",
    32: "hidden_size d_model n_embd dim embedding_size word_embed_proj_dim projection_dim projection_size "
    "out_hidden_size pooler_hidden_size",
    48: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim intermediate_size_mlp",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size image_size",
    8: "head_dim d_kv patch_size q_lora_rank kv_lora_rank v_head_dim state_size rotary_dim",
    4: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "qk_rope_head_dim qk_nope_head_dim",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "depth num_experts_per_tok moe_k eos_token_id",
    1: "n_group topk_group first_k_dense_replace bos_token_id decoder_start_token_id",
    0: "pad_token_id",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}

TIED = {"tie_word_embeddings": True}
LATENT = {"head_dim": 4}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]} | {
    f"linear_{name}": 4 for name in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}


def family(suffix, names, **special):
    return {f"{name}{suffix}": {} for name in names.split()} | {
        f"{name}{suffix}": settings for name, settings in special.items()
    }


KINDS = {
    "decoder": family(
        "ForCausalLM",
        "Llama Mistral Qwen2 Gemma Gemma2 Gemma3 Phi Phi3 Olmo2 Cohere Granite StableLm Starcoder2 "
        "GPTNeoX GPTJ OPT Bloom Falcon GPTBigCode Glm4 SmolLM3 Mpt",
        Qwen3=TIED,
    )
    | {"GPT2LMHeadModel": {}},
    "mixture of experts": family(
        "ForCausalLM",
        "Mixtral Qwen2Moe Qwen3Moe Olmoe GraniteMoe Phimoe GptOss Glm4Moe Ernie4_5_Moe MiniMaxM2 Llama4",
        DeepseekV2=LATENT,
        DeepseekV3=LATENT,
    ),
    "state space or hybrid": family(
        "ForCausalLM",
        "Mamba FalconMamba",
        Qwen3Next=HYBRID,
        Jamba={"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
        Lfm2={"layer_types": ["conv", "full_attention"]},
    ),
    "encoder": family("ForMaskedLM", "Bert Roberta DistilBert Albert ModernBert")
    | family("ForSequenceClassification", "DebertaV2 Electra XLMRoberta Llama")
    | family("Model", "NomicBert MPNet"),
    "encoder-decoder": family(
        "ForConditionalGeneration",
        "T5 MT5 Bart MBart Pegasus M2M100",
        SwitchTransformers={"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
        Whisper={"num_mel_bins": 4, "max_source_positions": 8},
    )
    | {"MarianMTModel": {}},
    "multimodal": family(
        "ForConditionalGeneration",
        "Gemma3 Mistral3 Idefics3 PaliGemma",
        Llava={"image_token_index": 63},
        Qwen2VL={"text_config": ROPE, "vision_config": {"embed_dim": 32}},
        Qwen2_5_VL={"text_config": ROPE},
        Qwen3VL={"text_config": ROPE},
        Qwen3VLMoe={"text_config": ROPE},
    )
    | family("Model", "CLIP Siglip"),
    "vision or audio": family("ForImageClassification", "ViT Dinov2")
    | {"Wav2Vec2ForCTC": {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16}},
}
ARCHITECTURES = {name: settings for kind in KINDS.values() for name, settings in kind.items()}


def tiny_settings(default, special):
    names = {field.name for field in dataclasses.fields(default)}
    settings = {name: SIZE_OF[name] for name in names & SIZE_OF.keys()} | special
    for name in default.sub_configs:
        if (inner := getattr(default, name, None)) is not None and name.endswith(
            ("text_config", "vision_config")
        ):
            settings[name] = {"model_type": inner.model_type} | tiny_settings(inner, special.get(name, {}))
    return settings


def tiny_model(name):
    kind = getattr(transformers, name)
    config = kind.config_class(**copy.deepcopy(tiny_settings(kind.config_class(), ARCHITECTURES[name])))
    torch.manual_seed(0)
    return kind(config).eval()


@torch.no_grad()
def logits(model):
    """A multimodal model that has no image here is compared by its tensors too."""
    config, name = model.config, getattr(model, "main_input_name", "input_ids")
    inputs = {"input_ids": TEXT}
    if config.model_type in ("clip", "siglip"):
        inputs["pixel_values"] = IMAGE
    elif config.model_type == "llava":
        inputs = {"input_ids": torch.tensor([[3, 63, 63, 63, 63, 4]]), "pixel_values": IMAGE}
    elif name != "input_ids":
        sounds = {"input_features": IMAGE[:, 0, :4], "input_values": IMAGE.flatten(1)}
        inputs = {name: sounds.get(name, IMAGE)}
    if getattr(config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = TEXT
    output = model.eval()(**inputs)
    return output.text_embeds if "text_embeds" in output else output[0]


def paths_of(model, chosen):
    return [path for path, module in model.named_modules() if any(module is it for it in chosen)]


def linear(model):
    """The last few linear layers of the body, and the first few, which in a multimodal model see images."""
    kinds = torch.nn.Linear, transformers.pytorch_utils.Conv1D
    # A Mamba layer reads these weights itself, so real training would never move their adapters.
    bypassed = "dt_proj", "mixer.out_proj"
    found = [
        path
        for path, it in model.named_modules()
        if type(it) in kinds and it is not model.get_output_embeddings() and not path.endswith(bypassed)
    ]
    return list(dict.fromkeys(found[:4] + found[-6:]))


def ends(model):
    return paths_of(model, [model.get_input_embeddings(), model.get_output_embeddings()])


def experts(model):
    return [name for name, it in model.named_parameters() if it.ndim == 3 and "experts" in name]


def lora(model, **settings):
    return peft.LoraConfig(**{"r": 2, "target_modules": linear(model)} | settings)


METHODS = {
    "plain": None,
    "LoRA": lora,
    "LoRA, as an adapter": lora,
    "DoRA": lambda model: lora(model, use_dora=True),
    "LoRA on embeddings and head": lambda model: lora(model, target_modules=ends(model)),
    "LoRA on experts": lambda model: lora(model, target_modules=[], target_parameters=experts(model)),
    "LoRA with a whole head": lambda model: lora(model, modules_to_save=ends(model)[-1:]),
    "LoRA with trainable tokens": lambda model: lora(model, trainable_token_indices=[3, 7]),
    "IA3": lambda model: peft.IA3Config(target_modules=linear(model), feedforward_modules=linear(model)[-1:]),
    "LoHa": lambda model: peft.LoHaConfig(r=2, target_modules=linear(model)),
    "OFT": lambda model: peft.OFTConfig(oft_block_size=4, target_modules=linear(model)),
    "VeRA": lambda model: peft.VeraConfig(r=2, target_modules=linear(model)),
}


@torch.no_grad()
def train(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.1 * torch.randn_like(parameter))


def restore(store, out, kind, hub):
    pulsepack.restore(store, out)
    if (out / "adapter_config.json").exists():
        return peft.PeftModel.from_pretrained(kind.from_pretrained(hub), out)
    model, report = kind.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
    return model


def compare(model, kind, folder, adapter=False):
    """Publishes two steps. Raises AssertionError if the restored or the followed model is another one."""
    store, hub = folder / "store", folder / "hub"
    with pulsepack.Publisher(store, adapter=adapter) as publisher:
        train(model)
        publisher.publish(model)
        worker = restore(store, folder / "first", kind, hub)
        before = logits(model)
        train(model)
        wanted = logits(model)
        publisher.publish(model)
    assert torch.equal(logits(model), wanted), "publishing changed the trainer's model"
    # A merge rounds differently. A tensor that is lost is off by about as much as training moved the logits.
    allowed = 0.01 * (wanted - before).abs().max()
    restored = restore(store, folder / "second", kind, hub)
    assert (gap := (logits(restored) - wanted).abs().max()) < allowed, f"restored: {gap} >= {allowed}"
    pulsepack.Follower(store).prepare(worker).commit()
    assert (gap := (logits(worker) - wanted).abs().max()) < allowed, f"followed: {gap} >= {allowed}"
    theirs = worker.state_dict()
    assert all(torch.equal(tensor, theirs[name]) for name, tensor in restored.state_dict().items())
    if not hasattr(model, "peft_config"):
        assert all(torch.equal(tensor, theirs[name]) for name, tensor in model.state_dict().items())


def outcome(name, method, folder):
    """One of "right", "refused" and "not applicable", with the reason. Anything else is raised."""
    model = plain = tiny_model(name)
    if adapter := method.endswith("as an adapter"):
        model.save_pretrained(folder / "hub")
    if METHODS[method] is not None:
        try:
            model = peft.get_peft_model(model, METHODS[method](model))
            before = logits(model)
            train(model)
            if torch.equal(logits(model), before):
                return "not applicable", "the adapter does not reach the logits"
        except Exception as error:
            return "not applicable", f"PEFT: {error!r}"
    try:
        compare(model, type(plain), folder, adapter)
    except pulsepack.Error as error:
        return "refused", str(error)
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", help="by default, all")
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    names, methods = arguments.architectures or ARCHITECTURES, arguments.method or METHODS
    counts = collections.Counter()
    for name in names:
        for method in methods:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    result, why = outcome(name, method, Path(folder))
                except Exception as error:
                    result, why = "WRONG", repr(error)
            counts[method, result] += 1
            counts["all", result] += 1
            if result in ("refused", "WRONG"):
                print(f"{result}: {name}, {method}: {why}", flush=True)
    results = "right", "refused", "not applicable", "WRONG"
    print(f"{len(names)} architectures".ljust(30), *(result.rjust(15) for result in results))
    for method in [*methods, "all"]:
        print(method.ljust(30), *(f"{counts[method, result]:15}" for result in results))
    return 1 if counts["all", "WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
