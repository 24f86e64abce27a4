"""Joining files for clang-tidy hides no finding."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TIDY = Path(__file__).resolve().parents[1] / "support" / "tidy.py"
CLEAN = "int* first() { return nullptr; }\n"

pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy"), reason="tools/lint installs clang-tidy")


def tidy(folder, sources, flags):
    """Only the sources that have flags are in the compilation database."""
    for name, text in sources.items():
        (folder / name).write_text(text)
    database = [
        {"directory": str(folder), "file": str(path), "command": f"c++ {extra} -o t.dir/x.o -c {path}"}
        for path, extra in ((folder / name, extra) for name, extra in flags.items())
    ]
    (folder / "compile_commands.json").write_text(json.dumps(database))
    command = [sys.executable, TIDY, ".", *sources]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_clean_files_pass_as_one_unit(tmp_path):
    result = tidy(tmp_path, {"a.cc": CLEAN, "b.cc": "int second();\n"}, {"a.cc": "", "b.cc": ""})
    assert result.returncode == 0
    assert len(result.stdout.splitlines()) == 1


def test_a_finding_in_a_joined_file_fails(tmp_path):
    flawed = "bool b(int x) { return x == x; }\n"
    result = tidy(tmp_path, {"a.cc": CLEAN, "b.cc": flawed}, {"a.cc": "", "b.cc": ""})
    assert result.returncode == 1
    assert "b.cc:1:26: error: both sides of operator are equivalent" in result.stdout


def test_files_with_their_own_flags_or_many_targets_go_alone(tmp_path):
    sources = {"a.cc": CLEAN, "b.cc": CLEAN + "int b = OWN;\n", "c.cc": CLEAN + "// foreach_target.h\n"}
    result = tidy(tmp_path, sources, {"a.cc": "", "b.cc": "-DOWN=1", "c.cc": ""})
    assert result.returncode == 0
    assert len(result.stdout.splitlines()) == 3


def test_a_file_that_nothing_compiles_fails(tmp_path):
    result = tidy(tmp_path, {"a.cc": CLEAN}, {})
    assert result.returncode == 1
    assert "no CMake target compiles" in result.stderr
