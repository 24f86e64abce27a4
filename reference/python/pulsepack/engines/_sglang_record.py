"""What is known of an SGLang process and it cannot tell. It is on disk, so a driver can start at any time."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import IoError
from ._directories import STATE_FOLDER
from ._fit import Outline, Tensor
from ._server import Target


@dataclass(frozen=True)
class State:
    loaded: Target | None = None
    """The step that the server last took whole."""
    sample: list[str] = field(default_factory=list)
    checksum: str | None = None
    """Of the parameters in `sample`, after that step was loaded."""
    is_paused: bool = False
    is_torn: bool = False
    """A load has begun and has not ended well, so the server must not answer."""


class Record:
    """It reads as empty once the server has restarted."""

    def __init__(self, directory: Path, url: str, process: str) -> None:
        self._folder = directory / STATE_FOLDER / "sglang" / hashlib.sha256(url.encode()).hexdigest()[:16]
        self._process = process

    def state(self) -> State:
        fields = self._read("state.json") or {"loaded": None}
        return State(**fields | {"loaded": fields["loaded"] and Target(**fields["loaded"])})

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

    def _read(self, name: str) -> Any:
        try:
            process, fields = json.loads((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError, TypeError):
            return None
        except OSError as error:
            raise IoError(f"cannot read {str(self._folder / name)!r}: {error.strerror}") from None
        return fields if process == self._process else None

    def _write(self, name: str, fields: object) -> None:
        # It need not be durable, since the server does not outlive the machine.
        draft = self._folder / f"{name}.new"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps([self._process, fields]))
            draft.replace(self._folder / name)
        except OSError as error:
            raise IoError(f"cannot write {str(draft)!r}: {error.strerror}") from None
