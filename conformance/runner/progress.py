"""Shows that a long run is alive."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO

SECONDS_BETWEEN_REDRAWS = 0.2
SECONDS_BETWEEN_LINES = 10


class Progress:
    """One line that is drawn again on a terminal, and a line now and then in a log."""

    def __init__(self, total: int, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self.total, self.stream, self.clock = total, stream, clock
        self.redraws = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.started = self.shown = clock()
        self.is_drawn = False
        self.done = self.failed = 0

    def show(self, running: Sequence[str]) -> None:
        now = self.clock()
        if now - self.shown < (SECONDS_BETWEEN_REDRAWS if self.redraws else SECONDS_BETWEEN_LINES):
            return
        self.shown = now
        failed = f", {self.failed} failed" if self.failed else ""
        line = (
            f"[{now - self.started:.0f} s] {self.done} of {self.total} cases{failed}; at {', '.join(running)}"
        )
        self.is_drawn = self.redraws
        self.stream.write(f"\r{line[: self.width() - 1]}\x1b[K" if self.redraws else f"{line}\n")
        self.stream.flush()

    def clear(self) -> None:
        """Makes way for other output."""
        if self.is_drawn:
            self.is_drawn = False
            print("\r\x1b[K", end="", file=self.stream, flush=True)

    close = clear

    def width(self) -> int:
        with suppress(OSError):
            return os.get_terminal_size(self.stream.fileno()).columns or 80
        return 80
