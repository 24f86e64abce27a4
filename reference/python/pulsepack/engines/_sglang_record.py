"""What is known of an SGLang process and it cannot tell. It is on disk, so a driver can start at any time."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import IoError
from ._directories import STATE_FOLDER
from ._driver import Target
from ._fit import Outline, Tensor

_KEPT_RECORDS = 8


@dataclass(frozen=True)
class Load:
    """A step in the directory, with what it takes to load it without the store."""

    target: Target
    files: list[str]
    weights_digest: str | None


@dataclass(frozen=True)
class State:
    loaded: Target | None = None
    """The step that the server last took whole."""
    sample: list[str] = field(default_factory=list)
    checksum: str | None = None
    """Of the parameters in `sample`, after that step was loaded."""
    is_paused: bool = False
    """By a driver. A pause of anybody else is not noted."""
    is_torn: bool = False
    """A load has begun and has not ended well, so the server must not answer."""
    pending: Load | None = None
    """The load that was ordered, while the server's answer is unknown."""
    old_label: str | None = None
    """The label that was taken away for a load."""
    old_path: str = ""
    """The model's path before that load."""


class Record:
    """It belongs to a process, whatever address that is reached at. So it is empty after a restart."""

    def __init__(self, directory: Path, process: str) -> None:
        name = hashlib.sha256(process.encode()).hexdigest()[:16]
        self._folder = directory / STATE_FOLDER / "sglang" / name
        self.step_links, self.start_links = self._folder / "step", self._folder / "start"

    def state(self) -> State:
        fields = self._read("state.json") or {}
        if loaded := fields.get("loaded"):
            fields["loaded"] = Target(**loaded)
        if pending := fields.get("pending"):
            fields["pending"] = Load(**pending | {"target": Target(**pending["target"])})
        return State(**fields)

    def change(self, **changes: Any) -> None:
        self._write("state.json", dataclasses.asdict(dataclasses.replace(self.state(), **changes)))

    def started_from(self) -> Outline | None:
        """The directory moves on, so it does not show for long what the server was started from."""
        if (fields := self._read("start.json")) is None:
            return None
        tensors = {name: Tensor(it[0], tuple(it[1]), it[2]) for name, it in fields["tensors"].items()}
        return Outline(tensors, fields["config"])

    def set_started_from(self, outline: Outline) -> None:
        self._write("start.json", vars(outline))
        # Each restart leaves a record behind.
        with contextlib.suppress(OSError):
            for old in sorted(self._folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_RECORDS]:
                shutil.rmtree(old)

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError, TypeError):
            return None
        except OSError as error:
            raise IoError(f"cannot read {str(self._folder / name)!r}: {error.strerror}") from None

    def _write(self, name: str, fields: object) -> None:
        # It need not be durable, since the server does not outlive the machine.
        draft = self._folder / f"{name}.new"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(fields))
            draft.replace(self._folder / name)
        except OSError as error:
            raise IoError(f"cannot write {str(draft)!r}: {error.strerror}") from None
