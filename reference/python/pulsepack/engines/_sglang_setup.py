"""How an SGLang server was started: whether it can be kept right, and which model it has built."""

import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import UnsupportedError
from ._directories import STATE_FOLDER
from ._fit import Outline, outline_of_folder
from ._served_model import local_checkpoint
from ._server import EngineError, Server
from ._sglang_settings import Settings

_OLDEST_VERSION = 1, 0, 1
# A server reads no config this early, and the time that it gives for its start is up to a second off.
_IMPORT_SECONDS = 3
_OUTLIVES_A_FLUSH = "its cache outlives a flush, and would bring back what the old weights computed"
_KEEPS_A_COPY = "it keeps weights that a load from disk does not replace"
_IS_HALF_A_SERVER = "its answers are partly computed by another server, which may have another step"
# For each setting, the values that are harmless besides the empty ones, and what the others would do.
_REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "speculative_algorithm": (("NGRAM", "NONE"), "its draft model would be given the step's weights too"),
    "hicache_storage_backend": ((), f"with HiCache storage {_OUTLIVES_A_FLUSH}"),
    "enable_lmcache": ((), _OUTLIVES_A_FLUSH),
    "enable_flexkv": ((), _OUTLIVES_A_FLUSH),
    "enable_unified_cache_external_linker": ((), _OUTLIVES_A_FLUSH),
    "enable_mm_global_cache": ((), _OUTLIVES_A_FLUSH),
    "nnodes": ((1,), "on several nodes each reads its own disk, which may have another step"),
    "tokenizer_worker_num": ((1,), "only one of the workers would learn the weight version"),
    "disaggregation_mode": (("null",), _IS_HALF_A_SERVER),
    "language_only": ((), _IS_HALF_A_SERVER),
    "encoder_only": ((), _IS_HALF_A_SERVER),
    "kt_weight_path": ((), _KEEPS_A_COPY),
    "enable_elastic_expert_backup": ((), _KEEPS_A_COPY),
    "weight_cache_mode": (("off",), _KEEPS_A_COPY),
    "model_checksum": ((), "each step would have to match those checksums"),
    "decrypted_config_file": ((), "its config cannot be compared with a step's"),
}
_PACKED_FORMATS = {"gguf", "bitsandbytes"}


def json_object(server: Server, route: str) -> dict[str, Any]:
    if not isinstance(reply := server.get(route), dict):
        raise EngineError(f"{server.name} did not answer /{route} with an object; is it SGLang?")
    return reply


class Setup(Settings):
    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            super().__init__(json_object(server, "server_info"))
        except EngineError as error:
            if error.status != 404:
                raise
            raise UnsupportedError(
                f"{server.name} has no /server_info; give the address of the server, and not of a router"
            ) from None
        self.process = json.dumps([self.settings.get(it) for it in ("startup_time", "port")], sort_keys=True)
        """It differs after a restart, being durations to the nanosecond."""

    def check(self) -> None:
        version = tuple(map(int, re.findall(r"\d+", str(self.settings.get("version", "")))[:3]))
        # A build from source may call itself 0.0.0.
        if any(version) and version < _OLDEST_VERSION:
            oldest = ".".join(map(str, _OLDEST_VERSION))
            raise UnsupportedError(f"SGLang {self.settings['version']!r} is too old; use {oldest} or later")
        if self.settings.get("enable_hierarchical_cache"):
            # Storage can be attached to a running server.
            self.settings |= json_object(self._server, "hicache/storage-backend")
        for name, (harmless, reason) in _REFUSED.items():
            if (value := self.settings.get(name)) and value not in harmless:
                raise self.refusal(name, reason)
        if self.settings.get("load_format") in _PACKED_FORMATS:
            raise self.refusal("load_format", "it cannot load weights a second time")

    def check_files(self, number: int, step: Outline) -> None:
        if self.load_format == "mistral" and not all(it.startswith("consolidated") for it in step.files):
            raise self.refusal("load_format", f"the model of step {number} is in {step.files[0]!r}")

    def started_from(self, directory: Path, has_parameter: Callable[[str], bool]) -> Outline:
        """SGLang does not tell its config, so it is read where the server read it."""
        if (path := self.settings.get("model_path")) is None:
            return outline_of_folder(directory)
        way_out = f"restart it with --model-path {str(directory)!r}, once that holds a step"
        folder = self.find_model(path, directory)
        if folder is None:
            raise UnsupportedError(
                f"no step can be checked against the server, whose model {path!r} has no config.json here; "
                f"{way_out}"
            )
        if self._has_changed(folder):
            raise UnsupportedError(
                f"no step can be checked against the server, since config.json in {str(folder)!r} has "
                f"changed since it started; {way_out}"
            )
        return self.as_loaded(folder, has_parameter)

    def find_model(self, path: str, directory: Path) -> Path | None:
        # The server's working directory is unknown.
        parts = Path(path).parts
        folder = directory if directory.parts[-len(parts) :] == parts else Path(path)
        with contextlib.suppress(OSError, ValueError):
            if (folder / "config.json").is_file():
                return folder
        found = local_checkpoint(path, self.settings.get("revision"), self.settings.get("download_dir"))
        return found if found and (found / "config.json").is_file() else None

    def _has_changed(self, folder: Path) -> bool:
        try:
            start = json_object(self._server, "v1/loads").get("process_start_time")
            if start is None or (folder / "config.json").stat().st_mtime <= start + _IMPORT_SECONDS:
                return False
            oldest = min(it.stat().st_mtime for it in (*folder.iterdir(), *folder.glob(f"{STATE_FOLDER}/*")))
        except (EngineError, OSError):
            return False
        # A script that fetches the model and then execs the server is older than the whole folder.
        label = json_object(self._server, "model_info").get("weight_version")
        return bool(oldest < start or label != self.settings.get("weight_version"))
