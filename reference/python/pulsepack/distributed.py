"""Publishing from all ranks of a torch.distributed job at once. See docs/training.md."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np
import torch.distributed as dist

from . import _core, _settings
from ._ranks import LEADER, Ranks
from ._settings import DEFAULT_OPTIONS, Encoding, Files, Options, PublisherSettings, Retention, StrPath
from ._shard_plan import Holding, RankPlan, plan_ranks
from ._shards import Shards
from ._steps import Published
from ._tensors import Tensors
from .errors import Error, IoError, UnavailableError, UsageError

__all__ = ["ShardedPublisher"]

_T = TypeVar("_T")


def _lost(rank: int) -> Error:
    return UnavailableError(f"rank {rank} died or stopped answering; restart all ranks")


def _outcome(action: Callable[[], _T], prefix: str = "") -> _T | Error:
    """The result, or the failure in a form that can go to other ranks."""
    try:
        return action()
    except Error as error:
        error.args = (f"{prefix}{error}",)
        return error
    except Exception as error:
        failure = IoError(f"{prefix}{error!r}")
        failure.__cause__ = error
        return failure


class ShardedPublisher:
    """Like Publisher, for weights that are spread over ranks. Every rank makes one and calls publish().

    Each rank copies, encodes and uploads its own blocks, and rank 0 commits. Only it reads `key` and `files`.

    group: a gloo group that nothing else uses during a publish. By default, a new one of all ranks.
    """

    def __init__(
        self,
        store: StrPath,
        *,
        group: Any = None,
        key: StrPath | None = None,
        base: StrPath | None = None,
        dtype: object = None,
        files: Files = (),
        anchor_every: int = 50,
        prune: bool | Retention = False,
        encoding: Encoding = "auto",
        single_writer: bool = False,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        if not dist.is_initialized():
            raise UsageError("call torch.distributed.init_process_group() first, or use pulsepack.Publisher")
        if group is not None and "gloo" not in dist.get_backend(group):
            raise UsageError(f"the group's backend is {dist.get_backend(group)}; give one that has gloo")
        self._own_group = dist.new_group(backend="gloo") if group is None else None
        self._ranks = Ranks(self._own_group if group is None else group)
        self._is_leader = self._ranks.rank == LEADER
        self._lock = threading.Lock()
        self._planned: tuple[list[dict[str, Holding]], list[RankPlan]] = ([], [])
        self._core: _core.Rank | None = None

        def open_store() -> None:
            settings = PublisherSettings(key, encoding, anchor_every, False, prune, single_writer)
            self._arrangement = _settings.arrangement(base, dtype, files if self._is_leader else ())
            self._core = _core.Rank(os.fspath(store), self._is_leader, settings, options)

        try:
            self._on_every_rank(open_store)
            self._check_store_is_shared(os.fspath(store))
        except Error:
            self.close()
            raise

    def publish(
        self,
        weights: Tensors,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
    ) -> Published:
        """Takes DTensors that are sharded by rows, and plain tensors, which count as replicas.

        All ranks return the same result or raise the same error. The metadata is rank 0's.
        """
        with self._lock:
            if (core := self._core) is None:
                raise UsageError("the publisher is closed")
            try:
                self._capture(core, weights, step, bool(rewind))
                if not self._is_leader:
                    return self._follow(core)
                return self._lead(core, step, metadata, bool(rewind))
            except KeyboardInterrupt:
                # The ranks are no longer at the same message.
                self._core = None
                raise

    def close(self) -> None:
        """Frees this rank's copy of its blocks. It waits for no other rank."""
        with self._lock:
            self._core = None
            if self._own_group is not None and dist.is_initialized():
                dist.destroy_process_group(self._own_group)
            self._own_group = None

    def __enter__(self) -> Self:
        return self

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

        self._on_every_rank(lambda: store if "://" in store else os.path.abspath(store), compare)

    def _plan(self, offers: list[tuple[object, dict[str, Holding]]]) -> list[RankPlan]:
        if len(calls := {call for call, _ in offers}) > 1:
            raise UsageError(f"the ranks disagree on the step and rewind: {sorted(map(str, calls))}")
        if (holdings := [held for _, held in offers]) != self._planned[0]:
            self._planned = holdings, plan_ranks(holdings, self._arrangement.cast_to_bf16)
        return self._planned[1]

    def _capture(self, core: _core.Rank, weights: Tensors, step: int | None, rewind: bool) -> None:
        shards: Shards
        outgoing, incoming = {}, {}

        def offer() -> tuple[object, dict[str, Holding]]:
            nonlocal shards
            shards = Shards(weights)
            return (_settings.step_number(step), rewind), shards.holdings

        def prepare_fragments() -> None:
            for peer, fragments in plan.sends.items():
                outgoing[peer] = shards.pack(fragments)
            for peer, fragments in plan.receives.items():
                incoming[peer] = np.empty(sum(end - start for _, start, end in fragments), np.uint8)

        def take_blocks() -> None:
            self._ranks.exchange(outgoing, incoming)
            if self._ranks.lost:
                raise _lost(min(self._ranks.lost))
            outgoing.clear()
            core.capture(shards.whole_views(plan, incoming), plan.held, self._arrangement)

        plan: RankPlan = self._on_every_rank(offer, self._plan)
        self._on_every_rank(prepare_fragments)
        self._on_every_rank(take_blocks)

    def _lead(
        self, core: _core.Rank, step: int | None, metadata: Mapping[str, object] | None, rewind: bool
    ) -> Published:
        ranks = self._ranks

        def ask(order: bytes) -> list[bytes | None]:
            for peer in ranks.others:
                ranks.send(peer, order)
            try:
                own = core.serve(order)
            finally:
                replies = [ranks.receive(peer) for peer in ranks.others]
            return [own, *replies]

        def commit() -> Published:
            texts = _settings.metadata_texts(metadata)
            return Published(**core.lead(ask, _settings.step_number(step), texts, rewind))

        result = _outcome(commit)
        for peer in ranks.others:
            ranks.send(peer, result)
        if isinstance(result, Error):
            raise result
        return result

    def _follow(self, core: _core.Rank) -> Published:
        while isinstance(message := self._ranks.receive(LEADER), bytes):
            self._ranks.send(LEADER, core.serve(message))
        if isinstance(message, Published):
            return message
        raise message or _lost(LEADER)
