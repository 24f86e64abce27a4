"""What an SGLang server's flags make of a checkpoint. The driver and the workers both need that."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UnsupportedError
from ._fit import Fit, Outline, check_fit, outline_of_folder
from ._sglang_links import read_by_sglang

FLUSH_WAITS = 0.05, 0.1, 0.2, 0.4, 0.8, 1.6
"""The seconds for which a server runs on, each time that it refuses to flush its cache."""
# The other loaders can start a server, but cannot read a step into it.
_RELOADING_FORMATS = {"auto", "safetensors", "fastsafetensors", "instanttensor", "mistral", "flash_rl"}


def _overridden(config: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A nested config and the settings of RoPE are updated, and any other value is replaced."""
    nested = {
        name: config[name] | value
        for name, value in overrides.items()
        if name.endswith(("_config", "rope_scaling", "rope_parameters"))
        and isinstance(value, dict)
        and isinstance(config.get(name), dict)
    }
    return config | overrides | nested


class Settings:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings

    @property
    def load_format(self) -> str:
        return given if (given := str(self.settings.get("load_format"))) in _RELOADING_FORMATS else "auto"

    def refusal(self, name: str, reason: str) -> UnsupportedError:
        value = self.settings.get(name)
        flag = f"--{name.replace('_', '-')}" + ("" if value is True else f" {value!r}")
        return UnsupportedError(
            f"an SGLang server with {flag} is not supported, since {reason}; restart it without that"
        )

    def check_quantisation(self, started: Outline) -> None:
        method = self.settings.get("quantization")
        can_requantise = method == "nvfp4_online" or self.load_format == "flash_rl"
        if method and not can_requantise and "quantization_config" not in (started.config or {}):
            raise self.refusal("quantization", "it quantises plain weights only when it starts")

    def _as_served(self, outline: Outline) -> Outline:
        """The server puts its overrides over the config of any checkpoint."""
        overrides = json.loads(self.settings.get("json_model_override_args") or "{}")
        return replace(outline, config=outline.config and _overridden(outline.config, overrides))

    def as_loaded(self, folder: Path, has_parameter: Callable[[str], bool]) -> Outline:
        """The checkpoint that the server has read there."""
        model, read = outline_of_folder(folder), read_by_sglang(folder, self.load_format)
        if not read or read == set(model.files):
            return model
        found = outline_of_folder(folder, read)
        if not read.issuperset(model.files):
            return found
        # A parameter that it took from a further file would stay as it is, unless each step has it.
        further = {n: it for n, it in found.tensors.items() if n not in model.tensors and has_parameter(n)}
        return replace(model, tensors=model.tensors | further)

    def check_step(self, number: int, step: Outline, started: Outline) -> Fit:
        # A checkpoint in another format shows only its config.
        server = Outline(started.tensors or step.tensors, started.config)
        return check_fit(number, self._as_served(step), self._as_served(server))
