"""The gates and the outer step, on values where a small departure from the formulas shows."""

import math

import numpy as np

from ..casework import Named
from ..keys import named_key
from ..loco_arithmetic import FORMATS, GATE_NAMES, Floats, Outer, Sent, floats, noise
from ..loco_casework import COUNT, MOMENTUM, THETA, contribute_case, step_case, update_of
from ..loco_objects import BLOCK

ZEROS = np.zeros_like(THETA)


def everywhere(values: Floats) -> Sent:
    return Sent(values, np.ones(len(values), np.bool_))


def with_value(values: Floats, value: float) -> Floats:
    return floats([*values[:20], value, *values[21:]])


def edge_pairs(gate: int) -> tuple[Floats, Floats]:
    """From values of the format to the ties beside them, and to one last place either side of each tie."""
    p, lowest, largest = FORMATS[gate]
    tiny, unit, top = 2.0 ** (lowest - p), 2.0**-p, 2.0 ** (math.frexp(largest)[1] - 1 - p)
    starts = [(0, tiny), (tiny, tiny), (2 * tiny, tiny), (2.0**lowest - tiny, tiny), (2.0**lowest, tiny)]
    starts += [(1, unit), (1 + unit, unit), (2 - unit, unit), (largest - top, top), (largest, top)]
    pairs = [(-0.0, 2.0**-149), (0.0, -(2.0**-149)), (largest + 0.75 * top, min(4 * largest, 3.4e38))]
    for start, spacing in starts:
        for tie in floats([start - spacing / 2, start + spacing / 2]):
            around = (
                float(np.nextafter(tie, np.float32(-np.inf))),
                float(tie),
                float(np.nextafter(tie, np.float32(np.inf))),
            )
            pairs += [(sign * start, sign * end) for end in around for sign in (1.0, -1.0)]
    return floats([start for start, _ in pairs]), floats([end for _, end in pairs])


def gates() -> Named:
    for gate, name in GATE_NAMES.items():
        scale = 0.1 * 2.0 ** -FORMATS.get(gate, FORMATS[1])[0]
        local, error = THETA + noise("local", COUNT, scale / 8), noise("error", COUNT, scale / 8)
        yield name, contribute_case("LOCO-3 LOCO-1 LOCO-4", "ok", THETA, local, error, gate)
        if gate in FORMATS:
            theta, local = edge_pairs(gate)
            yield (
                f"{name}_edges",
                contribute_case("LOCO-3 LOCO-1", "ok", theta, local, np.zeros_like(theta), gate),
            )
    yield "no_update", contribute_case("LOCO-3", "ok", THETA, THETA, ZEROS)
    yield (
        "signed",
        contribute_case("LOCO-3 LOCO-16", "ok", THETA, THETA + MOMENTUM, ZEROS, key=named_key("trainer 0")),
    )
    for name, value in ("nan", math.nan), ("infinity", -math.inf):
        bad = with_value(THETA, value)
        yield f"local_{name}", contribute_case("LOCO-2", "bad_checkpoint", THETA, bad, ZEROS)
        yield f"error_{name}", contribute_case("LOCO-2", "bad_checkpoint", THETA, THETA, bad, gate=5)
    huge = with_value(THETA, 3e38)
    yield "update_overflows", contribute_case("LOCO-2", "bad_checkpoint", huge, -huge, ZEROS)


def steps() -> Named:
    yield "defaults", step_case("LOCO-1", "ok")
    dense = {rank: everywhere(noise(f"dense {rank}", COUNT, 0.1)) for rank in range(3)}
    yield (
        "no_fusing_and_true_division",
        step_case("LOCO-1", "ok", sent=dense, state=(THETA, THETA[::-1].copy())),
    )
    ordered = {9: everywhere(THETA), 2: everywhere(ZEROS + 1e4), 5: everywhere(ZEROS - 1e4)}
    yield "sum_in_order_of_rank", step_case("LOCO-1", "ok", sent=ordered)
    tiny = noise("tiny", COUNT, 1e-39)
    yield (
        "subnormals",
        step_case(
            "LOCO-1",
            "ok",
            sent={0: everywhere(tiny[::-1].copy())},
            state=(tiny, noise("tinier", COUNT, 3e-40)),
        ),
    )
    yield (
        "negative_zeros",
        step_case("LOCO-1 LOCO-11", "ok", sent={0: everywhere(-ZEROS)}, state=(-ZEROS, -ZEROS)),
    )
    yield "no_entries", step_case("LOCO-1", "ok", sent={0: Sent(ZEROS, ZEROS > 0)})
    yield "other_settings", step_case("LOCO-1", "ok", outer=Outer(1.3, 0, 7))
    yield (
        "highest_rank",
        step_case("LIM-1", "ok", sent={65535: update_of(THETA, "")}, outer=Outer(divisor=65536)),
    )
    huge = everywhere(with_value(ZEROS, 3e38))
    yield "sum_overflows", step_case("LOCO-5", "bad_checkpoint", sent={0: huge, 1: huge})
    yield "theta_overflows", step_case("LOCO-5", "bad_checkpoint", sent={0: huge}, outer=Outer(4, 0))

    count = BLOCK + 8
    places = np.isin(np.arange(count), [0, 70_000, BLOCK - 1, BLOCK, BLOCK + 4, BLOCK + 5])
    wide = np.full(count, 0.5, np.float32)
    shapes = {"é": [BLOCK + 5], "z": [3]}
    yield (
        "several_blocks",
        step_case("LOCO-13", "ok", sent={0: Sent(wide, places)}, state=(wide, wide), shapes=shapes),
    )


def cases() -> Named:
    yield from gates()
    yield from steps()
