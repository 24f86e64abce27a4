"""Draws bars and lines as SVG, in colours that can be read on light and dark pages."""

import math
from html import escape

from plot_tables import Plot, figures_of, require_one_unit

INK, OTHERS, OURS = "#777f89", "#9aa3ad", "#2f81f7"
LINE_COLOURS = ["#d9822b", "#2ea06a", "#b368d9", "#d9536f", OTHERS]
LETTER_WIDTH = 7.2  # generous, since the reader's font is unknown
ROW = 22


def _is_ours(name: str) -> bool:
    return name.lower().startswith("pulsepack")


def _width_of(texts: list[str]) -> float:
    return LETTER_WIDTH * max(map(len, texts))


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = INK) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def _line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _picture(plot: Plot, width: float, height: float, parts: list[str]) -> str:
    caption = ", ".join(filter(None, map(plot.options.get, ("title", "unit"))))
    size = f"{max(width, 1.1 * _width_of([caption]) + 8):.0f}", f"{height:.0f}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-family="Helvetica, Arial, sans-serif" font-size="13">',
        f'<g font-weight="bold">{_text(4, 16, caption)}</g>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


def draw_bars(plot: Plot) -> str:
    """A panel for each column, all on one scale."""
    if plot.options.keys() & {"log x", "log y"}:
        raise ValueError("bars have no log axes")
    figures = [figure for column in plot.series.values() for figure in column if figure]
    largest = max(figure.value for figure in figures) or 1
    left, top = _width_of(plot.labels) + 12, 2 * ROW + 6
    panel = max(_width_of(list(plot.series)) + 12, 480 / len(plot.series))
    longest_bar = panel - _width_of([figure.text for figure in figures]) - 20
    parts = [
        _text(left - 8, top + ROW * row + 15, label, "end", OURS if _is_ours(label) else INK)
        for row, label in enumerate(plot.labels)
    ]
    for i, (heading, column) in enumerate(plot.series.items()):
        x = left + i * panel
        parts.append(_text(x, top - 8, heading))
        for row, (label, figure) in enumerate(zip(plot.labels, column, strict=True)):
            if figure:
                y, length = top + ROW * row, max(1, longest_bar * figure.value / largest)
                colour = OURS if _is_ours(label) else OTHERS
                parts.append(
                    f'<rect x="{x:.0f}" y="{y + 3}" width="{length:.1f}" height="15" fill="{colour}"/>'
                )
                parts.append(_text(x + length + 5, y + 15, figure.text))
    return _picture(plot, left + panel * len(plot.series), top + ROW * len(plot.labels) + 4, parts)


class _Axis:
    """From zero, or if it is logarithmic from a power of ten, to a round number."""

    def __init__(self, values: list[float], is_log: bool, start: float, end: float) -> None:
        self._is_log, self._start, self._end = is_log, start, end
        self.ticks: list[float]
        if is_log:
            if min(values) <= 0:
                raise ValueError("a log axis cannot show zero")
            low = math.floor(math.log10(min(values)))
            high = max(low + 1, math.ceil(math.log10(max(values))))
            self.ticks = [10.0**power for power in range(low, high + 1)]
        else:
            largest = max(values) or 1
            unit = 10.0 ** math.floor(math.log10(largest / 6))
            step = next(unit * factor for factor in (1, 2, 5, 10) if 6 * unit * factor >= largest)
            self.ticks = [step * i for i in range(math.ceil(largest / step) + 1)]

    def place(self, value: float) -> float:
        scale = math.log10 if self._is_log else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return self._start + (self._end - self._start) * (scale(value) - low) / (high - low)


def draw_lines(plot: Plot) -> str:
    """A line for each column, against the first."""
    firsts = figures_of(plot.labels)
    require_one_unit(firsts)
    xs = [figure for figure in firsts if figure]
    if len(xs) != len(firsts):
        raise ValueError("a cell of the first column has no number")
    lines = {
        heading: sorted((x.value, y.value) for x, y in zip(xs, column, strict=True) if y)
        for heading, column in plot.series.items()
    }
    left, right, top, bottom = 70, 500, 36, 260
    across = _Axis([x.value for x in xs], "log x" in plot.options, left, right)
    up = _Axis([y for points in lines.values() for _, y in points], "log y" in plot.options, bottom, top)
    parts = [
        _text((left + right) / 2, bottom + 38, ", ".join(filter(None, [plot.heading, xs[0].unit])), "middle")
    ]
    parts += [_text(across.place(tick), bottom + 18, f"{tick:,.10g}", "middle") for tick in across.ticks]
    for tick in up.ticks:
        y = up.place(tick)
        parts += [_line([(left, y), (right, y)], INK, 0.3), _text(left - 8, y + 4, f"{tick:,.10g}", "end")]
    first_of_ours = next(filter(_is_ours, lines), None)
    palette = [*([] if first_of_ours else [OURS]), *LINE_COLOURS]
    for i, (heading, values) in enumerate(lines.items()):
        if heading != first_of_ours and not palette:
            raise ValueError("it has more lines than there are colours")
        colour = OURS if heading == first_of_ours else palette.pop(0)
        points = [(across.place(x), up.place(y)) for x, y in values]
        parts.append(_line(points, colour, 3 if _is_ours(heading) else 1.5))
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}"/>' for x, y in points]
        y = top + ROW * i
        parts += [_line([(right + 20, y), (right + 40, y)], colour, 3), _text(right + 46, y + 4, heading)]
    return _picture(plot, right + 50 + _width_of(list(lines)), bottom + 46, parts)
