"""An export needs nothing but its files, and survives the way into another project."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conformance_support import GOOD_BLOCK, OK, PROGRAMS, SCRATCH, faulty, without_adapter
from runner.cases import Case, Listing
from runner.export import export_case, hash_of
from runner.files import PIECE, ZEROS, Pieces, read_tree

PATTERNS = ["blocks/blk-1-*", "*/mod-[1235]-*", "*/link-*", "*/random-*", "chain/red-7-*", "segments/fea-2-*"]
PATTERNS += ["writer/dlf-9-*", "writer/fresh-*", "chain/scale-3-blocks", "chain/scale-page1-*"]
OPTIONS = ["--features", "segments", "--random", "2", "--seed", "1", *(f"--filter={it}" for it in PATTERNS)]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    done = without_adapter("--export", folder, *OPTIONS)
    assert done.returncode == 0, done.stderr
    return folder


def verdicts(export, *adapter):
    command = [sys.executable, "-I", "-S", Path(__file__).with_name("run_export.py"), export, *adapter]
    lines = subprocess.check_output(command, text=True, env=os.environ | SCRATCH).splitlines()
    return dict(line.split() for line in lines)


def test_the_reference_passes_an_export_that_went_through_git(export, tmp_path):
    def git(*words):
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
        environment = {
            name: value for name, value in environment.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")
        }
        subprocess.run(["git", *words], cwd=tmp_path, env=environment, check=True, capture_output=True)

    assert without_adapter("--export", tmp_path / "testdata", *OPTIONS).returncode == 0
    (tmp_path / ".gitattributes").write_text("* text eol=crlf\n")
    (tmp_path / ".gitignore").write_text("*.safetensors\nstore/\n")
    git("init")
    git("add", ".")
    git("checkout-index", "--all", "--prefix=copy/")
    assert read_tree(tmp_path / "copy/testdata") == read_tree(export), "and two exports are the same"
    found = verdicts(tmp_path / "copy/testdata", PROGRAMS / "pulsepack-adapter")
    assert (set(found.values()), len(found) > 50) == ({"passes"}, True), found


def test_an_export_fails_a_wrong_implementation(export):
    assert set(verdicts(export, *shlex.split(faulty("reply", OK))).values()) == {"fails"}


def test_the_index_has_each_selected_case_or_says_why_not(export):
    index = json.loads((export / "index.json").read_bytes())
    cases, left_out = {it["name"]: it for it in index["cases"]}, {it["cause"]: it for it in index["left_out"]}
    listed = without_adapter("--list", *OPTIONS).stdout.split()
    assert sorted([*cases, *left_out["scenario"]["cases"]]) == sorted(listed)
    assert (index["license"], index["features"], "audit" in left_out) == ("CC0-1.0", ["segments"], True)
    assert cases["segments/fea-2-adjacent"]["features"] == ["segments"]
    assert {it["kind"] for case in cases.values() for it in case["other_inputs"]} == {
        "file",
        "link",
        "directory",
    }


def test_only_harmless_names_are_files_of_their_own(tmp_path):
    odd = ["A", ".gitignore", "aux.txt", "x.", "é", "a b", "go.mod", "vendor/a/b", "d/" * 90 + "f"]
    huge = Pieces([b"start", *[ZEROS] * 5000, b"end"])
    case = Case([], {}, [], {**dict.fromkeys([*odd, "a", "auxiliary"], b"text"), "huge": huge})
    entry = export_case("chain/x", Listing(None, "chain"), case, tmp_path)
    assert read_tree(tmp_path / entry["directory"]).keys() == {"a", "auxiliary"}
    assert sorted(read_tree(tmp_path / "pieces").values()) == [b"end", b"start", b"text"]
    assert [piece["offset"] for piece in entry["other_inputs"][-1]["pieces"]] == [0, 5 + 5000 * PIECE]


def test_a_result_in_pieces_is_given_by_its_hash():
    assert hash_of(Pieces([b"a", ZEROS])) == hashlib.sha256(b"a" + ZEROS).hexdigest()


@pytest.mark.parametrize("target", [".", "mine"])
def test_an_export_replaces_nothing(tmp_path, target):
    (tmp_path / "mine").write_bytes(b"kept")
    done = without_adapter("--export", tmp_path / target, "--filter", GOOD_BLOCK)
    assert (done.returncode, "is no empty directory" in done.stderr) == (2, True)
    assert read_tree(tmp_path) == {"mine": b"kept"}


def test_an_export_that_fails_leaves_no_file(tmp_path):
    done = without_adapter("--export", tmp_path, "--filter", "writer/fresh-*")
    assert (done.returncode, "no case is left" in done.stderr, read_tree(tmp_path)) == (2, True, {})
