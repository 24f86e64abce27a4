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
