"""From the items that DCP's planner gives each rank to the tensors and files of one step."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.default_planner import create_default_local_save_plan
from torch.distributed.checkpoint.planner import WriteItemType

from .._boxes import Shard
from .._models import Export
from .._parts import Part
from .._settings import Arrangement
from ..errors import _log_notice
from ._files import KeyPath, StateFiles, arrange_state

OWN_KEYS = (
    "to save each rank's own, put the rank in its key; to save the first rank's, pass "
    "planner=DefaultSavePlanner(dedup_save_to_lowest_rank=True)"
)

# DDP and FSDP let each rank keep its own, and DDP starts each step from the first rank's.
_NORM_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")


@dataclass
class Listing:
    """What a rank tells the leader, by DCP's names."""

    paths: dict[str, KeyPath]
    planned: set[str]
    memory: dict[str, Hashable]
    values: dict[str, bytes]
    value_hashes: dict[str, bytes]


def _memory_of(fqn: str, shard: Shard) -> Hashable:
    """Equal for tied tensors. Those without plain memory of their own are tied to none."""
    it = shard.tensor
    if type(it) is not torch.Tensor or it.layout != torch.strided or not it.numel():
        return fqn
    place = str(it.device), it.data_ptr(), tuple(it.shape), it.stride()
    return place, str(it.dtype), it.is_conj(), it.is_neg(), shard.offset, shard.shape


class RankState:
    """The planner leaves each replica to one rank. This takes them on every rank that has them, so that
    copies which differ are noticed, and tied weights stay together.
    """

    def __init__(self, offered: SavePlan, plan: SavePlan, planner: SavePlanner) -> None:
        """`offered` is the rank's plan before the ranks' plans were merged."""
        items: Sequence[WriteItem] = ()
        if isinstance(planner, DefaultSavePlanner):
            # A planner with a cache offers nothing while the state has the same entries.
            own = offered if offered.usable else create_default_local_save_plan(planner.state_dict, False)
            items = own.items
        self._takes_first = bool(getattr(planner, "dedup_save_to_lowest_rank", False))
        self._shards: dict[str, list[Shard]] = defaultdict(list)
        self._sharded: set[str] = set()
        paths = plan.planner_data if isinstance(plan.planner_data, dict) else {}
        self.listing = Listing({}, {item.index.fqn for item in plan.items}, {}, {}, {})
        for item in {item.index: item for item in (*items, *plan.items)}.values():
            fqn, path = item.index.fqn, paths.get(item.index.fqn)
            self.listing.paths[fqn] = path if isinstance(path, tuple) and path else (fqn,)
            self._take(item, planner.resolve_data(item))
        self.listing.memory = {
            fqn: tuple(_memory_of(fqn, it) for it in shards) for fqn, shards in self._shards.items()
        }

    def _take(self, item: WriteItem, data: Any) -> None:
        fqn = item.index.fqn
        if item.tensor_data is None:
            if not self._takes_first:
                self.listing.value_hashes[fqn] = hashlib.sha256(data.getbuffer()).digest()
            if fqn in self.listing.planned:
                self.listing.values[fqn] = data.getvalue()
            return
        shape, shards = tuple(item.tensor_data.size), self._shards[fqn]
        if item.type == WriteItemType.SHARD:
            self._sharded.add(fqn)
        if 0 in shape:
            shards[:] = [Shard(data.new_empty(shape), (0,) * len(shape), shape)]
        elif data.numel():
            shards.append(Shard(data.detach(), tuple(item.tensor_data.chunk.offsets), shape))

    def export(self, arranged: StateFiles, carried: Arrangement) -> Export:
        names = {fqn: name for fqn, name in arranged.tensor_names.items() if self._shards.get(fqn)}
        sources = {name: self._shards[fqn] for fqn, name in names.items()}
        may_differ = {
            name for fqn, name in names.items() if self._takes_first or fqn.endswith(_NORM_STATISTICS)
        }
        return Export(
            sources,
            {name: Part((name,)) for name in sources},
            replace(carried, files=carried.files | arranged.files, tensor_files=arranged.tensor_files),
            buffers=may_differ,
            kept_equal={name for fqn, name in names.items() if fqn in self._sharded},
        )


def _warn_of_differing(listings: list[Listing], warned: set[str]) -> None:
    first: dict[str, bytes] = {}
    differing = {
        fqn
        for it in listings
        for fqn, found in it.value_hashes.items()
        if first.setdefault(fqn, found) != found
    }
    if differing := differing - warned:
        warned |= differing
        _log_notice(
            f"{len(differing)} of the values differ between ranks, such as {min(differing)!r}, and DCP saves "
            f"only one rank's; {OWN_KEYS}",
            "left_out",
        )


def arrange_ranks(listings: list[Listing], model_key: str | None, warned: set[str]) -> list[StateFiles]:
    """Runs on the leader, which alone gets the files. `warned` remembers the notices that were given."""
    planned = set().union(*(it.planned for it in listings))
    paths = {fqn: path for it in listings for fqn, path in it.paths.items() if fqn in planned}
    memory = {
        fqn: tuple(it.memory.get(fqn) for it in listings)
        for fqn in paths
        if any(fqn in it.memory for it in listings)
    }
    values = {fqn: data for it in listings for fqn, data in it.values.items()}
    _warn_of_differing(listings, warned)
    arranged = arrange_state(paths, memory, values, model_key)
    return [arranged, *[replace(arranged, files={})] * (len(listings) - 1)]
