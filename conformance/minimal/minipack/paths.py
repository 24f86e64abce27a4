"""Choosing a path, in spec/reading.md."""

import heapq
from itertools import count

from .chain import Chain
from .edges import Edge, read_edge
from .errors import require
from .flatbuffers import Table


def cheapest_path(chain: Chain, target: Table) -> list[Edge]:
    """Dijkstra's search, backwards from the target. An edge that then fails fails the read (RED-6)."""
    # The cost so far, a tie-breaker, a serial, and the edge that leads on from it, with its record.
    queue: list[tuple[int, int, int, tuple[Table, Table] | None]] = [(0, 0, target.serial, None)]
    tie_breaker = count(1)
    onward: dict[int, tuple[Table, Table] | None] = {}
    while 0 not in onward:  # By CHN-4 there is always an edge further back.
        cost, _, serial, way = heapq.heappop(queue)
        if serial in onward:
            continue
        onward[serial] = way
        if record := chain.with_serial(serial):
            for edge in record.edges:
                entry = cost + edge.total_size, next(tie_breaker), edge.base_serial, (edge, record)
                heapq.heappush(queue, entry)
        require(record or serial == 0, f"CHN-5: there is no record with the serial {serial}")

    path, serial, base = [], 0, None
    while way := onward[serial]:
        edge, record = way
        path.append(read_edge(chain.store, edge.root, record.manifest.sha256, base))
        serial, base = record.serial, record.manifest.sha256
    return path
