"""What a driver and a plug-in both have to know of the JSON between them."""

from typing import Any

from ..errors import Error, IoError, _from_core
from ._server import EngineError

PROTOCOL = 1
"""A driver refuses a plug-in with another number."""
PLUGIN = "pulsepack"
"""What the engines know the plug-in as."""


def error_fields(raised: Exception) -> dict[str, Any]:
    """Without the words of its hints, which are the driver's to choose."""
    error = raised if isinstance(raised, Error) else IoError(repr(raised))
    return {
        "code": error.exit_code,
        "text": error.args[0],
        "object_key": error.object_key,
        "origin": error.origin,
        "hints": [list(hint) for hint in error.hints],
    }


def error_from(fields: dict[str, Any], prefix: str = "") -> Error:
    text = prefix + fields["text"]
    if (fields["code"], fields["origin"]) == (EngineError.exit_code, EngineError.origin):
        return EngineError(text)
    return _from_core(**fields | {"text": text})
