"""Signed stores and delta files, rotation, and the edges of Ed25519."""

from dataclasses import replace
from functools import partial
from random import Random

from runner.cases import Case

from ..casework import (
    Named,
    Row,
    State,
    follow_case,
    history,
    patch_case,
    restore_case,
    rows,
    small_store,
    state_of,
)
from ..coder import erratic_coder
from ..edits import Edits, cut, flip, pick
from ..flat import little
from ..keys import L, P, Signer, named_key, odd_signer
from ..samples import small
from ..scenarios import random_patch, random_restore
from ..store import Store, grant

FIRST, SECOND, THIRD, STRANGER = map(named_key, ("first", "second", "third", "stranger"))


def with_s_plus(amount: int) -> Signer:
    def sign(message: bytes) -> bytes:
        signature = FIRST.sign(message)
        return signature[:32] + little(int.from_bytes(signature[32:], "little") + amount, 32)

    return replace(FIRST, sign=sign)


ODD_SIGNERS = [
    ("any-nonce", "ok", odd_signer()),
    ("key-of-mixed-order", "ok", odd_signer(key_twist=1)),
    ("both-of-mixed-order", "ok", odd_signer(key_twist=1, nonce_twist=3)),
    ("s-plus-l", "untrusted", with_s_plus(L)),
    ("s-plus-8-l", "untrusted", with_s_plus(8 * L)),
    ("key-is-identity", "untrusted", odd_signer(secret=0)),
    ("key-of-order-2", "untrusted", odd_signer(secret=0, key_twist=4)),
    ("key-of-order-4", "untrusted", odd_signer(secret=0, key_twist=2)),
    ("key-of-order-8", "untrusted", odd_signer(secret=0, key_twist=1)),
    ("key-with-y-above-p", "untrusted", odd_signer(secret=0, public=little(P + 1, 32))),
    ("key-with-negative-zero", "untrusted", odd_signer(secret=0, public=little(1 | 1 << 255, 32))),
    ("key-off-the-curve", "untrusted", odd_signer(public=little(2, 32))),
    ("r-is-identity", "untrusted", odd_signer(nonce=0)),
    ("r-with-y-above-p", "untrusted", odd_signer(nonce=0, commitment=little(P + 1, 32))),
    ("needs-cofactor-for-key", "untrusted", odd_signer(key_twist=1, exact=False)),
    ("needs-cofactor-for-r", "untrusted", odd_signer(nonce_twist=1, exact=False)),
]

SIGNED: list[Row] = [
    ("signed", "SIG-5", "ok", {}),
    ("first-generation", "SIG-2", "malformed", {"envelope.grants.0.generation": 1}),
    ("first-signature", "SIG-2", "malformed", {"envelope.grants.0.signature": flip(63)}),
    ("r-changed", "SIG-5", "untrusted", {"signature": flip(0)}),
    ("s-changed", "SIG-5", "untrusted", {"signature": flip(32)}),
    ("zeros", "SIG-5", "untrusted", {"signature": bytes(64)}),
    ("other-signer", "SIG-5", "untrusted", {"envelope.signer": STRANGER}),
    ("other-label", "SIG-5", "untrusted", {"envelope.label": b"pulsepack 1 delta file\0"}),
    ("body-changed", "SIG-5", "untrusted", {"chain_bytes": flip(147, 0x7F)}),
    ("run-changed", "SIG-5", "untrusted", {"chain_bytes": flip(16)}),
    ("no-signature", "CHN-2", "malformed", {"envelope.signer": None}),
    ("manifest-changed", "OBJ-6", "corrupt", {"manifest1_stored": flip(-1)}),
]

# FIRST hands over to SECOND at generation 2, and that to THIRD at 3. The reader trusts FIRST.
ROTATED: list[Row] = [
    ("two-rotations", "SIG-3", "ok", {}),
    ("grant-damaged", "SIG-3", "untrusted", {"envelope.grants.1.signature": flip(0)}),
    ("granted-by-itself", "SIG-3", "untrusted", {"envelope.grants.2": grant(THIRD, THIRD, 3)}),
    ("granted-by-retired-key", "SIG-3", "untrusted", {"envelope.grants.2": grant(FIRST, THIRD, 3)}),
    ("granted-in-other-run", "SIG-3", "untrusted", {"envelope.grants.2": grant(SECOND, THIRD, 3, bytes(16))}),
    ("grant-for-other-generation", "SIG-3", "untrusted", {"envelope.grants.1.generation": 1}),
    ("grant-left-out", "SIG-3", "untrusted", {"envelope.grants": pick(0, 2)}),
    (
        "grant-with-s-plus-l",
        "SIG-3 SIG-1",
        "untrusted",
        {"envelope.grants.1": grant(with_s_plus(L), SECOND, 2)},
    ),
    ("generation-0", "SIG-4", "malformed", {"envelope.grants.1": grant(FIRST, SECOND, 0)}),
    ("generation-twice", "SIG-4", "malformed", {"envelope.grants.1": grant(FIRST, SECOND, 3)}),
    ("future-generation", "SIG-4", "malformed", {"envelope.grants.2": grant(SECOND, THIRD, 4)}),
    ("signed-by-retired-key", "SIG-5", "untrusted", {"envelope.signer": FIRST}),
]

SIGNED_FILES: list[Row] = [
    ("signed", "SIG-7", "ok", {}),
    *((f"frame-{i}", "SIG-7", "untrusted", {f"frames.{i}.signer": STRANGER}) for i in (0, 3, 5, 6)),
    ("other-label", "SIG-7", "untrusted", {"frames.6.label": b"pulsepack 1 chain\0"}),
    ("cut-signature", "DLF-1", "corrupt", {"delta": cut(-1)}),
]


def rotated(edits: Edits, *keys: Signer) -> Store:
    store = small_store(1, edits, key=FIRST)
    for key in keys:
        store.chain["generation"] += 1
        store.rotate(key)
    return store


def trusting() -> Named:
    yield "trusted", restore_case("SIG-6", "ok", rotated({}), trust=FIRST)
    yield "foreign", restore_case("SIG-6", "untrusted", rotated({}), trust=STRANGER)
    yield "unsigned", restore_case("SIG-6", "untrusted", small_store(1), trust=FIRST)
    yield "middle-key", restore_case("SIG-6", "ok", rotated({}, SECOND, THIRD), trust=SECOND)
    yield "current-key", restore_case("SIG-6", "ok", rotated({}, SECOND), trust=SECOND)
    yield "key-returns", restore_case("SIG-6", "ok", rotated({}, SECOND, FIRST), trust=FIRST)
    yield "forged", restore_case("SIG-5", "untrusted", rotated({"envelope.signer": STRANGER}), trust=FIRST)
    yield (
        "key-of-zeros",
        restore_case("SIG-1", "untrusted", small_store(1, key=Signer(bytes(32), lambda _: bytes(64)))),
    )
    yield "trusted", patch_case("SIG-8", "ok", key=FIRST, trust=FIRST)
    yield "foreign", patch_case("SIG-8", "untrusted", key=STRANGER, trust=FIRST)
    yield "unsigned", patch_case("SIG-8", "untrusted", trust=FIRST)
    for count, ids, outcome in (256, "LIM-1", "ok"), (257, "LIM-2", "limit"):
        keys = (named_key(str(i)) for i in range(1, count))
        yield "keys", restore_case(ids, outcome, rotated({}, *keys), trust=FIRST)


def continued(key: Signer | None, edits: Edits, steps: int = 1, successor: Signer | None = None) -> State:
    """Continues the chain that FIRST signed at generation 1, under `key`."""
    store = history(1, key=FIRST)[0]
    store.key, store.grants = key, Store(key=key).grants
    if successor:
        store.rotate(successor)
    store.add(20, small(2))
    return [state_of(store, edits) for _ in range(steps)][-1]


def following() -> Named:
    start, handed_over = history(1, key=FIRST)[1][0], continued(FIRST, {}, successor=SECOND)
    new_epoch = {"chain.epoch": 1}
    table = [
        ("same-key", "RED-9", "ok", [start, continued(FIRST, {})]),
        ("rotation", "RED-9", "ok", [start, handed_over]),
        ("other-key", "RED-9", "untrusted", [start, continued(STRANGER, {})]),
        ("other-key-in-new-epoch", "RED-9", "untrusted", [start, continued(STRANGER, new_epoch)]),
        ("signature-removed", "RED-9", "untrusted", [start, continued(None, {})]),
        ("retired-key-goes-on", "RED-9", "untrusted", [start, handed_over, continued(FIRST, {}, steps=2)]),
        ("retired-key-in-new-epoch", "RED-9", "untrusted", [handed_over, continued(FIRST, new_epoch)]),
        ("retired-key-rotates-again", "RED-9", "untrusted", [handed_over, continued(FIRST, {}, 2, STRANGER)]),
        ("from-before-rotation", "RED-8", "rollback", [handed_over, start]),
    ]
    for name, ids, outcome, states in table:
        yield name, follow_case(ids, outcome, states)
    yield "trust-survives-rotation", follow_case("SIG-6 RED-9", "ok", [start, handed_over], FIRST)
    yield "follower-meets-stranger", follow_case("SIG-6", "untrusted", [start], STRANGER)


def rotated_case(ids: str, outcomes: str, edits: Edits) -> Case:
    return restore_case(ids, outcomes, rotated(edits, SECOND, THIRD), trust=FIRST)


def cases() -> Named:
    for name, outcome, key in ODD_SIGNERS:
        yield name, restore_case("SIG-1", outcome, small_store(1, key=key), trust=key)
    yield "frames-with-s-plus-l", patch_case("SIG-1 SIG-7", "untrusted", key=with_s_plus(L))
    yield "frames-by-identity", patch_case("SIG-1 SIG-7", "untrusted", key=odd_signer(secret=0))
    yield from rows(SIGNED, lambda ids, outcomes, edits: restore_case(ids, outcomes, rotated(edits)))
    yield from rows(ROTATED, rotated_case)
    yield from rows(SIGNED_FILES, partial(patch_case, key=FIRST))
    yield from trusting()
    yield from following()
    for i, scenario in enumerate([random_patch, random_restore] * 2):
        yield f"mixed-{i}", scenario(erratic_coder(Random(f"signed {i}")), False, True)
