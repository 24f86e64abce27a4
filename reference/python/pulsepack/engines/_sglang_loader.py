"""Writes a step into an SGLang model, which has no plan of its loads.

So the first load is rehearsed. The loaders get other values, and show where they copy each tensor. The step
is then written to those places, as later steps will be, and after that it is loaded in earnest. Sparse writes
are used only if both ways leave the same model, with all that it derives from its weights.
"""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.model_loader.utils import set_default_torch_dtype
from torch.utils import _pytree as pytree

from .._follower import Patch
from .._tensors import torch_dtype
from ._fit import listed
from ._load_trace import Trace, storage_of
from ._loader import PLAIN_DTYPES, Loader, Place, Staged

logger = logging.getLogger("sglang.pulsepack")

_OTHER_VALUE = 0.371
_SUMMED_BYTES = 1 << 22


def _tensors_of(model: Any) -> dict[str, Any]:
    """Parameters and buffers, and what modules keep beside them."""
    return {
        f"{path}.{name}{pytree.keystr(keys)}".lstrip("."): tensor
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        for keys, tensor in pytree.tree_flatten_with_path(value)[0]
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and not tensor.is_meta
    }


def _sums_of(model: Any) -> dict[str, int]:
    """They need only tell the step's values from the rehearsal's."""
    sums = {}
    for name, tensor in _tensors_of(model).items():
        parts = tensor.data.contiguous().view(-1).view(torch.uint8).split(_SUMMED_BYTES)
        sums[name] = int(sum(part.sum() for part in parts))
    return sums


class SglangLoader(Loader):
    def __init__(self, runner: Any, scheduler: Any) -> None:
        super().__init__(runner.model, torch.device(runner.device), logger)
        self._runner, self._scheduler = runner, scheduler

    def _takes_sparse(self, patch: Patch) -> bool:
        # Loaders often derive another tensor from a norm or a bias, and those are small.
        return super()._takes_sparse(patch) and len(patch.shape) > 1

    @contextlib.contextmanager
    def _reloading(self, bypasses_loaders: bool = True) -> Iterator[None]:
        updater = self._runner.weight_updater
        self._scheduler.wait_for_launched_forward()
        with torch.no_grad(), set_default_torch_dtype(self._runner.model_config.dtype):
            updater.begin_weight_update()
            with updater.weight_scope():
                yield
            if error := updater.end_weight_update(run_post_load=bypasses_loaders):
                raise RuntimeError(error)
        torch.get_device_module(self._device).synchronize()

    def _load_whole(self, staged: Staged, names: set[str]) -> None:
        if names:
            self._give_to_loaders(staged.whole(names), is_complete=len(names) == len(staged.names))

    def _give_to_loaders(self, tensors: Iterator[tuple[str, Any]], is_complete: bool) -> None:
        DefaultModelLoader.load_weights_only(
            self._model, tensors, self._device, validate_complete=is_complete
        )

    def _load_and_survey(self, staged: Staged) -> None:
        places: dict[str, list[Place]] = {}
        rehearsed: dict[str, int] = {}
        if self._runner.model_config.quantization is None:
            try:
                places = self._trace_loaders(staged)
                self._write_to_places(staged, places)
                rehearsed = _sums_of(self._model)
            except Exception as error:
                logger.warning("Every step will be loaded in full: %r", error)
        with self._reloading(bypasses_loaders=False):
            self._load_whole(staged, set(staged.names))
        if not rehearsed:
            return
        if differing := {name for name, _ in rehearsed.items() ^ _sums_of(self._model).items()}:
            logger.warning("Every step will be loaded in full, since only that sets %s", listed(differing))
            return
        in_use = set(map(storage_of, _tensors_of(self._model).values()))
        for name, found in places.items():
            if all(storage_of(place.tensor) in in_use for place in found):
                self._adopt(staged, name, found)
        self._samples = self._take_samples()

    def _trace_loaders(self, staged: Staged) -> dict[str, list[Place]]:
        update = staged.update
        traces = {name: Trace() for name, it in staged.names.items() if update.dtypes[it] in PLAIN_DTYPES}

        def stand_in(name: str, stored: str) -> Any:
            if name not in traces:
                return update.whole(stored, "torch")
            dtype = torch_dtype(update.dtypes[stored])
            return traces[name].watch(
                torch.full(update.shapes[stored], _OTHER_VALUE, dtype=dtype, device="cpu")
            )

        with self._reloading(bypasses_loaders=False):
            tensors = ((name, stand_in(name, stored)) for name, stored in sorted(staged.names.items()))
            self._give_to_loaders(tensors, is_complete=True)
        in_use = {storage_of(tensor): tensor for tensor in _tensors_of(self._model).values()}
        return {name: found for name, trace in traces.items() if (found := trace.places(in_use)) is not None}

    def _write_to_places(self, staged: Staged, places: dict[str, list[Place]]) -> None:
        vectors = {name for name in places if len(staged.update.shapes[staged.names[name]]) < 2}
        with self._reloading():
            # These come first, because a step in which none of them changes does not call the loaders.
            self._load_whole(staged, vectors)
            for name, whole in staged.whole({name for name in places.keys() - vectors if places[name]}):
                for box, tensor in places[name]:
                    tensor.copy_(whole[box].reshape(tensor.shape))
            self._load_whole(staged, staged.names.keys() - places.keys())
