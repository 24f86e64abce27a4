"""The tables of a Markdown page that a comment asks to have plotted. plots.py gives the syntax."""

import re
from dataclasses import dataclass

_COMMENT = re.compile(r'<!-- plot ([a-z0-9-]+): (bars|lines) of ("[^"]+"(?:, "[^"]+")*)((?:; .+?)?) -->')
_OPTION = re.compile(r'; (?:(unit|title) "([^"]*)"|(log [xy]))')
_NUMBER = re.compile(r"(?<![\w.])([0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?) ?([A-Za-z%/]*)")


@dataclass(frozen=True)
class Figure:
    value: float
    text: str
    unit: str


@dataclass(frozen=True)
class Plot:
    name: str
    kind: str
    options: dict[str, str]
    heading: str  # of the first column
    labels: list[str]
    series: dict[str, list[Figure | None]]


def figures_of(cells: list[str]) -> list[Figure | None]:
    """The first number of each cell."""
    matches = map(_NUMBER.search, cells)
    return [match and Figure(float(match[1].replace(",", "")), match[1], match[2]) for match in matches]


def require_one_unit(figures: list[Figure | None]) -> None:
    if len(units := {figure.unit for figure in figures if figure and figure.unit}) > 1:
        raise ValueError(f"one axis has the units {sorted(units)}")


def _plain(text: str) -> str:
    return text.replace("`", "").replace("**", "").strip()


def _plot(comment: str, table: str) -> Plot:
    match = _COMMENT.fullmatch(comment)
    if match is None or _OPTION.sub("", match[4]):
        raise ValueError("it is not written as plots.py --help says")
    rows = [[_plain(cell) for cell in line.strip()[1:-1].split("|")] for line in table.splitlines()]
    if len(rows) < 3 or any(len(row) != len(rows[0]) for row in rows):
        raise ValueError("no table with rows of one length follows it")
    headings, body = rows[0], [row for row in rows[2:] if not row[0].startswith("(")]
    series = {}
    for column in map(_plain, re.findall('"([^"]+)"', match[3])):
        if column not in headings:
            raise ValueError(f"its table has no column {column!r}")
        series[column] = figures_of([row[headings.index(column)] for row in body])
        if not any(series[column]):
            raise ValueError(f"the column {column!r} has no numbers")
    require_one_unit([figure for figures in series.values() for figure in figures])
    options = {key or flag: _plain(text) for key, text, flag in _OPTION.findall(match[4])}
    return Plot(match[1], match[2], options, headings[0], [row[0] for row in body], series)


def plots_in(page: str) -> list[Plot]:
    """Several comments may stand before one table."""
    plots: list[Plot] = []
    for comment, table in re.findall(r"(?m)^(<!-- plot .*?) *$(?=(?:\s*<!--.*)*\s*((?:\|.*\n?)*))", page):
        try:
            plots.append(_plot(comment, table))
            if any(other.name == plots[-1].name for other in plots[:-1]):
                raise ValueError("another plot has its name")
        except ValueError as error:
            raise ValueError(f"{comment}: {error}") from None
    return plots
