"""Valid text that standard libraries treat specially, wherever the format has text."""

import json
from functools import partial
from itertools import product

from runner.cases import Case
from runner.files import Tree

from ..casework import NEW, patch_case, restore_case, small_store
from ..model import MIB, Tensors
from ..planning import Plans, in_delta_file, in_store, plan
from ..samples import model, small
from ..store import Store
from ..suites import layouts
from ..writer_casework import diff_case, publish_case
from .bases import FIELDS, tensor, with_base_header

# By what a library does with them.
CODE_POINTS = {
    "marks-of-errors": "\ufffd\ufffc?",
    "byte-order-marks": "\ufeff",
    "trimmed": " \t\n\r\x0b\x1c\x85\xa0\u2028\u2029\u3000",
    "invisible": "\x01\x1b\x7f\x9f\xad\u200b\u200d\u202e",
    "folded": "\u017f\u212a\u0130\u0131\xdf\u03c2\ufb01",
    "escaped": "\\\"'<>&%$*[]{}:+~#",
    "beside-surrogates": "\ud7ff\ue000\U00010000",
    "noncharacters": "\ufdd0\ufffe\uffff\U0001fffe\U0010ffff",
}
# Some file systems refuse these in a name.
NO_FILE_NAMES = ("beside-surrogates", "noncharacters")
# A library that folds, trims or decodes takes these for a forbidden component.
NEAR_FORBIDDEN = [".pul\u017fepack", ".pulsepac\u212a", ".pulsepack ", "\ufeff.pulsepack", ". ", ".. ", " "]
NEAR_FORBIDDEN += ["\uff0e\uff0e", "\u2024\u2024", "%2e%2e", "a%2fb", "a%00", "..\u2215a"]
NEAR_MEMBERS = ["DTYPE", "Shape", "\u017fhape", "data_off\u017fets", "dataOffsets", "dtype ", "\ufeffshape"]
NEAR_DTYPES = ["F32 ", " F32", "F32\n", "F32\0", "\ufeffF32", "\uff2632", "F032", "Bf16", "\u013032"]
NEAR_KEYS = ["\u0660-a", "0_0-a", "0x0-a", " 0-a", "0-\u212a", "0-\u017f", "0-\ufffd", "0-a\r", "0-%61"]


def texts(points: str) -> list[str]:
    """Each code point alone, first, last and inside. Without it, they would collide with `a` or `aa`."""
    return sorted({"a", "aa", *(form for it in points for form in (it, f"{it}a", f"a{it}", f"a{it}a"))})


def named(names: list[str], version: int) -> Tree:
    """Each text is also a dtype, which no implementation knows."""
    tensors: Tensors = {name: (name, [5], bytes([i, version])) for i, name in enumerate(names)}
    return model(tensors)


def plainly_named(names: list[str], version: int) -> Tree:
    return model({name: ("U8", [2], bytes([i, version])) for i, name in enumerate(names)})


def as_paths(names: list[str], version: int) -> Tree:
    """Each has a folder of its own, so that no file system takes two for one."""
    return {f"{i}/{name}": bytes([i, version]) for i, name in enumerate(names)}


def in_two_steps(old: Tree, new: Tree) -> Case:
    store = Store()
    store.add(1, old)
    store.add(2, new)
    return restore_case("FLT-6 MOD-1 MOD-7", "ok", store)


def dropped(names: list[str]) -> Case:
    """No such file is written, so the paths may be any."""
    store = Store()
    store.add(1, dict.fromkeys(names, b"x"), dropped=range(len(names)))
    return restore_case("FLT-6 MOD-1 RED-5", "ok", store)


def in_notes(names: list[str]) -> Case:
    notes = [{"key": name, "value": name} for name in names]
    rules = {"files": [{"glob": name} for name in names]}
    edits = {"manifest3.metadata": notes, "chain.retention": rules, "chain.write_features": names[:64]}
    return in_store("FLT-6 MAN-5 VER-3", "ok", edits)


def in_header(names: list[str], is_escaped: bool) -> Case:
    members = {name: [name, [5], [i, i + 1]] for i, name in enumerate(names)}
    header = json.dumps({"__metadata__": {name: name for name in names}} | members, ensure_ascii=is_escaped)
    return with_base_header(header, bytes(range(len(names))))


def onto_globs(names: list[str]) -> Case:
    store = small_store(1, {"chain.retention": {"files": [{"glob": name} for name in names]}})
    return publish_case("WRI-11", "ok", {20: NEW}, store, audit_only=True)


def everywhere(label: str, about: str, names: list[str]) -> Plans:
    has_files = label not in NO_FILE_NAMES
    paths = [as_paths(names, version) if has_files else {} for version in (1, 2)]
    old, new = (named(names, version) | paths[version - 1] for version in (1, 2))
    yield plan(f"delta-file/text-{label}", about, patch_case, "FLT-6 MOD-1 MOD-7", "ok", None, old, new)
    yield plan(f"chain/text-{label}", about, in_two_steps, old, new)
    yield plan(f"chain/text-{label}-dropped", about, dropped, names)
    yield plan(f"chain/text-{label}-in-notes", about, in_notes, names)
    yield plan(f"delta-file/text-{label}-in-header", about, in_header, names, False)
    yield plan(f"delta-file/text-{label}-in-escapes", about, in_header, names, True)
    old, new = (plainly_named(names, version) | paths[version - 1] for version in (1, 2))
    yield plan(f"writer/text-{label}-file", about, diff_case, "MOD-11 MOD-1", old, new)
    steps = {1: old, 2: new}
    yield plan(
        f"writer/text-{label}-store", about, publish_case, "MOD-11 MOD-1", "ok", steps, audit_only=True
    )
    yield plan(f"writer/text-{label}-in-policy", about, onto_globs, names)


def of_size(letter: str, size: int) -> str:
    count, rest = divmod(size, len(letter.encode()))
    return letter * count + "a" * rest


def by_bytes() -> Plans:
    """Each limit on text counts bytes, and not code points or UTF-16 units."""
    for letter, (more, ids, outcome) in product(
        "\u00e9\U0001f600", [(0, "LIM-1", "ok"), (1, "LIM-2", "limit")]
    ):
        width, of = len(letter.encode()), partial(of_size, letter)
        table = {
            "name": layouts.tensor(name=of(1024 + more)),
            "dtype": layouts.tensor(dtype=of(32 + more)),
            "component": layouts.files(of(255 + more)),
            "path": layouts.files("/".join([*[of(204)] * 4, of(204 + more)])),
        }
        for what, edits in table.items():
            about = f"A {what} of {width}-byte letters is {'a byte past' if more else 'at'} its limit."
            yield plan(f"delta-file/text-{what}-{width}-{outcome}", about, in_delta_file, ids, outcome, edits)
        about = f"Metadata of {width}-byte letters is {'a byte past' if more else 'at'} its limit."
        notes = {"manifest3.metadata": [{"key": of(8), "value": of(MIB - 8 + more)}]}
        yield plan(f"chain/text-metadata-{width}-{outcome}", about, in_store, ids, outcome, notes)


def cases() -> Plans:
    yield from by_bytes()
    for label, points in CODE_POINTS.items():
        yield from everywhere(label, f"Valid text has the code points {points!a}.", texts(points))
    about = "Valid names look like `.`, `..` or `.pulsepack` to a library that folds, trims or decodes."
    yield from everywhere("near-forbidden", about, sorted(NEAR_FORBIDDEN))
    for (i, name), is_first in product(enumerate(NEAR_MEMBERS), (True, False)):
        members = [f'"{name}":[9]', FIELDS][:: 1 if is_first else -1]
        about, header = (
            f"A tensor's entry has another member, {name!a}.",
            tensor(entry=f"{{{','.join(members)}}}"),
        )
        yield plan(
            f"delta-file/text-member-{i}-{'first' if is_first else 'last'}", about, with_base_header, header
        )
    for i, name in enumerate(["__METADATA__", "__metadata__ ", "\ufeff__metadata__"]):
        yield plan(
            f"delta-file/text-tensor-{i}", f"A tensor is named {name!a}.", with_base_header, tensor(name)
        )
    about = "Dtypes look like known ones, which their sizes would not fit."
    old, new = (named(NEAR_DTYPES, version) for version in (1, 2))
    yield plan("delta-file/text-near-dtypes", about, patch_case, "MOD-9", "ok", None, old, new)
    for digits in "00000008", "09", "0" * 30 + "1", f"0{2**64 - 1}":
        about, edits = f"A key's generation is {digits}.", {"manifest3_key": f"manifests/{digits}-a"}
        yield plan(f"chain/text-generation-{digits}", about, in_store, "OBJ-4", "ok", edits)
    about = "Directories are named as safetensors files are."
    old, new = (
        {"a.safetensors": None, "b.safetensors/c": bytes([version])} | small(version) for version in (1, 2)
    )
    yield plan("writer/text-suffixes-file", about, diff_case, "MOD-11", old, new)
    yield plan("writer/text-suffixes-store", about, publish_case, "MOD-11", "ok", {1: old, 2: new})
    for i, rest in enumerate(NEAR_KEYS):
        about, edits = (
            f"An object is at the key {'manifests/' + rest!a}.",
            {"manifest3_key": f"manifests/{rest}"},
        )
        yield plan(f"chain/text-key-{i}", about, in_store, "OBJ-4", "malformed", edits)
