"""The list of cases that an implementation is known to fail."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from .cases import UsageError


def read_known_failures(path: Path, names: Collection[str]) -> set[str]:
    """Each line is a case's name or a glob. `#` starts a comment."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read the known failures: {error}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8") from error
    known: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        pattern = line.partition("#")[0].strip()
        matches = {name for name in names if fnmatchcase(name, pattern)}
        # Random cases exist only in some runs, and one list has to serve all.
        if pattern and not matches and "/random-" not in pattern:
            raise UsageError(f"{path}, line {number}: no case matches {pattern!r}; --list shows the names")
        known |= matches
    return known
