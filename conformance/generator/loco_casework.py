"""Turns the objects of PULSELoCo into cases. `ids` and `outcomes` are as in casework.py."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from runner.cases import Case, Json
from runner.files import Tree

from .casework import answers, under
from .edits import Editor, Edits
from .keys import Signer
from .loco_arithmetic import BF16, Floats, Outer, Sent, noise, split, stepped
from .loco_objects import RUN, Builder, Shapes, digest
from .model import sha256

# In order of name, the blocks are those of bias, scale and weight.
SHAPES: Shapes = {"weight": [5, 9], "scale": [], "bias": [7], "empty": [0, 3]}
COUNT = 53
THETA, MOMENTUM = noise("theta", COUNT, 0.05), noise("momentum", COUNT, 1e-4)
DEFAULTS = Outer()


def request_for(operation: str, shapes: Shapes, **fields: Any) -> Json:
    tensors = [{"name": name, "shape": shape} for name, shape in shapes.items()]
    return {"operation": operation, "tensors": tensors, **fields, "out": "out"}


def files_of(**arrays: Floats) -> Tree:
    return {name: values.tobytes() for name, values in arrays.items()}


def state_answers(outcomes: str, state: tuple[Floats, Floats], out: str = "out") -> list[Json]:
    return answers(outcomes, lambda: under(out, files_of(theta=state[0], momentum=state[1])))


def hexes(keys: Sequence[Signer]) -> list[str]:
    return [key.public.hex() for key in keys]


def update_of(theta: Floats, seed: str) -> Sent:
    return split(theta, theta + noise(seed, len(theta), 5e-5), np.zeros_like(theta))


def contribute_case(
    ids: str,
    outcomes: str,
    theta: Floats,
    local: Floats,
    error: Floats,
    gate: int = BF16,
    key: Signer | None = None,
) -> Case:
    shapes = SHAPES if len(theta) == COUNT else {"w": [len(theta)]}
    files: Json = {name: name for name in ("theta", "local", "error", "bundle")}
    fields = {"gate": gate, "run": RUN.hex(), "round": "7", "rank": 3, "key": key.seed.hex() if key else None}
    update, mask = split(theta, local, error, gate)
    results = files_of(kept=np.where(mask, np.float32(0), update), taken_back=update)
    request = request_for("loco_contribute", shapes, **files, **fields)
    inputs = files_of(theta=theta, local=local, error=error)
    # Without mu the old momentum does not matter, and the new one is what was sent.
    outer = Outer(0.5, 0)
    read = step_request(shapes, ["bundle"], outer, [key] if key else []) | {
        "momentum": "error",
        "out": "read",
    }
    expect = state_answers("ok", stepped(theta, error, [Sent(update, mask)], outer), "read")
    then = [{"request": read, "expect": expect}] if outcomes == "ok" else []
    return Case(ids.split(), request, answers(outcomes, lambda: under("out", results)), inputs, then)


def step_request(shapes: Shapes, bundles: list[str], outer: Outer, trust: Sequence[Signer]) -> Json:
    files = {"theta": "theta", "momentum": "momentum", "bundles": bundles}
    return request_for("loco_step", shapes, **files, **outer.fields(len(bundles)), trust=hexes(trust))


def step_case(
    ids: str,
    outcomes: str,
    edits: Edits | None = None,
    *,
    sent: Mapping[int, Sent] | None = None,
    state: tuple[Floats, Floats] = (THETA, MOMENTUM),
    shapes: Shapes = SHAPES,
    outer: Outer = DEFAULTS,
    keys: Sequence[Signer | None] = (None,),
    trust: Sequence[Signer] = (),
    **choices: Any,
) -> Case:
    """`sent` is by rank, in the order of the request. Rank N has the stages cN, and at last cN_bundle."""
    builder = Builder(shapes, Editor(edits), **choices)
    sent = sent or {rank: update_of(state[0], f"rank {rank}") for rank in (0, 1)}
    bundles: Tree = {}
    for i, (rank, entries) in enumerate(sent.items()):
        root, _, packs = builder.contribution(f"c{rank}", 1, rank, state[0], entries, keys[i % len(keys)])
        bundles[f"bundle-{i}"] = builder.edit(f"c{rank}_bundle", root + b"".join(packs))
    builder.edit.finish()
    result = stepped(*state, [sent[rank] for rank in sorted(sent)], outer)
    inputs = files_of(theta=state[0], momentum=state[1]) | bundles
    return Case(
        ids.split(),
        step_request(shapes, list(bundles), outer, trust),
        state_answers(outcomes, result),
        inputs,
    )


def replay_case(
    ids: str,
    outcomes: str,
    edits: Edits | None = None,
    *,
    rounds: Sequence[tuple[Sequence[int], Outer]] = (((0, 1), DEFAULTS), ((0, 2), DEFAULTS)),
    snapshot: int | None = None,
    leap: int = 0,
    key: Signer | None = None,
    trust: Sequence[Signer] = (),
    **choices: Any,
) -> Case:
    """`rounds` has the members and settings from round 1 on. Rank 1 contributes to each, in time or not.

    The store numbers each round after round 0 `leap` higher, which only a reader of a snapshot can follow.
    Stages: roundN, rNcRANK, those of a snapshot, start for the reader's theta, and store for the objects.
    """
    builder = Builder(SHAPES, Editor(edits), **choices)
    state = THETA, np.zeros_like(THETA)
    store: Tree = {}
    value: Json = {}
    for number, (ranks, outer) in enumerate([((), DEFAULTS), *rounds]):
        sent = {rank: update_of(state[0], f"{number} {rank}") for rank in sorted({*ranks, 1}) if number}
        members, stated = [], number + leap if number else 0
        for rank, entries in sent.items():
            root, packs, _ = builder.contribution(f"r{number}c{rank}", stated, rank, state[0], entries, key)
            members += [[sha256(root), rank]] * (rank in ranks)
            if snapshot is None or number > snapshot:
                stem = f"contributions/{stated:010}-{rank:05}"
                store |= {f"{stem}.contribution": root} | {
                    f"{stem}-{name}": data for name, data in packs.items()
                }
        if number:
            state = stepped(*state, [sent[rank] for rank in ranks], outer)
            value |= {"members": members, **outer.fields(len(ranks))}
        value |= {"round": stated, "theta": digest(SHAPES, state[0]), "momentum": digest(SHAPES, state[1])}
        sealed = store[f"rounds/{stated:010}.round"] = builder.envelope(f"round{number}", "Round", value, key)
        value = {"parent": sha256(sealed)}
        if number == snapshot:
            store |= builder.snapshot(stated, *state, key)
    inputs = under("store", builder.edit("store", store))
    inputs |= files_of(theta=builder.edit("start", THETA)) if snapshot is None else {}
    builder.edit.finish()
    start = "theta" if snapshot is None else None
    request = request_for("loco_replay", SHAPES, store="store", theta=start, trust=hexes(trust))
    return Case(ids.split(), request, state_answers(outcomes, state), inputs)
