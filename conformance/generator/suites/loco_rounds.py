"""Rounds and snapshots in a store."""

from collections.abc import Callable

from runner.files import Tree

from ..casework import Named, Row, rows
from ..edits import cut, extend, flip, pick, put
from ..loco_arithmetic import Outer, floats
from ..loco_casework import replay_case
from .loco_bundles import FIRST, STRANGER

NAN, INFINITY = 0x7FC00000, 0x7F800000
MEMBER = "contributions/0000000002-00002"


def without(prefix: str) -> dict[str, Callable[[Tree], Tree]]:
    return {"store": lambda store: {key: data for key, data in store.items() if not key.startswith(prefix)}}


def swapped(store: Tree) -> Tree:
    return store | {f"{MEMBER}.contribution": store["contributions/0000000002-00001.contribution"]}


ROUNDS: list[Row] = [
    ("straggler_left_out", "LOCO-28", "ok", {}),
    ("straggler_damaged", "LOCO-28", "ok", {"r2c1_stored": flip(50)}),
    (
        "other_objects",
        "LOCO-23",
        "ok",
        {"store": lambda store: store | {"chain": b"?", f"{MEMBER}.coming": b""}},
    ),
    ("settings_of_round_zero", "LOCO-21", "ok", {"round0.lr": NAN}),
    ("round_zero_with_parent", "LOCO-20", "malformed", {"round0.parent": bytes(32)}),
    ("round_zero_with_members", "LOCO-20", "malformed", {"round0.members": [[bytes(32), 0]]}),
    ("no_parent", "LOCO-20", "malformed", {"round2.parent": None}),
    ("no_members", "LOCO-20", "malformed", {"round2.members": None}),
    ("members_out_of_order", "LOCO-20", "malformed", {"round2.members": pick(1, 0)}),
    ("repeated_member", "LOCO-20", "malformed", {"round2.members": pick(0, 0)}),
    ("lr_nan", "LOCO-21", "malformed", {"round2.lr": NAN}),
    ("mu_infinite", "LOCO-21", "malformed", {"round2.mu": INFINITY}),
    ("no_divisor", "LOCO-21", "malformed", {"round2.divisor": 0}),
    ("divisor_too_high", "LIM-2", "limit", {"round2.divisor": 65537}),
    ("member_rank_too_high", "LIM-2", "limit", {"round2.members.1.1": 65536}),
    ("round_of_newer_profile", "LOCO-18", "unsupported", {"round2.profile_version": 2}),
    ("damaged_round", "CHN-1", "corrupt", {"round2_stored": flip(70)}),
    ("round_of_wrong_length", "CHN-2", "malformed", {"round2_envelope.size": 8}),
    ("round_without_momentum", "FLT-7", "malformed", {"round2.momentum": None}),
    ("no_round_zero", "LOCO-23", "missing", without("rounds/0000000000")),
    ("no_contribution", "LOCO-23", "missing", without(f"{MEMBER}.")),
    ("no_pack", "LOCO-23", "missing", without(f"{MEMBER}-")),
    ("stored_pack_damaged", "LOCO-14", "corrupt", {"r2c2_pack_stored": flip(20)}),
    ("stored_pack_too_long", "LOCO-14", "corrupt", {"r2c2_pack_stored": extend(b"\0")}),
    ("round_under_wrong_key", "LOCO-24", "malformed", {"round2.round": 3}),
    ("other_start", "LOCO-25", "wrong_base", {"start": lambda theta: -theta}),
    ("first_momentum_not_zero", "LOCO-25", "mismatch", {"round0.momentum": flip(0)}),
    ("wrong_parent", "LOCO-26", "rollback", {"round2.parent": flip(0)}),
    ("round_of_other_run", "LOCO-26", "rollback malformed", {"round2_envelope.run": flip(0)}),
    ("other_contribution", "LOCO-27", "corrupt", {"store": swapped}),
    ("member_of_other_rank", "LOCO-27", "malformed", {"r2c2.rank": 3}),
    ("members_of_other_round", "LOCO-27", "malformed", {"r2c0.round": 1, "r2c2.round": 1}),
    (
        "members_of_other_run",
        "LOCO-27",
        "malformed",
        {"r2c0_envelope.run": flip(0), "r2c2_envelope.run": flip(0)},
    ),
    ("member_with_wrong_theta", "LOCO-6", "wrong_base", {"r2c2.theta": flip(0)}),
    ("wrong_result", "LOCO-28", "mismatch", {"round2.theta": flip(0)}),
    ("wrong_momentum", "LOCO-28", "mismatch", {"round2.momentum": flip(0)}),
]

SIGNED: list[Row] = [
    ("signed_rounds", "LOCO-17", "ok", {}),
    ("round_with_wrong_signature", "LOCO-16", "untrusted", {"round2_signature": flip(0)}),
    (
        "round_by_stranger",
        "LOCO-17",
        "untrusted",
        {"round2_envelope.grants.0": put(0, STRANGER.public), "round2_envelope.signer": STRANGER},
    ),
    ("unsigned_member", "LOCO-17", "untrusted", {"r2c2_envelope.grants": [], "r2c2_envelope.signer": None}),
]

SNAPSHOTS: list[Row] = [
    ("snapshot", "LOCO-30", "ok", {}),
    (
        "snapshot_with_own_fields",
        "LOCO-30",
        "ok",
        {"snapshot.contribution": b"?", "snapshot.error": [{"sha256": bytes(32), "payload_sizes": [9]}]},
    ),
    ("snapshot_without_round", "LOCO-23", "missing", without("rounds/0000000001")),
    ("snapshot_without_packs", "LOCO-23", "missing", without("snapshots/0000000001-")),
    ("snapshot_under_wrong_key", "LOCO-24", "malformed", {"snapshot.round": 2}),
    ("snapshot_of_other_run", "LOCO-29", "rollback", {"snapshot_envelope.run": flip(0)}),
    ("snapshot_of_other_model", "LOCO-30", "wrong_base", {"momentum_payloads": cut(2)}),
    ("snapshot_with_wrong_theta", "LOCO-30", "mismatch", {"theta_block0.values": flip(0)}),
    ("snapshot_with_wrong_momentum", "LOCO-30", "mismatch", {"momentum_block2.values": flip(0)}),
    (
        "snapshot_with_nan",
        "LOCO-11",
        "malformed",
        {"theta_block0.values": put(0, floats([float("nan")]).tobytes())},
    ),
    ("snapshot_with_wrong_checksum", "LOCO-35", "mismatch", {"theta_block0_bytes": flip(0)}),
    ("snapshot_pack_damaged", "LOCO-14", "corrupt", {"theta_pack_stored": flip(20)}),
    (
        "unsigned_snapshot",
        "LOCO-17",
        "untrusted",
        {"snapshot_envelope.grants": [], "snapshot_envelope.signer": None},
    ),
]


def cases() -> Named:
    yield from rows(ROUNDS, replay_case)
    yield from rows(SIGNED, lambda *row: replay_case(*row, key=FIRST, trust=[FIRST]))
    yield from rows(SNAPSHOTS, lambda *row: replay_case(*row, snapshot=1, key=FIRST, trust=[FIRST]))
    yield "round_zero_alone", replay_case("LOCO-25", "ok", rounds=[])
    yield "snapshot_of_round_zero", replay_case("LOCO-30", "ok", snapshot=0, pack_blocks=2)
    changing = [([0], Outer(1, 0)), ([0, 1, 40], Outer(divisor=4)), ([1], Outer(0.5, -0.0))]
    yield "changing_settings", replay_case("LOCO-21", "ok", rounds=changing)
