"""Saving and loading through DCP. The weights are simulated."""

import pytest
from weights_support import need

torch = need("torch")

import torch.distributed.checkpoint as dcp  # noqa: E402
from pulsepack.dcp import Reader, Writer  # noqa: E402
from torch.distributed.checkpoint.state_dict import get_state_dict  # noqa: E402
from torch.utils._pytree import tree_map  # noqa: E402

alone = pytest.mark.filterwarnings("ignore:torch.distributed is .*unavailable")


def save(state, store, step=None, planner=None, **settings):
    writer = Writer(store, step, **settings)
    dcp.save(state, storage_writer=writer, planner=planner)
    return writer.published


def load(state, store, step=None, **settings):
    dcp.load(state, storage_reader=Reader(store, step, **settings))
    return state


def failure(action, *arguments, **settings):
    """The error that DCP has wrapped, of the first rank that raised one."""
    with pytest.raises(dcp.CheckpointException) as caught:
        action(*arguments, **settings)
    return caught.value.failures[min(caught.value.failures)][0]


def blank(state):
    return tree_map(lambda it: torch.zeros_like(it) if torch.is_tensor(it) else it, state)


def whole(state):
    """For comparing bit for bit. With DTensors, all ranks have to call it."""

    def bits(value):
        if not torch.is_tensor(value):
            return value
        value = value.full_tensor() if hasattr(value, "full_tensor") else value
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        return str(value.dtype), tuple(value.shape), data

    return tree_map(bits, state)


def state_of(model, optimizer):
    return dict(zip(["model", "optim"], get_state_dict(model, optimizer), strict=True))


def simple_state(version=0, rows=600):
    """The weights change a little between versions, and the optimizer's state everywhere."""
    weights = (0.02 * torch.randn(rows, 1000, generator=torch.Generator().manual_seed(0))).bfloat16()
    weights.view(-1)[version::300] *= 1.01
    moment = torch.randn(rows, 1000, generator=torch.Generator().manual_seed(1 + version))
    return {
        "model": {"layer.weight": weights},
        "optim": {
            "state": {"layer.weight": {"exp_avg": moment}},
            "param_groups": [{"lr": 0.1 / (1 + version)}],
        },
        "step": version,
    }
