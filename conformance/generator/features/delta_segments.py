"""`delta-segments` in the base, in the target and in both, with the shapes and faults of `segments`."""

from itertools import product

from runner.cases import Case
from runner.features import IfLacking
from runner.files import Tree

from ..casework import patch_case
from ..coder import Coder
from ..edits import Edits, flip, plus
from ..keys import named_key
from ..model import LEAF, MIB, digests_of, item_digests, layout_of
from ..planning import Plans, needing, plan
from ..samples import patterned
from .segmenting import Places, cut_files
from .segments import BAD_PLACES, CUT, PATHS, all_places, mixed, places_in_mixed

# The stages of each end's layout and of its file page, and its version of mixed().
ENDS = {"base": ("base_layout", "base_files", 1), "target": ("layout", "files", 2)}


def cutting(*ends: str) -> Edits:
    return {ENDS[end][0]: cut_files(places_in_mixed(ENDS[end][2])) for end in ends}


def of_mixed(ids: str, outcomes: str, edits: Edits, is_signed: bool = False) -> Case:
    key = named_key("first") if is_signed else None
    return patch_case(ids, outcomes, edits, mixed(1), mixed(2), key=key, trust=key)


def of_files(files: list[tuple[int, Places]], edits: Edits | None = None, outcomes: str = "ok") -> Case:
    """Files of these sizes have the same segments at both ends."""
    cut = cut_files({f"{number:03}": places for number, (_, places) in enumerate(files) if places})
    old, new = (
        Tree({f"{number:03}": patterned(size, version) for number, (size, _) in enumerate(files)})
        for version in (1, 2)
    )
    edits = {"base_layout": cut, "layout": cut} | (edits or {})
    return patch_case("FEA-23 FEA-24", outcomes, edits, old, new, Coder(run_blocks=1))


def shapes() -> Plans:
    for ends in ["base"], ["target"]:
        about = f"Tensors move within three files. Only those of the {ends[0]} have segments."
        yield plan(f"delta-file/only-in-{ends[0]}", about, of_mixed, "FEA-23", "ok", cutting(*ends))
    about = "Tensors move within three files, and the delta file is signed."
    yield plan("signatures/moved", about, of_mixed, "FEA-23 SIG-7", "ok", cutting(*ENDS), True)
    for count in 1, 2:
        about = f"The feature is named, and no file has segments. The list has the name {count} times."
        edits: Edits = {"begin.read_features": ["delta-segments"] * count}
        yield plan(f"delta-file/named-and-unused-{count}", about, of_mixed, "FEA-23", "ok", edits)
    about = "Files of four bytes are cut in every way there is."
    yield plan("delta-file/order-every-cut", about, of_files, [(4, places) for places in all_places(4)])
    for size in LEAF - 1, LEAF, LEAF + 1, MIB, MIB + 1:
        about = f"The bytes before a segment, the segment and the bytes after it are {size} each."
        yield plan(f"delta-file/scale-pieces-of-{size}", about, of_files, [(3 * size, [(size, size)])])
    about, edits = (
        "The target is one file, with a segment.",
        {"begin.single_file": True, "base": patterned(9, 1)},
    )
    yield plan("delta-file/single-file", about, of_files, [(9, [(2, 4)])], edits)


def faults_of_lists() -> Plans:
    """Only the page has the fault, and the blocks are those of one valid segment."""
    for (end, (_, page, _)), (name, places) in product(ENDS.items(), BAD_PLACES.items()):
        about = f"A file of 100 bytes in the {end} has the segments {places}."
        edits: Edits = {f"{page}.files.0.segments": [[offset, size, 0] for offset, size in places]}
        # Such a list may also give the base another number of blocks.
        outcomes = "malformed wrong_base" if end == "base" else "malformed"
        yield plan(f"delta-file/lone-{name}-in-{end}", about, of_files, [(100, [(5, 5)])], edits, outcomes)
    for end, (layout, page, _) in ENDS.items():
        about, count = f"A file in the {end} has 65,537 segments.", 2**16 + 1
        edits = {f"{page}.files.0.segments": [[offset, 1, 0] for offset in range(count)]}
        yield plan(
            f"delta-file/scale-too-many-in-{end}", about, of_files, [(count, [(5, 5)])], edits, "limit"
        )
        about = f"The header of a safetensors file in the {end} has a segment, and all else agrees."
        edits = {layout: cut_files({"model.safetensors": [(2, 4)]})}
        yield plan(
            f"delta-file/lone-safetensors-in-{end}", about, of_mixed, "FEA-23 FEA-2", "malformed", edits
        )
        for name, value in ("absent", None), ("false", flip(0)):
            about = f"A `plain_hash` in the {end} is {name}."
            edits = cutting(*ENDS) | {f"{page}.files.{CUT[0]}.plain_hash": value}
            yield plan(f"delta-file/plain-hash-{name}-in-{end}", about, of_mixed, "FEA-24", "ok", edits)


def wrong_results() -> Plans:
    uncut = layout_of(mixed(2))
    cut = cut_files(places_in_mixed(2))(uncut)
    table: dict[str, tuple[str, str, str, Edits]] = {
        "digest-of-blocks": (
            "The checkpoint digest takes the hashes that a manifest has for the cut items.",
            "FEA-24 DLF-12",
            "mismatch",
            {"end.checkpoint_digest": digests_of(uncut, item_digests(cut))["checkpoint_digest"]},
        ),
        "digest-of-false-plain-hash": (
            "The checkpoint digest agrees with a false `plain_hash`.",
            "FEA-24 DLF-12",
            "mismatch",
            {f"layout.files.{CUT[1]}.plain_hash": flip(0)},
        ),
        "block-count": (
            "`base_block_count` is one too high.",
            "FEA-23 DLF-10",
            "wrong_base",
            {"begin.base_block_count": plus(1)},
        ),
        "kept-piece": (
            "The base has other bytes after a segment, which the delta keeps.",
            "FEA-23 DLF-11",
            "wrong_base",
            {"base": lambda old: old | {PATHS[CUT[0]]: flip(-1)(old[PATHS[CUT[0]]])}},
        ),
        "short-base": (
            "A file of the base ends within its segment.",
            "FEA-23 DLF-10",
            "wrong_base",
            {"base": lambda old: old | {PATHS[CUT[0]]: b"short"}},
        ),
    }
    for name, (about, ids, outcomes, edits) in table.items():
        yield plan(f"delta-file/lone-{name}", about, of_mixed, ids, outcomes, cutting(*ENDS) | edits)


def cases() -> Plans:
    for sweep in shapes, faults_of_lists, wrong_results:
        yield from (needing("delta-segments", planned) for planned in sweep())
    about = "Tensors move within three files, between files of every other kind."
    planned = plan("delta-file/moved", about, of_mixed, "FEA-23 FEA-24 VER-2", "ok", cutting(*ENDS))
    yield needing("delta-segments", planned, IfLacking.REFUSED)
    about, edits = (
        "The base's blocks are counted by its segments, and nothing names the feature.",
        cutting("base"),
    )
    planned = plan(
        "delta-file/unnamed-and-used",
        about,
        of_mixed,
        "FEA-1 DLF-10",
        "wrong_base malformed",
        edits | {"begin.read_features": None},
    )
    yield needing("delta-segments", planned, IfLacking.SAME)
