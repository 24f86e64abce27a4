"""What a worker knows of the model that its server was started from."""

import contextlib
import importlib
import os
from pathlib import Path
from typing import Any, Protocol

from ._fit import Fit, Outline, Tensor


class ServedModel(Protocol):
    """It is made when the server starts, since the files that it starts from may change later."""

    checkpoint: Path | None

    def check(self, number: int, step: Outline) -> Fit:
        """Raises UnsupportedError, naming what differs."""


def local_checkpoint(model: str, revision: str | None, cache: str | None = None) -> Path | None:
    """`model` is a folder, or a name on the hub. Nothing is downloaded."""
    if os.path.isdir(model):
        return Path(model).absolute()
    with contextlib.suppress(ImportError, OSError, ValueError):
        hub = importlib.import_module("huggingface_hub")
        found = hub.try_to_load_from_cache(model, "config.json", cache, revision)
        return Path(found).parent if isinstance(found, str) else None
    return None


def tensors_by(config: dict[str, Any]) -> dict[str, Tensor]:
    """For a server without safetensors files on its disk, as with --load-format dummy. Empty if unknown."""
    # This uses the insides of transformers, whose version the engine chooses, and must not stop the server.
    with contextlib.suppress(Exception):
        from .._architecture import architectures_of

        architecture = next(architectures_of(config))
        # The shapes do not say which tensors are integers.
        state = architecture.model.state_dict()
        if not architecture.is_quantised and all(it.is_floating_point() for it in state.values()):
            return {name: Tensor("F32", shape, name) for name, shape in architecture.shapes.items()}
    return {}
