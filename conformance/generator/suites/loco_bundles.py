"""Contributions: their payloads, packs, envelope and signature."""

import math

from ..casework import Named, Row, rows
from ..edits import cut, extend, flip, put
from ..flat import Style
from ..keys import named_key
from ..loco_arithmetic import Sent, floats
from ..loco_casework import THETA, step_case
from ..model import MIB, sha256, u64
from ..objects import header
from ..sections import lz4, stored, zstd

FIRST, SECOND, STRANGER = named_key("trainer 0"), named_key("trainer 1"), named_key("stranger")


def first_value(value: float) -> dict[str, object]:
    return {"c1_block2.values": put(0, floats([value]).tobytes())}


PAYLOADS: list[Row] = [
    (
        "no_count",
        "LOCO-9",
        "malformed",
        {"c1_block2": {"count": 0, "values": b"", "width": 4, "positions": []}},
    ),
    (
        "count_above_elements",
        "LOCO-9",
        "malformed",
        {"c1_block2": {"count": 46, "values": bytes(184), "width": 4, "positions": list(range(45))}},
    ),
    (
        "narrow_values",
        "LOCO-10",
        "malformed",
        {"c1_block2.width": 2, "c1_block2.values": lambda data: data[: len(data) // 2]},
    ),
    (
        "wide_values",
        "LOCO-10",
        "malformed",
        {"c1_block2.width": 8, "c1_block2.values": lambda data: data * 2},
    ),
    ("nan", "LOCO-11", "malformed", first_value(math.nan)),
    ("infinity", "LOCO-11", "malformed", first_value(math.inf)),
    ("negative_infinity", "LOCO-11", "malformed", first_value(-math.inf)),
    (
        "position_past_block",
        "BLK-19",
        "malformed",
        {"c1_block2.positions": lambda places: [*places[:-1], 45]},
    ),
    ("short_payload", "BLK-2", "malformed", {"c1_block2_bytes": cut(17)}),
    ("cut_in_checksum", "BLK-2", "malformed", {"c1_block2_bytes": cut(7)}),
    ("short_stream", "BLK-16", "malformed", {"c1_block2_bytes": cut(-1)}),
    ("long_stream", "BLK-17", "malformed", {"c1_block2_bytes": extend(b"\0")}),
    ("unknown_method", "BLK-6", "unsupported", {"c1_block2_bytes": put(10, b"\3")}),
    ("reserved_plane_bit", "BLK-11", "malformed", {"c1_block2_bytes": flip(9, 8)}),
    ("wrong_checksum", "LOCO-35", "mismatch", {"c1_block2_bytes": flip(7)}),
    ("other_value_than_summed", "LOCO-35", "mismatch", {"c1_block2_summed.values": flip(0)}),
    ("other_position_than_summed", "LOCO-35", "mismatch", {"c1_block2_summed.positions": flip(0)}),
]

PACKS: list[Row] = [
    (
        "pack_without_blocks",
        "LOCO-12",
        "malformed",
        {"c1.packs": extend([{"sha256": sha256(header("Pack"))}]), "c1_bundle": extend(header("Pack"))},
    ),
    ("too_few_blocks", "LOCO-13", "malformed", {"c1_payloads": cut(2)}),
    ("too_many_blocks", "LOCO-13", "malformed", {"c1_payloads": extend([b""])}),
    ("damaged_pack", "LOCO-14", "corrupt", {"c1_pack_stored": flip(20)}),
    ("pack_of_other_kind", "OBJ-3", "malformed", {"c1_pack": put(0, header("PackIndex"))}),
    ("pack_without_hash", "FLT-7", "malformed", {"c1.packs.0.sha256": None}),
    ("payload_too_large", "LIM-2", "limit corrupt", {"c1.packs.0.payload_sizes.2": MIB + 4097}),
    ("cut_in_pack", "LOCO-22", "corrupt", {"c1_bundle": cut(-1)}),
    ("cut_in_object", "LOCO-22", "corrupt", {"c1_bundle": cut(100)}),
    ("empty_bundle", "LOCO-22", "corrupt", {"c1_bundle": b""}),
    ("bytes_after_packs", "LOCO-22", "corrupt", {"c1_bundle": extend(b"\0")}),
]

ROOTS: list[Row] = [
    ("wrong_theta", "LOCO-6", "wrong_base", {"c1.theta": flip(31)}),
    ("other_model", "LOCO-6", "wrong_base", {"c1.theta": flip(0), "c1_payloads": cut(2)}),
    ("no_theta", "FLT-7", "malformed", {"c1.theta": None}),
    ("repeated_rank", "LOCO-7", "conflict", {"c1.rank": 0}),
    ("other_round", "LOCO-7", "conflict", {"c1.round": 2}),
    ("other_run", "LOCO-7", "conflict", {"c1_envelope.run": flip(15)}),
    ("damaged_object", "CHN-1", "corrupt", {"c1_stored": flip(60)}),
    ("round_as_contribution", "OBJ-3", "malformed", {"c1_envelope.header": header("Round")}),
    ("newer_profile", "LOCO-18", "unsupported", {"c1.profile_version": 2}),
    ("no_profile_version", "LOCO-18", "unsupported", {"c1.profile_version": 0}),
    ("unknown_feature", "VER-2", "unsupported", {"c1.read_features": ["x-new"]}),
    ("round_zero", "LOCO-19", "malformed", {"c0.round": 0, "c1.round": 0}),
    ("no_gate", "LOCO-19", "malformed", {"c1.gate": 0}),
    ("unknown_gate", "LOCO-19", "unsupported", {"c1.gate": 6}),
    ("mixed_gates", "LOCO-19", "ok", {"c1.gate": 2}),
    ("rank_too_high", "LIM-2", "limit", {"c1.rank": 65536}),
    ("highest_round", "LIM-1", "ok", {"c0.round": 2**63 - 1, "c1.round": 2**63 - 1}),
    ("round_too_high", "LIM-2", "limit", {"c0.round": 2**63, "c1.round": 2**63}),
    ("root_past_buffer", "FLT-1", "malformed", {"c1_body": put(0, b"\0\0\1\0")}),
]


def grant_to_stranger(grants: list[bytes]) -> list[bytes]:
    fields = STRANGER.public + u64(1)
    return [*grants, fields + SECOND.sign(b"pulsepack 1 key grant\0" + bytes(range(16)) + fields)]


SIGNED: list[Row] = [
    ("signed", "LOCO-16", "ok", {}),
    (
        "two_keys",
        "LOCO-15",
        "malformed",
        {"c1_envelope.grants": grant_to_stranger, "c1_envelope.signer": STRANGER},
    ),
    ("grant_with_generation", "SIG-2", "malformed", {"c1_envelope.grants.0": flip(32)}),
    ("wrong_signature", "LOCO-16", "untrusted", {"c1_signature": flip(3)}),
    ("signed_by_another", "LOCO-16", "untrusted", {"c1_envelope.signer": FIRST}),
    ("label_of_a_round", "LOCO-16", "untrusted", {"c1_envelope.label": b"pulsepack 1 round\0"}),
    ("signature_before_body", "LOCO-16", "untrusted", {"c1_signature": flip(3), "c1.profile_version": 2}),
]


def cases() -> Named:
    yield from rows(PAYLOADS + PACKS + ROOTS, step_case)
    yield from rows(
        SIGNED, lambda ids, outcomes, edits: step_case(ids, outcomes, edits, keys=[FIRST, SECOND])
    )
    both = [SECOND, FIRST]
    yield "trusted", step_case("LOCO-17", "ok", keys=[FIRST, SECOND], trust=both)
    yield "unknown_signer", step_case("LOCO-17", "untrusted", keys=[FIRST, STRANGER], trust=both)
    yield "unsigned", step_case("LOCO-17", "untrusted", keys=[FIRST, None], trust=both)
    yield "compressed_and_rotated", step_case("LOCO-10", "ok", methods=(zstd, lz4, stored), rotated=True)
    yield "a_pack_for_each_block", step_case("LOCO-13", "ok", pack_blocks=1)
    yield "most_positions", step_case("LOCO-9", "ok", sent={0: Sent(THETA, THETA > -0.02)})
    style = Style(vtables_last=True, defaults=True, reverse=True, unknown_fields=True, gap=3)
    yield "unusual_flatbuffer", step_case("FLT-9 VER-3", "ok", style=style)
