"""spec/signatures.md."""

from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .cursor import u64
from .errors import Refusal, require

GRANT_LABEL = b"pulsepack 1 key grant\0"
CHAIN_LABEL = b"pulsepack 1 chain\0"
FRAME_LABEL = b"pulsepack 1 delta file\0"

# The constants of the curve, from RFC 8032, section 5.1.
P = 2**255 - 19
D = -121665 * pow(121666, -1, P) % P
L = 2**252 + 27742317777372353535851937790883648493


def is_weak(point: bytes) -> bool:
    """Whether an encoding is not canonical, or is of a point whose order divides 8.

    The points of order 1, 2 and 4 have y = 1, -1 and 0. One of order 8 doubles to y = 0, so x^2 = -y^2,
    which turns the curve's equation into the last test.
    """
    y = int.from_bytes(point, "little") % 2**255
    return y >= P or y in (1, P - 1, 0) or (D * y**4 + 2 * y**2 - 1) % P == 0


def verify(key: bytes, signature: bytes, message: bytes) -> None:
    """SIG-1. The library does the rest: it decodes the points, and checks the equation without cofactor."""
    r, s = signature[:32], int.from_bytes(signature[32:], "little")
    require(s < L and not is_weak(key) and not is_weak(r), "SIG-1: a weak key or signature", "untrusted")
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature as error:
        raise Refusal("untrusted", "SIG-1: a signature is wrong") from error


class Signer:
    def __init__(self, seed: bytes) -> None:
        private_key = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = private_key.public_key().public_bytes_raw()
        self.sign = private_key.sign


class Grant(NamedTuple):
    key: bytes
    generation: int
    signature: bytes


def check_grants(run: bytes, grants: list[Grant]) -> None:
    for number, grant in enumerate(grants):
        if number == 0:
            require(grant.generation == 0 and not any(grant.signature), "SIG-2: the first grant is not blank")
        else:
            message = GRANT_LABEL + run + grant.key + u64(grant.generation)
            verify(grants[number - 1].key, grant.signature, message)  # SIG-3
