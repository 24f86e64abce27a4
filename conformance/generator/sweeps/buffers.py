"""The FlatBuffers rules on every part of every kind of buffer, and not on one example."""

import re
from collections.abc import Callable
from itertools import product

from runner.cases import Case

from ..casework import OLD, patch_case, restore_case, small_store
from ..coder import Coder
from ..edits import Edits, extend, pad_to
from ..flat import TABLES, Buffer, Style, size_of
from ..keys import named_key
from ..loco_casework import replay_case
from ..planning import (
    Plans,
    Setting,
    from_snapshot,
    in_delta_file,
    in_inlining_store,
    in_store,
    paged_store,
    plan,
)
from ..samples import small
from ..suites.flatbuffers import STYLES
from ..suites.records import RETENTION

# With these, a store has every field of version 1.
OPTIONAL_FIELDS: Edits = {
    "chain.write_features": ["x-note"],
    "chain.epoch": 1,
    "chain.sweep_floor": 1,
    "chain.last_anchor_serial": 1,
    "chain.pruned": [1, 2],
    "chain.retention": RETENTION,
    "manifest3.metadata": [{"key": "k", "value": "v"}],
}
FAR_STYLES = {
    "far-pointers": Style(gap=70_001),
    "far-shared-vtables": Style(gap=70_001, vtables_last=True, share=True),
    "fields-past-256": Style(lead=300),
    "fields-past-32768": Style(lead=40_000),
    "vtables-past-256": Style(spare_entries=128),
    "vtables-past-32768": Style(spare_entries=20_000, vtables_last=True),
    "unknown-fields": Style(unknown_fields=True),
}


def in_full_store(ids: str, outcomes: str, edits: Edits) -> Case:
    store = paged_store(OPTIONAL_FIELDS | edits)
    store.records[3]["dropped_files"] = [[0, 1]]
    return restore_case(ids, outcomes, store)


STORE_ROOTS = ["chain", "page1", "manifest3", "files3", "digests3", "delta3", "delta3_index"]
ROOTS: list[tuple[str, Setting, list[str]]] = [
    ("delta-file", in_delta_file, ["begin", "base_files", "files", "tensors", "end"]),
    ("chain", in_full_store, STORE_ROOTS),
    ("chain", in_inlining_store, ["anchor1"]),
    ("loco", from_snapshot, ["round2", "r2c2", "snapshot"]),
]


def sample_buffer(setting: Setting, stage: str, edits: Edits | None = None) -> Buffer:
    buffers: list[Buffer] = []
    setting("FLT-9", "ok", (edits or {}) | {f"{stage}.style": Style(damage=buffers.append)})
    return buffers[0]


def not_utf8(mark: str) -> Callable[[Buffer], None]:
    def damage(buffer: Buffer) -> None:
        buffer.data[buffer.marks[mark] + 4] = 0xFF

    return damage


def unterminated(mark: str) -> Callable[[Buffer], None]:
    def damage(buffer: Buffer) -> None:
        start = buffer.marks[mark]
        buffer.data[start + 4 + int.from_bytes(buffer.data[start : start + 4], "little")] = 1

    return damage


def raised(mark: str, bit: int, size: int = 4) -> Callable[[Buffer], None]:
    def damage(buffer: Buffer) -> None:
        at = buffer.marks[mark]
        buffer.set(mark, int.from_bytes(buffer.data[at : at + size], "little") + 2**bit, size)

    return damage


def defects(buffer: Buffer) -> dict[str, tuple[str, str, Style]]:
    """By name: the rule, the description and the style. Of a vector's elements only the first is damaged."""
    found = {}
    for mark, alignment in buffer.alignments.items():
        if re.search(r"\.[1-9]", mark):
            continue
        name = mark.replace(".", "-").replace("@", "-field").replace("^", "-vtable")
        kind, what = buffer.kinds.get(mark, ""), name.replace("-", " ")
        if alignment > 1:
            rule = (
                "FLT-3"
                if mark[-1] == "^"
                else "FLT-4"
                if mark[-1] == "@"
                else "FLT-2"
                if kind in TABLES
                else "FLT-5"
            )
            found[f"{name}-misaligned"] = rule, f"is not aligned ({what})", Style(misalign=mark)
        if kind == "string":
            found[f"{name}-not-utf-8"] = "FLT-6", f"is not UTF-8 ({what})", Style(damage=not_utf8(mark))
            found[f"{name}-unterminated"] = "FLT-6", f"lacks its 0 ({what})", Style(damage=unterminated(mark))
        if kind and kind not in TABLES:
            found[f"{name}-count"] = (
                "FLT-5",
                f"has a count that is 2^16 too large ({what})",
                Style(damage=raised(mark, 16)),
            )
    return found


def wide_structure() -> Plans:
    table = "root.tensors.1"
    parts = {
        "root-pointer": ("root@", 4, "FLT-1"),
        "pointer": (f"{table}.name@", 4, "FLT-1"),
        "element": (f"{table}@", 4, "FLT-1"),
        "vtable-distance": (table, 4, "FLT-3"),
        "string-count": (f"{table}.name", 4, "FLT-5"),
        "vector-count": (f"{table}.shape", 4, "FLT-5"),
        "vtable-size": (f"{table}^", 2, "FLT-3"),
        "vtable-entry": (f"{table}.size#", 2, "FLT-4"),
    }
    for name, (mark, size, rule) in parts.items():
        for bit in (16, 24, 30, 31) if size == 4 else (12, 15):
            about = f"A {name.replace('-', ' ')} is off by 2^{bit}, and so leads out of the buffer."
            edits = {"tensors.style": Style(damage=raised(mark, bit, size))}
            outcomes = "malformed limit" if rule == "FLT-5" else "malformed"
            yield plan(f"delta-file/buffer-{name}-{bit}", about, in_delta_file, rule, outcomes, edits)


def abandoned_as(value: int, is_head: bool) -> Case:
    store = small_store(2)
    store.records[2 if is_head else 1]["abandoned"] = value
    return restore_case(
        "FLT-9", "malformed" if is_head else "not_found", store, select=None if is_head else 10
    )


def booleans() -> Plans:
    one_file = {"a": OLD["config.json"]}
    for value in (1 << bit for bit in range(1, 8)):
        about = f"A bool has the value {value}, which is true."
        yield plan(
            f"delta-file/buffer-same-tensors-{value}",
            about,
            in_delta_file,
            "FLT-9",
            "ok",
            {"begin.same_tensors": value},
        )
        yield plan(
            f"delta-file/buffer-single-file-{value}",
            about,
            patch_case,
            "FLT-9",
            "ok",
            {"begin.single_file": value},
            new=one_file,
        )
        yield plan(f"chain/buffer-abandoned-{value}", about, abandoned_as, value, False)
        yield plan(f"chain/buffer-abandoned-head-{value}", about, abandoned_as, value, True)


def styled_chain(style: Style) -> Case:
    """Signed, rewound, and with two levels of pages."""
    store = small_store(2, coder=Coder(style=style, stored_pages=True), key=named_key("first"))
    store.add(20, small(7), [1])
    store.fold("steps", 2)
    store.fold("pages", 1)
    return restore_case("FLT-9", "ok", store)


def expanded_size(setting: Setting, stage: str, edits: Edits) -> int:
    buffer = sample_buffer(setting, stage, edits)
    total = 0
    for mark, kind in buffer.kinds.items():
        count = int.from_bytes(buffer.data[buffer.marks[mark] :][:4], "little")
        total += 64 if kind in TABLES else count * (1 if kind == "string" else size_of(kind.strip("[]")))
    return total


def at_expansion_limit(
    setting: Setting,
    stage: str,
    padded: Callable[[int], Edits],
    excess: int,
    outcome: str,
    uncounted: Edits | None = None,
) -> Case:
    """A buffer expands to 16 times its size, and `excess` bytes. `padded` makes it that many bytes longer."""
    edits = padded((excess - expanded_size(setting, stage, padded(0))) % 16)
    size = expanded_size(setting, stage, edits) // 16
    edits |= {"body": pad_to(size)} if stage == "chain" else {f"{stage}_bytes": pad_to(16 + size)}
    return setting("FLT-8", outcome, edits | (uncounted or {}) | {f"{stage}.style": Style(share=True)})


def shared_value(excess: int, outcome: str) -> Case:
    """Forty entries share a value."""

    def notes(spare: int) -> Edits:
        keys = ["-" * spare, *(f"{i:02}" for i in range(40))]
        return {"manifest3.metadata": [{"key": key, "value": "x" * 4000} for key in keys]}

    return at_expansion_limit(in_inlining_store, "manifest3", notes, excess, outcome)


def cases() -> Plans:
    for profile, setting, stages in ROOTS:
        for stage in stages:
            for name, (rule, about, style) in defects(sample_buffer(setting, stage)).items():
                outcomes = "malformed limit" if name.endswith("count") else "malformed"
                edits = {f"{stage}.style": style}
                yield plan(
                    f"{profile}/buffer-{stage}-{name}",
                    f"A part of a buffer {about}.",
                    setting,
                    rule,
                    outcomes,
                    edits,
                )
            if profile != "loco" and stage not in ("begin", "end", "chain"):
                about = "Three unused bytes follow a buffer."
                yield plan(
                    f"{profile}/buffer-{stage}-tail",
                    about,
                    setting,
                    "FLT-9",
                    "ok",
                    {f"{stage}_bytes": extend(b"end")},
                )
    for name, style in (STYLES | FAR_STYLES).items():
        about = f"Every buffer is laid out in a valid and unusual way: {name.replace('-', ' ')}."
        yield plan(f"delta-file/buffer-{name}", about, patch_case, "FLT-9", "ok", coder=Coder(style=style))
        # The chain would pass its limit with wide gaps.
        edits = {f"{stage}.style": style for stage in STORE_ROOTS if stage != "chain" or not style.gap > 999}
        yield plan(f"chain/buffer-{name}", about, in_full_store, "FLT-9", "ok", edits)
        yield plan(f"signatures/buffer-{name}", about, styled_chain, style)
        yield plan(f"loco/buffer-{name}", about, replay_case, "FLT-9", "ok", snapshot=1, style=style)
    yield from wide_structure()
    yield from booleans()
    for more, outcome in (0, "ok"), (1, "limit"):
        about = f"A manifest expands to {'a byte more than' if more else 'just'} 16 times its size."
        yield plan(f"chain/buffer-expansion-{outcome}", about, shared_value, more, outcome)
    for stage, features in product(["chain", "manifest3", "anchor1", "delta2"], [[""], ["x-a", "x-b"]]):
        about = "An object that the reader needs names features that it does not know."
        named = {f"{stage}.read_features": features}
        yield plan(
            f"chain/buffer-{stage}-features-{len(features)}", about, in_store, "VER-2", "unsupported", named
        )
