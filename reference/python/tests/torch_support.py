"""PyTorch tensors and a tiny model with random weights, on any device."""

import torch
from weights_support import need


def bits(tensors):
    return {
        name: (
            tensor.dtype,
            tensor.shape,
            tensor.contiguous().reshape(-1).view(torch.uint8).cpu().numpy().tobytes(),
        )
        for name, tensor in tensors.items()
    }


def as_integers(tensor):
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


def nudge(tensors, share=0.01):
    for tensor in tensors.values():
        as_integers(tensor).bitwise_xor_(torch.rand(tensor.shape, device=tensor.device) < share)


def make_llama():
    transformers = need("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=99, tie_word_embeddings=True, **sizes)
    )


def make_tokenizer():
    tokenizers, transformers = need("tokenizers"), need("transformers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(99)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w2")


def train(folder, callback, steps=5, resume=None, use_cpu=True):
    """Returns the trained weights in BF16."""
    transformers = need("transformers")
    model = make_llama()
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(99, (40, 6))]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=2,
        learning_rate=1e-3,
        use_cpu=use_cpu,
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback]).train(resume)
    return {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
