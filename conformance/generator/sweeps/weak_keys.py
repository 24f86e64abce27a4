"""SIG-1 on every point of small order, in every encoding, wherever a signature is checked.

Each signature satisfies the verification equation, so only the rule in question can refuse it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, product

from runner.cases import Case

from ..casework import follow_case, history, patch_case, restore_case, small_store
from ..edits import flip
from ..flat import little
from ..keys import ORDER_8, L, NoNonceError, P, Signer, named_key, odd_signer, point_with, times
from ..loco_casework import step_case
from ..planning import Plans, plan
from ..store import grant
from ..suites.signatures import FIRST, SECOND, THIRD, continued, rotated, with_s_plus

# Makes a case of its outcome, a key, and a signer under that key. The signer makes one signature.
Place = Callable[[str, Signer, Signer], Case]
SIGN_BIT = 1 << 255


def small_order_encodings() -> list[tuple[int, bytes]]:
    """Each with its multiple of ORDER_8. The canonical ones, and those with y + p or with a sign on x = 0."""
    found = []
    for twist in range(8):
        x, y = times(twist, ORDER_8)
        signs = [x % 2] if x else [0, 1]
        ys = [y, y + P] if y + P < SIGN_BIT else [y]
        found += [(twist, little(value | sign << 255, 32)) for value, sign in product(ys, signs)]
    return found


def on_chain(outcome: str, key: Signer, signer: Signer) -> Case:
    return restore_case("SIG-1 SIG-5", outcome, small_store(1, {"envelope.signer": signer}, key=key))


def on_grant(outcome: str, key: Signer, signer: Signer) -> Case:
    """The key is the second of three, so that its only signature is on the last grant."""
    store = rotated({"envelope.grants.2": grant(signer, THIRD, 3)}, key, THIRD)
    return restore_case("SIG-1 SIG-3", outcome, store, trust=FIRST)


def on_frame(outcome: str, key: Signer, signer: Signer) -> Case:
    return patch_case("SIG-1 SIG-7", outcome, {"frames.5.signer": signer}, key=key)


def on_contribution(outcome: str, key: Signer, signer: Signer) -> Case:
    return step_case("SIG-1 LOCO-16", outcome, {"c1_envelope.signer": signer}, keys=[None, key])


PLACES: dict[str, Place] = {
    "signatures/weak-chain": on_chain,
    "signatures/weak-grant": on_grant,
    "signatures/weak-frame": on_frame,
    "loco/weak-contribution": on_contribution,
}


def signed_by(place: Place, outcome: str, make: Callable[[], Signer]) -> Case:
    signer = make()
    return place(outcome, signer, signer)


def with_weak_r(place: Place, twist: int, encoding: bytes) -> Case:
    """A fixed R fits one message in eight, and the message depends on the key. So keys are tried in turn."""
    for secret in count(1):
        with suppress(NoNonceError):
            signer = odd_signer(secret, nonce=0, key_twist=1, nonce_twist=twist, commitment=encoding)
            return place("untrusted", odd_signer(secret, nonce=1, key_twist=1), signer)
    raise AssertionError


def with_flipped_bit(byte: int, mask: int) -> Signer:
    return replace(FIRST, sign=lambda message: flip(byte, mask)(FIRST.sign(message)))


def near_key(byte: int) -> Signer:
    """A valid public key that differs from FIRST's in that byte alone."""
    for mask in range(1, 128):
        public = flip(byte, mask)(FIRST.public)
        with suppress(StopIteration):
            point_with(int.from_bytes(public, "little") % SIGN_BIT)
            return replace(FIRST, public=public)
    raise AssertionError


def nearly_trusted(place: str, trust: Signer) -> Case:
    if place == "frame":
        return patch_case("SIG-8", "untrusted", key=FIRST, trust=trust)
    if place == "contribution":
        return step_case("LOCO-17", "untrusted", keys=[FIRST], trust=[trust, SECOND])
    return restore_case("SIG-6", "untrusted", rotated({}, SECOND), trust=trust)


def key_with_zero_byte(byte: int) -> Case:
    """Only 32 zeros mean that a delta file is unsigned."""
    key = next(key for key in (named_key(f"zero {n}") for n in count()) if key.public[byte] == 0)
    return patch_case("SIG-7", "ok", key=key)


def grant_among_many(position: int) -> Case:
    keys = [named_key(str(n)) for n in range(40)]
    store = rotated({f"envelope.grants.{position}.signature": flip(40)}, *keys)
    return restore_case("SIG-3", "untrusted", store, trust=keys[-1])


def trust_is_checked_each_time() -> Case:
    """The second chain has the remembered key, and no longer the trusted one."""
    store = history(1, key=FIRST)[0]
    store.rotate(SECOND)
    first = (store.commit(), history(1)[1][0][1])
    return follow_case("SIG-6", "untrusted", [first, continued(SECOND, {"chain.epoch": 1})], FIRST)


def cases() -> Plans:
    for prefix, place in PLACES.items():
        for number, (twist, encoding) in enumerate(small_order_encodings()):
            about = f"{encoding.hex()}, a point of small order"
            weak = partial(odd_signer, secret=0, key_twist=twist, public=encoding)
            # In a delta file, a key of zeros means that no signatures follow.
            outcome = "untrusted corrupt limit" if place is on_frame and not any(encoding) else "untrusted"
            yield plan(f"{prefix}-a-{number}", f"A is {about}.", signed_by, place, outcome, weak)
            yield plan(f"{prefix}-r-{number}", f"R is {about}.", with_weak_r, place, twist, encoding)
        for twist in range(1, 8):
            about = "A and R have parts of small order, and the equation holds with k reduced. That is valid."
            mixed = partial(odd_signer, nonce=1, key_twist=twist, nonce_twist=twist)
            yield plan(f"{prefix}-mixed-{twist}", about, signed_by, place, "ok", mixed)
            about = "The equation holds only when it is multiplied by the cofactor."
            inexact = partial(odd_signer, nonce=1, nonce_twist=twist, exact=False)
            yield plan(f"{prefix}-cofactor-{twist}", about, signed_by, place, "untrusted", inexact)
        for multiple in 1, 2, 4, 8, 14:
            about = f"S is too large by {multiple} times the group order."
            yield plan(
                f"{prefix}-s-plus-{multiple}-l", about, place, "untrusted", FIRST, with_s_plus(multiple * L)
            )
        for byte, mask in (31, 0x80), (63, 0x20), (63, 0x40), (63, 0x80):
            about = (
                f"The bit {mask:#x} of the signature's byte {byte} is flipped. A verifier may not mask it."
            )
            yield plan(
                f"{prefix}-bit-{byte}-{mask:x}",
                about,
                place,
                "untrusted",
                FIRST,
                with_flipped_bit(byte, mask),
            )
    near = {str(byte): near_key(byte) for byte in (0, 15, 16, 31)}
    near["sign"] = replace(FIRST, public=flip(31, 0x80)(FIRST.public))
    for (name, trust), prefix in product(
        near.items(), ["signatures/weak-chain", "signatures/weak-frame", "loco/weak-contribution"]
    ):
        about = f"The trusted key differs from the signer's in one byte ({name})."
        yield plan(f"{prefix}-near-key-{name}", about, nearly_trusted, prefix.rpartition("-")[2], trust)
    for byte in 0, 31:
        about = f"Byte {byte} of the signer's key is 0, and the file is signed all the same."
        yield plan(f"signatures/weak-frame-key-with-zero-{byte}", about, key_with_zero_byte, byte)
    for position in 1, 20, 39, 40:
        about = f"Of 41 grants, number {position} is forged. The reader trusts the last key."
        yield plan(f"signatures/weak-grant-{position}-of-41", about, grant_among_many, position)
    for frame in range(7):
        about = f"Only frame {frame} has a stranger's signature."
        edits = {f"frames.{frame}.signer": SECOND}
        yield plan(
            f"signatures/weak-frame-{frame}-forged",
            about,
            patch_case,
            "SIG-7",
            "untrusted",
            edits,
            key=FIRST,
            trust=FIRST,
        )
    about = "A follower checks its trusted key in each chain, besides the key that it remembers."
    yield plan("signatures/weak-chain-loses-trusted-key", about, trust_is_checked_each_time)
