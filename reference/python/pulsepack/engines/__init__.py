"""Keeping a vLLM or SGLang server at the head of a store. See docs/reference/engines.md."""

from ._server import EngineError, Synced
from ._sync import EngineSync, sync

__all__ = ["EngineError", "EngineSync", "Synced", "sync"]
