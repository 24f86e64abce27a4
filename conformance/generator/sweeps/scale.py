"""Counts and sizes: each row of spec/limits.md at its limit, or as near as a test can go."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from random import Random

import zstandard
from runner.cases import Case, Json
from runner.files import ZEROS, Pieces, Tree

from ..casework import (
    answers,
    fingerprints,
    patch_case,
    patch_request,
    restore_case,
    restore_request,
    small_store,
    under,
)
from ..coder import DENSE_XOR, Coder, chunks
from ..delta_file import delta_file
from ..edits import Editor, Edits, pad_to
from ..flat import Style, flatten
from ..loco_casework import replay_case
from ..model import (
    EMPTY_DIRECTORY,
    KIB,
    LEAF,
    MIB,
    OPAQUE,
    SAFETENSORS,
    Tensors,
    checksum,
    item_digests,
    item_hash,
    layout_of,
    record_hash,
    safetensors,
    sha256,
    text,
    u64,
    with_header,
)
from ..objects import PAGE_FIELDS, header
from ..planning import Plans, in_delta_file, in_inlining_store, in_store, lasting, plan
from ..samples import model, patterned, small
from ..sections import sized, stored, zstd, zstd_blocks, zstd_header
from ..store import Store
from ..suites import layouts

COMPACT = Style(share=True, vtables_last=True)
MANY = 2**16 + 300
NOTHING: Json = {"hash": item_hash(b""), "checksum": checksum(b"")}


def in_both(profile: str, ids: str, old: Tree, new: Tree, coder: Coder, same_tensors: bool = False) -> Case:
    if profile == "delta-file":
        return patch_case(ids, "ok", {"begin.same_tensors": same_tensors}, old, new, coder)
    store = Store(coder=coder)
    store.add(1, old)
    store.add(2, new)
    return restore_case(ids, "ok", store)


def marked_blocks(size: int, version: int) -> list[bytes]:
    """Each leaf repeats one byte, unlike its neighbours'. Versions differ in every third block."""
    leaves = [bytes([value]) * LEAF for value in range(min(251, size // LEAF + 1) + version)]
    marks = [leaves[leaf % 251 + version * (leaf // 16 % 3 == 0)] for leaf in range(-(-size // LEAF))]
    return [b"".join(part)[: size - number * MIB] for number, part in enumerate(chunks(marks, 16))]


def marked(size: int, version: int) -> bytes:
    return b"".join(marked_blocks(size, version))


def in_pieces(tensors: dict[str, list[bytes]]) -> tuple[Json, Pieces]:
    """A layout and its one file, of the blocks of each tensor. Nothing of a tensor's size is copied."""
    listed, entries, end = [], {}, 0
    for name, blocks in tensors.items():
        size = sum(map(len, blocks))
        entries[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        place = {"file": 0, "offset": end, "size": size}
        listed.append({"name": name, "dtype": "U8", "shape": [size], **place, "pieces": blocks})
        end += size
    own = with_header(json.dumps(entries, separators=(",", ":")).encode())
    file = {"path": "model.safetensors", "kind": SAFETENSORS, "own_size": len(own), "data": own}
    layout = {"files": [file], "tensors": sorted(listed, key=lambda tensor: str(tensor["name"]))}
    return layout, Pieces([own, *(block for blocks in tensors.values() for block in blocks)])


def by_leaves(content: bytes) -> bytes:
    return sized(1, zstd_header(len(content)) + zstd_blocks(content, LEAF))


def items_of_sizes(profile: str, sizes: Iterable[int]) -> Case:
    (base, old), (target, new) = (in_pieces({f"w{n}": marked_blocks(n, v) for n in sizes}) for v in (0, 1))
    coder = Coder(encodings=(DENSE_XOR,), methods=(by_leaves,), packs=2, run_blocks=5)
    ids, expect = ["DIG-1", "DIG-2", "MOD-14"], [{"outcome": "ok", "files": {"out/model.safetensors": new}}]
    if profile == "delta-file":
        delta = delta_file(base, target, coder, Editor())
        return Case(
            ids, patch_request("delta", None), expect, {"delta": delta, "base/model.safetensors": old}
        )
    store = Store({"layout1": base, "layout2": target}, coder)
    store.add(1, {})
    store.add(2, {})
    return Case(ids, restore_request(None, None), expect, under("store", store.commit()))


def short_items(profile: str) -> Case:
    """SHA-256 and XXH3 have code of their own for many short lengths."""
    rng, sizes = Random(0), [*range(300), *range(1020, 1030), 2048, 2049]
    new = model({"w" * size: ("U8", [size], rng.randbytes(size)) for size in sizes if size <= 1024})
    return in_both(profile, "DIG-1 DIG-2", {}, new | {str(n): rng.randbytes(n) for n in sizes[-12:]}, Coder())


def tiny_tensors(count: int, version: int) -> Tree:
    """Version 1 changes each tensor, and version 2 has the contents in reverse."""
    numbers = [range(count), range(2**20, 2**20 + count), range(count - 1, -1, -1)][version]
    tensors: Tensors = {
        f"{i:05x}" if version < 2 else f"r{i:05x}": ("U8", [3], n.to_bytes(3)) for i, n in enumerate(numbers)
    }
    return model(tensors)


def compressed_if_long(content: bytes) -> bytes:
    """The header of so many tensors would not fit a run otherwise."""
    return sized(1, zstandard.compress(content)) if len(content) > 999 else stored(content)


def many_blocks(profile: str, count: int, version: int, coder: Coder) -> Case:
    old, new = tiny_tensors(count, 0), tiny_tensors(count, version)
    return in_both(
        profile,
        "EDG-19 LIM-1",
        old,
        new,
        replace(coder, encodings=(DENSE_XOR,), methods=(compressed_if_long,), style=COMPACT),
        version == 1,
    )


def many_files(profile: str) -> Case:
    old, new = ({f"{i % 7}/{i}": b"%d" % (i * n) for i in range(300)} | small(n) for n in (1, 2))
    return in_both(profile, "LIM-1", {**old}, {**new}, Coder(page_entries=1, stored_pages=True))


def many_base_files() -> Case:
    folders = [{"path": f"{i:05x}", "kind": EMPTY_DIRECTORY} for i in range(MANY)]
    edits = {"base_files.files": lambda files: [*folders, *files], "base_files.style": COMPACT}
    return patch_case("DLF-10 LIM-1", "ok", edits)


def many_dropped_ranges() -> Case:
    store = Store()
    store.add(1, {f"{i:03}": b"%d" % i for i in range(600)}, dropped=[*range(1, 600, 2)])
    return restore_case("CHN-8", "ok", store)


def many_records(page_size: int, wanted: int, edges: int = 1) -> Case:
    store = Store(coder=Coder(encodings=(DENSE_XOR,)))
    for step in range(1, 301):
        store.add(
            step, {"counter": step.to_bytes(2)}, range(step - 1, step - 1 - edges, -1) if step == 300 else ()
        )
    while page_size and len(store.chain["steps"]) > page_size:
        store.fold("steps", page_size)
    return restore_case("LIM-1", "ok", store, wanted, wanted)


def stamped_pages(kind: str, entries: list[Json], count: int) -> list[bytes]:
    """Copies of one page, each with a number in place of `@@`. Encoding each would take minutes."""
    page = header(kind) + flatten(kind, {PAGE_FIELDS[kind]: entries}, COMPACT)
    return [page.replace(b"~@@~", b"~%02d~" % number) for number in range(count)]


def after_empty_items(as_tensors: bool, files_past_limit: int = 0) -> Case:
    """Nearly 2^20 empty files, or 2^20 empty tensors, are dropped. A model with one tensor follows them."""
    rows, pages = 2**14 if as_tensors else 2**14 - 1, 64
    names = [f"~@@~{row:05}" for row in range(rows)]
    kept: Tree = {"~~.safetensors": safetensors({"~~": ("U8", [4], b"last")})}
    spare = 2**20 - 1 - rows * pages + files_past_limit
    layout = layout_of(
        kept
        | ({"0.safetensors": safetensors({})} if as_tensors else {f"~99~{i:02}": b"" for i in range(spare)})
    )
    store, digests = Store(coder=Coder(stored_pages=True)), item_digests(layout)
    (tensor,) = layout["tensors"]
    last_record = record_hash(tensor, digests[0])
    files = [
        text(f["path"]) + u64(f["kind"]) + u64(f["own_size"]) + d["hash"]
        for f, d in zip(layout["files"], digests[1:], strict=True)
    ]
    all_names = [name.replace("@@", f"{page:02}") for page in range(pages) for name in names]
    if as_tensors:
        empty: Json = {"dtype": "U8", "shape": [0], "size": 0}
        tail = text("U8") + u64(1) + u64(0) + u64(0) + NOTHING["hash"] + b"\2"
        records = [sha256(text(name) + tail) for name in all_names]
        stamped = stamped_pages("TensorPage", [{"name": name, **empty} for name in names], pages)
        dropped = ["0.safetensors"]
    else:
        records, tail = [], u64(OPAQUE) + u64(0) + NOTHING["hash"]
        files = [text(name) + tail for name in all_names] + files
        stamped = stamped_pages("FilePage", [{"path": name, "kind": OPAQUE} for name in names], pages)
        dropped = all_names + [file["path"] for file in layout["files"][:-1]]
    placed = b"".join(bytes(16) + record for record in records) + u64(len(files) - 1) + u64(0) + last_record
    count = u64(len(records) + 1)
    refs = [store.page("manifests", "stamped", page) for page in stamped]
    (empties,) = stamped_pages("DigestPage", [NOTHING] * rows, 1)
    empty_digests = [store.page("manifests", "empties", empties)] * pages
    position = 0 if as_tensors else 1
    store.edit.edits = {
        "layout1": layout,
        "tensors1.tensors.0.file": len(files) - 1,
        "digests1_cuts": lambda cuts: [cuts[0][:1], cuts[0][1:]],
        "manifest1.digest_pages": lambda own: [*own[:position], *empty_digests, *own[position:]],
        f"manifest1.{'tensor' if as_tensors else 'file'}_pages": lambda own: refs + own,
        "manifest1.weights_digest": sha256(count + b"".join(records) + last_record + b"\3"),
        "manifest1.checkpoint_digest": sha256(u64(len(files)) + b"".join(files) + count + placed + b"\4"),
        "record1.dropped_files": [[0, 1]] if as_tensors else [[0, 2**16], [2**16, len(dropped) - 2**16]],
    }
    store.add(1, {})
    expect = [{"outcome": "ok", "files": fingerprints(under("out", kept)), "dropped_files": dropped}]
    case = Case(
        ["LIM-1", "MOD-6", "CHN-8"], restore_request(None, None), expect, under("store", store.commit())
    )
    return replace(case, requirements=["LIM-2"], expect=answers("limit", dict)) if files_past_limit else case


def past_4_gib() -> tuple[Json, Pieces]:
    """A layout and its one file. A tensor of mostly zeros passes 4 GiB, and another follows it."""
    blocks = [ZEROS] * 4099
    for value, number in enumerate([0, 1, 2047, 2048, 4095, 4096, 4097], 1):
        blocks[number] = bytes([value]) * MIB
    return in_pieces({"a": blocks, "b": [bytes(range(16))]})


def base_past_4_gib() -> Case:
    layout, content = past_4_gib()
    new = model(
        {"b": ("U8", [16], bytes(range(15)) + b"!"), "c": ("U8", [MIB], layout["tensors"][0]["pieces"][4097])}
    )
    case = patch_case("DLF-10 LIM-1", "ok", {"base_layout": layout}, new=new)
    return replace(case, inputs={"delta": case.inputs["delta"], "base/model.safetensors": content})


def result_past_4_gib() -> Case:
    layout, content = past_4_gib()
    store = Store({"layout1": layout}, Coder(methods=(cache(zstd),), run_blocks=1000))
    store.add(1, {})
    expect = [{"outcome": "ok", "files": {"out/model.safetensors": content}}]
    return Case(["MOD-12", "LIM-1"], restore_request(None, None), expect, under("store", store.commit()))


def largest_pack(more: int) -> Case:
    """Each of its 128 payloads has two bytes before its block."""
    edits = {"layout1": layout_of({"big": marked(128 * MIB - 16 - 2 * 128 + more, 0)})}
    store = small_store(1, edits, Coder(run_blocks=3))
    return restore_case("LIM-2" if more else "LIM-1", "limit" if more else "ok", store)


def manifest_pages_together(more: int) -> Case:
    """A padded digest page is named for each of 127 empty files, and two file pages fill the rest."""
    edits: Edits = {"digests1_bytes": pad_to(4 * MIB)}
    edits |= {
        "digests1_cuts": lambda cuts: [cuts[0][:1]],
        "manifest1.digest_pages": lambda pages: pages * 127,
    }
    edits["files1_cuts"] = lambda cuts: [cuts[0][:1], cuts[0][1:]]
    edits["files1_bytes"] = lambda page: pad_to(2 * MIB + more * (len(page) > 999))(page)
    store = Store(edits, Coder(stored_pages=True))
    store.add(1, {f"{i:03}": b"" for i in range(127)})
    return restore_case("LIM-2" if more else "LIM-1", "limit" if more else "ok", store)


def frames_together(more: int) -> Case:
    """The base lists 127 empty directories in a full frame each, and its other lists take one more."""

    def fill(frames: list[Json]) -> list[Json]:
        padded = [frame | {"payload": pad_to(4 * MIB)(frame["payload"])} for frame in frames[1:128]]
        used = sum(len(frame["payload"]) for frame in frames[129:] if frame["type"] <= 5)
        last = frames[128] | {"payload": pad_to(4 * MIB - used + more)(frames[128]["payload"])}
        return [frames[0], *padded, last, *frames[129:]]

    folders = [[{"path": f"{i:03}", "kind": EMPTY_DIRECTORY}] for i in range(127)]
    edits = {"base_files_cuts": lambda cuts: folders + cuts, "frames": fill}
    return patch_case("LIM-2" if more else "LIM-1", "limit" if more else "ok", edits)


def largest_payload(more: int) -> Case:
    length = MIB - 1 + more
    payload = b"\0" + sized(1, zstd_header(length) + bytes(3) * 1353 + zstd_blocks(patterned(length)))
    assert len(payload) == MIB + 4 * KIB + more
    edits = {"layout1": layout_of({"big": patterned(length)}), "anchor1_plan.blocks.0.payload": payload}
    return restore_case("LIM-2" if more else "LIM-1", "limit" if more else "ok", small_store(1, edits))


def largest_run_frame() -> Case:
    """It has a count, and for each of eight blocks an entry and two bytes."""
    return patch_case("LIM-1", "ok", old={}, new={"big": marked(8 * MIB - 8 - 8 * 34, 0)})


def objects_at_limits() -> Plans:
    sizes = dict.fromkeys(["page1", "tensors3", "digests3", "delta3_index"], 4 * MIB)
    sizes |= dict.fromkeys(["anchor1", "delta3"], 64 * MIB)
    for more, ids, outcome in (0, "LIM-1", "ok"), (1, "LIM-2", "limit"):
        words, suffix = ("a byte more than", "past-limit") if more else ("just", "at-limit")
        for stage, size in sizes.items():
            name = f"chain/{'large' if size > 4 * MIB else 'scale'}-{stage}-{suffix}"
            about = f"An object ({stage}) has {words} {size // MIB} MiB."
            yield plan(name, about, in_store, ids, outcome, {f"{stage}_bytes": pad_to(size + more)})
        edits = {"delta3_index_bytes": pad_to(4 * MIB + more)}
        yield plan(
            f"chain/scale-inlined-index-{suffix}",
            f"An inlined index has {words} 4 MiB.",
            in_inlining_store,
            ids,
            outcome,
            edits,
        )
        for stage in [] if more else ["base_files", "files", "tensors"]:  # ERR-2 excuses the check
            edits = {f"{stage}_bytes": pad_to(4 * MIB + more)}
            yield plan(
                f"delta-file/scale-{stage}-{suffix}",
                f"A page has {words} 4 MiB.",
                in_delta_file,
                ids,
                outcome,
                edits,
            )
        yield plan(
            f"chain/scale-payload-{suffix}", f"A payload has {words} 1 MiB + 4 KiB.", largest_payload, more
        )
        yield plan(f"chain/large-pack-{suffix}", f"A pack has {words} 128 MiB.", largest_pack, more)
        yield plan(
            f"chain/large-pages-{suffix}",
            f"A manifest's pages have {words} 512 MiB.",
            manifest_pages_together,
            more,
        )
        yield plan(
            f"delta-file/large-lists-{suffix}",
            f"The frames of types 2 to 5 have {words} 512 MiB.",
            frames_together,
            more,
        )
        for stage, size in ("round2", 4 * MIB), ("r2c2", 64 * MIB), ("snapshot", 64 * MIB):
            edits = {f"{stage}_body": pad_to(size - 72 + more)}
            name, about = (
                f"loco/large-{stage}-{suffix}",
                f"An object ({stage}) has {words} {size // MIB} MiB.",
            )
            yield plan(name, about, replay_case, ids, outcome, edits, snapshot=1)
    yield plan(
        "delta-file/scale-run-frame-at-limit",
        "A run frame has 8 MiB, twice what a run of a pack may.",
        largest_run_frame,
    )
    for name, ids, outcome, edits in layouts.limits():
        where = "at" if outcome == "ok" else "past"
        about = f"A store's layout has a {name.replace('-', ' ')} {where} its limit."
        yield plan(
            f"chain/scale-{name}-{outcome}", about, in_store, ids, outcome, {"layout3": edits["layout"]}
        )


def cases() -> Plans:
    for profile in "delta-file", "chain":
        sizes = [leaves * LEAF + more for leaves in range(1, 18) for more in (-1, 0, 1)]
        yield plan(
            f"{profile}/scale-leaves",
            "Items end before, at and after each of 17 leaves.",
            items_of_sizes,
            profile,
            sizes,
        )
        for count in range(2, 14):
            sizes = [(count - 1) * MIB + [MIB, 1, LEAF, 5 * LEAF + 1][count % 4]]
            yield plan(
                f"{profile}/scale-{count}-blocks",
                f"An item has {count} blocks.",
                items_of_sizes,
                profile,
                sizes,
            )
        for count in 17, 24, 33, 65, 259:
            about = f"An item has {count} blocks."
            name, sizes = f"{profile}/large-{count}-blocks", [count * MIB - 3]
            yield lasting(count / 100, plan(name, about, items_of_sizes, profile, sizes))
        yield plan(
            f"{profile}/scale-short-items",
            "Items and names have every length up to 300 bytes.",
            short_items,
            profile,
        )
        yield plan(
            f"{profile}/scale-300-files",
            "There are 300 files, each in a page of its own.",
            many_files,
            profile,
        )
        for count in 255, 256:
            about = f"{count} tensors in a row change, and a count of 256 has nothing in its low byte."
            yield plan(f"{profile}/scale-{count}-in-a-span", about, many_blocks, profile, count, 1, Coder())
        coders = {
            "one-run": Coder(),
            "long-runs": Coder(run_blocks=257),
            "many-runs": Coder(run_blocks=1, page_entries=1),
            "many-packs": Coder(packs=300),
        }
        for name, coder in coders.items():
            for version, what in (1, "coded-blocks"), (2, "spans"):
                about = f"An edge has 300 {what.replace('-', ' ')}, with {name.replace('-', ' ')}."
                yield plan(
                    f"{profile}/scale-300-{what}-{name}", about, many_blocks, profile, 300, version, coder
                )
        for version, what in (1, "coded-blocks"), (2, "spans"):
            about = f"There are {MANY} tensors in one page, and as many {what.replace('-', ' ')} in one list."
            name, coder = f"{profile}/large-many-{what}", Coder(stored_pages=True)
            yield lasting(4, plan(name, about, many_blocks, profile, MANY, version, coder))
    yield from objects_at_limits()
    for size in 2**8, 2**16:
        new: Tree = {"a": patterned(size - 2)}
        yield plan(
            f"chain/scale-payload-of-{size}",
            f"A payload has just {size} bytes.",
            in_both,
            "chain",
            "EDG-9",
            {},
            new,
            Coder(),
        )
    yield plan("delta-file/large-many-base-files", f"The base lists {MANY} files.", many_base_files)
    yield plan(
        "delta-file/large-base-past-4-gib",
        "The delta uses blocks that lie past 4 GiB in a sparse base.",
        base_past_4_gib,
    )
    about = "One tensor has more than 4 GiB, and another follows it."
    yield lasting(10, plan("chain/large-result-past-4-gib", about, result_past_4_gib))
    about = "There are 2^20 files. All but the last are dropped."
    yield lasting(2, plan("chain/large-most-files", about, after_empty_items, False))
    yield plan("chain/large-too-many-files", "There are 2^20 + 1 files.", after_empty_items, False, 1)
    about = "There are 2^20 + 1 tensors. All but the last are dropped."
    yield lasting(3, plan("chain/large-many-tensors", about, after_empty_items, True))
    yield plan(
        "chain/scale-300-dropped-ranges", "Every other one of 600 files is dropped.", many_dropped_ranges
    )
    for page_size in 0, 1, 299:
        about = f"Of 300 records, {page_size or 'none'} are in each page, and the 280th is selected."
        yield plan(f"chain/scale-300-records-{page_size}", about, many_records, page_size, 280)
    yield plan(
        "chain/scale-299-edges", "The head has a delta from each of 299 steps.", many_records, 0, 300, 299
    )
