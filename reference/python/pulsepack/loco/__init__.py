"""PULSELoCo: trainers exchange sparse pseudo-gradients, and all compute the same bits.

The wrapper for a PyTorch training loop is in pulsepack.loco.torch.
"""

from ._steps import contribute, outer_step, take_back
from ._trainer import Synced, Trainer

__all__ = ["Synced", "Trainer", "contribute", "outer_step", "take_back"]
