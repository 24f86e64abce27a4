"""DCP's StorageWriter, on a ShardedPublisher that outlives it."""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint import Metadata, SavePlan, SavePlanner, StorageWriter
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from .. import _core
from .._model_files import CONFIG_FILE, carried_file
from .._models import Export, tokenizer_files
from .._publisher import StepOptions
from .._ranks import LEADER, Ranks, check_one_store
from .._settings import (
    DEFAULT_OPTIONS,
    AnchorInterval,
    DigestScheme,
    Encoding,
    Files,
    Options,
    Retention,
    StepName,
    StrPath,
    arrangement,
    step_number,
)
from .._steps import Published
from .._stores import ObjectStore, Store, identity_of
from ..distributed import ShardedPublisher
from ..errors import NotFoundError, UsageError
from ._files import STATE_INDEX, StateFiles
from ._meeting import checked_timeout, meeting, seated, with_own_seats
from ._state import OWN_KEYS, Listing, RankState, arrange_ranks


class _StatePublisher(ShardedPublisher):
    """Publishes what a RankState exports. The ranks meet anew for each save."""

    _if_copies_differ = OWN_KEYS

    def __init__(self, ranks: Ranks, store: Store, settings: dict[str, Any], keeps_copy: bool) -> None:
        self._made_for = ranks.rank, ranks.count, store, settings, keeps_copy
        self._copy_time = _core.CopyTime.AT_COMMIT if keeps_copy else _core.CopyTime.NEVER
        self.warned: set[str] = set()
        super().__init__(store, group=ranks, **settings)
        assert self._core is not None
        self._core.code_as_training_state()

    def fits(self, ranks: Ranks, store: Store, settings: dict[str, Any], keeps_copy: bool) -> bool:
        is_open = self._core is not None and not self._lock.is_lost
        return is_open and self._made_for == (ranks.rank, ranks.count, store, settings, keeps_copy)

    def save(self, ranks: Ranks, export: Export, step: StepOptions) -> Published:
        self._ranks = ranks
        return self.publish(export, step.step, metadata=step.metadata, rewind=step.rewind)

    def _connect(self, group: Ranks) -> Ranks:
        return group

    def _export(self, weights: Export) -> Export:
        return weights


# A loop usually makes a new Writer for each save, so the process holds on to the last one's publisher.
_publishers: weakref.WeakValueDictionary[str, _StatePublisher] = weakref.WeakValueDictionary()
_last_publisher: list[_StatePublisher] = []
_store_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
os.register_at_fork(after_in_child=_store_locks.clear)


def _is_step(checkpoint_id: object) -> bool:
    return str(checkpoint_id).isascii() and str(checkpoint_id).isdigit()


class Writer(StorageWriter):  # type: ignore[misc]
    """For dcp.save() and dcp.async_save(). Every rank makes one, and the state becomes a step of the store.

    step: by default the head's plus one. A `checkpoint_id` that DCP is given takes its place, for that save.
    model_key: the key of the state whose tensors go to model.safetensors, if that is not "model".
    keep_copy: each rank keeps its share in host memory, as the base of the next delta. With False, a save
        makes no copy, and reads its base from the store.
    timeout: the seconds that a rank waits for another.

    `metadata` and `rewind` are as for Publisher.publish(), and the others as for Publisher.
    """

    def __init__(
        self,
        store: Store,
        step: int | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        rewind: bool = False,
        model_key: str | None = None,
        keep_copy: bool = True,
        timeout: float = 1800,
        key: StrPath | None = None,
        files: Files = (),
        tokenizer: Any = None,
        anchor_every: AnchorInterval = None,
        prune: bool | Retention = False,
        encoding: Encoding = "auto",
        digest: DigestScheme | None = None,
        origin: StrPath | None = None,
        origin_step: StepName = None,
        origin_key: StrPath | None = None,
        origin_unprotected: bool = False,
        single_writer: bool = False,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._identity = identity_of(store)
        self._store = store if isinstance(store, ObjectStore) else self._identity
        self._step = StepOptions(*StepOptions(step, metadata, bool(rewind)).checked())
        self._own_step = self._next_step = self._step.step
        self._model_key, self._keeps_copy = model_key, bool(keep_copy)
        self._timeout = checked_timeout(timeout)
        self._carried, self._tokenizer = arrangement(None, None, files), tokenizer
        if STATE_INDEX in self._carried.files:
            raise UsageError(f"the writer makes {STATE_INDEX} itself; give that file another name")
        self._settings: dict[str, Any] = {
            "key": key,
            "anchor_every": anchor_every,
            "prune": prune,
            "encoding": encoding,
            "digest": digest,
            "origin": origin,
            "origin_step": origin_step,
            "origin_key": origin_key,
            "origin_unprotected": origin_unprotected,
            "single_writer": single_writer,
            "options": options,
        }
        self._offered = SavePlan([])
        self._publisher: _StatePublisher | None = None
        self.published: Published | None = None
        """What the last save added. It stays None if DCP saves in another process."""

    def __getstate__(self) -> dict[str, Any]:
        """DCP may send the writer to a process that saves in the background."""
        return vars(self) | {"_publisher": None, "_offered": SavePlan([])}

    def close(self) -> None:
        """Frees this rank's copy for the store, whichever writer made it. A later save works all the same."""
        with _store_locks[self._identity]:
            self._close_publisher()

    def _close_publisher(self) -> None:
        self._publisher = None
        if (publisher := _publishers.pop(self._identity, None)) is not None:
            publisher.close()

    # What DCP calls, in this order.

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return _is_step(checkpoint_id)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is None:
            return
        if not _is_step(checkpoint_id):
            raise UsageError(f"checkpoint_id must be the number of a step, not {checkpoint_id!r}")
        self._next_step = step_number(int(str(checkpoint_id)))

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._step = self._step._replace(step=self._next_step)
        self._next_step, self.published = self._own_step, None
        if self._step.rewind and self._step.step is None:
            raise UsageError("rewind=True needs step=, since the head's plus one abandons nothing")
        if not kwargs.get("use_collectives", True) and dist.is_initialized() and dist.get_world_size() > 1:
            raise UsageError("the ranks commit a step together, so leave out use_collectives=False")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        self._offered = plan
        return with_own_seats(plan, self._identity)

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # A planner with a cache passes on nothing of the ranks whose state has the same entries.
        if not all(plan.usable and type(plan.storage_data) is tuple for plan in plans):
            return plans
        check_one_store([plan.storage_data[0] for plan in plans])
        return seated(plans)

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        with _store_locks[self._identity]:
            try:
                with meeting(plan.storage_data, "saved", self._identity, self._timeout) as ranks:
                    self.published = self._save(ranks, plan, planner)
            except BaseException:
                self._close_publisher()
                raise
        results: Future[list[WriteResult]] = Future()
        results.set_result([])
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """write_data() has committed the step."""

    def _save(self, ranks: Ranks, plan: SavePlan, planner: SavePlanner) -> Published:
        publisher = self._open(ranks)
        state: RankState
        carried = self._carried

        def list_state() -> Listing:
            nonlocal state, carried
            if ranks.rank == LEADER:
                carried = replace(carried, default_files=tokenizer_files(self._tokenizer))
            state = RankState(self._offered, plan, planner)
            return state.listing

        def arrange(listings: list[Listing]) -> list[StateFiles]:
            shares = arrange_ranks(listings, self._model_key, publisher.warned)
            has_model = len(shares[LEADER].tensor_names) > len(shares[LEADER].tensor_files)
            if not has_model and carried_file(CONFIG_FILE, carried) is not None:
                raise UsageError(
                    f"the state has no key 'model' for the {CONFIG_FILE}; name it with model_key="
                )
            return shares

        arranged = ranks.agree(list_state, arrange)
        export = state.export(arranged, carried)
        try:
            return publisher.save(ranks, export, self._step)
        except NotFoundError:
            # The publisher may remember a store that was deleted. A new one checks that nothing is left.
            _publishers.pop(self._identity, None)
            return self._open(ranks).save(ranks, export, self._step)

    def _open(self, ranks: Ranks) -> _StatePublisher:
        """Opening takes all ranks, so they go on with their publishers only if each still has one."""
        wanted = ranks, self._store, self._settings, self._keeps_copy
        publisher = _publishers.get(self._identity)
        _last_publisher.clear()
        do_all_fit = ranks.agree(
            lambda: publisher is not None and publisher.fits(*wanted), lambda fits: [all(fits)] * len(fits)
        )
        if publisher is None or not do_all_fit:
            self._close_publisher()
            publisher = _publishers[self._identity] = _StatePublisher(*wanted)
        self._publisher = publisher
        _last_publisher.append(publisher)
        return publisher
