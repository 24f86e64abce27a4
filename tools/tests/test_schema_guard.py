"""The schema may only grow from its frozen first version, and suits other languages."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "schema"
FROZEN = ROOT / "compatibility" / "schema-v1"
DECLARATION = re.compile(r"\b(table|struct|enum|union) (\w+)([^{]*)\{([^}]*)\}")


def flatc(*args):
    return subprocess.run(["flatc", *map(str, args)], capture_output=True, text=True, check=False)


def items(text, separator):
    return [item.replace(" ", "") for item in text.split(separator) if item.strip()]


def parse(file):
    """The members of each declaration by its heading, and the file's other statements, without spaces."""
    text = " ".join(re.sub(r"//[^\n]*|/\*.*?\*/", " ", file.read_text(), flags=re.DOTALL).split())
    declarations = {
        f"{kind} {name}{rest.replace(' ', '')}": items(body, ";" if kind in ("table", "struct") else ",")
        for kind, name, rest, body in DECLARATION.findall(text)
    }
    return declarations, {item for item in items(DECLARATION.sub("", text), ";") if "include" not in item}


def member_breaks(heading, old, new):
    """A member's text holds its name, type, default, id and attributes, so it must stay as it is."""
    if heading.startswith("struct") and old != new:
        yield f"{heading} changed"
    yield from (f"{heading} lost {member}" for member in old if member not in new)
    required = [member for member in new if member not in old and re.search(r"[(,](required|key)\b", member)]
    yield from (f"{heading} requires {member}" for member in required)


def breaks(schema):
    for frozen in sorted(FROZEN.glob("*.fbs")):
        file = schema / frozen.name
        if not file.exists():
            yield f"{frozen.name} is gone"
            continue
        done = flatc("--conform", frozen, "--require-explicit-ids", file)
        if done.returncode != 0:
            yield f"flatc refuses {file.name}: {done.stdout}{done.stderr}"
        (old, old_statements), (new, new_statements) = parse(frozen), parse(file)
        yield from (f"{file.name} differs in {item}" for item in old_statements ^ new_statements)
        for heading, members in old.items():
            if heading in new:
                yield from member_breaks(heading, members, new[heading])
            else:
                yield f"{heading} is gone"


def edited(folder, name, old, new):
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    text = (folder / name).read_text()
    assert text.count(old) == 1
    (folder / name).write_text(text.replace(old, new))
    return folder


def test_the_schema_conforms_to_version_1():
    assert list(breaks(SCHEMA)) == []


LAST_FIELD = "packs: [Pack] (id: 6);"


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("size: ulong (id: 1)", "size: uint (id: 1)", "flatc refuses"),
        ("size: ulong (id: 1)", "size: ulong = 1 (id: 1)", "flatc refuses"),
        (LAST_FIELD, LAST_FIELD + " extra: ulong;", "flatc refuses"),
        ("Residual = 4", "Residual = 5", "flatc refuses"),
        ("size: ulong (id: 1)", "length: ulong (id: 1)", "table Pack lost size"),
        ("table PackIndex", "table Index", "table PackIndex is gone"),
        (LAST_FIELD, "", "table Edge lost packs"),
        (", Residual = 4", "", "lost Residual=4"),
        ("BlockEncoding : ubyte", "BlockEncoding : ushort", "enum BlockEncoding:ubyte is gone"),
        ("key: string (id: 0)", "key: string (id: 0, required)", "table Pack requires key"),
        (LAST_FIELD, LAST_FIELD + " note: string (id: 7, required);", "table Edge requires note"),
        ("base_first: ulong;", "base_first: ulong; extra: ulong;", "struct Span changed"),
        ("first: ulong;\n  count: ulong;", "count: ulong; first: ulong;", "struct Span changed"),
        ("struct Run {", "struct Run (force_align: 16) {", "struct Run is gone"),
        ("root_type Edge;", 'root_type Edge; file_identifier "EDGE";', "differs in file_identifier"),
    ],
)
def test_the_guard_fires(tmp_path, old, new, report):
    assert report in "\n".join(breaks(edited(tmp_path, "edge.fbs", old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LAST_FIELD, LAST_FIELD + " // Not required.\n note: string (id: 7);"),
        ("Residual = 4", "Residual = 4, Later = 5"),
        ("root_type", "table Later { size: ulong (id: 0); } root_type"),
    ],
)
def test_the_guard_lets_the_schema_grow(tmp_path, old, new):
    assert list(breaks(edited(tmp_path, "edge.fbs", old, new))) == []


@pytest.mark.parametrize(
    ("language", "definition"),
    [("rust", "pub struct {}[<(]"), ("go", "type {} "), ("python", r"class {}\(")],
)
def test_code_is_generated_for_every_type(tmp_path, language, definition):
    for file in sorted(SCHEMA.glob("*.fbs")):
        out = tmp_path / file.stem
        done = flatc(f"--{language}", "-o", out, file)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
        code = "\n".join(path.read_text() for path in out.rglob("*") if path.is_file())
        names = [re.split(r"\W", heading)[1] for heading in parse(file)[0]]
        assert names
        assert [name for name in names if not re.search(definition.format(name), code)] == []
        for path in out.rglob("*.py"):
            compile(path.read_text(), path, "exec")
