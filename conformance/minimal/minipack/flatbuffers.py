"""spec/flatbuffers.md. A whole buffer is checked and turned into Python values in one walk.

Tables and structs become `Table`s, a `Hash`, an `Id` and a `[ubyte]` become `bytes`, and other vectors become
lists. An absent number is 0, an absent list is empty, and anything else that is absent is None.
"""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from .cursor import u32
from .errors import Refusal, limit, require
from .features import names

Table = SimpleNamespace


class Field(NamedTuple):
    name: str
    type: str
    required: bool
    of_feature: bool


NUMBERS = {"bool": 1, "ubyte": 1, "ushort": 2, "uint": 4, "ulong": 8, "long": 8}
BYTE_STRUCTS = ("Hash", "Id")
# Each comes before the fields that it decides on.
NAMING_FIELDS = (("Chain", "write_features"), ("Edge", "read_features"))
STRUCTS: dict[str, list[Field]] = {}
TABLES: dict[str, list[Field]] = {}


def load_schema(text: str) -> None:
    """Enough of the schema language for schema/*.fbs, whose tables list their fields in order of id."""
    for name, number in re.findall(r"^enum (\w+) : (\w+)", text, re.M):
        NUMBERS[name] = NUMBERS[number]
    for keyword, name, body in re.findall(r"^(struct|table) (\w+) \{(.*?)^\}", text, re.M | re.S):
        fields = re.findall(r"((?:^ *///.*\n)*)^ *(\w+): ([\w\[\]]+)", body, re.M)
        (STRUCTS if keyword == "struct" else TABLES)[name] = [
            Field(field, type, "/// Required" in comment, f"{name}.{field}" in names.FEATURES_OF_FIELD)
            for comment, field, type in fields
        ]


for schema in (Path(__file__).resolve().parents[3] / "schema").glob("*.fbs"):
    load_schema(schema.read_text("utf-8"))


def is_inline(type: str) -> bool:
    return type in NUMBERS or type in STRUCTS


@cache
def size_of(type: str) -> int:
    """In a table or a vector, where all that is not inline is a pointer."""
    return sum(size_of(field.type) for field in STRUCTS[type]) if type in STRUCTS else NUMBERS.get(type, 4)


@cache
def alignment_of(type: str) -> int:
    return max(alignment_of(field.type) for field in STRUCTS[type]) if type in STRUCTS else size_of(type)


def unpack(type: str, data: bytes) -> Any:
    """A number or a struct."""
    if type in NUMBERS:
        return int.from_bytes(data, "little", signed=type == "long")
    if type in BYTE_STRUCTS:
        return data
    members, start = {}, 0
    for field in STRUCTS[type]:
        end = start + size_of(field.type)
        members[field.name], start = unpack(field.type, data[start:end]), end
    return Table(**members)


def pack(type: str, value: Any) -> bytes:
    if type in NUMBERS:
        return int(value).to_bytes(NUMBERS[type], "little", signed=type == "long")
    if type in BYTE_STRUCTS:
        return bytes(value)
    return b"".join(pack(field.type, getattr(value, field.name, 0)) for field in STRUCTS[type])


class Reader:
    def __init__(self, buffer: bytes, features: Collection[str]) -> None:
        self.buffer, self.features = buffer, features
        self.expanded = 0

    def at(self, position: int, size: int, alignment: int) -> bytes:
        require(0 <= position <= len(self.buffer) - size, "FLT-1 to FLT-6: a part lies outside the buffer")
        require(position % alignment == 0, "FLT-1 to FLT-5: a part is not aligned")
        return self.buffer[position : position + size]

    def number(self, position: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.at(position, size, size), "little", signed=signed)

    def expand(self, size: int) -> None:
        self.expanded += size
        limit(self.expanded, 16 * len(self.buffer), "the expanded size of a FlatBuffer (FLT-8)")

    def value(self, type: str, position: int) -> Any:
        if is_inline(type):
            return unpack(type, self.at(position, size_of(type), alignment_of(type)))
        pointer = self.number(position, 4)
        require(1 <= pointer < 2**31, "FLT-1: a pointer is out of range")
        if type in TABLES:
            return self.table(type, position + pointer)
        if type == "string":
            return self.string(position + pointer)
        return self.vector(type[1:-1], position + pointer)

    def table(self, type: str, position: int) -> Table:
        vtable = position - self.number(position, 4, signed=True)
        vtable_size = self.number(vtable, 2)
        require(vtable_size % 2 == 0, "FLT-3: a vtable has an odd size")
        entries = self.at(vtable, vtable_size, 2)[4:]
        self.expand(64)
        fields = {}
        for id, field in enumerate(TABLES[type]):  # VER-3: later entries are never looked at.
            entry = int.from_bytes(entries[2 * id : 2 * id + 2], "little")
            if entry and (not field.of_feature or names.counts(f"{type}.{field.name}", self.features)):
                fields[field.name] = self.value(field.type, position + entry)
                if (type, field.name) in NAMING_FIELDS:
                    self.features = fields[field.name]
            else:
                require(not field.required, f"FLT-7: {type}.{field.name} is absent")
                is_list = field.type.startswith("[") and field.type != "[ubyte]"
                fields[field.name] = 0 if field.type in NUMBERS else [] if is_list else None
        return Table(**fields)

    def vector(self, element: str, position: int) -> Any:
        count, size, start = self.number(position, 4), size_of(element), position + 4
        data = self.at(start, count * size, alignment_of(element) if count else 1)
        self.expand(len(data))
        return data if element == "ubyte" else [self.value(element, start + i * size) for i in range(count)]

    def string(self, position: int) -> str:
        data: bytes = self.vector("ubyte", position)
        require(self.number(position + 4 + len(data), 1) == 0, "FLT-6: no 0 follows a string")
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise Refusal("malformed", "FLT-6: a string is not UTF-8") from error


class Writer:
    """Writes from front to back: each part first, and then what it points to."""

    def __init__(self) -> None:
        self.buffer = bytearray(4)

    def reserve(self, size: int, alignment: int, aligned_from: int = 0) -> int:
        padding = -(len(self.buffer) + aligned_from) % alignment
        self.buffer += bytes(padding + size)
        return len(self.buffer) - size

    def put(self, position: int, data: bytes) -> None:
        self.buffer[position : position + len(data)] = data

    def value(self, type: str, position: int, value: Any) -> None:
        if is_inline(type):
            return self.put(position, pack(type, value))
        if type in TABLES:
            target = self.table(type, value)
        elif type == "string":
            target = self.vector("ubyte", value.encode())
            self.buffer.append(0)
        else:
            target = self.vector(type[1:-1], value)
        self.put(position, u32(target - position))

    def table(self, type: str, table: Table) -> int:
        vtable = self.reserve(4 + 2 * len(TABLES[type]), 2)
        start = self.reserve(4, 4)
        self.put(start, u32(start - vtable))
        present = []
        for id, field in enumerate(TABLES[type]):
            if (value := getattr(table, field.name, None)) is not None:
                position = self.reserve(size_of(field.type), alignment_of(field.type))
                self.put(vtable + 4 + 2 * id, pack("ushort", position - start))
                present.append((field.type, position, value))
        self.put(vtable, pack("ushort", 4 + 2 * len(TABLES[type])) + pack("ushort", len(self.buffer) - start))
        for field_type, position, value in present:
            self.value(field_type, position, value)
        return start

    def vector(self, element: str, values: Any) -> int:
        size = size_of(element)
        start = self.reserve(4 + len(values) * size, max(4, alignment_of(element)), aligned_from=4)
        self.put(start, u32(len(values)))
        for i, value in enumerate(values):
            self.value(element, start + 4 + i * size, value)
        return start


def parse(root_type: str, buffer: bytes, features: Collection[str] = ()) -> Table:
    """`features` are those that the manifest, the chain or the delta file names, of which this is a page."""
    require(len(buffer) >= 12, "FLT-1: a FlatBuffer is too short")
    root: Table = Reader(buffer, features).value(root_type, 0)
    needed = getattr(root, "read_features", [])
    limit(max(len(needed), len(getattr(root, "write_features", []))), 64, "the number of features")
    names.check_read_features(root_type, needed)
    return root


def build(root_type: str, root: Table) -> bytes:
    writer = Writer()
    writer.value(root_type, 0, root)
    return bytes(writer.buffer)
