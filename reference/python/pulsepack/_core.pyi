from collections.abc import Callable, Sequence
from typing import Any

from ._access import ByteArray
from ._settings import Arrangement, Options, PublisherSettings, StrPath
from ._tensors import View
from .loco._arguments import Outer, TrainerSettings
from .loco._key_values import KeyValueStore

VERSION: str

def digest(views: Sequence[View], arrangement: Arrangement, options: Options, /) -> str: ...
def digest_path(checkpoint: StrPath, options: Options, /) -> str: ...
def diff(
    old: Sequence[View],
    new: Sequence[View],
    arrangement: Arrangement,
    encoding: str,
    key: StrPath | None,
    options: Options,
    /,
) -> bytes: ...
def patch(views: Sequence[View], delta: ByteArray, trust: StrPath | None, options: Options, /) -> str: ...
def restore(
    store: str,
    out: StrPath,
    step: int | None,
    trust: StrPath | None,
    base: StrPath | None,
    tensors: Sequence[str],
    exclude: Sequence[str],
    options: Options,
    /,
) -> dict[str, Any]: ...
def log(store: str, trust: StrPath | None, last: int, options: Options, /) -> list[dict[str, Any]]: ...
def keygen(name: StrPath, /) -> str: ...

class Publisher:
    def __init__(self, store: str, settings: PublisherSettings, options: Options, /) -> None: ...
    def capture(self, views: Sequence[View], arrangement: Arrangement, /) -> None: ...
    def publish(self, step: int | None, metadata: dict[str, str], rewind: bool, /) -> dict[str, Any]: ...
    def capture_and_publish(
        self,
        views: Sequence[View],
        arrangement: Arrangement,
        step: int | None,
        metadata: dict[str, str],
        rewind: bool,
        /,
    ) -> dict[str, Any]: ...
    def finish(self) -> None: ...
    def cancel(self) -> None: ...

class Update:
    def step(self) -> dict[str, Any]: ...
    def tensor_count(self) -> int: ...
    def patch(self, tensor: int, /) -> tuple[str, str, list[int], ByteArray, ByteArray] | None: ...
    def commit(self, check: bool, /) -> None: ...

class Follower:
    def __init__(self, store: str, trust: StrPath | None, partial: bool, options: Options, /) -> None: ...
    def load(self, step: int | None, /) -> list[tuple[str, str, list[int], ByteArray]]: ...
    def prepare(self, views: Sequence[View], step: int | None, /) -> Update | None: ...
    def held(self) -> dict[str, Any] | None: ...

class Mirror:
    def __init__(
        self, store: str, directory: StrPath, trust: StrPath | None, base: StrPath | None, options: Options, /
    ) -> None: ...
    def prepare(self, step: int | None, /) -> Update | None: ...
    def held(self) -> dict[str, Any] | None: ...

def instruction_sets() -> list[str]: ...
def force_instruction_set(name: str, /) -> None: ...
def loco_contribute(
    theta: Sequence[View],
    local: Sequence[View],
    error: Sequence[View],
    round: int,
    rank: int,
    gate: str,
    key: StrPath | None,
    options: Options,
    /,
) -> bytes: ...
def loco_take_back(error: Sequence[View], bundle: ByteArray, options: Options, /) -> None: ...
def loco_outer_step(
    theta: Sequence[View],
    momentum: Sequence[View],
    bundles: Sequence[ByteArray],
    outer: Outer,
    trust: Sequence[StrPath],
    options: Options,
    /,
) -> str: ...

class LocoTrainer:
    def __init__(
        self,
        store: str | KeyValueStore,
        theta: Sequence[View],
        momentum: Sequence[View],
        error: Sequence[View],
        settings: TrainerSettings,
        options: Options,
        /,
    ) -> None: ...
    def sync(self, local: Sequence[View], /) -> dict[str, Any]: ...
    def head(self) -> tuple[int, str]: ...
    def snapshot(self) -> None: ...
    def clean(self, keep_rounds: int, /) -> int: ...

class Rank:
    def __init__(
        self, store: str, is_leader: bool, settings: PublisherSettings, options: Options, /
    ) -> None: ...
    def capture(
        self, views: Sequence[View], held: dict[str, list[tuple[int, int]]], arrangement: Arrangement, /
    ) -> None: ...
    def serve(self, order: bytes, /) -> bytes: ...
    def lead(
        self,
        ask: Callable[[bytes], list[bytes | None]],
        step: int | None,
        metadata: dict[str, str],
        rewind: bool,
        /,
    ) -> dict[str, Any]: ...
