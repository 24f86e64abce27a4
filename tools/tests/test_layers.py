"""Includes follow the order of the table in docs/architecture.md, and only the file layer deletes."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "reference" / "src"
LAYERS = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text())


def included_folders(folder):
    """Each file below `folder`, with the first part of each path that it includes in quotes."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        for name in re.findall(r'(?m)^#\s*include "([^"/]+)/', path.read_text()):
            yield str(path.relative_to(ROOT)), name


def test_the_table_names_each_folder_once():
    assert sorted(LAYERS) == sorted(path.name for path in SOURCES.iterdir() if path.is_dir())


def test_a_layer_includes_only_those_above_it():
    wrong = [
        (path, name)
        for index, layer in enumerate(LAYERS)
        for path, name in included_folders(SOURCES / layer)
        if name in ("..", *LAYERS[index + 1 :])
    ]
    assert wrong == []


def test_public_headers_include_no_private_ones():
    assert {name for _, name in included_folders(ROOT / "reference" / "include")} == {"pulsepack"}


def test_only_the_file_layer_deletes_from_the_disk():
    deletion = re.compile(r"\b(remove_all|unlink|unlinkat|rmdir)\(|(\b(fs|filesystem|std)|\W)::remove\(")
    folders = SOURCES, ROOT / "reference" / "cli", ROOT / "reference" / "python" / "bindings"
    sources = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".cc", ".h")]
    assert [path for path in sources if deletion.search(path.read_text())] == [SOURCES / "base" / "file.cc"]


def files_with(pattern, *folders):
    """The source files in which the pattern occurs outside comments and includes, relative to reference/."""
    paths = [path for folder in folders for path in sorted((ROOT / "reference" / folder).rglob("*"))]
    sources = [
        path for path in paths if path.suffix in (".cc", ".h", ".py") and "tests" not in path.parent.name
    ]
    code = {path: re.sub(r"(?m)^\s*(//|#).*", "", path.read_text()) for path in sources}
    return [str(path.relative_to(ROOT / "reference")) for path in sources if re.search(pattern, code[path])]


def test_the_library_names_no_flag_and_no_verb():
    assert files_with(r'"[^"\n]*(--[a-z]|`pulsepack)', "src") == [
        "src/store/aws_credentials.cc"  # a command of Amazon's
    ]


def test_one_file_spells_the_folders_of_a_store():
    folder = r'"(anchors|deltas|manifests|pages|probes|rounds|contributions|snapshots)/"'
    assert files_with(folder, "src", "cli", "python") == ["src/format/keys.h"]


def test_only_a_repository_calls_a_store():
    callers = files_with(r"\bstore_?(\.|->)(get|get_range|put|compare_and_swap|remove|list|size_of)\(", "src")
    assert {path.split("/")[1] for path in callers} == {"repository"}
    assert files_with(r"dynamic_(pointer_)?cast<[^>]*Store", "src", "cli", "python") == []


def test_each_folder_of_sources_has_a_folder_of_tests():
    tested = {path.parent.name for path in (ROOT / "reference" / "tests").glob("*/*_test.cc")}
    assert tested - {"crash", "guards", "simulation", "report"} == set(LAYERS)
