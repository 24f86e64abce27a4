"""What the tests that need an NVIDIA GPU share."""

import pulsepack
import pytest
from weights_support import need

torch = need("torch")

GPU = "cuda"
BUSY_CYCLES = 200_000_000  # about a tenth of a second

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="NOT TESTED: there is no CUDA device")
needs_kernels = pytest.mark.skipif(
    not pulsepack._core.has_cuda_kernels(), reason="NOT TESTED: the build has no CUDA kernels"
)


def make_layers(count, elements):
    torch.manual_seed(0)
    return {f"layer{i}": (0.02 * torch.randn(elements, device=GPU)).bfloat16() for i in range(count)}


def cloned(tensors):
    return {name: tensor.clone() for name, tensor in tensors.items()}


def bus_bytes():
    return pulsepack._core.cuda_traffic(0)


def fallbacks(caplog):
    """The notices which say that the host did the GPU's work."""
    texts = (record.getMessage() for record in caplog.records if getattr(record, "kind", "") == "fallback")
    return [text for text in texts if "GPU" in text]
