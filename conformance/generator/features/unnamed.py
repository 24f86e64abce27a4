"""A feature's fields, valid and not, wherever they can occur without its name."""

from itertools import product

from runner.features import IfLacking

from ..edits import Edits
from ..model import sha256
from ..planning import Plans, Setting, in_delta_file, in_inlining_store, in_store, needing, plan
from .commits import onto_small_store
from .forking import in_fork, parent
from .segmenting import cut_files

# A label, the profile, the setting, and the stage of the page. File 0 is config.json, of 14 bytes.
FILE_PAGES: list[tuple[str, str, Setting, str]] = [
    ("base", "delta-file", in_delta_file, "base_files"),
    ("target", "delta-file", in_delta_file, "files"),
    ("stored", "chain", in_store, "files3"),
    ("inlined", "chain", in_inlining_store, "files3"),
    ("parent", "writer", onto_small_store, "files2"),
]
CHAIN_USERS: list[tuple[str, Setting]] = [("chain", in_store), ("writer", onto_small_store)]
OTHER_HASH = sha256(b"of nothing")
# The file's number, its segments and its plain hash.
IN_FILES: dict[str, tuple[int, list[object], bytes | None]] = {
    "valid": (0, [[2, 5, 0]], OTHER_HASH),
    "whole-file": (0, [[0, 14, 0]], OTHER_HASH),
    "plain-hash-alone": (0, [], OTHER_HASH),
    "without-plain-hash": (0, [[2, 5, 0]], None),
    "invalid": (0, [[9, 99, 0], [0, 0, 0]], OTHER_HASH),
    "in-safetensors": (1, [[2, 5, 0]], OTHER_HASH),
    "too-many": (0, [bytes(24)] * (2**16 + 1), OTHER_HASH),
}
IN_CHAIN: dict[str, dict[str, object]] = {
    "tags": {
        "bad-name": [{"name": "latest", "serial": 1}, {"name": "!", "serial": 1}],
        "repeated": [{"name": "a", "serial": 1}] * 2,
        "without-records": [{"name": "a", "serial": 0}, {"name": "b", "serial": 3}],
        "too-many": [{"name": f"t{i:04}", "serial": 1} for i in range(4097)],
    },
    "settings": {
        "excluding-all": {"exclude": ["*"]},
        "repeated": {"bucket": [{"name": "a", "value": ""}] * 2},
        "too-many": {"exclude": ["x"] * 4097},
    },
    "origin": {"valid": parent().origin, "empty": {}, "bad-pin": parent().origin | {"pin": "!"}},
}
ENTRY = {"block": 0, "size": 16, "sha256": OTHER_HASH}
# The fields of `origin`, for an edge that borrows nothing.
IN_EDGE: dict[str, dict[str, object]] = {
    "valid": {"origin": parent().origin, "borrowed": [ENTRY], "origin_files": [{"path": "a", "size": 1}]},
    "without-origin": {"borrowed": [ENTRY]},
    "invalid": {"origin": {}, "borrowed": [ENTRY | {"block": 99, "size": 0}, ENTRY], "origin_files": [{}]},
}


def in_file(stage: str, kind: str) -> Edits:
    """Only the page changes. The blocks and the digests stay those of a plain file."""
    file, segments, plain_hash = IN_FILES[kind]
    return {f"{stage}.files.{file}.segments": segments, f"{stage}.files.{file}.plain_hash": plain_hash}


def in_file_pages() -> Plans:
    for kind, (label, profile, setting, stage) in product(IN_FILES, FILE_PAGES):
        about = f"A file has the feature's fields ({kind.replace('-', ' ')}), and nothing names it ({label})."
        yield plan(f"{profile}/unnamed-{kind}-{label}", about, setting, "FEA-1", "ok", in_file(stage, kind))


def in_chain(feature: str) -> Plans:
    for (kind, value), (profile, setting) in product(IN_CHAIN[feature].items(), CHAIN_USERS):
        about = f"The chain does not name {feature}, and has its field ({kind.replace('-', ' ')})."
        edits = {f"chain.{feature}": value}
        yield plan(f"{profile}/unnamed-{kind}", about, setting, "FEA-1 FEA-12", "ok", edits)


def in_edge(stage: str, kind: str) -> Edits:
    return {f"{stage}.{field}": value for field, value in IN_EDGE[kind].items()}


def in_edges() -> Plans:
    for kind, stage, (profile, setting) in product(IN_EDGE, ("anchor1", "delta2"), CHAIN_USERS):
        about = f"Only the chain names the feature, and {stage} has its fields ({kind.replace('-', ' ')})."
        edits = in_edge(stage, kind)
        if profile == "chain":
            edits |= {"chain.write_features": ["origin"]}
        else:
            about = about.replace("Only the chain", "Nothing")
        yield plan(f"{profile}/unnamed-{kind}-{stage}", about, setting, "FEA-1", "ok", edits)
    for profile, setting in CHAIN_USERS:
        about = "Nothing names the feature, and an anchor's record has a `borrowed_size`."
        edits = {"record1.edges.0.borrowed_size": 16}
        yield plan(f"{profile}/unnamed-borrowed-size", about, setting, "FEA-1", "ok", edits)
    about, edits = "An anchor would borrow, but does not name the feature.", {"anchor1.read_features": []}
    yield plan("chain/unnamed-borrowing", about, in_fork, "FEA-1 EDG-13", "malformed", edits)


def unnamed_xxh3() -> Plans:
    """It has no fields, so what can occur without its name is its hashes."""
    for names in [], ["xxh3"]:
        about = f"A manifest has hashes of the kind xxh3, and names nothing. The chain names {names}."
        edits: Edits = {"layout3.xxh3": True, "manifest3.read_features": None, "chain.write_features": names}
        yield plan(f"chain/unnamed-hashes-{len(names)}", about, in_store, "FEA-19 MAN-4", "mismatch", edits)
    about = "The digests of a delta file are of the kind xxh3."
    yield plan("delta-file/unnamed-hashes", about, in_delta_file, "DLF-12", "mismatch", {"layout.xxh3": True})


def cases() -> Plans:
    yield from (needing("origin", planned, IfLacking.SAME) for planned in in_edges())
    yield from (needing("xxh3", planned, IfLacking.SAME) for planned in unnamed_xxh3())
    edits = in_file("files3", "valid") | {"layout2": cut_files({"config.json": [(2, 5)]})}
    about = "Only the step before names the feature, and both have its fields."
    yield needing("segments", plan("chain/unnamed-after-named", about, in_store, "FEA-1", "ok", edits))
    yield from (needing("segments", planned, IfLacking.SAME) for planned in in_file_pages())
    yield from (needing(feature, it, IfLacking.SAME) for feature in IN_CHAIN for it in in_chain(feature))
