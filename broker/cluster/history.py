"""Which leader wrote which part of the log, so that two nodes can tell how far theirs agree.

Each leader's first record adds itself to this list, which is a definition, and so is mirrored, cut
back and checkpointed in step with the log that it describes.
"""

import secrets
from typing import NamedTuple

import msgspec

from leveret.broker.engine.core.catalog import Catalog, make_key
from leveret.protocol.content.tables import decode_table
from leveret.storage.formats.member import Point
from leveret.storage.store import Store

_KEY = make_key("history")
_EPOCH_KEY = make_key("history", "epoch")
_KEPT = 256


class Reign(NamedTuple):
    token: str
    """Random, since epochs count from one again if etcd is ever started afresh."""
    start: int


def read_history(definitions: dict[bytes, bytes]) -> list[Reign]:
    entry = decode_table(definitions.get(_KEY, b""))
    return msgspec.convert(entry.get("reigns", []), list[Reign])


def end_of_log(store: Store) -> Point:
    entry = decode_table(store.contents.definitions.get(_EPOCH_KEY, b""))
    return Point(msgspec.convert(entry.get("epoch", 0), int), store.contents.journal.position())


def begin_reign(store: Store, catalog: Catalog, epoch: int) -> Reign:
    """Call it before any of the new leader's records leave the journal."""
    reign = Reign(secrets.token_hex(8), store.contents.journal.start)
    reigns = [*read_history(store.contents.definitions), reign]
    catalog.save(_KEY, {"reigns": [list(each) for each in reigns[-_KEPT:]]})
    catalog.save(_EPOCH_KEY, {"epoch": epoch})
    return reign


def common_position(
    ours: list[Reign], our_end: int, theirs: list[Reign], their_end: int
) -> int | None:
    """The position up to which two logs are the same, or None if they have no reign in common."""
    our_ends, their_ends = _ends(ours, our_end), _ends(theirs, their_end)
    for reign in reversed(ours):
        if reign in their_ends:
            return min(our_ends[reign], their_ends[reign])
    return None


def position_kept(ours: list[Reign], our_end: int, theirs: list[Reign], their_end: int) -> int:
    """How much of our log lives on in theirs. What is too old for their history is taken to."""
    common = common_position(ours, our_end, theirs, their_end)
    if common is None:
        return our_end if len(theirs) == _KEPT else 0
    return common


def _ends(reigns: list[Reign], end: int) -> dict[Reign, int]:
    return dict(zip(reigns, [*(reign.start for reign in reigns[1:]), end], strict=False))
