"""vLLM's compiled CPU operations in plain PyTorch, as far as the tests need them.

The server, scheduler, caches, models and loaders stay vLLM's own. Sampling is greedy, attention is causal
without a window, and nothing is drafted. A test holds the results against those of transformers.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import silu

_OPERATIONS = {}


def name_platform():
    return "cpu_platform.PlainCpu"


def install():
    from vllm import _cpu_ops

    vars(_cpu_ops).update(_OPERATIONS)
    torch.ops._C.init_cpu_memory_env = lambda _: None


def operation(function):
    _OPERATIONS[function.__name__] = function
    return function


class Request(NamedTuple):
    row: int
    """Its place in the batch."""
    state: int
    """Its place in the tables that outlast a batch."""
    tokens: slice


def requests(idx_mapping, query_start_loc):
    edges = query_start_loc.tolist()
    for row, state in enumerate(idx_mapping.tolist()):
        yield Request(row, state, slice(edges[row], edges[row + 1]))


@operation
def gather_block_table_cpu(block_table, output, idx_mapping, *_):
    output[: len(idx_mapping)] = block_table[idx_mapping.long()]


@operation
def compute_slot_mapping_cpu(block_table, slots, idx_mapping, starts, positions, block_size, is_enabled, pad):
    slots[:] = pad
    if is_enabled:
        owners = idx_mapping.long().repeat_interleave(starts[: len(idx_mapping) + 1].diff().long())
        places = positions[: len(owners)].long()
        slots[: len(owners)] = block_table[owners, places // block_size] * block_size + places % block_size


@operation
def prepare_prefill_inputs_cpu(input_ids, _, idx_mapping, starts, all_token_ids, prefill_len, num_computed):
    for it in requests(idx_mapping, starts):
        unread = all_token_ids[it.state, num_computed[it.state] : prefill_len[it.state]]
        wanted = input_ids[it.tokens][: len(unread)]
        wanted.copy_(unread[: len(wanted)])


@operation
def prepare_pos_seq_lens_cpu(idx_mapping, starts, num_computed, positions, seq_lens):
    count = len(idx_mapping)
    seq_lens[:count], seq_lens[count:] = num_computed[idx_mapping.long()] + starts[: count + 1].diff(), 0
    for it in requests(idx_mapping, starts):
        positions[it.tokens] = torch.arange(int(num_computed[it.state]), int(seq_lens[it.row]))


@operation
def combine_sampled_and_draft_tokens_cpu(
    input_ids, idx_mapping, last_sampled, starts, seq_lens, prefill_len, *_
):
    states = idx_mapping.long()
    lasts = starts[1 : len(states) + 1].long() - 1
    decodes = seq_lens[: len(states)] > prefill_len[states]
    input_ids[lasts[decodes]] = last_sampled[states[decodes]].flatten().to(input_ids.dtype)
    return lasts


@operation
def post_update_cpu(
    idx_mapping, num_computed, last_sampled, _, sampled, counts, rejected, starts, ids, lengths
):
    for row in (idx_mapping >= 0).nonzero().flatten().tolist():
        state = int(idx_mapping[row])
        for token in sampled[row, : counts[row]].tolist():
            ids[state, lengths[state]] = token
            last_sampled[state] = token
            lengths[state] += 1
        num_computed[state] -= rejected[row]
        if starts is not None:
            num_computed[state] += starts[row + 1] - starts[row]


@operation
def gumbel_sample_cpu(logits, *_, **__):
    return torch.argmax(logits, dim=-1)


@operation
def cpu_attn_get_scheduler_metadata(*_, **__):
    """Only the compiled kernel divides its work."""


@operation
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    """A cache has the axes block, head, place in the block, and channel."""
    (tokens,) = torch.where(slot_mapping >= 0)
    blocks, places = torch.unravel_index(slot_mapping[tokens], (len(key_cache), key_cache.shape[2]))
    key_cache.transpose(1, 2)[blocks, places] = key[tokens]
    value_cache.transpose(1, 2)[blocks, places] = value[tokens]


@operation
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    block_size, group = key_cache.shape[2], query.shape[1] // key_cache.shape[1]
    for it in requests(torch.arange(len(seq_lens)), query_start_loc):
        seen, asking = torch.arange(int(seq_lens[it.row])), query[it.tokens].float()
        where = block_table[it.row, seen // block_size].long(), seen % block_size
        keys = key_cache.transpose(1, 2)[where].float().repeat_interleave(group, dim=1)
        values = value_cache.transpose(1, 2)[where].float().repeat_interleave(group, dim=1)
        scores = torch.einsum("qhc,khc->hqk", asking, keys) * scale
        scores[:, seen > seen[len(seen) - len(asking) :, None]] = -torch.inf
        output[it.tokens] = torch.einsum("hqk,khc->qhc", scores.softmax(-1), values)


@operation
def cpu_prepack_moe_weight(weight, _):
    """The real one reorders the elements too, which must keep the plug-in from writing them sparsely."""
    return weight.flip(-1)


@operation
def cpu_fused_moe(out, hidden, w13, w2, w13_bias, w2_bias, topk_weights, topk_ids, act, _, is_weighted=False):
    assert act == "silu" and w13_bias is None and w2_bias is None and not is_weighted
    chosen = topk_ids.long()
    gate, up = torch.einsum("tc,tkic->tki", hidden.float(), w13.flip(-1)[chosen].float()).chunk(2, dim=-1)
    inner = silu(gate) * up * topk_weights[..., None]
    out.copy_(torch.einsum("tki,tkci->tc", inner, w2.flip(-1)[chosen].float()))
