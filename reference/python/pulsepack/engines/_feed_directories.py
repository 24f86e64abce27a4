"""The directory through which the workers of one store find each other, unless the user names one."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from pathlib import Path

from ._directories import STATE_FOLDER

# What a puller keeps in the state folder. The record of its step comes first, as it vouches for the files.
_PULLED = "held", "journal", "prepared", "staged", "objects", "ranks"


def default_directory(store: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "pulsepack" / "mirrors" / hashlib.sha256(os.fsencode(store)).hexdigest()[:16]


def remove_copies_on_disk(directory: Path) -> None:
    """Release 0.2.0 kept the model in NAME, NAME-2 and so on, each locked by a server's NAME.claim.

    A running server keeps its copy. The directory itself goes on remembering its chain.
    """
    for claim in directory.parent.glob(f"{directory.name}*.claim"):
        # Another worker may be at it, and a copy that stays does no harm.
        with contextlib.suppress(OSError), claim.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (copy := claim.with_suffix("")) != directory:
                _remove(copy)
            else:
                files = [path for path in copy.iterdir() if path.name != STATE_FOLDER]
                for path in [copy / STATE_FOLDER / name for name in _PULLED] + files:
                    _remove(path)
            claim.unlink()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
