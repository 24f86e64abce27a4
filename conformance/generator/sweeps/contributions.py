"""PULSELoCo's contributions: their sizes, and all that a written one has to state."""

from dataclasses import replace

import numpy as np
from runner.cases import Case

from ..casework import answers
from ..edits import Editor
from ..loco_arithmetic import Outer, Sent, noise
from ..loco_casework import COUNT, SHAPES, THETA, contribute_case, step_case, step_request, update_of
from ..loco_objects import BLOCK, Builder
from ..model import KIB, MIB
from ..planning import Plans, plan
from ..sections import Method, sized, varint, zstd_blocks, zstd_header


def loco_blocks(count: int, share: float) -> Case:
    theta = noise("scale", 1000, 0.05).repeat(count // 1000 + 1)[:count]
    sent = Sent(theta[::-1] * theta, abs(theta) < 0.05 * share)
    return step_case(
        "LOCO-9 LOCO-13", "ok", sent={0: sent}, state=(theta, theta), shapes={"w": [count]}, pack_blocks=2
    )


def loco_tensors(count: int, pack_blocks: int) -> Case:
    theta, shapes = noise("tensors", 5 * count, 0.05), {f"t{i}": [5] for i in range(count)}
    return step_case(
        "LOCO-13",
        "ok",
        sent={0: update_of(theta, "")},
        state=(theta, theta),
        shapes=shapes,
        pack_blocks=pack_blocks,
    )


def loco_contribution(gate: int) -> Case:
    theta = noise("scale", 1000, 0.05).repeat(300)
    return contribute_case("LOCO-3", "ok", theta, theta + noise("update", 300_000, 2e-5), theta * 0, gate)


def padded(empty_blocks: int, field_size: int) -> Method:
    return lambda data: sized(
        1, zstd_header(len(data), field_size) + bytes(3 * empty_blocks) + zstd_blocks(data)
    )


def payload_of_size(size: int, outcome: str) -> Case:
    """Empty zstd blocks add three bytes each, and the longer form of a frame's size adds four."""
    theta, sizes = THETA[:8], list[int]()

    def measured(payload: bytes) -> bytes:
        sizes.append(len(payload))
        return payload

    def case(empty_blocks: int, long_forms: int) -> Case:
        methods = (padded(empty_blocks, 4), *(padded(0, 8 if i < long_forms else 4) for i in range(3)))
        edits = {"c0_block0_bytes": measured}
        sent = {0: Sent(theta, theta == theta)}
        return step_case(
            "LIM-2", outcome, edits, sent=sent, state=(theta, theta), shapes={"w": [8]}, methods=methods
        )

    case(300_000, 0)
    long_forms = (size - sizes[0]) % 3
    found = case(300_000 + (size - sizes[0] - 4 * long_forms) // 3, long_forms)
    assert sizes[-1] == size
    return found


def with_longer_unary_stream(more: int) -> Case:
    """The true size takes one byte."""
    theta, edits = THETA[:8], {"c0_block0_streams": lambda data: varint(data[0] + more) + data[1:]}
    sent = {0: Sent(theta, np.arange(8) == 5)}
    return step_case("BLK-2", "malformed", edits, sent=sent, state=(theta, theta), shapes={"w": [8]})


def sending(count: int, total: int) -> Case:
    theta = noise("sending", total, 0.05)
    moves = np.arange(total) * 7 % total < count
    return contribute_case("LOCO-3", "ok", theta, theta + moves.astype(np.float32), theta * 0)


def stating(number: int, rank: int) -> Case:
    """A reader takes the bundle beside one of the same run and round, unless the rank is the same too."""
    case, nothing = (
        contribute_case("LOCO-7", "ok", THETA, THETA * 2, THETA * 0),
        Sent(THETA, np.zeros(COUNT, np.bool_)),
    )
    inputs, then = dict(case.inputs), []
    for name, other_rank, outcome in ("peer", rank - 1, "ok"), ("twin", rank, "conflict"):
        root, _, packs = Builder(SHAPES, Editor()).contribution(
            name, number, other_rank, THETA, nothing, None
        )
        inputs[name] = root + b"".join(packs)
        request = step_request(SHAPES, ["bundle", name], Outer(), []) | {
            "momentum": "error",
            "out": f"with-{name}",
        }
        then.append(
            {"request": request, "expect": [answer | {"files": None} for answer in answers(outcome, dict)]}
        )
    return replace(
        case, request=case.request | {"round": str(number), "rank": rank}, inputs=inputs, then=then
    )


def cases() -> Plans:
    for name, count, share in (
        ("sparse", 5 * BLOCK + 1, 0.002),
        ("half", BLOCK, 0.3),
        ("most", BLOCK + 1, 0.9),
        ("all", 3 * BLOCK, 2),
    ):
        yield plan(
            f"loco/scale-{name}-entries",
            f"A tensor has {count} elements ({name} sent).",
            loco_blocks,
            count,
            share,
        )
    for pack_blocks in 1, 300:
        about = f"There are 300 tensors, and {pack_blocks} payloads in a pack."
        yield plan(f"loco/scale-300-tensors-{pack_blocks}", about, loco_tensors, 300, pack_blocks)
    about = "A contribution lists 1,500 packs, so its body has more than 2^16 bytes."
    yield plan("loco/scale-1500-packs", about, loco_tensors, 1500, 1)
    for bits in 8, 16:
        about = f"The size of the unary stream is 2^{bits} larger than what follows it."
        yield plan(f"loco/wide-varint-of-stream-{bits}", about, with_longer_unary_stream, 2**bits)
    for gate in 1, 5:
        yield plan(
            f"loco/large-contribution-{gate}",
            f"A contribution has two blocks, under gate {gate}.",
            loco_contribution,
            gate,
        )
    for more, outcome in (0, "ok"), (1, "limit"):
        size = MIB + 4 * KIB + more
        yield plan(
            f"loco/scale-payload-{outcome}", f"A payload has {size} bytes.", payload_of_size, size, outcome
        )
    for count, total in (9, 20), (10, 20), (11, 20), (127, 999), (128, 999), (256, 999):
        yield plan(
            f"loco/code-sends-{count}-of-{total}",
            f"{count} of {total} elements pass the gate.",
            sending,
            count,
            total,
        )
    for number, rank in (1, 1), (2**8 + 1, 2**8 + 1), (2**32 + 1, 2**15), (2**63 - 1, 2**16 - 1):
        about = f"A contribution has to state its run, the round {number} and the rank {rank}."
        yield plan(f"loco/wide-states-round-{number}", about, stating, number, rank)
