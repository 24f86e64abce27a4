"""The curves of run.py as an SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

# By gate: the name and the colour.
METHODS = {"everything": ("dense DiLoCo", "#d55e00"), "bf16": ("PULSELoCo", "#0072b2")}
TOP, HEIGHT, WIDTH = 60, 230, 350


class Run(NamedTuple):
    gate: str
    seed: int
    rewards: list[float]  # from round 0
    sizes: list[float]  # from round 1, and the mean of the trainers, as are the entries
    entries: list[float]


class Curve(NamedTuple):
    colour: str
    first_round: int
    values: Sequence[float]


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def panel(
    left: int, title: str, curves: list[Curve], ticks: dict[float, str], scale: Callable[[float], float]
) -> Iterator[str]:
    rounds = curves[0].first_round + len(curves[0].values) - 1
    low, high = scale(min(ticks)), scale(max(ticks))

    def place(number: int, value: float) -> tuple[float, float]:
        return left + WIDTH * number / rounds, TOP + HEIGHT * (high - scale(value)) / (high - low)

    yield label(left, TOP - 14, title, "start")
    for value, text in ticks.items():
        y = place(0, value)[1]
        yield f'<path d="M{left} {y:.0f}h{WIDTH}" stroke="#ddd"/>' + label(left - 6, y + 4, text, "end")
    for number in range(0, rounds + 1, max(1, rounds // 5)):
        yield label(place(number, min(ticks))[0], TOP + HEIGHT + 18, str(number))
    yield label(left + WIDTH / 2, TOP + HEIGHT + 36, "round")
    for colour, first, values in curves:
        points = " ".join("{:.1f},{:.1f}".format(*place(*point)) for point in enumerate(values, first))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-opacity="0.8"/>'


def figure(runs: list[Run], dense_size: int) -> str:
    rewards = [Curve(METHODS[run.gate][1], 0, run.rewards) for run in runs]
    tenths = [10 * reward for run in runs for reward in run.rewards]
    reward_ticks = {n / 10: f"{n / 10:.1f}" for n in range(int(min(tenths)), int(max(tenths)) + 2)}
    sizes = [Curve(METHODS[run.gate][1], 1, run.sizes) for run in runs]
    sizes.append(Curve("#666", 1, [dense_size] * len(runs[0].sizes)))
    powers = [math.log10(size) for curve in sizes for size in curve.values]
    size_ticks = {10.0**n: f"{10**n / 1000:g}" for n in range(int(min(powers)), int(max(powers)) + 2)}
    legend = [*METHODS.values(), ("FP32, uncompressed", "#666")]
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 340" style="font: 13px sans-serif">',
        '<rect width="860" height="340" fill="#fff"/>',
        *(
            label(50 + 130 * i, 20, f"&#8212; {name}", "start", colour)
            for i, (name, colour) in enumerate(legend)
        ),
        label(840, 20, "one line for each seed", "end"),
        *panel(50, "Expected reward on held-out questions", rewards, reward_ticks, float),
        *panel(490, "kB that a trainer sends in a round (log scale)", sizes, size_ticks, math.log10),
        "</svg>\n",
    ]
    return "\n".join(parts)
