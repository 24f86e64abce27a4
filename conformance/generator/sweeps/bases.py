"""The base of a delta file: every form of a valid safetensors header, and symbolic links."""

import json
from dataclasses import replace
from itertools import permutations

from runner.cases import Case
from runner.files import Entry, Link, Tree

from ..casework import NEW, OLD, patch_case, under
from ..edits import flip
from ..model import MIB, layout_of, with_header
from ..planning import Plans, plan
from ..samples import DTYPES, model, small_tensors

MEMBERS = ['"dtype":"U8"', '"shape":[4]', '"data_offsets":[0,4]']
FIELDS = ",".join(MEMBERS)
ENTRY = f"{{{FIELDS}}}"
TOKENS = (
    '{ "__metadata__" : { "a" : "b" } , "v" : [ "U8" , [ ] , [ 0 , 1 ] ] , '
    '"w" : { "dtype" : "U8" , "shape" : [ 1 , 3 ] , "data_offsets" : [ 1 , 4 ] } }'
)
SPACES = {"space": " ", "tab": "\t", "line-feed": "\n", "return": "\r", "mixed": " \r\n\t "}
MOST_HEADER_BYTES = 100_000_000


def tensor(name: str = "w", entry: str = ENTRY, before: str = "", after: str = "") -> str:
    return f'{{{before}"{name}":{entry}{after}}}'


def with_member(value: str, key: str = "note") -> str:
    """Before the three members, and after them."""
    return tensor(entry=f'{{"{key}":{value},{FIELDS},"{key}2":{value}}}')


def empty(name: str, offset: int = 0, shape: str = "[0]") -> str:
    return f'"{name}":["U8",{shape},[{offset},{offset}]],'


OTHER_VALUES = {
    "null": "null",
    "booleans": "[true,false]",
    "negative-numbers": "[-1,-0,-0.0]",
    "fractions": "[0.5,1e3,1E-3,2.5e+10]",
    "a-number-past-64-bits": "123456789012345678901234567890",
    "brackets-in-strings": r'["}","]","{",",",":","\"","\\","\\\""]',
    "empty-things": '[{},[],"",{"":{}}]',
    "the-same-names-inside": '{"dtype":"F32","shape":[1],"data_offsets":[9,9],"__metadata__":1}',
    "arrays-128-deep": "[" * 126 + "]" * 126,
    "objects-128-deep": '{"a":' * 125 + "{}" + "}" * 125,
    "a-long-array": f"[{'0,' * 70_000}0]",
}
NAMES = {
    "empty": "",
    "short-escapes": r"\"\\\/\b\f\n\r\t",
    "escapes-in-both-cases": r"\u00E9\u00e9\u20aC\uD83D\ude00",
    "escapes-at-each-length": r"\u007f\u0080\u07ff\u0800\ud7ff\ue000\uffff\ud800\udc00\udbff\udfff",
    "escaped-nul": r"a\u0000b",
    "a-backslash-at-the-end": r"a\\",
    "a-backslash-before-u": r"\\u0041",
    "raw-utf-8": "\x7f\u0080\u00e9\u2028\ufeff\uffff\U0001f600",
    "brackets": "{[,:]}",
    "spaces": " a ",
    "a-members-name": "dtype",
    "nearly-metadata": "__metadata__.weight",
    "half-of-metadata": "__meta",
    "1024-bytes": "\u00e9" * 512,
    "1024-escaped-bytes": r"\u0061" * 1024,
}
METADATA = {
    "null": "null",
    "empty": "{}",
    "like-a-tensor": '{"dtype":"U8","shape":"[4]","data_offsets":"[0,4]"}',
    "with-json-in-a-string": json.dumps({"config": tensor("x"), "": "\U0001f600"}),
    "of-a-mebibyte": json.dumps({"notes": "x" * (MIB + 1)}),
    "of-2000-entries": json.dumps({str(i): "" for i in range(2000)}),
}

# Each describes four bytes of data.
HEADERS = {
    **{
        f"{name}-between-all-tokens": space + TOKENS.replace(" ", space) + space
        for name, space in SPACES.items()
    },
    **{f"{name}-and-nuls-at-the-end": f"{tensor()}\0{space}\0{space}" for name, space in SPACES.items()},
    "a-byte-order-mark-and-space": f"\ufeff\r\n {tensor()}\r\n\0",
    **{f"{count}-bytes-of-padding": tensor() + " " * count for count in range(8)},
    **{
        f"members-in-order-{i}": tensor(entry=f"{{{','.join(order)}}}")
        for i, order in enumerate(permutations(MEMBERS))
    },
    **{f"another-member-of-{name}": with_member(value) for name, value in OTHER_VALUES.items()},
    "another-member-twice": tensor(entry=f'{{"x":1,"x":2,{FIELDS}}}'),
    "members-with-similar-names": tensor(entry=f'{{{FIELDS},"Dtype":"F32","shapes":[1],"data":[1,2],"":0}}'),
    "escaped-member-names": tensor(
        entry=r'{"\u0064type":"U\u0038","shap\u0065":[4],"data\u005Foffsets":[0,4]}'
    ),
    **{f"a-name-of-{kind}": tensor(name) for kind, name in NAMES.items()},
    **{f"metadata-{kind}": tensor(before=f'"__metadata__":{value},') for kind, value in METADATA.items()},
    "metadata-last": tensor(after=',"__metadata__":{"a":"b"}'),
    "metadata-between-tensors": tensor(before=empty("v") + '"__metadata__":null,'),
    "an-escaped-metadata-key": tensor(before=r'"\u005f_metadata__":{"a":"b"},'),
    "a-name-three-times": tensor(before='"w":["I8",[4],[0,4]],' + empty("a") + '"w":["F32",[],[0,4]],'),
    "a-name-again-in-escapes": tensor(r"\u0077", before='"w":["F32",[1],[0,4]],'),
    "a-name-again-in-an-array": tensor(entry='["I16",[2],[0,4]]', before=f'"w":{ENTRY},'),
    "a-name-again-with-other-offsets": tensor(before='"w":["U8",[2],[1,3]],'),
    "names-that-differ-in-case": tensor(before=empty("W")),
    "tensors-against-their-order": '{"a":["U8",[1],[3,4]],"c":["U8",[1],[0,1]],"b":["I16",[],[1,3]]}',
    "empty-tensors-at-each-end": tensor("m", before=empty("z") + empty("y", 4), after="," + empty("a")[:-1]),
    "32-dimensions": tensor(entry=f'["U8",[{"1," * 31}4],[0,4]]'),
    "an-unknown-dtype": tensor(entry=f'["{"Q" * 32}",[3,{2**64 - 1}],[0,4]]'),
    "a-dtype-in-lower-case": tensor(entry='["f64",[7],[0,4]]'),
}


def with_base_header(text: str, data: bytes = b"1234", path: str = "m.safetensors") -> Case:
    """The target has the base's tensors, so each field that the reader parses goes into the digests."""
    old: Tree = {"m.safetensors": with_header(text.encode(), data)}
    new: Tree = {"m.safetensors": with_header(text.encode(), data[::-1])}
    edits = {"begin.same_tensors": True, "base": {path: old["m.safetensors"]}}
    return patch_case(
        "DLF-10", "ok", edits | {f"{side}.files.0.path": path for side in ("base_layout", "layout")}, old, new
    )


def with_wide_header_size(bit: int) -> Case:
    """The delta is made from these very bytes, so only the header's stated size is wrong."""
    old, new = ({"m.safetensors": with_header(tensor().encode(), data)} for data in (b"1234", b"4321"))
    widen = flip(bit // 8, 1 << bit % 8)
    edits = {"base_layout.files.0.data": widen, "base": {path: widen(data) for path, data in old.items()}}
    return patch_case("DLF-10", "wrong_base", edits | {"begin.same_tensors": True}, {**old}, {**new})


def every_dtype() -> Case:
    old, new = (
        model({dtype: (dtype, [8], bytes([n]) * bits) for dtype, bits in DTYPES.items()}) for n in (1, 2)
    )
    return patch_case("DLF-10 MOD-8", "ok", {"begin.same_tensors": True}, old, new)


def longest_header() -> Case:
    """The entry comes last, so that no prefix of the header will do."""
    text = f'{{"__metadata__":{{"notes":"{"x" * 20 * MIB}"}},{" " * 20 * MIB}"w":{ENTRY}}}'.encode()
    old: Tree = {"m.safetensors": with_header(text.ljust(MOST_HEADER_BYTES, b"\0"), b"1234")}
    return patch_case("DLF-10 LIM-1", "ok", None, old, model({"w": ("U8", [4], b"1235")}))


def opaque_by_kind() -> Case:
    """The file would parse, and is listed as opaque."""
    content = OLD["model.safetensors"] or b""
    layout = layout_of({"m": content})
    layout["files"][0]["path"] = "m.safetensors"
    return patch_case(
        "DLF-10", "ok", {"base_layout": layout, "base": {"m.safetensors": content}}, new={"m": content}
    )


def linked(base: dict[str, Entry], outcome: str = "ok", is_one_file: bool = False) -> Case:
    """The links lead to `blobs`, whose names say nothing."""
    folder = "" if is_one_file else "sub/"
    old, new = (
        model(small_tensors(n)) if is_one_file else under("sub", tree) for n, tree in ((1, OLD), (2, NEW))
    )
    case = patch_case("DLF-14", outcome, {"begin.single_file": is_one_file}, old, new)
    blobs = {"blobs/1": OLD["config.json"], "blobs/2": old[f"{folder}model.safetensors"]}
    return replace(case, inputs={"delta": case.inputs["delta"], **blobs, **under("real/sub", OLD), **base})


def links(config: str, weights: str) -> dict[str, Entry]:
    return {"base/sub/config.json": Link(config), "base/sub/model.safetensors": Link(weights)}


LINKS: dict[str, tuple[str, dict[str, Entry]]] = {
    "relative": ("Each file is a relative link out of the base", links("../../blobs/1", "../../blobs/2")),
    "absolute": ("Each file is an absolute link", links("/blobs/1", "/blobs/2")),
    "to-links": (
        "Each file is a link to a link",
        links("../../one", "../../two") | {"one": Link("blobs/1"), "two": Link("/blobs/2")},
    ),
    "within": (
        "Each file is a link to an unlisted file beside it",
        links("x/config.json", "x/model.safetensors") | under("base/sub/x", OLD),
    ),
    "folder": ("A folder in the base is a link", {"base/sub": Link("../real/sub")}),
    "root": ("The base itself is a link to a directory", {"base": Link("real")}),
    "unlisted": (
        "Unlisted links dangle and loop",
        {
            **under("base/sub", OLD),
            "base/gone": Link("nowhere"),
            "base/loop": Link("loop"),
            "base/up": Link("."),
        },
    ),
}


def cases() -> Plans:
    for name, text in HEADERS.items():
        about = f"The base has a valid safetensors header with {name.replace('-', ' ')}."
        yield plan(f"delta-file/header-{name}", about, with_base_header, text)
    for name, text in ("nothing", "{}"), ("only-metadata", '{"__metadata__":{}}'):
        yield plan(
            f"delta-file/header-with-{name}", "The base's header has no tensor.", with_base_header, text, b""
        )
    for bit in 16, 32, 63:
        about = f"The base's header states a size that is 2^{bit} too large."
        yield plan(f"delta-file/wide-header-size-{bit}", about, with_wide_header_size, bit)
    about = "The listed kind makes a file a safetensors file, whatever its name."
    yield plan("delta-file/header-under-any-name", about, with_base_header, tensor(), path="weights.bin")
    yield plan(
        "delta-file/header-of-opaque-file", "A file that is listed as opaque is not parsed.", opaque_by_kind
    )
    yield plan(
        "delta-file/header-with-every-dtype", "The base has a tensor of each known dtype.", every_dtype
    )
    yield plan(
        "delta-file/large-header",
        "The base's header has 100,000,000 bytes, the most allowed.",
        longest_header,
    )
    for name, (about, base) in LINKS.items():
        yield plan(f"delta-file/link-{name}", f"{about}.", linked, base)
    yield plan(
        "delta-file/link-one-file",
        "The base is a link to one file.",
        linked,
        {"base": Link("blobs/2")},
        is_one_file=True,
    )
    about = "A listed file is a link to nothing, and so is not there."
    yield plan("delta-file/link-dangling", about, linked, links("../../blobs/1", "nowhere"), "wrong_base")
