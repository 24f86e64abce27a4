"""Lets SGLang start with --enable-memory-saver. It frees nothing, and spoils the weights instead."""

import contextlib
import gc
import types

import torch


def _no_context(*_, **__):
    return contextlib.nullcontext()


def _pause(tag):
    # SGLang next waits for the default device, which is CUDA even where there is none.
    torch.get_device_module = lambda device=None: torch.cpu
    for parameter in gc.get_objects() if tag == "weights" else ():
        if issubclass(type(parameter), torch.nn.Parameter):
            parameter.data.zero_()


configure_subprocess = _no_context
torch_memory_saver = types.SimpleNamespace(
    enabled=True,
    region=_no_context,
    cuda_graph=_no_context,
    disable=_no_context,
    pause=_pause,
    resume=lambda tag: None,
)
