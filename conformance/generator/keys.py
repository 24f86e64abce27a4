"""Signers, among them those whose signatures the Ed25519 libraries disagree about."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .flat import little
from .model import sha256

P = 2**255 - 19
L = 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, P) % P
Point = tuple[int, int]
IDENTITY = (0, 1)


@dataclass(frozen=True)
class Signer:
    public: bytes
    sign: Callable[[bytes], bytes]
    seed: bytes = b""


class NoNonceError(Exception):
    """No signature of the wanted form exists for this key and message."""


@cache
def named_key(name: str) -> Signer:
    seed = sha256(name.encode())
    secret = Ed25519PrivateKey.from_private_bytes(seed)
    return Signer(secret.public_key().public_bytes_raw(), lambda message: secret.sign(message), seed)


def add(a: Point, b: Point) -> Point:
    cross = D * a[0] * b[0] * a[1] * b[1] % P
    inverse = pow(1 - cross * cross, -1, P)
    x, y = a[0] * b[1] + a[1] * b[0], a[1] * b[1] + a[0] * b[0]
    return x * (1 - cross) * inverse % P, y * (1 + cross) * inverse % P


@cache
def times(count: int, point: Point) -> Point:
    total = IDENTITY
    for bit in f"{count:b}":
        total = add(total, total)
        total = add(total, point) if bit == "1" else total
    return total


def point_with(y: int) -> Point:
    square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
    root = pow(square, (P + 3) // 8, P)
    x = next(x for x in (root, root * pow(2, (P - 1) // 4, P) % P) if x * x % P == square)
    return P - x if x % 2 else x, y


def encoded(point: Point) -> bytes:
    return little(point[1] | point[0] % 2 << 255, 32)


BASE = point_with(4 * pow(5, -1, P) % P)
ORDER_8 = times(L, point_with(3))
assert times(4, ORDER_8) != IDENTITY


def odd_signer(
    secret: int = 12345,
    nonce: int = 6789,
    key_twist: int = 0,
    nonce_twist: int = 0,
    exact: bool = True,
    public: bytes | None = None,
    commitment: bytes | None = None,
) -> Signer:
    """A is [secret]B + [key_twist]T, where T has order 8, and R is the same of the nonce.

    The equation holds times the cofactor, and without it too if `exact`. `public` and `commitment` replace
    the encodings of A and R.
    """
    key = public or encoded(add(times(secret, BASE), times(key_twist, ORDER_8)))

    def sign(message: bytes) -> bytes:
        for r in range(nonce, nonce + (1 if commitment else 1000)):
            first = commitment or encoded(add(times(r, BASE), times(nonce_twist, ORDER_8)))
            k = int.from_bytes(hashlib.sha512(first + key + message).digest(), "little") % L
            if ((nonce_twist + k * key_twist) % 8 == 0) == exact:
                return first + little((r + k * secret) % L, 32)
        raise NoNonceError

    return Signer(key, sign)
