"""The id that names one message in one queue, from when it comes until it leaves.

It is the lane and sequence number that the message was first given, and the message's time. A
restart gives out again the numbers of messages that it lost, but to messages of another time. A
message that changes its place within its queue carries its id along, in `Message.first_id`.
"""

import re
import struct
from typing import Final, NamedTuple

from leveret.broker.engine.messages import derive
from leveret.protocol.content.errors import precondition_failed
from leveret.storage.formats.message import Message

_PACKED: Final = struct.Struct("<QQq")
_TEXT: Final = re.compile(r"([0-9a-f]{1,15})-([0-9a-f]{1,15})-([0-9a-f]{1,15})")


class MessageId(NamedTuple):
    lane_id: int
    seq: int
    time_ms: int


def id_of(lane_id: int, seq: int, message: Message) -> MessageId:
    """Of the message that is now at this place."""
    if message.first_id:
        return unpack_id(message.first_id)
    return MessageId(lane_id, seq, message.time_ms)


def relocated(lane_id: int, seq: int, message: Message, time_ms: int) -> Message:
    """A copy of the message at this place, for another place in the same queue."""
    copy = derive.retimed(message, time_ms)
    copy.first_id = message.first_id or _PACKED.pack(lane_id, seq, message.time_ms)
    return copy


def pack_id(message_id: MessageId) -> bytes:
    return _PACKED.pack(message_id.lane_id, message_id.seq, message_id.time_ms)


def unpack_id(packed: bytes) -> MessageId:
    lane_id, seq, time_ms = _PACKED.unpack(packed)
    return MessageId(lane_id, seq, time_ms)


def format_id(message_id: MessageId) -> str:
    return f"{message_id.lane_id:x}-{message_id.seq:x}-{message_id.time_ms:x}"


def parse_id(text: str) -> MessageId:
    match = _TEXT.fullmatch(text)
    if match is None:
        raise precondition_failed(
            f"'{text[:60]}' is not an id that the broker gave a message; "
            "to go by the message_id property, use a filter"
        )
    return MessageId(int(match[1], 16), int(match[2], 16), int(match[3], 16))
