"""Reaches the plug-in in a vLLM server."""

import contextlib
import json
from typing import Any

from ..errors import UsageError
from ._messages import PLUGIN
from ._plugin_driver import PluginDriver
from ._server import EngineError
from ._vllm_plugin import FRONTEND_ORDER, check_version

_HOW_TO_START = (
    "install pulsepack beside vLLM, and start it with VLLM_SERVER_DEV_MODE=1 and "
    """--weight-transfer-config '{"backend":"pulsepack"}'"""
)


class VllmDriver(PluginDriver):
    def _send(self, request: dict[str, Any]) -> Any:
        """The weight-transfer routes return nothing, so this goes by /collective_rpc."""
        try:
            reply = self._server.post(
                "collective_rpc", method=PLUGIN, args=[FRONTEND_ORDER, json.dumps(request)]
            )
        except EngineError as error:
            if error.status in (404, 500) and self._server.has("health"):
                self._check_version()
                raise UsageError(f"{error}; {_HOW_TO_START}") from None
            raise
        if (
            not isinstance(reply, dict)
            or not isinstance(results := reply.get("results"), list)
            or not results
        ):
            raise EngineError(f"{self._server.name} did not answer /collective_rpc with results; is it vLLM?")
        if results[0] is None:
            self._check_version()
            raise UsageError(f"{self._server.name} has another weight-transfer backend; {_HOW_TO_START}")
        return results[0]

    def _check_version(self) -> None:
        with contextlib.suppress(EngineError, AttributeError):
            check_version(str(self._server.get("version").get("version")))
