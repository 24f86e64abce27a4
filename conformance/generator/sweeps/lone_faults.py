"""Faults that only one check can refuse. In a plainer case, a later check would give the same class."""

from dataclasses import replace

from runner.cases import Case, Json

from ..casework import NEW, OLD, patch_case, restore_case, small_store
from ..coder import DENSE, OVERWRITE, Coder, coded_block
from ..edits import Edits, cut, extend, plus
from ..keys import named_key
from ..loco_casework import replay_case
from ..model import EMPTY_DIRECTORY, MIB, OPAQUE, SAFETENSORS, blocks_of, layout_of
from ..planning import Plans, from_snapshot, in_delta_file, in_store, plan
from ..samples import small
from ..sections import planes
from ..store import Store
from ..suites.layouts import claimed_file
from ..suites.plans import DENSE_A, staged
from ..suites.segments import cut_at, one_file

OLD_BLOCKS, NEW_BLOCKS = ([block.data for block in blocks_of(layout_of(tree))] for tree in (OLD, NEW))
DENSE_HEADER = coded_block(4, DENSE, planes(NEW_BLOCKS[4]), None, NEW_BLOCKS[4])


def unused_spans(bits: int) -> dict[str, Edits]:
    """The block of the wrong span is dense, so that no reader follows it."""
    return {
        "base-first": {"blocks.0": DENSE_A, "spans": [[0, 1, 2**bits], [1, 4, 1]]},
        "first": {"blocks": extend([DENSE_HEADER]), "spans": [[0, 4, 0], [2**bits + 4, 1, 4]]},
    }


def span_fits_one_end(bits: int, long_step: int) -> Case:
    """One of the two steps ends in a dropped file of 2^bits blocks."""
    edits = {
        f"layout{long_step}.files": extend([claimed_file("z", MIB << bits)]),
        "delta2_plan.spans": [[0, 5 + 2**bits, 0]],
    }
    store = Store(edits)
    for step in 1, 2:
        store.add(step, small(step), dropped=[2] * (step == long_step))
    return restore_case("EDG-5", "malformed", store)


def edge_from_later(bits: int) -> Case:
    edits = {
        "record1.edges": lambda edges: [*edges, edges[0] | {"base_serial": 2**bits, "total_size": 10**9}]
    }
    return restore_case("CHN-4", "malformed", small_store(2, edits, serials=(1, 2**bits)))


def first_grant_at(generation: int) -> Case:
    edits = {"envelope.grants.0.generation": generation, "chain.generation": 2**62}
    return restore_case("SIG-2", "malformed", small_store(1, edits, key=named_key("first")))


def base_of_other_length(block: int) -> Case:
    """The base checksum is right for the block that the span names."""
    payload = Coder().overwrite(OLD_BLOCKS[0], NEW_BLOCKS[0], 1)
    coded = coded_block(0, OVERWRITE, payload, OLD_BLOCKS[block], NEW_BLOCKS[0])
    return patch_case(
        "DLF-10", "wrong_base", {"plan.blocks.0": coded, "plan.spans": [[0, 1, block], [1, 4, 1]]}
    )


def dropping(ranges: list[list[int]], outcome: str) -> Case:
    store = Store()
    store.add(1, {f"{i:03}": b"%d" % i for i in range(600)})
    store.records[1]["dropped_files"] = ranges
    return restore_case("CHN-8", outcome, store)


def segments_in(kind: int) -> Case:
    return one_file("FEA-2", "malformed", b"0123456789", {"layout1": cut_at([(5, 2)], kind=kind)})


def many_segments(count: int, size: int) -> Case:
    data = bytes(range(251)) * (count * size // 251 + 1)
    return one_file("FEA-2 FEA-3", "ok", data, {"layout1": cut_at([(i * size, size) for i in range(count)])})


def without_base() -> Case:
    case = patch_case("DLF-10", "not_found wrong_base")
    return replace(case, inputs={"delta": case.inputs["delta"]})


def unfit_bases() -> Plans:
    yield plan("delta-file/lone-no-base", "There is nothing where the base should be.", without_base)
    for name, change in ("opaque", {"files.files.1.kind": OPAQUE}), ("absent", {"files.files": cut(1)}):
        about = f"With `same_tensors`, the file that the base's tensors are in is {name} in the target."
        edits = {"begin.same_tensors": True, **change}
        yield plan(
            f"delta-file/lone-same-tensors-{name}",
            about,
            in_delta_file,
            "DLF-15",
            "malformed wrong_base",
            edits,
        )


def in_directory(layout: Json) -> Json:
    files = [*layout["files"], {"path": "z", "kind": EMPTY_DIRECTORY, "own_size": 0, "data": b""}]
    empty = {"name": "d", "dtype": "U8", "shape": [0], "file": 2, "offset": 0, "size": 0, "data": b""}
    return {"files": files, "tensors": [*layout["tensors"], empty]}


def one_too_small() -> Plans:
    about = "A number is one below what it has to equal."
    edits: Edits = {
        "begin.base_block_count": 4,
        "plan.spans": [[0, 4, 0]],
        "plan.blocks": extend([DENSE_HEADER]),
    }
    yield plan("delta-file/lone-base-block-count", about, in_delta_file, "DLF-10", "wrong_base", edits)
    table = [
        ("manifest3.size", "MAN-3", "malformed"),
        ("manifest3.step", "MAN-6", "malformed"),
        ("delta3.packs.0.size", "EDG-16", "malformed corrupt"),
        ("anchor1_index.runs.0.block_count", "EDG-15", "malformed"),
        ("chain.pages.0.highest_step", "CHN-13", "malformed"),
    ]
    for path, ids, outcomes in table:
        yield plan(f"chain/lone-{path.replace('.', '-')}", about, in_store, ids, outcomes, {path: plus(-1)})
    edits = {"round2.round": 1, "r2c0.round": 1, "r2c2.round": 1}
    yield plan("loco/lone-round-number", about, replay_case, "LOCO-24", "malformed corrupt", edits)
    yield plan(
        "loco/lone-snapshot-number", about, from_snapshot, "LOCO-24", "malformed", {"snapshot.round": 0}
    )


def cases() -> Plans:
    for bits in 8, 16, 32:
        for name, edits in unused_spans(bits).items():
            about = (
                f"A span that no block needs has a {name.replace('-', '_')} that is too large by 2^{bits}."
            )
            yield plan(
                f"delta-file/lone-span-{name}-{bits}",
                about,
                in_delta_file,
                "EDG-5",
                "malformed",
                staged("plan", edits),
            )
            yield plan(
                f"chain/lone-span-{name}-{bits}",
                about,
                in_store,
                "EDG-5",
                "malformed",
                staged("delta2_plan", edits),
            )
        yield plan(
            f"chain/lone-edge-from-2-to-{bits}",
            "A dear edge builds on a later serial, whose low bits are 0.",
            edge_from_later,
            bits,
        )
        yield plan(
            f"signatures/lone-first-grant-{bits}",
            f"The only grant has the generation 2^{bits}.",
            first_grant_at,
            2**bits,
        )
    for bits in 8, 16:
        for end, long_step in ("base", 1), ("target", 2):
            about = f"A span fits its {end}, and is 2^{bits} blocks too long for the other end."
            yield plan(f"chain/lone-span-fits-{end}-{bits}", about, span_fits_one_end, bits, long_step)
    for name, block in ("shorter", 3), ("longer", 4):
        yield plan(
            f"delta-file/lone-base-block-{name}",
            f"A coded block builds on a {name} one.",
            base_of_other_length,
            block,
        )
    ranges = {
        "of-256": ([[1, 256], [300, 290]], "ok"),
        "overlap-past-256": ([[0, 257], [200, 1]], "malformed"),
        "descend-past-256": ([[256, 2], [5, 1]], "malformed"),
    }
    for name, (dropped, outcome) in ranges.items():
        yield plan(
            f"chain/lone-dropped-ranges-{name}",
            f"Of 600 files, {dropped} are dropped.",
            dropping,
            dropped,
            outcome,
        )
    yield from one_too_small()
    edits = {"frames": lambda frames: [{"type": 0, "payload": b""}, *frames]}
    yield plan(
        "delta-file/lone-type-0-first",
        "A frame of type 0 comes before the begin frame.",
        in_delta_file,
        "DLF-4",
        "malformed",
        edits,
    )
    about = "An empty tensor is in an empty directory."
    yield plan(
        "delta-file/lone-tensor-in-directory",
        about,
        in_delta_file,
        "MOD-6",
        "malformed",
        {"layout": in_directory},
    )
    about = "The base is one file, and the list has that and an empty directory."
    yield plan(
        "delta-file/lone-file-for-directory",
        about,
        patch_case,
        "DLF-10",
        "wrong_base",
        {"base": b"x"},
        {"a": b"x", "b": None},
    )
    yield from unfit_bases()
    yield plan("segments/lone-in-safetensors", "A safetensors file has a segment.", segments_in, SAFETENSORS)
    yield plan("segments/scale-far-segments", "Segments start past 2^16.", many_segments, 3, 70_000)
    yield plan("segments/large-most-segments", "A file has 65,536 segments.", many_segments, 2**16, 1)
