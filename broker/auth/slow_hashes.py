"""argon2id and bcrypt. Making or checking one takes tens of milliseconds, without the GIL."""

import base64
import re

from leveret.protocol.content.errors import precondition_failed

ARGON2ID = "leveret_argon2id"
BCRYPT = "lavinmq_bcrypt"

# The first of the choices that OWASP recommends.
_MEMORY_KIB = 19 * 1024
_PASSES = 2

MAX_MEMORY_BYTES = 64 * 1024 * 1024
_MAX_PASSES = 10
_MAX_LANES = 8
_BCRYPT_COSTS = range(4, 15)
_BCRYPT_PASSWORD_BYTES = 72

_ARGON2ID = re.compile(
    r"\$argon2id\$v=19\$m=([1-9]\d{0,9}),t=([1-9]\d{0,9}),p=([1-9]\d{0,9})"
    r"\$([A-Za-z0-9+/]{11,86})\$([A-Za-z0-9+/]{22,86})",
    re.ASCII,
)
_BCRYPT = re.compile(r"\$2[aby]\$(\d\d)\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}", re.ASCII)


def algorithm_of(password_hash: str) -> str | None:
    """Unlike RabbitMQ's hashes, these say what made them."""
    if password_hash.startswith("$argon2"):
        return ARGON2ID
    return BCRYPT if password_hash.startswith("$2") else None


def check_argon2id(password_hash: str) -> None:
    parts = _ARGON2ID.fullmatch(password_hash)
    if parts is None or not all(map(_is_base64, parts.group(4, 5))):
        raise precondition_failed("password_hash is not of the form $argon2id$v=19$m=...")
    memory_kib, passes, lanes = map(int, parts.group(1, 2, 3))
    most_kib = MAX_MEMORY_BYTES // 1024
    if not (8 * lanes <= memory_kib <= most_kib and passes <= _MAX_PASSES and lanes <= _MAX_LANES):
        raise precondition_failed(
            f"password_hash has costs that are out of bounds: m must be from 8 times p to "
            f"{most_kib}, t at most {_MAX_PASSES}, and p at most {_MAX_LANES}"
        )


def check_bcrypt(password_hash: str) -> None:
    if (parts := _BCRYPT.fullmatch(password_hash)) is None:
        raise precondition_failed("password_hash is not a bcrypt hash of the form $2a$...")
    if int(parts[1]) not in _BCRYPT_COSTS:
        bounds = f"from {_BCRYPT_COSTS[0]} to {_BCRYPT_COSTS[-1]}"
        raise precondition_failed(f"password_hash has a cost that is not {bounds}")


def memory_bytes(password_hash: str) -> int:
    """Enough to check it, and also to make a new one."""
    parts = _ARGON2ID.fullmatch(password_hash)
    return min(1024 * max(int(parts[1]) if parts else 0, _MEMORY_KIB), MAX_MEMORY_BYTES)


def is_as_strong_as_ours(password_hash: str) -> bool:
    parts = _ARGON2ID.fullmatch(password_hash)
    return parts is not None and int(parts[1]) * int(parts[2]) >= _MEMORY_KIB * _PASSES


def make_argon2id(password: bytes) -> str:
    import argon2

    return argon2.PasswordHasher(_PASSES, _MEMORY_KIB, parallelism=1).hash(password)


def matches_argon2id(password: bytes, password_hash: str) -> bool:
    import argon2

    try:
        return argon2.PasswordHasher().verify(password_hash, password)
    except argon2.exceptions.VerificationError:
        return False


def matches_bcrypt(password: bytes, password_hash: str) -> bool:
    """bcrypt would confuse a longer password, or one with a NUL, with another."""
    import bcrypt

    is_right = bcrypt.checkpw(password[:_BCRYPT_PASSWORD_BYTES], password_hash.encode())
    return is_right and len(password) <= _BCRYPT_PASSWORD_BYTES and b"\0" not in password


def _is_base64(text: str) -> bool:
    """In the one spelling that argon2 reads, which has no padding and no stray bits."""
    if len(text) % 4 == 1:
        return False
    return base64.b64encode(base64.b64decode(text + "==")).decode().rstrip("=") == text
