"""Password hashes in RabbitMQ's format, base64(salt + hash(salt + password)), so that definitions
move between the two brokers in both directions.
"""

import base64
import hashlib
import hmac
import secrets
from typing import Final

from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import to_bytes

DEFAULT_ALGORITHM: Final = "rabbit_password_hashing_sha256"
ALGORITHMS: Final = {
    DEFAULT_ALGORITHM: "sha256",
    "rabbit_password_hashing_sha512": "sha512",
    "rabbit_password_hashing_md5": "md5",
}
_SALT_BYTES: Final = 4


def hash_password(password: str, algorithm: str = DEFAULT_ALGORITHM) -> str:
    salt = secrets.token_bytes(_SALT_BYTES)
    return base64.b64encode(_salted(salt, password, algorithm)).decode()


def chosen_hash(
    password: str | None, password_hash: str | None, algorithm: str | None, usual: str
) -> tuple[str | None, str]:
    """The hash and algorithm for a user who is given either. An empty password is none at all."""
    if password and password_hash:
        raise precondition_failed("give either password or password_hash, not both")
    if password is None or password_hash:
        return password_hash, algorithm or usual
    return hash_password(password, usual) if password else "", usual


def check_hash(password_hash: str, algorithm: str) -> None:
    """The error never quotes the hash, which may be a password in the wrong field."""
    if algorithm not in ALGORITHMS:
        raise precondition_failed(f"hashing_algorithm must be one of {', '.join(ALGORITHMS)}")
    try:
        size = len(base64.b64decode(password_hash, validate=True))
    except ValueError:
        size = 0
    if password_hash and size != _SALT_BYTES + hashlib.new(ALGORITHMS[algorithm]).digest_size:
        raise precondition_failed(f"password_hash is not a salted hash made by {algorithm}")


def matches(password: str, password_hash: str, algorithm: str) -> bool:
    """An empty hash, that of a user who logs in by certificate only, matches no password."""
    expected = base64.b64decode(password_hash)
    return hmac.compare_digest(expected, _salted(expected[:_SALT_BYTES], password, algorithm))


def _salted(salt: bytes, password: str, algorithm: str) -> bytes:
    return salt + hashlib.new(ALGORITHMS[algorithm], salt + to_bytes(password)).digest()
