"""Files that are cut at their segments. `item_digest` is right for those as it is."""

from itertools import pairwise

from ..errors import limit, require
from ..flatbuffers import Table


def piece_sizes(file: Table, is_opaque: bool) -> list[int]:
    require(is_opaque, f"FEA-2: {file.path!r} may have no segments")
    limit(len(file.segments), 2**16, "FEA-3: the number of segments")
    ends = [0]
    for segment in file.segments:
        require(segment.size and segment.offset >= ends[-1], f"FEA-2: {file.path!r} has a wrong segment")
        ends += [segment.offset, segment.offset + segment.size]
    require(ends[-1] <= file.own_size, f"FEA-2: a segment ends after {file.path!r}")
    return [end - start for start, end in pairwise([*ends, file.own_size])]
