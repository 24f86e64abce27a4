"""Whether an SGLang server still has its weights. It keeps its weight version when it lets them go."""

import json

from ._fit import Outline
from ._server import EngineError, Server
from ._sglang_settings import Settings
from ._sglang_setup import Setup

_SAMPLE_SIZE = 8


def can_lose_weights(setup: Settings) -> bool:
    settings = setup.settings
    return bool(settings.get("enable_memory_saver") and not settings.get("enable_weights_cpu_backup"))


def is_asleep(server: Server, setup: Setup) -> bool:
    """Whether its weights are released, so that reading or writing them would end it."""
    if not setup.settings.get("enable_memory_saver"):
        return False
    try:
        # Only this route tells, in its reason why no process checkpoint can be taken.
        status = server.get("checkpoint/status")
    except EngineError as error:
        try:
            status = json.loads(error.body)
        except ValueError:
            raise error from None
        if not isinstance(status, dict) or "state" not in status:
            raise
    return bool(status["state"] != "running" or "'weights'" in status["message"])


def checksum_of(server: Server, sample: list[str]) -> str | None:
    """None if the server has no such parameters."""
    if not sample:
        return None
    try:
        reply = server.post("weights_checker", action="raw_checksum", names=sample, selector="target")
    except EngineError as error:
        if error.status not in (400, 404):
            raise
        return None
    return reply.get("per_engine_checksum") if isinstance(reply, dict) else None


def choose_sample(server: Server, setup: Setup, started: Outline) -> list[str]:
    """Small parameters from all over the model. Norms are, and they mostly keep their names in SGLang."""
    # Every stage of a pipeline would need to have all of them.
    if setup.settings.get("pp_size", 1) > 1:
        return []
    vectors = sorted(name for name, it in started.tensors.items() if len(it.shape) == 1)
    norms = [name for name in vectors if "norm" in name] or vectors
    sample = norms[:: len(norms) // _SAMPLE_SIZE + 1]
    if checksum_of(server, sample) is not None:
        return sample
    return [name for name in sample if checksum_of(server, [name]) is not None]
