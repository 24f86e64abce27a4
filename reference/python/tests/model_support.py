"""Tiny models of real architectures, with random weights."""

import pulsepack
import torch
import transformers

SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8}
MODELS = {
    "llama": ("LlamaForCausalLM", SIZES | {"tie_word_embeddings": True}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", SIZES | EXPERTS | {"num_experts": 4, "head_dim": 8}),
    "mixtral": ("MixtralForCausalLM", SIZES | {"num_local_experts": 3}),
    "deepseek": (
        "DeepseekV3ForCausalLM",
        SIZES
        | EXPERTS
        | LATENT
        | {"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
        | {"first_k_dense_replace": 1},
    ),
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": SIZES | {"model_type": "llama"}, "vision_config": VISION | {"image_size": 28}},
    ),
    # Its checkpoints join the query, key and value matrices, which are apart in memory.
    "nomic": ("NomicBertModel", SIZES),
}


def make_model(name, **changes):
    kind, settings = MODELS[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    return kind(kind.config_class(**settings | changes)).eval()


def train_a_little(model, seed=1):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.01 * torch.randn(parameter.shape) * (torch.rand(parameter.shape) < 0.2))
    return model


def differing(model, other):
    theirs = other.state_dict()
    return [name for name, tensor in model.state_dict().items() if not torch.equal(tensor, theirs[name])]


def restored_step(folder, weights, **settings):
    """Publishes to the store in `folder`, and returns where the step is restored."""
    with pulsepack.Publisher(folder / "store", **settings) as publisher:
        out = folder / f"out-{publisher.publish(weights).step}"
    pulsepack.restore(folder / "store", out)
    return out
