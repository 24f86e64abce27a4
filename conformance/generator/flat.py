"""A FlatBuffers writer that reads schema/ and lays buffers out as the usual libraries never do."""

import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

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


def size_of(kind: str) -> int:
    """In a table or a vector, where all that is not inline is a pointer."""
    return sum(map(size_of, STRUCTS[kind].values())) if kind in STRUCTS else SIZES.get(kind, 4)


@cache
def alignment(kind: str) -> int:
    return max(map(alignment, STRUCTS[kind].values())) if kind in STRUCTS else SIZES.get(kind, 4)


class Field(NamedTuple):
    number: int
    name: str
    kind: str
    default: object
    is_inline: bool
    alignment: int


@cache
def fields_of(table: str) -> list[Field]:
    def default(kind: str) -> object:
        return 0 if kind in SIZES else [] if kind[0] == "[" and kind != "[ubyte]" else None

    numbered = enumerate(TABLES[table].items())
    return [
        Field(n, name, kind, default(kind), is_inline(kind), alignment(kind)) for n, (name, kind) in numbered
    ]


@cache
def keys_of(table: str) -> set[str]:
    return TABLES[table].keys() | NOTES


@lru_cache(maxsize=256)
def vtable_of(*numbers: int) -> bytes:
    return b"".join(little(number, 2) for number in numbers)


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

    def __init__(self, root: str, value: Json, style: Style, keeps_marks: bool = True) -> None:
        self.style, self.keeps_marks = style, keeps_marks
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
        data = self.data
        if padding := -(len(data) + lead) % align + (align // 2 if mark == self.style.misalign else 0):
            data += bytes(padding)
        position = len(data)
        data += content
        if self.keeps_marks:
            self.marks[mark], self.alignments[mark] = position, align
        return position

    def write_vector(self, mark: str, kind: str, value: Any) -> int:
        count, element = little(len(utf8(value) if kind == "string" else value), 4), kind.strip("[]")
        if kind in ("string", "[ubyte]"):
            return self.place(mark, count + utf8(value) + b"\0" * (kind == "string"), 4)
        if is_inline(element):
            content = b"".join(inline(element, member) for member in value)
            return self.place(mark, count + content, max(4, alignment(element)), lead=4)
        position = self.place(mark, count + bytes(4 * len(value)), 4)
        for i, member in list(enumerate(value))[:: -1 if self.style.reverse else 1]:
            if self.keeps_marks:
                self.marks[f"{mark}.{i}@"] = position + 4 + 4 * i
            self.point(position + 4 + 4 * i, f"{mark}.{i}", element, member)
        return position

    def present_fields(self, kind: str, value: Json) -> list[tuple[Field, Any]]:
        assert value.keys() <= keys_of(kind), f"{kind} lacks one of {list(value)}"
        fields = []
        for field in fields_of(kind):
            if (content := value.get(field.name)) is None:
                content = field.default
            if content != field.default or (self.style.defaults and content is not None):
                fields.append((field, content))
        if self.style.unknown_fields:
            # As a pointer it would be invalid, so a reader fails if it looks.
            fields.append((Field(len(TABLES[kind]) + 20, "unknown", "uint", 0, True, 4), 2**32 - 1))
        return fields

    def write_table(self, mark: str, kind: str, value: Json) -> int:
        style, fields = self.style, self.present_fields(kind, value)
        entries = [0] * ((fields[-1][0].number + 1 if fields else 0) + style.spare_entries)
        fields = fields[::-1] if style.reverse else fields
        size = 4 + 2 * len(entries)
        at = 0 if style.vtables_last else self.place(f"{mark}^", bytes(size), 2)
        position = self.place(mark, bytes(4) + b"\xa5" * style.lead, 4)
        for (number, name, field_kind, _, is_held, align), content in fields:
            start = self.place(f"{mark}.{name}@", inline(field_kind, content) if is_held else bytes(4), align)
            entries[number] = start - position
            if not is_held:
                self.point(start, f"{mark}.{name}", field_kind, content)
        table_size = len(self.data) - position if style.table_size is None else style.table_size
        vtable = vtable_of(size, table_size, *entries)
        if style.vtables_last:
            shared = self.vtables.get(vtable) if style.share else None
            at = self.vtables[vtable] = shared or self.place(f"{mark}^", vtable, 2)
        self.data[at : at + size] = vtable
        self.data[position : position + 4] = little(position - at, 4)
        if self.keeps_marks:
            self.marks |= {f"{mark}.{field.name}#": at + 4 + 2 * field.number for field, _ in fields}
        return position


def flatten(root: str, value: Json, style: Style) -> bytes:
    """A "style" in `value` overrides `style`."""
    style = value.get("style") or style
    return bytes(Buffer(root, value, style, keeps_marks=bool(style.damage)).data)
