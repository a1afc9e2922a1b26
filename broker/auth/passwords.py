"""What is kept of a password.

By default it is a hash in RabbitMQ's format, base64(salt + hash(salt + password)), so that
definitions move between the two brokers in both directions. With an algorithm that `is_slow`, the
functions that take or try a password block, and a broker calls them through its `Hasher`.
"""

import base64
import hashlib
import hmac
import re
import secrets
from typing import Final, NamedTuple

from leveret.broker.auth import slow_hashes
from leveret.broker.auth.slow_hashes import ARGON2ID, BCRYPT
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import to_bytes

DEFAULT_ALGORITHM: Final = "rabbit_password_hashing_sha256"
ALGORITHMS: Final = {
    "sha256": DEFAULT_ALGORITHM,
    "sha512": "rabbit_password_hashing_sha512",
    "md5": "rabbit_password_hashing_md5",
    "argon2id": ARGON2ID,
    "bcrypt": BCRYPT,
}
"""By their short names, which LavinMQ's files may have instead."""

_DIGESTS: Final = {algorithm: name for name, algorithm in ALGORITHMS.items()}
_MAKER: Final = re.compile("^(rabbit_password_hashing|lavinmq|leveret)_")
_SALT_BYTES: Final = 4
_GUEST: Final = "guest"


class Password(NamedTuple):
    """It has the answers that the engine needs, as that cannot wait for a slow hash."""

    hash: str = ""
    """Empty for a user who logs in by certificate only."""
    algorithm: str = DEFAULT_ALGORITHM
    is_guest: bool = False
    is_blank: bool = False
    upgraded_from: str = ""
    """The fingerprint of the hash that was first set, if this is a stronger one in its place."""


class Given(NamedTuple):
    """What a request or a definitions file says of a user's password."""

    password: str | None = None
    hash: str | None = None
    algorithm: str | None = None

    def __repr__(self) -> str:
        return "Given(...)"


def is_slow(algorithm: str) -> bool:
    return algorithm in (ARGON2ID, BCRYPT)


def hash_password(password: str, algorithm: str = DEFAULT_ALGORITHM) -> str:
    if algorithm == ARGON2ID:
        return slow_hashes.make_argon2id(to_bytes(password))
    salt = secrets.token_bytes(_SALT_BYTES)
    return base64.b64encode(_salted(salt, password, algorithm)).decode()


def matches(password: str, password_hash: str, algorithm: str) -> bool:
    """An empty hash matches no password."""
    if not password_hash:
        return False
    if algorithm == ARGON2ID:
        return slow_hashes.matches_argon2id(to_bytes(password), password_hash)
    if algorithm == BCRYPT:
        return slow_hashes.matches_bcrypt(to_bytes(password), password_hash)
    expected = base64.b64decode(password_hash)
    return hmac.compare_digest(expected, _salted(expected[:_SALT_BYTES], password, algorithm))


def from_text(password: str, algorithm: str = DEFAULT_ALGORITHM) -> Password:
    """An empty password is none at all."""
    if not password:
        return Password("", _unnamed("", algorithm))
    return Password(hash_password(password, algorithm), algorithm, password == _GUEST)


def from_hash(password_hash: str, algorithm: str = DEFAULT_ALGORITHM) -> Password:
    """Raises ChannelError, which never quotes the hash: it may be a password in the wrong field."""
    if algorithm not in _DIGESTS:
        raise precondition_failed(f"hashing_algorithm must be one of {', '.join(_DIGESTS)}")
    if password_hash:
        _check_hash(password_hash, algorithm)
    is_guest, is_blank = [matches(each, password_hash, algorithm) for each in (_GUEST, "")]
    return Password(password_hash, algorithm, is_guest, is_blank)


def algorithm_for(given: Given, usual: str) -> str:
    """The one that `choose` computes with. `usual` is the broker's, for new passwords."""
    if given.password and not given.hash:
        return usual
    if not given.algorithm or (given.password is not None and not given.hash):
        return _unnamed(given.hash or "", usual)
    return ALGORITHMS.get(_MAKER.sub("", given.algorithm.lower()), given.algorithm)


def choose(given: Given, usual: str, current: Password | None = None) -> Password | None:
    """None if nothing is given, and `current` if it is that password. Raises ChannelError."""
    algorithm = algorithm_for(given, usual)
    if given.password and given.hash:
        raise precondition_failed("give either password or password_hash, not both")
    if given.password:
        is_comparable = current is not None and (is_slow(usual) or not is_slow(current.algorithm))
        if current and is_comparable and matches(given.password, current.hash, current.algorithm):
            return current
        return from_text(given.password, usual)
    if given.password is None and given.hash is None:
        return None
    password_hash = given.hash or ""
    if current and (current.hash, current.algorithm) == (password_hash, algorithm):
        return current
    if current and is_slow(usual) and current.upgraded_from == _fingerprint(password_hash):
        return current
    return from_hash(password_hash, algorithm)


def needs_upgrade(password: Password, usual: str) -> bool:
    return usual == ARGON2ID and not slow_hashes.is_as_strong_as_ours(password.hash)


def upgraded(old: Password, password: str) -> Password:
    return from_text(password, ARGON2ID)._replace(upgraded_from=_origin(old))


def is_same(one: Password, other: Password) -> bool:
    """Whether they were set as one, whatever upgrade has happened since."""
    return _origin(one) == _origin(other)


def _origin(password: Password) -> str:
    return password.upgraded_from or _fingerprint(password.hash)


def _fingerprint(password_hash: str) -> str:
    """It does not show the salt, so to try one password against it is to try every salt."""
    return hashlib.sha256(to_bytes(password_hash)).hexdigest()


def _unnamed(password_hash: str, usual: str) -> str:
    """The algorithm of a hash that comes without one."""
    return slow_hashes.algorithm_of(password_hash) or (
        DEFAULT_ALGORITHM if is_slow(usual) else usual
    )


def _check_hash(password_hash: str, algorithm: str) -> None:
    if algorithm == ARGON2ID:
        slow_hashes.check_argon2id(password_hash)
    elif algorithm == BCRYPT:
        slow_hashes.check_bcrypt(password_hash)
    elif _size(password_hash) != _SALT_BYTES + hashlib.new(_DIGESTS[algorithm]).digest_size:
        raise precondition_failed(f"password_hash is not a salted hash made by {algorithm}")


def _size(password_hash: str) -> int:
    try:
        return len(base64.b64decode(password_hash, validate=True))
    except ValueError:
        return 0


def _salted(salt: bytes, password: str, algorithm: str) -> bytes:
    return salt + hashlib.new(_DIGESTS[algorithm], salt + to_bytes(password)).digest()
