"""Saving and resuming through torch.distributed.checkpoint. See docs/guides/resume.md."""

import torch

from ..errors import UsageError
from ._reader import Reader
from ._writer import Writer

# In some earlier releases, async_save() does not copy tensors in host memory, and so saves later values.
if torch.__version__ < "2.9.0.dev":
    raise UsageError(f"pulsepack.dcp needs PyTorch 2.9 or later, and this is {torch.__version__}")

__all__ = ["Reader", "Writer"]
