"""The tables: every figure, and the worst gaps."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypedDict

CONNECTIONS = 8  # pulsepack's default
SHOWN = 12


class Result(TypedDict):
    costs: dict[str, float]
    plain: dict[str, float]
    error: str | None


class Row(TypedDict):
    job: str
    axis: str
    plain_job: str
    small: Result
    large: Result


class Measure(NamedTuple):
    key: str
    title: str
    unit: float
    # Added to both sides of a ratio, so that the fixed cost of any job is no gap.
    allowance: float

    def text(self, value: float) -> str:
        value /= self.unit
        return f"{value:,.1f}" if value < 10 and self.unit != 1 else f"{value:,.0f}"

    def plain(self, result: Result) -> float:
        if self.key == "series":
            return -(-result["costs"]["requests"] // CONNECTIONS)
        return result["plain"][self.key]

    def gap(self, row: Row) -> float:
        large = row["large"]
        return (large["costs"][self.key] + self.allowance) / (self.plain(large) + self.allowance)

    def growth(self, row: Row) -> float:
        return row["large"]["costs"][self.key] / max(row["small"]["costs"][self.key], self.allowance)

    def cell(self, row: Row) -> str:
        small, large = (self.text(result["costs"][self.key]) for result in (row["small"], row["large"]))
        return f"{small} → {large} ({self.text(self.plain(row['large']))})"


MEASURES = [
    Measure("cpu", "CPU, ms", 1e-3, 0.03),
    Measure("memory", "Peak memory, MB", 1e6, 30e6),
    Measure("written", "Written, MB", 1e6, 3e6),
    Measure("requests", "Requests", 1, 30),
    Measure("series", "In series", 1, 10),
]
LEGEND = (
    "A cell has the small input, the large one, and in brackets the plain job on the large one. "
    f"In series, the plain job is the same requests, {CONNECTIONS} at a time."
)


def _table(titles: list[str], texts: int, lines: Iterable[list[str]]) -> str:
    rule = "|" + "---|" * texts + "--:|" * (len(titles) - texts)
    head, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *lines))
    return "\n".join([head, rule, *body])


def detailed_table(rows: list[Row]) -> str:
    titles = ["Job", "Axis", "Plain job", *(measure.title for measure in MEASURES)]
    lines = (
        [f"`{row['job']}`", row["axis"], row["plain_job"], *(measure.cell(row) for measure in MEASURES)]
        for row in sorted(rows, key=lambda row: row["job"])
    )
    return _table(titles, 3, lines)


def _ranking(rows: list[Row], title: str, ratio: Callable[[Measure, Row], float], least: float) -> str:
    """Each job once, at its worst."""
    found = [(ratio(measure, row), measure, row) for row in rows for measure in MEASURES]
    lines: dict[str, list[str]] = {}
    for value, measure, row in sorted(found, key=lambda it: -it[0]):
        if value > least:
            cells = [row["axis"], measure.title, row["plain_job"], measure.cell(row), f"{value:.0f}"]
            lines.setdefault(row["job"], [f"`{row['job']}`", *cells])
    if not lines:
        return f"None is above {least}."
    return _table(["Job", "Axis", "Cost", "Plain job", "Figures", title], 4, list(lines.values())[:SHOWN])


def summary(rows: list[Row]) -> str:
    return "\n\n".join(
        [
            LEGEND,
            "The widest gaps to the plain job:",
            _ranking(rows, "Gap", Measure.gap, 2),
            "The fastest growth for ten times the input:",
            _ranking(rows, "Growth", Measure.growth, 12),
        ]
    )
