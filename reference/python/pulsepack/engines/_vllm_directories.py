"""Gives each vLLM server a shared directory of its own, so that none waits for another."""

import contextlib
import fcntl
import itertools
import os
from pathlib import Path
from typing import IO


def claim_directory(first: Path, server: str) -> tuple[Path, IO[str]]:
    """The directory that `server` has, or else the first of NAME, NAME-2 and so on that no server has.

    The claim lasts while a worker has the file open. So a server that restarts finds a directory filled.
    """
    first.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{first}.turn", "a") as turn, contextlib.ExitStack() as files:
        fcntl.flock(turn, fcntl.LOCK_EX)
        chosen = None
        for number in itertools.count(1):
            path = Path(f"{first}-{number}") if number > 1 else first
            if chosen and not os.path.exists(f"{path}.claim"):
                break
            file = files.enter_context(open(f"{path}.claim", "a+"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                chosen = chosen or path
            except BlockingIOError:
                file.seek(0)
                if file.read() == server:
                    chosen = path
                    break
        files.close()
        assert chosen is not None
        Path(f"{chosen}.claim").write_text(server)
        claim = open(f"{chosen}.claim")  # noqa: SIM115
        fcntl.flock(claim, fcntl.LOCK_SH)
        return chosen, claim
