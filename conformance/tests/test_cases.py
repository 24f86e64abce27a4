"""The stored cases are current, survive git, and agree with the specification."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from conformance_support import ROOT
from generator.behaviour.pruning import GLOBS
from generator.catalog import outdated
from generator.descriptions import pattern_for, sentences
from generator.sweeps.weak_keys import small_order_encodings
from runner.cases import CASES, stored_cases
from runner.reports import VERSION
from runner.rules import ID, paragraphs, rules

DESCRIPTIONS = [json.loads(path.read_text()) for path in CASES.glob("*/*/case.json")]


def defined_ids():
    return Counter(match[1] for _, text in paragraphs() if (match := re.match(rf"\*\*\[({ID})\]\*\*", text)))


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


def test_each_description_is_of_some_case():
    assert sentences().keys() == set(map(pattern_for, stored_cases()))


def test_the_suite_has_the_projects_version():
    assert f"project(pulsepack VERSION {VERSION} " in (ROOT / "CMakeLists.txt").read_text()


def test_the_specification_lists_every_encoding_of_small_order():
    listed = re.findall(
        r"^([0-9a-f]{64})  order", (ROOT / "spec" / "signatures.md").read_text(), re.MULTILINE
    )
    both_signs = {
        bytes.fromhex(y)[:31] + bytes([bytes.fromhex(y)[31] | sign]) for y in listed for sign in (0, 128)
    }
    assert sorted(both_signs) == sorted(encoding for _, encoding in small_order_encodings())


def test_the_specification_has_the_globs_that_are_tested():
    page = (ROOT / "spec" / "pruning.md").read_text().partition("| Glob |")[2].partition("\n\n")[0]
    rows = [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:4]] for line in page.splitlines()[2:]]
    assert rows == [[[glob], matched, others] for glob, matched, others in GLOBS]


def test_the_single_page_has_every_rule_and_its_links_lead_somewhere():
    page = subprocess.check_output([sys.executable, ROOT / "tools" / "spec-page"], text=True)
    assert sorted(
        re.findall(rf"\*\*\[({ID})\]\*\*", page.partition("Each requirement has an id")[2].partition("\n")[2])
    ) == sorted(rules())
    assert "root_type Manifest;" in page
    anchors = {f"#{name}" for name in re.findall('<a id="(.*?)">', page)}
    links = [link for link in re.findall(r"\]\((.*?)\)", page) if "://" not in link]
    assert [link for link in links if link not in anchors and not (ROOT / link).exists()] == []
