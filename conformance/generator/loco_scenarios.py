"""Cases of PULSELoCo in which everything is drawn at random."""

import math
from random import Random

from runner.cases import Case, Json

from .coder import Coder
from .edits import flip
from .keys import named_key
from .loco_arithmetic import FORMATS, GATE_NAMES, Outer, noise, split
from .loco_casework import contribute_case, replay_case, step_case


def random_outer(rng: Random) -> Outer:
    return Outer(rng.uniform(0.1, 1.5), rng.choice([0, rng.random()]), rng.choice([0, rng.randint(1, 99)]))


def random_loco(coder: Coder, damaged: bool) -> Case:
    rng = coder.rng
    shapes = {
        f"layer.{rng.randrange(30)}": rng.choice([[], [0], [rng.randint(1, 70)], [3, rng.randint(1, 40)]])
        for _ in range(5)
    }
    shapes["head"] = [8]
    count, gate = sum(map(math.prod, shapes.values())), rng.choice(list(GATE_NAMES))
    scale = 0.02 * 2.0 ** -FORMATS.get(gate, FORMATS[1])[0]
    theta, error = (noise(str(rng.random()), count, size) for size in (0.1, scale))
    key = rng.choice([None, named_key(str(rng.random()))])
    trust, operation = [key] if key else [], rng.choice(["step", "replay"] + ["contribute"] * (not damaged))
    if operation == "contribute":
        return contribute_case(
            "LOCO-3", "ok", theta, theta + noise(str(rng.random()), count, scale), error, gate, key
        )
    ids, outcome = ("LOCO-14", "corrupt") if damaged else ("LOCO-1", "ok")
    choices: Json = {
        "style": coder.style,
        "methods": tuple(coder.methods),
        "rotated": rng.random() < 0.5,
        "pack_blocks": rng.randint(1, 4),
    }
    if operation == "step":
        ranks = rng.sample(range(2**16), rng.randint(1, 5))
        sent = {
            rank: split(theta, theta + noise(str(rng.random()), count, scale), error, gate) for rank in ranks
        }
        edits = {f"c{rng.choice(ranks)}_pack_stored": flip(rng.randrange(16))} if damaged else {}
        return step_case(
            ids,
            outcome,
            edits,
            sent=sent,
            state=(theta, error),
            shapes=shapes,
            outer=random_outer(rng),
            keys=[key],
            trust=trust,
            **choices,
        )
    rounds = [
        (sorted(rng.sample(range(9), rng.randint(1, 4))), random_outer(rng)) for _ in range(rng.randint(1, 5))
    ]
    edits = {f"r{len(rounds)}c{rounds[-1][0][0]}_pack_stored": flip(rng.randrange(16))} if damaged else {}
    snapshot = rng.choice([None, rng.randrange(len(rounds))])
    return replay_case(ids, outcome, edits, rounds=rounds, snapshot=snapshot, key=key, trust=trust, **choices)
