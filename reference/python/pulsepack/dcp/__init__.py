"""Saving and resuming through torch.distributed.checkpoint. See docs/guides/resume.md."""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]
