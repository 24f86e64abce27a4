"""Following the tensors that a model holds in another dtype than the step does."""

import sys
from collections.abc import Mapping
from typing import Any

from ._tensors import is_torch, torch_dtype

_FLOATS = "BF16", "F16", "F32", "F64"


def _same_bits(tensor: Any, other: Any) -> bool:
    torch = sys.modules["torch"]
    bits = getattr(torch, f"int{8 * tensor.itemsize}")
    return bool(torch.equal(tensor.detach().view(bits), other.view(bits)))


class Casts:
    """A delta needs the step's own bits. So each such tensor has a twin of that dtype, in host memory."""

    def __init__(self, dtypes: Mapping[str, str]) -> None:
        self._dtypes = {name: torch_dtype(dtype) for name, dtype in dtypes.items() if dtype in _FLOATS}
        self._pairs: dict[str, tuple[Any, Any]] = {}

    def with_twins(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Replaces each cast tensor by its twin. Tied tensors have one twin."""
        torch, floats = sys.modules["torch"], set(map(torch_dtype, _FLOATS))
        pairs, twins = {}, dict[object, Any]()
        for name, tensor in tensors.items():
            wanted = self._dtypes.get(name)
            if wanted is None or not is_torch(tensor) or tensor.dtype not in floats - {wanted}:
                continue
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
                continue
            place = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), wanted
            if place not in twins:
                twins[place] = self._twin_of(name, tensor.detach().cpu(), wanted)
            pairs[name] = tensor, twins[place]
        self._pairs = pairs
        return {name: pairs[name][1] if name in pairs else tensor for name, tensor in tensors.items()}

    def _twin_of(self, name: str, values: Any, dtype: Any) -> Any:
        twin = self._pairs[name][1] if name in self._pairs else None
        if twin is not None and _same_bits(values, twin.to(values.dtype)):
            return twin
        twin = values.to(dtype).contiguous()
        # Values that only round to a step's are not that step.
        return twin if _same_bits(values, twin.to(values.dtype)) else twin.fill_(float("nan"))

    def write_back(self) -> None:
        torch = sys.modules["torch"]
        with torch.inference_mode():
            for tensor, twin in self._pairs.values():
                tensor.detach().copy_(twin)
                if tensor.device.type != "cpu":
                    torch.accelerator.synchronize(tensor.device)
