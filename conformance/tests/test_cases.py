"""The stored cases are current, survive git, and leave no requirement out."""

import json
import re
import subprocess
from collections import Counter

import pytest
from conformance_support import ROOT
from generator.catalog import outdated
from runner.cases import CASES

ID = r"\b[A-Z]{3,4}-\d+\b"
DESCRIPTIONS = [json.loads(path.read_text()) for path in CASES.glob("*/*/case.json")]


def paragraphs():
    """Those of the specification, with each list item that is not indented as one of its own."""
    for page in sorted((ROOT / "spec").glob("*.md")):
        for text in re.split(r"\n\n(?! )|\n(?=- )", page.read_text()):
            yield page.name, text.removeprefix("- ")


def defined_ids():
    return Counter(match[1] for _, text in paragraphs() if (match := re.match(rf"\*\*\[({ID})\]\*\*", text)))


def ids_in_tests():
    folders = (path for path in ROOT.iterdir() if not path.name.startswith((".", "build")))
    sources = (
        path for folder in folders for path in folder.glob("**/tests/**/*") if path.suffix in (".cc", ".py")
    )
    claims = (claim for path in sources for claim in re.findall(r"(?://|#).*\bCovers (.*)", path.read_text()))
    return {name for claim in claims for name in re.findall(ID, claim)}


def git(*words, **options):
    return subprocess.run(["git", *words], cwd=CASES, capture_output=True, text=True, **options)


def test_the_stored_cases_are_those_of_the_generator():
    assert [name for name, _ in outdated(CASES)] == [], "run `python -m generator` in conformance/"


def test_most_cases_have_to_be_rejected_and_all_are_small():
    rejected = [case for case in DESCRIPTIONS if all(a["outcome"] == "rejected" for a in case["expect"])]
    assert len(rejected) > len(DESCRIPTIONS) / 2 >= 150
    assert sum(path.stat().st_size for path in CASES.rglob("*") if path.is_file()) < 8 << 20


def test_git_keeps_each_file_as_it_is(tmp_path):
    if git("rev-parse").returncode:
        pytest.skip("this is no git checkout")
    paths = "\n".join(str(path.relative_to(CASES)) for path in CASES.glob("*/**/*") if path.is_file())
    (tmp_path / "ignore").write_text("*.safetensors\n*.xz\nstore/\n")
    ignoring = ["-c", f"core.excludesFile={tmp_path / 'ignore'}"]
    assert git(*ignoring, "check-ignore", "--no-index", "--stdin", input=paths).stdout == ""
    attributes = git("check-attr", "--stdin", "text", "filter", input=paths).stdout.splitlines()
    assert {line.rpartition(" ")[2] for line in attributes} == {"unset"}


def test_each_must_has_an_id_of_its_own():
    demands = [(page, text) for page, text in paragraphs() if re.search(r"\b(MUST|SHALL|REQUIRED)\b", text)]
    assert len(demands) > 100
    assert [(page, text[:80]) for page, text in demands if not re.match(rf"\*\*\[{ID}\]\*\*", text)] == []
    assert [name for name, count in defined_ids().items() if count > 1] == []


def test_each_id_has_a_case_or_a_test():
    claimed = {name for case in DESCRIPTIONS for name in case["requirements"]} | ids_in_tests()
    assert sorted(claimed - defined_ids().keys()) == [], "the specification lacks these ids"
    uncovered = " ".join(sorted(defined_ids().keys() - claimed))
    assert not uncovered, f"add a case, or a test with the comment `Covers ID`, for {uncovered}"
