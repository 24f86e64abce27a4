"""What a vLLM worker's model takes, learnt without touching its weights."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .._tensors import torch_dtype
from ..errors import BadCheckpointError
from ._fit import (
    HEAD,
    Fit,
    Outline,
    Place,
    Tensor,
    check_config,
    check_fit,
    listed,
    misfit,
    outline_of_folder,
    usual_place,
)
from ._served_model import local_checkpoint, tensors_by


def _config_in_use(model_config: Any, in_file: dict[str, Any] | None) -> dict[str, Any]:
    """vLLM rewrites its config object for its own ends, so the file counts where nothing overrides it."""
    live: dict[str, Any] = model_config.hf_config.to_dict()
    overrides = getattr(model_config, "hf_overrides", None) or {}
    if getattr(model_config, "word_embeddings_untied_by_checkpoint", False):
        for level in live, live.get("text_config") or {}:
            level["tie_word_embeddings"] = True
    if in_file is None or callable(overrides) or getattr(model_config, "hf_config_path", None):
        return live
    fields = set(overrides)
    if any("rope" in name for name in fields):
        # RoPE has several spellings, and only vLLM knows which has won.
        in_file = {name: it for name, it in in_file.items() if name not in ("rope_theta", "rope_scaling")}
        fields.add("rope_parameters")
    return in_file | {name: live[name] for name in fields & live.keys()}


class _DryRun:
    """A copy of a model without storage, whose parameters only note what its loader gives them."""

    def __init__(self, model: Any) -> None:
        self._calls: list[Hashable] = []
        self._copies: dict[int, Any] = {}
        self._model = self._copy_of(model)
        # vLLM wraps it to record what the real model has loaded.
        vars(self._model).pop("load_weights", None)

    def _copy_of(self, original: Any) -> Any:
        if original is None or id(original) in self._copies:
            return self._copies.get(id(original))
        if isinstance(original, torch.Tensor):
            made = torch.empty(original.shape, dtype=original.dtype, device="meta")
            made = self._copies[id(original)] = torch.nn.Parameter(made, requires_grad=False)
            vars(made).update(vars(original), weight_loader=self._note)
            return made
        made = self._copies[id(original)] = object.__new__(type(original))
        for name, value in list(vars(original).items()):
            if name in ("_parameters", "_buffers", "_modules"):
                vars(made)[name] = {key: self._copy_of(it) for key, it in value.items()}
            else:
                vars(made)[name] = copy.copy(value) if type(value) in (dict, list, set) else value
        return made

    def _note(self, param: Any, loaded_weight: Any, *part: Any, **named: Any) -> bool:
        # Such as a shard and an expert. Loaders also pass the tensor's name, and switches.
        given = (str(it) for it in (*part, *named.values()) if it is not None and not isinstance(it, bool))
        self._calls.append((id(param), *sorted(it for it in given if "." not in it)))
        return True

    def load(self, tensors: Mapping[str, Tensor]) -> Place:
        """The names of the parameters that the loader reports, and the parts of them that it fills."""
        self._calls.clear()
        loaded = self._model.load_weights(
            (name, torch.empty(it.shape, dtype=torch_dtype(it.dtype), device="meta"))
            for name, it in sorted(tensors.items())
        )
        return frozenset([*(loaded or ()), *self._calls])


class VllmModel:
    def __init__(self, model: Any, model_config: Any) -> None:
        self._model, self._model_config = model, model_config
        self.checkpoint = local_checkpoint(model_config.model, model_config.revision)
        outline = Outline({}, None)
        with contextlib.suppress(BadCheckpointError):
            outline = outline_of_folder(self.checkpoint) if self.checkpoint else outline
        config = _config_in_use(model_config, outline.config)
        self._outline = Outline(outline.tensors or tensors_by(config), config)
        self._places: dict[tuple[str, Tensor], Place] = {}

    def check(self, number: int, step: Outline) -> Fit:
        overridden = ", with its --hf-overrides" if getattr(self._model_config, "hf_overrides", None) else ""
        check_config(number, step, self._outline, f"the server{overridden}")
        server = self._outline if self._outline.tensors else self._outline_like(number, step)
        # The configs have been compared. Only the tensors are left.
        step = dataclasses.replace(step, config=None)
        return check_fit(number, step, server, place_of=self._place_of, is_tied=self._is_tied())

    @functools.cached_property
    def _dry_run(self) -> _DryRun:
        return _DryRun(self._model)

    def _is_tied(self) -> bool | None:
        """vLLM unties the head of a checkpoint that has one, and may tie it again after loading."""
        if not getattr(self._model_config, "word_embeddings_untied_by_checkpoint", False):
            return None
        parameters = dict(self._model.named_parameters(remove_duplicate=False))
        heads = {id(it) for name, it in parameters.items() if HEAD.search(name)}
        return any(id(it) in heads for name, it in parameters.items() if not HEAD.search(name))

    def _place_of(self, name: str, tensor: Tensor) -> Place:
        if (name, tensor) not in self._places:
            place = usual_place(name, self._outline.config)
            # A loader may raise anything at a name that it does not know.
            with contextlib.suppress(Exception):
                found = self._dry_run.load({name: tensor})
                # vLLM skips any bias that it has no use for, and a tied head, although they were trained.
                if found or not (name.endswith(".bias") or HEAD.search(name)):
                    place = found
            self._places[name, tensor] = place
        return self._places[name, tensor]

    def _outline_like(self, number: int, step: Outline) -> Outline:
        """With neither a checkpoint nor a known architecture, only vLLM's loader says what is needed."""
        # Quantising reshapes the parameters, so that the loader cannot be tried on them.
        if self._model_config.quantization is None:
            try:
                loaded = self._dry_run.load(step.tensors)
            except (ValueError, KeyError) as error:
                raise misfit(number, f"vLLM's loader says {str(error)[:200]!r}") from None
            except Exception:
                # This loader needs real values, so only the load itself can tell.
                loaded = frozenset()
            parameters = dict(self._model.named_parameters(remove_duplicate=False))
            filled = {id(parameters.get(name)) for name in loaded}
            required = getattr(self._model, "_required_params", None) or getattr(
                self._model, "_ckpt_param_names", ()
            )
            lacking = [name for name in required if name in parameters and id(parameters[name]) not in filled]
            if loaded and lacking:
                raise misfit(number, f"it has nothing for the server's {listed(lacking)}")
        return Outline(step.tensors, self._outline.config)
