"""Dressing a scenario's stores with features, so that the scenario also tests those.

A dress changes how a store is written, and none of its checkpoints. It fills the fields of all features, and
names some. The others' fields are wrong on purpose, since nothing may look at them (FEA-1).
"""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from runner.cases import Json, Scenario
from runner.features import IfLacking
from runner.files import Tree, write_tree
from runner.trial import Trial

from ..coder import Coder
from ..edits import Editor, Edits
from ..features.commits import CHAIN_FEATURES, WITH_FIELDS_IN_CHAIN
from ..features.forking import parent
from ..features.segmenting import cut_file
from ..keys import Signer
from ..lending import Lender
from ..model import MIB, OPAQUE
from ..planning import Planned, needing
from ..store import Store

# The records that have tags, counted in the order of publishing.
TAGGED = {"Best": 2, "Latest": 8, "a" * 128: 7, "best": 5, "final": 10, "z.9_-": 2}
FILE_RULES = [
    {"glob": "optimizer.pt", "keep_steps": 2, "keep_every": 40},
    {"glob": "*.log", "keep_steps": 3},
    {"glob": "state/", "keep_every": 2**32 + 3},
]
OPTIONS = {"gs_storage_class": "NEARLINE", "sse": "AES256", "storage_class": "STANDARD_IA"}


class Dress(NamedTuple):
    named: tuple[str, ...]
    ids: str
    about: str
    suffix: str = ""
    is_mixed: bool = False  # Every third step has hashes of the kind sha256, though `xxh3` is named.


SEGMENTS = Dress(("segments",), "FEA-4 FEA-12", "Most steps have segments, and those move.")
TAGS = Dress(("tags",), "FEA-8 FEA-12", "The chain has tags.")
MILESTONES = Dress(("file-milestones",), "FEA-15 FEA-12", "The stored policy has file milestones.")
SETTINGS = Dress(("settings",), "FEA-10 FEA-12", "The chain has settings.")
XXH3 = Dress(("xxh3",), "FEA-18 FEA-20", "The store is of the kind xxh3.")
# A store with `xxh3` is another kind of store, so the other features are also crossed without it.
WITH_FIELDS = ("segments", *WITH_FIELDS_IN_CHAIN)
EVERYTHING = Dress(
    WITH_FIELDS, "FEA-12", "The store uses all features that have fields, and is no fork.", "-with-all"
)
BOTH_KINDS = Dress(
    ("xxh3", *WITH_FIELDS),
    "FEA-19 FEA-20",
    "The store uses all features but `origin`, and has steps of both kinds.",
    "-with-all",
    True,
)
FORK = Dress(("origin",), "ORG-11 FEA-12", "The store is a fork, and its anchors borrow.")
FULL_FORK = Dress(
    ("origin", *BOTH_KINDS.named), "ORG-11", "The store is a fork, and uses all features.", "-with-all", True
)
NOTHING = Dress((), "FEA-1 FEA-12", "The store has the fields of all features, and names none.", "-unnamed")
OF_THE_CHAIN = [TAGS, MILESTONES, SETTINGS]
DRESSES = [SEGMENTS, *OF_THE_CHAIN, XXH3, EVERYTHING, BOTH_KINDS, FORK, FULL_FORK, NOTHING]


def with_segments(file: Json, number: int) -> Json:
    """Only those of a small file move from step to step, since moved bytes are slow to encode."""
    size = file["own_size"]
    turn, length = number if size < MIB else 1, 2 * size // 5
    return cut_file(file, [(turn % 3, length), (size - length - turn % 2, length)])


class DressedStore(Store):
    named: Collection[str] = ()
    is_mixed = False

    def add(
        self, step: int, checkpoint: Tree, bases: Sequence[int] = (), dropped: Collection[int] = ()
    ) -> None:
        number = len(self.records) + 1
        dressing = {
            f"layout{number}.files": partial(self.dress_files, number),
            f"layout{number}.xxh3": "xxh3" in self.named and not (self.is_mixed and number % 3 == 2),
        }
        self.edit.edits = dressing | self.edit.edits
        super().add(step, checkpoint, bases, dropped)

    def lender(self) -> Lender | None:
        return parent() if "origin" in self.named else None

    def dress_files(self, number: int, files: list[Json]) -> list[Json]:
        if "segments" not in self.named or number % 4 == 3:
            return [file | {"segments": [[5, 5, 0], [0, 0, 0]], "plain_hash": bytes(32)} for file in files]
        return [
            with_segments(it, number) if it["kind"] == OPAQUE and it["own_size"] > 12 else it for it in files
        ]

    def is_kept(self, number: int) -> bool:
        serial = self.records[number]["serial"] if number in self.records else 0
        return any(record["serial"] == serial for record in self.chain["steps"]) or any(
            page["first_serial"] <= serial <= page["last_serial"] for page in self.chain["pages"]
        )

    def feature_fields(self) -> Json:
        tags = [
            {"name": name, "serial": self.records[number]["serial"]}
            for name, number in TAGGED.items()
            if self.is_kept(number)
        ]
        options = [{"name": name, "value": value} for name, value in OPTIONS.items()]
        policy = self.chain.get("retention") or {}
        names = [name for name in reversed(CHAIN_FEATURES) if name in self.named]
        return {
            "write_features": names + names[1:2],
            "tags": tags if "tags" in self.named else [*tags, {"name": "latest", "serial": 2**62}],
            "origin": {"location": "", "pin": "!"},  # A fork's takes its place.
            "retention": policy | {"files": policy.get("files", []) + FILE_RULES},
            "settings": {
                "bucket": options if "settings" in self.named else options[::-1],
                "exclude": ["*.env", "cache/"],
                "has_anchor_every": 1,
                "anchor_every": 2**32 + 7,
                "plain_containers": "segments" not in self.named,
            },
        }

    def seal(self, edit: Editor) -> bytes:
        plain, self.chain = self.chain, self.chain | self.feature_fields()
        sealed = super().seal(edit)
        self.chain = plain
        return sealed


# While a scenario runs in a dress: that dress, and the stores that have got it.
WORN = ContextVar[tuple[Dress, list[Store]] | None]("worn", default=None)


def new_store(
    edits: Edits | None = None,
    coder: Coder | None = None,
    key: Signer | None = None,
    serials: Sequence[int] = (),
) -> Store:
    """In the dress of the running scenario, if that has one."""
    if (worn := WORN.get()) is None:
        return Store(edits, coder, key, serials=serials)
    store = DressedStore(edits, coder, key, serials=serials)
    store.named, store.is_mixed = worn[0].named, worn[0].is_mixed
    worn[1].append(store)
    return store


def play_in(dress: Dress, play: Callable[[Trial], None], trial: Trial) -> None:
    stores: list[Store] = []
    WORN.set((dress, stores))
    if "origin" in dress.named:
        trial.put(parent().files)
        write_tree(parent().files, trial.directory.parent)  # for the states that are kept aside
    play(trial)
    assert stores, "the scenario makes no store with new_store, so the dress tests nothing"


def dressed(dress: Dress, planned: Planned, if_lacking: IfLacking = IfLacking.SKIPPED) -> Planned:
    """The same scenario, as a case of the dress's features."""

    def make() -> Scenario:
        plain = planned.listing.make()
        assert isinstance(plain, Scenario)
        ids = list(dict.fromkeys(plain.requirements + dress.ids.split()))
        return Scenario(ids, lambda trial: copy_context().run(play_in, dress, plain.play, trial))

    listing = replace(planned.listing, make=make)
    case = Planned(planned.name + dress.suffix, f"{planned.description} {dress.about}", listing)
    if not dress.named:
        return needing(" ".join(WITH_FIELDS), case, IfLacking.SAME, listing.needs_describe)
    return needing(" ".join(dress.named), case, if_lacking, listing.needs_describe)
