"""Messages between ranks. They are point-to-point, so that a dead rank blocks none of the others."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from ._access import ByteArray

LEADER = 0


class Ranks:
    """A gloo group. A rank that has failed to send or to receive once is lost for good."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self.rank: int = dist.get_rank(group)
        self.count: int = dist.get_world_size(group)
        self.others = [rank for rank in range(self.count) if rank != self.rank]
        self.lost: set[int] = set()

    def send(self, peer: int, message: object) -> None:
        if peer not in self.lost:
            try:
                dist.send_object_list(
                    [message], group=self._group, group_dst=peer, device=torch.device("cpu")
                )
            except RuntimeError:
                self.lost.add(peer)

    def receive(self, peer: int) -> Any:
        """None from a rank that is lost."""
        box = [None]
        if peer not in self.lost:
            try:
                dist.recv_object_list(box, group=self._group, group_src=peer, device=torch.device("cpu"))
            except RuntimeError:
                self.lost.add(peer)
        return box[0]

    def exchange(self, outgoing: Mapping[int, ByteArray], incoming: Mapping[int, ByteArray]) -> None:
        """Sends to and receives from all those peers at once."""
        started: list[tuple[int, Any]] = []
        for peer, data in incoming.items():
            with suppress(RuntimeError):
                started.append((peer, dist.irecv(torch.from_numpy(data), group=self._group, group_src=peer)))
        for peer, data in outgoing.items():
            with suppress(RuntimeError):
                started.append((peer, dist.isend(torch.from_numpy(data), group=self._group, group_dst=peer)))
        unfinished = [*incoming, *outgoing]
        for peer, work in started:
            with suppress(RuntimeError):
                work.wait()
                unfinished.remove(peer)
        self.lost.update(unfinished)
