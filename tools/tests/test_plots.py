"""The plots of the benchmark page say what its tables say."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SCRIPT = Path(__file__).resolve().parents[1] / "benchmark" / "plots.py"
TABLE = """
| Size | `pulsepack` <new> | Other | Mixed |
|---|--:|--:|--:|
| (a note) | 99% | | |
| 1 GB | 1,000 (2.00x) | 2 | 1 s |
| 10 GB | 250 | none | 1 ms |
| 100 GB | 500 | 3 | |
"""


def plots(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.md"


def numbers(picture, shape, attribute):
    return [float(it.get(attribute)) for it in ElementTree.parse(picture).iterfind(f"{{*}}{shape}")]


def test_the_committed_plots_are_up_to_date():
    done = plots("--check")
    assert done.returncode == 0, done.stderr


def test_shapes_follow_the_figures(page):
    comments = (
        '<!-- plot a: bars of "pulsepack <new>" -->\n<!-- plot b: lines of "pulsepack <new>"; log x -->\n'
    )
    page.write_text(comments + TABLE)
    assert plots("--page", page).returncode == 0
    bars, lines = page.parent / "plots/a.svg", page.parent / "plots/b.svg"
    widths = numbers(bars, "rect", "width")
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.25, 0.5], abs=0.001)
    xs, ys = numbers(lines, "circle", "cx"), numbers(lines, "circle", "cy")
    assert xs[2] - xs[1] == xs[1] - xs[0] > 0
    assert ys[1] - ys[0] == pytest.approx(3 * (ys[1] - ys[2])) and ys[1] > ys[0]

    page.write_text(comments.splitlines()[0] + TABLE.replace("250", "251"))
    assert "a.svg, b.svg: not as the tables say" in plots("--page", page, "--check").stderr
    plots("--page", page)
    assert list(bars.parent.iterdir()) == [bars]


@pytest.mark.parametrize(
    ("comment", "complaint"),
    [
        ('bars of "Gone"', "no column 'Gone'"),
        ('bars of "Mixed"', "units ['ms', 's']"),
        ('bars of "Other"; colour "red"', "not written as"),
        ('bars of "Other"; log x', "no log axes"),
    ],
)
def test_mistakes_are_named(page, comment, complaint):
    page.write_text(f"<!-- plot a: {comment} -->{TABLE}")
    assert complaint in plots("--page", page).stderr
