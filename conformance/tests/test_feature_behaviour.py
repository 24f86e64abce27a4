"""The cases that cross the features with the optional profiles can fail, and agree with the specification."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from conformance_support import PROGRAMS, ROOT, Run
from generator.behaviour.features.milestones import EXAMPLE, TENS
from generator.behaviour.pruning import keeps
from minipack.flatbuffers import Table

# For each fault: cases, and what their failures say.
FAULTS = {
    "loses-tags": {
        "tags/pruning-merge": "the chain's tags",
        "tags/mirrors-eventful-repair": "the chain's tags",
    },
    "loses-settings": {"settings/editing-rotate": "the chain's settings"},
    "loses-xxh3": {"xxh3/editing-rotate": "FEA-20", "xxh3/pruning-keep-head": "FEA-20"},
    "loses-origin": {
        "origin/editing-rotate": "the chain's origin",
        "origin/pruning-merge": "the chain's origin",
    },
    "loses-borrowed-sizes": {"origin/pruning-keep-anchors": "ORG-11"},
    "loses-stand-in": {"origin/mirrors-copy-fork": "ORG-4", "origin/pruning-mirror-keep-anchor": "ORG-4"},
    "leaves-milestones-unnamed": {"file-milestones/pruning-example-1-requested": "FEA-15"},
    "keeps-old-tags": {
        "tags/editing-insert": "the chain's tags",
        "tags/races-eventful-publish-rival-names-feature": "the chain's tags",
    },
    "narrows-milestones": {"file-milestones/editing-restate": "the chain's retention"},
    "ignores-milestones": {
        "file-milestones/pruning-example-2-requested": "FEA-16: step 60 lost optimizer.pt"
    },
    "ignores-spares": {"tags/mirrors-eventful-recover-spare": "MIR-16"},
    "checks-only-the-head": {
        "tags/mirrors-verify-dangling-gap": "got ok",
        "segments/mirrors-verify-false-plain-hash-abandoned": "got ok",
        "origin/mirrors-verify-lost-origin": "got ok",
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_feature_is_found(tmp_path, fault):
    proxy = Path(__file__).with_name("forgetful_adapter.py")
    adapter = shlex.join(map(str, [sys.executable, proxy, fault, PROGRAMS / "pulsepack-adapter"]))
    filters = [f"--filter={name}" for name in FAULTS[fault]]
    run = Run(tmp_path, adapter, "--profile", "all", "--jobs", "1", *filters)
    for name, words in FAULTS[fault].items():
        assert words in str(run.cases[name]["problem"]), run.text


def test_the_cases_keep_what_the_example_of_file_milestones_does():
    page = (ROOT / "spec" / "features.md").read_text().partition("### Example of file milestones")[2]
    rows = re.findall(r"^\| (\d+) \| (\d+) \| (.*) \|$", page, re.MULTILINE)
    assert [(int(keep_steps), int(keep_every)) for keep_steps, keep_every, _ in rows] == EXAMPLE
    for (keep_steps, keep_every), (_, _, steps) in zip(EXAMPLE, rows, strict=True):
        rule = Table(keep_steps=keep_steps, keep_every=keep_every)
        kept = [step for step in TENS if step == 90 or keeps(rule, step, (90 - step) // 10)]
        assert ", ".join(map(str, kept)) == steps
