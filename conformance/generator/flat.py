"""A FlatBuffers writer that reads schema/ and lays buffers out as the usual libraries never do."""

import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from runner.cases import CONFORMANCE, Json

SCHEMA = re.sub(
    r"//.*", "", "".join(path.read_text() for path in (CONFORMANCE.parent / "schema").glob("*.fbs"))
)
SIZES = {"bool": 1, "ubyte": 1, "ushort": 2, "uint": 4, "ulong": 8, "long": 8}
SIZES |= {name: SIZES[base] for name, base in re.findall(r"enum (\w+) : (\w+)", SCHEMA)}
# Keys of a value that are the generator's notes, and no fields.
NOTES = {"cuts", "style", "data", "pieces", "payload"}


def definitions(keyword: str) -> dict[str, dict[str, str]]:
    """The fields and their types. The schema lists fields in the order of their ids."""
    bodies = re.findall(keyword + r" (\w+) \{(.*?)\}", SCHEMA, re.DOTALL)
    return {name: dict(re.findall(r"(\w+): (\[?[A-Za-z]\w*\]?)", body)) for name, body in bodies}


STRUCTS, TABLES = definitions("struct"), definitions("table")


def little(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def utf8(text: str | bytes | None) -> bytes:
    return text.encode() if isinstance(text, str) else text or b""


def inline(kind: str, value: Any) -> bytes:
    """A number, or a struct given as bytes, as its members in order, or by their names."""
    if kind in SIZES:
        return little(value or 0, SIZES[kind])
    if isinstance(value, bytes):
        return value
    members = [value.get(name) for name in STRUCTS[kind]] if isinstance(value, dict) else value
    return b"".join(map(inline, STRUCTS[kind].values(), members))


def is_inline(kind: str) -> bool:
    return kind in SIZES or kind in STRUCTS


@cache
def alignment(kind: str) -> int:
    return max(map(alignment, STRUCTS[kind].values())) if kind in STRUCTS else SIZES.get(kind, 4)


@dataclass(frozen=True)
class Style:
    vtables_last: bool = False
    defaults: bool = False
    reverse: bool = False
    share: bool = False
    unknown_fields: bool = False
    gap: int = 0  # before each table, vector and string
    lead: int = 0  # before the first field of each table
    spare_entries: int = 0  # zeros at the end of each vtable
    table_size: int | None = None
    misalign: str = ""  # a mark
    damage: Callable[["Buffer"], None] | None = None


class Buffer:
    """Written from the root forwards.

    Marks name positions: "root.files.0" is a table, vector or string, and the same with "@", "#" or "^" after
    it is the field that holds it, that field's vtable entry, or its own vtable.
    """

    def __init__(self, root: str, value: Json, style: Style) -> None:
        self.style = style
        self.data = bytearray(4)
        self.marks = {"root@": 0}
        self.alignments: dict[str, int] = {}
        self.kinds: dict[str, str] = {}
        self.vtables: dict[bytes, int] = {}
        self.waiting: OrderedDict[object, tuple[str, str, Any, list[int]]] = OrderedDict()
        self.point(0, "root", root, value)
        while self.waiting:
            mark, kind, target, pointers = self.waiting.popitem(last=False)[1]
            self.data += b"\xa5" * style.gap
            self.kinds[mark] = kind
            position = (self.write_table if kind in TABLES else self.write_vector)(mark, kind, target)
            for pointer in pointers:
                self.data[pointer : pointer + 4] = little(position - pointer, 4)
        if style.damage:
            style.damage(self)

    def set(self, mark: str, value: int, size: int = 4) -> None:
        self.data[self.marks[mark] : self.marks[mark] + size] = little(value, size)

    def point(self, pointer: int, mark: str, kind: str, value: Any) -> None:
        identity = (kind, repr(value)) if self.style.share else pointer
        self.waiting.setdefault(identity, (mark, kind, value, []))[3].append(pointer)

    def place(self, mark: str, content: bytes, align: int, lead: int = 0) -> int:
        self.alignments[mark] = align
        self.data += bytes(
            -(len(self.data) + lead) % align + (align // 2 if mark == self.style.misalign else 0)
        )
        self.marks[mark] = len(self.data)
        self.data += content
        return self.marks[mark]

    def write_vector(self, mark: str, kind: str, value: Any) -> int:
        count, element = little(len(utf8(value) if kind == "string" else value), 4), kind.strip("[]")
        if kind in ("string", "[ubyte]"):
            return self.place(mark, count + utf8(value) + b"\0" * (kind == "string"), 4)
        if is_inline(element):
            content = b"".join(inline(element, member) for member in value)
            return self.place(mark, count + content, max(4, alignment(element)), lead=4)
        position = self.place(mark, count + bytes(4 * len(value)), 4)
        for i, member in list(enumerate(value))[:: -1 if self.style.reverse else 1]:
            self.marks[f"{mark}.{i}@"] = position + 4 + 4 * i
            self.point(position + 4 + 4 * i, f"{mark}.{i}", element, member)
        return position

    def present_fields(self, kind: str, value: Json) -> list[tuple[int, str, str, Any]]:
        assert value.keys() <= TABLES[kind].keys() | NOTES, f"{kind} lacks one of {list(value)}"
        fields = []
        for number, (name, field_kind) in enumerate(TABLES[kind].items()):
            default: object = (
                0 if field_kind in SIZES else [] if field_kind[0] == "[" and field_kind != "[ubyte]" else None
            )
            content = default if value.get(name) is None else value[name]
            if content != default or (self.style.defaults and default is not None):
                fields.append((number, name, field_kind, content))
        if self.style.unknown_fields:
            # As a pointer it would be invalid, so a reader fails if it looks.
            fields.append((len(TABLES[kind]) + 20, "unknown", "uint", 2**32 - 1))
        return fields[:: -1 if self.style.reverse else 1]

    def write_table(self, mark: str, kind: str, value: Json) -> int:
        fields = self.present_fields(kind, value)
        entries = [0] * (max((field[0] + 1 for field in fields), default=0) + self.style.spare_entries)
        size = 4 + 2 * len(entries)
        at = 0 if self.style.vtables_last else self.place(f"{mark}^", bytes(size), 2)
        position = self.place(mark, bytes(4) + b"\xa5" * self.style.lead, 4)
        for number, name, field_kind, content in fields:
            stored = inline(field_kind, content) if is_inline(field_kind) else bytes(4)
            entries[number] = self.place(f"{mark}.{name}@", stored, alignment(field_kind)) - position
            if not is_inline(field_kind):
                self.point(position + entries[number], f"{mark}.{name}", field_kind, content)
        table_size = len(self.data) - position if self.style.table_size is None else self.style.table_size
        vtable = b"".join(little(number, 2) for number in [size, table_size, *entries])
        if self.style.vtables_last:
            shared = self.vtables.get(vtable) if self.style.share else None
            at = self.vtables[vtable] = shared or self.place(f"{mark}^", vtable, 2)
        self.data[at : at + size] = vtable
        self.set(mark, position - at)
        self.marks |= {f"{mark}.{name}#": at + 4 + 2 * number for number, name, _, _ in fields}
        return position


def flatten(root: str, value: Json, style: Style) -> bytes:
    """A "style" in `value` overrides `style`."""
    return bytes(Buffer(root, value, value.get("style") or style).data)
