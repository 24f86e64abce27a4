"""What a store asks of its writers (FEA-10). This writer has no bucket, and makes no segments."""

import ctypes
from collections.abc import Callable
from itertools import accumulate

from ..chain import Chain
from ..cursor import ascends
from ..errors import limit, require
from ..flatbuffers import Table

# Python's fnmatch knows no escapes and no classes of characters.
POSIX_FNMATCH = ctypes.CDLL(None).fnmatch


def fits(pattern: str, text: str) -> bool:
    return pattern == text or not POSIX_FNMATCH(pattern.encode(), text.encode(), 0)


def matches(glob: str, path: str) -> bool:
    """PRU-14."""
    glob, components = glob.rstrip("/"), path.split("/")
    folders = accumulate(components, lambda folder, name: f"{folder}/{name}")
    if any(fits(glob.removeprefix("./"), folder) for folder in folders):
        return True
    return "/" not in glob and any(fits(glob, component) for component in components)


def exclusion(settings: Table | None) -> Callable[[str], bool]:
    """Checks the settings, and gives the test for the paths that they leave out."""
    options, globs = (settings.bucket, settings.exclude) if settings else ([], [])
    require(ascends(option.name for option in options), "FEA-9: the options do not ascend")
    limit(len(globs), 4096, "FEA-9: the number of globs")
    return lambda path: any(matches(glob, path) for glob in globs)


def is_anchor_due(chain: Chain, parent: Table, every: int) -> bool:
    """Whether a delta from `parent` would be `every` or more from an anchor."""
    deltas, serials = 0, {parent.serial}
    while serials and 0 not in serials:
        records = filter(None, map(chain.with_serial, serials))
        deltas, serials = deltas + 1, {edge.base_serial for record in records for edge in record.edges}
    return 0 < every <= deltas
