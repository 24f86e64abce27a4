"""Draws the marked tables of docs/benchmarks.md into docs/plots/, and removes the plots of no table.

A comment on a line before a table asks for plots/NAME.svg:

  <!-- plot NAME: bars of "Column A", "Column B"; title "Encoding"; unit "GB/s" -->
  <!-- plot NAME: lines of "Column A", "Column B"; unit "s"; log x; log y -->

The first column labels the bars, or is the x axis of the lines. The first number in a cell counts. Cells
without one are left out, and so are rows that start with "(". What starts with "pulsepack" stands out.
"""

import argparse
from pathlib import Path

from plot_drawing import draw_bars, draw_lines
from plot_tables import plots_in


def pictures_of(page: Path) -> dict[str, str]:
    pictures = {}
    for plot in plots_in(page.read_text(encoding="utf-8-sig")):
        try:
            pictures[f"{plot.name}.svg"] = draw_bars(plot) if plot.kind == "bars" else draw_lines(plot)
        except ValueError as error:
            raise ValueError(f"plot {plot.name}: {error}") from None
    return pictures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[2] / "docs/benchmarks.md")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a plot is stale")
    arguments = parser.parse_args()
    try:
        wanted = pictures_of(arguments.page)
    except (OSError, ValueError) as error:
        raise SystemExit(f"{arguments.page}: {error}") from None
    folder = arguments.page.parent / "plots"
    found = {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.svg")}
    stale = sorted(name for name in wanted.keys() | found.keys() if wanted.get(name) != found.get(name))
    if arguments.check and stale:
        raise SystemExit(f"{', '.join(stale)}: not as the tables say; run python3 tools/benchmark/plots.py")
    for name in stale:
        if name in wanted:
            folder.mkdir(exist_ok=True)
            (folder / name).write_text(wanted[name], encoding="utf-8")
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
