"""The plain jobs: what copying or hashing the bytes that a job is about costs without pulsepack."""

import enum
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from .inputs import checkpoint_of
from .shapes import Shape


class Plain(enum.Enum):
    HASH_CHAIN = "hash the chain"
    HASH_STEP = "hash a step"
    HASH_RUN = "hash all steps"
    HASH_STORE = "hash the store"
    COPY_STEP = "copy a step"
    COPY_RUN = "copy all steps"
    COPY_STORE = "copy the store"


def plain_job(plain: Plain, root: Path, shape: Shape) -> tuple[Callable[[], object], int]:
    """The work, and how many files it reads. In a bucket, each would take one request."""
    verb, _, subject = plain.name.lower().partition("_")
    store = root / "stores" / "run"
    places = {"step": checkpoint_of(root, shape, shape.steps), "run": root / "run", "store": store}
    files = (
        [store / "chain"] if subject == "chain" else list(filter(Path.is_file, places[subject].rglob("*")))
    )

    def work() -> None:
        for number, file in enumerate(files):
            if verb == "copy":
                shutil.copyfile(file, str(number))
            else:
                with file.open("rb") as opened:
                    hashlib.file_digest(opened, "sha256")

    return work, len(files)
