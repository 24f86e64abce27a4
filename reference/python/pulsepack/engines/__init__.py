"""Keeping vLLM and SGLang servers at the head of a store. See docs/reference/engines.md."""

from ._driver import Synced
from ._server import EngineError
from ._status import ServerStatus, Status
from ._sync import EngineSync, sync

__all__ = ["EngineError", "EngineSync", "ServerStatus", "Status", "Synced", "sync"]
