"""Fields that are wrong only in their high bits, and hashes that are wrong in one word.

A reader that cuts such a field short, or compares part of a hash, finds nothing wrong.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from runner.cases import Case, Json

from ..casework import OLD, patch_case, restore_case, small_store
from ..delta_file import END
from ..edits import Edits, flip, plus, toggle
from ..flat import little
from ..keys import named_key
from ..loco_casework import replay_case, step_case
from ..planning import Plans, Setting, from_snapshot, in_delta_file, in_store, paged_store, plan
from ..store import grant
from ..suites.plans import DENSE_A

U8, U16, U32, U64 = (3, 4, 7), (0, 8, 15), (8, 16, 24, 31), (8, 16, 32, 63)
FIRST, SECOND = named_key("first"), named_key("second")


class Field(NamedTuple):
    name: str
    path: str
    bits: tuple[int, ...]
    ids: str
    outcomes: str
    change: Callable[[int], Any] = plus


def number_at(offset: int, size: int) -> Callable[[int], Callable[[bytes], bytes]]:
    def add(amount: int, data: bytes) -> bytes:
        number = int.from_bytes(data[offset : offset + size], "little") + amount
        return data[:offset] + little(number, size) + data[offset + size :]

    return lambda amount: lambda data: add(amount, data)


def size_of_payload(field: str) -> Callable[[int], Callable[[Json], Json]]:
    return lambda amount: lambda entry: entry | {field: len(entry["payload"]) + amount}


def just(amount: int) -> int:
    return amount


def plan_fields(stage: str, wrong_base: str) -> list[Field]:
    blocks = f"{stage}.blocks"
    return [
        Field("span-first", f"{stage}.spans.0.0", U64, "EDG-5", "malformed"),
        Field("span-count", f"{stage}.spans.0.1", U64, "EDG-5", "malformed"),
        Field("span-base-first", f"{stage}.spans.0.2", U64, "EDG-5", "malformed"),
        Field("block", f"{blocks}.1.block", U64, "DLF-7 EDG-14", "malformed"),
        Field("base-checksum", f"{blocks}.0.base_checksum", U64, "EDG-11", wrong_base, toggle),
        Field("result-checksum", f"{blocks}.0.result_checksum", U64, "EDG-12", "mismatch", toggle),
        Field(
            "dense-base-checksum",
            f"{blocks}.0",
            U64,
            "EDG-8",
            "malformed",
            lambda n: DENSE_A | {"base_checksum": n},
        ),
        Field("encoding", f"{blocks}.0.encoding", U8, "EDG-7", "unsupported"),
        Field("reserved-byte", f"{blocks}.0.reserved_byte", U8, "EDG-8", "malformed", just),
        Field("reserved-short", f"{blocks}.0.reserved_short", U16, "EDG-8", "malformed", just),
        Field(
            "payload-size",
            f"{blocks}.1",
            U32,
            "DLF-6 EDG-16",
            "malformed limit corrupt",
            size_of_payload("payload_size"),
        ),
    ]


def layout_fields(stage: str) -> list[Field]:
    return [
        Field("file-kind", f"{stage}.files.0.kind", U8, "MOD-4", "unsupported"),
        Field("tensor-file", f"{stage}.tensors.2.file", U32, "MOD-6", "malformed"),
        Field("tensor-offset", f"{stage}.tensors.2.offset", U64, "MOD-10", "malformed limit"),
        Field("first-tensor-offset", f"{stage}.tensors.0.offset", U64, "MOD-10", "malformed limit"),
        Field("dimension", f"{stage}.tensors.0.shape.1", U64, "MOD-8", "malformed"),
    ]


def directory_of_size(amount: int) -> Callable[[list[Json]], list[Json]]:
    return lambda files: [*files, {"path": "z", "kind": 3, "own_size": amount, "data": b""}]


DELTA_FILE = [
    *plan_fields("plan", "wrong_base"),
    *layout_fields("layout"),
    Field("frame-type", "frames.5.type", U32, "DLF-3 DLF-4", "unsupported malformed"),
    Field("frame-size", "frames.5", U32, "DLF-1 LIM-2", "corrupt limit", size_of_payload("size")),
    Field("run-count", "frames.5.payload", U64, "DLF-6", "malformed", number_at(0, 8)),
    Field("base-block-count", "begin.base_block_count", U64, "DLF-10", "wrong_base limit"),
    Field("kept-checksum", "end.kept_checksum", U64, "DLF-11", "wrong_base", toggle),
    Field("base-file-size", "base_files.files.0.own_size", U64, "DLF-10", "wrong_base limit"),
    Field("base-header-size", "base_files.files.1.own_size", U64, "DLF-10", "wrong_base limit"),
    Field(
        "base-directory-size",
        "base_files.files",
        U64,
        "MOD-5",
        "malformed limit wrong_base",
        directory_of_size,
    ),
    Field(
        "base-header-length",
        "base",
        U64,
        "DLF-10",
        "wrong_base",
        lambda n: OLD | {"model.safetensors": number_at(0, 8)(n)(OLD["model.safetensors"] or b"")},
    ),
]

STORE = [
    *plan_fields("delta3_plan", "mismatch"),
    *layout_fields("layout3"),
    Field("manifest-step", "manifest3.step", U64, "MAN-6", "malformed limit"),
    Field("manifest-size", "manifest3.size", U64, "MAN-3", "malformed limit"),
    Field("record-step", "record3.step", U64, "MAN-6", "malformed limit"),
    Field("item-checksum", "items3.0.checksum", U64, "RED-4", "mismatch", toggle),
    *(
        Field(f"size-of-{stage}", f"{stage}_ref.size", U64, "OBJ-6", "corrupt limit")
        for stage in ("manifest3", "digests3", "delta3", "anchor1", "delta3_index", "page1")
    ),
    Field("anchor-block-count", "anchor1.block_count", U64, "EDG-3", "malformed limit"),
    Field("anchor-base-block-count", "anchor1.base_block_count", U64, "EDG-1", "malformed limit", just),
    Field("block-count", "delta3.block_count", U64, "EDG-3", "malformed limit"),
    Field("base-block-count", "delta3.base_block_count", U64, "EDG-3", "malformed limit"),
    Field("pack-first-block", "delta3.packs.0.first_block", U64, "EDG-14", "malformed"),
    Field("pack-last-block", "delta3.packs.0.last_block", U64, "EDG-14", "malformed"),
    Field("pack-size", "delta3.packs.0.size", U64, "EDG-16", "malformed limit corrupt"),
    Field("index-block", "delta3_index.blocks.1.block", U64, "EDG-16", "malformed"),
    Field("index-middle-block", "anchor1_index.blocks.1.block", U64, "EDG-10", "malformed"),
    Field("run-block-count", "delta3_index.runs.0.block_count", U64, "EDG-15", "malformed"),
    Field("base-serial", "record3.edges.0.base_serial", U64, "CHN-5", "malformed"),
    Field("anchor-base-serial", "record1.edges.0.base_serial", U64, "CHN-4", "malformed"),
    Field("dropped-first", "record3.dropped_files", U32, "CHN-8", "malformed", lambda n: [[n, 1]]),
    Field("dropped-count", "record3.dropped_files", U32, "CHN-8", "malformed", lambda n: [[0, n + 1]]),
    Field("key-count", "envelope.count", U32, "CHN-2", "malformed limit", just),
    Field("body-size", "envelope.size", U32, "CHN-2", "malformed limit"),
    Field("page-level", "chain.pages.0.level", U8, "CHN-12", "malformed limit"),
    *(
        Field(f"page-{bound}", f"chain.pages.0.{bound}", U64, "CHN-13", "malformed limit")
        for bound in ("first_serial", "last_serial", "lowest_step", "highest_step")
    ),
]


def in_rotated_store(ids: str, outcomes: str, edits: Edits) -> Case:
    store = small_store(1, edits, key=FIRST)
    store.chain["generation"] = 4
    store.rotate(SECOND)
    return restore_case(ids, outcomes, store, trust=FIRST)


SIGNED = [
    Field("first-grant-generation", "envelope.grants.0.generation", U64, "SIG-2", "malformed"),
    Field(
        "grant-generation",
        "envelope.grants.1",
        U64,
        "SIG-4",
        "malformed",
        lambda n: grant(FIRST, SECOND, n + 5),
    ),
    Field("unsigned-grant-generation", "envelope.grants.1.generation", U64, "SIG-3", "untrusted malformed"),
]

BUNDLE = [
    Field("version", "c1.profile_version", U32, "LOCO-18", "unsupported"),
    Field("round", "c1.round", U64, "LOCO-7", "conflict limit"),
    Field("rank", "c1.rank", (16, 32, 63), "LIM-2", "limit"),
    Field("gate", "c1.gate", U8, "LOCO-19", "unsupported"),
    Field("payload-size", "c1.packs.0.payload_sizes.2", U32, "LOCO-22", "corrupt limit"),
    Field("entry-checksum", "c1_block2_bytes", U64, "LOCO-35", "mismatch", number_at(0, 8)),
    Field("entry-count", "c1_block2.count", (8, 16), "LOCO-9", "malformed"),
]

ROUNDS = [
    Field("round-version", "round2.profile_version", U32, "LOCO-18", "unsupported"),
    Field("round-number", "round2.round", U64, "LOCO-24", "malformed limit"),
    Field("member-rank", "round2.members.1.1", (16, 32, 63), "LIM-2", "limit"),
    Field("divisor", "round2.divisor", (16, 24, 31), "LIM-2", "limit"),
    Field("rank-of-member", "r2c2.rank", U64, "LOCO-27", "malformed limit"),
    Field("round-of-member", "r2c2.round", U64, "LOCO-27", "malformed conflict limit"),
]
SNAPSHOT = [Field("snapshot-round", "snapshot.round", U64, "LOCO-24", "malformed limit")]


def with_frame_hash(ids: str, outcomes: str, edits: Edits) -> Case:
    (change,) = edits.values()
    return patch_case(ids, outcomes, {"delta": lambda data: data[:-32] + change(data[-32:])})


def with_chain_hash(ids: str, outcomes: str, edits: Edits) -> Case:
    (change,) = edits.values()
    return in_store(ids, outcomes, {"chain_stored": lambda data: data[:-32] + change(data[-32:])})


def selecting_manifest(ids: str, outcomes: str, edits: Edits) -> Case:
    (change,) = edits.values()
    store = paged_store({})
    return restore_case(ids, outcomes, store, select=change(store.records[3]["manifest"]["sha256"]))


# A profile, a setting, a path, the size of the hash or id there, ids and outcomes.
HASHES: list[tuple[str, Setting, str, int, str, str]] = [
    ("delta-file", in_delta_file, "end.weights_digest", 32, "DLF-12", "mismatch"),
    ("delta-file", in_delta_file, "end.checkpoint_digest", 32, "DLF-12", "mismatch"),
    ("delta-file", with_frame_hash, "frame.hash", 32, "DLF-2", "corrupt"),
    ("chain", with_chain_hash, "chain.hash", 32, "CHN-1", "corrupt"),
    ("chain", selecting_manifest, "selected.manifest", 32, "RED-3", "not_found"),
    ("chain", in_store, "delta3_ref.sha256", 32, "OBJ-6", "corrupt"),
    ("chain", in_store, "delta3_index.runs.0.sha256", 32, "EDG-18", "corrupt"),
    ("chain", in_store, "delta3.target", 32, "EDG-2", "malformed"),
    ("chain", in_store, "delta3.base", 32, "EDG-2", "malformed"),
    ("chain", in_store, "delta2.target", 32, "EDG-2", "malformed"),
    ("chain", in_store, "delta2.base", 32, "EDG-2", "malformed"),
    ("chain", in_store, "items3.4.hash", 32, "RED-4", "mismatch"),
    ("chain", in_store, "manifest3.weights_digest", 32, "MAN-4", "mismatch"),
    ("chain", in_store, "manifest3.checkpoint_digest", 32, "MAN-4", "mismatch"),
    ("chain", in_store, "manifest3.run", 16, "MAN-6", "malformed"),
    ("signatures", in_rotated_store, "envelope.grants.0.signature", 64, "SIG-2", "malformed"),
    ("loco", step_case, "c1.theta", 32, "LOCO-6", "wrong_base"),
    ("loco", step_case, "c1.packs.0.sha256", 32, "LOCO-14", "corrupt"),
    ("loco", step_case, "c1_envelope.run", 16, "LOCO-7", "conflict"),
    ("loco", replay_case, "round0.theta", 32, "LOCO-25", "wrong_base"),
    ("loco", replay_case, "round2.parent", 32, "LOCO-26", "rollback"),
    ("loco", replay_case, "round2.members.1.0", 32, "LOCO-27", "corrupt"),
    ("loco", replay_case, "round2.theta", 32, "LOCO-28", "mismatch"),
    ("loco", replay_case, "round2.momentum", 32, "LOCO-28", "mismatch"),
    ("loco", replay_case, "r2c2_envelope.run", 16, "LOCO-27", "malformed conflict"),
    ("loco", from_snapshot, "round0_envelope.run", 16, "LOCO-29", "rollback"),
    ("loco", from_snapshot, "snapshot_envelope.run", 16, "LOCO-29", "rollback"),
]

STORE_HEADERS = ["envelope.header", "delta3_header"]
STORE_HEADERS += [f"{stage}_bytes" for stage in ("page1", "manifest3", "files3", "tensors3", "digests3")]
STORE_HEADERS += [f"{stage}_bytes" for stage in ("anchor1", "delta3", "delta3_index")]
HEADERS: list[tuple[str, Setting, list[str]]] = [
    ("delta-file", in_delta_file, ["preamble", "base_files_bytes", "files_bytes", "tensors_bytes"]),
    ("chain", in_store, STORE_HEADERS),
    ("loco", step_case, ["c1_envelope.header", "c1_pack"]),
    ("loco", from_snapshot, ["round2_envelope.header", "snapshot_envelope.header"]),
]
# The rule for each of a header's bytes.
HEADER_RULES = ["OBJ-1"] * 8 + ["OBJ-3"] * 2 + ["VER-1"] * 2 + ["OBJ-2"] * 4


def cases() -> Plans:
    settings: list[tuple[str, Setting, list[Field]]] = [
        ("delta-file", in_delta_file, DELTA_FILE),
        ("chain", in_store, STORE),
        ("signatures", in_rotated_store, SIGNED),
        ("loco", step_case, BUNDLE),
        ("loco", replay_case, ROUNDS),
        ("loco", from_snapshot, SNAPSHOT),
    ]
    for profile, setting, fields in settings:
        for field, bit in [(each, bit) for each in fields for bit in each.bits]:
            about = f"The field ({field.name}) is off by 2^{bit}, and right in all its lower bits."
            edits = {field.path: field.change(2**bit)}
            yield plan(f"{profile}/wide-{field.name}-{bit}", about, setting, field.ids, field.outcomes, edits)
    for profile, setting, path, size, ids, outcomes in HASHES:
        for byte in sorted({0, size // 2 - 1, size // 2, size - 1}):
            about = f"Only byte {byte} of {path} is wrong."
            name = f"{profile}/wide-{path.replace('.', '-')}-byte-{byte}"
            yield plan(name, about, setting, ids, outcomes, {path: flip(byte, 0x80)})
    for profile, setting, paths in HEADERS:
        for path, (byte, rule) in ((path, rule) for path in paths for rule in enumerate(HEADER_RULES)):
            outcome, label = "unsupported" if rule == "VER-1" else "malformed", path.replace(".", "-")
            about = f"Only byte {byte} of an object's header ({label}) is wrong."
            yield plan(
                f"{profile}/wide-header-{label}-{byte}",
                about,
                setting,
                rule,
                outcome,
                {path: flip(byte, 0x80)},
            )
    about = "The last frame has an unknown type, and so the file has no end."
    edits = {f"frames.{END - 1}.type": END + 1}
    yield plan(
        "delta-file/wide-last-frame-type", about, in_delta_file, "DLF-3 DLF-1", "unsupported corrupt", edits
    )
