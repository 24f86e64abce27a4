"""The page and the text of `pulsepack stats`."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from cli_support import safetensors_bytes

TAGS = (
    "html head meta style title body h1 h2 h3 p section div table tr th td details summary figure figcaption"
)
ATTRIBUTES = "lang charset http-equiv content name class style role aria-label viewbox d fill stroke x y"
HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=a()>',
    "</text></svg><a href='x'>",
    "&lt;]]><!-- {0} %s",
    "\x1b[2J\r\n\u202e",
    "é" * 400,
]


class Page(HTMLParser):
    """Accepts only balanced, known markup that cannot run or load anything."""

    def __init__(self, path):
        super().__init__()
        self.open, self.texts, self.figures = [], [], 0
        self.feed(path.read_text(encoding="utf-8"))
        assert self.open == []

    def handle_starttag(self, tag, attrs):
        assert tag in [*TAGS.split(), "svg", "path", "text", "span", "i"]
        for name, value in attrs:
            assert name in [*ATTRIBUTES.split(), "text-anchor", "transform"]
            assert not re.search("nan|inf|url", value)
        self.figures += tag == "svg"
        if tag != "meta":
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_every_plot(cli, run, tmp_path):
    cli("publish", "store", *run)
    assert cli("stats", "store", "--html", "out/page.html", "--quiet").stdout == ""
    page = Page(tmp_path / "out" / "page.html")
    assert page.figures == 12
    share = cli.json("stats", "store")["total"]["changed_share"]
    assert any(text.startswith(f"{share:.2%} (sparsity") for text in page.texts)
    assert {"layers.0", "layers.2", "changed (%)", "bandwidth (Mbit/s)"} <= set(page.texts)


def test_names_and_metadata_stay_text(cli, tmp_path):
    store = "<b>store&"
    for step in (1, 2, 3):
        folder = tmp_path / f"step-{step}"
        folder.mkdir()
        tensors = dict.fromkeys(HOSTILE, ("<u>", np.full(8, step, "u1")))
        (folder / "model.safetensors").write_bytes(safetensors_bytes(tensors))
        (folder / "<s>optimizer").write_bytes(np.random.default_rng(step).bytes(5000))
        cli("publish", store, folder, "--meta", f"{HOSTILE[0]}={HOSTILE[1]}", "--meta", f"k={HOSTILE[4]}")
    done = cli("stats", store, "--html", "page.html")
    texts = Page(tmp_path / "page.html").texts
    # Each is a row of the heat map and of the table of tensors, and two are metadata too.
    assert [texts.count(name) for name in HOSTILE[:4]] == [3, 3, 2, 2]
    assert any("'<s>optimizer'" in text for text in texts)
    assert not re.search("[\x1b\r\u202e]", "".join(texts) + done.stdout + done.stderr)
    assert {tensor["name"] for tensor in cli.json("stats", store)["tensors"]} == set(HOSTILE)


@pytest.mark.parametrize("steps", [[7], [1, 2, 3], [0, 2**63 - 1], [2**63 - 3, 2**63 - 2, 2**63 - 1]])
def test_runs_without_a_change_make_a_sound_page(cli, run, tmp_path, steps):
    for step in steps:
        cli("publish", "store", run[0], "--step", step)
    cli("stats", "store", "--html", "page.html", "--bandwidth", "8bit", "--lr", "999")
    assert Page(tmp_path / "page.html").figures >= 1


def test_the_page_replaces_only_a_page(cli, run, tmp_path):
    weights = run[0] / "model.safetensors"
    before = weights.read_bytes()
    for path in (weights, run[0], ""):
        assert "not a page" in cli("stats", run[0], run[1], "--html", path, fails="usage").stderr
    assert weights.read_bytes() == before
    cli("stats", run[0], run[1], "--html", "report")
    cli("stats", run[0], run[2], "--html", "report")
    assert any("step-3" in text for text in Page(tmp_path / "report").texts)
