"""Contributions, rounds and snapshots, and the step that contributions make."""

from typing import NamedTuple

import numpy as np

from ..cursor import Cursor, ascends
from ..digests import sha256
from ..envelope import Envelope, build_envelope
from ..errors import limit, require
from ..flatbuffers import Table
from ..objects import CONTRIBUTION, ROUND, Kind
from ..signatures import Grant, Signer
from .arithmetic import EVERYTHING, Entries, Floats, Shapes, float_of, outer_step
from .entries import ReadPack, build_packs, pack_size, read_entries


class Object(NamedTuple):
    run: bytes
    hash: bytes
    body: Table


def label(kind: Kind) -> bytes:
    return f"pulsepack 1 {kind.root_type.lower()}\0".encode()


def open_object(data: bytes, kind: Kind, trusted: list[bytes]) -> Object:
    envelope = Envelope(data, kind)
    require(len(envelope.grants) <= 1, "LOCO-15: more than one key")
    body = envelope.open(label(kind), trusted)
    require(body.profile_version == 1, f"LOCO-18: unknown version {body.profile_version}", "unsupported")
    limit(body.round, 2**63 - 1, "a round")
    if kind == CONTRIBUTION:
        check_contribution(body)
    elif kind == ROUND:
        check_round(body)
    return Object(envelope.run, sha256(data), body)


def check_contribution(body: Table) -> None:
    limit(body.rank, 2**16 - 1, "a rank")
    require(body.round != 0 and body.gate != 0, "LOCO-19: the round or the gate is 0")
    require(body.gate <= EVERYTHING, f"LOCO-19: unknown gate {body.gate}", "unsupported")


def check_round(body: Table) -> None:
    ranks = [member.rank for member in body.members]
    if body.round == 0:
        return require(not body.parent and not ranks, "LOCO-20: round 0 has a parent or members")
    require(body.parent and ranks and ascends(ranks), "LOCO-20: no parent, or no members in order")
    limit(ranks[-1], 2**16 - 1, "a rank")
    limit(body.divisor, 2**16, "the divisor")
    is_finite = np.isfinite([float_of(body.lr), float_of(body.mu)]).all()
    require(is_finite and body.divisor != 0, "LOCO-21: a setting is out of range")


def open_bundle(data: bytes, trusted: list[bytes]) -> tuple[Object, ReadPack]:
    cursor = Cursor(data, "LOCO-22", "corrupt")
    start = Cursor(cursor.take(40)[32:], "LOCO-22")
    key_count, body_size = start.number(4), start.number(4)
    size = 72 + 104 * key_count + body_size + (64 if key_count else 0)
    limit(size, CONTRIBUTION.size_limit, "the size of a contribution")
    contribution = open_object(data[:40] + cursor.take(size - 40), CONTRIBUTION, trusted)
    packs = {id(pack): cursor.take(pack_size(pack)) for pack in contribution.body.packs}
    cursor.end()
    return contribution, lambda pack: packs[id(pack)]


def build_bundle(shapes: Shapes, entries: Entries, run: bytes, fields: Table, signer: Signer | None) -> bytes:
    """`fields` are the contribution's `round`, `rank`, `theta` and `gate`."""
    check_contribution(fields)
    packs = build_packs(shapes, entries)
    body = Table(profile_version=1, packs=[table for table, _ in packs], **vars(fields))
    grants = [Grant(signer.key, 0, bytes(64))] if signer else []
    contribution = build_envelope(CONTRIBUTION, label(CONTRIBUTION), run, grants, body, signer)
    return contribution + b"".join(data for _, data in packs)


def take_step(
    shapes: Shapes, theta: Floats, m: Floats, contributions: list[tuple[Object, ReadPack]], settings: Table
) -> tuple[Floats, Floats]:
    ordered = sorted(contributions, key=lambda pair: pair[0].body.rank)
    rounds = {(contribution.run, contribution.body.round) for contribution, _ in ordered}
    ranks = [contribution.body.rank for contribution, _ in ordered]
    require(len(rounds) <= 1 and ascends(ranks), "LOCO-7: the contributions do not go together", "conflict")
    digest, by_rank = shapes.digest(theta), []
    for contribution, read_pack in ordered:
        require(contribution.body.theta == digest, "LOCO-6: a contribution has another theta", "wrong_base")
        by_rank.append(read_entries(shapes, contribution.body.packs, read_pack, "malformed"))
    return outer_step(theta, m, by_rank, settings)
