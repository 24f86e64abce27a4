"""Reaches the plug-in in an SGLang server."""

import json
from typing import Any

from .._hints import Hint
from ..errors import UsageError
from ._driver import Synced, Target, Turn
from ._messages import PLUGIN
from ._plugin_driver import PluginDriver
from ._sglang_setup import Setup


class SglangDriver(PluginDriver):
    _has_plugin = False
    """A driver whose server has failed to answer is not used again."""
    _checked_process: str | None = None

    def update(self, target: Target, process: str, turn: Turn, start_over: bool) -> Synced | None:
        if process != self._checked_process:
            (setup := Setup(self._server)).check()
            # A hierarchical cache can be given storage at any time.
            self._checked_process = None if setup.settings.get("enable_hierarchical_cache") else process
        return super().update(target, process, turn, start_over)

    def _send(self, request: dict[str, Any]) -> Any:
        # Without the plug-in, that route would hold up new requests until the running ones end.
        if not self._has_plugin:
            self._require_plugin()
            self._has_plugin = True
        return json.loads(
            self._server.post("plugin_weight_update", handler=PLUGIN, payload=request)["message"]
        )

    def _require_plugin(self) -> None:
        settings = Setup(self._server).settings
        if PLUGIN not in (settings.get("internal_states") or [{}])[0]:
            lack = "lacks the plug-in, so it needs pulsepack installed beside SGLang, or"
        elif settings.get("pp_size", 1) > 1:
            lack = "has pipeline stages that the plug-in cannot hear, so it needs"
        else:
            return
        raise UsageError(f"{self._server.name} {lack} a directory to load from")._with(Hint("give_dir"))
