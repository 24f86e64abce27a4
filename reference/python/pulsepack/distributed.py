"""Publishing from all ranks of a torch.distributed job at once. See docs/guides/training.md."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch.distributed as dist

from . import _core
from ._boxes import Fingerprints, Shard
from ._fork import CallLock
from ._models import Export, Exporter, Weights
from ._publisher import BasePublisher, StepOptions, Upload
from ._rank_tensors import GatherPlan, Offer, RankTensors, plan_gathers
from ._ranks import LEADER, Ranks, check_one_store, lost_rank, outcome
from ._settings import (
    DEFAULT_OPTIONS,
    AnchorInterval,
    CopyPlace,
    DigestScheme,
    Encoding,
    Files,
    Options,
    PublisherSettings,
    Retention,
    StepName,
    StrPath,
    is_gpu,
    origin_settings,
    step_number,
)
from ._shards import Holding, RankPlan, Shards, plan_ranks
from ._steps import Published
from ._stores import Store, identity_of, location_of
from ._tensors import View
from .errors import Error, UsageError

__all__ = ["Shard", "ShardedPublisher"]


class ShardedPublisher(BasePublisher[_core.Rank]):
    """Like Publisher, for weights that are spread over ranks. Every rank makes one and calls publish().

    Each rank copies, encodes and uploads its own blocks, and rank 0 commits. Only it reads `key` and `files`.

    publish() takes a model, or a mapping of DTensors, of Shards or lists of them, and of plain tensors. Plain
    tensors of one name must be equal on all ranks that have them. All ranks get the same result or the same
    error, but for its costs. The metadata is rank 0's.

    group: a gloo group that nothing else uses during a publish. By default, a new one of all ranks.
    """

    # After Ctrl-C the ranks' messages are out of step.
    _survives_interrupt = False
    _own_group: Any = None
    _copy_time = _core.CopyTime.AT_CAPTURE
    _if_copies_differ = "give each rank's part as pulsepack.distributed.Shard(tensor, offset, shape)"

    def __init__(
        self,
        store: Store,
        *,
        group: Any = None,
        key: StrPath | None = None,
        base: StrPath | None = None,
        dtype: object = None,
        files: Files = (),
        tokenizer: Any = None,
        adapter: bool = False,
        anchor_every: AnchorInterval = None,
        prune: bool | Retention = False,
        encoding: Encoding = "auto",
        digest: DigestScheme | None = None,
        origin: StrPath | None = None,
        origin_step: StepName = None,
        origin_key: StrPath | None = None,
        origin_unprotected: bool = False,
        single_writer: bool = False,
        copy_on: CopyPlace = "host",
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._ranks = self._connect(group)
        self._is_leader = self._ranks.rank == LEADER
        super().__init__(CallLock("publisher of several ranks", survives_fork=False))
        self._planned: tuple[list[dict[str, Holding]], list[RankPlan]] = ([], [])
        self._fingerprints = Fingerprints() if self._ranks.count > 1 else None

        def open_store() -> None:
            is_copy_on_gpu = is_gpu(copy_on)
            self._location = location_of(store)
            fork = origin_settings(origin, origin_step, origin_key, origin_unprotected, base)
            settings = PublisherSettings(
                key, encoding, digest, anchor_every, False, prune, single_writer, fork
            )
            carried, own_tokenizer = (files, tokenizer) if self._is_leader else ((), None)
            self._exporter = Exporter(base, dtype, carried, own_tokenizer, adapter)
            self._core = _core.Rank(self._location, self._is_leader, settings, options)
            if is_copy_on_gpu:
                self._core.keep_copy_on_gpu()

        try:
            self._ranks.agree(open_store)
            self._check_store_is_shared(store)
        except Error:
            self.close()
            raise

    def close(self) -> None:
        """Waits for what is still uploading, and frees this rank's copy of its blocks."""
        if self._lock.is_lost:
            return
        with self._lock:
            try:
                if self._core is not None:
                    self._wait_for_upload()
            finally:
                self._core = None
                self._ranks.close()
                if self._own_group is not None and dist.is_initialized():
                    dist.destroy_process_group(self._own_group)
                self._own_group = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self, group: Any) -> Ranks:
        if not dist.is_initialized():
            raise UsageError("call torch.distributed.init_process_group() first, or use pulsepack.Publisher")
        if group is not None and "gloo" not in dist.get_backend(group):
            raise UsageError(f"the group's backend is {dist.get_backend(group)}; give one that has gloo")
        if group is None:
            group = self._own_group = dist.new_group(backend="gloo")
        return Ranks(group)

    def _export(self, weights: Weights) -> Export:
        return self._exporter.export(weights)

    def _check_store_is_shared(self, store: Store) -> None:
        def compare(stores: list[str]) -> list[None]:
            check_one_store(stores)
            return [None] * len(stores)

        self._ranks.agree(lambda: identity_of(store), compare)

    def _plan(self, holdings: list[dict[str, Holding]], export: Export) -> list[RankPlan]:
        if holdings != self._planned[0]:
            self._planned = holdings, plan_ranks(holdings, export.arrangement.cast_to_bf16)
        beside = export.arrangement.tensor_files or {}
        listing = {name: (it.dtype, it.shape) for own in holdings for name, it in own.items()}
        self._check_loads(export, {name: it for name, it in listing.items() if name not in beside})
        return self._planned[1]

    def _begin(self, core: _core.Rank, weights: Weights, step: StepOptions, wait: bool) -> Upload:
        export: Export
        tensors: RankTensors
        shards: Shards
        outgoing, incoming = {}, {}
        views: list[View] = []

        def offer() -> tuple[object, dict[str, Offer], set[str]]:
            nonlocal export, tensors
            export = self._export(weights)
            tensors = RankTensors(export, self._fingerprints)
            return (step_number(step.step), step.rewind), tensors.offers, export.arrangement.keep_f32

        def share_out(offers: list[Any]) -> list[tuple[GatherPlan, set[str]]]:
            if len(calls := {call for call, _, _ in offers}) > 1:
                raise UsageError(f"the ranks disagree on the step and rewind: {sorted(map(str, calls))}")
            keep_f32 = set().union(*(names for _, _, names in offers))
            plans = plan_gathers([offered for _, offered, _ in offers], self._if_copies_differ)
            return [(plan, keep_f32) for plan in plans]

        def gather() -> dict[str, Holding]:
            nonlocal shards
            tensors.gather(gathers, self._ranks)
            self._ranks.check_all_live()
            shards = Shards(tensors.tensors())
            return shards.holdings

        def prepare_fragments() -> None:
            for peer, fragments in plan.sends.items():
                outgoing[peer] = shards.pack(fragments)
            for peer, fragments in plan.receives.items():
                incoming[peer] = np.empty(sum(end - start for _, start, end in fragments), np.uint8)

        def take_blocks() -> None:
            self._ranks.exchange([*outgoing.items()], [*incoming.items()])
            self._ranks.check_all_live()
            outgoing.clear()
            arrangement = replace(export.arrangement, keep_f32=keep_f32)
            if not self._is_leader:
                # Rank 0 carries the files, and checks the tensors against the config that the step has.
                arrangement = replace(
                    arrangement, file_sources=[], files={"config.json": b""}, default_files={}
                )
            views.extend(shards.whole_views(plan, incoming))
            core.capture(views, plan.assigned, arrangement, self._copy_time)
            if self._copy_time == _core.CopyTime.AT_CAPTURE:
                views.clear()

        gathers, keep_f32 = self._ranks.agree(offer, share_out)
        plan: RankPlan = self._ranks.agree(gather, lambda holdings: self._plan(holdings, export))
        self._ranks.agree(prepare_fragments)
        self._ranks.agree(take_blocks)
        return functools.partial(self._upload_from, views, core, step)

    def _upload_from(self, views: list[View], core: _core.Rank, step: StepOptions) -> Published:
        """`views` keep alive what the extension has yet to read."""
        try:
            return self._lead(core, step) if self._is_leader else self._serve(core)
        finally:
            core.release()
            views.clear()

    def _lead(self, core: _core.Rank, step: StepOptions) -> Published:
        ranks = self._ranks

        def ask(order: bytes) -> list[bytes | None]:
            for peer in ranks.others:
                ranks.send(peer, order)
            try:
                own = core.serve(order)
            finally:
                replies = [ranks.receive(peer) for peer in ranks.others]
            return [own, *replies]

        result = outcome(lambda: Published(**core.lead(ask, *step.checked())))
        for peer in ranks.others:
            ranks.send(peer, result)
        if isinstance(result, Error):
            raise result
        return result

    def _serve(self, core: _core.Rank) -> Published:
        while isinstance(message := self._ranks.receive(LEADER), bytes):
            self._ranks.send(LEADER, core.serve(message))
        if isinstance(message, Published):
            return message
        raise message or lost_rank(LEADER)
