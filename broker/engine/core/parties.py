"""Who did something to a message, as bytes that a history can write down as they are.

A *party* is a user, a connection, the name that its client gave it, and a consumer's tag. They are
short strings, any of which may be empty. A reason may follow them. A block of events holds each
party once, however many of its events refer to that.
"""

from typing import Final, NamedTuple

from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes, to_text

NOBODY: Final = b"\0\0\0\0"
DEAD_LETTER: Final = b"\0\0\0\0dead_letter"

_NAMES: Final = 4


class Circumstances(NamedTuple):
    user: str
    connection: str
    client_name: str
    consumer: str
    reason: str


def make_party(user: str, connection: str = "", client_name: str = "") -> bytes:
    return b"".join([_shortened(name) for name in (user, connection, client_name, "")])


def as_consumer(party: bytes, tag: str) -> bytes:
    return party[: _end_of(party, _NAMES - 1)] + _shortened(tag)


def because(party: bytes, reason: str) -> bytes:
    """It takes the place of any that the party has."""
    party = party or NOBODY
    return party[: _end_of(party, _NAMES)] + to_bytes(reason)


def read_party(party: bytes) -> Circumstances:
    party, names, start = party or NOBODY, [], 0
    for _ in range(_NAMES):
        end = start + 1 + party[start]
        names.append(to_text(party[start + 1 : end]))
        start = end
    return Circumstances(names[0], names[1], names[2], names[3], to_text(party[start:]))


def _shortened(name: str) -> bytes:
    raw = to_bytes(name)[:MAX_SHORT_BYTES]
    return bytes([len(raw)]) + raw


def _end_of(party: bytes, names: int) -> int:
    end = 0
    for _ in range(names):
        end += 1 + party[end]
    return end
