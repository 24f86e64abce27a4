"""DCP's StorageReader, on a StoredStep."""

import io
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Self

import torch
from torch.distributed.checkpoint import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    LoadPlan,
    LoadPlanner,
    Metadata,
    ReadItem,
    StorageReader,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.metadata import StorageMeta, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType
from torch.futures import Future

from .. import _core
from .._boxes import Box
from .._hints import Hint
from .._naming import names_of
from .._settings import DEFAULT_OPTIONS, Options, StepName, StrPath
from .._steps import StepInfo, StoredStep
from .._stores import Store, location_of
from .._tensors import is_torch_dtype, torch_dtype, torch_shape
from ..errors import ConflictError, NotFoundError, PrunedError, UsageError, _log_notice
from ._files import STATE_INDEX, Entry, read_index, read_values
from ._meeting import checked_timeout, meeting, seated, with_own_seats
from ._sharing import Round, TensorType, share_out
from ._tensor_load import TensorLoad, box_of_item


def _entries_of(step: StoredStep) -> dict[str, Entry]:
    try:
        text = step.read_file(STATE_INDEX)
    except NotFoundError:
        text = None
    if text is not None:
        return read_index(text, step.tensors)
    if not step.tensors:
        raise UsageError(
            f"step {step.info.step} was not saved by a Writer, and has no tensors with names; if it is a "
            "folder of DCP's, restore it, and load that with FileSystemReader"
        )
    return {name: Entry((name,), stored) for name, stored in names_of(step._core).loaded.items()}


def _has_no_chain(error: NotFoundError) -> bool:
    return Hint("repair_lost_store") in error.hints


class Reader(StorageReader):  # type: ignore[misc]
    """For dcp.load(). Every rank makes one, which opens the step at once and stays with it.

    step: a number, a tag or "latest". A `checkpoint_id` that DCP is given takes its place.
    trust: the publisher's public key. dcp.load() unpickles the state's values, so give it unless you trust
        all who can write to the store.
    timeout: the seconds that a rank waits for another.
    """

    def __init__(
        self,
        store: Store,
        step: StepName = None,
        *,
        trust: StrPath | None = None,
        timeout: float = 1800,
        options: Options = DEFAULT_OPTIONS,
    ) -> None:
        self._store, self._trust, self._options = store, trust, options
        self._timeout = checked_timeout(timeout)
        self._open(step)

    @classmethod
    def latest(
        cls,
        store: Store,
        *,
        trust: StrPath | None = None,
        timeout: float = 1800,
        options: Options = DEFAULT_OPTIONS,
    ) -> Self | None:
        """A reader of the head, or None if no run has been saved there. Any other failure raises."""
        try:
            return cls(store, trust=trust, timeout=timeout, options=options)
        except NotFoundError as error:
            if _has_no_chain(error):
                return None
            raise

    def _open(self, name: StepName) -> None:
        try:
            step = StoredStep(self._store, name, trust=self._trust, options=self._options)
        except NotFoundError as error:
            # A trainer takes a place without a run as its cue to start from scratch.
            if _has_no_chain(error):
                _core.check_no_chain_was_lost(location_of(self._store), self._options)
            raise
        self._entries, self._stored = _entries_of(step), step

    @property
    def step(self) -> int:
        """The number of the step."""
        return self._stored.info.step

    @property
    def info(self) -> StepInfo:
        """Its manifest hash and digests."""
        return self._stored.info

    @property
    def fetched_bytes(self) -> int:
        """By this rank, from the store."""
        return self._stored.fetched_bytes

    # What DCP calls, in this order.

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str | int)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._open(str(checkpoint_id))

    def read_metadata(self) -> Metadata:
        described: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
        for fqn, entry in self._entries.items():
            if entry.tensor is None:
                described[fqn] = BytesStorageMetadata()
            elif is_torch_dtype((tensor := self._stored.tensors[entry.tensor]).dtype):
                size = torch.Size(torch_shape(tensor.shape, tensor.dtype))
                whole = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
                described[fqn] = TensorStorageMetadata(
                    TensorProperties(torch_dtype(tensor.dtype)), size, [whole]
                )
        paths = {fqn: entry.path for fqn, entry in self._entries.items()}
        return Metadata(described, paths, storage_meta=StorageMeta(str(self.step), self.info.manifest))

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        for item in plan.items:
            if (file := self._file_of(item.storage_index.fqn)) not in self._stored.files:
                raise PrunedError(
                    f"{file!r} was pruned from step {self.step}, and has {item.storage_index.fqn!r}; load "
                    "another step, or leave that key out of the state"
                )
        return with_own_seats(plan, self.info)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        for rank, plan in enumerate(plans):
            if (other := plan.storage_data[0]) != self.info:
                raise ConflictError(
                    f"rank {rank} has opened step {other.step} ({other.manifest[:12]}), and another rank "
                    f"step {self.step} ({self.info.manifest[:12]}); if the run is moving on, give all ranks "
                    "one number"
                )
        self._warn_of_unread({item.storage_index.fqn for plan in plans for item in plan.items})
        return seated(plans)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        tensor_items = [item for item in plan.items if item.type == LoadItemType.TENSOR]
        value_items = [item for item in plan.items if item.type != LoadItemType.TENSOR]
        types = {
            name: TensorType(it.dtype, torch_shape(it.shape, it.dtype) or (1,))
            for name, it in self._stored.tensors.items()
        }
        values: dict[str, bytes] = {}

        def prepare() -> list[tuple[str, Box]]:
            values.update(self._read_values(value_items))
            return [(str(self._entries[it.storage_index.fqn].tensor), box_of_item(it)) for it in tensor_items]

        with (
            self._stored._lock,
            meeting(plan.storage_data, "loaded", self.info.manifest, self._timeout) as ranks,
        ):
            rounds: list[Round] = ranks.agree(prepare, lambda wanted: share_out(types, wanted))
            TensorLoad(self._stored._core, types, tensor_items, planner, ranks).run(rounds)
        for item in value_items:
            planner.load_bytes(item, io.BytesIO(values[item.storage_index.fqn]))
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _file_of(self, fqn: str) -> str:
        entry = self._entries[fqn]
        return str(entry.file) if entry.tensor is None else self._stored.tensors[entry.tensor].file

    def _read_values(self, items: Sequence[ReadItem]) -> dict[str, bytes]:
        by_file: dict[str, list[str]] = defaultdict(list)
        for item in items:
            by_file[self._file_of(item.storage_index.fqn)].append(item.storage_index.fqn)
        values: dict[str, bytes] = {}
        for file, fqns in by_file.items():
            values |= read_values(file, self._stored._core.read_file(file), fqns)
        return values

    def _warn_of_unread(self, wanted: Collection[str]) -> None:
        """DCP loads only what the state has, and an optimizer has no moments before its first step."""
        stored = self._stored.tensors
        tensors = {fqn: stored[it.tensor] for fqn, it in self._entries.items() if it.tensor is not None}
        folders = {os.path.dirname(self._file_of(fqn)) for fqn in wanted}
        read_names = {self._entries[fqn].tensor for fqn in wanted}
        unread = [
            fqn
            for fqn, it in tensors.items()
            if it.size and self._entries[fqn].tensor not in read_names and os.path.dirname(it.file) in folders
        ]
        if unread:
            _log_notice(
                f"the state has no place for {len(unread)} of the tensors of step {self.step}, such as "
                f"{min(unread)!r}, so they are not loaded; for an optimizer, take the state from "
                "get_state_dict()",
                "left_out",
            )
