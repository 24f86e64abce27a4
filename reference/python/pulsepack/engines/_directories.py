"""The directory in which a server's machine keeps its copy of the step."""

from pathlib import Path

from .._settings import StrPath
from ..errors import IoError, UsageError

STATE_FOLDER = ".pulsepack"


def check_dir(directory: StrPath) -> None:
    """To a follower a file in the way is a failed write, which it would try again for ever."""
    for path in (Path(directory), *Path(directory).parents):
        try:
            if path.exists() and not path.is_dir():
                raise UsageError(f"{str(path)!r} is a file; name a directory")
        except OSError as error:
            raise IoError(f"cannot look at {str(path)!r}: {error.strerror}") from None
