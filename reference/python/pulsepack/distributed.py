"""Publishing from all ranks of a torch.distributed job at once. See docs/guides/training.md."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist

from . import _core
from ._boxes import Fingerprints, Shard
from ._fork import CallLock
from ._models import Export, Exporter, Weights
from ._publisher import BasePublisher, StepOptions, Upload
from ._rank_tensors import GatherPlan, Offer, RankTensors, plan_gathers
from ._ranks import LEADER, Ranks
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
    absolute_location,
    is_gpu,
    origin_settings,
    step_number,
)
from ._shards import Holding, RankPlan, Shards, plan_ranks
from ._steps import Published
from ._stores import ObjectLocation, Store, location_of
from .errors import Error, IoError, UnavailableError, UsageError

__all__ = ["Shard", "ShardedPublisher"]

_T = TypeVar("_T")


def _lost(rank: int) -> Error:
    return UnavailableError(f"rank {rank} died or stopped answering; restart all ranks")


def _outcome(action: Callable[[], _T], prefix: str = "") -> _T | Error:
    """The result, or the failure as an Error that can be sent to other ranks."""
    try:
        return action()
    except Error as error:
        error.args = (f"{prefix}{error.args[0]}",)
        return error
    except Exception as error:
        failure = IoError(f"{prefix}{error!r}")
        failure.__cause__ = error
        return failure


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
        if not dist.is_initialized():
            raise UsageError("call torch.distributed.init_process_group() first, or use pulsepack.Publisher")
        if group is not None and "gloo" not in dist.get_backend(group):
            raise UsageError(f"the group's backend is {dist.get_backend(group)}; give one that has gloo")
        self._own_group = dist.new_group(backend="gloo") if group is None else None
        self._ranks = Ranks(self._own_group if group is None else group)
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
            self._on_every_rank(open_store)
            self._check_store_is_shared(self._location)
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
                if self._own_group is not None and dist.is_initialized():
                    dist.destroy_process_group(self._own_group)
                self._own_group = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _on_every_rank(
        self, action: Callable[[], Any], decide: Callable[[list[Any]], list[Any]] = list
    ) -> Any:
        """The leader turns the ranks' results into an answer for each. If one rank fails, all raise."""
        ranks = self._ranks
        result = _outcome(action, f"rank {ranks.rank}: ")
        if self._is_leader:
            results = [result, *map(ranks.receive, ranks.others)]
            failures = [*map(_lost, sorted(ranks.lost)), *(it for it in results if isinstance(it, Error))]
            answers = failures[0] if failures else _outcome(lambda: decide(results))
            for peer in ranks.others:
                ranks.send(peer, answers if isinstance(answers, Error) else answers[peer])
            answer = answers if isinstance(answers, Error) else answers[LEADER]
        else:
            ranks.send(LEADER, result)
            answer = ranks.receive(LEADER)
            if LEADER in ranks.lost:
                raise _lost(LEADER)
        if isinstance(answer, Error):
            raise answer
        return answer

    def _check_store_is_shared(self, store: str) -> None:
        def compare(stores: list[str]) -> list[None]:
            if len(set(stores)) > 1:
                raise UsageError("the ranks were given different stores; give all the same one")
            return [None] * len(stores)

        if isinstance(store, ObjectLocation):
            store = f"object://{store.store.location}"
        self._on_every_rank(lambda: absolute_location(store), compare)

    def _plan(self, holdings: list[dict[str, Holding]], export: Export) -> list[RankPlan]:
        if holdings != self._planned[0]:
            self._planned = holdings, plan_ranks(holdings, export.arrangement.cast_to_bf16)
        self._check_loads(
            export, {name: (it.dtype, it.shape) for own in holdings for name, it in own.items()}
        )
        return self._planned[1]

    def _check_ranks_live(self) -> None:
        if self._ranks.lost:
            raise _lost(min(self._ranks.lost))

    def _begin(self, core: _core.Rank, weights: Weights, step: StepOptions, wait: bool) -> Upload:
        export: Export
        tensors: RankTensors
        shards: Shards
        outgoing, incoming = {}, {}

        def offer() -> tuple[object, dict[str, Offer], set[str]]:
            nonlocal export, tensors
            export = self._exporter.export(weights)
            tensors = RankTensors(export, self._fingerprints)
            return (step_number(step.step), step.rewind), tensors.offers, export.arrangement.keep_f32

        def share_out(offers: list[Any]) -> list[tuple[GatherPlan, set[str]]]:
            if len(calls := {call for call, _, _ in offers}) > 1:
                raise UsageError(f"the ranks disagree on the step and rewind: {sorted(map(str, calls))}")
            keep_f32 = set().union(*(names for _, _, names in offers))
            plans = plan_gathers([offered for _, offered, _ in offers])
            return [(plan, keep_f32) for plan in plans]

        def gather() -> dict[str, Holding]:
            nonlocal shards
            tensors.gather(gathers, self._ranks)
            self._check_ranks_live()
            shards = Shards(tensors.tensors())
            return shards.holdings

        def prepare_fragments() -> None:
            for peer, fragments in plan.sends.items():
                outgoing[peer] = shards.pack(fragments)
            for peer, fragments in plan.receives.items():
                incoming[peer] = np.empty(sum(end - start for _, start, end in fragments), np.uint8)

        def take_blocks() -> None:
            self._ranks.exchange(outgoing, incoming)
            self._check_ranks_live()
            outgoing.clear()
            arrangement = replace(export.arrangement, keep_f32=keep_f32)
            if not self._is_leader:
                # Rank 0 carries the files, and checks the tensors against the config that the step has.
                arrangement = replace(
                    arrangement, file_sources=[], files={"config.json": b""}, default_files={}
                )
            core.capture(shards.whole_views(plan, incoming), plan.assigned, arrangement)

        gathers, keep_f32 = self._on_every_rank(offer, share_out)
        plan: RankPlan = self._on_every_rank(gather, lambda holdings: self._plan(holdings, export))
        self._on_every_rank(prepare_fragments)
        self._on_every_rank(take_blocks)
        return lambda: self._lead(core, step) if self._is_leader else self._serve(core)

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

        result = _outcome(lambda: Published(**core.lead(ask, *step.checked())))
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
        raise message or _lost(LEADER)
