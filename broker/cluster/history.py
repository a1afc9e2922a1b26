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


class EpochSpan(NamedTuple):
    """The part of the log that one leader wrote, up to the start of the next."""

    token: str
    """Random, since epochs count from one again if etcd is ever started afresh."""
    start: int


def read_history(definitions: dict[bytes, bytes]) -> list[EpochSpan]:
    entry = decode_table(definitions.get(_KEY, b""))
    return msgspec.convert(entry.get("reigns", []), list[EpochSpan])


def end_of_log(store: Store) -> Point:
    entry = decode_table(store.contents.definitions.get(_EPOCH_KEY, b""))
    return Point(msgspec.convert(entry.get("epoch", 0), int), store.contents.journal.position())


def begin_epoch(store: Store, catalog: Catalog, epoch: int) -> EpochSpan:
    """Call it before any of the new leader's records leave the journal."""
    span = EpochSpan(secrets.token_hex(8), store.contents.journal.start)
    spans = [*read_history(store.contents.definitions), span]
    catalog.save(_KEY, {"reigns": [list(each) for each in spans[-_KEPT:]]})
    catalog.save(_EPOCH_KEY, {"epoch": epoch})
    return span


def common_position(
    ours: list[EpochSpan], our_end: int, theirs: list[EpochSpan], their_end: int
) -> int | None:
    """The position up to which two logs are the same, or None if they have no span in common."""
    our_ends, their_ends = _ends(ours, our_end), _ends(theirs, their_end)
    for span in reversed(ours):
        if span in their_ends:
            return min(our_ends[span], their_ends[span])
    return None


def position_kept(
    ours: list[EpochSpan], our_end: int, theirs: list[EpochSpan], their_end: int
) -> int:
    """How much of our log lives on in theirs. What is too old for their history is taken to."""
    common = common_position(ours, our_end, theirs, their_end)
    if common is None:
        return our_end if len(theirs) == _KEPT else 0
    return common


def _ends(spans: list[EpochSpan], end: int) -> dict[EpochSpan, int]:
    return dict(zip(spans, [*(span.start for span in spans[1:]), end], strict=False))
