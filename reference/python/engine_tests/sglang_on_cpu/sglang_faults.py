"""A plug-in by which a test changes how a real SGLang loads a Llama, through files in the folder $FAULTS."""

import os
from pathlib import Path

from sglang.srt.plugins.hook_registry import HookRegistry, HookType


def _load_weights(load, model, weights):
    """Each file `fail*` stops one load half-way. With `derive`, the loader keeps a copy of a matrix."""
    folder = Path(os.environ["FAULTS"])
    if failure := next(folder.glob("fail*"), None):
        failure.unlink()
        next(model.parameters()).data.zero_()
        raise MemoryError("no room")
    load(model, weights)
    model.derived = (
        model.model.layers[0].mlp.down_proj.weight.float() if (folder / "derive").exists() else None
    )


def register():
    if "FAULTS" in os.environ:
        HookRegistry.register(
            "sglang.srt.models.llama.LlamaForCausalLM.load_weights", _load_weights, HookType.AROUND
        )
