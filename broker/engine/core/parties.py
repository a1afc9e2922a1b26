"""Who did something to a message, as bytes that a history can write down as they are.

A *party* is a user, a connection and a consumer's tag, as short strings, any of which may be empty.
A reason may follow them.
"""

from typing import Final, NamedTuple

from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes, to_text

NOBODY: Final = b"\0\0\0"
DEAD_LETTER: Final = b"\0\0\0dead_letter"


class Circumstances(NamedTuple):
    user: str
    connection: str
    consumer: str
    reason: str


def make_party(user: str, connection: str = "", consumer: str = "") -> bytes:
    names = [to_bytes(name)[:MAX_SHORT_BYTES] for name in (user, connection, consumer)]
    return b"".join([bytes([len(name)]) + name for name in names])


def because(party: bytes, reason: str) -> bytes:
    """It takes the place of any that the party has."""
    party, end = party or NOBODY, 0
    for _ in range(3):
        end += 1 + party[end]
    return party[:end] + to_bytes(reason)


def read_party(party: bytes) -> Circumstances:
    party, names, start = party or NOBODY, [], 0
    for _ in range(3):
        end = start + 1 + party[start]
        names.append(to_text(party[start + 1 : end]))
        start = end
    return Circumstances(names[0], names[1], names[2], to_text(party[start:]))
